"""A scenario's counts by variant, day and unit, aggregated in one SQL statement."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sqlalchemy import (
    CTE,
    CompoundSelect,
    Connection,
    Row,
    case,
    distinct,
    func,
    literal_column,
    null,
    select,
    union_all,
)

from kithrec.data.scale import Scale
from kithrec.online.analytics.days import build_day_expression, to_date
from kithrec.online.analytics.inference import ALPHA, estimate_rate
from kithrec.online.analytics.verdict import build_verdict, check_shares, compute_differences
from kithrec.online.scenarios.attribution import select_conversions, select_impressions
from kithrec.online.scenarios.registry import DEFAULT_VARIANT
from kithrec.replies.stats import DailyRate, ScenarioStats, VariantStats
from kithrec.storage.store import Store
from kithrec.storage.store_schema import ANONYMOUS_USER, REQUESTS

_GROUP_LIST_KINDS = ("group", "pick")
_REQUEST_COLUMNS = ("variant", "unit", "request_id", "created_at", "list_kind")
_COUNT_COLUMNS = ("requests", "impressions", "conversions", "members", "converted_members")


def compute_scenario_stats(
    store: Store, scale: Scale, scenario: Mapping[str, Any]
) -> ScenarioStats:
    """Return the statistics of `scenario`, which is a result of `Live.get_scenario`."""
    weights = {name: variant["share"] for name, variant in scenario["variants"].items()}
    weights = weights or {DEFAULT_VARIANT: 1}
    with store.read() as connection:
        requests = _select_request_counts(scale, scenario)
        rows = connection.execute(_select_totals(connection, requests, scenario)).all()
    unit_rows = {
        name: [row for row in rows if row.variant == name and row.day is None] for name in weights
    }
    total_unit_count = sum(row.frequency for part in unit_rows.values() for row in part)
    variants, estimates = {}, {}
    for name, part in unit_rows.items():
        counts = np.array([row[2:] for row in part], float).reshape(-1, 1 + len(_COUNT_COLUMNS))
        frequencies, _, impressions, conversions = counts.T[:4]
        estimates[name] = estimate_rate(
            impressions / frequencies, conversions / frequencies, frequencies
        )
        totals = dict(zip(("users", *_COUNT_COLUMNS), map(int, counts.sum(axis=0)), strict=True))
        converted_members, members = totals.pop("converted_members"), totals.pop("members")
        variants[name] = VariantStats(
            **totals,
            rate=_compute_ratio(totals["conversions"], totals["impressions"]),
            planned_share=weights[name] / sum(weights.values()),
            observed_share=_compute_ratio(totals["users"], total_unit_count),
            member_conversion_share=_compute_ratio(converted_members, members),
            days=_list_daily_rates(rows, name),
        )
    differences, share_test = compute_differences(estimates), check_shares(variants)
    return ScenarioStats(
        scenario=scenario["name"],
        since=scenario["updated_at"],
        confidence=1 - ALPHA,
        variants=variants,
        differences=differences,
        share_test=share_test,
        verdict=build_verdict(variants, differences, share_test),
    )


def _select_request_counts(scale: Scale, scenario: Mapping[str, Any]) -> CTE:
    """Select `_REQUEST_COLUMNS` and `_COUNT_COLUMNS` for each request of `scenario`."""
    name = scenario["name"]
    sources = {
        "is_member": select(REQUESTS).where(REQUESTS.c.scenario == name).subquery(),
        "is_impression": select_impressions(name).subquery(),
        "is_conversion": select_conversions(scale, name, scenario["conversion_kinds"]).subquery(),
    }
    flag_rows = union_all(
        *(
            select(
                *source.c[*_REQUEST_COLUMNS, "user_id"],
                *(literal_column(f"{flag == own_flag:d}").label(flag) for flag in sources),
            ).where(source.c.created_at >= scenario["created_at"])
            for own_flag, source in sources.items()
        )
    ).subquery()
    is_group_member = flag_rows.c.list_kind.in_(_GROUP_LIST_KINDS) & (
        flag_rows.c.user_id != ANONYMOUS_USER
    )
    was_shown = func.sum(flag_rows.c.is_impression + flag_rows.c.is_conversion) > 0
    member_count = func.count(case((is_group_member & (flag_rows.c.is_member == 1), 1)))
    converted_user = case((is_group_member & (flag_rows.c.is_conversion == 1), flag_rows.c.user_id))
    return (
        select(
            *flag_rows.c[_REQUEST_COLUMNS],
            literal_column("1").label("requests"),
            func.sum(flag_rows.c.is_impression).label("impressions"),
            func.sum(flag_rows.c.is_conversion).label("conversions"),
            case((was_shown, member_count), else_=0).label("members"),
            func.count(distinct(converted_user)).label("converted_members"),
        )
        .group_by(*flag_rows.c[_REQUEST_COLUMNS])
        .cte("request_counts")
    )


def _select_totals(
    connection: Connection, requests: CTE, scenario: Mapping[str, Any]
) -> CompoundSelect[Any]:
    """Select `variant`, `day`, `frequency` and the sums of `_COUNT_COLUMNS`.

    A row with a `day` sums the requests of that day. A row without one sums, since the last edit,
    the `frequency` units that have equal impressions and conversions, which bounds the row count.
    """

    def sum_counts(source: Any) -> list[Any]:
        return [func.sum(source.c[name]).label(name) for name in _COUNT_COLUMNS]

    day = build_day_expression(connection, requests.c.created_at)
    units = (
        select(requests.c.variant, *sum_counts(requests))
        .where(requests.c.created_at >= scenario["updated_at"])
        .group_by(requests.c.variant, requests.c.unit)
        .subquery()
    )
    frequency = func.count().label("frequency")
    return union_all(
        select(requests.c.variant, day.label("day"), frequency, *sum_counts(requests)).group_by(
            requests.c.variant, day
        ),
        select(units.c.variant, null(), frequency, *sum_counts(units)).group_by(
            *units.c["variant", "impressions", "conversions"]
        ),
    )


def _list_daily_rates(rows: Sequence[Row[Any]], variant: str) -> list[DailyRate]:
    rates = (
        DailyRate(
            day=to_date(int(row.day)),
            requests=row.requests,
            impressions=row.impressions,
            conversions=row.conversions,
            rate=_compute_ratio(int(row.conversions), int(row.impressions)),
        )
        for row in rows
        if row.variant == variant and row.day is not None
    )
    return sorted(rates, key=lambda rate: rate.day)


def _compute_ratio(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
