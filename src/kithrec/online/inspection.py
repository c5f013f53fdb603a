"""Read a model with a store's newer rows without serving it, and describe one user."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from kithrec.data.dataset import Dataset
from kithrec.data.social.visitors import combine_owners
from kithrec.data.tombstones import hash_user_id
from kithrec.errors import UnknownIdError, format_examples
from kithrec.online.snapshot import Snapshot
from kithrec.recommender.facade import Recommender
from kithrec.storage.merges import find_accounts, find_visitors, read_pair_states
from kithrec.storage.model_file import FORMAT, StoredModel
from kithrec.storage.request_records import read_recent_lists
from kithrec.storage.store import Address, Store
from kithrec.storage.store_rows import HASHED_ID_PREFIX
from kithrec.storage.store_schema import BLOCKS, EVENTS, LINKS
from kithrec.training.jobs import catch_up_model, open_model_store
from kithrec.training.replay import is_stale

MAX_RECENT_LISTS = 100


def apply_newer_rows(model: Recommender, path: Path, address: Address) -> Recommender:
    """Return `model` as a server with the store at `address` would serve it now."""
    with open_model_store(address, path, create=False) as store:
        lineage = model.data.lineage
        if model.data.journal or (lineage and is_stale(lineage, store, store.read_head())):
            logging.getLogger("kithrec").warning(
                "%s does not match the store, so it is being rebuilt in memory. "
                "`kithrec train --once` saves the result.",
                path,
            )
            model = Recommender(catch_up_model(StoredModel(model.model, FORMAT, True), store, None))
        snapshot = Snapshot(model).advance_to_head(store, store.read_head())
    snapshot.update_trends()
    return snapshot.current


def describe_user(
    user_id: str, data: Dataset, store: Store | None, max_count: int
) -> dict[str, Any]:
    """Return up to `max_count` events, links and lists of a user. The store's rows come first.

    Raises:
        UnknownIdError: If the user has no rows, was erased, or was merged into an account.
    """
    events: list[dict[str, Any]] = []
    links: dict[str, dict[str, Any]] = {}
    lists: list[dict[str, Any]] = []
    erasures = dict.fromkeys(data.forgotten, True)
    blocked_pairs, visitors, accounts = data.blocks.pairs, list[str](), dict[str, str]()
    if store is not None:
        erasures |= store.read_erasures()
        events = [*map(_describe_event, store.read_user_rows(EVENTS, user_id, max_count))]
        for row in store.read_user_rows(LINKS, user_id, max_count):
            links.setdefault(row["friend_id"], {"weight": row["weight"], "origin": "store"})
        if data.lineage is not None and data.lineage.load_source is not None:
            data = data.lineage.load_source()
        with store.read() as connection:
            states = read_pair_states(connection, BLOCKS, user_id)
            blocked_pairs = frozenset(pair for pair, is_active in states.items() if is_active)
            lists = read_recent_lists(connection, user_id, min(max_count, MAX_RECENT_LISTS))
            visitors = find_visitors(connection, [user_id])
            accounts = find_accounts(
                connection, [user_id, *data.blocks.list_links(data.links, data.users, user_id)]
            )
    blocks = sorted(blocked for user, blocked in blocked_pairs if user == user_id)
    if (
        erasures.get(hash_user_id(user_id))
        or user_id in accounts
        or not (events or links or lists or blocks or visitors or user_id in data.users)
    ):
        raise UnknownIdError(f"Unknown user {format_examples([user_id])}.")
    indices = data.users.get_indices([user_id, *visitors])
    for friend, weight in data.blocks.list_links(data.links, data.users, user_id).items():
        if friend not in accounts:  # A merge stores the link again, with the account's id.
            links.setdefault(friend, {"weight": weight, "origin": "source"})
    current_links = [
        {"friend": friend} | link
        for friend, link in links.items()
        if link["weight"] > 0 and not erasures.get(hash_user_id(friend))
    ]
    events += _list_source_events(data, indices)
    return {
        "user": user_id,
        "events": events[:max_count],
        "links": current_links[:max_count],
        "lists": lists,
        "blocks": blocks[:max_count],
        "merged_ids": visitors[:max_count],
    }


def _describe_event(row: dict[str, Any]) -> dict[str, Any]:
    event_id = row["event_id"]
    return {
        "item": row["item_id"],
        "kind": row["kind"] or row["meaning"],
        "rating": row["value"],
        "time": row["event_time"],
        "id": None if event_id is None or event_id[0] == HASHED_ID_PREFIX else event_id,
        "origin": "store",
        "received_at": row["received_at"],
    }


def _list_source_events(data: Dataset, indices: Any) -> list[dict[str, Any]]:
    events = combine_owners(data.events.take_owners(indices), np.zeros_like(indices), data.reading)
    log, kind_names = events.log, data.reading.kind_names
    times = log.get_filled_column("times")
    return [
        {
            "item": data.items[int(log.keys[index])],
            "kind": kind_names[log.kinds[index]].removeprefix(":"),
            "rating": None if np.isnan(value := log.values[index]) else float(str(value)),
            "time": None if np.isnan(times[index]) else float(times[index]),
            "id": None,
            "origin": "source",
            "received_at": None,
        }
        for index in np.argsort(-times, kind="stable")
    ]
