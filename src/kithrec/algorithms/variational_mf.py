"""Variational Bayesian matrix factorisation of ratings, with priors from side information.

    rating = user . item + user offset + item offset

Each vector's prior mean is a linear function of its side features. The prior precision is also
learned, so there is no penalty to tune (Lim and Teh, 2007; the priors are as in Agarwal and Chen,
2009).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kithrec.compute.blocks import Workers, split_by_cost
from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array, dot, kernel, to_readonly
from kithrec.compute.simd import (
    LANES,
    add_lanes,
    allocate_padded,
    fma,
    load,
    load_scalar,
    prefetch,
    splat,
    store,
)

#: A vector is its factors followed by its offset, and fills two SIMD vectors.
VECTOR_WIDTH = 2 * LANES
OFFSET_COLUMN = VECTOR_WIDTH - 1
#: The penalty of the regression from side features to vectors.
SIDE_PENALTY = 30
#: A vector with this many ratings has weight 0.5 in that regression.
HALF_WEIGHT_RATING_COUNT = 10
#: Ratings are standardised, so these initial values suit any scale.
INITIAL_VARIANCE, INITIAL_NOISE = 0.2, 0.67
TRAINING_PASSES, FOLD_IN_PASSES = 3, 30
#: Before the last sweep, each item is fitted to a sample of at most this many ratings.
MAX_ITEM_RATINGS = 1000
#: Number of ratings whose vectors are gathered into one buffer at a time.
CHUNK_RATINGS = 64


class FactorPosterior(NamedTuple):
    """The posterior of the user vectors or of the item vectors, with its learned prior."""

    means: Array
    variances: Array
    #: Maps the side features, followed by a constant 1, to the prior mean.
    weights: Array
    precision: Array

    @staticmethod
    def from_means(means: Array, feature_count: int) -> FactorPosterior:
        weights = np.zeros((feature_count + 1, VECTOR_WIDTH), np.float32)
        precision = np.eye(VECTOR_WIDTH, dtype=np.float32) / np.float32(INITIAL_VARIANCE)
        return FactorPosterior(means, np.zeros_like(means), weights, precision)

    def compute_prior_means(self, features: Array) -> Array:
        priors: Array = features @ self.weights[:-1] + self.weights[-1]
        return priors


@dataclass
class Factorisation:
    users: FactorPosterior
    items: FactorPosterior
    #: The variance of a rating about its prediction.
    noise: float = INITIAL_NOISE

    def fit(
        self,
        ratings: Csr,
        user_features: Array,
        item_features: Array,
        sweeps: int,
        workers: Workers,
    ) -> None:
        by_item = ratings.transpose(len(item_features))
        sample = by_item.sample_per_row(MAX_ITEM_RATINGS, 0)
        for sweep in workers.track_range(sweeps, "Fitting ratings"):
            rows = by_item if sweep == sweeps - 1 else sample
            self._update_side(self.items, self.users, rows, item_features, workers)
            squared_error = self._update_side(
                self.users, self.items, ratings, user_features, workers
            )
            self.noise = (squared_error + 10 * INITIAL_NOISE) / (len(ratings.columns) + 10)

    def fold_in(self, ratings: Csr, features: Array) -> Array:
        """Return posterior mean vectors for new users, from their `ratings` and side `features`."""
        priors = self.users.compute_prior_means(features)
        side = self.users._replace(means=priors.copy(), variances=np.zeros_like(priors))
        self._solve_block(
            side, self.items, ratings, priors, slice(0, ratings.height), FOLD_IN_PASSES
        )
        return side.means

    def _update_side(
        self,
        side: FactorPosterior,
        fixed_side: FactorPosterior,
        rows: Csr,
        features: Array,
        workers: Workers,
    ) -> float:
        """Update the vectors and then the prior of `side`. Return the expected squared error."""

        def solve_block(block: slice) -> tuple[float, Array, Array, Array]:
            priors = side.compute_prior_means(features[block])
            squared_error = self._solve_block(
                side, fixed_side, rows, priors, block, TRAINING_PASSES
            )
            design = np.column_stack(
                [features[block], np.ones(len(priors), np.float32), side.means[block]]
            )
            weighted = design * row_weights[block, None]
            return (
                squared_error,
                weighted.T @ design,
                row_weights[block] @ side.variances[block],
                row_weights[block].sum(),
            )

        row_weights = (rows.lengths / (rows.lengths + HALF_WEIGHT_RATING_COUNT)).astype(np.float32)
        block_sums = workers.map_blocks(solve_block, split_by_cost(rows.lengths + 20, 200_000))
        squared_error, moments, variances, total_weight = (
            np.array(sums, np.float64).sum(axis=0) for sums in zip(*block_sums, strict=True)
        )
        feature_count = len(side.weights)
        penalties = np.append(np.full(feature_count - 1, SIDE_PENALTY), 1)
        side.weights[:] = np.linalg.solve(
            moments[:feature_count, :feature_count] + np.diag(penalties),
            moments[:feature_count, feature_count:],
        )
        residual_map = np.vstack([-side.weights, np.eye(VECTOR_WIDTH)])
        scatter = residual_map.T @ moments @ residual_map + np.diag(variances + INITIAL_VARIANCE)
        side.precision[:] = np.linalg.inv(scatter / (total_weight + 1))
        return float(squared_error)

    def _solve_block(
        self,
        side: FactorPosterior,
        fixed_side: FactorPosterior,
        rows: Csr,
        priors: Array,
        block: slice,
        passes: int,
    ) -> float:
        scratch = (
            allocate_padded(VECTOR_WIDTH + 2, VECTOR_WIDTH),
            allocate_padded(CHUNK_RATINGS, VECTOR_WIDTH),
        )
        fixed = to_readonly(fixed_side.means), to_readonly(fixed_side.variances)
        outputs = side.means[block], side.variances[block]
        prior = priors, to_readonly(side.precision * np.float32(self.noise))
        return _solve_rows(
            rows, block.start, *fixed, *prior, np.float32(self.noise), passes, *outputs, *scratch
        )


def predict_rating_matrix(users: Array, items: Array) -> Array:
    """Return the predicted ratings, users by items."""
    ratings: Array = (
        users[:, :OFFSET_COLUMN] @ items[:, :OFFSET_COLUMN].T
        + users[:, OFFSET_COLUMN:]
        + items[:, OFFSET_COLUMN]
    )
    return ratings


@kernel
def _solve_rows(
    rows: Csr,
    start: int,
    fixed_means: Array,
    fixed_variances: Array,
    priors: Array,
    precision: Array,
    noise: np.float32,
    passes: int,
    means: Array,
    variances: Array,
    system: Array,
    chunk: Array,
) -> float:
    """Solve each row's normal equations by Gauss-Seidel, starting from its current mean.

    Update `means` and `variances` in place, and return the expected squared error.
    """
    right_hand_side, sums, squared_error = system[VECTOR_WIDTH], system[VECTOR_WIDTH + 1], 0.0
    for row in range(len(means)):
        row_start = rows.starts[start + row]
        row_stop = rows.starts[start + row + 1]
        mean = means[row]
        if row_start == row_stop:
            for k in range(VECTOR_WIDTH):
                mean[k], variances[row, k] = priors[row, k], noise / precision[k, k]
            continue
        for offset in range(0, (VECTOR_WIDTH + 2) * VECTOR_WIDTH, LANES):
            store(system, offset, 0)
        for chunk_start in range(row_start, row_stop, CHUNK_RATINGS):
            count = min(CHUNK_RATINGS, row_stop - chunk_start)
            for index in range(count):
                column = rows.columns[chunk_start + index]
                next_column = rows.columns[min(chunk_start + index + 8, len(rows.columns) - 1)]
                prefetch(fixed_means, next_column * VECTOR_WIDTH)
                prefetch(fixed_variances, next_column * VECTOR_WIDTH)
                residual = rows.values[chunk_start + index] - fixed_means[column, OFFSET_COLUMN]
                squared_error += residual * residual + fixed_variances[column, OFFSET_COLUMN]
                for k in range(0, VECTOR_WIDTH, LANES):
                    vector = load(fixed_means, column * VECTOR_WIDTH + k)
                    store(chunk, index * VECTOR_WIDTH + k, vector)
                    store(right_hand_side, k, fma(residual, vector, load(right_hand_side, k)))
                    store(
                        sums,
                        k,
                        add_lanes(load(sums, k), load(fixed_variances, column * VECTOR_WIDTH + k)),
                    )
                # The coefficient of this row's own offset is the constant 1.
                chunk[index, OFFSET_COLUMN] = 1
                right_hand_side[OFFSET_COLUMN] += residual * (
                    1 - fixed_means[column, OFFSET_COLUMN]
                )
            for k in range(0, VECTOR_WIDTH, 4):
                a = b = c = d = e = f = g = h = splat(0)
                for index in range(0, count * VECTOR_WIDTH, VECTOR_WIDTH):
                    low, high = load(chunk, index), load(chunk, index + LANES)
                    w, x = load_scalar(chunk, index + k), load_scalar(chunk, index + k + 1)
                    y, z = load_scalar(chunk, index + k + 2), load_scalar(chunk, index + k + 3)
                    a, b, c, d = fma(w, low, a), fma(w, high, b), fma(x, low, c), fma(x, high, d)
                    e, f, g, h = fma(y, low, e), fma(y, high, f), fma(z, low, g), fma(z, high, h)
                for part_index, accumulator in enumerate((a, b, c, d, e, f, g, h)):
                    offset = k * VECTOR_WIDTH + part_index * LANES
                    store(system, offset, add_lanes(load(system, offset), accumulator))
        for k in range(OFFSET_COLUMN):
            system[k, k] += sums[k]
        # `sums` held the summed variances. Reuse it for the right-hand side with the prior.
        for k in range(VECTOR_WIDTH):
            sums[k] = right_hand_side[k] + dot(precision[k], priors[row])
        for _ in range(passes):
            for k in range(OFFSET_COLUMN, -1, -1):
                remainder = sums[k] - dot(system[k], mean) - dot(precision[k], mean)
                mean[k] += remainder / (system[k, k] + precision[k, k])
        for k in range(VECTOR_WIDTH):
            variances[row, k] = noise / (system[k, k] + precision[k, k])
            squared_error += (
                mean[k] * (dot(system[k], mean) - 2 * right_hand_side[k])
                + variances[row, k] * system[k, k]
            )
    return squared_error
