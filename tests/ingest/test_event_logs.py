"""Event logs in the layouts that analytics tools, shops and streaming services export."""

from datetime import UTC, datetime

import polars as pl
import pytest

import kithrec
from kithrec import Guest, KithrecError
from kithrec.io.kinds import Meaning
from tests.helpers import CASES

load_dataset = kithrec.Dataset.load


@pytest.fixture(autouse=True)
def cases_directory(monkeypatch):
    monkeypatch.chdir(CASES / "exports")


def list_pairs(dataset, meaning=Meaning.LIKE):
    rows = dataset.history.rows.filter_entries(dataset.history.meanings == meaning)
    pairs = zip(rows.row_indices, rows.columns, strict=True)
    return [f"{dataset.users[user]} {dataset.items[item]}" for user, item in pairs]


def parse_utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def build_events(**columns):
    return pl.DataFrame({"user": ["ana", "ben", "cleo", "dev"], "item": [*"aabb"]} | columns)


def test_ga4_event_name_and_timestamp():
    dataset = load_dataset("event-name.csv")
    assert list_pairs(dataset) == ["u1 lamp", "u2 mug"]
    assert len(list_pairs(dataset, Meaning.INTEREST)) == 5
    assert dataset.events.times.max() == 1772356140


@pytest.mark.parametrize(
    ("column", "values", "unknown"),
    [
        ("event_name", ["scroll", "scroll", "scroll", "purchase"], "scroll"),
        ("type", ["pin", "pin", "unpin", "pin"], "unpin"),
        ("purchased", [1, 0, 0, 1], "0"),
    ],
)
def test_unknown_kinds_are_reported_in_inferred_column(column, values, unknown):
    with pytest.raises(KithrecError, match=f"kind .*'{unknown}'.* mean"):
        load_dataset(build_events(**{column: values}))
    assert load_dataset(build_events(**{column: values}), columns={"kind": ""}).liked.all()


def test_type_column_without_kinds_is_unused():
    assert load_dataset(build_events(type=["TV", "TV", "OVA", "OVA"])).liked.all()


def test_unfavourite_cancels_favourite():
    assert list_pairs(load_dataset("unfavourite.csv")) == ["ana lamp", "ben mug"]


def test_favourite_flag_needs_kinds_option(run_cli):
    assert "--kinds false=remove,true=like" in run_cli("inspect", "unfavourite-flag.csv")[2]
    dataset = load_dataset("unfavourite-flag.csv", kinds={"true": "like", "false": "remove"})
    assert list_pairs(dataset) == ["ana lamp", "ben mug"]


def test_previews_are_dropped():
    dataset = load_dataset("previews.csv")
    assert list(dataset.items) == ["Heat", "Jumanji", "Toy Story"]
    assert dataset.events.times.max() == parse_utc("2026-03-07 20:10")
    assert "set aside 3 row(s) with a 'Supplemental Video Type'" in str(dataset.notes)


def test_sole_date_column_is_the_time():
    dataset = load_dataset("unnamed-time.csv")
    assert dataset.events.times.max() == parse_utc("2026-03-20")
    assert kithrec.fit(dataset, "popular").trending()["item"][0] == "0101"


DATES = ["2026-03-01", "2026-03-02", "2026-03-03", "2026-03-04"]


@pytest.mark.parametrize(
    ("columns", "is_time"),
    [
        ({"logged_at": [1772355600, 1772355601, 1772355602, 1772355603]}, True),
        ({"phone": [1772355600, 1772355601, 1772355602, 1772355603]}, False),
        ({"birth_date": DATES}, False),
        ({"aired": [DATES[0], DATES[0], DATES[1], DATES[1]]}, False),
        ({"shipped": DATES, "paid": DATES}, False),
    ],
)
def test_time_is_inferred_only_when_unambiguous(columns, is_time):
    assert bool(len(load_dataset(build_events(**columns)).events.times)) == is_time


def test_serial_dates_are_dates():
    paths = ["serial-dates.csv", "serial-dates-earlier.csv"]
    updated = kithrec.fit(load_dataset(paths[0]), "popular").update(paths[1]).data
    for dataset in (load_dataset(paths), updated):
        assert dataset.events.times.max() == parse_utc("2026-03-15")
        assert dataset.history.rows.values[1] == 1  # Ana's rating of the mug.


def test_day_numbers_stay_ordinal_for_a_model_that_stores_them_as_ordinals():
    model = kithrec.fit(load_dataset(build_events(time=[46000, 46001, 46002, 46003])), "popular")
    assert model.update(build_events(date=46096)).data.events.times.max() == 46096


def test_ordinal_times_cannot_be_mixed_with_dates():
    with pytest.raises(KithrecError, match="times such as 1, which only order"):
        load_dataset([build_events(time=[1, 2, 3, 4]), build_events(time=DATES)])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_partition_files_equal_their_directory(tmp_path, suffix):
    for path in (CASES / "exports").glob("hive/*/*.csv"):
        (tmp_path / path.parent.name).mkdir()
        write = getattr(pl.read_csv(path), f"write_{suffix}")
        write(tmp_path / path.parent.name / f"part-0.{suffix}")
    expected = load_dataset("hive")
    assert len(list_pairs(expected, Meaning.INTEREST)) == 3
    for pattern in ("*/*", "*"):
        assert load_dataset(sorted(tmp_path.glob(pattern))).events.equals(expected.events)


def test_null_user_needs_an_option(run_cli):
    message = run_cli("inspect", "null-user.csv")[2]
    assert "--skip-bad-rows" in message
    assert "--columns user=domain_userid" in message
    assert list_pairs(load_dataset("null-user.csv", skip_bad_rows=True)) == ["ana rug"]
    dataset = load_dataset("null-user.csv", columns={"user": "domain_userid"})
    assert list_pairs(dataset) == ["d4 rug"]
    assert dataset.events.times.max() == parse_utc("2026-03-01 10:05")


def test_placeholder_that_could_be_a_name_is_rejected_only_when_most_frequent():
    assert "None" in load_dataset(build_events(user=["None", "ana", "ana", "ben"])).users
    with pytest.raises(KithrecError, match="placeholder for a missing id: 'undefined'"):
        load_dataset(build_events(user=["undefined", "ana", "undefined", "ben"]))


@pytest.mark.parametrize(
    ("path", "flags"),
    [
        ("minus-one.csv", ["--unrated -1", "--scale -1 5"]),
        ("signed-weights.csv", ["--feedback signs", "--scale LOW HIGH"]),
        ("checkins.txt", ["--columns user=N,item=N,rating=N,time=N"]),
        ("binary.mat", ["--encoding utf-16"]),
    ],
)
def test_cli_errors_name_flags(run_cli, path, flags):
    message = " ".join(run_cli("inspect", CASES / path)[2].split())
    assert [flag for flag in flags if flag not in message] == []


def test_play_time_is_a_count():
    dataset = load_dataset("hours.csv")
    assert dataset.scale.feedback == "counts"
    assert dataset.history.counts[:3].tolist() == pytest.approx([311, 1, 1.2])
    assert load_dataset(build_events(playtime="01:30:00")).scale.feedback == "implicit"


def test_price_is_not_a_rating():
    dataset = load_dataset("prices.csv")
    assert len(list_pairs(dataset)) == 5
    assert "did not use 'price'" in str(dataset.notes)


def test_nested_item_columns_are_flattened_or_reported():
    dataset = load_dataset("nested-items-ratings.csv", items="nested-items.jsonl")
    assert dataset.catalogue.titles == ["Stoneware mug", "Desk lamp", "Wool rug"]
    assert list(dataset.catalogue.category_names) == ["Home", "Kitchen", "Lighting"]
    assert dataset.catalogue.get_attribute("details.Brand").values == ["Holt", "Varga"]
    assert "did not use 'images'" in str(dataset.notes)


@pytest.mark.parametrize(
    "genres",
    [[[["x"], ["y"]], None], [[{"id": 1, "name": "x"}, {"id": None, "name": "y"}], []]],
    ids=["lists", "objects"],
)
def test_nested_categories_are_flattened(genres):
    items = pl.DataFrame({"item": ["a", "b"], "genres": genres})
    assert load_dataset(build_events(), items=items).catalogue.columns["category"] == ["x|y", None]


@pytest.mark.parametrize(
    ("parameter", "header"), [("exclude", "item"), ("candidates", "user,item"), ("exclude", "[]")]
)
def test_empty_file_is_an_error_and_header_alone_is_an_empty_list(tmp_path, parameter, header):
    model, path = kithrec.fit(load_dataset(build_events()), "popular"), tmp_path / "empty.csv"
    path.write_text("")
    with pytest.raises(KithrecError, match="has no rows of data"):
        model.recommend(Guest(), **{parameter: path})
    path.write_text(f"{header}\n")
    assert model.recommend(Guest(), **{parameter: path}).height == 2 * (parameter == "exclude")


@pytest.mark.parametrize("in_update", [False, True])
def test_future_times_do_not_stay_recent_or_outlive_a_removal(in_update):
    users = [f"u{number}" for number in range(40)]
    past = pl.DataFrame({"user": users, "item": "old", "time": "2024-01-01"})
    future = pl.DataFrame({"user": users, "item": "future", "time": "2199-01-01"})
    model = kithrec.fit(load_dataset(past if in_update else [past, future]), "popular")
    model = model.update(future) if in_update else model
    assert "40 row(s) have a time in the future" in str(model.data.notes)
    later = past.with_columns(item=pl.lit("new"), time=pl.lit("2024-06-01"))
    removal = future.head(1).with_columns(time=pl.lit("2024-06-01"), kind=pl.lit("remove"))
    dataset = model.update([later, removal]).data
    items, _, ages = dataset.activity
    assert ages[items == dataset.items.get_index("future")][2:].min() > 0.3
    assert "u0 future" not in list_pairs(dataset)


def test_future_time_does_not_outlive_a_removal_in_the_same_update():
    model = kithrec.fit(load_dataset(build_events(time=DATES)), "popular")
    rows = {"user": "ana", "item": "b", "time": ["2199-01-01", DATES[3]], "kind": ["buy", "remove"]}
    assert "ana b" not in list_pairs(model.update(pl.DataFrame(rows)).data)


def test_future_times_give_identical_model_files(tmp_path):
    events = build_events(time=[*DATES[:3], "2199-01-01"])
    for name in "ab":
        kithrec.fit(load_dataset(events), "popular").save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
