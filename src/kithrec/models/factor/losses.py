"""Losses for the factor trainer. Each `Csr` row is one list, and its values are the targets."""

from dataclasses import dataclass

import numpy as np

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array, kernel


def apply_sigmoid(scores: Array) -> Array:
    probabilities: Array = 1 / (1 + np.exp(-scores))
    return probabilities


def apply_row_softmax(rows: Csr) -> Csr:
    """Return the softmax of each row's values, which must be small enough for `exp`."""
    return rows.replace_values(np.exp(rows.values)).normalise_rows()


@dataclass(frozen=True)
class CrossEntropy:
    """-sum t log softmax(score) within each row. A row's weight is the sum of its targets t."""

    #: Whether to apply the sigmoid to the scores before the softmax.
    applies_sigmoid: bool

    def __call__(self, rows: Csr, scores: Array) -> tuple[float, Array]:
        if self.applies_sigmoid:
            scores = apply_sigmoid(scores)
        else:
            _subtract_row_maxima(rows.starts, scores)
        gradient = np.exp(scores)
        loss = _accumulate_cross_entropy(rows, scores, gradient)
        return loss, gradient * scores * (1 - scores) if self.applies_sigmoid else gradient


@dataclass(frozen=True)
class SquaredError:
    """weight / 2 * sum (sigmoid(score) - t)^2 over the targets t."""

    weight: float = 1

    def __call__(self, rows: Csr, scores: Array) -> tuple[float, Array]:
        predicted = apply_sigmoid(scores)
        residuals = predicted - rows.values
        gradient = residuals * predicted * (1 - predicted)
        return self.weight / 2 * float(residuals @ residuals), self.weight * gradient


def compute_plackett_luce_loss(rows: Csr, scores: Array) -> tuple[float, Array]:
    """Return -log P(the order of each row) and its gradient with respect to `scores`.

    Each row must be sorted by ascending target. Tied entries share a denominator.
    """
    _subtract_row_maxima(rows.starts, scores)
    gradient = np.exp(np.maximum(scores, -60))
    log_denominators = _accumulate_plackett_luce(rows, gradient, np.empty(len(scores)))
    return log_denominators - scores.sum(dtype=np.float64), gradient


@kernel
def _accumulate_plackett_luce(rows: Csr, exponentials: Array, denominators: Array) -> float:
    """Return the sum of the log denominators, and overwrite `exponentials` with the gradient."""
    log_sum = 0.0
    for row in range(len(rows.starts) - 1):
        start, stop = rows.starts[row], rows.starts[row + 1]
        prefix_sum, tie_start = 0.0, start
        for entry in range(start, stop):
            prefix_sum += exponentials[entry]
            denominators[entry] = 0
            if entry + 1 == stop or rows.values[entry + 1] != rows.values[entry]:
                log_sum += (entry + 1 - tie_start) * np.log(prefix_sum)
                denominators[entry], tie_start = (entry + 1 - tie_start) / prefix_sum, entry + 1
        inverse_sum = 0.0
        for entry in range(stop - 1, start - 1, -1):
            inverse_sum += denominators[entry]
            exponentials[entry] = exponentials[entry] * inverse_sum - 1
    return log_sum


@kernel
def _subtract_row_maxima(starts: Array, scores: Array) -> None:
    for row in range(len(starts) - 1):
        row_scores, max_score = scores[starts[row] : starts[row + 1]], np.float32(-np.inf)
        for k in range(len(row_scores)):
            max_score = max(max_score, row_scores[k])
        for k in range(len(row_scores)):
            row_scores[k] -= max_score


@kernel
def _accumulate_cross_entropy(rows: Csr, scores: Array, exponentials: Array) -> float:
    """Return the cross-entropy, and overwrite `exponentials` with its gradient."""
    loss = 0.0
    for row in range(len(rows.starts) - 1):
        start, stop = rows.starts[row], rows.starts[row + 1]
        if start == stop:
            continue
        targets = rows.values[start:stop]
        row_scores = scores[start:stop]
        row_gradient = exponentials[start:stop]
        target_sum, normaliser, target_dot_scores = np.float32(0), np.float32(0), np.float32(0)
        for k in range(len(targets)):
            target_sum += targets[k]
            normaliser += row_gradient[k]
            target_dot_scores += targets[k] * row_scores[k]
        loss += target_sum * np.log(normaliser) - target_dot_scores
        for k in range(len(targets)):
            row_gradient[k] = row_gradient[k] * (target_sum / normaliser) - targets[k]
    return loss
