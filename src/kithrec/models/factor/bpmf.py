"""Bayesian probabilistic matrix factorisation (Salakhutdinov and Mnih, 2008), by Gibbs sampling."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from kithrec.compute.blocks import Workers, split_by_cost
from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array, kernel
from kithrec.models.factor.vectors import VectorModel
from kithrec.models.layout import Floats, Layout, State
from kithrec.models.rating_prediction import SupportsRatingPrediction
from kithrec.models.request import Request
from kithrec.models.user_batch import UserBatch
from kithrec.options import Options

#: Ratings are rescaled to this range, that of 1 to 5, so that one `precision` suits any scale.
RATING_RANGE = 4
PRIOR_STRENGTH = 2


class BpmfOptions(Options):
    tuning: ClassVar = {"factors": (4, 40), "precision": (0.5, 8.0)}

    factors: int = Field(10, ge=1, le=512, description="Number of latent factors (d)")
    precision: float = Field(
        2, gt=0, le=1e6, description="Observation precision of ratings scaled to a range of 4"
    )
    sweeps: int = Field(150, ge=1, description="Gibbs sweeps; the first third is burn-in")
    samples: int = Field(25, ge=1, description="Number of evenly spaced sweeps retained")


class Bpmf(VectorModel[BpmfOptions], SupportsRatingPrediction):
    """BPMF, whose scores are predicted ratings.

    Each vector is the concatenation of the retained samples, so an inner product averages their
    predictions. Averaging the factors would be wrong, since they rotate between sweeps.
    """

    needs_ratings = True

    @property
    def width(self) -> int:
        return len(self._retained_sweeps) * self.options.factors + 1

    @property
    def _retained_sweeps(self) -> list[int]:
        sweeps = self.options.sweeps
        count = min(self.options.samples, sweeps - sweeps // 3)
        return sorted(np.linspace(sweeps - 1, sweeps // 3, count).round().astype(int).tolist())

    def layout(self) -> Layout:
        sample_count, factors = len(self._retained_sweeps), self.options.factors
        priors = {
            "means": Floats((sample_count, factors)),
            "precisions": Floats((sample_count, factors, factors)),
        }
        return {**super().layout(), **priors}

    def learn(self, workers: Workers) -> State:
        data, factors, rng = self.data, self.options.factors, np.random.default_rng(self.seed)
        mean_rating = float(data.rated.values.mean(dtype=np.float64))
        by_user = data.rated.replace_values(RATING_RANGE * (data.rated.values - mean_rating))
        by_item = by_user.transpose(data.item_slots)
        users = rng.normal(0, 0.1, (by_user.height, factors))
        items = rng.normal(0, 0.1, (by_item.height, factors))
        user_samples = np.ones((len(users), self.width), np.float32)
        item_samples = np.ones((len(items), self.width), np.float32)
        means: list[Array] = []
        precisions = []
        for sweep in workers.track_range(self.options.sweeps, "Sampling"):
            item_mean, _ = self._sample_factors(by_item, items, users, rng, workers)
            user_means = np.empty_like(users)
            mean, precision = self._sample_factors(by_user, users, items, rng, workers, user_means)
            if sweep in self._retained_sweeps:
                # The users' conditional means predict as well as their samples, with less variance.
                columns = slice(len(means) * factors, (len(means) + 1) * factors)
                user_samples[:, columns] = user_means
                item_samples[:, columns] = np.where(by_item.lengths[:, None] > 0, items, item_mean)
                means.append(mean)
                precisions.append(precision)
        user_samples[:, :-1] *= self._rating_scale
        item_samples[:, -1] = data.scale.low + mean_rating * (data.scale.high - data.scale.low)
        return {
            "users": user_samples,
            "items": item_samples,
            "means": means,
            "precisions": precisions,
        }

    def predict_ratings(self, user_batch: UserBatch, items: Array) -> Array:
        return self.data.scale.normalise_unclipped(
            self.score(Request.from_members(self.data, user_batch), items)
        )

    def fold_in(self, user_batch: UserBatch) -> Array:
        scale, rating_precision = self.data.scale, self.options.precision
        means, precisions = self.state["means"], self.state["precisions"].astype(np.float64)
        mean_rating = (self.state["items"][0, -1] - scale.low) / (scale.high - scale.low)
        vectors = np.ones((len(user_batch), self.width), np.float32)
        for index, profile in enumerate(user_batch):
            is_rated = ~np.isnan(profile.ratings)
            item_vectors = self.state["items"][profile.items[is_rated], :-1]
            item_vectors = item_vectors.reshape(is_rated.sum(), *means.shape)
            grams = np.einsum("isa,isb->sab", item_vectors, item_vectors)
            system = precisions + rating_precision * grams
            right_hand_side = np.einsum("sab,sb->sa", precisions, means)
            right_hand_side += rating_precision * np.einsum(
                "i,isa->sa", RATING_RANGE * (profile.ratings[is_rated] - mean_rating), item_vectors
            )
            solution = np.linalg.solve(system, right_hand_side[..., None])
            vectors[index, :-1] = solution.ravel() * self._rating_scale
        return vectors

    @property
    def _rating_scale(self) -> float:
        return (
            (self.data.scale.high - self.data.scale.low) / RATING_RANGE / len(self._retained_sweeps)
        )

    def _sample_factors(
        self,
        rows: Csr,
        samples: Array,
        fixed_vectors: Array,
        rng: np.random.Generator,
        workers: Workers,
        means_out: Array | None = None,
    ) -> tuple[Array, Array]:
        """Sample the prior and then the vectors of the users or the items, into `samples`.

        Return the prior's mean and precision. The conditional means go to `means_out` if given.
        """
        mean, precision = sample_prior(samples[rows.lengths > 0], rng)
        conditional_means = np.empty_like(samples) if means_out is None else means_out
        seed = int(rng.integers(1 << 62))

        def sample_block(block: slice) -> None:
            np.random.default_rng([seed, block.start]).standard_normal(out=samples[block])
            prior = (precision, precision @ mean)
            rating_precision, scratch = self.options.precision, np.empty_like(precision)
            sample_vectors(
                rows,
                block.start,
                fixed_vectors,
                *prior,
                rating_precision,
                conditional_means[block],
                samples[block],
                scratch,
            )

        workers.map_blocks(sample_block, split_by_cost(rows.lengths + 10, 100_000))
        return mean, precision


def sample_prior(vectors: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Sample a mean and a precision matrix from their Normal-Wishart posterior given `vectors`."""
    count, factors = vectors.shape
    sample_mean = vectors.mean(axis=0)
    scatter = np.eye(factors) + (vectors - sample_mean).T @ (vectors - sample_mean)
    scatter += (
        PRIOR_STRENGTH * count / (PRIOR_STRENGTH + count) * np.outer(sample_mean, sample_mean)
    )
    # Bartlett's decomposition of a Wishart draw.
    bartlett = np.tril(rng.standard_normal((factors, factors)), -1)
    np.fill_diagonal(bartlett, np.sqrt(rng.chisquare(factors + count - np.arange(factors))))
    precision_root = np.linalg.cholesky(np.linalg.inv(scatter)) @ bartlett
    noise = np.linalg.solve(precision_root.T, rng.standard_normal(factors))
    noise /= np.sqrt(PRIOR_STRENGTH + count)
    return count * sample_mean / (PRIOR_STRENGTH + count) + noise, precision_root @ precision_root.T


@kernel
def sample_vectors(
    rows: Csr,
    start: int,
    fixed_vectors: Array,
    precision: Array,
    precision_times_mean: Array,
    rating_precision: float,
    conditional_means: Array,
    samples: Array,
    system: Array,
) -> None:
    """Write each row's posterior mean to `conditional_means`, and a sample to `samples`.

    `samples` must hold standard normal noise on entry. Its row 0 is row `start` of `rows`.
    """
    factor_count = len(precision_times_mean)
    for row in range(len(samples)):
        for a in range(factor_count):
            conditional_means[row, a] = precision_times_mean[a]
            for b in range(a + 1):
                system[a, b] = precision[a, b]
        for entry in range(rows.starts[start + row], rows.starts[start + row + 1]):
            fixed_vector = fixed_vectors[rows.columns[entry]]
            for a in range(factor_count):
                scaled = rating_precision * fixed_vector[a]
                conditional_means[row, a] += scaled * rows.values[entry]
                for b in range(a + 1):
                    system[a, b] += scaled * fixed_vector[b]
        # In-place Cholesky factorisation and forward substitution. The diagonal is inverted.
        for a in range(factor_count):
            for b in range(a + 1):
                value = system[a, b]
                for c in range(b):
                    value -= system[a, c] * system[b, c]
                system[a, b] = 1 / np.sqrt(value) if a == b else value * system[b, b]
            for c in range(a):
                conditional_means[row, a] -= system[a, c] * conditional_means[row, c]
            conditional_means[row, a] *= system[a, a]
        for a in range(factor_count - 1, -1, -1):
            mean, noise = conditional_means[row, a], samples[row, a]
            for c in range(a + 1, factor_count):
                mean -= system[c, a] * conditional_means[row, c]
                noise -= system[c, a] * samples[row, c]
            conditional_means[row, a], samples[row, a] = mean * system[a, a], noise * system[a, a]
        for a in range(factor_count):
            samples[row, a] += conditional_means[row, a]
