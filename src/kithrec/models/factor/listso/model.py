"""ListSo's objective, in the paper's form and in our improved form."""

from dataclasses import replace
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from kithrec.compute.blocks import Workers
from kithrec.compute.csr import Csr
from kithrec.data.merge import IndexMaps
from kithrec.models.factor.gradient_model import (
    GradientModel,
    GradientOptions,
    compute_degree_trust,
)
from kithrec.models.factor.listso.neighbours import MAX_SCALED_RATING, find_neighbours
from kithrec.models.factor.losses import CrossEntropy, apply_row_softmax
from kithrec.models.factor.trainer import LossTerm, Objective
from kithrec.models.layout import Floats, Layout, State

PAPER_PENALTY = 0.01
#: The penalties that are validated on held-out ratings. Each run warm-starts from the previous one,
#: in ascending order, because vectors that have shrunk to zero recover slowly.
PENALTY_GRID = (0.75, 1.5, 3.0, 6.0, 12.0)
#: Fractions of `steps`: for the first penalty, for each later one, and for the final fit.
FIRST_STEP_FRACTION, LATER_STEP_FRACTION, FINAL_STEP_FRACTION = 0.2, 0.1, 0.4
HELD_OUT_FRACTION = 0.1
#: With fewer held-out ratings than this, the penalty is `PENALTY_GRID[1]`.
MIN_HELD_OUT_COUNT = 100
TARGET_LOGIT_SCALES = {"paper": 1.0, "improved": 2.0}


class ListSoOptions(GradientOptions):
    tuning: ClassVar = {
        "alpha": (0.0, 1.0),
        "lambda_t": (0.0, 1.0),
        "factors": (4, 40),
        "penalty": (0.001, 30.0),
        "offset_penalty": (0.5, 30.0),
    }

    form: Literal["improved", "paper"] = Field(
        "improved", description="Our improved objective, or the paper's"
    )
    similarity: Literal["plackett-luce", "pearson"] = Field(
        "plackett-luce", description="User similarity measure; Pearson gives ListPe"
    )
    k: int = Field(1, ge=1, le=3, description="Depth of the Plackett-Luce comparison")
    neighbours: int = Field(20, ge=1, le=1000, description="Maximum number of neighbours per user")
    full_overlap: int = Field(
        10, ge=1, description="Number of co-rated items below which similarity is shrunk"
    )
    alpha: float = Field(
        0.6, ge=0, le=1, description="Weight of a user's vector against their neighbours'"
    )
    lambda_t: float = Field(0.8, ge=0, description="Weight of the trust loss")
    penalty: float | None = Field(
        None,
        ge=0,
        description="L2 penalty; if unset, tuned on held-out ratings (0.01 in the paper's form)",
    )
    offset_penalty: float = Field(5, ge=0, description="L2 penalty on the item offsets")


class ListSo(GradientModel[ListSoOptions]):
    """Ranks items by predicted preference, from ratings, similar users and trust links."""

    @property
    def width(self) -> int:
        return self.options.factors + (self.options.form == "improved")

    @property
    def score_range(self) -> float:
        return 2.0 if self.options.form == "improved" else 4.0

    @property
    def uses_links(self) -> bool:
        return self.options.lambda_t > 0

    @property
    def revision(self) -> int:
        return 2 if self._tunes_penalty else 1

    @property
    def _tunes_penalty(self) -> bool:
        return self.options.form == "improved" and self.options.penalty is None

    def layout(self) -> Layout:
        return {**super().layout(), **({"penalty": Floats((1,))} if self._tunes_penalty else {})}

    def learn(self, workers: Workers) -> State:
        if not self._tunes_penalty:
            return super().learn(workers)
        rng, rated = np.random.default_rng(self.seed), self.data.rated
        full_objective = self.build_objective(workers)
        parameters = full_objective.initialise_parameters(rng)
        is_held_out = rng.random(len(rated.columns)) < HELD_OUT_FRACTION
        if is_held_out.sum() < MIN_HELD_OUT_COUNT:
            state = self._fit_parameters(full_objective, parameters, 1, workers)
            return state | {"penalty": [full_objective.penalty]}
        train_objective = replace(
            full_objective, ratings=self._build_ratings_term(rated.filter_entries(~is_held_out))
        )
        held_out = rated.filter_entries(is_held_out)
        best = -np.inf, parameters, full_objective.penalty
        for penalty in PENALTY_GRID:
            step_fraction = (
                FIRST_STEP_FRACTION if penalty == PENALTY_GRID[0] else LATER_STEP_FRACTION
            )
            state = self._fit_parameters(
                replace(train_objective, penalty=penalty), parameters, step_fraction, workers, 1
            )
            if (correlation := _compute_held_out_correlation(held_out, state)) > best[0]:
                best = correlation, parameters.copy(), penalty
        _, parameters[:], full_objective.penalty = best
        state = self._fit_parameters(full_objective, parameters, FINAL_STEP_FRACTION, workers)
        return state | {"penalty": [full_objective.penalty]}

    def relearn(self, previous: Self, maps: IndexMaps, workers: Workers) -> State:
        if not self._tunes_penalty:
            return super().relearn(previous, maps, workers)
        if self.data.row_count > 2 * previous.data.row_count:
            return self.learn(workers)
        penalty = float(previous.state["penalty"][0])
        objective = replace(self.build_objective(workers), penalty=penalty)
        return self._fit_warm_start(objective, previous, maps, workers) | {"penalty": [penalty]}

    def _build_ratings_term(self, rated: Csr) -> LossTerm:
        is_improved = self.options.form == "improved"
        scaled_ratings = self.data.scale.compute_fractions_of_max(rated.values)
        targets = apply_row_softmax(
            rated.replace_values(TARGET_LOGIT_SCALES[self.options.form] * scaled_ratings)
        )
        if is_improved:
            targets = targets.replace_values(targets.values * targets.lengths[targets.row_indices])
        return LossTerm(
            targets, self.data.item_slots, CrossEntropy(applies_sigmoid=not is_improved)
        )

    def build_objective(self, workers: Workers) -> Objective:
        data, options = self.data, self.options
        is_improved = options.form == "improved"
        scaled_ratings = data.rated.replace_values(
            data.scale.compute_fractions_of_max(data.rated.values)
        )
        penalty = PENALTY_GRID[1] if is_improved else PAPER_PENALTY
        trust = apply_row_softmax(compute_degree_trust(data))
        trust = trust.replace_values(options.lambda_t * trust.values)
        return Objective(
            self._build_ratings_term(data.rated),
            options.factors,
            penalty if options.penalty is None else options.penalty,
            LossTerm(trust, data.user_count, CrossEntropy(applies_sigmoid=True)),
            LossTerm(self._build_mixing_matrix(scaled_ratings, workers), data.user_count),
            options.offset_penalty if is_improved else None,
        )

    def _build_mixing_matrix(self, scaled_ratings: Csr, workers: Workers) -> Csr:
        """Return M: `alpha` on the diagonal, and 1 - `alpha` divided among the neighbours.

        A user without neighbours has 1 on the diagonal.
        """
        options = self.options
        neighbours = find_neighbours(
            scaled_ratings.replace_values(MAX_SCALED_RATING * scaled_ratings.values),
            self.data.item_slots,
            depth=0 if options.similarity == "pearson" else options.k,
            count=options.neighbours,
            full_overlap=options.full_overlap,
            seed=self.seed,
            workers=workers,
        ).normalise_rows()
        users = np.arange(neighbours.height)
        row_ends = neighbours.starts[1:]
        diagonal = np.where(neighbours.lengths > 0, options.alpha, 1)
        return Csr.from_lengths(
            neighbours.lengths + 1,
            np.insert(neighbours.columns, row_ends, users),
            np.insert((1 - options.alpha) * neighbours.values, row_ends, diagonal),
        )


def _compute_held_out_correlation(held_out: Csr, state: State) -> float:
    """Return the correlation of scores with `held_out` ratings, both centred per user."""
    scores = np.einsum(
        "ij,ij->i", state["users"][held_out.row_indices], state["items"][held_out.columns]
    )
    predicted, actual = (
        values - (held_out.sum_rows(values) / np.maximum(held_out.lengths, 1))[held_out.row_indices]
        for values in (scores, held_out.values)
    )
    return float(predicted @ actual / np.sqrt((predicted @ predicted) * (actual @ actual) + 1e-30))
