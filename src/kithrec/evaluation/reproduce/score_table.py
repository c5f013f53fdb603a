"""Precomputed scores, for experiments in which each user is a member of many groups."""

from typing import Any

import numpy as np

from kithrec.compute.blocks import Workers, split_into_blocks
from kithrec.compute.kernel import Array
from kithrec.compute.memory import measure_available_bytes
from kithrec.models.base import Model
from kithrec.models.layout import Floats, Layout, State
from kithrec.models.request import Request
from kithrec.models.user_batch import UserBatch
from kithrec.options import Options

USERS_PER_BLOCK = 256


class ScoreTable(Model[Options]):
    """A lookup table for a fitted model whose scores are real-valued and group-independent."""

    source: Model[Any]

    @staticmethod
    def from_model(model: Model[Any], workers: Workers) -> Model[Any]:
        """Return a table of `model`'s scores, or `model` if it needs over half the free memory."""
        if 8 * (model.data.user_count + 1) * model.data.item_slots > measure_available_bytes():
            return model
        table = ScoreTable().bind_data(model.data, model.seed)
        table.source = model
        table.state = table.learn(workers)
        return table

    def layout(self) -> Layout:
        """The last row, at index -1, holds the scores for unknown users."""
        return {"scores": Floats((self.data.user_count + 1, self.data.item_slots))}

    def learn(self, workers: Workers) -> State:
        data = self.data
        users, items = np.append(np.arange(data.user_count), -1), np.arange(data.item_slots)
        scores = np.empty((len(users), len(items)), np.float32)

        def score_block(block: slice) -> None:
            request = Request.from_members(data, UserBatch.from_users(data, users[block]))
            scores[block] = self.source.score(request, items)

        workers.map_blocks(score_block, split_into_blocks(len(users), USERS_PER_BLOCK))
        return {"scores": scores}

    def score(self, request: Request, items: Array) -> Array:
        scores, items = (
            np.empty((len(request.members), len(items)), np.float32),
            items.astype(np.intp),
        )
        for row, user in zip(scores, request.members.indices.tolist(), strict=True):
            self.state["scores"][user].take(items, out=row, mode="clip")
        return scores
