"""Groups in the training data, and the blending of a group's history into members' scores."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from kithrec.compute.csr import Csr, encode_pairs, search_sorted, sort_unique
from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset
from kithrec.data.vocabulary import UNKNOWN
from kithrec.models.base import Model
from kithrec.models.request import Request
from kithrec.models.user_batch import UserBatch

#: With this many past choices, the group's score has half of its maximum weight.
HALF_WEIGHT_CHOICE_COUNT = 5
MIN_PROBABILITY = np.float32(1e-30)


@dataclass(frozen=True)
class KnownGroup:
    index: int
    #: The group's choices as one user's history, with the attending members as friends.
    choices: UserBatch

    @staticmethod
    def from_dataset(data: Dataset, index: int, attending_members: Array) -> KnownGroup:
        friends = Csr.from_lengths(
            np.array([len(attending_members)]), attending_members, np.ones(len(attending_members))
        )
        guest_index = np.array([UNKNOWN])
        return KnownGroup(
            index,
            UserBatch.from_history(data.group_history, np.array([index]), guest_index, friends),
        )

    @property
    def default_weight(self) -> float:
        """The weight of the group's score, which grows with its history toward a limit of 0.5."""
        choice_count = len(self.choices.tastes.columns)
        return choice_count / (choice_count + HALF_WEIGHT_CHOICE_COUNT) / 2

    def propose_items(self, model: Model[Any], allowed: Array, k: int) -> Array:
        """Return the candidates that `model` retrieves from the group's history."""
        if isinstance(model, GroupScorer):
            return model.propose_for_group(self, allowed, k)
        return model.propose(Request.from_members(model.data, self.choices), allowed, k)

    def blend_scores(self, model: Model[Any], scores: Array, items: Array) -> Array:
        """Return the weighted mean of each member's `scores` and the group's score for `items`.

        The mean is arithmetic for real-valued scores, and geometric for probabilities.
        """
        if isinstance(model, GroupScorer):
            group_scores, weight = model.score_for_group(self, items), model.get_group_weight(self)
        else:
            group_scores = model.score(Request.from_members(model.data, self.choices), items)
            weight = self.default_weight
        if model.kind == "real":
            arithmetic_mean: Array = (1 - weight) * scores + weight * group_scores
            return arithmetic_mean
        scores = np.maximum(scores, MIN_PROBABILITY)
        group_scores = np.maximum(group_scores, MIN_PROBABILITY)
        geometric_mean: Array = scores ** (1 - weight) * group_scores**weight
        return geometric_mean


class GroupScorer(ABC):
    """Interface of the models that score known groups. Other models score a group as a guest."""

    @abstractmethod
    def propose_for_group(self, group: KnownGroup, allowed: Array, k: int) -> Array:
        """Return the candidates for `group`, as `Model.propose` does for a request."""

    @abstractmethod
    def score_for_group(self, group: KnownGroup, items: Array) -> Array:
        """Return the scores of `items` for `group`, as a matrix with one row."""

    @abstractmethod
    def get_group_weight(self, group: KnownGroup) -> float:
        """Return the weight, in [0, 1], of the group's score against each member's."""


def mask_member_duplicates(data: Dataset, held_out_mask: Array, rng: np.random.Generator) -> Array:
    """Return a mask of the users' interactions that duplicate the held-out group choices.

    `held_out_mask` selects entries of `data.group_history`. A duplicate leaks the held-out choice,
    so it must be held out too. However, a member's interaction with the same item can also be an
    independent earlier one, which is valid training data. The two tables overlap heavily if the
    application logs a group choice for each member, and rarely by chance. Their overlap is
    therefore used as the probability that a matching interaction is a duplicate.
    """
    group_rows, rows = data.group_history.rows, data.history.rows
    if len(group_rows.columns) == 0:
        return np.zeros(data.row_count, bool)
    members = data.members.take(group_rows.row_indices)
    query_keys = encode_pairs(members.columns, group_rows.columns[members.row_indices])
    indices, is_match = search_sorted(rows.entry_keys, query_keys)
    member_row_count = max(1, rows.lengths[sort_unique(data.members.columns)].sum())
    overlap = max(
        (members.sum_rows(is_match) > 0).mean(),
        len(sort_unique(indices[is_match])) / member_row_count,
    )
    is_duplicated = held_out_mask & (rng.random(len(held_out_mask)) < overlap)
    duplicate_rows = indices[is_match & is_duplicated[members.row_indices]]
    return np.bincount(duplicate_rows, minlength=data.row_count) > 0
