"""The matches file, which lists the matches to a background and takes corrections by hand."""

import os
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from kithrec.errors import KithrecError, format_examples
from kithrec.ingest.matching.item_table import ItemTable
from kithrec.ingest.matching.matcher import Match, MatchMethod, match_items
from kithrec.ingest.tabular.reader import read_table
from kithrec.io.schemas import Schema
from kithrec.io.writer import check_output_tables, write_table

#: The correction that removes a match.
NO_MATCH = "none"
#: The `how` of a correction whose item is in no member's file.
_UNUSED = "unused"
_MAX_LISTED_CANDIDATES = 5
_COLUMNS = ("item", "title", "how", "match", "match_title", "correction")
_SCHEMA = Schema(
    "matches", {name: (name,) for name in ("item", "correction")}, ("item", "correction")
)


def read_corrections(path: str | os.PathLike[str]) -> dict[str, str]:
    """Return the corrections in the UTF-8 file at `path` by item id, or none if it is missing.

    Raises:
        KithrecError: If the file exists and is not a matches file, since it will be overwritten.
    """
    path = Path(path).expanduser()
    check_output_tables([path], [])
    if not path.exists():
        return {}
    try:
        table = read_table(path, _SCHEMA)
    except KithrecError as error:
        if isinstance(error.__context__, UnicodeDecodeError):
            raise KithrecError(f'{path} is not UTF-8. Save it as "CSV UTF-8".') from None
        raise
    if "correction" not in table.column_names:
        raise KithrecError(f"{path} is not a file of matches, so it will not be overwritten.")
    # Remove the apostrophe with which `write_table` escapes a spreadsheet formula.
    cells = pl.col("item", "correction").str.replace(r"^'([=+\-@])", "$1")
    return dict(table.rows.select(cells).drop_nulls().rows())


def resolve_corrections(
    corrections: Mapping[str, str], items: ItemTable, background: ItemTable, notes: list[str]
) -> dict[str, Match]:
    """Return the match in `background` that `corrections` give to each of `items`.

    A correction is keyed by an item's id, or else by its title. Those that apply to no item are
    reported in `notes`.
    """
    keys = _find_correction_keys(corrections, items)
    if unused_keys := sorted(corrections.keys() - keys.values()):
        notes.append(
            f"{len(unused_keys):,} correction(s) were not used, because no file has their item: "
            f"{format_examples(unused_keys)}."
        )
    return {item: _resolve_correction(corrections[key], background) for item, key in keys.items()}


def _find_correction_keys(corrections: Mapping[str, str], items: ItemTable) -> dict[str, str]:
    """Return the key in `corrections` of each item that has one."""
    keys = {item: item for item in items.ids if item in corrections}
    other_keys = corrections.keys() - keys.keys()
    for key in sorted(other_keys.intersection(items.titles)):
        if items.titles.count(key) == 1:
            keys.setdefault(items.ids[items.titles.index(key)], key)
    return keys


def _resolve_correction(correction: str, background: ItemTable) -> Match:
    if correction.casefold() == NO_MATCH:
        return Match(None, MatchMethod.CORRECTED)
    if correction in background.ids:
        return Match(correction, MatchMethod.CORRECTED)
    (match,) = match_items(ItemTable(pl.DataFrame({"item": [correction]})), background)
    if match.item is None:
        quantity = "several items" if len(match.candidate_ids) > 1 else "no item"
        raise KithrecError(
            f"The correction {format_examples([correction])} names {quantity} of the background. "
            f"Write its id, its title and year, or '{NO_MATCH}'."
        )
    return Match(match.item, MatchMethod.CORRECTED)


def write_matches(
    path: str | os.PathLike[str],
    items: ItemTable,
    background: ItemTable,
    matches: Mapping[str, Match],
    corrections: Mapping[str, str],
) -> None:
    """Write one row per item, the least certain first. Unused corrections are kept, at the end."""
    titles = dict(zip(background.ids, background.titles, strict=True))
    keys = _find_correction_keys(corrections, items)
    rows: list[tuple[str | None, ...]] = [
        (key, None, _UNUSED, None, None, corrections[key])
        for key in corrections.keys() - keys.values()
    ]
    for item, title in zip(items.ids, items.titles, strict=True):
        match = matches[item]
        candidate_ids = match.candidate_ids[:_MAX_LISTED_CANDIDATES]
        candidates = " or ".join(f"{titles[other]} [{other}]" for other in candidate_ids) or None
        match_title = titles[match.item] if match.item else candidates
        correction = corrections[keys[item]] if item in keys else None
        rows.append((item, title, match.method.value, match.item, match_title, correction))
    table = pl.DataFrame(rows, dict.fromkeys(_COLUMNS, pl.String), orient="row")
    certainty = pl.col("how").cast(pl.Enum([*(method.value for method in MatchMethod), _UNUSED]))
    # Without a byte order mark, Excel on Windows decodes the file in the ANSI code page.
    write_table(table.sort(certainty, "title", "item"), Path(path).expanduser(), include_bom=True)
