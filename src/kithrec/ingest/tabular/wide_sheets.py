"""Unpivoting a wide sheet of ratings, which has a column per user or per item, into rows."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from kithrec.errors import KithrecError, format_examples
from kithrec.ingest.tabular.header import ColumnMapping
from kithrec.ingest.tabular.item_rows import (
    ATTRIBUTE_BY_COLUMN_NAME,
    build_items,
    extract_attributes,
)
from kithrec.io.cells import to_text_column
from kithrec.io.grid import Grid
from kithrec.io.schemas import RATINGS, normalise_name

#: In `columns`, this value says that the column names are the users, or the items.
HEADER_WILDCARD = "*"
#: Without the wildcard, a column holds ratings only if 90% of its numbers are at most this.
MAX_INFERRED_RATING = 10
#: Without the wildcard, a table with more rows is never read as a wide sheet.
MAX_INFERRED_ROWS = 100_000
#: A cell that stands for a missing rating.
NO_RATING_PATTERN = (
    r"(?i)^'?([-\x{2013}\x{2014}?.]+|n/?a|no|(not|never|ha\w+n.t|didn.t|have not) .*|unseen)$"
)
#: The label of a row or column of totals or averages. As a title, it may end in a sum of years.
SUMMARY_PATTERN = (
    r"(?i)^(grand |group |club )?(totals?|sum|mean|median|average|avg)( rating| score)?:?"
    r"( \(([3-9]\d{3}|\d{5,})\))?$"
)
_SEEN_PATTERN = r"(?i)^(seen|watched|read)( it)?$"
#: A column name from a form's grid question, such as "Rate these films [Heat]".
_FORM_QUESTION = re.compile(r".*\[(.+)\]")
_NAME_COLUMNS = ("name", "yourname", "who", "whatisyourname", "whatsyourname")
_NON_RATING_COLUMNS = {
    *ATTRIBUTE_BY_COLUMN_NAME,
    *_NAME_COLUMNS,
    *("no", "number", "week", "rank", "imdbrating"),
}


class UnpivotedSheet(NamedTuple):
    grid: Grid
    items: pl.DataFrame
    notes: list[str]


def unpivot_sheet(grid: Grid, choice: ColumnMapping, source_name: str) -> UnpivotedSheet | None:
    """Return `grid` with one row per rating, or None if it is not a wide sheet.

    It is one if `choice` has `HEADER_WILDCARD`, or if no other reading of it is plausible.
    """
    roles = (role for role in ("user", "item") if choice.by_role.get(role) == HEADER_WILDCARD)
    header_role = next(roles, None)
    sheet = _WideSheet.from_grid(grid, choice)
    if sheet is not None and (header_role or sheet.is_unambiguously_wide()):
        return sheet.unpivot_ratings(
            header_role or sheet.infer_header_role(source_name), source_name
        )
    if header_role:
        raise KithrecError(f"{source_name} has no header row above columns of ratings.")
    return None


@dataclass
class _WideSheet:
    column_names: list[str]
    columns: list[pl.Series]
    lines: pl.Series
    unit: str
    #: The column that has each row's user or item, and its role if that is known.
    key_index: int
    key_role: str | None
    rating_indices: list[int]
    time_index: int | None

    @staticmethod
    def from_grid(grid: Grid, choice: ColumnMapping) -> _WideSheet | None:
        """Return None if `grid` has the columns of a long table, or no column of ratings."""
        names, first_row = _find_header(grid)
        roles = RATINGS.match_columns(
            [_FORM_QUESTION.sub("", name) for name in names], choice.by_role
        )
        roles |= choice.positions
        is_declared = HEADER_WILDCARD in choice.by_role.values()
        is_long = roles.keys() >= {"user", "item"} or "rating" in roles
        if not names or (not is_declared and (is_long or grid.cells.height > MAX_INFERRED_ROWS)):
            return None
        columns = [to_text_column(column) for column in grid.cells.slice(first_row)]
        name_indices = [i for i, name in enumerate(names) if normalise_name(name) in _NAME_COLUMNS]
        key_role = next((role for role in ("item", "user") if role in roles), None)
        if name_indices and (key_role is None or "email" in normalise_name(names[roles[key_role]])):
            key_index, key_role = name_indices[0], None
        else:
            key_index = roles[key_role] if key_role else int(roles.get("time") == 0)
        if not 0 <= key_index < len(columns) or _FORM_QUESTION.fullmatch(names[key_index]):
            return None
        is_data = ~columns[key_index].str.contains(SUMMARY_PATTERN).fill_null(False)
        rating_indices = [
            index
            for index, name in enumerate(names)
            if index not in (key_index, *roles.values())
            and _is_rating_column(name, columns[index].filter(is_data), is_declared)
        ]
        if question_indices := [i for i in rating_indices if _FORM_QUESTION.fullmatch(names[i])]:
            rating_indices, key_role = question_indices, "user"
        if not rating_indices:
            return None
        lines = grid.lines.slice(first_row)
        return _WideSheet(
            names, columns, lines, grid.unit, key_index, key_role, rating_indices, roles.get("time")
        )

    @property
    def rating_names(self) -> list[str]:
        return [self.column_names[index] for index in self.rating_indices]

    def is_unambiguously_wide(self) -> bool:
        """Tell it from a long table with unknown column names, which repeats ids and has no gap."""
        if all(map(_FORM_QUESTION.fullmatch, self.rating_names)):
            return True
        keys, key_name = (
            self.columns[self.key_index],
            normalise_name(self.column_names[self.key_index]),
        )
        ratings = [self.columns[index] for index in self.rating_indices]
        has_key_name = self.key_role or key_name in ("", *_NAME_COLUMNS)
        if not has_key_name or not any(column.str.contains(r"\d").any() for column in ratings):
            return False
        has_gaps = any(column.filter(keys.is_not_null()).has_nulls() for column in ratings)
        are_keys_distinct = keys.drop_nulls().n_unique() > 0.8 * keys.count()
        min_column_count = 2 if has_gaps or self.key_role == "item" else 3
        return are_keys_distinct and len(ratings) >= min_column_count

    def infer_header_role(self, source_name: str) -> str:
        """Return "user" or "item" for the column names. Raise `KithrecError` if it is ambiguous."""
        if self.key_role is not None:
            return "item" if self.key_role == "user" else "user"
        names, keys = pl.Series(self.rating_names), self.columns[self.key_index]
        names_have_years, keys_have_years = (
            cells.str.contains(r"\(\d{4}\)$").any() for cells in (names, keys)
        )
        has_attributes = any(
            normalise_name(n) in ATTRIBUTE_BY_COLUMN_NAME for n in self.column_names
        )
        if names_have_years != (keys_have_years or has_attributes):
            return "item" if names_have_years else "user"
        raise KithrecError(
            f"{source_name}: are the column names {format_examples(names)} people or items? If "
            f"they are "
            f"people, name the column of {format_examples(keys.drop_nulls(), 2)} 'Title'; if "
            f"items, name it "
            "'Member'. Or pass `columns={'user': '*'}` or `columns={'item': '*'}`."
        )

    def unpivot_ratings(self, header_role: str, source_name: str) -> UnpivotedSheet:
        """Return one row per rating cell. `header_role` is the role of the column names."""
        labels = pl.Series([_FORM_QUESTION.sub(r"\1", name).strip() for name in self.rating_names])
        if labels.is_duplicated().any():
            duplicate = format_examples(labels.filter(labels.is_duplicated()), 1)
            raise KithrecError(f"{source_name} has two columns called {duplicate}. Rename one.")
        keys, other_columns = self.columns[self.key_index], self._get_other_columns()
        unused_names = list(other_columns)
        if header_role == "user":
            items = build_items(keys, extract_attributes(other_columns))
            keys, key_role = items["item"], "item"
            unused_names = [
                n for n in unused_names if normalise_name(n) not in ATTRIBUTE_BY_COLUMN_NAME
            ]
        else:
            items = build_items(labels, {})
            labels, key_role = items["item"], "user"
        shared_columns = {key_role: keys, "line": self.lines}
        if self.time_index is not None:
            shared_columns["time"] = self.columns[self.time_index]
        rows = pl.concat(
            pl.DataFrame(shared_columns | {"rating": self.columns[index]}).with_columns(
                pl.lit(label).alias(header_role)
            )
            for index, label in zip(self.rating_indices, labels, strict=True)
        )
        has_summary_label = pl.col("user", "item").str.contains(SUMMARY_PATTERN)
        is_summary = pl.any_horizontal(has_summary_label).fill_null(False)
        notes = [f"read with a column for each {header_role}: {format_examples(labels)} and so on."]
        if unused_names := [*unused_names, *rows.filter(is_summary)[key_role].unique().sort()]:
            notes.append(f"did not use {format_examples(unused_names, 8)}.")
        rows = rows.filter(~pl.col("rating").str.contains(NO_RATING_PATTERN), ~is_summary)
        rows, is_seen = rows.sort("line"), pl.col("rating").str.contains(_SEEN_PATTERN)
        if rows.select(is_seen.any()).item():
            rows = rows.with_columns(
                pl.when(~is_seen).then("rating"), kind=pl.when(is_seen).then(pl.lit("seen"))
            )
        cells = rows.drop("line")
        items = items.filter(~pl.col("item").str.contains(SUMMARY_PATTERN))
        return UnpivotedSheet(Grid(cells, rows["line"], cells.columns, self.unit), items, notes)

    def _get_other_columns(self) -> dict[str, pl.Series]:
        """Return the non-empty columns that hold no keys, times or ratings, by name."""
        used_indices = {self.key_index, self.time_index, *self.rating_indices}
        return {
            name: cells
            for index, (name, cells) in enumerate(
                zip(self.column_names, self.columns, strict=False)
            )
            if index not in used_indices and cells.count()
        }


def _find_header(grid: Grid) -> tuple[list[str], int]:
    """Return the first row that has several values, or [], and the index of the next row."""
    if grid.names is not None:
        return grid.names, 0
    for index, row in enumerate(grid.cells.head(50).fill_null("").rows()):
        if sum(map(bool, row)) > 1:
            return [cell.strip() for cell in row], index + 1
    return [], 0


def _is_rating_column(name: str, cells: pl.Series, allows_any_scale: bool) -> bool:
    if normalise_name(name) in _NON_RATING_COLUMNS:
        return False
    if _FORM_QUESTION.fullmatch(name):
        return True
    if re.fullmatch(SUMMARY_PATTERN, name) or not re.search(r"\w", name):
        return False
    cells = cells.filter(~cells.str.contains(f"{NO_RATING_PATTERN}|{_SEEN_PATTERN}"))
    numbers = cells.str.replace(",", ".").cast(pl.Float64, strict=False).drop_nulls()
    large_count = (numbers.filter(numbers.is_finite()).abs() > MAX_INFERRED_RATING).sum()
    is_in_range = allows_any_scale or 10 * large_count <= len(numbers)
    return 2 * len(numbers) >= len(cells) and is_in_range
