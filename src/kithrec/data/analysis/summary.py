"""The dataset statistics that `kithrec inspect` prints."""

import numpy as np

from kithrec.compute.csr import sort_unique
from kithrec.data.analysis.relevance import measure_homophily
from kithrec.data.dataset import Dataset
from kithrec.io.kinds import Meaning
from kithrec.io.table import ATTRIBUTE_PREFIX
from kithrec.io.times import MIN_UNIX_TIME


def summarise_dataset(dataset: Dataset) -> dict[str, str]:
    """Return the statistics of `dataset` as text, keyed by label."""
    lengths = dataset.history.rows.lengths
    has_rows = lengths > 0
    statistics = {
        "Rows": f"{dataset.row_count:,}",
        "Users": f"{dataset.user_count:,}, of whom {has_rows.sum():,} have rows "
        f"(median {np.median(lengths[has_rows]):g} each)",
        "Items": f"{len(dataset.items):,}, "
        f"of which {np.count_nonzero(dataset.item_counts):,} have rows",
        "Read as": dataset.scale.describe(),
        "Opinions": describe_feedback(dataset),
    }
    if dataset.reading.kinds:
        kinds = sorted(dataset.reading.kinds.items())
        weights = {
            name: f" and weighs {weight:.2f}" for name, weight in dataset.reading.weights.items()
        }
        statistics["Kinds"] = ", ".join(
            f"{name} means {meaning.label}{weights.get(name, '')}" for name, meaning in kinds
        )
    if len(dataset.history.times):
        times = dataset.events.times[np.isfinite(dataset.events.times)]
        first, last = (_format_time(seconds) for seconds in (times.min(), times.max()))
        statistics["Times"] = f"on {len(times):,} events, from {first} to {last}"
    if len(dataset.links.columns):
        statistics |= _summarise_links(dataset)
    if catalogue := dataset.catalogue.columns:
        title_count = sum(title is not None for title in dataset.catalogue.titles or ())
        statistics["Catalogue"] = (
            f"{title_count:,} titles, {len(dataset.catalogue.category_names):,} categories"
        )
        other_entries = (
            dataset.catalogue.get_attribute(name.removeprefix(ATTRIBUTE_PREFIX))
            for name in catalogue
            if name.startswith(ATTRIBUTE_PREFIX)
        )
        if attribute_types := ", ".join(
            f"{attribute.name} ({attribute.kind})" for attribute in other_entries
        ):
            statistics["Attributes"] = attribute_types
    if len(dataset.groups):
        statistics["Groups"] = (
            f"{len(dataset.groups):,}, with {len(dataset.group_history.counts):,} choices"
        )
    return statistics


def describe_feedback(dataset: Dataset) -> str:
    """Return the percentages of rows that are likes, dislikes and other meanings, as text."""
    history = dataset.history
    masks = {"liked": history.liked, "disliked": dataset.scale.is_disliked(history.normalised)}
    other_entries = {
        "seen without an opinion": history.meanings == Meaning.SEEN,
        "only of interest": history.meanings == Meaning.INTEREST,
    }
    if dataset.scale.feedback == "ratings":
        other_entries["liked without a rating"] = history.meanings == Meaning.LIKE
    masks |= {label: mask for label, mask in other_entries.items() if mask.any()}
    return ", ".join(f"{mask.mean():.0%} {label}" for label, mask in masks.items())


def _format_time(seconds: float) -> str:
    is_date = MIN_UNIX_TIME <= abs(seconds) < 1e11
    return str(np.datetime64(int(seconds), "s").astype("M8[D]")) if is_date else f"{seconds:g}"


def _summarise_links(dataset: Dataset) -> dict[str, str]:
    links, rows = dataset.links, dataset.history.rows
    linked = sort_unique(np.append(links.row_indices, links.columns))
    with_rows_count = np.count_nonzero(rows.lengths[linked])
    link_homophily = measure_homophily(dataset)
    return {
        "Links": f"{len(links.columns):,} among {len(linked):,} users",
        "Overlap": f"{with_rows_count:,} linked users have rows "
        f"({with_rows_count / np.count_nonzero(rows.lengths):.0%} "
        f"of all who do); {len(linked) - with_rows_count:,} are newcomers",
        "Shared items": f"{link_homophily.linked_items:.2f} per linked pair, against "
        f"{link_homophily.shuffled_items:.2f} when the same people are paired at random",
    }
