"""Adam (Kingma and Ba, 2015), in place on one flat array of parameters."""

from typing import Any

import numpy as np

from kithrec.compute.kernel import Array, kernel


class Adam:
    def __init__(self, parameters: Array) -> None:
        self._parameters = parameters
        self._first_moment = np.zeros_like(parameters)
        self._second_moment = np.zeros_like(parameters)
        self._step_count = 0

    def step(self, gradient: Array, learning_rate: float) -> None:
        self._step_count += 1
        corrected_rate = (
            learning_rate * (1 - 0.999**self._step_count) ** 0.5 / (1 - 0.9**self._step_count)
        )
        _apply_adam_step(
            self._parameters,
            gradient,
            self._first_moment,
            self._second_moment,
            np.float32(corrected_rate),
        )


@kernel
def _apply_adam_step(
    parameters: Array,
    gradient: Array,
    first_moment: Array,
    second_moment: Array,
    learning_rate: Any,
) -> None:
    for k in range(len(parameters)):
        first_moment[k] += np.float32(0.1) * (gradient[k] - first_moment[k])
        # Adding 1e-20 keeps `second_moment` out of the denormal range, where arithmetic is slow.
        second_moment[k] += np.float32(0.001) * (
            gradient[k] * gradient[k] + np.float32(1e-20) - second_moment[k]
        )
        parameters[k] -= (
            learning_rate * first_moment[k] / (np.sqrt(second_moment[k]) + np.float32(1e-8))
        )
