"""The share of the catalogue that recorded lists contained."""

from collections import defaultdict

from sqlalchemy import and_, select

from kithrec.data.vocabulary import Vocabulary
from kithrec.online.analytics.days import SECONDS_PER_DAY, list_recent_days
from kithrec.replies.stats import CatalogueCoverage, ScenarioCoverage
from kithrec.storage.store import Store
from kithrec.storage.store_schema import LIST_ENTRIES, REQUESTS

#: These lists hold users, whose ids may equal those of items.
_USER_LIST_KINDS = ("people", "audience")


def compute_coverage(store: Store, items: Vocabulary, day_count: int) -> CatalogueCoverage:
    """Count the `items` that were listed in the last `day_count` days, in all and by scenario."""
    query = select(REQUESTS.c.scenario, LIST_ENTRIES.c.item_id).where(
        and_(*(REQUESTS.c[name] == LIST_ENTRIES.c[name] for name in ("user_id", "request_id"))),
        REQUESTS.c.created_at >= list_recent_days(day_count).start * SECONDS_PER_DAY,
        REQUESTS.c.list_kind.not_in(_USER_LIST_KINDS),
    )
    listed_items = defaultdict[str, set[str]](set)
    with store.read() as connection:
        for scenario, item in connection.execute(query.distinct()):
            if item in items:
                listed_items[scenario].add(item)
    listed_count = len(set[str]().union(*listed_items.values()))
    return CatalogueCoverage(
        catalogue_items=len(items),
        listed_items=listed_count,
        coverage=listed_count / max(len(items), 1),
        scenarios={
            name: ScenarioCoverage(listed_items=len(ids), coverage=len(ids) / len(items))
            for name, ids in sorted(listed_items.items())
        },
    )
