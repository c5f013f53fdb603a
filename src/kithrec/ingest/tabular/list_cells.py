"""Parsing of multi-valued cells, such as a user's friends or an item's genres."""

import polars as pl

#: An array literal in Python, JSON or PostgreSQL.
_BRACKETED = r"^(\[.*\]|\{.*\})$"
#: The elements that programs write for an empty list.
_EMPTY_ELEMENTS = ["", "None", "null"]


def split_users(cells: pl.Series, known_ids: pl.Series) -> pl.Series | None:
    """Return each of `cells` as a list of ids, or None if the cells are single ids.

    A name such as "Lopez, Ana" resembles a list. Cells are split only if most parts are in
    `known_ids` and no whole cell is.
    """
    if not cells.str.contains(r"[|,; \[{]").any():
        return None
    if cells.str.contains(_BRACKETED).all():
        return _split_cells(_strip_brackets(cells), ",")
    ids = known_ids.implode()
    for separator in "|,; ":
        multi_valued = cells.filter(cells.str.contains(separator, literal=True))
        if len(multi_valued) and not multi_valued.is_in(ids).any():
            parts = _split_cells(multi_valued, separator).explode().drop_nulls()
            if 2 * parts.is_in(ids).sum() > len(parts):
                return _split_cells(cells, separator)
    return None


def split_categories(
    cells: pl.Series, known_categories: pl.Series, is_space_separated: bool
) -> pl.Series:
    """Return each of `cells` with its categories joined by `|`.

    "Comedy, Drama" is two categories and "Clothing, Shoes & Jewelry" is one. Cells are split at
    commas or semicolons only if the parts recur in other cells or in `known_categories`.
    """
    if is_space_separated:
        return _split_cells(cells, " ").list.join("|")
    if cells.str.contains(_BRACKETED).all():
        return _split_cells(_strip_brackets(cells), ",").list.join("|")
    if cells.str.contains("|", literal=True).any():
        return cells
    for separator in ",;":
        distinct = cells.drop_nulls().unique()
        distinct = distinct.filter(~distinct.is_in(known_categories.implode()))
        lists = _split_cells(distinct, separator)
        multi_valued = lists.filter(lists.list.len() > 1)
        parts = pl.concat([lists.explode(), known_categories])
        recurring = parts.filter(parts.is_duplicated()).implode()
        has_recurring_part = multi_valued.list.eval(pl.element().is_in(recurring)).list.any()
        if 2 * has_recurring_part.sum() >= len(multi_valued) > 0:
            return _split_cells(cells, separator).list.join("|")
    return cells


def _strip_brackets(cells: pl.Series) -> pl.Series:
    return (
        cells.str.strip_chars("[]{}")
        .str.replace_all(r"""(^|,)\s*['"]|['"]\s*(,|$)""", "$1$2")
        .str.replace_all(r""",\s*['"]""", ",")
    )


def _split_cells(cells: pl.Series, separator: str) -> pl.Series:
    part = pl.element().str.strip_chars()
    return cells.str.split(separator).list.eval(part.filter(~part.is_in(_EMPTY_ELEMENTS)))
