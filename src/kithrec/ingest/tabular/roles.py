"""Inference of a column's role from its values, for columns whose name is not in the schema."""

import re
from dataclasses import dataclass, replace

import polars as pl

from kithrec.errors import KithrecError
from kithrec.ingest.tabular.header import ColumnMapping, Layout
from kithrec.io.cells import BOOLEANS, to_text_column
from kithrec.io.grid import Grid
from kithrec.io.kinds import is_known_kind
from kithrec.io.schemas import PLAY_TIME_NAMES, Schema, normalise_name
from kithrec.io.times import to_time_column

#: The number of rows from which a column's role is inferred.
SAMPLE_ROWS = 5000
#: The fraction of a column's non-empty cells that must be dates for it to hold event times.
MIN_DATE_FRACTION = 0.9
#: Unix times from 1990 to 2100, in seconds, milliseconds, microseconds or nanoseconds; and dates
#: such as 20240501.
_NUMERIC_TIME = r"^(([6-9]|[1-3]\d)\d{8}(\d{3}){0,3}(\.\d+)?|(19|20)\d\d[01]\d[0-3]\d)$"
_TEXT_DATE = r"^.{0,20}\d[-/., ].*\d.{0,12}$"
_KIND_NAME = r".*(event|action|activity|interaction)(type|name)?|type"
_TIME_NAME = r".*(time|stamp|date|day|ts|dt|edat)(utc|ms)?"
#: Dates that describe a user or an item, and numbers that look like dates.
_NON_EVENT_DATE_NAME = r"birth|^dob$|release|publi|premiere|signup|regist|joined|expir|version"
_NON_RATING_NAME = r"price|cost|amount|revenue|total|discount|(?<!pa)id$"


@dataclass(frozen=True)
class _Column:
    """A column that may take a role."""

    index: int
    #: The simplified name, or "" in a file without a header.
    name: str
    cells: pl.Series

    @property
    def sample(self) -> pl.Series:
        """The non-empty cells among the first `SAMPLE_ROWS`, as text."""
        return to_text_column(self.cells.head(SAMPLE_ROWS)).drop_nulls()


def infer_roles(grid: Grid, layout: Layout, schema: Schema, choice: ColumnMapping) -> Layout:
    """Return `layout` with the kind, time and count columns that their values identify."""

    def is_unassigned(role: str) -> bool:
        is_disabled = choice.by_role.get(role) == ""
        return role in schema.roles and role not in layout.positions and not is_disabled

    if is_unassigned("kind"):
        columns = _list_columns(grid, layout, also_role="rating")
        layout = _assign_role(layout, "kind", [*filter(_is_kind_column, columns)][:1])
    if layout.names is None:
        return layout
    if is_unassigned("rating"):
        columns = _list_columns(grid, layout)
        layout = _assign_role(layout, "rating", [*filter(_is_play_time_column, columns)][:1])
    if is_unassigned("kind") and is_unassigned("rating"):
        columns = _list_columns(grid, layout)
        layout = _assign_role(layout, "kind", [*filter(_is_event_flag_column, columns)][:1])
    if is_unassigned("time"):
        items = grid.cells.to_series(layout.positions["item"]).slice(layout.first_row)
        columns = [
            column for column in _list_columns(grid, layout) if _is_time_column(column, items)
        ]
        layout = _assign_role(layout, "time", columns)
    return layout


def check_for_unnamed_ratings(grid: Grid, layout: Layout, source_name: str) -> None:
    """Raise if an unused column may hold ratings, since ignoring it turns dislikes into likes."""
    if "rating" in layout.positions or layout.names is None:
        return
    is_only_unused = layout.width - len(layout.positions) == 1
    for column in _list_columns(grid, layout):
        numbers = _parse_numbers(column.sample)
        has_rating_name = any(word in column.name for word in ("rating", "star", "score"))
        has_rating_values = (
            is_only_unused
            and numbers.is_between(0, 10).all()
            and numbers.n_unique() > 2
            and not re.search(_NON_RATING_NAME, column.name)
        )
        is_numeric = len(numbers) and not numbers.has_nulls()
        name = layout.names[column.index]
        if name and is_numeric and (has_rating_name or has_rating_values):
            raise KithrecError(
                f"{source_name}: is {name!r} the rating? If so, pass "
                f"`columns={{'rating': {name!r}}}`; if there is none, `columns={{'rating': ''}}`."
            )


def _list_columns(grid: Grid, layout: Layout, also_role: str = "") -> list[_Column]:
    """Return the scalar columns that have no role, or have `also_role`."""
    assigned = {index for role, index in layout.positions.items() if role != also_role}
    return [
        _Column(index, normalise_name(layout.names[index]) if layout.names else "", cells)
        for index, cells in enumerate(grid.cells.slice(layout.first_row).iter_columns())
        if index < layout.width and index not in assigned and not cells.dtype.is_nested()
    ]


def _assign_role(layout: Layout, role: str, candidates: list[_Column]) -> Layout:
    if len(candidates) != 1:
        return layout
    index = candidates[0].index
    others = {other: position for other, position in layout.positions.items() if position != index}
    return replace(layout, positions=others | {role: index})


def _parse_numbers(cells: pl.Series) -> pl.Series:
    return cells.str.replace(",", ".").cast(pl.Float64, strict=False)


def _is_kind_column(column: _Column) -> bool:
    """Return whether most values are known kinds, or some are and the name suggests kinds.

    A column with both `follow` and `unfollow` holds kinds too, although neither is known.
    """
    if column.cells.dtype.is_numeric():
        return False
    sample = column.sample
    values = sample.unique(maintain_order=True).head(50).to_list()
    known_count = sample.is_in([*filter(is_known_kind, values)]).sum()
    if re.fullmatch(_KIND_NAME, column.name):
        names = set(map(normalise_name, values))
        return bool(known_count) or any(f"un{name}" in names for name in names)
    return 2 * known_count > len(sample)


def _is_event_flag_column(column: _Column) -> bool:
    """Return whether this is a boolean such as `is_favorite` that is false in some row.

    Such a row may cancel an event or only lack it, so the caller has to map both values.
    """
    if not is_known_kind(re.sub(r"^(is|has|was)", "", column.name)):
        return False
    values = [
        BOOLEANS.get(text.casefold()) for text in to_text_column(column.cells.unique()).drop_nulls()
    ]
    return None not in values and False in values


def _is_play_time_column(column: _Column) -> bool:
    if column.name not in PLAY_TIME_NAMES:
        return False
    numbers = _parse_numbers(column.sample)
    return 0 < numbers.count() == len(numbers)


def _is_time_column(column: _Column, items: pl.Series) -> bool:
    """Return whether the column holds dates that are not an attribute of the user or item."""
    sample = column.sample
    if sample.is_empty() or re.search(_NON_EVENT_DATE_NAME, column.name):
        return False
    min_count = MIN_DATE_FRACTION * len(sample)
    if re.fullmatch(_TIME_NAME, column.name):
        if sample.str.contains(_NUMERIC_TIME).sum() >= min_count:
            return True
    elif _is_constant_per_item(column.cells, items):
        return False
    if sample.str.contains(_TEXT_DATE).sum() < min_count or _parse_numbers(sample).count():
        return False
    return any(
        to_time_column(sample, None, order)[0].count() >= min_count for order in (True, False)
    )


def _is_constant_per_item(cells: pl.Series, items: pl.Series) -> bool:
    pairs = pl.DataFrame({"item": items, "cell": cells}).head(SAMPLE_ROWS).drop_nulls()
    return pairs.n_unique() == pairs["item"].n_unique() <= pairs.height / 2
