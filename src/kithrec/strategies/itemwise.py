"""Strategies that aggregate each item's scores independently and select the top n."""

import numpy as np

from kithrec.compute.blocks import split_into_blocks
from kithrec.compute.kernel import Array, kernel, to_readonly
from kithrec.models.request import Request
from kithrec.options import Options
from kithrec.strategies.base import Selection, Strategy

#: Number of scores that one pass copies at a time, chosen to fit in the CPU cache.
BLOCK_CELLS = 1 << 17


def select_top_columns(values: Array, tie_breakers: Array, n: int) -> Selection:
    """Select the `n` highest `values`. Ties go to the higher tie-breaker, then the lower column."""
    rounded = values.astype(np.float64).round(12)
    candidates = np.flatnonzero(rounded >= np.partition(rounded, -n)[-n])
    columns = candidates[np.lexsort((-tie_breakers[candidates], -rounded[candidates]))[:n]]
    return Selection(columns, values[columns])


@kernel
def select_next_column(gains: Array, tie_breakers: Array, is_selected: Array) -> int:
    """Return the unselected column with the highest gain, and mark it in `is_selected`.

    Ties are broken as in `select_top_columns`.
    """
    best_column, best_gain = 0, -np.inf
    for column in range(len(gains)):
        gain = np.rint(np.float64(gains[column]) * 1e12)
        if gain >= best_gain and not is_selected[column]:  # noqa: SIM102
            if gain > best_gain or tie_breakers[column] > tie_breakers[best_column]:
                best_column, best_gain = column, gain
    is_selected[best_column] = True
    return best_column


def split_row_blocks(scores: Array) -> list[slice]:
    """Split the rows of `scores` into slices of about `BLOCK_CELLS` cells."""
    return split_into_blocks(len(scores), 1 + BLOCK_CELLS // max(1, scores.shape[1]))


def sum_weighted_rows(scores: Array, weights: Array) -> Array:
    """Return `weights @ scores`, summing all columns in one order in float64 to preserve ties."""
    sums = np.zeros(scores.shape[1])
    _add_weighted_rows(to_readonly(scores, np.float32), to_readonly(weights, np.float64), sums)
    return sums


def compute_mean_log(probabilities: Array, seen: Array, weights: Array) -> Array:
    """Return each column's weighted mean log probability over the members who have not seen it.

    This is the log of the geometric mean; the product itself would underflow.
    """
    sums, weight_sums = np.zeros((2, probabilities.shape[1]))
    seen, weights = to_readonly(seen).view(np.uint8), to_readonly(weights, np.float64)
    for rows in split_row_blocks(probabilities):
        _add_votes(np.log(probabilities[rows]), seen[rows], weights[rows], sums, weight_sums)
    return np.where(weight_sums > 0, sums / np.maximum(weight_sums, 1e-300), -100)


@kernel
def _add_weighted_rows(scores: Array, weights: Array, sums: Array) -> None:
    for member in range(len(scores)):
        row, weight = scores[member], weights[member]
        for column in range(len(sums)):
            sums[column] += weight * row[column]


@kernel
def _add_votes(values: Array, seen: Array, weights: Array, sums: Array, weight_sums: Array) -> None:
    for member in range(len(values)):
        row, abstains, weight = values[member], seen[member], weights[member]
        for column in range(len(sums)):
            vote_weight = 0.0 if abstains[column] else weight
            sums[column] += vote_weight * row[column]
            weight_sums[column] += vote_weight


class Average(Strategy[Options]):
    """Rank by the members' weighted mean score. A member who abstains contributes 0."""

    depends_on_length = False
    takes_weights = True

    def select(self, scores: Array, seen: Array, request: Request, n: int) -> Selection:
        mean_scores = sum_weighted_rows(scores, request.weights)
        return select_top_columns(mean_scores, mean_scores, n)


class LeastMisery(Strategy[Options]):
    """Rank by the minimum score of the members who do not abstain."""

    depends_on_length = False

    def select(self, scores: Array, seen: Array, request: Request, n: int) -> Selection:
        min_scores = np.ones(scores.shape[1], np.float32)
        for rows in split_row_blocks(scores):
            np.minimum(min_scores, np.maximum(scores[rows], seen[rows]).min(axis=0), out=min_scores)
        return select_top_columns(min_scores, sum_weighted_rows(scores, request.weights), n)


class Borda(Strategy[Options]):
    """Rank by Borda count: 1 point per item that a member scores lower, and 0.5 per tie."""

    depends_on_length = False
    takes_weights = True

    def select(self, scores: Array, seen: Array, request: Request, n: int) -> Selection:
        totals = np.zeros(scores.shape[1])
        for row, abstains, weight in zip(scores, seen, request.weights, strict=True):
            _, value_indices, counts = np.unique(
                row[~abstains], return_inverse=True, return_counts=True
            )
            points = counts.cumsum() - (counts + 1) / 2
            totals[~abstains] += len(scores) * weight * points[value_indices]
        return select_top_columns(totals.round(6), sum_weighted_rows(scores, request.weights), n)


class Product(Strategy[Options]):
    """Rank by the product of the members' probabilities, and report their geometric mean."""

    depends_on_length = False
    needs = "probability"
    takes_weights = True

    def select(self, scores: Array, seen: Array, request: Request, n: int) -> Selection:
        mean_logs = compute_mean_log(scores, seen, request.weights)
        columns, selected_logs = select_top_columns(mean_logs, mean_logs, n)
        return Selection(columns, np.exp(selected_logs))
