"""Optimisers for the factor trainer's `Objective`."""

import numpy as np

from kithrec.compute.adam import Adam
from kithrec.compute.blocks import Workers, split_into_blocks
from kithrec.compute.kernel import Array
from kithrec.compute.simd import allocate_padded
from kithrec.errors import KithrecError
from kithrec.models.factor.trainer import BLOCK_VECTORS, Objective

CONVERGENCE_WINDOW = 5
MAX_HALVINGS = 50


def minimise_by_adam(
    objective: Objective,
    parameters: Array,
    learning_rate: float,
    max_steps: int,
    tolerance: float,
    workers: Workers,
) -> list[float]:
    """Run full-batch Adam on `parameters` in place, and return the loss at each step.

    Stop early when the relative range of the loss over `CONVERGENCE_WINDOW` steps is at most
    `tolerance`. Raise `KithrecError` if the loss diverges.
    """
    gradient = allocate_padded(*parameters.shape)
    block_optimisers = [
        (Adam(parameters[block].ravel()), gradient[block].ravel())
        for block in split_into_blocks(len(parameters), BLOCK_VECTORS)
    ]
    losses: list[float] = []
    for _ in workers.track_range(max_steps, "Fitting vectors"):
        losses.append(objective.compute_loss(parameters, gradient, workers))
        recent_losses = losses[-1 - CONVERGENCE_WINDOW :]
        loss_range = max(recent_losses) - min(recent_losses)
        if len(recent_losses) > CONVERGENCE_WINDOW and loss_range <= tolerance * abs(losses[-1]):
            return losses
        if not np.isfinite(losses[-1]):
            break
        workers.map_blocks(lambda pair: pair[0].step(pair[1], learning_rate), block_optimisers)
    if not objective.compute_loss(parameters, gradient, workers) <= 2 * losses[0] + 1:
        raise KithrecError(
            f"Training diverged at an effective learning rate of {learning_rate:g}. "
            "Decrease the option `learning_rate`."
        )
    return losses


def minimise_by_halving(
    objective: Objective, parameters: Array, max_steps: int, tolerance: float, workers: Workers
) -> list[float]:
    """Run gradient descent on `parameters` in place, and return the loss at each step.

    The line search is ListRank-MF's: double the step size, then halve it until the loss does not
    increase.
    """
    gradient, trial, trial_gradient = (allocate_padded(*parameters.shape) for _ in range(3))
    losses, step_size = [objective.compute_loss(parameters, gradient, workers)], 1.0
    for _ in workers.track_range(max_steps, "Fitting vectors"):
        step_size *= 2
        for _ in range(MAX_HALVINGS):
            np.multiply(gradient, np.float32(-step_size), out=trial)
            trial += parameters
            if (loss := objective.compute_loss(trial, trial_gradient, workers)) <= losses[-1]:
                break
            step_size /= 2
        else:
            break
        parameters[:] = trial
        gradient, trial_gradient = trial_gradient, gradient
        losses.append(loss)
        if losses[-2] - loss < tolerance * abs(loss):
            break
    return losses
