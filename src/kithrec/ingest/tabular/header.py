"""Header detection, and the mapping of roles to columns."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from kithrec.errors import KithrecError, format_examples
from kithrec.io.grid import Grid
from kithrec.io.schemas import Schema, normalise_name

HEADER_SAMPLE_ROWS = 200
_COMMENT = r"(#|%|//)(\s|$)"
TABLE_NAMES = "ratings links items groups group-history users candidates exclude recent".split()  # noqa: SIM905
_ROLES = "user item rating time kind id friend weight title category group".split()  # noqa: SIM905


@dataclass(frozen=True)
class Layout:
    """The structure of a grid: its header, its first data row, and the column of each role."""

    #: The 0-based column index of each role.
    positions: dict[str, int]
    #: The column names, or None if there is no header.
    names: list[str] | None
    first_row: int
    width: int


@dataclass(frozen=True)
class ColumnMapping:
    """The entries of the `columns` option that apply to one table."""

    by_role: Mapping[str, str]
    #: The roles whose column must exist. The others are hints that all tables share, such as
    #: `user=customer`.
    required_roles: frozenset[str]
    #: Whether a position is `2+`, which means that each line is an id followed by a list.
    has_lists: bool = False

    @staticmethod
    def from_option(columns: Mapping[str, str | int], table_name: str) -> ColumnMapping:
        """Return the entries of `columns` that apply to the table called `table_name`."""
        hints, required = {}, {}
        for key, column in columns.items():
            table, _, role = key.rpartition(".")
            if role not in _ROLES or (table and table not in TABLE_NAMES):
                raise KithrecError(
                    f"{key!r} in `columns` is not a role. Use one of {', '.join(sorted(_ROLES))}, "
                    "with a table as prefix if needed, as in `columns={'links.friend': 2}`."
                )
            default_tables = {
                "friend": "links",
                "weight": "links",
                "title": "items",
                "category": "items",
            }
            if (
                table or default_tables.get(role, "groups" if role == "group" else "ratings")
            ) == table_name:
                required[role] = str(column)
            elif not table and not str(column).isdigit():
                hints[role] = str(column)
        lists = {role: "2" for role, column in required.items() if column == "2+"}
        return ColumnMapping(hints | required | lists, frozenset(required), bool(lists))

    def add_hints(self, hints: Mapping[str, str]) -> ColumnMapping:
        """Return a copy that uses `hints` for the roles that have no column yet."""
        return replace(self, by_role={**hints, **self.by_role})

    @property
    def positions(self) -> dict[str, int]:
        """The 0-based column index of each role that was given as a position."""
        return {
            role: int(position) - 1
            for role, position in self.by_role.items()
            if position.isdecimal()
        }


def is_header(schema: Schema, choice: ColumnMapping, names: Sequence[str]) -> bool:
    """Return whether `names` includes every role that `schema` requires."""
    return set(schema.required) <= schema.match_columns(names, choice.by_role).keys()


def find_layout(grid: Grid, schema: Schema, choice: ColumnMapping, source_name: str) -> Layout:
    """Return the layout of `grid`, from its header if it has one and otherwise by position."""
    if grid.names is not None:
        return _match_named_columns(grid.names, 0, schema, choice, source_name)
    head = grid.cells.head(HEADER_SAMPLE_ROWS).fill_null("").rows()
    rows = [_strip_trailing_empty_cells([cell.strip() for cell in row]) for row in head]
    widths = Counter(len(row) for row in rows if row)
    modal_width = max(widths, key=lambda width: (widths[width], width), default=0)
    for index, row in enumerate(rows[:50]):
        if is_header(schema, choice, row) and not _is_data_above(rows[:index], row, modal_width):
            # A column name may be empty. Only cells beyond the header's width are an error.
            width = grid.field_counts[index] if index < len(grid.field_counts) else grid.cells.width
            return _match_named_columns(
                [*row, *[""] * (width - len(row))], index + 1, schema, choice, source_name
            )
    first_index = next(
        (index for index, row in enumerate(rows) if not _is_title(row, schema, modal_width)), 0
    )
    body = [row for row in rows[first_index:] if row]
    if body and _has_unknown_header(body, schema):
        return _match_named_columns(body[0], first_index + 1, schema, choice, source_name)
    return _assign_positional_columns(body, first_index, schema, choice, source_name)


def _strip_trailing_empty_cells(row: list[str]) -> list[str]:
    while row and not row[-1]:
        row.pop()
    return row


def _is_data_above(rows_above: list[list[str]], row: list[str], modal_width: int) -> bool:
    """Return whether `row` is data that matches a column name, such as a user `UserSpec`."""
    full_row_count = sum(
        len(other) >= modal_width and all(other) and not _is_annotation(other)
        for other in rows_above
    )
    return sum(map(bool, row)) == 1 and (
        modal_width > 1 or (full_row_count > 1 and bool(rows_above[-1]))
    )


def _is_annotation(row: list[str]) -> bool:
    """Return whether `row` is a comment, or metadata such as `Exported: 2024-05-01`."""
    return bool(row) and re.match(rf"{_COMMENT}|[^:]+:(\s|$)", row[0]) is not None


def _is_title(row: list[str], schema: Schema, modal_width: int) -> bool:
    is_comment = bool(row) and re.match(_COMMENT, row[0]) is not None
    is_caption = len(schema.required) > 1 and sum(map(bool, row)) == 1 and " " in "".join(row)
    return not row or is_comment or (is_caption and modal_width > 1) or row[0].startswith("sep=")


def _has_unknown_header(body: list[list[str]], schema: Schema) -> bool:
    """Return whether the first row holds column names, even if some are unknown."""
    first_row, data_rows = body[0], body[1:]
    has_digits = [
        all(re.search(r"\d", row[index]) for row in data_rows if index < len(row) and row[index])
        and any(index < len(row) and row[index] for row in data_rows)
        for index in range(len(first_row))
    ]
    is_word = [bool(cell) and not re.search(r"\d", cell) for cell in first_row]
    if len(first_row) > 1 and schema.match_columns(first_row, {}).keys() & set(
        schema.positional_roles
    ):
        return True
    if len(data_rows) < 3 or len(first_row) == 1:
        return False
    return any(has_digits) and all(
        is_name for is_name, is_numeric in zip(is_word, has_digits, strict=True) if is_numeric
    )


def _match_named_columns(
    names: list[str], first_row: int, schema: Schema, choice: ColumnMapping, source_name: str
) -> Layout:
    explicit_positions = {
        role: index for role, index in choice.positions.items() if role in schema.roles
    }
    unassigned_names = [
        "" if index in explicit_positions.values() else column for index, column in enumerate(names)
    ]
    positions = schema.match_columns(unassigned_names, choice.by_role) | explicit_positions
    simplified_names = [normalise_name(column) for column in names]
    for role in choice.required_roles & schema.roles.keys():
        requested = choice.by_role[role]
        if requested and (
            not 0 <= explicit_positions[role] < len(names)
            if role in explicit_positions
            else normalise_name(requested) not in simplified_names
        ):
            raise KithrecError(
                f"{source_name} has no column {requested!r}; it has {format_examples(names, 12)}."
            )
    for role in schema.required:
        if role not in positions:
            _raise_column_error(
                source_name,
                schema,
                f"has no {role} column among {format_examples(names, 12)}",
                {role: "NAME"},
            )
    for role, index in positions.items():
        if role not in explicit_positions and simplified_names.count(simplified_names[index]) > 1:
            _raise_column_error(
                source_name, schema, f"has two columns called {names[index]!r}", {role: index + 1}
            )
    for role, synonyms in schema.rejected_roles.items():
        if len(positions) < len(schema.roles) and set(synonyms) & set(simplified_names):
            raise KithrecError(
                f"{source_name} lists items by {role}, which this request does not have."
            )
    return Layout(positions, names, first_row, len(names))


def _assign_positional_columns(
    body: list[list[str]], first_row: int, schema: Schema, choice: ColumnMapping, source_name: str
) -> Layout:
    width = max(map(len, body), default=len(schema.required))
    positions = {role: index for role, index in choice.positions.items() if role in schema.roles}
    named_roles = {
        role for role in choice.required_roles if choice.by_role[role]
    } - choice.positions.keys()
    if named_roles and body:
        return _match_named_columns(body[0], first_row + 1, schema, choice, source_name)
    if not positions.keys() >= set(schema.required):
        if width > len(schema.positional_roles):
            _raise_positions_required(body, schema, source_name)
        default_positions = {
            role: index for index, role in enumerate(schema.get_positional_roles(width))
        }
        positions |= {
            role: index
            for role, index in default_positions.items()
            if role not in choice.required_roles and index not in positions.values()
        }
    if not positions.keys() >= set(schema.required) or not all(
        0 <= index < width for index in positions.values()
    ):
        raise KithrecError(
            f"{source_name} has {width} column(s), starting "
            f"{format_examples(body[0] if body else [])}; "
            f"a {schema.table_name} table needs {' and '.join(schema.required)}."
        )
    # Rows may omit trailing fields, so the sampled rows need not show every column.
    if not choice.required_roles and not choice.positions and len(schema.required) > 1:
        positions = {role: index for index, role in enumerate(schema.positional_roles)}
        width = len(positions)
    return Layout(positions, None, first_row, width)


def _raise_positions_required(body: list[list[str]], schema: Schema, source_name: str) -> NoReturn:
    """Raise with the first row, but with no suggested positions: users would trust a guess."""
    row = ", ".join(
        f"{position}: {format_examples([cell])}" for position, cell in enumerate(body[0][:12], 1)
    )
    example = _format_columns_option(schema, dict.fromkeys(schema.positional_roles, "N"))
    hint = f"Pass the position N of each column that it has, as in {example}."
    if len(schema.required) > 1 and len(set(map(len, body))) > 2:
        example = _format_columns_option(schema, {schema.required[1]: "2+"})
        hint += f" If each line is an id followed by a list, pass {example}."
    raise KithrecError(
        f"{source_name} has {max(map(len, body))} columns and no header that kithrec knows. "
        f"Its first row is {row}. {hint}"
    )


def _raise_column_error(
    source_name: str, schema: Schema, problem: str, example: Mapping[str, str | int]
) -> NoReturn:
    raise KithrecError(
        f"{source_name} {problem}. Select it with {_format_columns_option(schema, example)}."
    )


def _format_columns_option(schema: Schema, columns: Mapping[str, str | int]) -> str:
    prefix = "" if schema.table_name == "ratings" else f"{schema.table_name}."
    prefixed = {prefix + role: column for role, column in columns.items()}
    return f"`columns={prefixed}`"
