"""TF-IDF features from the items table: words of text, whole labels, and bins of numbers."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from kithrec.compute.csr import Csr
from kithrec.compute.forking import require_polars_threads
from kithrec.data.items.attributes import Attribute

#: A number gets one quantile bin at each of these resolutions, so closer values share more terms.
BIN_COUNTS = (4, 12, 36)
#: A column whose values have more words than this on average is tokenised as prose.
MAX_LABEL_WORDS = 4
#: Each text is truncated to this length.
MAX_TEXT_CHARACTERS = 1000
#: Each item keeps this many of its highest-weighted terms per column.
MAX_TERMS = 60
#: Years and the numbers of sequels and volumes. They are removed, so that a series quantiles terms.
_NUMBERING = r"\(\d{4}\)|\b(\d\d?|ii+|iv|vi+)\b"


class TermMatrix(NamedTuple):
    #: Item by term. Each row has an L2 norm of at most 1, and the stand-in item's is empty.
    rows: Csr
    width: int


def build_term_matrix(attribute: Attribute) -> TermMatrix:
    """Return the TF-IDF matrix of `attribute`.

    A term of one item, such as an id or a URL, or of all items is dropped as uninformative.
    """
    require_polars_threads("Reading the items' text")
    item_count = len(attribute.codes)
    pairs = _extract_terms(attribute).to_frame("term").with_row_index("item").explode("term")
    pairs = pairs.drop_nulls().unique().with_columns(item_frequency=pl.len().over("term"))
    idf = ((1 + item_count) / (1 + pl.col("item_frequency"))).log() + 1
    # The norm includes the unique terms, which make an item less similar to all others.
    norm = (idf**2).sum().over("item").sqrt()
    pairs = pairs.sort("item", "term").with_columns(value=idf / norm)
    pairs = pairs.filter(pl.col("item_frequency").is_between(2, item_count - 1))
    items, terms = (
        column.to_numpy().astype(np.int64)
        for column in (pairs["item"], pairs["term"].rank("dense") - 1)
    )
    rows = Csr.from_pairs(item_count + 1, items, terms, pairs["value"].to_numpy()).keep_top_per_row(
        MAX_TERMS
    )
    return TermMatrix(rows, int(terms.max(initial=-1)) + 1)


def concatenate_term_matrices(columns: Iterable[TermMatrix], height: int) -> TermMatrix:
    """Concatenate `columns` into unit rows, with equal weight per column whatever its length."""
    parts, width = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))], 0
    for terms in columns:
        parts.append((terms.rows.row_indices, terms.rows.columns + width, terms.rows.values))
        width += terms.width
    combined = Csr.from_pairs(height, *map(np.concatenate, zip(*parts, strict=True)))
    return TermMatrix(_normalise_rows(combined), width)


def _normalise_rows(rows: Csr) -> Csr:
    return rows.replace_values(
        rows.values / np.sqrt(rows.sum_rows(rows.values**2))[rows.row_indices]
    )


def _extract_terms(attribute: Attribute) -> pl.Series:
    """Return each item's list of terms in `attribute`."""
    if attribute.kind != "text":
        return _assign_bins(attribute)
    values = pl.Series(attribute.values, dtype=pl.String).str.slice(0, MAX_TEXT_CHARACTERS)
    values = values.str.to_lowercase()
    words = values.str.replace_all(_NUMBERING, " ").str.extract_all(r"\w+")
    is_prose = float(np.mean(words.list.len().to_numpy())) > MAX_LABEL_WORDS
    if attribute.name == "title" or (is_prose and not values.str.contains("|", literal=True).any()):
        bigrams = words.list.eval(pl.element() + " " + pl.element().shift(-1))
        terms = pl.select(pl.concat_list(words, bigrams)).to_series()
    else:
        terms = values.str.split("|")
    return terms.gather(pl.Series(attribute.codes).replace(-1, None))


def _assign_bins(attribute: Attribute) -> pl.Series:
    """Return each item's quantile bins in the numeric or date column `attribute`."""
    ranks = pl.Series(attribute.quantities).fill_nan(None).rank("min")
    quantiles = (ranks - 1) / ranks.count()
    # Distinct integers are ids, and get no bins.
    if (
        ranks.n_unique() == ranks.count()
        and attribute.kind == "number"
        and _has_only_integers(attribute)
    ):
        quantiles = quantiles.clear(len(quantiles))
    bins = [(quantiles * count).floor().cast(pl.String) + f"/{count}" for count in BIN_COUNTS]
    return pl.select(pl.concat_list(bins)).to_series()


def _has_only_integers(attribute: Attribute) -> bool:
    return bool(np.nansum(attribute.quantities % 1) == 0)
