import polars as pl

from kithrec.data.items.namesakes import describe_namesake
from tests.helpers import parse_dataset


def test_detail_is_the_first_column_that_distinguishes_an_item():
    rows = [
        ("a", "Emma", "1996", "Comedy|Romance"),
        ("b", "Emma", "1996", "Romance"),
        ("c", "EMMA", "2009", "Romance"),
        ("d", "Heat", "1995", "Crime"),
        ("e", None, "1995", "Crime"),
    ]
    items = pl.DataFrame(rows, ["item", "title", "year", "category"], orient="row")
    data = parse_dataset("u a 5, u b 1", items=items)
    details = [describe_namesake(data, item) for item in "abcdez"]
    assert details == ["Comedy, Romance", "id b", "2009", None, None, None]
