"""Loading a dataset: scale inference, duplicates, links and vocabularies."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kithrec
from kithrec import KithrecError
from kithrec.data.vocabulary import Vocabulary
from tests.helpers import parse_dataset


def load_values(values, column="rating", **options):
    frame = pl.DataFrame(
        {"user": range(len(values)), "item": "a", column: pl.Series(values, dtype=pl.Float64)}
    )
    return kithrec.Dataset.load(frame, **options)


def get_liked_values(data):
    return sorted(set(data.history.rows.values[data.liked].tolist()))


@pytest.mark.parametrize(
    ("values", "bounds", "liked"),
    [
        ([1, 2, 3, 4, 5], (1, 5), [4, 5]),
        ([4, 5, 4], (1, 5), [4, 5]),
        ([1, 3, 3.5, 5], (0.5, 5), [3.5, 5]),
        ([0.5, 2.5, 3] + [4] * 30, (0.5, 4), [3, 4]),
        ([2, 6, 7, 9], (1, 10), [7, 9]),
        ([20, 60, 70, 95], (0, 100), [70, 95]),
        ([-10, 0, 3, 10], (-10, 10), [3, 10]),
        ([-1, 1, 1], (-1, 1), [1]),
        ([0, 0, 0, 1], (0, 1), [1]),
        ([1, 2, 3, 4, 5, 5, 45], (1, 5), [4, 5, 45]),
        ([1, 2, 3, 4, 5] * 900 + [6], (1, 5), [4, 5, 6]),
    ],
)
def test_scale_is_inferred_from_values(values, bounds, liked):
    data = load_values(values)
    assert (data.scale.low, data.scale.high) == bounds
    assert get_liked_values(data) == liked
    assert any("outside" in note for note in data.notes) == (max(values) > bounds[1])


@pytest.mark.parametrize(
    ("values", "column", "feedback"),
    [
        ([5, 5, 5], "rating", "implicit"),
        ([1, 3, 12, 40, 260, 900, 352_698], "rating", "counts"),
        ([1] * 80 + [2] * 15 + [3] * 4 + [5], "value", "counts"),
        ([1, 2, 3], "plays", "counts"),
    ],
)
def test_counts_are_not_inferred_as_ratings(values, column, feedback):
    data = load_values(values, column)
    assert data.scale.feedback == feedback
    assert data.liked.all()


def test_options_override_inference():
    assert get_liked_values(load_values([1, 2, 3], "plays", feedback="ratings", scale=(1, 3))) == [
        3
    ]
    assert get_liked_values(load_values([1, 2, 3, 4, 5], liked_from=0.5)) == [3, 4, 5]


def test_frequent_zero_requires_zero_option():
    values = [0, 0, 0, 2, 9]
    with pytest.raises(KithrecError, match="`zero='unrated'`"):
        load_values(values)
    assert load_values(values, zero="unrated").liked.tolist() == [True, True, True, False, True]
    assert load_values(values, zero="rating").liked.tolist() == [False] * 4 + [True]


def test_duplicate_rows_are_aggregated():
    assert parse_dataset("u a 5, u a 2, v a 4").history.rows.values.tolist() == [2, 4]
    assert parse_dataset("u a 5 20, u a 2 10, v a 4 1").history.rows.values.tolist() == [5, 4]
    assert parse_dataset("u a, u a, u b").history.counts.tolist() == [2, 1]
    mixed = pl.DataFrame({"user": "u", "item": ["a", "a", "b"], "rating": [1, None, 5]})
    assert kithrec.Dataset.load(mixed).history.rows.values.tolist() == [1, 5]


def test_links_are_deduplicated_and_validated():
    data = parse_dataset("u a, v a", "u v 2, u u 1, v u -1, new u 1, v new 1, v new 0")
    assert data.tables().links.rows() == [("new", "u", 1), ("u", "v", 2)]
    assert len(data.notes) == 3
    assert parse_dataset("u a, v a", "u v", mutual_links=True).links.lengths.tolist() == [1, 1]
    with pytest.raises(KithrecError, match=r"shares no user id.*'x.*'u'"):
        parse_dataset("u a", "x y")


def test_categories_are_deduplicated():
    items = pl.DataFrame(
        {
            "item": ["a", "a", "b"],
            "genres": ["Drama|Comedy", " Comedy ", "Noir"],
            "City": ["Lyon", None, "Oslo"],
        }
    )
    catalogue = parse_dataset("u a, u c", items=items).catalogue
    assert catalogue.columns["category"] == ["Comedy|Drama", "Noir", None]


@given(st.lists(st.text(max_size=3), max_size=500), st.lists(st.text(max_size=3), max_size=40))
def test_vocabulary_is_sorted_and_maps_ids_to_indices(ids, query_ids):
    vocabulary, ordered = (
        Vocabulary.from_columns([pl.Series(ids, dtype=pl.String)]),
        sorted(set(ids)),
    )
    assert list(vocabulary) == ordered
    query_ids += ids[:20]
    assert vocabulary.get_indices(query_ids).tolist() == [
        ordered.index(query_id) if query_id in ids else -1 for query_id in query_ids
    ]


def test_pair_keys_beyond_32_bits_do_not_overflow():
    ids = np.arange(70_000) + 100_000
    frame = pl.DataFrame({"user": np.append(ids, ids[-1]), "item": np.append(ids, ids[-2])})
    data = kithrec.Dataset.load(frame)
    assert data.history.rows.get_row_columns(69_999).tolist() == [69_998, 69_999]
    model = kithrec.fit(data, "als", factors=2, sweeps=1)
    assert model.recommend(ids[-1], candidates=ids[-3:])["item"].to_list() == [str(ids[-3])]


def test_empty_file_is_rejected(tmp_path):
    (tmp_path / "links.csv").touch()
    with pytest.raises(KithrecError, match="no rows of data"):
        kithrec.Dataset.load(
            pl.DataFrame({"user": ["u"], "item": "a"}), links=tmp_path / "links.csv"
        )


def test_isolated_minus_one_requires_an_option():
    rows = "u a -1, u b 8, v a 10, v b 1"
    with pytest.raises(KithrecError, match=r"-1 lies apart.*`unrated=-1`.*`scale=.-1, 10.`"):
        parse_dataset(rows)
    assert parse_dataset(rows, scale=(-1, 10)).scale.low == -1
    assert parse_dataset("u a -1, u b 1").scale.low == -1
    assert parse_dataset(rows, unrated=-1).liked.tolist() == [True, True, True, False]


def test_stars_column_of_mostly_ones_is_inferred_as_ratings():
    values = [1] * 66 + [2] * 15 + [3] * 6 + [4] * 7 + [5] * 6
    assert get_liked_values(load_values(values, "stars")) == [4, 5]
    with pytest.raises(KithrecError, match="`feedback='counts'`"):
        load_values(values, "value")


def test_mixed_scales_require_scale_option_or_separate_files():
    rng = np.random.default_rng(0)
    five_star_ratings, ten_point_ratings = (
        pl.DataFrame(
            {"user": [f"{max_rating}-{row // 6}" for row in range(90)], "item": [*"abcdef"] * 15}
        ).with_columns(rating=rng.integers(1, max_rating + 1, 90))
        for max_rating in (5, 10)
    )
    with pytest.raises(KithrecError, match=r"people never rate above 5.*file of their own"):
        kithrec.Dataset.load(pl.concat([five_star_ratings, ten_point_ratings]))
    data = kithrec.Dataset.load([five_star_ratings, ten_point_ratings])
    assert (
        data.liked.sum()
        == (five_star_ratings["rating"] >= 4).sum() + (ten_point_ratings["rating"] >= 7).sum()
    )
    assert "never rate above" in str(
        kithrec.Dataset.load(pl.concat([five_star_ratings, ten_point_ratings]), scale=(1, 10)).notes
    )
    assert kithrec.Dataset.load(ten_point_ratings).scale.high == 10
