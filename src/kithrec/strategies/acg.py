"""PFGR's activeness-based coalition ranking (equations 13 to 18)."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from kithrec.compute.kernel import Array, inner_kernel, kernel, to_readonly
from kithrec.compute.topk import argsort_top_k
from kithrec.models.request import Request
from kithrec.options import Options
from kithrec.strategies.base import Selection, Strategy
from kithrec.strategies.itemwise import compute_mean_log


class AcgOptions(Options):
    active_share: float = Field(
        0.2, ge=0, le=1, description="Fraction of members in the active coalition"
    )
    pool: int = Field(
        5, ge=1, description="Size of the re-ranked candidate pool, as a multiple of N"
    )


class Acg(Strategy[AcgOptions]):
    """Merge two rankings of a candidate pool: the active members' and the other members'."""

    needs = "probability"

    def select(self, scores: Array, seen: Array, request: Request, n: int) -> Selection:
        return self.select_each(scores, seen, request, [n])[0]

    def select_each(
        self, scores: Array, seen: Array, request: Request, lengths: Sequence[int]
    ) -> list[Selection]:
        group_scores = compute_mean_log(scores, seen, request.weights)
        pool = argsort_top_k(group_scores, self.options.pool * max(lengths))
        if len(scores) == 1:
            return [Selection(pool[:n], 1 / np.arange(1.0, n + 1)) for n in lengths]
        activeness = request.compute_activeness()
        member_order = argsort_top_k(activeness, len(scores))
        active_count = min(max(1, round(self.options.active_share * len(scores))), len(scores) - 1)
        pool_arrays = to_readonly(scores.take(pool, axis=1)), to_readonly(seen.take(pool, axis=1))
        selections = []
        for n in lengths:
            workspace = np.zeros((4, min(len(pool), self.options.pool * n)))
            values = np.empty(workspace.shape[1], np.float32)
            _merge_coalition_ranks(
                *pool_arrays, activeness, member_order, active_count, workspace, values
            )
            # `pool` is sorted by group score, so the stable sort breaks ties by that score.
            order = workspace[0].round(12).argsort(kind="stable")[:n]
            selections.append(Selection(pool[order], 1 / workspace[0, order]))
        return selections


@kernel
def _merge_coalition_ranks(
    scores: Array,
    seen: Array,
    activeness: Array,
    member_order: Array,
    active_count: int,
    workspace: Array,
    values: Array,
) -> None:
    """Write each item's merged rank to `workspace[0]`.

    `workspace` has four rows and must be zero on entry. `member_order` lists the members by
    descending `activeness`; its first `active_count` entries are the active coalition.
    """
    merged_ranks = workspace[0]
    item_ranks = workspace[1]
    sums = workspace[2]
    voter_counts = workspace[3]
    min_active = activeness[member_order[active_count - 1]]
    min_inactive = activeness[member_order[-1]]
    active_weight = min_active / (min_active + min_inactive) if min_active > 0 else 0.5
    for member_rank, member in enumerate(member_order):
        for item in range(len(values)):
            values[item] = -np.inf if seen[member, item] else scores[member, item]
        if member_rank >= active_count:
            _compute_scaled_ranks(values, item_ranks)
        member_weight = np.exp(activeness[member])
        for item in range(len(values)):
            if not seen[member, item]:
                # The mean rank of the inactive members minimises equation 17 exactly.
                sums[item] += (
                    member_weight * values[item]
                    if member_rank < active_count
                    else -item_ranks[item]
                )
                voter_counts[item] += 1
        if member_rank == active_count - 1:
            _rank_by_coalition_mean(sums, voter_counts, values, merged_ranks)
    _rank_by_coalition_mean(sums, voter_counts, values, item_ranks)
    for item in range(len(merged_ranks)):
        # If a whole coalition abstains (rank 0), use the other coalition's rank.
        if merged_ranks[item] > 0 and item_ranks[item] > 0:
            merged_ranks[item] = (
                active_weight * merged_ranks[item] + (1 - active_weight) * item_ranks[item]
            )
        else:
            merged_ranks[item] += item_ranks[item]


@inner_kernel
def _rank_by_coalition_mean(
    sums: Array, voter_counts: Array, means: Array, item_ranks: Array
) -> None:
    """Write the ranks of `sums / voter_counts` to `item_ranks`, and zero both inputs for reuse."""
    for item in range(len(means)):
        # `means` is float32, so that equal mean ranks tie in any summation order.
        means[item] = sums[item] / voter_counts[item] if voter_counts[item] else -np.inf
        sums[item] = voter_counts[item] = 0
    _compute_scaled_ranks(means, item_ranks)


@inner_kernel
def _compute_scaled_ranks(values: Array, ranks: Array) -> None:
    """Write the ranks of `values` to `ranks`, scaled to span the whole pool.

    The scaling keeps the ranks of a member with many seen items comparable with the others'. A
    value of -inf is an abstention and gets rank 0. Ties go to the lower index.
    """
    ranked_count = 0
    for item in range(len(values)):
        value, higher_count, equal_count = values[item], np.int32(0), np.int32(0)
        for other_item in range(len(values)):
            higher_count = np.int32(higher_count + (values[other_item] > value))
            equal_count = np.int32(equal_count + (values[other_item] == value))
        for other_item in range(item if equal_count > 1 else 0):
            higher_count = np.int32(higher_count + (values[other_item] == value))
        ranks[item] = higher_count + 1 if value > -np.inf else 0
        ranked_count += value > -np.inf
    for item in range(len(values)):
        ranks[item] *= (len(values) + 1) / (ranked_count + 1)
