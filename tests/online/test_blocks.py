"""A block holds in both directions, in every list, and in every state of the model."""

import pytest

import kithrec
from kithrec import KithrecError, User
from kithrec.online.inspection import apply_newer_rows, describe_user
from kithrec.storage.store import Store
from tests.helpers import ANA, DEV, fit_quickly, load_demo_tables, parse_dataset
from tests.online.test_http import open_client
from tests.stores import build_events, fetch_store_rows, open_live, update_and_reload

LEO = "Leo Abara"
RATINGS = ",".join(f"{user} shared, {user} of-{user}" for user in "abcde")
LINKS = "a b 2, b a 3, a c 1, b c 1"


@pytest.fixture
def data():
    return parse_dataset(RATINGS, links=LINKS, public_likes=True)


@pytest.fixture
def path(tmp_path, data):
    kithrec.fit(data, "popular").save(tmp_path / "model.kith")
    return tmp_path / "model.kith"


def add_blocks(live, user, *blocked_ids, active=True):
    return live.add_blocks([{"user": user, "blocked": b, "active": active} for b in blocked_ids])


def list_friends(model, user):
    """Return the friends of `user`, as `audience` and `from_friends` both see them."""
    friends = set(model.audience("of-e", friends_of=user)["user"])
    liked_items = set(model.recommend(user, from_friends=True)["item"])
    assert liked_items == {f"of-{friend}" for friend in friends}
    return friends


def assert_blocked(model):
    assert list_friends(model, "a") == list_friends(model, "b") == {"c"}
    assert list_friends(model, User("b", friends=["a", "d"])) == {"c", "d"}
    expected = {"a": {"e"}, "b": {"d", "e"}, "d": {"b", "c", "e"}}
    batch = model.people_for(list(expected))
    for user, people in expected.items():
        assert set(model.people(user)["friend"]) == people
        assert set(batch.filter(user=user)["friend"]) == people


def assert_lifted(model):
    assert (list_friends(model, "a"), list_friends(model, "b")) == ({"b", "c"}, {"a", "c"})
    assert set(model.people("d")["friend"]) == {"a", "b", "c", "e"}


def test_a_block_holds_in_every_state_of_the_model_until_it_is_lifted(path, store, data):
    with open_live(path, store) as live, open_live(path, store) as other_worker:
        assert add_blocks(live, "a", "b", "d").stored == 2
        other_worker.catch_up()
        assert_blocked(live.current)
        assert_blocked(other_worker.current)
        assert_blocked(apply_newer_rows(kithrec.load(path), path, store))
        update_and_reload(live, path, store)
        assert_blocked(live.current)
    assert_blocked(kithrec.load(path))
    assert_blocked(kithrec.load(path).update(data.tables().ratings, links=data.tables().links))
    kithrec.fit(data, "popular", store=store).save(path)
    with open_live(path, store) as live:
        assert_blocked(live.current)
        add_blocks(live, "a", "b", "d", active=False)
        assert_lifted(live.current)
        assert_lifted(model := update_and_reload(live, path, store))
    assert model.data.tables().links.equals(data.tables().links)


@pytest.mark.parametrize("updates", [False, True])
def test_only_the_blocking_user_lifts_a_block_and_newer_links_wait_for_it(live, path, updates):
    def apply_blocks(user, blocked, active):
        add_blocks(live, user, blocked, active=active)
        if updates:
            update_and_reload(live, path, live.store.database.address)

    live.add_events(build_events("new", "of-d"))
    apply_blocks("new", "a", True)
    apply_blocks("a", "new", True)
    live.add_links(
        [{"user": "a", "friend": friend, "weight": 0} for friend in "bc"]
        + [{"user": "a", "friend": "new"}]
    )
    apply_blocks("a", "new", False)
    assert live.current.recommend("a", from_friends=True).is_empty()
    apply_blocks("new", "a", False)
    assert live.current.recommend("a", from_friends=True)["item"].to_list() == ["of-d"]


def test_blend_scores_and_explains_as_if_the_links_were_removed(tmp_path):
    data = kithrec.Dataset.load(**load_demo_tables(), public_likes=True)
    fit_quickly(data, "blend").save(path := tmp_path / "blend.kith")
    with open_live(path, tmp_path / "a.db") as live, open_live(path, tmp_path / "b.db") as twin:
        assert LEO in "".join(live.current.recommend(ANA, 50, explain=True)["reason"])
        add_blocks(live, LEO, ANA)
        twin.add_links([{"user": a, "friend": b, "weight": 0} for a, b in ((ANA, LEO), (LEO, ANA))])
        listed = live.current.recommend(ANA, 50, explain=True)
        assert LEO not in "".join(listed["reason"])
        assert listed.equals(twin.current.recommend(ANA, 50, explain=True))
        group = [ANA, LEO, DEV]
        assert live.current.recommend_group(group).equals(twin.current.recommend_group(group))


@pytest.mark.parametrize("names_file", [False, True])
def test_a_fit_without_the_store_keeps_the_blocks_of_the_file(live, path, data, names_file):
    add_blocks(live, "a", "b", "d")
    kithrec.update(path, store=(store := live.store.database.address))
    kithrec.fit(data, "popular", replaces=path if names_file else None).save(path)
    assert_blocked(kithrec.load(path))
    live.store.purge(users=["a"])
    assert_lifted(kithrec.update(path, store=store))


def test_erasure_and_purge_delete_blocks(path, store):
    with open_live(path, store) as live:
        add_blocks(live, "a", "b", "d", "stranger")
        add_blocks(live, "e", "a")
        update_and_reload(live, path, store)
        for source in (live.store, None):
            assert describe_user("a", live.current.data, source, 9)["blocks"] == [
                *("b", "d", "stranger")
            ]
            assert describe_user("b", live.current.data, source, 9)["blocks"] == []
        live.erase("stranger")
        live.erase("b")
        assert add_blocks(live, "a", "b").stored == 0
    assert kithrec.update(path).data.blocks.pairs == {("a", "d"), ("e", "a")}
    assert b"stranger" not in path.read_bytes()
    with Store(store) as opened:
        assert opened.purge(users=["d"])["kithrec_blocks"] == 1
    assert fetch_store_rows(store, "SELECT user_id, blocked_id FROM kithrec_blocks") == [("e", "a")]
    assert kithrec.update(path).data.blocks.pairs == {("e", "a")}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"user": 1, "blocked": "1"}, "blocks.1: a user cannot block themself"),
        ({"user": "a", "blocked": " "}, "blocks.1.blocked"),
        ({"user": "a", "blocked": "b", "active": "no"}, "blocks.1.active"),
    ],
)
def test_an_invalid_block_rejects_its_batch(live, row, message):
    with pytest.raises(KithrecError, match=message):
        live.add_blocks([{"user": "a", "blocked": "b"}, row])
    assert live.offset == 0


def test_the_routes_store_blocks_and_merges(path, store):
    body = {"blocks": [{"user": "a", "blocked": "b"}, {"user": "visitor", "blocked": "d"}]}
    with open_client(path, store) as client:
        replies = [client.post("blocks", json=body, headers={"Idempotency-Key": "k"}) for _ in "12"]
        replies += [client.post("merge", json={"from": "visitor", "into": "a"}) for _ in "12"]
        assert [reply.json()["stored"] for reply in replies] == [2, 0, 1, 0]
        user = client.get("users/a").json()
        assert (user["blocks"], user["merged_ids"]) == (["b", "d"], ["visitor"])
        assert client.get("users/b").json()["blocks"] == []
        for merge in ({"from": "visitor", "into": "b"}, {"visitor": "e", "into": "b"}):
            assert client.post("merge", json=merge).status_code == 422
