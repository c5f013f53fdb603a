"""Resolution of the filters, titles and ids in a request."""

import multiprocessing

import polars as pl
import pytest

import kithrec
from kithrec import Guest, KithrecError, User
from tests.helpers import (
    ANA,
    BEN,
    CLEO,
    DEV,
    fit_demo_model,
    fit_quickly,
    get_item_ids,
    load_demo_tables,
    parse_dataset,
)

FILMS = pl.DataFrame(
    [
        ("a", "Alien (1979)", "Horror|Sci-Fi", "10.0", "1979-05-25", "yes", "Scott"),
        ("b", "Matrix, The (1999)", "Sci-Fi", "9.5", "1999-03-31T20:00:00", "no", "Wachowski"),
        ("c", "Heat (1995)", "Crime", "100", "1995-12-15", "yes", "Mann"),
        ("d", "Heat (1986)", None, "unknown", None, None, None),
        (
            "e",
            "Amélie (Fabuleux destin d'Amélie Poulain, Le) (2001)",
            "Comedy",
            None,
            None,
            None,
            None,
        ),
    ],
    ["item", "title", "genre", "price", "released", "in stock", "director"],
    orient="row",
)


@pytest.fixture(scope="module")
def films():
    return fit_quickly(parse_dataset("u a, v b", items=FILMS), "popular")


@pytest.mark.parametrize(
    ("flag", "where", "expected"),
    [
        ("category!=Horror", {"category": {"!=": "Horror"}}, "bcde"),
        ("genre=sci-fi", {"genre": "sci-fi"}, "ab"),
        ("price=10", {"price": 10}, "a"),
        ("price<=10", {"price": {"<=": 10.0}}, "ab"),
        ("price > 9.5", {"price": {">": "9.5"}}, "ac"),
        ("released<=1999-03-31", {"released": {"<=": "1999-03-31"}}, "abc"),
        ("released>1995", {"released": {">": 1995}}, "b"),
        ("released=1995-12", {"released": "1995-12"}, "c"),
        ("in_stock=true", {"in_stock": True}, "ac"),
        ("in stock!=false", {"in stock": {"!=": False}}, "acde"),
        ("director<N", {"director": {"<": "N"}}, "c"),
    ],
)
def test_filters_compare_numbers_dates_and_text(films, run_cli, tmp_path, flag, where, expected):
    assert sorted(get_item_ids(films.recommend(Guest(), where=where))) == list(expected)
    films.save(tmp_path / "m.kith")
    output = run_cli("recommend", tmp_path / "m.kith", "--guest", "name=Kim", "--where", flag)[1]
    assert sorted(line.split(",")[1] for line in output.splitlines()[1:]) == list(expected)


def test_notes_count_items_with_missing_values(films):
    notes = films.person_list(
        Guest(), 1, where={"price": {"<": 50}, "genre": {"!=": "Crime"}}
    ).notes
    assert notes == [
        "2 item(s) have no price, and price<50 leaves them out.",
        "1 item(s) have no category, and genre!=Crime keeps them.",
    ]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("price=>5", "not an operator"),
        ("price<>5", "not an operator"),
        ("genre~=Horror", "not an operator"),
        ("price", "a column, an operator and a value"),
        ("price<cheap", "holds numbers"),
        ("price=cheap", "holds numbers"),
        ("released<05/06/1990", "holds dates"),
        ("director>5", "holds text"),
        ("genre!=Horor", "Did you mean 'Horror'"),
        ("genre=", "needs a value"),
        ("prize<5", "Did you mean 'price'"),
    ],
)
def test_invalid_filter_exits_with_error(films, run_cli, tmp_path, flag, message):
    films.save(tmp_path / "m.kith")
    status, _, messages = run_cli("recommend", tmp_path / "m.kith", "--user", "u", "--where", flag)
    assert (status, message in messages) == (2, True)


@pytest.mark.parametrize(
    ("query", "item"),
    [("alien", "a"), ("The Matrix", "b"), ("matrix", "b"), ("Heat (1995)", "c"), ("Amelie", "e")],
)
def test_title_resolves_without_case_article_or_year(films, query, item):
    assert item not in get_item_ids(films.recommend(Guest(likes=[query])))
    assert get_item_ids(films.recommend(Guest(), candidates=[query])) == [item]


def test_ambiguous_title_error_lists_matches(films):
    with pytest.raises(KithrecError, match=r"'Heat \(1995\)' \(id c\), 'Heat \(1986\)' \(id d\)"):
        films.similar("Heat")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"Ana Abra": 2}}, "has a weight but is not a member"),
        ({"group": "film nigt"}, "Unknown group"),
        ({"exclude": ["f101", "f1O2"]}, "'exclude' are not known"),
        ({"earlier": ["nothing"]}, "Unknown item"),
        ({"where": {"category": {"!=": "Western"}}}, "No item's category"),
    ],
)
def test_unknown_name_raises_if_strict_and_adds_note_otherwise(options, message, caplog):
    model = fit_demo_model("popular")
    with pytest.raises(KithrecError, match=message):
        model.recommend_group([ANA, BEN], **options)
    assert message in str(model.group_list([ANA, BEN], strict=False, **options).notes)
    if "group" not in options:
        model.recommend_groups({"g": [ANA, BEN]}, **options)
        assert message in caplog.text


def test_misspelt_keyword_raises_type_error():
    with pytest.raises(TypeError, match="Did you mean 'revisits'"):
        fit_demo_model("popular").recommend(ANA, revisit=True)


def test_request_like_does_not_lower_stored_weight():
    rows = pl.DataFrame({"user": [*"uuvw"], "item": [*"abab"], "plays": [900, 2, 3, 3]})
    model = fit_quickly(kithrec.Dataset.load(rows), "als", factors=2)
    stored, repeated = (
        model.recommend(user, revisits=True) for user in ("u", User("u", likes=["a"]))
    )
    assert repeated["score"].to_list() == pytest.approx(stored["score"].to_list(), rel=0.01)


def test_group_scores_do_not_reveal_rating_of_earlier_pick():
    scores = [
        fit_demo_model("blend").recommend_group(
            [User(ANA, ratings={"f170": stars}), DEV], earlier=["f170"]
        )
        for stars in (1, 3, 5)
    ]
    assert len({tuple(table["score"]) for table in scores}) == 1


def test_reasons_name_or_count_friends_only_where_likes_are_public():
    def collect_reasons(model, friends):
        return (
            model.recommend(Guest(friends=friends), 30, explain=True)["reason"]
            .str.join("\n")
            .item()
        )

    assert "follow" not in collect_reasons(fit_demo_model("blend"), [ANA, BEN, CLEO])
    public = fit_quickly(kithrec.Dataset.load(**load_demo_tables(), public_likes=True), "blend")
    assert f"{ANA} and {BEN} liked it" in collect_reasons(public, [ANA, BEN])


def run_requests(_):
    model = fit_demo_model("blend")
    tables = [
        model.recommend(
            ANA, where={"category": {"!=": "Horror"}, "year": {">": 2000}}, explain=True
        ),
        model.recommend(Guest(likes=["orbit of vesper"]), candidates=list(model.data.items)),
        model.group_list([ANA, DEV], exclude=["Among Otters"]).places,
        model.group_list([ANA, DEV], max_per={"category": 5}).members,
        model.similar("f101"),
        model.search_items("vesper"),
        model.engine.search_users("abara"),
    ]
    try:
        model.recommend_users()
    except KithrecError as error:
        return [table.rows() for table in tables], str(error)
    return [table.rows() for table in tables], ""


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_process_serves_single_requests_and_rejects_batches():
    fit_demo_model("blend")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        tables, error_message = pool.apply_async(run_requests, [0]).get(100)
    assert tables == run_requests(0)[0]
    assert "get_context('spawn')" in error_message


def test_partial_title_error_suggests_full_title(films):
    with pytest.raises(KithrecError, match=r"Did you mean .Amélie .* \(id e\)\?"):
        films.similar("poulain")
