"""Strategies that maximise the number of members with an acceptable item in the list."""

import math
from abc import abstractmethod

import numpy as np
from pydantic import Field

from kithrec.compute.blocks import split_into_blocks
from kithrec.compute.kernel import Array, inner_kernel, kernel, to_readonly
from kithrec.compute.topk import argsort_top_k
from kithrec.models.request import Request
from kithrec.options import Options
from kithrec.strategies.base import Selection, Strategy
from kithrec.strategies.itemwise import (
    BLOCK_CELLS,
    select_next_column,
    split_row_blocks,
    sum_weighted_rows,
)

ACCEPTABLE_FRACTION = 0.1


def mark_proportional(scores: Array, seen: Array, fraction: float) -> Array:
    """Return a members-by-items mask of the items in each member's top `fraction` of `scores`.

    Cells where `seen` is true must hold the worst score, as for any strategy.
    """
    top_count = _round_up_count(fraction * scores.shape[1])
    acceptable = np.empty(scores.shape, bool)
    for rows in split_row_blocks(scores):
        thresholds = np.partition(scores[rows], -top_count, axis=1)[:, -top_count].copy()
        _mark_top_items(
            to_readonly(scores[rows]),
            to_readonly(seen[rows]),
            thresholds,
            top_count,
            acceptable[rows],
        )
    return acceptable


@kernel
def _mark_top_items(
    scores: Array, seen: Array, thresholds: Array, top_count: int, acceptable: Array
) -> None:
    """Mark `top_count` items per row: all above its threshold, then the first unseen ties."""
    for member in range(len(scores)):
        row = scores[member]
        row_mask = acceptable[member]
        threshold = thresholds[member]
        remaining_count = top_count
        for column in range(len(row)):
            row_mask[column] = row[column] > threshold
            remaining_count -= row[column] > threshold
        for column in range(len(row)):
            if row[column] == threshold and not seen[member, column]:
                row_mask[column], remaining_count = True, remaining_count - 1
                if remaining_count == 0:
                    break


def mark_envy_free(scores: Array, seen: Array, fraction: float) -> Array:
    """Return a members-by-items mask of the members in each item's top `fraction` of `scores`."""
    top_count = _round_up_count(fraction * len(scores))
    thresholds = scores.max(axis=0)
    for columns in split_into_blocks(
        len(thresholds) * (top_count > 1), 16 + BLOCK_CELLS // len(scores)
    ):
        item_scores = scores[:, columns].T.copy()
        item_scores.partition(-top_count, axis=1)
        thresholds[columns] = item_scores[:, -top_count]
    acceptable: Array = scores >= thresholds
    acceptable.put(np.flatnonzero(seen), False)
    return acceptable


def _round_up_count(top_count: float) -> int:
    return max(1, math.ceil(top_count - 1e-9))


class CoverageOptions(Options):
    m: int = Field(1, ge=1, description="Number of acceptable items that cover a member")
    delta: float = Field(
        ACCEPTABLE_FRACTION, gt=0, le=1, description="Top fraction of scores that is acceptable"
    )


class SpGreedyOptions(CoverageOptions):
    delta: float = Field(
        0.0003, gt=0, le=1, description="Top fraction of scores that is acceptable"
    )


class GreedyCoverage[CoverageOptionsT: CoverageOptions](Strategy[CoverageOptionsT]):
    """Greedily select the item that covers the most uncovered members (Serbos et al., 2017)."""

    depends_on_length = False

    @abstractmethod
    def mark_acceptable(self, scores: Array, seen: Array) -> Array:
        """Return a members-by-items mask of the items that each member accepts."""

    def select(self, scores: Array, seen: Array, request: Request, n: int) -> Selection:
        acceptable = self.mark_acceptable(scores, seen)
        mean_scores = sum_weighted_rows(scores, request.weights)
        gains, remaining_counts = np.zeros(len(mean_scores)), np.full(len(scores), self.options.m)
        selection = Selection(np.empty(n, np.int64), np.empty(n))
        _select_greedy_cover(
            acceptable,
            mean_scores,
            remaining_counts,
            gains,
            np.zeros(len(mean_scores), bool),
            *selection,
        )
        return selection


@kernel
def _select_greedy_cover(
    acceptable: Array,
    mean_scores: Array,
    remaining_counts: Array,
    gains: Array,
    is_selected: Array,
    columns: Array,
    selected_gains: Array,
) -> None:
    """Fill `columns` and `selected_gains` by greedy set cover.

    `remaining_counts` is the number of acceptable items that each member still requires. An item
    gains 1 / k for each accepting member who requires k more. With a gain of 1 for every k, a list
    could advance all members and cover none.
    """
    for member in range(len(remaining_counts)):
        _add_member_gain(acceptable[member], 1 / remaining_counts[member], gains)
    for rank in range(len(columns)):
        columns[rank] = selected = select_next_column(gains, mean_scores, is_selected)
        selected_gains[rank] = gains[selected]
        for member, remaining in enumerate(remaining_counts):
            if remaining > 0 and acceptable[member, selected]:
                remaining_counts[member] -= 1
                _add_member_gain(
                    acceptable[member],
                    (1 / (remaining - 1) if remaining > 1 else 0) - 1 / remaining,
                    gains,
                )


@inner_kernel
def _add_member_gain(acceptable: Array, gain: float, gains: Array) -> None:
    for column in range(len(gains)):
        gains[column] += gain if acceptable[column] else 0.0


class SpGreedy(GreedyCoverage[SpGreedyOptions]):
    """Proportionality. Each member accepts at least `m` items, since fewer could not cover them."""

    def mark_acceptable(self, scores: Array, seen: Array) -> Array:
        return mark_proportional(
            scores, seen, min(1, max(self.options.delta, self.options.m / scores.shape[1]))
        )


class EfGreedy(GreedyCoverage[CoverageOptions]):
    """Envy-freeness. It ignores relevance: an item that all members score 0 covers them all."""

    def mark_acceptable(self, scores: Array, seen: Array) -> Array:
        return mark_envy_free(scores, seen, self.options.delta)


class GfarOptions(Options):
    depth: int | None = Field(
        None, ge=2, description="Number of top items that may be relevant (K); N if unset"
    )


class Gfar(Strategy[GfarOptions]):
    """Maximise the expected number of members with a relevant item in the list.

    This is GFAR (Kaya, Bridge and Tintarev, 2020).
    """

    def select(self, scores: Array, seen: Array, request: Request, n: int) -> Selection:
        depth = max(2, min(self.options.depth or n, scores.shape[1]))
        top_columns = np.array(
            [argsort_top_k(row, depth - 1) for row in np.where(seen, -1, scores)]
        )
        probabilities = np.arange(depth - 1, 0, -1) / (depth * (depth - 1) / 2)
        probabilities = probabilities * ~np.take_along_axis(seen, top_columns, axis=1)
        miss_probabilities = np.ones(len(scores))
        mean_scores = sum_weighted_rows(scores, request.weights)
        columns: list[int] = []
        selected_gains, is_selected = [], np.zeros(len(mean_scores), bool)
        for _ in range(n):
            gains = np.bincount(
                top_columns.ravel(),
                (miss_probabilities[:, None] * probabilities).ravel(),
                len(mean_scores),
            )
            columns.append(select_next_column(gains, mean_scores, is_selected))
            selected_gains.append(gains[columns[-1]])
            miss_probabilities *= 1 - (probabilities * (top_columns == columns[-1])).sum(axis=1)
        return Selection(np.array(columns), np.array(selected_gains))
