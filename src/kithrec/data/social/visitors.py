"""Move the rows of visitors to their accounts in a `Dataset`, without a rebuild from tables."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from kithrec.compute.csr import Csr, encode_pairs
from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset, build_pair_matrix
from kithrec.data.events import Events
from kithrec.data.ingest_config import IngestConfig
from kithrec.data.merge import IndexMap, IndexMaps
from kithrec.data.vocabulary import Vocabulary


def merge_visitors(data: Dataset, accounts: Mapping[str, str]) -> tuple[Dataset, IndexMaps]:
    """Return `data` with each key of `accounts` replaced by its value, and the index maps.

    Every key must be in `data.users`, and no value may be a key. The maps remove the visitors.
    """
    added_ids = {account for account in accounts.values() if account not in data.users}
    users = Vocabulary(sorted([*(u for u in data.users if u not in accounts), *added_ids]))
    maps = IndexMaps(
        IndexMap(users.get_indices(data.users.ids), len(users)),
        *(IndexMap.from_mask(np.ones(size, bool)) for size in (data.item_slots, len(data.groups))),
    )
    visitors, targets = data.users.get_indices(list(accounts)), maps.users.new_index.copy()
    targets[visitors] = users.get_indices(list(accounts.values()))

    owners = np.unique(targets[visitors])
    sources = np.append(maps.users.old_index[owners], visitors)
    rows = np.append(np.arange(len(owners)), owners.searchsorted(targets[visitors]))
    combined = combine_owners(data.events.take_owners(sources), rows, data.reading)
    events = data.events.filter_events((maps.users.new_index >= 0).repeat(data.events.rows.lengths))
    events = replace(events, rows=maps.users.remap_rows(events.rows, maps.items))

    followers, followed = targets[data.links.row_indices], targets[data.links.columns]
    link_weights = np.where(followers == followed, 0, data.links.values)
    members = data.members
    merged = replace(
        data,
        users=users,
        events=events.replace_owners(owners, combined),
        links=_build_max_matrix(len(users), followers, followed, link_weights),
        members=_build_max_matrix(
            members.height, members.row_indices, targets[members.columns], members.values
        ),
    )
    return merged.fit_kind_weights(), maps


def combine_owners(events: Events, rows: Array, reading: IngestConfig) -> Events:
    """Return `events` with owner `i` moved to `rows[i]`. An event that two owners have counts once.

    The events of one item are interleaved by time or arrival, and in a tie by owner.
    """
    log = events.log
    if len(moments := events.moments):
        # The running maximum within each pair keeps the order of one owner's events.
        ranks = np.unique(np.nan_to_num(moments, nan=-np.inf), return_inverse=True)[1]
        offsets = np.cumsum(np.diff(log.keys, prepend=-1) != 0) * len(ranks)
        log = log.take(np.argsort(np.maximum.accumulate(ranks + offsets) - offsets, kind="stable"))
    log = log._replace(keys=encode_pairs(rows[log.keys >> 32], log.keys & 0xFFFFFFFF))
    return Events.from_log(int(rows.max()) + 1, log, reading)


def _build_max_matrix(height: int, rows: Array, columns: Array, weights: Array) -> Csr:
    """Return the matrix with the largest of the `weights` of each pair, if that is positive."""
    order = np.argsort(weights, kind="stable")
    return build_pair_matrix(height, encode_pairs(rows, columns)[order], weights[order])
