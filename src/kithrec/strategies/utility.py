"""Greedy strategies that balance the members' cumulative utilities."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from kithrec.compute.kernel import Array, inner_kernel, kernel, to_readonly
from kithrec.models.request import Request
from kithrec.options import Options
from kithrec.strategies.base import Selection, Strategy
from kithrec.strategies.itemwise import select_next_column, split_row_blocks, sum_weighted_rows

#: An item is pruned only if its bound is lower by more than this, which exceeds tie rounding.
PRUNING_TOLERANCE = 1e-9
#: Scanning one member's row costs about as much as reading this fraction of the columns.
MAX_UNPRUNED_FRACTION = 0.01


class GreedyLmOptions(Options):
    utility_weight: float = Field(
        0.5, ge=0, le=1, description="Weight of mean utility against fairness"
    )


class GreedyVarOptions(GreedyLmOptions):
    utility_weight: float = Field(
        0.8, ge=0, le=1, description="Weight of mean utility against fairness"
    )


class _SearchState(NamedTuple):
    """State of the greedy search. An item adds `scores * scale` to each member's utility."""

    scores: Array
    scale: Array
    #: Per item: the mean and standard deviation of its utility gains, and its objective value.
    mean_gains: Array
    gain_deviations: Array
    values: Array
    is_selected: Array
    #: Each member's cumulative utility, and the member indices in ascending order of it.
    utilities: Array
    member_order: Array


class BalancedGreedy[GreedyOptionsT: GreedyLmOptions](Strategy[GreedyOptionsT]):
    """Maximise a weighted sum of mean utility and fairness (Lin Xiao et al., 2017).

    A member's utility is their total score for the list, divided by that of their own top n.
    """

    uses_variance: ClassVar[bool]

    def select(self, scores: Array, seen: Array, request: Request, n: int) -> Selection:
        return self.select_each(scores, seen, request, [n])[0]

    def select_each(
        self, scores: Array, seen: Array, request: Request, lengths: Sequence[int]
    ) -> list[Selection]:
        scores, max_length, (member_count, item_count) = (
            to_readonly(scores),
            max(lengths),
            scores.shape,
        )
        top_scores = [
            np.partition(scores[rows], -max_length)[:, -max_length:].copy()
            for rows in split_row_blocks(scores)
        ]
        ideal_totals = np.sort(np.vstack(top_scores))[:, ::-1].cumsum(axis=1, dtype=np.float64)
        scales = np.divide(
            1, ideal_totals.T, out=np.zeros((max_length, member_count)), where=ideal_totals.T > 0
        )
        mean_scores, selections = sum_weighted_rows(scores, request.weights), []
        for n in lengths:
            gains, deviations, values = np.zeros((3, item_count))
            item_arrays = gains, deviations, values, np.zeros(item_count, bool)
            member_arrays = np.zeros(member_count), np.arange(member_count)
            state = _SearchState(scores, scales[n - 1], *item_arrays, *member_arrays)
            selections.append(Selection(np.empty(n, np.int64), np.empty(n)))
            _select_balanced(
                state, self.options.utility_weight, self.uses_variance, mean_scores, *selections[-1]
            )
        return selections


class GreedyLm(BalancedGreedy[GreedyLmOptions]):
    """Fairness is the minimum utility. An item adds no utility for a member who abstains."""

    uses_variance = False


class GreedyVar(BalancedGreedy[GreedyVarOptions]):
    """Fairness is 1 minus the variance of the utilities."""

    uses_variance = True


class EpFuzzDa(Strategy[Options]):
    """Cap each member's gain from an item at their proportional share (Malecek and Peska, 2021)."""

    takes_weights = True

    def select(self, scores: Array, seen: Array, request: Request, n: int) -> Selection:
        score_sums = sum_weighted_rows(scores, np.ones(len(scores)))
        utilities = np.zeros(len(scores))
        columns = np.empty(n, np.int64)
        selected_scores = np.empty(n)
        is_selected = np.zeros(len(score_sums), bool)
        for rank in range(n):
            gains = np.zeros(len(score_sums))
            _add_capped_gains(
                scores, request.weights, utilities, score_sums + utilities.sum(), gains
            )
            columns[rank] = selected = select_next_column(gains, score_sums, is_selected)
            selected_scores[rank] = gains[selected]
            utilities += scores[:, selected]
        return Selection(columns, selected_scores)


@kernel
def _select_balanced(
    state: _SearchState,
    utility_weight: float,
    uses_variance: bool,
    mean_scores: Array,
    columns: Array,
    selected_scores: Array,
) -> None:
    """Fill `columns` and `selected_scores` greedily.

    An upper bound on the objective prunes most items, so that few need a pass over all members.
    """
    mean_gains = state.mean_gains
    gain_deviations = state.gain_deviations
    values = state.values
    utilities = state.utilities
    _compute_gain_moments(state)
    for rank in range(len(columns)):
        mean_utility = utilities.sum() / len(utilities)
        deviation, min_member = _compute_deviation(utilities, mean_utility), state.member_order[0]
        row = state.scores[min_member]
        member_utility = utilities[min_member]
        member_scale = state.scale[min_member]
        for item in range(len(values)):
            fairness_bound = (
                1 - (deviation - gain_deviations[item]) ** 2
                if uses_variance
                else member_utility + member_scale * row[item]
            )
            bound = (
                utility_weight * (mean_utility + mean_gains[item])
                + (1 - utility_weight) * fairness_bound
            )
            values[item] = -np.inf if state.is_selected[item] else bound
        best_value = _compute_objective(
            state, utility_weight, uses_variance, mean_utility, int(values.argmax())
        )
        if not uses_variance:
            best_value = _tighten_bounds(state, utility_weight, mean_utility, best_value)
        for item in range(len(values)):
            if values[item] > best_value - PRUNING_TOLERANCE:
                values[item] = _compute_objective(
                    state, utility_weight, uses_variance, mean_utility, item
                )
                best_value = max(best_value, values[item])
        columns[rank] = selected = select_next_column(values, mean_scores, state.is_selected)
        selected_scores[rank] = values[selected]
        _add_item_utility(state, selected)


@inner_kernel
def _tighten_bounds(
    state: _SearchState, utility_weight: float, mean_utility: float, best_value: float
) -> float:
    """Lower the bounds in `state.values`, and return the best exact objective found.

    Any member's utility is an upper bound on the minimum. Members are applied in ascending order of
    utility until few items can exceed `best_value`.
    """
    mean_gains, values = state.mean_gains, state.values
    for step, member in enumerate(state.member_order[1:], 1):
        # At each power of two, evaluate the item with the highest bound exactly.
        if step & (step - 1) == 0:
            top_item = int(values.argmax())
            exact_value = _compute_objective(state, utility_weight, False, mean_utility, top_item)
            best_value = max(best_value, exact_value)
        row = state.scores[member]
        member_utility = state.utilities[member]
        member_scale = state.scale[member]
        unpruned_count = 0
        for item in range(len(values)):
            mean_term = utility_weight * (mean_utility + mean_gains[item])
            bound = mean_term + (1 - utility_weight) * (member_utility + member_scale * row[item])
            values[item] = bound if bound < values[item] else values[item]
            unpruned_count += values[item] > best_value - PRUNING_TOLERANCE
        if unpruned_count <= MAX_UNPRUNED_FRACTION * len(values) + 1:
            break
    return best_value


@inner_kernel
def _compute_objective(
    state: _SearchState, utility_weight: float, uses_variance: bool, mean_utility: float, item: int
) -> float:
    new_mean = mean_utility + state.mean_gains[item]
    fairness = (
        1 - _compute_variance(state, item, new_mean)
        if uses_variance
        else _compute_min_utility(state, item)
    )
    return float(utility_weight * new_mean + (1 - utility_weight) * fairness)


@inner_kernel
def _compute_gain_moments(state: _SearchState) -> None:
    mean_gains = state.mean_gains
    gain_deviations = state.gain_deviations
    member_count = len(state.utilities)
    for member in range(member_count):
        row, member_scale = state.scores[member], state.scale[member]
        for item in range(len(mean_gains)):
            utility = member_scale * row[item]
            mean_gains[item] += utility
            gain_deviations[item] += utility * utility
    for item in range(len(mean_gains)):
        mean_gains[item] /= member_count
        gain_deviations[item] = np.sqrt(
            max(gain_deviations[item] / member_count - mean_gains[item] ** 2, 0)
        )


@inner_kernel
def _compute_deviation(values: Array, mean: float) -> float:
    squared_sum = 0.0
    for value in values:
        squared_sum += (value - mean) ** 2
    return float(np.sqrt(squared_sum / len(values)))


@inner_kernel
def _compute_variance(state: _SearchState, item: int, mean: float) -> float:
    squared_sum = 0.0
    for member, utility in enumerate(state.utilities):
        squared_sum += (utility + state.scale[member] * state.scores[member, item] - mean) ** 2
    return squared_sum / len(state.utilities)


@inner_kernel
def _compute_min_utility(state: _SearchState, item: int) -> float:
    min_utility = np.inf
    for member in state.member_order:
        # The remaining members have at least this utility, so none can be the minimum.
        if state.utilities[member] >= min_utility:
            break
        min_utility = min(
            min_utility, state.utilities[member] + state.scale[member] * state.scores[member, item]
        )
    return min_utility


@inner_kernel
def _add_item_utility(state: _SearchState, item: int) -> None:
    """Add `item` to each member's utility, and re-sort `state.member_order` by insertion."""
    utilities, order = state.utilities, state.member_order
    for member in range(len(utilities)):
        utilities[member] += state.scale[member] * state.scores[member, item]
    for end in range(1, len(order)):
        member, index = order[end], end
        while index > 0 and utilities[order[index - 1]] > utilities[member]:
            order[index], index = order[index - 1], index - 1
        order[index] = member


@kernel
def _add_capped_gains(
    scores: Array, weights: Array, utilities: Array, totals: Array, gains: Array
) -> None:
    for member in range(len(utilities)):
        row, weight, member_utility = scores[member], weights[member], utilities[member]
        for item in range(len(gains)):
            deficit = weight * totals[item] - member_utility
            deficit = deficit if deficit > 0 else 0.0
            gains[item] += row[item] if row[item] < deficit else deficit
