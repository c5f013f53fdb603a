"""Candidate retrieval and scoring for a group. All strategies can share one score matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from kithrec.compute.csr import Csr, search_sorted, sort_unique
from kithrec.compute.kernel import Array, to_readonly
from kithrec.compute.memory import require_memory
from kithrec.errors import KithrecError
from kithrec.models.base import Model, ScoreKind
from kithrec.models.known_group import KnownGroup
from kithrec.models.rating_prediction import predict_item_ratings
from kithrec.models.request import Request
from kithrec.models.user_batch import UserBatch
from kithrec.recommender.inputs.filters import Filters
from kithrec.recommender.requests import ExcludeSeen
from kithrec.strategies.base import Selection, Strategy
from kithrec.strategies.normalisation import (
    ScoreNormalisation,
    compute_relative_scores,
    normalise_scores,
)

BYTES_PER_CELL = 32
#: With real-valued scores, a dislike scores this fraction of the member's score range below their
#: minimum.
DISLIKE_MARGIN = 0.01


@dataclass(frozen=True)
class GroupScores:
    request: Request
    kind: ScoreKind
    #: The eligible items, ascending.
    items: Array
    #: The model's (member, item) scores, and the mask of abstentions.
    scores: Array
    seen: Array
    _normalised: dict[ScoreNormalisation, Array] = field(default_factory=dict)

    def get_normalised_scores(self, normalisation: ScoreNormalisation) -> Array:
        if normalisation not in self._normalised:
            self._normalised[normalisation] = normalise_scores(
                self.scores, self.seen, self.kind, normalisation
            )
        return self._normalised[normalisation]

    def select(self, strategy: Strategy[Any], n: int) -> Selection:
        return self.select_each(strategy, [n])[0]

    def select_each(self, strategy: Strategy[Any], lengths: Sequence[int]) -> list[Selection]:
        """Return the selection of `strategy` for each list length in `lengths`."""
        item_count = len(self.items)
        lengths = [min(n, item_count) for n in lengths]
        if max(lengths) == 0:
            return [Selection(np.empty(0, np.int64), np.empty(0))] * len(lengths)
        selections = strategy.select_each(
            self.get_normalised_scores(strategy.needs), self.seen, self.request, lengths
        )
        selections = [Selection(*map(np.asarray, selection)) for selection in selections]
        for n, (columns, utilities) in zip(lengths, selections, strict=True):
            valid_columns = {column for column in columns.tolist() if 0 <= column < item_count}
            if not len(columns) == len(utilities) == len(valid_columns) == n:
                raise KithrecError(
                    f"{type(strategy).__name__} did not choose {n} distinct columns."
                )
        return selections

    def get_relative_scores(self, items: Array) -> Array:
        """Return the (member, item) scores of `items`, relative to each member's top score."""
        if len(items) == 0:
            return np.empty((len(self.scores), 0))
        return compute_relative_scores(self.get_normalised_scores("probability"), self.seen)[
            :, self.items.searchsorted(items)
        ]

    def compute_member_ranks(self, items: Array) -> Array:
        """Return the rank of each of `items` in each member's own order, from 1.

        The items on which a member abstains follow all the others, in order of score. They get
        a rank because a null or a shared last rank would reveal that the member has seen them.
        """
        columns = self.items.searchsorted(items)
        ranks = 1 + _count_higher(
            np.where(self.seen, -np.inf, self.scores), self.scores[:, columns]
        )
        if (is_seen := self.seen[:, columns]).any():
            seen_scores = np.where(self.seen, self.scores, -np.inf)
            first_seen_ranks = 1 + np.count_nonzero(~self.seen, axis=1, keepdims=True)
            seen_ranks = first_seen_ranks + _count_higher(seen_scores, self.scores[:, columns])
            return np.where(is_seen, seen_ranks, ranks)
        return ranks

    def find_best_ranks(self, items: Array, ranks: Array) -> list[int | None]:
        """Return each member's lowest of `ranks`, or None if they abstain on all of `items`."""
        abstains = self.seen[:, self.items.searchsorted(items)].all(axis=1).tolist()
        min_ranks = ranks.min(axis=1, initial=len(self.items)).tolist()
        return [None if absent else rank for rank, absent in zip(min_ranks, abstains, strict=True)]


def _count_higher(scores: Array, thresholds: Array) -> Array:
    """Count, row by row, the `scores` that exceed each of `thresholds`."""
    rows = zip(np.sort(scores, axis=1), thresholds, strict=True)
    not_higher = [np.searchsorted(row, row_thresholds, "right") for row, row_thresholds in rows]
    counts: Array = scores.shape[1] - np.array(not_higher).reshape(thresholds.shape)
    return counts


@dataclass(frozen=True)
class GroupCandidateScorer:
    """Retrieves and scores the candidate items of one group."""

    model: Model[Any]
    request: Request
    known_group: KnownGroup | None
    filters: Filters
    name: str
    exclude_seen: ExcludeSeen

    @cached_property
    def excluded_items(self) -> Array:
        """The earlier picks, and the seen items that `exclude_seen` excludes."""
        members, parts = self.request.members, [self.request.earlier_picks]
        if self.exclude_seen != "none":
            seen_items = members.seen_items.columns
            if self.exclude_seen == "all":
                seen_items = np.flatnonzero(np.bincount(seen_items) == len(members))
            parts += (
                [seen_items]
                if self.known_group is None
                else [seen_items, self.known_group.choices.seen_items.columns]
            )
        return np.concatenate(parts)

    @property
    def allowed(self) -> Array:
        allowed = self.filters.get_allowed_mask(self.name).copy()
        allowed[self.excluded_items] = False
        return allowed

    def retrieve_candidates(self, depth: int) -> Array:
        if self.filters.candidates is not None:
            return self.filters.filter_candidates(self.name, self.excluded_items)
        allowed, known_group = self.allowed, self.known_group
        depth = min(depth, len(allowed))
        parts = [self.model.propose(self.request, allowed, depth)]
        if known_group is not None:
            parts.append(known_group.propose_items(self.model, allowed, depth))
        if self.exclude_seen == "none":  # `propose` returns only unseen items.
            user_batches = [
                self.request.members,
                *([] if known_group is None else [known_group.choices]),
            ]
            parts += [
                batch.seen_items.columns[allowed[batch.seen_items.columns]]
                for batch in user_batches
            ]
        return parts[0] if len(parts) == 1 else sort_unique(np.concatenate(parts))

    def predict_ratings(self, items: Array) -> Array:
        """Return the (member, item) predicted ratings in [0, 1], with 0 for a disliked item."""
        members = self.request.members
        return np.where(
            _build_item_mask(members.dislikes, items),
            0,
            predict_item_ratings(self.model, members, items),
        )

    def score(self, items: Array, by_enjoyment: bool = False) -> GroupScores:
        model, request, members = self.model, self.request, self.request.members
        kind = "real" if by_enjoyment else model.kind
        shape = len(members), len(items)
        require_memory(BYTES_PER_CELL * shape[0] * shape[1], f"A group of {shape[0]:,}")
        seen = np.zeros(shape, bool)
        if len(items) == 0:
            return GroupScores(request, kind, items, np.empty(shape), seen)
        model_items = np.append(
            np.minimum(items, model.data.placeholder_item), request.earlier_picks
        )
        scores = (
            self.predict_ratings(model_items) if by_enjoyment else model.score(request, model_items)
        )
        if self.known_group is not None and not by_enjoyment:
            scores = self.known_group.blend_scores(model, scores, model_items)
        if self.exclude_seen != "any":
            disliked, seen_mask = _find_interactions(members, model_items)
            scores = _demote_dislikes(scores, disliked, kind)
            if self.exclude_seen == "all":
                seen = seen_mask[:, : len(items)]
        if len(request.earlier_picks):
            request = replace(
                request, earlier_scores=_score_earlier_picks(request, scores, seen, kind)
            )
        # If the model ignores links, as Simple_PFGR does, the strategy must not use them either.
        if not getattr(model.options, "links", True):
            request = request.drop_links()
        return GroupScores(request, kind, items, scores[:, : len(items)], seen)


def _build_item_mask(rows: Csr, items: Array) -> Array:
    mask, order = np.zeros((rows.height, len(items)), bool), items.argsort(kind="stable")
    indices, is_found = search_sorted(items[order], rows.columns)
    mask[rows.row_indices[is_found], order[indices[is_found]]] = True
    return mask


def _find_interactions(members: UserBatch, items: Array) -> tuple[Array, Array]:
    """Return the flat indices of dislikes in a (member, item) matrix, and a mask of other seen
    items.

    The result is cached on `members`, since an evaluation scores the same `items` with many models.
    """
    if (cached_items := members.cache.get("interaction_items")) is None or not np.array_equal(
        cached_items, items
    ):
        disliked = np.flatnonzero(_build_item_mask(members.dislikes, items))
        seen_mask = _build_item_mask(members.seen_items, items)
        seen_mask.put(disliked, False)
        members.cache.update(
            {"interaction_items": items, "interactions": (disliked, to_readonly(seen_mask))}
        )
    interactions: tuple[Array, Array] = members.cache["interactions"]
    return interactions


def _demote_dislikes(scores: Array, disliked: Array, kind: ScoreKind) -> Array:
    if len(disliked) == 0:
        return scores
    scores, lowest_scores = np.array(scores, np.float32, order="C"), 0
    if kind != "probability":
        low, high = scores.min(axis=1), scores.max(axis=1)
        floors = low - DISLIKE_MARGIN * np.where(high > low, high - low, 1)
        lowest_scores = floors[disliked // scores.shape[1]]
    scores.put(disliked, lowest_scores)
    return scores


def _score_earlier_picks(request: Request, scores: Array, seen: Array, kind: ScoreKind) -> Array:
    """Return each member's preference for each earlier pick: observed if any, else predicted."""
    picks, seen_items = request.earlier_picks, request.members.seen_items
    shifted_ratings = seen_items.replace_values(1 + seen_items.values.clip(0, 1)).to_dense(picks)
    abstains = np.hstack([seen, shifted_ratings > 0])
    predicted = compute_relative_scores(
        normalise_scores(scores, abstains, kind, "probability"), abstains
    )[:, -len(picks) :]
    return np.where(shifted_ratings > 0, shifted_ratings - 1, predicted)
