"""`Dataset`: the indexed events, links, items and groups that all models share."""

import copy
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from kithrec.algorithms.trend import compute_ages
from kithrec.compute.csr import Csr, encode_pairs, sum_by_label
from kithrec.compute.kernel import Array, to_readonly
from kithrec.data.analysis.kind_weights import WEAK_MEANINGS, measure_weights
from kithrec.data.batch_digests import compute_batch_digest
from kithrec.data.events import EventLog, Events, encode_frame_pairs
from kithrec.data.history import History, KindTable
from kithrec.data.ingest_config import DataOptions, IngestConfig
from kithrec.data.items.catalogue import Catalogue
from kithrec.data.lineage import Journal, Lineage
from kithrec.data.scale import Scale
from kithrec.data.social.blocks import Blocks
from kithrec.data.tables import Tables
from kithrec.data.vocabulary import Vocabulary
from kithrec.io.grid import Source
from kithrec.io.kinds import Meaning

#: An item is new if it has fewer rows than this, all within this latest fraction of the events.
NEW_ITEM_ROWS, NEW_ITEM_AGE = 10, 0.02


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Events, links, items and groups, indexed for fitting. Create one with `Dataset.load`.

    Attributes:
        users: The user ids, by index.
        items: The item ids, by index.
        links: The (user, followed user) weights.
        notes: Messages from loading, such as which rows were dropped and why.
    """

    users: Vocabulary
    items: Vocabulary
    groups: Vocabulary
    events: Events
    #: The (user, followed user) weights, all positive.
    links: Csr
    catalogue: Catalogue
    #: The (group, member) matrix.
    members: Csr
    group_events: Events
    scale: Scale
    reading: IngestConfig = field(default_factory=IngestConfig)
    #: Tombstones: digests of the erased users' ids, whose rows later updates drop.
    forgotten: frozenset[str] = frozenset()
    #: Digests of the latest event batches without times or ids, used to detect retries.
    receipts: tuple[int, ...] = ()
    #: The active blocks, and the links that they keep out of `links`.
    blocks: Blocks = field(default_factory=Blocks)
    lineage: Lineage | None = None
    journal: Journal | None = None
    #: Not saved: when the items table was written, in Unix seconds; and the digests of the users
    #: who were readmitted since loading, so that saving over an older file does not erase them.
    items_time: float = 0.0
    readmitted: frozenset[str] = frozenset()
    #: Not saved: the attributes of items that a store has and `items` lacks, by id and column.
    pending_items: Mapping[str, Mapping[str, str | None]] = field(default_factory=dict)
    #: Not saved: the notes from loading, and a description of each column's role.
    notes: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()

    @staticmethod
    def load(
        ratings: Source,
        *,
        links: Source | None = None,
        items: Source | None = None,
        groups: Source | None = None,
        group_history: Source | None = None,
        forget_users: Any = (),
        background: str | os.PathLike[str] | None = None,
        matches: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> Dataset:
        """Read and index ratings, and any other tables.

        Each table is a path, a Polars or pandas frame, or a `Query`.

        Args:
            ratings: The ratings or events: one table, or a list of tables.
            links: The users whom each user follows.
            items: The items' titles and attributes.
            groups: The members of each group.
            group_history: The items that each group has chosen.
            forget_users: The users to erase: ids, a path or a frame.
            background: A directory, or the name of a public data set, with other users' ratings to
                learn from.
            matches: A file that receives the items matched to `background`. Corrections in an
                existing file are applied.
            **options: The fields of `DataOptions`, such as `columns`, `scale` and `kinds`.

        Returns:
            The dataset. Its `notes` report dropped rows.

        Raises:
            KithrecError: If a table cannot be read, is ambiguous, or has no usable rows.
        """
        from kithrec.datasets.loading import load_dataset  # It imports this module.

        sources = dict(  # noqa: C408
            ratings=ratings, links=links, items=items, groups=groups, group_history=group_history
        )
        return load_dataset(sources, DataOptions(**options), forget_users, background, matches)

    @staticmethod
    def from_tables(tables: Tables, scale: Scale, reading: IngestConfig) -> Dataset:
        """Build a data set from tables that are already parsed and validated.

        Args:
            tables: The frames, with external ids.
            scale: The rating scale.
            reading: The settings with which `tables` were parsed.

        Returns:
            The indexed data set.
        """
        users = Vocabulary.from_columns(tables.get_id_columns("user", "friend"))
        items = Vocabulary.from_columns(tables.get_id_columns("item"))
        groups = Vocabulary.from_columns(tables.get_id_columns("group"))
        events, receipts = [], []
        for frame, owner, owners in (
            (tables.ratings, "user", users),
            (tables.group_history, "group", groups),
        ):
            log = EventLog.from_frame(
                frame, encode_frame_pairs(frame, owner, owners, items), reading
            )
            receipts.append(compute_batch_digest(log, owners, items, reading))
            events.append(Events.from_log(len(owners), log, reading))
        return Dataset(
            users=users,
            items=items,
            groups=groups,
            events=events[0],
            links=build_pair_matrix(
                len(users), *encode_weighted_pairs(tables.links, user=users, friend=users)
            ),
            catalogue=Catalogue.from_rows(tables.items, items),
            members=build_pair_matrix(
                len(groups), *encode_weighted_pairs(tables.groups, group=groups, user=users)
            ),
            group_events=events[1],
            scale=scale,
            reading=reading,
            receipts=tuple(digest for digest in receipts if digest is not None),
        ).fit_kind_weights()

    def fit_kind_weights(self) -> Dataset:
        """Estimate the weights of weak event kinds, such as views, from the events.

        Returns:
            A data set with those weights.
        """
        if not self.reading.kinds:
            return self
        unweighted = replace(self, reading=replace(self.reading, weights={}))
        weights = measure_weights(unweighted.history, self.item_slots).round(3).tolist()
        kind_weights = zip(self.reading.kind_names, self.reading.meanings, weights, strict=True)
        weak_weights = {
            name: weight for name, meaning, weight in kind_weights if meaning in WEAK_MEANINGS
        }
        return replace(self, reading=replace(self.reading, weights=weak_weights))

    def tables(self) -> Tables:
        """Return the data as Polars frames with external ids.

        Returns:
            The frames `ratings`, `links`, `items`, `groups` and `group_history`.
        """
        users, groups = self.users.ids, self.groups.ids
        links, members = self.links, self.members
        return Tables(
            self.events.to_frame("user", self.users, self.items, self.reading),
            pl.DataFrame(
                {
                    "user": users.gather(links.row_indices),
                    "friend": users.gather(links.columns),
                    "weight": links.values.astype(np.float64),
                }
            ),
            self._build_items_table(),
            pl.DataFrame(
                {"group": groups.gather(members.row_indices), "user": users.gather(members.columns)}
            ),
            self.group_events.to_frame("group", self.groups, self.items, self.reading),
        )

    def _build_items_table(self) -> pl.DataFrame:
        """Return the items table. It omits items known only from events, so erasure can remove
        them.
        """
        table = self.catalogue.to_frame(self.items)
        has_no_events = np.bincount(self.events.rows.columns, minlength=len(self.items)) == 0
        has_value = [column.is_not_null() for column in table.drop("item")]
        return table.filter(pl.any_horizontal(pl.Series(has_no_events), *has_value))

    def has_same_content(self, other: Dataset) -> bool:
        """Compare two data sets.

        Args:
            other: The data set to compare with.

        Returns:
            Whether `other` is equal in everything from which a model learns.
        """
        left_arrays, right_arrays = (
            (*dataset.links, *dataset.members) for dataset in (self, other)
        )
        return (
            all(
                getattr(self, name).texts == getattr(other, name).texts
                for name in ("users", "items", "groups")
            )
            and self.events.equals(other.events)
            and self.group_events.equals(other.group_events)
            and all(map(np.array_equal, left_arrays, right_arrays, strict=False))
            and self.catalogue.columns == other.catalogue.columns
        )

    def filter_rows(self, mask: Array) -> Dataset:
        """Select interactions.

        Args:
            mask: A boolean for each entry of `history.rows`.

        Returns:
            A copy with the same ids and only the events of the entries in `mask`.
        """
        return replace(self, events=self.history.select_events(self.events, mask))

    def replace_attributes(self, cells: Iterable[tuple[str, str | None, str | None]]) -> Dataset:
        """Apply newer item attributes.

        Args:
            cells: The (item, column, value) cells.

        Returns:
            A copy whose filters see `cells`.
        """
        changes: dict[str, dict[int, str | None]] = {}
        pending_items = dict(self.pending_items)
        for item, column, value in cells:
            if column is not None:
                changes.setdefault(column, {})[self.items.get_index(item)] = value or None
                if item not in self.items:
                    pending_items[item] = {**pending_items.get(item, {}), column: value or None}
        updated = copy.copy(self)  # `replace` would drop the cached properties.
        cached = vars(updated)
        cached["pending_items"] = pending_items
        cached.pop("extended_catalogue", None)
        cached["catalogue"] = self.catalogue.replace_values(changes)
        if not np.array_equal(updated.catalogue.retired, self.catalogue.retired):
            cached.pop("listable", None)
        if "title" in changes:
            cached.pop("item_labels", None)
        return updated

    def drop_links(self) -> Dataset:
        """Remove the links.

        Returns:
            A copy with the same users and no links.
        """
        return replace(self, links=Csr.empty(self.user_count), blocks=Blocks(self.blocks.pairs))

    def drop_times(self) -> Dataset:
        """Remove the timestamps.

        Returns:
            A copy whose events have no timestamps.
        """
        return replace(self, events=replace(self.events, times=np.empty(0), after=np.empty(0)))

    def __repr__(self) -> str:
        return (
            f"Dataset({len(self.users.visible_ids):,} users, {len(self.items):,} items, "
            f"{self.row_count:,} rows, {len(self.links.columns):,} links)"
        )

    @cached_property
    def extended_catalogue(self) -> Catalogue:
        """The catalogue, followed by a row for each of `pending_items`."""
        changes: dict[str, dict[int, str | None]] = {}
        for index, cells in enumerate(self.pending_items.values(), len(self.items)):
            for column, value in cells.items():
                changes.setdefault(column, {})[index] = value
        blanks = [None] * len(self.pending_items)
        columns = {name: [*cells, *blanks] for name, cells in self.catalogue.columns.items()}
        return Catalogue(columns, len(self.items) + len(blanks)).replace_values(changes)

    @cached_property
    def latest_time(self) -> float | None:
        """The largest absolute event time, which distinguishes timestamps from ordinal times."""
        times = self.events.times
        return float(max(np.nanmax(times), -np.nanmin(times))) if len(times) else None

    @cached_property
    def kinds(self) -> KindTable:
        return KindTable.from_config(self.reading)

    @cached_property
    def history(self) -> History:
        """One row for each user and item."""
        return History.from_events(self.events, self.scale, self.kinds)

    @cached_property
    def group_history(self) -> History:
        return History.from_events(self.group_events, self.scale, self.kinds)

    @property
    def user_count(self) -> int:
        return len(self.users)

    @property
    def row_count(self) -> int:
        return len(self.history.kinds)

    @property
    def placeholder_item(self) -> int:
        """The index after the last item. It has no events, and represents any unknown item."""
        return len(self.items)

    @property
    def item_slots(self) -> int:
        """The length of a model's per-item arrays: all items and the placeholder item."""
        return len(self.items) + 1

    @cached_property
    def item_labels(self) -> tuple[list[str], list[str | None]]:
        """The id and title of each item, with an empty entry for the placeholder item."""
        return [*self.items, ""], [*(self.catalogue.titles or [None] * len(self.items)), None]

    @cached_property
    def listable(self) -> Array:
        """A mask of the items that may be listed: all but retired items and the placeholder."""
        return to_readonly(np.append(~self.catalogue.retired, False))

    @property
    def has_ratings(self) -> bool:
        return self.scale.feedback == "ratings" and bool(
            (self.history.kinds == Meaning.RATING).any()
        )

    @cached_property
    def rated(self) -> Csr:
        """The (user, item) ratings, normalised to [0, 1]. With explicit ratings, a dislike is 0."""
        history = self.history
        is_rated = ~np.isnan(history.normalised) & (self.scale.feedback == "ratings")
        rows = history.rows.replace_values(history.normalised)
        return rows if is_rated.all() else rows.filter_entries(is_rated)

    @property
    def tastes(self) -> Csr:
        """The (user, item) preference weights: 1 for a like, and a stored 0 for a dislike."""
        return self.history.tastes

    @property
    def liked(self) -> Array:
        """A mask of the history rows that are likes."""
        return self.history.liked

    @cached_property
    def activity(self) -> tuple[Array, Array, Array]:
        """The item, preference weight and age of each event. Without times, every age is 1."""
        is_plain = len(self.events) == self.row_count
        event_rows = (
            self.history
            if is_plain
            else History.from_unaggregated_events(self.events, self.scale, self.kinds)
        )
        ages = (
            compute_ages(event_rows.times)
            if len(event_rows.times)
            else np.ones(len(self.events), np.float32)
        )
        return event_rows.rows.columns, event_rows.tastes.values, ages

    @cached_property
    def item_counts(self) -> Array:
        return to_readonly(sum_by_label(self.history.rows.columns, None, self.item_slots))

    @cached_property
    def is_new_item(self) -> Array:
        """A mask of the items with no rows, or with only a few that are all recent."""
        items, _, ages = self.activity
        is_new = self.item_counts < NEW_ITEM_ROWS
        is_new[items[ages >= NEW_ITEM_AGE]] = False
        return to_readonly(is_new & self.listable)

    @cached_property
    def item_users(self) -> Csr:
        """The (item, user) matrix of likes."""
        return self.tastes.filter_entries(self.liked).transpose(self.item_slots)

    @cached_property
    def rating_sums(self) -> Array:
        """The sum of each item's normalised ratings, where an unrated row counts as 1."""
        ratings = np.nan_to_num(self.history.normalised, nan=1)
        return to_readonly(np.bincount(self.history.rows.columns, ratings, self.item_slots))

    @cached_property
    def like_counts(self) -> Array:
        return to_readonly(
            sum_by_label(self.history.rows.columns, self.liked, self.item_slots), np.int64
        )


def encode_weighted_pairs(
    frame: pl.DataFrame | None, **vocabularies: Vocabulary
) -> tuple[Array, Array]:
    """Return the pair keys and weights of `frame`, whose id columns are the keyword names."""
    if frame is None:
        return np.empty(0, np.int64), np.empty(0)
    keys = encode_pairs(*(ids.get_indices(frame[role]) for role, ids in vocabularies.items()))
    weights = frame["weight"].fill_null(1).to_numpy() if "weight" in frame.columns else None
    return keys, np.ones(len(keys)) if weights is None else weights


def build_pair_matrix(height: int, keys: Array, weights: Array) -> Csr:
    """Return a sparse matrix with the last weight of each pair, omitting non-positive weights."""
    order = np.argsort(keys, kind="stable")
    retained_indices = order[np.append(np.diff(keys[order]) != 0, True)[: len(keys)]]
    retained_indices = retained_indices[weights[retained_indices] > 0]
    lengths = np.bincount(keys[retained_indices] >> 32, minlength=height)
    return Csr.from_lengths(lengths, keys[retained_indices] & 0xFFFFFFFF, weights[retained_indices])
