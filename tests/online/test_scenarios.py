"""Stored scenarios: validation, variants, and how their options combine with a request's."""

from collections import Counter

import pytest

from kithrec.errors import BadRowError, UnknownIdError
from kithrec.online.scenarios.definition import parse_definition
from kithrec.online.scenarios.registry import Scenario
from tests.helpers import ANA, BEN
from tests.online.test_http import open_client
from tests.stores import fetch_store_rows, open_live
from tests.waiting import wait_until

FATIGUE = {"fatigue": {"impressions": 2, "days": 7}}


def list_item_ids(live, name, kind="recommend", **arguments):
    return live.run_scenario(name, kind, **arguments).result.table["item"].to_list()


def test_a_scenario_round_trips_and_rejects_a_stale_revision(path, store):
    with open_client(path, store) as client:
        body = {"options": {"n": 3}, "rules": [{"pin": "f101"}], "variants": {"a": {}, "b": {}}}
        saved = client.put("scenarios/home", json=body).json()
        assert (saved["options"], saved["rules"]) == ({"n": 3}, [{"pin": "f101", "rank": 1}])
        assert client.get("scenarios").json() == {"scenarios": [saved]}
        assert client.put("scenarios/home", json=saved).json() == saved
        changed = client.put("scenarios/home", json=saved | {"rules": []}).json()
        assert changed["created_at"] == saved["created_at"] < changed["updated_at"]
        assert client.put("scenarios/home", json=saved | {"options": {}}).status_code == 409
        assert client.get("scenarios/home").json() == changed
        assert [client.delete("scenarios/home").status_code for _ in range(2)] == [204, 404]
        assert client.post("recommend", json={"user": ANA, "scenario": "home"}).status_code == 404
        assert client.put("scenarios/a%00b", json={}).json()["detail"].startswith("name: ")


@pytest.mark.parametrize(
    ("definition", "field_path"),
    [
        ({"option": {}}, "option"),
        ({"options": {"n": 0}}, "options.n"),
        ({"options": {"offset": 10}}, "options.offset"),
        ({"options": {"weights": {ANA: 2}}}, "options.weights"),
        ({"options": {"n": 3, "where": {"yaer": 2000}}}, "options.where"),
        ({"options": {"max_per": {"nothing": 1}}}, "options.max_per"),
        ({"options": {"exclude": ["no such item"]}}, "options.exclude"),
        ({"options": {"revisits": True, "strategy": "fair"}}, "options.revisits"),
        ({"options": {"strategy_options": {"nothing": 1}}}, "options.strategy_options"),
        ({"rules": [FATIGUE, {"boost": {"year": 2000}}]}, "rules.1.factor"),
        ({"rules": [FATIGUE, {"boost": {"yaer": 2000}, "factor": 2}]}, "rules.1.boost"),
        ({"variants": {"a": {"share": 0}}}, "variants.a.share"),
        (
            {"rules": [FATIGUE], "variants": {"a": {}, "b": {"rules": [{"pin": "no such item"}]}}},
            "variants.b.rules.0.pin",
        ),
        ({"conversion_kinds": ["click", "dislike"]}, "conversion_kinds.1"),
    ],
)
def test_an_invalid_scenario_is_refused_with_the_field_path(live, definition, field_path):
    with pytest.raises(BadRowError, match=f"^{field_path}: "):
        live.put_scenario("home", definition)
    assert live.list_scenarios() == []


def test_another_process_follows_each_change(path, store):
    with open_live(path, store) as writer, open_live(path, store) as reader:
        writer.put_scenario("home", {"options": {"n": 2}})
        assert len(list_item_ids(reader, "home", user=ANA)) == 2
        writer.put_scenario("home", {"options": {"n": 4}})
        wait_until(lambda: len(list_item_ids(reader, "home", user=ANA)) == 4)
        writer.delete_scenario("home")
        wait_until(lambda: not reader.scenario_cache.scenarios)
        with pytest.raises(UnknownIdError):
            reader.run_scenario("home", user=ANA)


def test_the_filters_of_the_scenario_the_variant_and_the_request_all_apply(live):
    def recommend(**options):
        return live.current.recommend(ANA, 1000, **options)["item"].to_list()

    expected = recommend(where={"year": {">=": 2000, "<=": 2015, "!=": 2005}})
    assert 4 < len(expected) < len(recommend(where={"year": {">=": 2000}}))
    variant = {"options": {"where": {"year": {"!=": 2005}}}}
    options = {"n": 1, "where": {"year": {">=": 2000}}, "exclude": expected[:1]}
    rules = [{"pin": expected[1]}]
    live.put_scenario("home", {"options": options, "rules": rules, "variants": {"a": variant}})
    request = {"n": 1000, "where": {"year": {"<=": 2015}}, "exclude": expected[1:2]}
    assert list_item_ids(live, "home", user=ANA, **request) == expected[2:]


def test_candidates_are_intersected_whether_given_by_id_or_by_title(live):
    table = live.current.recommend(ANA, 4)
    item_ids, titles = table["item"].to_list(), table["title"].to_list()
    live.put_scenario("home", {"options": {"candidates": titles[:3]}})
    assert list_item_ids(live, "home", user=ANA, candidates=item_ids[1:]) == item_ids[1:3]
    assert list_item_ids(live, "home", user=ANA, candidates=item_ids[3:]) == []


def test_variants_follow_their_shares_and_a_new_one_moves_users_only_to_itself():
    def assign_variants(**shares):
        variants = {name: {"share": share} for name, share in shares.items()}
        scenario = Scenario("home", parse_definition({"variants": variants}).to_json())
        return [scenario.assign_variant(str(unit)) for unit in range(10_000)]

    before, after = assign_variants(a=1, b=3), assign_variants(c=4, b=3, a=1)
    assert Counter(before) == pytest.approx({"a": 2500, "b": 7500}, abs=150)
    assert Counter(after) == pytest.approx({"a": 1250, "b": 3750, "c": 5000}, abs=150)
    assert all(new in (old, "c") for old, new in zip(before, after, strict=True))


def test_a_group_keeps_its_variant_in_any_member_order(live):
    live.put_scenario(
        "home", {"variants": {"a": {"options": {"n": 1}}, "b": {"options": {"n": 2}}}}
    )
    variants = set()
    for index in range(20):
        first, second = (
            live.run_scenario("home", "group", members=[ANA, f"user {index}"][::step])
            for step in (1, -1)
        )
        assert first.variant == second.variant
        assert first.result.table.height == {"a": 1, "b": 2}[first.variant]
        variants.add(first.variant)
    assert variants == {"a", "b"}


def test_every_list_route_applies_and_records_a_scenario(path, tmp_path):
    bodies = {
        "recommend": {"user": {"id": ANA}},
        "group": {"members": [BEN, ANA, {"name": "Kim"}]},
        "pick": {"members": [ANA, BEN]},
        "similar": {"item": "f101", "user": ANA},
        "trending": {},
        "people": {"user": ANA},
        "audience": {"item": "f101"},
    }
    expected, store = [], tmp_path / "events.db"
    with open_client(path, store) as client:
        client.put("scenarios/home", json={"options": {"n": 2}})
        for route, body in bodies.items():
            assert "request_id" not in client.post(route, json=body).text
            reply = client.post(route, json=body | {"scenario": "home"}).json()
            assert (len(reply.get("items") or reply["people"]), reply["variant"]) == (2, "default")
            users = [ANA, BEN] if "members" in body else [ANA if "user" in body else ""]
            expected += [(reply["request_id"], route, user) for user in users]
        client.put("scenarios/home", json={"options": {"strategy": "fair"}})
        reply = client.post("recommend", json={"user": ANA, "scenario": "home"})
        assert (reply.status_code, "`strategy`" in reply.json()["detail"]) == (422, True)
    rows = fetch_store_rows(store, "SELECT request_id, list_kind, user_id FROM kithrec_requests")
    assert sorted(rows) == sorted(expected)
    assert fetch_store_rows(store, "SELECT count(*) FROM kithrec_list_entries") == [(14,)]
    assert fetch_store_rows(store, "SELECT last_offset FROM kithrec_store") == [(0,)]


def test_a_preview_applies_an_unsaved_variant_and_records_nothing(path, tmp_path):
    with open_client(path, store := tmp_path / "events.db") as client:

        def fetch_preview(scenario, **fields):
            return client.post(
                "recommend", json={"user": {}, "scenario": scenario, **fields}
            ).json()

        scenario = {"rules": [FATIGUE], "variants": {"a": {}, "b": {"rules": [{"pin": "f161"}]}}}
        reply = fetch_preview(scenario, variant="b")
        assert (reply["items"][0]["item"], reply["variant"]) == ("f161", "b")
        assert "request_id" not in reply
        assert fetch_preview(scenario, variant="a")["items"][0]["item"] != "f161"
        assert fetch_preview(scenario, variant="c")["detail"].startswith("variant: ")
        for rule, field in (({"pin": "no such item"}, "pin"), ({"pin": "f161", "rank": 0}, "rank")):
            assert fetch_preview({"rules": [rule]})["detail"].startswith(
                f"scenario.rules.0.{field}: "
            )
        client.put("scenarios/home", json=scenario)
        assert "variant" in fetch_preview("home", variant="b")["detail"]
    assert fetch_store_rows(store, "SELECT * FROM kithrec_requests") == []


def test_each_shelf_is_recorded_unless_the_page_fails(path, tmp_path):
    with open_client(path, store := tmp_path / "events.db") as client:
        client.put("scenarios/home", json={"options": {"n": 2}})
        shelves = [{"scenario": "home"}, {"n": 1}, {"list": "trending", "scenario": "home"}]
        invalid_shelf = {"list": "similar", "item": "no such item"}
        reply = client.post("page", json={"user": ANA, "shelves": [*shelves, invalid_shelf]})
        assert reply.status_code == 404
        replies = client.post("page", json={"user": ANA, "shelves": shelves}).json()["shelves"]
    expected = [
        (reply["request_id"], ANA, entry["item"])
        for reply in replies[::2]
        for entry in reply["items"]
    ]
    rows = fetch_store_rows(store, "SELECT request_id, user_id, item_id FROM kithrec_list_entries")
    assert (len(rows), sorted(rows)) == (4, sorted(expected))
