"""The arguments of an update, read with the settings of the model's own tables and validated."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from kithrec.data.dataset import Dataset
from kithrec.data.delta import DatasetDelta, drop_unmatched_removals, find_superseded_removals
from kithrec.data.ingest_config import DataOptions, IngestConfig
from kithrec.data.items.catalogue import RETIRED
from kithrec.data.merge import IndexMaps
from kithrec.data.resolver import Resolver
from kithrec.data.tables import Tables
from kithrec.data.tombstones import drop_tombstoned_rows, hash_user_id
from kithrec.data.vocabulary import UNKNOWN, Vocabulary
from kithrec.errors import KithrecError, UnknownIdError, format_examples
from kithrec.ingest.erasure_lists import Erasures
from kithrec.ingest.id_formats import check_id_formats
from kithrec.ingest.matching.item_merging import merge_member_items
from kithrec.ingest.source_tables import Batch, ExistingSchema, read_tables
from kithrec.io.cells import to_id, to_list
from kithrec.io.grid import Source
from kithrec.io.kinds import Meaning
from kithrec.io.table import ATTRIBUTE_PREFIX
from kithrec.io.times import MIN_UNIX_TIME

#: If an update has this many ids and all are new, they are probably in another format.
MIN_SUSPICIOUS_ID_COUNT = 10


@dataclass(frozen=True)
class ChangeSet:
    """The result of reading an update's arguments."""

    delta: DatasetDelta
    erased_ids: list[str]
    notes: list[str]
    #: For each file, a sentence that gives each column's role.
    columns: tuple[str, ...]

    def apply(self, data: Dataset) -> tuple[Dataset, IndexMaps | None]:
        """Return the changed data, and index maps unless the model needs a full fit."""
        result, maps = self.delta.apply_to_source(data)
        ratings, group_history = self.delta.tables.ratings, self.delta.tables.group_history
        if group_history is not None:
            groups = result.groups.get_indices(group_history["group"])
            if not result.members.lengths[groups].all():
                raise KithrecError("The group history names a group without members. See `groups`.")
        if ratings is not None and ratings.height and result.events.equals(data.events):
            self.notes.append("The model holds these events already, so they change nothing.")
        if result.row_count == 0 and data.lineage is None:
            raise KithrecError("No rows of ratings would be left to learn from.")
        return replace(result, notes=tuple(self.notes), columns=self.columns), maps


@dataclass(frozen=True, kw_only=True)
class Changes(DataOptions):
    """The arguments of an update besides its ratings, with the options for reading them."""

    links: Source | None = None
    items: Source | None = None
    groups: Source | None = None
    group_history: Source | None = None
    forget_users: Any = ()
    #: Erased users whose new rows are to be accepted again.
    readmit_users: Any = ()
    #: Items, by id or title, that are never to be listed again.
    retire_items: Any = ()
    #: For each group, the users who leave it.
    remove_members: Mapping[Any, Any] = field(default_factory=dict)

    def collect_sources(self, ratings: Source | None) -> dict[str, Source | None]:
        names = ("links", "items", "groups", "group_history")
        return {"ratings": ratings} | {name: getattr(self, name) for name in names}

    def read(self, data: Dataset, ratings: Source | None) -> ChangeSet:
        batch = read_more(data, self.collect_sources(ratings), self)
        notes, readmitted = batch.notes, self._find_readmitted(data)
        tombstones = data.forgotten - readmitted
        tables = drop_tombstoned_rows(batch.tables, tombstones, notes)
        tables = drop_unmatched_removals(data, tables, batch.reading, notes)
        tables = _clear_superseded_removal_times(data, tables, batch.reading)
        tables = tables.append_tables(self._build_edits(data, notes))
        _check_new_ids(data, tables, notes)
        check_time_units(data.latest_time, tables)
        users = Vocabulary.from_columns([data.users.ids, *tables.get_id_columns("user", "friend")])
        erasures = Erasures.from_source(self.forget_users, users, self, notes)
        erasures.check_ids(users, tombstones, notes)
        erased = frozenset(map(hash_user_id, erasures.ids))
        delta = DatasetDelta(tables, batch.scale, batch.reading, erased, readmitted - erased)
        return ChangeSet(delta, erasures.ids, notes, tuple(batch.columns))

    def _find_readmitted(self, data: Dataset) -> frozenset[str]:
        user_ids = {hash_user_id(user): user for user in map(to_id, to_list(self.readmit_users))}
        for digest in user_ids.keys() - data.forgotten:
            if user_ids[digest] not in data.users:
                raise UnknownIdError(f"{format_examples([user_ids[digest]])} was never forgotten.")
        return data.forgotten.intersection(user_ids)

    def _build_edits(self, data: Dataset, notes: list[str]) -> Tables:
        """Express a retired item as an attribute, and a removed member as a weight of 0."""
        resolver = Resolver(data, notes=notes)
        retired = [data.items[resolver.resolve_item(item)] for item in to_list(self.retire_items)]
        removals = []
        for group, users in self.remove_members.items():
            members = data.members.get_row_columns(resolver.resolve_id("group", data.groups, group))
            for user in to_list(users):
                if resolver.resolve_id("user", data.users, user) not in members:
                    notes.append(
                        f"{format_examples([user])} was not a member of {format_examples([group])}."
                    )
                removals.append((to_id(group), to_id(user), 0.0))
        return Tables(
            items=pl.DataFrame({"item": retired, ATTRIBUTE_PREFIX + RETIRED: "true"})
            if retired
            else None,
            groups=pl.DataFrame(removals, ["group", "user", "weight"], orient="row")
            if removals
            else None,
        )


def read_more(data: Dataset, sources: Mapping[str, Source | None], options: DataOptions) -> Batch:
    """Read `sources` with the schema, scale and kinds of `data`."""
    times, categories = data.events.times, data.catalogue.category_names.ids
    has_ordinal_times = len(times) > 0 and not (times >= MIN_UNIX_TIME).any()
    held = ExistingSchema(data.scale, data.reading, data.users.ids, categories, has_ordinal_times)
    batch = read_tables(sources, options, held)
    if batch.exported_items is None and batch.title_basics is None:
        return batch
    return merge_member_items(batch, data.catalogue.to_frame(data.items))


def check_time_units(latest_time: float | None, tables: Tables) -> None:
    """Reject step numbers beside dates, since all of them would sort before any date."""
    if latest_time is None or tables.ratings is None or "time" not in tables.ratings.columns:
        return
    times = tables.ratings["time"].drop_nulls().to_numpy()
    if len(times) and (abs(times).max() < MIN_UNIX_TIME) != (latest_time < MIN_UNIX_TIME):
        raise KithrecError(
            f"The new rows have times such as {times[0]:.0f}, and the model has times such as "
            f"{latest_time:.0f}. Only one of them can be a date. Write them the same way."
        )


def _clear_superseded_removal_times(data: Dataset, tables: Tables, reading: IngestConfig) -> Tables:
    """Make undated each `remove` that `find_superseded_removals` selects."""
    rows = tables.ratings
    if rows is None or not {"kind", "time"} <= set(rows.columns):
        return tables
    names = [name for name, meaning in reading.kinds.items() if meaning == Meaning.REMOVE]
    removals = rows.with_row_index().filter(pl.col("kind").is_in(names))
    indices = find_superseded_removals(
        data, removals.select("index", "user", "item", "time").rows()
    )
    is_superseded = pl.int_range(pl.len()).is_in(indices)
    return replace(tables, ratings=rows.with_columns(pl.when(~is_superseded).then("time")))


def _check_new_ids(data: Dataset, tables: Tables, notes: list[str]) -> None:
    if (rows := tables.ratings) is not None and rows.height:
        columns = (rows["user"], data.items, data.users), (rows["item"], data.users, data.items)
        if all(
            (other.get_indices(ids) != UNKNOWN).any()
            and (expected.get_indices(ids) == UNKNOWN).all()
            for ids, other, expected in columns
        ):
            raise KithrecError(
                f"The new rows' users, such as {format_examples(rows['user'], 1)}, look like the "
                f"model's "
                "items, and their items like its users. Say which is which with `columns`."
            )
    for role, known in (("user", data.users), ("item", data.items)):
        ids = Vocabulary.from_columns(
            tables.get_id_columns(role, "friend" if role == "user" else role)
        ).ids
        new_ids = ids.filter(known.get_indices(ids) == UNKNOWN)
        notes += check_id_formats(f"new {role} id(s)", new_ids, known.ids)
        if len(known) and len(new_ids) == len(ids) >= MIN_SUSPICIOUS_ID_COUNT:
            notes.append(
                f"All {len(ids):,} {role}s in the new rows are new to the model: they look like "
                f"{format_examples(ids.head(3))}, against {format_examples(known.visible_ids)}."
            )
