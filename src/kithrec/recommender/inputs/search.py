"""Searching for items and users by id or by part of a name."""

import re
from collections.abc import Sequence

import numpy as np

from kithrec.compute.kernel import Array
from kithrec.compute.topk import argsort_top_k
from kithrec.data.items.titles import fold_text, strip_punctuation, to_display_title
from kithrec.data.vocabulary import UNKNOWN, Vocabulary

#: A name's popularity is multiplied by this if it starts with the query, and again if it has
#: each word of the query as a whole word.
BOOST_FACTOR = 4
_WORD = re.compile(r"[^\W_]+")
_LEADING_ARTICLE = re.compile(r"^(the|an?) ")
_TRAILING_BRACKETS = re.compile(r"(?<=.) \(.*\)$")
_YEAR = re.compile(r"\(\d{4}\)")
_ROMAN_NUMERALS = {"ii": "2", "iii": "3", "iv": "4", "v": "5", "vi": "6", "vii": "7", "viii": "8"}


class NameIndex:
    """A search index over names, which ignores case, accents and punctuation.

    It uses NumPy and not Polars, so that it works in a forked process.
    """

    def __init__(
        self, names: Sequence[str], popularity: Array, ids: Vocabulary | None = None
    ) -> None:
        """`popularity` and `ids` are in the order of `names`."""
        normalised = [fold_text(to_display_title(name)) for name in names]
        main_names = [_TRAILING_BRACKETS.sub("", name) for name in normalised]
        string_type = np.dtypes.StringDType()
        self._main_names = np.array(main_names, string_type)
        self._keys = np.array([_build_key(name) for name in main_names], string_type)
        self._texts = np.array([_build_search_text(name) for name in normalised], string_type)
        self._popularity = (popularity + 1) / (BOOST_FACTOR**2 * (popularity.max(initial=0) + 2))
        self._ids = ids

    def search_names(self, query: str, n: int) -> Array:
        """Return the indices of the `n` best matches of `query`.

        The item whose id is `query` is first. Whole names follow, then names in which each word
        of `query` starts a word, then other names that contain each word. Popularity orders the
        names of each tier.
        """
        indices, scores = self._score_names(fold_text(to_display_title(query)).strip())
        matches = indices[argsort_top_k(scores, n)]
        if self._ids is None or (id_index := self._ids.get_index(query)) == UNKNOWN:
            return matches
        return np.append(id_index, matches[matches != id_index])[:n]

    def _score_names(self, query: str) -> tuple[Array, Array]:
        """Return the indices of the names that match the normalised `query`, and their scores."""
        words = list(dict.fromkeys(_WORD.findall(query) or query.split()))
        indices, texts = np.arange(len(self._texts)), self._texts
        if not words:
            return indices, self._popularity
        for word in sorted(words, key=len, reverse=True):
            has_word = np.strings.find(texts, word) >= 0
            indices, texts = indices[has_word], texts[has_word]
        key = _build_key(query)
        is_prefix = np.strings.startswith(self._keys, key)
        is_match = is_prefix.copy()
        is_match[indices] = True
        indices = np.flatnonzero(is_match)
        texts, keys, is_prefix = self._texts[indices], self._keys[indices], is_prefix[indices]
        main_names = self._main_names[indices]
        starts_words, has_whole_words = np.ones((2, len(indices)), bool)
        for word in words:
            is_year = np.strings.endswith(texts, f"({word})")
            starts_words &= is_year | (np.strings.find(texts, f" {word}") >= 0)
            has_whole_words &= np.strings.find(texts, f" {word} ") >= 0
        # "heat 1995" names a whole title too.
        undated_key = re.sub(r"(?<=.)(19|20)\d\d$", "", key)
        is_whole = (keys == key) | ((keys == undated_key) & starts_words)
        # "The Batman" is not "Batman", whereas "batman" may be either.
        is_specific = _LEADING_ARTICLE.match(query) or re.search(r"[^\w\s]", query)
        is_verbatim = (main_names == query) & bool(is_specific)
        tiers = np.select([is_verbatim, is_whole, starts_words], [3, 2, 1])
        boosts = BOOST_FACTOR ** (is_prefix.astype(int) + has_whole_words)
        return indices, tiers + boosts * self._popularity[indices]


def _build_key(name: str) -> str:
    """Return `name` without its leading article, spaces and punctuation."""
    return strip_punctuation(_LEADING_ARTICLE.sub("", name)) or name


def _build_search_text(name: str) -> str:
    """Return `name` and other spellings of its words, each between spaces.

    The text of "spider-man ii" also contains "man", "spiderman" and "2". A year at the end keeps
    its brackets, so that the query "2" does not count as the start of "2002".
    """
    words = name.split()
    year = words.pop() if words and _YEAR.fullmatch(words[-1]) else ""
    spellings = []
    for word in words:
        if not word.isalnum():
            spellings += [*_WORD.findall(word), strip_punctuation(word)]
    numbers = [_ROMAN_NUMERALS[word] for word in (*words, *spellings) if word in _ROMAN_NUMERALS]
    return f" {' '.join([*words, *spellings, *numbers])} {year}"
