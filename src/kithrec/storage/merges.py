"""Merges in the store: move a visitor's rows to an account, and redirect later ones."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import batched
from typing import TYPE_CHECKING

from sqlalchemy import Column, ColumnElement, Connection, Table, exists, or_, select

from kithrec.data.tombstones import select_erased_ids
from kithrec.storage.bulk import MAX_IDS_PER_STATEMENT, Row
from kithrec.storage.store_schema import (
    BLOCKS,
    EVENTS,
    LINKS,
    LOG_TABLES,
    MERGES,
    REQUEST_TABLES,
    USER_COLUMNS,
)

if TYPE_CHECKING:
    from kithrec.storage.transaction import WriteTransaction

#: The tables whose rows start with two user ids.
PAIR_TABLES = (LINKS, BLOCKS)
#: By table, the columns that are unique together with `user_id`.
_UNIQUE_KEYS = {EVENTS: ["dedup_key"]} | {
    table: [column.name for column in table.primary_key if column.name != "user_id"]
    for table in REQUEST_TABLES
}
_USER_COLUMN_SET = frozenset(USER_COLUMNS)
_SELECT_ANY_MERGE = f"SELECT 1 FROM {MERGES.name} LIMIT 1"


def find_accounts(connection: Connection, user_ids: Iterable[str]) -> dict[str, str]:
    """Return the account of each of `user_ids` that was merged. No account is itself merged."""
    if connection.exec_driver_sql(_SELECT_ANY_MERGE).first() is None:
        return {}
    return _select_merges(connection, MERGES.c.visitor_id, set(user_ids))


def find_visitors(connection: Connection, account_ids: Collection[str]) -> list[str]:
    """Return the ids that were merged into any of `account_ids`, in sorted order."""
    return sorted(_select_merges(connection, MERGES.c.user_id, account_ids))


def drop_erased_rows(table: Table, rows: list[Row], tombstones: Collection[str]) -> list[Row]:
    """Return `rows` without those that name an erased user; `rows` itself if there is none."""
    indices = _list_user_indices(table) if tombstones else []
    user_ids = {row[index] for index in indices for row in rows}
    if not (erased_ids := set(select_erased_ids(user_ids, tombstones))):
        return rows
    return [row for row in rows if erased_ids.isdisjoint(row[index] for index in indices)]


@cache
def _list_user_indices(table: Table) -> list[int]:
    columns = table.c[2:] if table in LOG_TABLES else table.c  # A row has no offset yet.
    return [index for index, column in enumerate(columns) if column in _USER_COLUMN_SET]


def redirect_rows(connection: Connection, table: Table, rows: list[Row]) -> list[Row]:
    """Return `rows` with each merged id replaced by its account; `rows` itself if there is none.

    A link or block between a visitor and their account is dropped.
    """
    indices = _list_user_indices(table)
    if not (accounts := find_accounts(connection, (row[i] for i in indices for row in rows))):
        return rows
    redirected = (
        tuple(accounts.get(cell, cell) if i in indices else cell for i, cell in enumerate(row))
        for row in rows
    )
    return [row for row in redirected if table not in PAIR_TABLES or row[0] != row[1]]


def read_pair_states(
    connection: Connection, table: Table, user_id: str
) -> dict[tuple[str, str], float]:
    """Return the latest value of each pair of `LINKS` or `BLOCKS` that includes `user_id`."""
    query = select(*table.c[2:]).where(_match_either_side(table, user_id))
    return {(row[0], row[1]): row[2] for row in connection.execute(query.order_by(table.c[0]))}


def read_user_events(
    connection: Connection, user_ids: Collection[str], after: int, until: int
) -> dict[str, list[Row]]:
    """Return, by user, the events with `after < log_offset <= until`, in order."""
    query = select(*EVENTS.c[2:]).where(EVENTS.c.log_offset.between(after + 1, until))
    events: dict[str, list[Row]] = {}
    for chunk in batched(user_ids, MAX_IDS_PER_STATEMENT, strict=False):
        chunk_query = query.where(EVENTS.c.user_id.in_(chunk)).order_by(EVENTS.c.log_offset)
        for row in connection.execute(chunk_query):
            events.setdefault(row[0], []).append(tuple(row))
    return events


def move_visitor(
    transaction: WriteTransaction,
    visitor: str,
    account: str,
    pair_rows: Mapping[Table, Sequence[Row]],
) -> None:
    """Give the rows of `visitor` to `account`, and append the merge.

    Events keep their offsets, so a model that includes them does not read them again. The latest
    row of a link or block applies, so those are deleted, and `pair_rows` are appended instead.
    """
    execute = transaction.connection.execute
    for table, key_names in _UNIQUE_KEYS.items():
        other = table.alias()
        is_same_key = (other.c[name] == table.c[name] for name in key_names)
        is_duplicate = exists().where(other.c.user_id == account, *is_same_key)
        execute(table.delete().where(table.c.user_id == visitor, is_duplicate))
    for table in PAIR_TABLES:
        execute(table.delete().where(_match_either_side(table, visitor)))
    for column in USER_COLUMNS:  # This includes earlier merges into `visitor`, so no chain forms.
        if column.table not in PAIR_TABLES and column is not MERGES.c.visitor_id:
            execute(column.table.update().where(column == visitor).values({column: account}))
    transaction.append(MERGES, [(visitor, account)])
    for table, rows in pair_rows.items():
        transaction.append(table, rows)


def _select_merges(
    connection: Connection, column: Column[str], ids: Collection[str]
) -> dict[str, str]:
    query = select(MERGES.c.visitor_id, MERGES.c.user_id)
    return {
        visitor: account
        for chunk in batched(ids, MAX_IDS_PER_STATEMENT, strict=False)
        for visitor, account in connection.execute(query.where(column.in_(chunk)))
    }


def _match_either_side(table: Table, user_id: str) -> ColumnElement[bool]:
    return or_(table.c[2] == user_id, table.c[3] == user_id)
