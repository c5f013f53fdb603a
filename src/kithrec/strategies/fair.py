"""The default strategy: each rank takes the item with the highest gain in total satisfaction."""

import numpy as np

from kithrec.compute.kernel import Array
from kithrec.models.request import Request
from kithrec.options import Options
from kithrec.strategies.base import Selection, Strategy
from kithrec.strategies.normalisation import compute_relative_scores

#: The satisfaction that a member gets from their top-scored item alone.
TOP_ITEM_SATISFACTION = 0.5
#: Lower bound of the factor by which earlier picks reduce a member's weight.
MIN_CARRY_OVER_FACTOR = 0.1


class Fair(Strategy[Options]):
    """Greedily maximise the weighted sum of the members' satisfaction.

    The objective is monotone and submodular, so every prefix of the list achieves at least 1 - 1/e
    of the optimum for its length.
    """

    depends_on_length = False
    needs = "probability"
    takes_weights = True

    def select(self, scores: Array, seen: Array, request: Request, n: int) -> Selection:
        utilities = TOP_ITEM_SATISFACTION * compute_relative_scores(scores, seen)
        weights = compute_carry_over_weights(request, MIN_CARRY_OVER_FACTOR)
        columns, gains = np.empty(n, np.int64), np.empty(n)
        for rank in range(n):
            # Rescale `weights`, which would underflow float32 on a long list.
            scale = max(weights.max(), 1e-300)
            marginal_gains = np.einsum("u,ui->i", (weights / scale).astype(np.float32), utilities)
            marginal_gains[columns[:rank]] = -1
            columns[rank] = marginal_gains.argmax()
            gains[rank] = marginal_gains[columns[rank]] * scale
            weights *= 1 - utilities[:, columns[rank]]
        return Selection(columns, gains)


def compute_carry_over_weights(request: Request, min_factor: float) -> Array:
    """Return the member weights, reduced by each member's satisfaction with earlier picks.

    Each weight is multiplied by a factor from `min_factor` to 1.
    """
    weights = request.weights.astype(np.float64)
    if request.earlier_scores is not None:
        log_unsatisfied = np.log1p(-TOP_ITEM_SATISFACTION * request.earlier_scores).sum(axis=1)
        weights *= np.maximum(np.exp(log_unsatisfied - log_unsatisfied.max()), min_factor)
    return weights


def compute_satisfaction(relative_scores: Array) -> Array:
    """Return each member's satisfaction in [0, 1] from `relative_scores` (members by listed items).

    A list that holds only a member's top item gives them `TOP_ITEM_SATISFACTION`.
    """
    utilities = TOP_ITEM_SATISFACTION * relative_scores.astype(np.float64)
    member_satisfaction: Array = 1 - (1 - utilities).prod(axis=1)
    return member_satisfaction
