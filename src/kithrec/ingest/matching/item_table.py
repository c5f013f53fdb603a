"""An items table with the titles, authors and external ids by which its items are matched."""

import re
from collections.abc import Callable
from functools import cached_property

import polars as pl

from kithrec.data.items.titles import Title, TitleIndex, fold_text, parse_title
from kithrec.io.schemas import normalise_name
from kithrec.io.table import ALIASES, ATTRIBUTE_PREFIX


def _parse_imdb_id(cell: str, is_id_column: bool) -> str | None:
    match = re.search(r"(?:^|/)tt(\d{7,})\b", cell) or (
        is_id_column and re.fullmatch(r"(\d+)", cell)
    )
    return f"tt{int(match[1]):07}" if match else None


def _parse_isbn(cell: str, is_id_column: bool) -> str | None:
    """Return the digits that ISBN-10 and ISBN-13 share. An ISBN-10 needs a valid check digit."""
    digits = cell.replace("-", "").upper().zfill(10 if is_id_column else 0)
    if re.fullmatch(r"97[89]\d{10}", digits):
        return f"isbn {digits[:12]}"
    if not re.fullmatch(r"\d{9}[\dX]", digits):
        return None
    checksum = sum(
        weight * (10 if digit == "X" else int(digit)) for weight, digit in enumerate(digits, 1)
    )
    return f"isbn 978{digits[:9]}" if checksum % 11 == 0 else None


def _parse_tmdb_id(cell: str, is_id_column: bool) -> str | None:
    return f"tmdb {int(cell)}" if is_id_column and cell.isdecimal() else None


#: A parser for each registry whose ids mean the same in every table, unlike a local id such as
#: 17. `is_id_column` is true for a cell of a column that is named after the registry.
_ID_PARSERS: dict[str, Callable[[str, bool], str | None]] = {
    "imdb": _parse_imdb_id,
    "isbn": _parse_isbn,
    "tmdb": _parse_tmdb_id,
}


class ItemTable:
    """An items table with one row per id. An item without a title has its id as its title."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self.rows = rows
        self.ids: list[str] = rows["item"].to_list()
        titles = self._read_column("title")
        self.titles = [title or item for title, item in zip(titles, self.ids, strict=True)]
        self.years, self.authors = self._read_column("year"), self._read_column("authors?")
        self.has_authors = any(self.authors)
        alias_cells = self._read_column(normalise_name(ALIASES))
        self._aliases = [cell.split("\n") if cell else [] for cell in alias_cells]

    def parse_titles(self, index: int) -> list[Title]:
        """Return the parsed title of the item at `index`, followed by its aliases."""
        texts = dict.fromkeys([self.titles[index], *self._aliases[index]])
        return [parse_title(text, self.years[index]) for text in texts]

    @cached_property
    def title_index(self) -> TitleIndex:
        return TitleIndex(self.titles, self.years, self._aliases)

    @cached_property
    def external_ids(self) -> dict[str, list[str | None]]:
        """For each registry that the table uses, each item's normalised id in it."""
        ids_by_registry = {}
        for registry, parse_id in _ID_PARSERS.items():
            cells = self._read_column(f"{registry}(id|uid|10|13|url)?")
            ids = [cell and parse_id(cell, True) for cell in cells]
            fallbacks = [parse_id(item, False) for item in self.ids]
            # One ten-digit number in eleven has a valid ISBN check digit by chance.
            if registry != "isbn" or 2 * sum(map(bool, fallbacks)) > len(fallbacks):
                ids = [value or fallback for value, fallback in zip(ids, fallbacks, strict=True)]
            if any(ids):
                ids_by_registry[registry] = ids
        return ids_by_registry

    @cached_property
    def indices_by_external_id(self) -> dict[str | None, list[int]]:
        indices: dict[str | None, list[int]] = {}
        for ids in self.external_ids.values():
            for index, external_id in enumerate(ids):
                indices.setdefault(external_id, []).append(index)
        return indices

    def _read_column(self, name_pattern: str) -> list[str | None]:
        """Return each row's first value in the columns whose simplified name matches."""
        names = [
            name
            for name in self.rows.columns
            if re.fullmatch(name_pattern, normalise_name(name.removeprefix(ATTRIBUTE_PREFIX)))
        ]
        if not names:
            return [None] * self.rows.height
        return self.rows.select(pl.coalesce(pl.col(name) for name in names)).to_series().to_list()


def is_same_author(first: str | None, second: str | None) -> bool:
    """Return whether the surnames are equal, and the initials too if both authors have one."""
    (first_initial, first_surname), (initial, surname) = map(_parse_author, (first, second))
    initials_differ = bool(first_initial and initial) and first_initial != initial
    return bool(surname) and first_surname == surname and not initials_differ


def _parse_author(authors: str | None) -> tuple[str, str]:
    """Return the initial and surname from "Mira Holt", "Holt, Mira" or "Mira Holt, Tom Ade"."""
    first_author, _, rest = fold_text(authors or "").removeprefix("the ").partition(",")
    words = re.findall(r"\w+", re.sub(r" (jr|sr)\b", "", first_author))
    if not words:
        return "", first_author
    return (words[0] if len(words) > 1 else rest.strip())[:1], words[-1]


def is_same_volume(first: Title, second: Title) -> bool:
    """Return False if the brackets hold different numbers, as "(Saga, #1)" and "(Saga, #2)" do."""
    numbers = [re.findall(r"\d+", " ".join(title.bracket_keys)) for title in (first, second)]
    return numbers[0] == numbers[1] or not all(numbers)
