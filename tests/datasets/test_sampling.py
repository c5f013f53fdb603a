import gzip

import polars as pl
import pytest

import kithrec
from kithrec.datasets import sampling
from kithrec.io import limits

RATINGS = pl.DataFrame(
    {
        "user": [*"aabbccdddd"],
        "item": [*"xyxyxzwxyz"],
        "rating": [1, 5] * 5,
        "time": [1, 2, 1, 10, 5, 6, 11, 11, 11, 11],
    }
)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 5)
    monkeypatch.setattr(sampling, "MAX_ROWS_PER_USER", 3)
    monkeypatch.setattr(sampling, "MIN_STREAMED_BYTES", 0)


def test_sample_keeps_all_rows_of_most_recent_users():
    assert sampling.sample_ratings(RATINGS.lazy())["user"].to_list() == [*"bbcc"]


def test_sample_returns_small_table_whole():
    assert sampling.sample_ratings(RATINGS.tail(5).lazy()).equals(RATINGS.tail(5))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "parquet"])
def test_background_is_sampled_without_loading_its_file(tmp_path, monkeypatch, suffix):
    ratings = RATINGS.rename({"user": "userId", "time": "timestamp"})
    path = tmp_path / f"ratings.{suffix}"
    content = ratings.write_csv(separator="\t" if suffix == "tsv" else ",").encode()
    path.write_bytes(gzip.compress(content) if suffix == "csv.gz" else content)
    if suffix == "parquet":
        ratings.write_parquet(path)
    monkeypatch.setattr(limits, "check_size", lambda name, *_: pytest.fail(f"Loaded {name}"))
    members = pl.DataFrame({"user": "ana", "item": ["x", "y"], "rating": [5, 1]})
    data = kithrec.Dataset.load(members, background=tmp_path)
    assert [user.strip() for user in data.users] == ["b", "c", "ana"]
