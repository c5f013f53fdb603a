"""Sampling a large ratings table by user, without loading the table into memory."""

from pathlib import Path

import polars as pl

from kithrec.io.schemas import RATINGS
from kithrec.io.times import to_time_column

#: The maximum number of rows in a sample.
SAMPLE_ROWS = 2_000_000
#: Users with more rows than this are excluded from a sample, which they would dominate.
MAX_ROWS_PER_USER = 2000
#: A smaller file is cheap to read whole, so it is not scanned first.
MIN_STREAMED_BYTES = 20 * 10**6
_SEPARATORS = (",", "\t", ";", "|")


def sample_ratings(ratings: pl.LazyFrame) -> pl.DataFrame:
    """Return all rows of the most recently active users, up to `SAMPLE_ROWS`, in input order.

    Those users know the newest items. `ratings` has a `user` column, and optionally a `time`
    column. It is streamed twice, and is returned whole if it has at most `SAMPLE_ROWS` rows.
    """
    has_times = "time" in ratings.collect_schema()
    return _sample_users(ratings, "user", pl.col("time") if has_times else None)


def sample_ratings_file(path: Path) -> pl.DataFrame | None:
    """Return `sample_ratings` of a large CSV or Parquet file, with the file's own columns.

    Return None if the file is small, or has no header with a user and an item column, or cannot
    be scanned. The general reader then loads it and reports any error with a line number.
    """
    if not path.is_file() or path.stat().st_size < MIN_STREAMED_BYTES:
        return None
    scans = (
        [pl.scan_parquet(path, glob=False)]
        if path.suffix.lower() == ".parquet"
        else [
            pl.scan_csv(path, separator=separator, infer_schema=False, glob=False)
            for separator in _SEPARATORS
        ]
    )
    for scan in scans:
        try:
            names = scan.collect_schema().names()
            columns = {
                role: names[index] for role, index in RATINGS.match_columns(names, {}).items()
            }
            if columns.keys() >= set(RATINGS.required):
                time = _parse_times(columns["time"]) if "time" in columns else None
                return _sample_users(scan, columns["user"], time)
        except pl.exceptions.PolarsError:
            continue
    return None


def _parse_times(column_name: str) -> pl.Expr:
    """Return an expression for the column in seconds, which is evaluated batch by batch."""
    return pl.col(column_name).map_batches(
        lambda cells: to_time_column(cells)[0], pl.Float64, is_elementwise=True
    )


def _sample_users(ratings: pl.LazyFrame, user_column: str, time: pl.Expr | None) -> pl.DataFrame:
    users = (
        ratings.select(user=user_column, time=pl.lit(0) if time is None else time)
        .group_by("user")
        .agg(pl.col("time").max(), row_count=pl.len())
        .collect(engine="streaming")
    )
    if users["row_count"].sum() > SAMPLE_ROWS:
        sampled_users = (
            users.filter(pl.col("row_count") <= MAX_ROWS_PER_USER)
            .sort("time", "user", descending=True, nulls_last=True)
            .filter(pl.col("row_count").cum_sum() <= SAMPLE_ROWS)
        )
        ratings = ratings.filter(pl.col(user_column).is_in(sampled_users["user"].implode()))
    return ratings.collect(engine="streaming")
