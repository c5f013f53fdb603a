"""Ranking metrics per user, fairness metrics per group, and metrics of whole sets of lists."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from kithrec.compute.csr import Csr, sort_unique
from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset
from kithrec.errors import KithrecError, format_examples
from kithrec.ingest.source_tables import has_shared_id
from kithrec.ingest.tabular.reader import read_table
from kithrec.io import schemas
from kithrec.io.grid import Source
from kithrec.io.table import ReadOptions
from kithrec.recommender.results import log_notes

#: Variety is estimated from at most this many evenly spaced lists.
MAX_VARIETY_LISTS = 1000


class GroundTruth:
    """Held-out items, indexed for scoring any number of lists.

    `answers` has the columns user, item and gain, and group if the lists are for groups.
    """

    def __init__(self, answers: pl.DataFrame) -> None:
        self.owner = "group" if "group" in answers.columns else "user"
        key_columns = list(dict.fromkeys([self.owner, "user"]))
        rows = answers.sort([*key_columns, "gain"], descending=[*[False] * len(key_columns), True])
        self._owner_items = rows.select(self.owner, "item")
        self._member_indices = (
            rows.select(pl.struct(key_columns).rle_id()).to_series().to_numpy().astype(int)
        )
        self._gains, self._answer_counts = (
            rows["gain"].to_numpy(),
            np.bincount(self._member_indices),
        )
        starts = self._answer_counts.cumsum() - self._answer_counts
        self._ideal_ranks = 1 + np.arange(len(rows)) - starts[self._member_indices]
        #: One row per user with held-out items, or per (group, user) pair.
        self.subjects = rows.select(key_columns)[starts]

    def find_ranks(self, lists: pl.DataFrame) -> Array:
        """Return each held-out item's rank in its owner's list, or infinity if it is absent."""
        matches = self._owner_items.join(
            lists, on=self._owner_items.columns, how="left", maintain_order="left"
        )
        return matches["rank"].cast(pl.Float64).fill_null(np.inf).to_numpy()

    def compute_hit_metrics(self, ranks: Array, cutoff: int) -> pl.DataFrame:
        """Return only HR and ARHR, in compact dtypes, for experiments with millions of rows."""
        first_ranks = self._find_first_hit_ranks(ranks, cutoff)
        return pl.DataFrame(
            {
                f"hr@{cutoff}": first_ranks <= cutoff,
                f"arhr@{cutoff}": (1 / first_ranks).astype(np.float32),
            }
        )

    def compute_metrics(self, ranks: Array, cutoff: int) -> pl.DataFrame:
        """Return the metrics at `cutoff` for each row of `subjects`, including those with no list.

        Columns are named as in `ndcg@10`.
        """
        hits = np.flatnonzero(ranks <= cutoff)
        hits = hits[np.lexsort((ranks[hits], self._member_indices[hits]))]
        members, rank, gain = self._member_indices[hits], ranks[hits], self._gains[hits]

        def sum_by_member(values: Array | None = None) -> Array:
            return np.bincount(members, values, len(self._answer_counts)).astype(np.float64)

        # For each hit: the index of its member's first hit, and ERR's probability of reaching it.
        first_hit_indices = members.searchsorted(members)
        stop_probabilities = gain / (self._gains.max() + 1)
        log_survival = np.append(0, np.log1p(-stop_probabilities).cumsum())[:-1]
        reach_probabilities = np.exp(log_survival - log_survival[first_hit_indices])
        cumulative_hits = 1 + np.arange(len(hits)) - first_hit_indices
        ideal_gains = self._gains / np.log2(self._ideal_ranks + 1) * (self._ideal_ranks <= cutoff)
        first_ranks = self._find_first_hit_ranks(ranks, cutoff)
        metrics = {
            "ndcg": sum_by_member(gain / np.log2(rank + 1))
            / np.bincount(self._member_indices, ideal_gains).clip(1e-12),
            "err": sum_by_member(stop_probabilities * reach_probabilities / rank),
            "recall": sum_by_member() / self._answer_counts,
            "precision": sum_by_member() / cutoff,
            "map": sum_by_member(cumulative_hits / rank) / np.minimum(self._answer_counts, cutoff),
            "mrr": 1 / first_ranks,
            "hr": (first_ranks <= cutoff).astype(np.float64),
            "arhr": 1 / first_ranks,
            "dfh": 1 / np.log2(first_ranks + 1),
        }
        table = pl.DataFrame({f"{name}@{cutoff}": values for name, values in metrics.items()})
        if self.owner == "user":
            return table
        return (
            table.with_columns(self.subjects["group"])
            .with_columns(_build_fairness_expressions(cutoff))
            .drop("group")
        )

    def _find_first_hit_ranks(self, ranks: Array, cutoff: int) -> Array:
        first_ranks = np.full(len(self._answer_counts), np.inf)
        hits = np.flatnonzero(ranks <= cutoff)
        np.minimum.at(first_ranks, self._member_indices[hits], ranks[hits])
        return first_ranks


def _build_fairness_expressions(cutoff: int) -> list[pl.Expr]:
    """Return expressions for the group-level metrics, broadcast to each member's row."""
    hit, recall = pl.col(f"hr@{cutoff}"), pl.col(f"recall@{cutoff}")
    metrics = {
        "everyone_served": hit.min(),
        "zrecall": 1 - hit.mean(),
        "jain_recall": (recall.mean() ** 2 / (recall**2).mean()).fill_nan(0),
    }
    for name in ("recall", "ndcg", "dfh"):
        values = pl.col(f"{name}@{cutoff}")
        metrics[f"min_{name}"] = values.min()
        metrics[f"minmax_{name}"] = (values.min() / values.max()).fill_nan(0)
    return [
        expression.over("group").alias(f"{name}@{cutoff}") for name, expression in metrics.items()
    ]


def compute_list_metrics(
    lists: pl.DataFrame, train: Dataset, cutoff: int
) -> dict[str, float | None]:
    """Return coverage, novelty and variety at `cutoff`. Column 0 of `lists` is the owner."""
    top_rows = lists.filter(pl.col("rank") <= cutoff)
    items = train.items.get_indices(top_rows["item"])  # Index -1 is the slot for unknown items.
    self_information = -np.log2((train.item_counts[items] + 1) / (train.user_count + 1))
    owners = top_rows.to_series(0).rank("dense").to_numpy().astype(np.int64) - 1
    return {
        f"coverage@{cutoff}": len(sort_unique(items[items >= 0])) / len(train.items),
        f"novelty@{cutoff}": float(self_information.mean()) if len(items) else None,
        f"variety@{cutoff}": _compute_variety(owners, items % train.item_slots, train),
    }


def _compute_variety(owners: Array, items: Array, train: Dataset) -> float | None:
    """Return 1 minus the mean cosine between the user vectors of two items in one list."""
    step = 1 + owners.max(initial=0) // MAX_VARIETY_LISTS
    owners, items = owners[owners % step == 0] // step, items[owners % step == 0]
    lengths = np.bincount(owners)
    if not (lengths > 1).any():
        return None
    counts, rows = train.item_counts, train.history.rows
    item_vectors = rows.replace_values(counts[rows.columns] ** -0.5).to_scipy(train.item_slots).T
    # The squared norm of a sum of n unit vectors is n plus the cosines of all ordered pairs.
    sums = Csr.from_pairs(len(lengths), owners, items).to_scipy(train.item_slots) @ item_vectors
    cosines = sums.multiply(sums).sum(axis=1) - np.bincount(owners, counts[items] > 0)
    return float(1 - (cosines[lengths > 1] / (lengths * (lengths - 1))[lengths > 1]).mean())


def read_lists(source: Source, owner: str, read_options: ReadOptions | None = None) -> pl.DataFrame:
    """Read ranked lists as (`owner`, item, rank). A duplicate item keeps its lowest rank."""
    table = read_table(source, schemas.LISTS, read_options)
    if owner not in table.rows.columns:
        raise KithrecError(
            f"{table.name} has no {owner} column, but the answers are keyed by {owner}."
        )
    rank = table.rows["rank"]
    is_invalid = (rank.is_null() | (rank < 1) | (rank != rank.round())).fill_null(True)
    table.reject_rows(is_invalid, rank, "the rank is not a whole number from 1 up", skip=False)
    table.rows = table.rows.sort("rank", "line")
    table.drop_rows(~pl.struct(owner, "item").is_first_distinct(), "repeat(s) of an item in a list")
    is_duplicate_rank = table.rows.select(~pl.struct(owner, "rank").is_first_distinct()).to_series()
    table.reject_rows(
        is_duplicate_rank, table.rows["rank"], "two items of one list have this rank", skip=False
    )
    log_notes(note for note in table.notes if "set aside" in note)
    return table.rows.select(owner, "item", pl.col("rank").cast(pl.Int64))


def score_lists(lists: Source, answers: Source, cutoffs: Sequence[int] = (10,)) -> dict[str, float]:
    """Compute the mean ranking metrics of lists from any system.

    Args:
        lists: A path or frame with the columns `user` (or `group`), `item` and `rank`.
        answers: A path or frame of held-out items, with the columns `user` and `item`, and
            optionally `group` and `gain`. The default gain is 1. A duplicate row counts once.
        cutoffs: The list lengths at which to compute the metrics.

    Returns:
        The mean of each metric, under a key such as `ndcg@10`.

    Raises:
        KithrecError: If a table cannot be read, a rank is invalid, or `lists` and `answers` have no
            user or group id in common.
    """
    table = read_table(answers, schemas.ANSWERS)
    log_notes(table.notes)
    key_columns = [name for name in ("group", "user") if name in table.rows.columns]
    gain = pl.col("gain").fill_null(1).max() if "gain" in table.rows.columns else pl.lit(1.0)
    answers = table.rows.group_by(*key_columns, "item", maintain_order=True).agg(gain=gain)
    lists = read_lists(lists, key_columns[0])
    for column_name in (key_columns[0], "item"):
        if answers.is_empty() or (
            lists.height and not has_shared_id(lists[column_name], answers[column_name])
        ):
            message = (
                f"The lists and the answers share no {column_name} id: the lists have "
                f"{format_examples(lists[column_name].unique().sort())}, "
                f"against {format_examples(answers[column_name].unique().sort())}."
            )
            if column_name != "item":
                raise KithrecError(message)
            log_notes([message])
    ground_truth = GroundTruth(answers)
    ranks = ground_truth.find_ranks(lists)
    members = ground_truth.subjects.hstack(
        [
            column
            for cutoff in dict.fromkeys(cutoffs)
            for column in ground_truth.compute_metrics(ranks, cutoff)
        ]
    )
    if ground_truth.owner == "group":
        members = members.drop("user").group_by("group").mean()
    return dict(members.select(pl.col("^.*@.*$").mean()).row(0, named=True))
