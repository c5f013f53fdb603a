"""The queries that define impressions and conversions.

Attribution is computed when it is read. Its result therefore does not depend on whether an event
or its request reached the store first, nor on which worker wrote either.
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    FromClause,
    Select,
    and_,
    case,
    cast,
    exists,
    func,
    or_,
    select,
    union_all,
)

from kithrec.data.scale import Scale
from kithrec.io.kinds import Meaning
from kithrec.io.times import MIN_UNIX_TIME
from kithrec.storage.store_schema import (
    ANONYMOUS_USER,
    EVENTS,
    IMPRESSIONS,
    LIST_ENTRIES,
    REQUESTS,
)

MAX_ATTRIBUTION_HOURS = 30 * 24
_CONVERSION_MEANINGS = (Meaning.LIKE.label, Meaning.SEEN.label, Meaning.INTEREST.label)
#: Events that arrived this long before the oldest request are skipped, such as imported ones.
_MAX_CLOCK_SKEW_SECONDS = 3600
_TOLERANCE = 1e-6
type _Condition = ColumnElement[bool]


def select_impressions(scenario: str | None = None) -> Select[Any]:
    """Select one row for each item that a request showed to one of its users.

    The columns are those of `REQUESTS`, and `item_id`. A `scenario` of None selects all scenarios.
    """
    listed = select(REQUESTS, LIST_ENTRIES.c.item_id).where(
        _match_request(REQUESTS, LIST_ENTRIES), REQUESTS.c.is_shown == 1
    )
    events = select(
        *IMPRESSIONS.c["user_id", "item_id"], _attribute_event(IMPRESSIONS).label("request_id")
    ).subquery()
    reported = (
        select(REQUESTS, LIST_ENTRIES.c.item_id)
        .where(_match_entry(events), REQUESTS.c.is_shown == 0)
        .distinct()
    )
    conditions = [] if scenario is None else [REQUESTS.c.scenario == scenario]
    return select(union_all(listed.where(*conditions), reported.where(*conditions)).subquery())


def select_conversions(
    scale: Scale, scenario: str | None = None, kinds: Collection[str] | None = None
) -> Select[Any]:
    """Select one row for each listed item on which a user of the request then acted.

    The action is a like, a `seen`, an `interest`, or a rating that is no dislike on `scale`. If
    `kinds` is given, it must also be of one of those kinds. The columns are those of `REQUESTS`,
    `item_id`, and `converted_at`, which is the arrival time of the first such event.
    """
    max_dislike = scale.restore_ratings(np.array([scale.disliked_to + _TOLERANCE])).item()
    is_conversion = or_(
        EVENTS.c.meaning.in_(_CONVERSION_MEANINGS),
        and_(EVENTS.c.meaning == Meaning.RATING.label, EVENTS.c.value > max_dislike),
    )
    if kinds:
        is_conversion &= func.coalesce(EVENTS.c.kind, EVENTS.c.meaning).in_(kinds)
    conditions = [] if scenario is None else [REQUESTS.c.scenario == scenario]
    first_request_time = select(func.min(REQUESTS.c.created_at)).correlate(None).scalar_subquery()
    events = (
        select(
            *EVENTS.c["user_id", "item_id", "received_at"],
            _attribute_event(EVENTS, _is_entry_shown).label("request_id"),
        )
        .where(is_conversion, EVENTS.c.received_at >= first_request_time - _MAX_CLOCK_SKEW_SECONDS)
        .subquery()
    )
    return (
        select(
            REQUESTS, LIST_ENTRIES.c.item_id, func.min(events.c.received_at).label("converted_at")
        )
        .where(_match_entry(events), *conditions)
        .group_by(*REQUESTS.c, LIST_ENTRIES.c.item_id)
    )


def _match_request(requests: FromClause, entries: FromClause) -> _Condition:
    return and_(
        requests.c.user_id == entries.c.user_id, requests.c.request_id == entries.c.request_id
    )


def _match_entry(events: FromClause) -> _Condition:
    """Join `events` to the entry that each one names. An anonymous list matches any user."""
    return and_(
        LIST_ENTRIES.c.user_id.in_([events.c.user_id, ANONYMOUS_USER]),
        LIST_ENTRIES.c.request_id == events.c.request_id,
        LIST_ENTRIES.c.item_id == events.c.item_id,
        _match_request(REQUESTS, LIST_ENTRIES),
    )


def _attribute_event(
    events: FromClause, is_eligible: Callable[[FromClause, FromClause], _Condition] | None = None
) -> ColumnElement[str]:
    """Return an event's own `request_id`, or else that of the latest eligible list of its item."""
    requests, entries, event_time = REQUESTS.alias(), LIST_ENTRIES.alias(), _get_event_time(events)
    has_item = exists().where(
        _match_request(requests, entries), entries.c.item_id == events.c.item_id
    )
    latest = select(requests.c.request_id).where(
        requests.c.user_id == events.c.user_id,
        requests.c.created_at.between(event_time - 3600 * MAX_ATTRIBUTION_HOURS, event_time),
        requests.c.created_at + requests.c.attribution_seconds >= event_time,
        has_item.correlate_except(entries),
        *([is_eligible(requests, events)] if is_eligible else []),
    )
    latest = latest.order_by(requests.c.created_at.desc()).limit(1).correlate_except(requests)
    return func.coalesce(events.c.request_id, latest.scalar_subquery())


def _is_entry_shown(requests: FromClause, events: FromClause) -> _Condition:
    """Return whether a request that listed the item of an event also showed it."""
    impressions = IMPRESSIONS.alias()
    is_reported = exists().where(
        impressions.c.user_id == events.c.user_id,
        impressions.c.item_id == events.c.item_id,
        _attribute_event(impressions) == requests.c.request_id,
    )
    return or_(requests.c.is_shown == 1, is_reported.correlate_except(impressions))


def _get_event_time(events: FromClause) -> ColumnElement[float]:
    """Return the latest time at which an event can have happened.

    A time in whole seconds may have been rounded down. A missing time and a step number give the
    arrival time.
    """
    sent_time, received_at = events.c.event_time, events.c.received_at
    upper_bound = case((sent_time == cast(sent_time, BigInteger), sent_time + 1), else_=sent_time)
    is_usable = and_(sent_time >= MIN_UNIX_TIME, upper_bound < received_at)
    return case((is_usable, upper_bound), else_=received_at)
