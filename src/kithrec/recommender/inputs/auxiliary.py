"""Auxiliary models and search indices, each built from the dataset on first use."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kithrec.compute.blocks import Workers
from kithrec.models.base import Model
from kithrec.models.baselines.trending import Trending
from kithrec.models.friends.finder import FriendFinder
from kithrec.recommender.inputs.search import NameIndex


@dataclass(frozen=True, eq=False)
class AuxiliaryModels:
    model: Model[Any]

    @cached_property
    def trending(self) -> Trending:
        if isinstance(self.model, Trending):
            return self.model
        return Trending().fit_copy(self.model.data, self.model.seed, Workers())

    @cached_property
    def friend_finder(self) -> FriendFinder:
        return FriendFinder.from_dataset(self.model.data, self.model.seed, Workers())

    @cached_property
    def item_names(self) -> NameIndex:
        data = self.model.data
        names = [title or item for item, title in zip(*data.item_labels, strict=True)]
        return NameIndex(names[:-1], data.like_counts[:-1], data.items)

    @cached_property
    def user_names(self) -> NameIndex:
        names = self.model.data.users.visible_ids
        return NameIndex(names, np.zeros(len(names)))
