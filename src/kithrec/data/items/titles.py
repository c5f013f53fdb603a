"""Parsing and looking up titles, so that "The Matrix" finds "Matrix, The (1999)"."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

_ARTICLES = "the|a|an|le|la|les|l'|el|los|las|il|lo|i|gli|der|die|das|den|det|de|het|o|os|un|une"
_TRAILING_ARTICLE = re.compile(rf"^(.*), ({_ARTICLES})$")
_INVERTED_TITLE = re.compile(rf"^([^()]+), ((?=[A-Z])(?i:{_ARTICLES}))(?= \(|: |$)")
_YEAR = re.compile(r"\s*\((\d{4})(?:[-\u2013]\s*\d{,4})?\)\s*$")
_BRACKETS = re.compile(r"\(([^()]*)\)")
_ACCENTS = re.compile("[\u0300-\u036f]")
_PUNCTUATION = re.compile(r"[\W_]+")
#: The number of a sequel or a volume, as in "Part II", "Vol. 2" and "3".
_INSTALMENT = re.compile(
    r"((part|pt|vol|volume|chapter|episode|season|book|teil|partie|parte|tome)\.? ?)?"
    r"(\d\d?|[ivx]+|one|two|three|four|five|six)"
)
#: Separates a series or an author from a title, or a title from a subtitle.
_SUBTITLE_SEPARATOR = re.compile(r": | [-\u2013\u2014] ")
_POSSESSIVE = re.compile(r"(?:\S+ ){,2}?\S+(?:['\u2019]s|s['\u2019]) (.+)")


def fold_text(text: str) -> str:
    """Return `text` in lower case and without accents."""
    return (
        text if text.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    ).casefold()


def strip_punctuation(text: str) -> str:
    """Return only the letters and digits of `text`, with "and" for an ampersand."""
    return _PUNCTUATION.sub("", text.replace("&", "and"))


def to_display_title(title: str) -> str:
    """Move a trailing article to the front: "Matrix, The (1999)" becomes "The Matrix (1999)"."""
    return _INVERTED_TITLE.sub(
        lambda match: match[2] + " " * (not match[2].endswith("'")) + match[1], title, count=1
    )


class Title(NamedTuple):
    """The lookup keys of a title. A key has no case, accents, spaces or punctuation."""

    #: The key of the whole title, without its year.
    full_key: str
    #: The key without the text in brackets. The number of a sequel or a volume stays.
    main_key: str
    #: The keys of the text in brackets: an alternative title, a series or an edition.
    bracket_keys: tuple[str, ...]
    #: The keys of the parts on either side of a colon, and of the part after a possessive.
    part_keys: tuple[str, ...]
    year: int | None


def parse_title(text: str, year: str | None = None) -> Title:
    """Return the keys of `text`. A year in brackets at its end overrides `year`."""
    text = fold_text(to_display_title(text)).replace("(a.k.a. ", "(")
    if (year_match := _YEAR.search(text)) and year_match.start():
        text, year = text[: year_match.start()], year_match[1]
    main_name, bracket_texts = text, []
    if "(" in text[1:]:
        text = _BRACKETS.sub(lambda match: match[1 if _INSTALMENT.fullmatch(match[1]) else 0], text)
        main_name, bracket_texts = _BRACKETS.sub("", text), _BRACKETS.findall(text)
    full_key = _build_key(text) or text
    return Title(
        full_key,
        _build_key(main_name) or full_key,
        tuple(filter(None, map(_build_key, bracket_texts))),
        tuple(filter(None, map(_build_key, _split_parts(main_name.strip())))),
        int(year) if year and year.isdecimal() else None,
    )


def _build_key(name: str) -> str:
    name = _TRAILING_ARTICLE.sub(r"\2 \1", name.strip()) if ", " in name else name
    return strip_punctuation(name)


def _split_parts(name: str) -> Iterator[str]:
    """Yield the parts of `name` that may be its title on another site."""
    for separator in _SUBTITLE_SEPARATOR.finditer(name):
        prefix, suffix = name[: separator.start()], name[separator.end() :]
        # "Che: Part Two" is not "Che", although both are of one year.
        if not _INSTALMENT.fullmatch(suffix):
            yield from (prefix, suffix)
    if possessive := _POSSESSIVE.fullmatch(name):
        yield possessive[1]


class TitleMatches(NamedTuple):
    indices: list[int]
    #: The difference between the years: 0 or 1.
    year_gap: int = 0
    #: Whether one title is only a part of the other.
    is_partial: bool = False
    #: Whether the titles are equal only without brackets that may name a sequel.
    is_uncertain: bool = False


#: For each key, the index and the year of every item that has it.
type _KeyIndex = dict[str, list[tuple[int, int | None]]]


class _KeyIndexes(NamedTuple):
    #: Both the full keys and the main keys.
    names: _KeyIndex
    brackets: _KeyIndex
    parts: _KeyIndex


class TitleIndex:
    """Looks up item indices by title. The indexes are built on first use."""

    def __init__(
        self,
        titles: Sequence[str | None],
        years: Sequence[str | None] | None,
        aliases: Sequence[Sequence[str]] | None = None,
    ) -> None:
        """`years` and `aliases` are in the order of `titles`. An alias is a further title."""
        self._titles, self._years, self._aliases = titles, years, aliases

    def find_items(self, query: str) -> list[int]:
        """Return the items that a user who types `query` may mean, at the closest level."""
        if exact_matches := self._exact_index.get(query.casefold()):
            return exact_matches
        for prefix in ("", "the ", "a ", "an "):
            matches = self.match_titles([parse_title(prefix + query)])
            if matches.indices and not matches.is_uncertain:
                return matches.indices
        return []

    def match_titles(self, titles: Sequence[Title]) -> TitleMatches:
        """Return the items that match any of one item's `titles`, at the closest level.

        Whole titles of the same year come first, then those one year apart, then parts of titles.
        Two texts in brackets, or two parts, are never compared: they may name only the series.
        """
        indexes, year = self._key_indexes, titles[0].year
        full_keys = [title.full_key for title in titles]
        main_keys = [title.main_key for title in titles]
        bracket_keys = [key for title in titles for key in title.bracket_keys]
        for gap in (0, 1) if year else (0,):
            for index in (indexes.names, indexes.brackets):
                if indices := _look_up(index, full_keys, year, gap):
                    return TitleMatches(indices, gap)
            for index, keys in (
                (indexes.names, main_keys),
                (indexes.brackets, main_keys),
                (indexes.names, bracket_keys),
            ):
                if indices := _look_up(index, keys, year, gap):
                    # Only the same year shows that "The Matrix (Reloaded)" is not a sequel.
                    return TitleMatches(indices, gap, is_uncertain=not year or gap > 0)
        if year is None:
            return TitleMatches([])
        part_keys = [key for title in titles for key in title.part_keys]
        indices = _look_up(indexes.parts, main_keys, year, 0)
        indices += _look_up(indexes.names, part_keys, year, 0)
        return TitleMatches(sorted(set(indices)), is_partial=True)

    def find_by_main_name(self, titles: Sequence[Title]) -> list[int]:
        """Return the items of any year whose title equals one of `titles`, brackets aside."""
        keys = [key for title in titles for key in (title.full_key, title.main_key)]
        return _look_up(self._key_indexes.names, keys, None, 0)

    @cached_property
    def _exact_index(self) -> dict[str, list[int]]:
        index: dict[str, list[int]] = {}
        for item_index, title in enumerate(self._titles):
            if title is not None:
                index.setdefault(title.casefold(), []).append(item_index)
        return index

    @cached_property
    def _key_indexes(self) -> _KeyIndexes:
        indexes = _KeyIndexes({}, {}, {})
        for item_index, text in enumerate(self._titles):
            year = self._years[item_index] if self._years else None
            aliases = self._aliases[item_index] if self._aliases else ()
            for title in (parse_title(name, year) for name in (text, *aliases) if name):
                keys = ({title.full_key, title.main_key}, title.bracket_keys, title.part_keys)
                for index, index_keys in zip(indexes, keys, strict=True):
                    for key in index_keys:
                        index.setdefault(key, []).append((item_index, title.year))
        return indexes


def _look_up(index: _KeyIndex, keys: Iterable[str], year: int | None, gap: int) -> list[int]:
    """Return the items under `keys` whose year is `gap` from `year`, or all if `year` is None.

    An item without a year counts as one year apart.
    """
    return sorted(
        {
            item_index
            for key in keys
            for item_index, item_year in index.get(key, ())
            if year is None or abs((item_year or year + 1) - year) == gap
        }
    )
