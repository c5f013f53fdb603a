"""`implicit`'s ALS behind kithrec's own server: `python -m benchmarks.peer_server MODEL PORT`.

Only `Recommender.person_list` is replaced, so the HTTP stack is the same as kithrec's.
"""

import sys

import kithrec
from benchmarks.peers import ImplicitAls
from kithrec.online import reloader
from kithrec.recommender.results import Labels, RankedLists, UserListResult
from kithrec.server.server import serve
from kithrec.server.settings import Settings


def main(path, port):
    als = ImplicitAls(kithrec.load(path).data).fit()
    user_indices = {user: index for index, user in enumerate(als.data.users)}
    labels = Labels("item", list(als.data.items))

    def recommend_with_als(_, user, n=10, **options):
        items, scores = als.recommend(user_indices[user], n)
        return UserListResult(labels, "user", [user], RankedLists.from_single(items, scores))

    kithrec.Recommender.person_list = recommend_with_als
    reloader.warm_up_model = lambda *_: None
    serve(Settings(path, port=int(port)))


if __name__ == "__main__":
    main(*sys.argv[1:])
