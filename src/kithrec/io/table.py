"""A parsed table, and the options for parsing one."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from kithrec.errors import KithrecError, format_examples

#: The prefix of item columns that have no role, which prevents clashes with role names.
ATTRIBUTE_PREFIX = "other:"
#: The items column with the ids and titles that members' files give an item, one per line.
ALIASES = "member_aliases"


@dataclass(frozen=True)
class InferredSchema:
    """The inferred format of a table. A model stores it, and applies it to later tables."""

    #: Maps each role to its column name, to its 1-based position if there was no header, or to ""
    #: if it was disabled.
    columns: Mapping[str, str] = field(default_factory=dict)
    #: The column count, if the table had no header.
    width: int | None = None
    time_format: str | None = None
    day_first: bool | None = None


@dataclass(frozen=True)
class ReadOptions:
    """The options for parsing any table.

    Attributes:
        columns: Maps a role, or `table.role`, to a column name or a 1-based position. An empty
            string disables the role.
        encoding: The codec of text files. The default is UTF-8.
        time_format: The `strptime` format of the time column, if it cannot be inferred.
        skip_bad_rows: Whether to drop invalid rows with a note, instead of raising an error.
    """

    columns: Mapping[str, str | int] = field(default_factory=dict)
    encoding: str | None = None
    time_format: str | None = None
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.columns, Mapping):
            raise KithrecError(
                "`columns` must map roles to columns, as in {'user': 'who', 'item': 2}."
            )


@dataclass
class Table:
    """The typed rows of one source, with notes on how it was read."""

    #: One column for each role that was found, and `line`.
    rows: pl.DataFrame
    name: str
    unit: str
    notes: list[str] = field(default_factory=list)
    #: The column name of each role in the source.
    column_names: dict[str, str] = field(default_factory=dict)
    inferred_schema: InferredSchema = field(default_factory=InferredSchema)
    #: For each role: its name, its source column and a sample value.
    samples: list[tuple[str, str, str]] = field(default_factory=list)
    #: The lowest and highest rating, if the file format fixes them.
    scale: tuple[float, float] | None = None
    #: The item attributes from a member's export or a wide sheet, whose items have no catalogue
    #: ids.
    items: pl.DataFrame | None = None
    #: The name of the site, if the source is a single user's export.
    site: str | None = None

    def format_location(self, line: int) -> str:
        """Return the source name and `line`, as the prefix of a message."""
        return f"{self.name}, {self.unit} {line}"

    def add_note(self, text: str) -> None:
        """Append `text`, prefixed with the source name, to `notes`."""
        self.notes.append(f"{self.name}: {text}")

    def drop_rows(self, mask: pl.Series | pl.Expr, description: str) -> None:
        """Drop the rows where `mask` is true, and note their count and `description`."""
        lines = self.rows.filter(mask)["line"]
        if len(lines):
            self.add_note(
                f"set aside {len(lines):,} {description} (first at {self.unit} {lines[0]})."
            )
            self.rows = self.rows.filter(~mask.fill_null(False))

    def reject_rows(
        self, is_invalid: pl.Series, cells: pl.Series | None, problem: str, skip: bool
    ) -> None:
        """Raise for the first row where `is_invalid` is true or, if `skip`, drop them.

        The message states `problem`, and quotes that row's element of `cells` if they are given.
        """
        if not is_invalid.any():
            return
        if skip:
            self.drop_rows(is_invalid, f"row(s) where {problem.partition('. ')[0]}")
            return
        first_index = is_invalid.arg_true()[0]
        cell = "" if cells is None else f": {format_examples([cells[first_index]])}"
        hint = f"Correct it, or pass `skip_bad_rows=True` to drop {is_invalid.sum():,} such row(s)."
        if len(is_invalid) > 1 and is_invalid.all():
            hint = "Every row is affected. If the columns have the wrong roles, pass `columns`."
        raise KithrecError(
            f"{self.format_location(self.rows['line'][first_index])}: {problem}{cell}. {hint}"
        )

    def describe_columns(self) -> str:
        """Return a sentence with the column and a sample value of each role."""
        roles = (f"{role} is {column} ({sample})" for role, column, sample in self.samples)
        return f"{self.name}: {', '.join(roles)}."
