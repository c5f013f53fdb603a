"""A merge gives a visitor's rows to an account, as if they had been sent under its id."""

import random
from pathlib import Path

import polars as pl
import pytest

import kithrec
from kithrec import KithrecError
from kithrec.data.delta import DatasetDelta
from kithrec.data.tables import Tables
from kithrec.models.base import Model
from kithrec.models.blend.partial_update import PartialUpdate
from kithrec.online.inspection import describe_user
from kithrec.storage.store_schema import IMPRESSIONS, LIST_ENTRIES, METADATA, REQUESTS
from tests.helpers import ANA, BEN, fit_demo_model, load_demo_dataset, parse_dataset
from tests.stores import build_events, fetch_store_rows, list_events, open_live, update_and_reload

RATINGS = "anon-1 x 5, kim y 4, lee x 1, lee y 2, lee z 3, lee w 3"
LINKS = "anon-1 lee, lee anon-1, anon-1 kim"


@pytest.fixture
def data():
    return parse_dataset(RATINGS, links=LINKS)


@pytest.fixture
def path(tmp_path, data):
    kithrec.fit(data, "popular").save(tmp_path / "model.kith")
    return tmp_path / "model.kith"


def describe_state(model, user):
    """Return the ratings, friends and block partners from which the lists of `user` are made."""
    recent, data = model.engine.recent, model.data
    profile = recent.drop_erased_friends(recent.get_user_batch([user]))[0]
    ratings = data.scale.restore_ratings(profile.ratings).round().tolist()
    return (
        dict(zip((data.items[item] for item in profile.items), ratings, strict=True)),
        set(recent.get_friends(user, profile)[0]),
        recent.get_block_partners(user) - recent.erased,
    )


@pytest.mark.parametrize("updates_first", [False, True])
def test_a_merge_holds_at_once_and_after_an_update_and_a_rebuild(path, store, data, updates_first):
    def assert_merged(model):
        assert describe_state(model, "kim") == ({"x": 5, "y": 4, "z": 2}, {"lee"}, {"troll"})
        assert describe_state(model, "lee")[1] == {"kim"}
        assert model.recommend("kim")["item"].to_list() == ["w"]
        assert set(model.recommend_users()["user"]) <= {"kim", "lee"}

    with open_live(path, store) as live, open_live(path, store) as other_worker:
        live.add_events(build_events("kim", "z", rating=5))
        live.add_events(build_events("anon-1", "z", rating=2))
        live.add_blocks([{"user": "troll", "blocked": "anon-1"}])
        other_worker.catch_up()
        if updates_first:
            update_and_reload(live, path, store)
        assert [live.merge("anon-1", "kim").stored for _ in range(2)] == [1, 0]
        other_worker.catch_up()
        assert_merged(live.current)
        assert_merged(other_worker.current)
        description = describe_user("kim", live.current.data, live.store, 9)
        assert sorted(event["item"] for event in description["events"]) == [*"xyzz"]
        assert description["merged_ids"] == ["anon-1"]
        with pytest.raises(KithrecError, match="Unknown user"):
            describe_user("anon-1", live.current.data, live.store, 9)
        assert_merged(update_and_reload(live, path, store))
    assert_merged(kithrec.fit(data, "popular", store=store))


@pytest.mark.parametrize("seed", range(2))
def test_the_snapshot_an_update_and_a_rebuild_agree_after_random_writes(live, path, data, seed):
    rng, store = random.Random(seed), live.store.database.address
    user_ids = ["kim", "lee", *(f"anon-{number}" for number in range(1, 7))]
    unmerged_ids = list(user_ids)
    for step in range(60):
        user, other = rng.sample(user_ids, 2)
        live.add_events(build_events(user, rng.choice("wxyz"), rating=rng.randint(1, 5)))
        live.add_links([{"user": user, "friend": other, "weight": rng.randint(0, 2)}])
        if step % 3 == 0:
            live.add_blocks([{"user": other, "blocked": user, "active": rng.random() < 0.5}])
        if step % 12 == 11:
            visitor, account = rng.sample(unmerged_ids, 2)
            live.merge(visitor, account)
            unmerged_ids.remove(visitor)
            rebuilt = kithrec.fit(data, "popular", store=store)
            for user in unmerged_ids:
                assert describe_state(live.current, user) == describe_state(rebuilt, user)
        if step in (20, 59):
            updated = update_and_reload(live, path, store)
    assert updated.data.has_same_content(rebuilt.data)
    assert updated.data.blocks == rebuilt.data.blocks


def test_late_and_retried_rows_of_a_merged_id_go_to_the_account(path, store):
    event = {"item": "z", "rating": 1, "id": "e1"}
    with open_live(path, store) as live:
        live.add_events([{"user": "anon-2", **event}, {"user": "new", **event}])
        live.merge("anon-2", "new")
        assert live.add_events([{"user": "anon-2", **event}]).stored == 0
        assert live.add_events(build_events("anon-2", "y", rating=3)).stored == 1
        live.add_links([{"user": "anon-2", "friend": friend} for friend in ("new", "lee")])
        assert describe_state(live.current, "new")[:2] == ({"y": 3, "z": 1}, {"lee"})
    kithrec.update(path, pl.DataFrame(build_events("anon-2", "w", rating=4)), store=store)
    assert list_events(path, "new") == [("w", 4), ("y", 3), ("z", 1)]
    assert fetch_store_rows(store, "SELECT user_id FROM kithrec_events") == [("new",)] * 3


def test_chains_are_followed_and_conflicting_merges_are_refused(live):
    live.merge("anon-1", "kim")
    live.merge("kim", 7)
    live.merge("anon-2", "anon-1")
    assert live.merge("anon-1", "kim").stored == 0
    assert describe_state(live.current, "7")[0] == {"x": 5, "y": 4}
    live.erase("gone")
    offset = live.offset
    for visitor, into, message in [
        (7, "anon-1", "own id"),
        ("lee", "lee", "own id"),
        ("anon-2", "lee", "another account"),
        ("lee", "gone", "was erased"),
        (" ", "lee", "from: expected an id"),
    ]:
        with pytest.raises(KithrecError, match=message):
            live.merge(visitor, into)
    with pytest.raises(KithrecError, match="merged into an account"):
        live.erase("anon-1")
    assert live.merge("gone", "lee").stored == 0
    assert live.offset == offset


def test_an_erasure_of_the_account_leaves_nothing_of_the_visitor(path, store, data):
    with open_live(path, store) as live:
        live.add_events(build_events("anon-1", "z", rating=2))
        live.add_blocks([{"user": "anon-1", "blocked": "troll"}])
        with live.store.write() as transaction:
            for user in ("anon-1", "kim"):  # Both ids are members of one group request.
                for table in (REQUESTS, LIST_ENTRIES, IMPRESSIONS):
                    values = {column.name: column.type.python_type(1) for column in table.c}
                    transaction.connection.execute(table.insert(), values | {"user_id": user})
        update_and_reload(live, path, store)
        live.merge("anon-1", "kim")
        for table in (REQUESTS, LIST_ENTRIES, IMPRESSIONS):
            assert fetch_store_rows(store, f"SELECT user_id FROM {table.name}") == [("kim",)]
        live.erase("kim")
        assert live.add_events(build_events("anon-1", "y", rating=2)).stored == 0
        assert describe_state(live.current, "kim")[0] == {}
    for name in METADATA.tables:
        assert "anon-1" not in str(fetch_store_rows(store, f"SELECT * FROM {name}"))
    assert list(kithrec.update(path).data.users) == ["lee"]
    assert list(kithrec.fit(data, "popular", store=store).data.users) == ["lee"]
    for file in filter(Path.is_file, path.parent.iterdir()):
        assert b"anon-1" not in file.read_bytes()


def test_forgetting_a_merged_id_leaves_the_account_its_stored_rows(live, path):
    live.add_events(build_events("anon-1", "z", rating=2))
    kithrec.update(path, store=live.store.database.address)
    live.merge("anon-1", "kim")
    model = kithrec.update(path, forget_users=pl.DataFrame({"user": ["anon-1"]}))
    assert list_events(model, "kim") == [("y", 4), ("z", 2)]


def test_a_partial_update_does_not_count_moved_events_as_new():
    data = load_demo_dataset()
    events = pl.DataFrame(build_events("new", "f101", rating=5.0, time=data.latest_time + 1))
    delta = DatasetDelta(Tables(events), data.scale, data.reading, merges={ANA: "new"})
    update = PartialUpdate.from_datasets(data, *delta.apply(data, True))
    assert len(update.added) == 1


def test_a_merge_takes_an_incremental_update_and_schedules_no_full_fit(tmp_path, monkeypatch):
    fit_demo_model("blend").save(path := tmp_path / "blend.kith")
    expected = list_events(path, ANA), list_events(path, BEN)
    with open_live(path, store := tmp_path / "events.db") as live:
        live.merge(ANA, "new account")
        live.merge(BEN, "Aaron")
        seen_items = {item for item, _ in expected[0]}
        assert seen_items.isdisjoint(live.current.recommend("new account", 100)["item"])
    fit_copy, warm_starts = Model.fit_copy, []

    def record_fit(model, data, seed, workers, warm_start=None, *options):
        warm_starts.append(warm_start is not None)
        return fit_copy(model, data, seed, workers, warm_start, *options)

    monkeypatch.setattr(Model, "fit_copy", record_fit)
    model = kithrec.update(path, store=store)
    assert warm_starts == [True]
    assert model.data.lineage.refit_deadline is None
    assert (list_events(model, "new account"), list_events(model, "Aaron")) == expected
    assert ANA not in model.data.users
