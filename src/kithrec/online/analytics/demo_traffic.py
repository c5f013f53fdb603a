"""Synthetic scenarios, requests and events that fill the dashboard of `kithrec demo --serve`."""

import time
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from kithrec.data.demo import DEMO_GROUP
from kithrec.online.analytics.days import SECONDS_PER_DAY
from kithrec.online.parser import Event, parse_events
from kithrec.online.scenarios.definition import parse_definition
from kithrec.online.scenarios.planning import LIST_KINDS, plan_request
from kithrec.online.scenarios.recorder import RequestRecord, write_records
from kithrec.online.scenarios.registry import Scenario, save_scenario
from kithrec.recommender.facade import Recommender
from kithrec.storage.store import Store
from kithrec.storage.store_schema import EVENTS

DAY_COUNT = 28
GROUP_COUNT, GROUP_SIZE = 100, 3
#: A user clicks an item with the first probability if it is among their top `FAVOURITE_COUNT`.
FAVOURITE_COUNT, FAVOURITE_CLICK_RATE, OTHER_CLICK_RATE = 10, 0.09, 0.01
MAX_CLICK_DELAY_SECONDS = 600
#: By name: the kind of list, the mean number of requests per unit and day, and the definition.
_SCENARIOS: dict[str, tuple[str, float, dict[str, Any]]] = {
    "synthetic-home": (
        "recommend",
        0.4,
        {
            "variants": {
                "control": {},
                "more-horror": {"rules": [{"boost": {"category": "Horror"}, "factor": 20}]},
            }
        },
    ),
    "synthetic-film-night": (
        "group",
        0.15,
        {
            "variants": {
                "fair": {"options": {"strategy": "fair"}},
                "average": {"options": {"strategy": "average"}},
            }
        },
    ),
    "synthetic-newsletter": ("recommend", 0.07, {"options": {"max_per": {"category": 2}}}),
}
_LIST_LENGTH = 6


def record_demo_traffic(store: Store, model: Recommender, seed: int) -> None:
    """Write `DAY_COUNT` days of traffic, ending now, for a model of the demo data."""
    rng, data, now = np.random.default_rng(seed), model.data, time.time()
    start_time = now - DAY_COUNT * SECONDS_PER_DAY
    users = list(data.users.visible_ids)
    # Users with adjacent indices tend to share a community, so most groups have common ground.
    groups = [
        sorted(users[(first + 7 * member) % len(users)] for member in range(GROUP_SIZE))
        for first in rng.permutation(len(users))[:GROUP_COUNT]
    ]
    records: list[RequestRecord] = []
    for name, (kind, daily_requests, body) in _SCENARIOS.items():
        definition = parse_definition(body).to_json()
        scenario = Scenario(name, save_scenario(store, name, definition, now=start_time))
        for unit in groups if kind == "group" else [[user] for user in users]:
            request_count = rng.poisson(DAY_COUNT * daily_requests * rng.lognormal(-0.32, 0.8))
            times = rng.uniform(start_time, now - MAX_CLICK_DELAY_SECONDS, request_count)
            records += _build_records(model, scenario, kind, unit, times.tolist())
    rows = parse_events([*_draw_clicks(model, records, rng)], data, data.reading, [])
    with store.write() as transaction:
        write_records(transaction, records)
        transaction.append(EVENTS, rows)


def _build_records(
    model: Recommender, scenario: Scenario, kind: str, user_ids: list[str], times: list[float]
) -> list[RequestRecord]:
    """Return a request of one unit at each of `times`. All have the same list."""
    if not times:
        return []
    subject = {"members": user_ids} if kind == "group" else {"user": user_ids[0]}
    create_plan = partial(plan_request, scenario, kind, user_ids, subject, model)
    result = getattr(model, LIST_KINDS[kind][0])(n=_LIST_LENGTH, **create_plan().options)
    item_ids = [entry["item"] for entry in result.to_records()]
    return [
        create_plan().build_record(str(model.version), item_ids)._replace(created_at=request_time)
        for request_time in times
    ]


def _draw_clicks(
    model: Recommender, records: list[RequestRecord], rng: np.random.Generator
) -> Iterator[Event]:
    @cache
    def find_favourites(user: str) -> set[str]:
        return {entry["item"] for entry in model.person_list(user, n=FAVOURITE_COUNT).to_records()}

    for record in sorted(records, key=lambda record: record.created_at):
        # The demo's page and room show these users, whose histories must stay as generated.
        for user in (user for user in record.user_ids if user not in DEMO_GROUP):
            for item in record.item_ids:
                rate = FAVOURITE_CLICK_RATE if item in find_favourites(user) else OTHER_CLICK_RATE
                if rng.random() < rate:
                    click_time = record.created_at + rng.uniform(1, MAX_CLICK_DELAY_SECONDS)
                    yield Event(user=user, item=item, kind="click", time=click_time)
