"""The model lifecycle: updates, retries, removals and erasure."""

import uuid
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

import kithrec
from kithrec import KithrecError
from tests.helpers import ANA, BEN, CASES, fit_demo_model, fit_quickly, get_item_ids, parse_dataset


@pytest.fixture(autouse=True)
def case_directory(monkeypatch):
    monkeypatch.chdir(CASES / "life")


@pytest.fixture
def fit_and_update(tmp_path):
    """Return a function that fits on one table and updates the saved file with each later one."""

    def apply_updates(first, *later, model="popular", **options):
        kithrec.fit(kithrec.Dataset.load(first, **options), model).save(tmp_path / "m.kith")
        for rows in later:
            kithrec.update(tmp_path / "m.kith", rows)
        return kithrec.load(tmp_path / "m.kith")

    return apply_updates


def find_row(model, user, item):
    data = model.data
    span = data.history.rows.get_row_slice(data.users.get_index(user))
    found = np.flatnonzero(data.history.rows.columns[span] == data.items.get_index(item))
    return span.start + found[0] if len(found) else None


def get_rating(model, user="ana", item="x"):
    return model.data.history.rows.values[find_row(model, user, item)]


def build_event_frame(**columns):
    return pl.DataFrame({"user": ["ana"], "item": "x"} | columns)


def test_update_reuses_inferred_date_format(fit_and_update):
    assert get_rating(fit_and_update("us-dates.csv", "feb04.csv", "feb20.csv")) == 1
    with pytest.raises(KithrecError, match="not a date"):
        fit_and_update("us-dates.csv", build_event_frame(rating=1, date="25/02/2024"))


def test_undated_row_sorts_last_and_keeps_null_time(fit_and_update):
    assert get_rating(fit_and_update("year-slip.csv", "untimed.csv")) == 4
    model = fit_and_update("year-slip.csv", "untimed.csv", "dated.csv")
    assert get_rating(model) == 1
    assert model.data.tables().ratings.filter(rating=4, user="ana")["time"].item() is None


@pytest.mark.parametrize("name", ["counts.csv", "stars.csv", "als-first.csv", "plays.csv"])
def test_retried_update_is_idempotent(fit_and_update, tmp_path, name):
    fit_and_update(name, model="als")
    before = (tmp_path / "m.kith").read_bytes()
    assert "change nothing" in str(kithrec.update(tmp_path / "m.kith", name).data.notes)
    assert (tmp_path / "m.kith").read_bytes() == before


def test_undated_repeats_accumulate_and_last_rating_applies(fit_and_update):
    model = fit_and_update("als-first.csv", pl.DataFrame({"user": ["a", "z"], "item": "x"}))
    assert model.data.history.counts[find_row(model, "a", "x")] == 2
    assert (
        get_rating(
            fit_and_update(
                "stars.csv",
                build_event_frame(rating=2),
                build_event_frame(rating=4),
                build_event_frame(rating=2),
            )
        )
        == 2
    )
    like, undo = build_event_frame(kind="like"), build_event_frame(kind="unlike")
    assert find_row(fit_and_update("als-first.csv", like, undo), "ana", "x") is None
    assert find_row(fit_and_update("als-first.csv", like, undo, like), "ana", "x") is not None


def test_late_retry_of_event_id_is_ignored(fit_and_update):
    first, second = build_event_frame(rating=2, id="e1"), build_event_frame(rating=4, id="e2")
    assert get_rating(fit_and_update("stars.csv", first, second, first)) == 4


@pytest.mark.parametrize(
    ("first", "update_rows", "message"),
    [
        ("stars.csv", "plays.csv", "does not look like ratings"),
        ("stars.csv", "ten.csv", "outside the scale"),
        ("counts.csv", "stars.csv", "does not look like counts"),
        ("als-first.csv", build_event_frame(rating=-1), "fitted without ratings"),
        ("us-dates.csv", build_event_frame(rating=1, time=45413), "Only one of them can be a date"),
        ("stars.csv", pl.DataFrame([("x", "ana", 2)], orient="row"), "look like the model's items"),
    ],
)
def test_incompatible_rows_are_rejected(fit_and_update, tmp_path, first, update_rows, message):
    fit_and_update(first)
    before = (tmp_path / "m.kith").read_bytes()
    with pytest.raises(KithrecError, match=message):
        kithrec.update(tmp_path / "m.kith", update_rows)
    assert (tmp_path / "m.kith").read_bytes() == before


def test_update_reuses_column_mapping(fit_and_update, tmp_path):
    marks = pl.read_csv("stars.csv").rename({"rating": "marks", "user": "who"})
    later = pl.DataFrame({"who": ["ana"], "item": "x", "marks": 1})
    assert get_rating(fit_and_update(marks, later, columns={"rating": "marks", "user": "who"})) == 1
    (tmp_path / "a.txt").write_text("x,5,ana\ny,1,ana\nx,4,ben\n")
    (tmp_path / "b.txt").write_text("x,2,ana\n")
    columns = {"item": 1, "rating": 2, "user": 3}
    assert get_rating(fit_and_update(tmp_path / "a.txt", tmp_path / "b.txt", columns=columns)) == 2


def test_update_applies_new_scale(fit_and_update):
    assert fit_and_update("stars.csv").update("ten.csv", scale=(1, 10)).data.liked.sum() == 1
    assert fit_and_update("stars.csv").update(liked_from=0.4).data.liked.sum() == 4


@pytest.mark.parametrize(
    "user_spec",
    [
        "ana",
        ["ana"],
        "erased.csv",
        CASES / "life/erased.csv",
        pl.DataFrame({"user": ["ana", "zed"]}),
    ],
    ids=["id", "list", "name of a file", "path", "frame"],
)
def test_forget_users_accepts_ids_paths_and_frames(fit_and_update, user_spec):
    assert list(fit_and_update("stars.csv").update(forget_users=user_spec).data.users) == [
        "ben",
        "cy",
    ]
    assert list(kithrec.Dataset.load("stars.csv", forget_users=user_spec).users) == ["ben", "cy"]


@pytest.mark.parametrize("user_spec", [np.int64(7), uuid.UUID(int=7)])
def test_forget_users_accepts_non_string_ids(user_spec):
    model = fit_quickly(parse_dataset(f"{user_spec} a, other a"), "popular")
    assert list(model.update(forget_users=user_spec).data.users) == ["other"]


def test_forget_users_rejects_unknown_id(fit_and_update):
    with pytest.raises(KithrecError, match="Did you mean 'ana'"):
        fit_and_update("stars.csv").update(forget_users="Ana")
    with pytest.raises(KithrecError, match="but there is 'ana'"):
        fit_and_update("stars.csv").update(forget_users=pl.Series(["Ana"]))


def test_erased_user_rows_are_dropped_until_readmitted(fit_and_update, run_cli, tmp_path):
    fit_and_update("stars.csv")
    path = tmp_path / "m.kith"
    assert [run_cli("update", path, "--forget-user", "ana")[0] for _ in range(2)] == [0, 0]
    assert "who were forgotten" in run_cli("update", path, "yesterday.csv")[2]
    assert b'"ana"' not in path.read_bytes()
    run_cli("update", path, "yesterday.csv", "--readmit", "ana")
    assert get_rating(kithrec.load(path), item="w") == 4


def test_update_removes_events_items_attributes_and_members(run_cli, tmp_path):
    path, model = tmp_path / "m.kith", fit_demo_model("popular")
    model.save(path)
    seen_item = model.data.items[model.data.history.rows.get_row_columns(0)[0]]
    top_item = get_item_ids(model.recommend(ANA, 1))[0]
    (tmp_path / "undo.csv").write_text(
        f"user,item,kind\n{ANA},{seen_item},remove\n{ANA},typo,remove\n"
    )
    (tmp_path / "items.csv").write_text("item,Year\nf101,\n")
    status, _, messages = run_cli(
        *("update", path, tmp_path / "undo.csv", "--retire", top_item),
        *(
            "--items",
            tmp_path / "items.csv",
            "--clear-empty",
            "--remove-member",
            f"film night={BEN}",
        ),
    )
    assert (status, "never held" in messages) == (0, True)
    model = kithrec.load(path)
    listed = get_item_ids(model.recommend(ANA, 1000))
    assert (seen_item in listed, top_item in listed, "typo" in listed) == (True, False, False)
    assert get_item_ids(model.recommend(ANA, candidates=[top_item])) == []
    assert model.data.catalogue.columns["other:year"][0] is None
    assert BEN not in model.engine.get_members("film night")
    restored = model.update(items=pl.DataFrame({"item": [top_item], "retired": False}))
    assert top_item in get_item_ids(restored.recommend(ANA))


def test_als_learns_new_users_of_new_items(fit_and_update):
    assert get_item_ids(
        fit_and_update("als-first.csv", "als-new.csv", model="als").recommend("f", 1)
    ) == ["q"]


def test_exclusion_tables_validate_user_ids_and_resolve_titles(fit_and_update):
    titles = pl.DataFrame({"item": ["y"], "title": "Why (1999)"})
    model = fit_and_update("padded-ids.csv", items=titles)
    with pytest.raises(KithrecError, match=r"for the user '7'.*'007'"):
        model.recommend("007", exclude="blocked.csv")
    assert get_item_ids(
        model.recommend("007", exclude=pl.DataFrame({"user": ["007"], "item": "Why"}))
    ) == ["z"]


def test_id_that_matches_a_title_adds_a_note(fit_and_update):
    model = fit_and_update("number-ratings.csv", items="number-titles.csv")
    result = model.similar_list("1917")
    assert result.names == ["1917"]
    assert "also the title of '1917' (id 5)" in result.notes[0]


@pytest.mark.parametrize("name", ["popular", "blend"])
def test_similar_requires_three_users(fit_and_update, name):
    assert fit_and_update("one-fan.csv", model=name).similar("rare").is_empty()
    model = fit_quickly(parse_dataset("a x, a y, a z, b x, b y, b z, c x, c y"), name)
    assert get_item_ids(model.similar("x")) == ["y"]


def generate_events(rng, count, timed):
    kinds = rng.choice(["rate", "buy", "view", "seen", "dislike", "remove"], count)
    columns = {
        "user": rng.integers(6, size=count),
        "item": rng.integers(10, 16, size=count),
        "kind": kinds,
        "rating": np.where(kinds == "rate", rng.integers(1, 6, count), np.nan),
    }
    if timed:
        columns["time"] = 1_700_000_000 + rng.integers(40, size=count)
    if rng.random() < 0.5:
        columns["event_id"] = np.arange(count)
    return pl.DataFrame(columns)


@pytest.mark.parametrize("seed", range(30))
def test_incremental_updates_equal_full_load(seed):
    rng = np.random.default_rng(seed)
    # The first rows introduce every user and item, so that no removal refers to an unknown id.
    events = generate_events(rng, 150, timed=seed % 2)
    events = events.with_columns(
        pl.when(pl.int_range(150) < 6).then(value).otherwise(name).alias(name)
        for name, value in (
            ("user", pl.int_range(150)),
            ("item", pl.int_range(10, 160)),
            ("kind", pl.lit("rate")),
            ("rating", 5),
        )
    )
    links = pl.DataFrame({name: rng.integers(6, size=150) for name in ("user", "friend")})
    links = links.with_columns(weight=rng.integers(3, size=150))
    boundaries = [0, *sorted(rng.choice(range(8, 145, 4), 4, replace=False)), 150]
    parts = [
        {"ratings": events[start:stop], "links": links[start:stop]}
        for start, stop in pairwise(boundaries)
    ]
    options = {"scale": (1, 5), "mutual_links": seed % 3 == 0}
    model = kithrec.fit(kithrec.Dataset.load(**parts[0], **options), "popular")
    for part in parts[:1] + [part for part in parts[1:] for _ in range(2)]:
        model = model.update(**part)
    expected = kithrec.Dataset.load(events, links=links, **options)
    for name, table in expected.tables().get_frames().items():
        assert model.data.tables().get_frames()[name].equals(table), name
    assert model.data.has_same_content(expected)


@pytest.mark.parametrize("seed", range(10))
def test_history_equals_event_replay(seed):
    events = generate_events(np.random.default_rng(seed), 120, timed=False)
    expected = {}
    for user, item, kind, stars in events.select("user", "item", "kind", "rating").rows():
        old = expected.get((user, item), ("nothing", None))[0]
        replaces = {
            "buy": old != "rate",
            "seen": old in ("nothing", "view"),
            "view": old == "nothing",
        }
        if kind == "remove":
            expected.pop((user, item), None)
        elif replaces.get(kind, True):
            expected[user, item] = kind, stars
    data = kithrec.Dataset.load(events, scale=(1, 5))
    history, names = data.history, [*data.reading.kind_names]
    names[0] = "rate"
    actual = {
        (int(data.users[user]), int(data.items[item])): (names[kind], stars)
        for user, item, kind, stars in zip(
            history.rows.row_indices,
            history.rows.columns,
            history.kinds,
            history.rows.values.tolist(),
            strict=True,
        )
    }
    assert repr(sorted(actual.items())) == repr(sorted(expected.items()))


@pytest.mark.parametrize("kinds", [None, "view"])
def test_kind_can_be_declared_before_first_use(kinds):
    rows = pl.DataFrame({"user": ["ana", "ben"], "item": ["a", "b"]})
    rows = rows.with_columns(kind=pl.Series([kinds, None])) if kinds else rows
    model = kithrec.fit(kithrec.Dataset.load(rows), "popular").update(kinds={"share": "like"})
    later = model.update(pl.DataFrame({"user": ["cy"], "item": ["b"], "kind": ["share"]}))
    assert later.data.like_counts[later.data.items.get_index("b")] == 2


@pytest.mark.parametrize("extra_columns", [{}, {"time": 1_700_000_000}, {"id": "a"}])
def test_partial_merge_equals_full_merge(extra_columns):
    existing = pl.DataFrame({"user": [*range(40)] * 2, "item": [1] * 40 + [2] * 40, "rating": 3})
    new_rows = pl.DataFrame({"user": [7, 39], "item": [1, 3], "rating": 5} | extra_columns)
    large_dataset, small_dataset = (
        kithrec.fit(kithrec.Dataset.load(rows, scale=(1, 5)), "popular").update(new_rows).data
        for rows in (existing, existing.filter(pl.col("user").is_in([7, 39])))
    )
    assert large_dataset.events.take_owners(large_dataset.users.get_indices(["39", "7"])).equals(
        small_dataset.events
    )
    assert len(large_dataset.events) == len(small_dataset.events) + 76
