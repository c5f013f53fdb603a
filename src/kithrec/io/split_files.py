"""Readers for the train and test splits that the authors of LightGCN and NCF published."""

import os
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import polars as pl

from kithrec.errors import KithrecError
from kithrec.io import limits

SplitFormat = Literal["lightgcn", "ncf"]
#: The pattern of a valid line, and its description for error messages.
_USER_THEN_ITEMS = r"^\d+(\s+\d+)*$", "a user's number and then items' numbers"
_RATING = r"^\d+\s+\d+(\s+[\d.]+){0,2}$", "user, item, rating and time, as in .train.rating"
_NEGATIVES = r"^\(\d+, ?\d+\)(\s+\d+)+$", "(user,item) and then other items, as in .test.negative"


class SplitFiles(NamedTuple):
    """Frames with `user` and `item` columns. Both papers use implicit feedback only."""

    train: pl.DataFrame
    test: pl.DataFrame
    #: Each user's test item and published negatives, if the format has them.
    candidates: pl.DataFrame | None = None


def read_split(
    train: str | os.PathLike[str], test: str | os.PathLike[str], layout: SplitFormat
) -> SplitFiles:
    """Read a published train and test split.

    Args:
        train: The path of `train.txt` for LightGCN, or of `.train.rating` for NCF.
        test: The path of `test.txt` for LightGCN, or of `.test.negative` for NCF.
        layout: `"lightgcn"` or `"ncf"`.

    Returns:
        The train and test frames and, for NCF, the candidates of each user.

    Raises:
        KithrecError: If `layout` is unknown, or a file is unreadable, empty or malformed.
    """
    if layout not in get_args(SplitFormat):
        raise KithrecError(f"The formats of split files are {', '.join(get_args(SplitFormat))}.")
    if layout == "lightgcn":
        return SplitFiles(
            *(_explode_pairs(_read_number_lines(path, *_USER_THEN_ITEMS)) for path in (train, test))
        )
    test_lines = _read_number_lines(test, *_NEGATIVES)
    rows = _read_number_lines(train, *_RATING)
    return SplitFiles(
        _explode_pairs(rows.list.head(2)),
        _explode_pairs(test_lines.list.head(2)),
        _explode_pairs(test_lines),
    )


def _read_number_lines(path: str | os.PathLike[str], pattern: str, expected: str) -> pl.Series:
    """Return the numbers on each non-blank line of `path`, as lists of strings."""
    name, path = os.fspath(path), Path(path).expanduser()
    try:
        limits.check_size(name, path.stat().st_size, path.stat().st_size)
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise KithrecError(f"Cannot read {name}: {error.strerror}.") from None
    lines = pl.Series(text.split("\n"), dtype=pl.String).str.strip_chars()
    is_malformed = (lines != "") & ~lines.str.contains(pattern)
    if is_malformed.any():
        raise KithrecError(f"{name}, line {is_malformed.arg_true()[0] + 1}: expected {expected}.")
    if (lines == "").all():
        raise KithrecError(f"{name} has no rows of data.")
    return lines.filter(lines != "").str.extract_all(r"\d+")


def _explode_pairs(lines: pl.Series) -> pl.DataFrame:
    rows = pl.DataFrame({"user": lines.list.first(), "item": lines.list.slice(1)})
    return rows.explode("item").drop_nulls()
