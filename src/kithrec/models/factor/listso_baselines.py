"""ListSo's baselines: SoRec, ListRank-MF and ListPMF. They differ only in their loss."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from kithrec.compute.blocks import Workers
from kithrec.compute.csr import Csr
from kithrec.models.factor.gradient_model import (
    GradientModel,
    GradientOptions,
    compute_degree_trust,
)
from kithrec.models.factor.losses import (
    CrossEntropy,
    SquaredError,
    apply_row_softmax,
    compute_plackett_luce_loss,
)
from kithrec.models.factor.trainer import LossTerm, Objective
from kithrec.models.factor.vectors import scale_penalty


class SoRecOptions(GradientOptions):
    tuning: ClassVar = {"factors": (4, 40), "penalty": (0.001, 5.0), "lambda_c": (0.01, 30.0)}

    penalty: float = Field(0.7, ge=0, description="L2 penalty")
    lambda_c: float = Field(10, ge=0, description="Weight of the trust loss")


class SoRec(GradientModel[SoRecOptions]):
    """Factorise ratings and trust with one shared user vector (Ma et al., 2008).

    Scores are logits of the rating normalised to [0, 1].
    """

    @property
    def uses_links(self) -> bool:
        return self.options.lambda_c > 0

    def build_objective(self, workers: Workers) -> Objective:
        data, options = self.data, self.options
        trust = None
        if self.uses_links:
            trust = LossTerm(
                compute_degree_trust(data), data.user_count, SquaredError(options.lambda_c)
            )
        ratings = LossTerm(data.rated, data.item_slots, SquaredError())
        return Objective(ratings, options.factors, options.penalty, trust)


class ListRankMfOptions(GradientOptions):
    tuning: ClassVar = {"factors": (4, 40), "penalty": (0.0001, 1.0)}

    penalty: float = Field(0.02, ge=0, description="L2 penalty")


class ListRankMf(GradientModel[ListRankMfOptions]):
    """Minimise the cross-entropy of top-one probabilities (Shi, Larson and Hanjalic, 2010)."""

    def build_objective(self, workers: Workers) -> Objective:
        data = self.data
        targets = apply_row_softmax(
            data.rated.replace_values(data.scale.compute_fractions_of_max(data.rated.values))
        )
        ratings = LossTerm(targets, data.item_slots, CrossEntropy(applies_sigmoid=True))
        return Objective(ratings, self.options.factors, self.options.penalty)


class ListPmfOptions(GradientOptions):
    tuning: ClassVar = {"factors": (4, 40), "penalty": (0.1, 50.0)}

    penalty: float = Field(10, ge=0, description="L2 penalty; scaled down below 20,000 ratings")


class ListPmf(GradientModel[ListPmfOptions]):
    """Maximise the Plackett-Luce likelihood of each user's ranking (Liu et al., 2014)."""

    reconstruction = True

    def build_objective(self, workers: Workers) -> Objective:
        rated = self.data.rated
        order = np.lexsort((rated.values, rated.row_indices))
        sorted_ratings = Csr.from_arrays(rated.starts, rated.columns[order], rated.values[order])
        ratings = LossTerm(sorted_ratings, self.data.item_slots, compute_plackett_luce_loss)
        penalty = scale_penalty(self.options.penalty, len(rated.columns), 20_000)
        return Objective(ratings, self.options.factors, penalty)
