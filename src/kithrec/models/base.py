"""Base class of the models, which learn arrays from a `Dataset` and score items for users."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import ClassVar, Literal, Self

import numpy as np

from kithrec.compute.blas import limit_blas_threads
from kithrec.compute.blocks import Workers
from kithrec.compute.csr import Csr, sort_unique
from kithrec.compute.kernel import Array
from kithrec.compute.memory import require_memory
from kithrec.compute.topk import allocate_heaps, argsort_top_k
from kithrec.data.dataset import Dataset
from kithrec.data.merge import IndexMaps
from kithrec.errors import KithrecError
from kithrec.models.drift import Drift
from kithrec.models.layout import Layout, State, conform_state, find_invalid_array
from kithrec.models.reasons import NO_STRONG_REASON
from kithrec.models.request import Request
from kithrec.models.similarity import build_cosine_lookup, score_similar_items
from kithrec.models.user_batch import UserBatch, UserProfile
from kithrec.options import Configurable, Options

ScoreKind = Literal["probability", "real"]
#: Above this many members times items, a group's candidates are its members' top items only.
MAX_FULL_SCORING_CELLS = 50_000_000
BYTES_PER_ROW = 40


class Model[OptionsT: Options](Configurable[OptionsT], ABC):
    """Base class of the models. A subclass implements `layout`, `learn` and `score`.

    The other methods have working defaults. A per-item array has `data.item_slots` entries, of
    which the last represents any unknown item.

    Attributes:
        kind: "probability" if the scores are probabilities, otherwise "real".
        needs_ratings: Whether fitting requires explicit ratings.
        default_strategy: The strategy of a group request that names none.
        default_exclude_seen: The default of `exclude_seen` for a group request.
        data: The training data.
        seed: The seed of all random numbers.
        state: The read-only arrays that `learn` returned. A model file stores no other attribute
            that the model computes.
    """

    kind: ClassVar[ScoreKind] = "real"
    needs_ratings: ClassVar[bool] = False
    default_strategy: ClassVar[str] = "fair"
    default_exclude_seen: ClassVar[Literal["any", "all", "none"]] = "any"

    data: Dataset
    seed: int
    state: State

    @abstractmethod
    def layout(self) -> Layout:
        """Declare the arrays of `state`, which are validated after fitting and on loading.

        Returns:
            A `Floats`, `Indices` or `Sparse` specification for each array name.
        """

    @abstractmethod
    def learn(self, workers: Workers) -> State:
        """Fit to `self.data`, with all randomness derived from `self.seed`.

        Args:
            workers: The executor for parallel blocks and progress reports.

        Returns:
            The arrays that `layout` declares, by name.
        """

    @abstractmethod
    def score(self, request: Request, items: Array) -> Array:
        """Score `items` for each member. A score must not depend on the other items requested.

        Args:
            request: The members to score for.
            items: Item indices.

        Returns:
            A matrix of members by items, in which higher is better.
        """

    def relearn(self, previous: Self, maps: IndexMaps, workers: Workers) -> State:
        """Fit to updated data, with a warm start if the model has one. The default calls `learn`.

        Args:
            previous: The model that was fitted before the update.
            maps: The mapping from the user and item indices of `previous` to those of `self.data`.
            workers: The executor for parallel blocks and progress reports.

        Returns:
            The arrays that `layout` declares, by name.
        """
        return self.learn(workers)

    def measure_drift(self, data: Dataset, maps: IndexMaps) -> Drift | None:
        """Report to the update policy how far `data` have moved from this model's fit.

        Args:
            data: The updated data.
            maps: The mapping from the indices of `self.data` to those of `data`.

        Returns:
            The measurements, or by default None, for which no update is partial.
        """
        return None

    def relearn_partially(self, previous: Self, maps: IndexMaps, workers: Workers) -> State:
        """Refit only the users whose events changed. The default calls `relearn`.

        Args:
            previous: As for `relearn`.
            maps: As for `relearn`.
            workers: As for `relearn`.

        Returns:
            The arrays that `layout` declares, by name.
        """
        return self.relearn(previous, maps, workers)

    def estimate_memory(self) -> float:
        """Estimate the peak memory of `learn`.

        Returns:
            The number of bytes, excluding the dataset.
        """
        return BYTES_PER_ROW * (self.data.row_count + len(self.data.links.columns))

    @property
    def revision(self) -> int:
        """The version of the arrays. Increase it when their shape or meaning changes.

        A model file with a different revision is refitted when it is loaded.
        """
        return 1

    @property
    def uses_links(self) -> bool:
        """Whether the scores depend on the social links."""
        return False

    @property
    def notes(self) -> list[str]:
        """Messages about this fit for the user."""
        return []

    def propose(self, request: Request, allowed: Array, k: int) -> Array:
        """Retrieve the candidates from which a group's top `k` are selected.

        Args:
            request: The members.
            allowed: Boolean mask of the items that can be returned.
            k: The number of items that will be selected.

        Returns:
            Ascending item indices, all within `allowed`.
        """
        items = np.flatnonzero(allowed)
        if len(items) * len(request.members) <= MAX_FULL_SCORING_CELLS:
            return items
        depth = max(k, MAX_FULL_SCORING_CELLS // len(request.members) ** 2)
        top_items = self.best_items(request.members, allowed, request.members.seen_items, depth)[0]
        return sort_unique(top_items[top_items >= 0])

    def best_items(
        self, user_batch: UserBatch, allowed: Array, excluded_items: Csr, k: int
    ) -> tuple[Array, Array]:
        """Find each user's top `k` items.

        Args:
            user_batch: The users.
            allowed: Boolean mask of the items that can be returned.
            excluded_items: One row per user, with the items to omit for that user.
            k: The number of items per user.

        Returns:
            The item indices and their scores, as matrices of users by `k` in rank order. A row with
            fewer than `k` items is padded with the index -1.
        """
        top_items, scores = allocate_heaps(len(user_batch), k)
        for index in range(len(user_batch)):
            request = Request.from_members(self.data, user_batch.take_user(index))
            eligible = allowed.copy()
            eligible[excluded_items.get_row_columns(index)] = False
            items = self.propose(request, eligible, k)
            if len(items):
                item_scores = self.score(request, items)[0]
                order = argsort_top_k(item_scores, k)
                top_items[index, : len(order)] = items[order]
                scores[index, : len(order)] = item_scores[order]
        return top_items, scores

    def explain(self, profile: UserProfile, items: Array) -> Sequence[str]:
        """Explain why `items` are recommended.

        Args:
            profile: The user's history and links.
            items: Item indices.

        Returns:
            One short reason per item, which must be true of the data.
        """
        return [NO_STRONG_REASON] * len(items)

    def similar(self, item: int) -> Array:
        """Compute the similarity of every item to `item`.

        Args:
            item: An item index.

        Returns:
            One score per item. Only items with a positive score are listed as similar.
        """
        return score_similar_items(self.data, item)

    def build_similarity_lookup(self, items: Array) -> Callable[[int], Array]:
        """Prepare the pairwise similarities of `items`, for diversity re-ranking.

        Args:
            items: Item indices.

        Returns:
            A function from an index into `items` to that item's similarities, in [0, 1], to all of
            `items`.
        """
        return build_cosine_lookup(self.data, np.minimum(items, self.data.placeholder_item))

    def fit_copy(
        self,
        data: Dataset,
        seed: int,
        workers: Workers,
        warm_start: tuple[Self, IndexMaps] | None = None,
        is_partial: bool = False,
    ) -> Self:
        """Fit a copy of this model. This instance is not modified.

        Args:
            data: The training data.
            seed: The seed of all random numbers.
            workers: The executor for parallel blocks and progress reports.
            warm_start: A previous model and its index maps, to call `relearn` instead of `learn`.
            is_partial: Whether a warm start calls `relearn_partially` instead.

        Returns:
            The fitted model.

        Raises:
            KithrecError: If the model requires ratings and `data` has none, if memory is
                insufficient, or if the learned arrays do not match `layout`.
        """
        if self.needs_ratings and len(data.rated.columns) == 0:
            raise KithrecError(
                f"{type(self).__name__} requires ratings, but the dataset has none "
                f"({data.scale.describe()}). Use `model='blend'`."
            )
        model = self.bind_data(data, seed)
        require_memory(model.estimate_memory(), f"Fitting {type(self).__name__}")
        # SciPy bundles its own BLAS, and the thread limit applies only to loaded libraries.
        import_module("scipy.linalg")
        relearn = model.relearn_partially if is_partial else model.relearn
        with limit_blas_threads():
            state = model.learn(workers) if warm_start is None else relearn(*warm_start, workers)
        with np.errstate(over="ignore"):
            # `layout` can read a dimension from `state`.
            model.state = state
            model.state = conform_state(state, model.layout())
        if invalid_name := find_invalid_array(model.state, model.layout()):
            raise KithrecError(
                f"Training failed: the array {invalid_name!r} is not finite or does not match its "
                "layout. Use options closer to the defaults, such as a lower learning rate."
            )
        return model

    def apply_events(self, items: Array, weights: Array) -> Self:
        """Account for events that are newer than the fit. Only models of trends override this.

        Args:
            items: The item index of each event, in time order.
            weights: The weight of each event.

        Returns:
            The updated model. This instance is not modified.
        """
        return self

    def replace_data(self, data: Dataset) -> Self:
        """Attach the fitted state to another dataset.

        Args:
            data: A dataset that equals `self.data` in everything that the model learned from.

        Returns:
            A new model that shares `state` with this one.
        """
        model = self.bind_data(data, self.seed)
        model.state = self.state
        return model

    def bind_data(self, data: Dataset, seed: int) -> Self:
        """Create an unfitted model with the same options.

        Args:
            data: The training data of the new model.
            seed: The seed of the new model.

        Returns:
            A new instance, with no `state` yet.
        """
        model = type(self)(**dict(self.options))
        model.data, model.seed = data, seed
        return model
