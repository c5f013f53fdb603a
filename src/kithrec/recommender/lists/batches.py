"""Batch requests for many users, groups or items, computed in blocks."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from kithrec.compute.blocks import Workers, split_by_cost, split_into_blocks
from kithrec.compute.forking import require_polars_threads
from kithrec.data.vocabulary import UNKNOWN
from kithrec.errors import KithrecError, format_examples
from kithrec.ingest.tabular.reader import read_table
from kithrec.io import schemas
from kithrec.io.cells import to_id, to_list
from kithrec.io.grid import is_source
from kithrec.recommender.lists.groups import GroupJob
from kithrec.recommender.lists.item_rankings import BrowseJob
from kithrec.recommender.lists.personal import UserJob
from kithrec.recommender.lists.pipeline import Job
from kithrec.recommender.lists.user_rankings import LinkJob
from kithrec.recommender.requests import UserSpec
from kithrec.recommender.results import log_notes

#: A large batch uses larger blocks, since each block may cost one pass over all item vectors.
TARGET_BLOCK_COUNT, MIN_BLOCK_USERS, MAX_BLOCK_USERS = 64, 512, 8192
MAX_BLOCK_ROWS = 500_000
MAX_BLOCK_MEMBERS = 200
BlockResult = tuple[pl.DataFrame, list[str]]


def _resolve_users(job: Job[Any], users: Any) -> list[str]:
    """Return the distinct user ids in `users`: ids, a path or a frame, or None for all users."""
    require_polars_threads("A batch")
    if users is None:
        return sorted(
            {*job.model.data.users.visible_ids, *job.recent.updated_users} - job.recent.erased
        )
    if not is_source(users):
        return list(dict.fromkeys(to_id(user) for user in to_list(users)))
    table = read_table(users, schemas.USERS, job.options["reading"])
    job.resolver.notes += table.notes
    return table.rows["user"].unique(maintain_order=True).to_list()


def stream_users(job: UserJob, users: Any, workers: Workers) -> Iterator[pl.DataFrame]:
    candidates = job.filters.candidates
    if users is None and candidates is not None and candidates.owners is not None:
        users = candidates.owners.texts
    names = _resolve_users(job, users)
    job.filters.check_owners(names)
    return _stream_tables(job, stream_id_blocks(job, names, workers), "user", names, names)


def stream_people(job: LinkJob, users: Any, workers: Workers) -> Iterator[pl.DataFrame]:
    names = _resolve_users(job, users)
    return _stream_tables(job, stream_id_blocks(job, names, workers), "user", names, names)


def stream_similar(
    job: BrowseJob, items: Any, workers: Workers, user: UserSpec | None
) -> Iterator[pl.DataFrame]:
    require_polars_threads("A batch")
    names = _resolve_query_items(job, items)
    job.prepare_batch(user)
    return _stream_tables(job, stream_id_blocks(job, names, workers), "item", names, [])


def _resolve_query_items(job: BrowseJob, items: Any) -> list[str]:
    """Return distinct item ids for ids or titles, a path or a frame; for None, all listable."""
    data = job.resolver.data
    if items is None:
        return [data.items[index] for index in np.flatnonzero(data.listable).tolist()]
    if is_source(items):
        table = read_table(
            items, schemas.build_item_list_schema("items", "user"), job.options["reading"]
        )
        job.resolver.notes += table.notes
        items = table.rows["item"].to_list()
    names = list(dict.fromkeys(map(to_id, to_list(items))))
    resolver = replace(job.resolver, notes=[])
    indices = data.items.get_indices(names).tolist()
    # As in `candidates`, a number among numeric ids is an unknown id and not a title.
    has_numeric_ids, unknown = data.items[0].isdecimal(), []
    for position, name in enumerate(names):
        may_be_title = resolver.strict or not (has_numeric_ids and name.isdecimal())
        if indices[position] == UNKNOWN and may_be_title:
            indices[position] = resolver.resolve_item(name)
        if indices[position] == UNKNOWN:
            unknown.append(name)
    if unknown:
        job.resolver.notes.append(
            f"{len(unknown):,} of {len(names):,} items are unknown or ambiguous and get no list: "
            f"{format_examples(unknown)}. Known ids look like {format_examples(data.items, 2)}."
        )
    return [data.items[index] for index in dict.fromkeys(indices) if index != UNKNOWN]


def stream_id_blocks(job: Any, names: list[str], workers: Workers) -> Iterator[BlockResult]:
    """Yield the table and notes of each block of `names`, from `job.recommend_block`."""
    block_size = int(np.clip(len(names) // TARGET_BLOCK_COUNT, MIN_BLOCK_USERS, MAX_BLOCK_USERS))
    block_size = min(block_size, max(1, MAX_BLOCK_ROWS // (job.n + job.options["offset"])))
    blocks = [names[block] for block in split_into_blocks(len(names), block_size)] or [[]]
    return workers.stream_blocks(type(job).recommend_block, job, blocks, "Recommending")


def stream_groups(job: GroupJob, groups: Any, workers: Workers) -> Iterator[pl.DataFrame]:
    require_polars_threads("A batch")
    members = _resolve_groups(job, groups)
    names = [name for name, _ in members]
    user_ids = sorted({user for _, member_ids in members for user in member_ids})
    job.check_weights(user_ids)
    job.filters.check_owners(names)
    sizes = np.array([len(member_ids) + 1 for _, member_ids in members])
    blocks = [members[block] for block in split_by_cost(sizes, MAX_BLOCK_MEMBERS)] or [[]]
    block_results = workers.stream_blocks(type(job).recommend_block, job, blocks, "Recommending")
    return _stream_tables(job, block_results, "group", names, user_ids)


def _resolve_groups(job: GroupJob, groups: Any) -> list[tuple[str, list[str]]]:
    """Return (group id, member ids) pairs from a mapping, path or frame; for None, the model's."""
    data = job.model.data
    if groups is None:
        if len(data.members.columns) == 0:
            raise KithrecError("The model was fitted without groups. Name some with `groups`.")
        rows = (
            (name, data.members.get_row_columns(group_index))
            for group_index, name in enumerate(data.groups)
        )
        return [(name, [data.users[user] for user in row]) for name, row in rows if len(row)]
    if isinstance(groups, Mapping):
        return [
            (to_id(name), [*map(to_id, to_list(member_ids))]) for name, member_ids in groups.items()
        ]
    fitted_schema = data.reading.tables.get("groups")
    table = read_table(
        groups, schemas.GROUPS, job.options["reading"], fitted_schema, data.users.ids
    )
    if "weight" in table.rows.columns:
        table.drop_rows(pl.col("weight") <= 0, "member(s) with a weight of zero or less")
        table.add_note("a weight says only whether someone is a member. See `weights`.")
    job.resolver.notes += table.notes
    return table.rows.group_by("group", maintain_order=True).agg("user").rows()


def _stream_tables(
    job: Job[Any],
    block_results: Iterable[BlockResult],
    owner: str,
    names: list[str],
    users: list[str],
) -> Iterator[pl.DataFrame]:
    """Log the request's notes, and return an iterator over the tables of `block_results`.

    After the last table, log the number of short lists and the cause for one of them.
    """
    known_users = job.model.data.users
    log_notes(job.resolver.notes)
    if unknown_ids := [
        name for name in users if name not in known_users and name not in job.recent.updated_users
    ]:
        log_notes([
            f"{len(unknown_ids):,} of {len(users):,} users are unknown and are served as guests: "
            f"{format_examples(unknown_ids)}. Known ids look like "
            f"{format_examples(known_users.visible_ids, 2)}."
        ])  # fmt: skip

    def generate_tables() -> Iterator[pl.DataFrame]:
        full_count, example_note = 0, ""
        for table, notes in block_results:
            full_count += int((table["rank"] == job.options["offset"] + job.n).sum())
            example_note = example_note or next(iter(notes), "")
            yield table
        if short_count := len(names) - full_count:
            summary = f"{short_count:,} of {len(names):,} {owner}s got fewer than {job.n:,}."
            log_notes([f"{summary} {example_note}"])

    return generate_tables()
