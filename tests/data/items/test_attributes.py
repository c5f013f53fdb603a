"""One item's value never changes what a filter returns for the other items."""

from dataclasses import replace

import polars as pl
import pytest

import kithrec
from kithrec import Guest, KithrecError
from kithrec.data.items.attributes import Attribute
from kithrec.data.resolver import Resolver
from kithrec.recommender.inputs.conditions import parse_conditions

RATINGS = pl.DataFrame({"user": "ana", "item": [*"abcde"]})


def build_items(values):
    return pl.DataFrame({"item": [*"abcde"], "stock": values})


def filter_items(dataset, condition):
    [parsed] = parse_conditions({"stock": condition})
    mask = parsed.compute_mask(dataset.catalogue, Resolver(dataset))
    return "".join(item for item, passes in zip(dataset.items, mask, strict=False) if passes)


def set_in_fit(values, outlier):
    return kithrec.Dataset.load(RATINGS, items=build_items([*values[:4], outlier]))


def set_in_update(values, outlier):
    model = kithrec.fit(kithrec.Dataset.load(RATINGS, items=build_items(values)), "popular")
    return model.update(items=pl.DataFrame({"item": ["e"], "stock": outlier})).data


def set_live(values, outlier):
    dataset = kithrec.Dataset.load(RATINGS, items=build_items(values))
    assert dataset.catalogue.get_attribute("stock").values  # Fill the cache of parsed columns.
    return replace(dataset, catalogue=dataset.catalogue.replace_values({"stock": {4: outlier}}))


@pytest.mark.parametrize("set_value", [set_in_fit, set_in_update, set_live])
@pytest.mark.parametrize(
    ("values", "outlier", "condition", "expected"),
    [
        ("yes no yes no yes", "soon", {"!=": False}, "ace"),
        ("yes no yes no yes", "soon", True, "ac"),
        ("yes no yes no yes", "soon", "soon", "e"),
        ("yes yes yes yes no", "soon", {"!=": False}, "abcde"),
        ("y n y n y", "soon", 0, "bd"),
        ("1 0 1 0 1", "2", {"!=": False}, "ace"),
        ("1 0 1 0 1", "2", True, "ace"),
        ("1 0 1 0 1", "2", 1, "ac"),
        ("5 20 tbd tbd 7", "tbd", {"<": 10}, "a"),
        ("5.0 20 tbd tbd 7", "tbd", 5, "a"),
        ("1,200 2,500 900 3,100 7", "1,5", {">": 1000}, "abd"),
        ("2020-05-01 2024-01-01 tbd tbd 2021-01-01", "2", {"<": 2022}, "a"),
        ("$5 $1,200.50 9,5€ \uff17 1", "1 200", {"<": 10}, "acd"),
        ("f m n f n", "n", "f", "ad"),
    ],
)
def test_outlier_does_not_change_filter(set_value, values, outlier, condition, expected):
    assert filter_items(set_value(values.split(), outlier), condition) == expected


def test_out_of_stock_items_stay_out_of_recommendations():
    model = kithrec.fit(set_in_fit(["yes", "no", "yes", "no"], "soon"), "popular")
    recommended = model.recommend(Guest(), where={"stock": {"!=": False}})
    assert sorted(recommended["item"]) == [*"ace"]


@pytest.mark.parametrize(
    ("values", "condition", "message"),
    [("5 6 7 tbd", {"<": "cheap"}, "holds numbers"), ("a b c d", {"<": 5}, "holds text")],
)
def test_operand_of_another_type_is_rejected(values, condition, message):
    with pytest.raises(KithrecError, match=message):
        filter_items(set_in_fit(values.split(), None), condition)


def test_serial_dates_in_a_date_column_are_dates():
    items = pl.DataFrame({"item": ["a", "b"], "release_date": ["46096", "tbd"], "sold": "46096"})
    columns = kithrec.Dataset.load(RATINGS, items=items).catalogue.columns
    assert columns["other:release_date"][:2] == ["2026-03-15", "tbd"]
    assert columns["other:sold"][0] == "46096"


def test_replaced_values_are_dropped():
    attribute = Attribute("stock", ["soon", None, "no"]).replace_values({0: "yes"})
    assert (attribute.values, attribute.codes.tolist()) == (["no", "yes"], [1, -1, 0])
