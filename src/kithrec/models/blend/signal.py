"""The `Signal` interface: a source of ranker features and, optionally, of candidates."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

from kithrec.compute.blocks import Workers
from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array, to_readonly
from kithrec.data.dataset import Dataset
from kithrec.data.merge import IndexMaps
from kithrec.models.blend.options import BlendOptions
from kithrec.models.blend.partial_update import PartialUpdate
from kithrec.models.layout import Layout, State
from kithrec.models.reasons import Kind, Reason
from kithrec.models.user_batch import UserBatch, UserProfile


@dataclass(frozen=True)
class Feature:
    """One input column of the ranker, identified by a unique `name`."""

    name: str
    #: Its weight in the linear fallback ranker, which is used when there is too little training
    #: data.
    weight: float = 0
    #: The kind of reason for an item whose score this feature raises.
    reason: Kind | None = None


@dataclass(frozen=True)
class Queries:
    """A batch of users, or of known groups, to compute features for."""

    user_batch: UserBatch
    #: Each query's row in the signals' state, where groups follow the users; -1 for a guest.
    nodes: Array
    #: The node whose followers are used: equal to `nodes`, or -1 to ignore followers.
    followed: Array
    are_groups: bool = False

    @staticmethod
    def from_batch(user_batch: UserBatch) -> Queries:
        return Queries(user_batch, user_batch.indices, user_batch.indices)

    def __len__(self) -> int:
        return len(self.nodes)

    def take(self, rows: Array | slice) -> Queries:
        nodes, followed = to_readonly(self.nodes[rows]), to_readonly(self.followed[rows])
        return Queries(self.user_batch.take(rows), nodes, followed, self.are_groups)


@dataclass(frozen=True)
class CandidateQuery:
    """The filters and the size of one candidate search."""

    #: A mask over the items, and for each query the items to exclude.
    allowed: Array
    excluded_items: Csr
    #: The number of candidates that the collaborative signal adds to the other signals' proposals.
    count: int


@dataclass(frozen=True)
class FeatureColumns:
    """One signal's columns of `table`, which is queries by items by features.

    Assign to a feature by its name: `out["name"] = values`.
    """

    table: Array
    start: int
    names: Sequence[str]

    def __setitem__(self, name: str, values: Array) -> None:
        self.table[:, :, self.start + self.names.index(name)] = values


@dataclass(frozen=True)
class FitContext:
    """The inputs of `Signal.fit` other than the dataset."""

    seed: int
    workers: Workers
    #: The same signals fitted on fewer rows, for a warm start. `maps` is set after an update, and
    #: is None if the indices are unchanged.
    previous: Sequence[Signal] = ()
    maps: IndexMaps | None = None
    #: Whether `previous` was fitted on rows that are now held out, which forbids a warm start.
    has_leakage: bool = False
    #: False for a fold that has no queries about items without interactions.
    ranks_new_items: bool = True
    #: Set if the update is small enough to be applied partially.
    update: PartialUpdate | None = None

    def find_previous[SignalT: Signal](self, signal: SignalT) -> SignalT | None:
        """Return the signal in `previous` that has the type of `signal`, or None."""
        return next(
            (candidate for candidate in self.previous if isinstance(candidate, type(signal))), None
        )


@dataclass(eq=False)
class Signal(ABC):
    """Base class of the signals of `blend`.

    A subclass declares `name` and `features`, and implements `layout`, `fit` and `describe`.
    """

    name: ClassVar[str]
    features: ClassVar[tuple[Feature, ...]]
    #: The number of candidates that `propose` returns for each query.
    proposal_count: ClassVar[int] = 0
    #: The names of the arrays in a fold's state that warm-start a fit on more rows.
    warm_start_arrays: ClassVar[tuple[str, ...]] = ()

    data: Dataset
    options: BlendOptions
    #: The signals that precede this one in `SIGNALS`, which are already fitted.
    dependencies: Sequence[Signal] = ()
    #: The read-only arrays that `fit` returned. A model file stores nothing else of the signal.
    state: State = field(default_factory=dict)

    @classmethod
    def applies(cls, data: Dataset) -> bool:
        """Decide whether `blend` uses this signal.

        Args:
            data: The training data.

        Returns:
            Whether `data` has the inputs that the signal needs.
        """
        return True

    @abstractmethod
    def layout(self) -> Layout:
        """Declare the arrays of `state`, as `Model.layout` does.

        Returns:
            A `Floats`, `Indices` or `Sparse` specification for each array name.
        """

    @abstractmethod
    def fit(self, fitting: FitContext) -> State:
        """Fit to `self.data` alone, which during ranker training lacks the held-out rows.

        Args:
            fitting: The seed, the workers and the signals for a warm start.

        Returns:
            The arrays that `layout` declares, by name.
        """

    def update_partially(self, previous: Self, update: PartialUpdate, fitting: FitContext) -> State:
        """Apply a partial update. The default calls `fit`; override it if `fit` is slow.

        Args:
            previous: This signal before the update.
            update: The changed users and their new events.
            fitting: As for `fit`.

        Returns:
            The arrays that `layout` declares, by name.
        """
        return self.fit(fitting)

    @abstractmethod
    def describe(self, queries: Queries, items: Array, out: FeatureColumns) -> None:
        """Write the value of each feature for `items` to `out`.

        Args:
            queries: The users or groups.
            items: Item indices, as queries by items. Padding is -1, which indexes the slot of the
                unknown item and so needs no special case.
            out: The columns of this signal's features.
        """

    def propose(self, queries: Queries, candidate_query: CandidateQuery, out: Array) -> None:
        """Write candidates to `out`. This is called only if `proposal_count` is positive.

        Args:
            queries: The users or groups.
            candidate_query: The filters that a candidate must pass.
            out: Item indices, as queries by `proposal_count`, initialised to -1.

        Raises:
            NotImplementedError: If the subclass does not override this method.
        """
        raise NotImplementedError

    def explain(self, kind: Kind, profile: UserProfile, items: Array) -> Sequence[Reason | None]:
        """Build reasons for the items whose scores this signal raises.

        Args:
            kind: The `reason` of one of this signal's features.
            profile: The recipient of the reasons.
            items: Item indices.

        Returns:
            For each item, a true reason of that kind, or None.
        """
        return [None] * len(items)

    def apply_events(self, items: Array, weights: Array) -> Self:
        """Account for events that arrived after the fit. The default ignores them.

        Args:
            items: The item index of each event, in chronological order.
            weights: The weight of each event.

        Returns:
            The updated signal. `self` is not modified.
        """
        return self

    def to_warm_start(self, data: Dataset) -> Self:
        """Drop all state but `warm_start_arrays`, so that a fold's memory can be freed.

        Args:
            data: The dataset to attach in place of the fold's.

        Returns:
            A signal that is usable only as a warm start.
        """
        state = {name: self.state[name] for name in self.warm_start_arrays}
        return type(self)(data, self.options, (), state)

    def get_dependency[SignalT: Signal](self, signal_class: type[SignalT]) -> SignalT:
        """Look up a signal that precedes this one.

        Args:
            signal_class: The class of a signal in `dependencies`.

        Returns:
            Its fitted instance.
        """
        return next(
            candidate for candidate in self.dependencies if isinstance(candidate, signal_class)
        )
