"""Tombstones of erased users, and the removal of their rows from tables."""

import hashlib
from collections.abc import Collection, Iterable

import polars as pl

from kithrec.data.tables import Tables
from kithrec.data.vocabulary import Vocabulary


def hash_user_id(user: str) -> str:
    """Return the tombstone of `user`: a digest that reveals only whether a given id matches it."""
    return hashlib.blake2b(user.encode(), digest_size=16, person=b"kithrec").hexdigest()


def select_erased_ids(user_ids: Iterable[str], tombstones: Collection[str]) -> list[str]:
    """Return those of `user_ids` whose digests are in `tombstones`."""
    return [user for user in user_ids if hash_user_id(user) in tombstones] if tombstones else []


def drop_user_rows(tables: Tables, user_ids: Iterable[str]) -> Tables:
    """Return `tables` without the rows whose `user` or `friend` is in `user_ids`."""
    ids = pl.Series(list(user_ids), dtype=pl.String).implode()
    frames = tables.get_frames()
    for name, frame in frames.items():
        for role in {"user", "friend"} & set(frame.columns):
            frames[name] = frames[name].filter(~pl.col(role).is_in(ids))
    return Tables(**frames)


def drop_empty_groups(tables: Tables) -> Tables:
    """Return `tables` without the history of groups that have no members."""
    frames = tables.get_frames()
    if "group_history" in frames and "groups" in frames:
        frames["group_history"] = frames["group_history"].join(
            frames["groups"], on="group", how="semi", maintain_order="left"
        )
    return Tables(**frames)


def drop_tombstoned_rows(tables: Tables, tombstones: frozenset[str], notes: list[str]) -> Tables:
    """Return `tables` without the rows of users in `tombstones`, and append a note to `notes`."""
    user_ids = (
        Vocabulary.from_columns(tables.get_id_columns("user", "friend")) if tombstones else ()
    )
    if not (erased_ids := select_erased_ids(user_ids, tombstones)):
        return tables
    retained = drop_user_rows(tables, erased_ids)
    dropped_count = sum(
        frame.height - retained.get_frames()[name].height
        for name, frame in tables.get_frames().items()
    )
    notes.append(
        f"Set aside {dropped_count:,} row(s) of {len(erased_ids):,} user(s) who were forgotten. "
        "`readmit_users` accepts their rows again."
    )
    return retained
