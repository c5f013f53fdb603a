"""Warm-up of a newly loaded model, so that its first request is as fast as later ones."""

from kithrec.recommender.facade import Recommender
from kithrec.recommender.requests import Guest
from kithrec.strategies import STRATEGIES


def warm_up_model(recommender: Recommender, previous: Recommender | None = None) -> None:
    """Compile or load the kernels that requests use.

    Auxiliary models are slow to build, so only those that `previous` has used are built.
    """
    for name in vars(previous.engine.auxiliary) if previous else ():
        getattr(recommender.engine.auxiliary, name)
    data = recommender.data
    if len(data.items) == 0:
        return
    friends, item = data.users.visible_ids[:1], data.items[0]
    members = [next(iter(friends), Guest()), Guest(likes=[item], friends=friends)]
    for user in members:
        recommender.person_list(user, explain=True)
        recommender.person_list(user, candidates=[item], revisits=True)
    for strategy in STRATEGIES:
        recommender.group_list(members, 1, strategy=strategy, exclude_seen="none").to_records()
    recommender.pick_list(members, exclude_seen="none")
    recommender.similar_list(item)
    recommender.trending_list()
    recommender.search_items("")
