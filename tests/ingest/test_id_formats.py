import polars as pl
import pytest

import kithrec
from kithrec import KithrecError

NUMBERS = range(990, 1010)
#: The format of the ids in the ratings, and of those from 1000 up in another table.
ID_FORMATS = [
    ("{}", "{:,}"),
    ("{:,}", "{}"),
    ("{:06}", "{}"),
    ("{}", "{}.0"),
    ("Ana{}@example.org", "ana{}@example.org"),
    ("O'Neil {}", "O\u2019Neil {}"),
]


def build_tables(ratings_format, other_format, first_variant=1000):
    ids = [ratings_format.format(number) for number in NUMBERS]
    other_ids = [
        (other_format if number >= first_variant else ratings_format).format(number)
        for number in NUMBERS
    ]
    return pl.DataFrame({"user": ids, "item": ids}), pl.DataFrame(
        {"user": ids[0], "item": other_ids}
    )


@pytest.mark.parametrize(("ratings_format", "other_format"), ID_FORMATS)
def test_table_with_other_id_format_is_rejected(ratings_format, other_format):
    ratings, rows = build_tables(ratings_format, other_format)
    model = kithrec.fit(kithrec.Dataset.load(ratings), "popular")
    for operation in (
        lambda: kithrec.Dataset.load(ratings, links=rows.rename({"item": "friend"})),
        lambda: kithrec.Dataset.load(ratings, items=rows.select("item")),
        lambda: model.update(rows),
        lambda: model.recommend_users(exclude=rows.select("item")),
        lambda: model.recommend_users(candidates=rows),
    ):
        with pytest.raises(KithrecError, match=r"10 .* only in how they are written"):
            operation()


def test_single_format_variant_adds_note_and_stays_distinct():
    ratings, rows = build_tables("{:06}", "{}", first_variant=1009)
    data = kithrec.Dataset.load(ratings, links=rows.rename({"item": "friend"}))
    assert {"001009", "1009"} <= set(data.users)
    assert "such as '1009' from '001009'. They count as different." in data.notes[-1]


def test_case_sensitive_ids_are_accepted():
    ratings = pl.DataFrame({"user": [*"abcdefgA"], "item": "x"})
    links = pl.DataFrame({"user": "a", "friend": [*"BCDEFG"]})
    assert kithrec.Dataset.load(ratings, links=links).notes == ()
