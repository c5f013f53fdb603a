"""A scenario's statistics and the catalogue coverage, from recorded requests and events."""

import time
from collections import Counter

import numpy as np
import pytest

import kithrec
from kithrec.online.analytics.demo_traffic import DAY_COUNT, record_demo_traffic
from kithrec.online.analytics.inference import compare_rates, estimate_rate
from tests.helpers import ANA, BEN, CLEO, DEV
from tests.online.test_http import open_client
from tests.stores import build_events, fetch_store_rows, open_live

TWO_VARIANTS = {"variants": {"a": {"share": 3}, "b": {"share": 1, "options": {"variety": 0.5}}}}


def list_item_ids(listing):
    return listing.result.table["item"].to_list()


def get_counts(variant):
    return variant.users, variant.requests, variant.impressions, variant.conversions


def test_counts_and_interval_equal_those_tallied_by_the_caller(path, store):
    rng, request_counts, events = np.random.default_rng(0), Counter(), []
    totals = {"a": {}, "b": {}}
    with open_live(path, store) as live:
        live.put_scenario("home", TWO_VARIANTS)
        live.put_scenario("other", {})
        live.run_scenario("other", user=ANA)
        for user in map(str, rng.integers(200, size=500)):
            listing = live.run_scenario("home", user=user, n=4)
            clicked = list_item_ids(listing)[: rng.binomial(4, 0.2)]
            events += build_events(user, *clicked * 2, kind="click", request_id=listing.request_id)
            request_counts[listing.variant] += 1
            totals[listing.variant].setdefault(user, np.zeros(2))[:] += 4, len(clicked)
        live.add_events(events)
        stats = live.get_scenario_stats("home")
    arrays = {name: np.array([*users.values()]).T for name, users in totals.items()}
    for name, (impressions, conversions) in arrays.items():
        variant = stats.variants[name]
        expected = len(impressions), request_counts[name], impressions.sum(), conversions.sum()
        assert get_counts(variant) == expected
        assert variant.rate == pytest.approx(conversions.sum() / impressions.sum())
        assert sum(day.conversions for day in variant.days) == variant.conversions
        assert variant.member_conversion_share is None
    [pair] = stats.differences
    expected = compare_rates(estimate_rate(*arrays["b"]), estimate_rate(*arrays["a"]), 2)
    assert (pair.difference, pair.lower, pair.upper) == pytest.approx(expected)
    assert (stats.variants["a"].planned_share, stats.verdict.kind) == (0.75, "undecided")


def test_a_group_is_one_unit_and_its_members_convert_separately(path, store):
    with open_live(path, store) as live:
        live.put_scenario("night", {})
        item_ids = list_item_ids(live.run_scenario("night", "group", members=[ANA, BEN], n=3))
        live.add_events(build_events(ANA, *item_ids[:2], kind="click"))
        live.run_scenario("night", "group", members=[BEN, ANA], n=3)
        live.run_scenario("night", "group", members=[CLEO, DEV], n=3)
        variant = live.get_scenario_stats("night").variants["default"]
    assert get_counts(variant) == (2, 3, 18, 2)
    assert variant.member_conversion_share == pytest.approx(1 / 6)


def test_only_reported_impressions_count_if_the_scenario_says_so(path, store):
    with open_live(path, store) as live:
        live.put_scenario("home", {"impressions": "events"})
        first, second = list_item_ids(live.run_scenario("home", user=ANA))[:2]
        live.run_scenario("home", user=BEN)
        live.add_events(build_events(ANA, first, second, kind="impression"))
        live.add_events(build_events(ANA, first, kind="click"))
        assert get_counts(live.get_scenario_stats("home").variants["default"]) == (2, 2, 2, 1)


def test_an_edit_restarts_the_comparison_and_keeps_the_daily_rates(live):
    live.put_scenario("home", {})
    live.run_scenario("home", user=ANA)
    live.put_scenario("home", {})
    assert live.get_scenario_stats("home").variants["default"].requests == 1
    edited = live.put_scenario("home", {"options": {"variety": 0.5}})
    stats = live.get_scenario_stats("home")
    variant = stats.variants["default"]
    assert (stats.since, variant.requests, variant.rate) == (edited["updated_at"], 0, None)
    assert [day.requests for day in variant.days] == [1]
    live.delete_scenario("home")
    live.put_scenario("home", {})
    assert live.get_scenario_stats("home").variants["default"].days == []


def test_an_unused_scenario_has_no_interval_and_an_unknown_one_is_not_found(path, store):
    with open_client(path, store) as client:
        client.put("scenarios/home", json=TWO_VARIANTS).raise_for_status()
        stats = client.get("scenarios/home/stats").json()
        assert client.get("scenarios/missing/stats").status_code == 404
    assert stats["verdict"]["kind"] == "insufficient_data"
    assert stats["differences"][0]["lower"] is None


def test_the_demo_traffic_fills_every_report(path, store):
    model = kithrec.load(path)
    with open_live(path, store) as live:
        record_demo_traffic(live.store, model, seed=0)
    [(listed_count,)] = fetch_store_rows(
        store, "SELECT count(DISTINCT item_id) FROM kithrec_list_entries"
    )
    with open_client(path, store) as client:
        home, night = (
            client.get(f"scenarios/synthetic-{name}/stats").json()
            for name in ("home", "film-night")
        )
        coverage = client.get("dashboard/coverage").json()
        event_days = client.get(f"dashboard/events?days={DAY_COUNT}").json()["days"]
    assert home["verdict"]["winner"] == "control"
    days = home["variants"]["control"]["days"]
    assert len(days) >= DAY_COUNT
    assert days[-1]["day"] <= time.strftime("%F", time.gmtime())
    assert 0 < night["variants"]["fair"]["member_conversion_share"] < 1
    assert coverage["coverage"] == listed_count / len(model.data.items)
    assert len(coverage["scenarios"]) == 3
    assert all(day["events"] for day in event_days[:-1])
