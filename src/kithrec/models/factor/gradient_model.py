"""Base class of the models that minimise an `Objective` by gradient descent."""

from abc import abstractmethod
from typing import Literal, Self

import numpy as np
from pydantic import Field

from kithrec.compute.blocks import Workers
from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset
from kithrec.data.merge import IndexMaps
from kithrec.models.factor.optimisers import minimise_by_adam, minimise_by_halving
from kithrec.models.factor.rating_vectors import RatingVectorModel
from kithrec.models.factor.trainer import Objective
from kithrec.models.layout import Floats, Layout, State
from kithrec.options import Options


class GradientOptions(Options):
    factors: int = Field(10, ge=1, le=4096, description="Number of latent factors (d)")
    optimiser: Literal["adam", "halving"] = Field(
        "adam", description="Full-batch Adam, or ListRank-MF's backtracking line search"
    )
    learning_rate: float = Field(0.05, gt=0, description="Learning rate of Adam")
    steps: int = Field(100, ge=1, description="Maximum number of optimiser steps")
    tolerance: float = Field(1e-5, ge=0, description="Relative change in loss at which to stop")


class GradientModel[GradientOptionsT: GradientOptions](RatingVectorModel[GradientOptionsT]):
    @abstractmethod
    def build_objective(self, workers: Workers) -> Objective:
        """Return the training objective for `self.data`."""

    @property
    def width(self) -> int:
        return self.options.factors

    @property
    def score_range(self) -> float:
        return 4.0

    def layout(self) -> Layout:
        """Also store U ("own") and Z ("trusted"), from which an update warm-starts."""
        user_count, factors = self.data.user_count, self.options.factors
        return {
            **super().layout(),
            "own": Floats((user_count, factors)),
            "trusted": Floats((None, factors)),
        }

    def estimate_memory(self) -> float:
        """Add the entries in row and column order, and the four parameter-sized arrays of Adam."""
        data = self.data
        entry_count = data.row_count + len(data.links.columns)
        vector_count = 2 * data.user_count + data.item_slots
        return super().estimate_memory() + 50 * entry_count + 16 * vector_count * self.width

    def learn(self, workers: Workers) -> State:
        objective = self.build_objective(workers)
        parameters = objective.initialise_parameters(np.random.default_rng(self.seed))
        return self._fit_parameters(objective, parameters, 1, workers)

    def relearn(self, previous: Self, maps: IndexMaps, workers: Workers) -> State:
        return self._fit_warm_start(self.build_objective(workers), previous, maps, workers)

    def _fit_warm_start(
        self, objective: Objective, previous: Self, maps: IndexMaps, workers: Workers
    ) -> State:
        parameters = objective.initialise_parameters(np.random.default_rng(self.seed))
        state_maps = ("own", maps.users), ("items", maps.items), ("trusted", maps.users)
        blocks = objective.split_parameters(parameters)
        for block, (name, index_map) in zip(blocks, state_maps, strict=True):
            vectors = previous.state[name]
            if len(block) and len(vectors) == len(index_map.new_index):
                block[index_map.new_index, : vectors.shape[1]] = vectors
        return self._fit_parameters(objective, parameters, 0.25, workers)

    def _fit_parameters(
        self,
        objective: Objective,
        parameters: Array,
        step_fraction: float,
        workers: Workers,
        rate_factor: float | None = None,
    ) -> State:
        """Optimise `parameters` in place for `step_fraction` of `steps`, and return the state.

        `rate_factor` scales the learning rate, and defaults to the square root of `step_fraction`.
        """
        options = self.options
        steps = max(1, round(step_fraction * options.steps))
        if options.optimiser == "adam":
            learning_rate = (rate_factor or step_fraction**0.5) * options.learning_rate
            minimise_by_adam(
                objective, parameters, learning_rate, steps, options.tolerance, workers
            )
        else:
            minimise_by_halving(objective, parameters, steps, options.tolerance, workers)
        user_factors, item_factors, trustee_factors = objective.split_parameters(parameters)
        return {
            "users": objective.compute_user_vectors(parameters, workers)[:, : self.width],
            "items": item_factors[:, : self.width],
            "own": user_factors[:, : options.factors],
            "trusted": trustee_factors[:, : options.factors],
        }


def compute_degree_trust(data: Dataset) -> Csr:
    """Return sqrt(indegree(k) / (outdegree(u) + indegree(k))) for each link from u to k."""
    links = data.links
    indegree = np.bincount(links.columns, minlength=data.user_count)[links.columns]
    return links.replace_values(np.sqrt(indegree / (links.lengths[links.row_indices] + indegree)))
