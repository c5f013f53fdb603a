"""Detecting ids that two tables format differently, such as 1001 and 1,001."""

import polars as pl

from kithrec.errors import KithrecError, format_examples

#: A table is rejected if at least this count and this fraction of its unmatched ids are format
#: variants of known ids.
MIN_VARIANT_COUNT, MIN_VARIANT_FRACTION = 5, 0.2
#: If a larger fraction of the known ids are variants of each other, their format is significant.
MAX_KNOWN_VARIANT_FRACTION = 0.01


def find_format_variants(unmatched_ids: pl.Series, known_ids: pl.Series) -> pl.DataFrame:
    """Return the pairs of ids that differ only in format, in columns `unmatched` and `known`."""
    if unmatched_ids.is_empty() or known_ids.is_empty():
        return pl.DataFrame(schema=dict.fromkeys(("unmatched", "known"), pl.String))
    unmatched = _add_canonical_form(unmatched_ids.unique(), "unmatched")
    known = _add_canonical_form(known_ids, "known")
    pairs = unmatched.join(known.unique("canonical", maintain_order=True), on="canonical")
    pairs = pairs.drop("canonical")
    known_variant_count = known["canonical"].is_duplicated().sum()
    is_format_significant = known_variant_count > MAX_KNOWN_VARIANT_FRACTION * known.height
    return pairs.clear() if is_format_significant else pairs.sort("unmatched")


def check_id_formats(description: str, unmatched_ids: pl.Series, known_ids: pl.Series) -> list[str]:
    """Return a note if a few `unmatched_ids` are format variants of `known_ids`.

    A few may be intended. `description` names the ids in the message.

    Raises:
        KithrecError: If they reach `MIN_VARIANT_COUNT` and `MIN_VARIANT_FRACTION`.
    """
    if (pairs := find_format_variants(unmatched_ids, known_ids)).is_empty():
        return []
    problem = (
        f"{pairs.height:,} {description} differ from those in the ratings only in how they are "
        f"written, such as {format_examples(pairs['unmatched'], 1)} from "
        f"{format_examples(pairs['known'], 1)}."
    )
    id_count = min(unmatched_ids.n_unique(), len(known_ids))
    if pairs.height >= max(MIN_VARIANT_COUNT, MIN_VARIANT_FRACTION * id_count):
        raise KithrecError(f"{problem} Write them the same way in both.")
    return [f"{problem} They count as different."]


def _add_canonical_form(ids: pl.Series, column_name: str) -> pl.DataFrame:
    """Return `ids` beside a `canonical` column without case, curly quotes or number formats."""
    form = pl.col(column_name).str.normalize("NFKC").str.to_lowercase()
    form = form.str.replace_many(["\u2018", "\u2019"], ["'", "'"])
    has_digit_groups = form.str.contains(r"^\d{1,3}([,. ']\d{3})+$")
    form = pl.when(has_digit_groups).then(form.str.replace_all(r"\D", "")).otherwise(form)
    canonical = form.str.replace(r"^0*(\d+)(\.0+)?$", "${1}")
    return ids.to_frame(column_name).with_columns(canonical=canonical)
