"""Write, read and delete the records of requests. They take no offsets, so no model reads them."""

import secrets
import time
from collections.abc import Collection, Sequence
from typing import Any

from pydantic_core import to_json
from sqlalchemy import ColumnElement, Connection, Table, and_, func, select, true, tuple_
from xxhash import xxh3_64_intdigest

from kithrec.storage.bulk import Row, insert_rows
from kithrec.storage.store_schema import IMPRESSIONS, LIST_ENTRIES, REQUESTS

#: The kind of event that reports a shown item. It has no `Meaning`, since no model reads it.
IMPRESSION_KIND = "impression"
#: PostgreSQL limits an index entry to 2,704 bytes, and a key has both a user id and an item id.
MAX_ID_BYTES = 1300


def is_storable_id(text: str) -> bool:
    return "\0" not in text and len(text.encode(errors="replace")) <= MAX_ID_BYTES


def insert_records(connection: Connection, table: Table, rows: Sequence[Row]) -> int:
    """Insert the `rows` whose keys are new, and return their count."""
    if not rows:
        return 0
    if connection.dialect.name != "sqlite":
        return insert_rows(connection, table, rows)
    # `executemany` would reacquire the GIL for each row, in competition with list requests.
    values = ", ".join(f"json_extract(value, '$[{index}]')" for index in range(len(table.c)))
    statement = f"INSERT OR IGNORE INTO {table.name} SELECT {values} FROM json_each(?)"
    return connection.exec_driver_sql(statement, (to_json(rows).decode(),)).rowcount


def insert_impressions(
    connection: Connection, event_rows: Sequence[Row], idempotency_key: str | None
) -> int:
    """Insert the rows of `build_event_rows` as impressions, and return how many were new.

    An item counts once for a `request_id`. Without one, a retry is detected by the event's id or
    time, or else by `idempotency_key`.
    """
    if not event_rows:
        return 0
    received_at, batch_key, rows = time.time(), idempotency_key or secrets.token_hex(), []
    for index, (user, item, *_, event_time, _, dedup_key, request_id) in enumerate(event_rows):
        if request_id is not None or dedup_key is None:
            dedup_key = xxh3_64_intdigest((request_id or f"{batch_key} {index}").encode()) >> 1
        rows.append((user, item, dedup_key, received_at, event_time, request_id))
    return insert_records(connection, IMPRESSIONS, rows)


def read_recent_lists(connection: Connection, user_id: str, max_count: int) -> list[dict[str, Any]]:
    """Return the latest `max_count` recorded lists of one user, newest first."""
    latest = (
        select(REQUESTS)
        .filter_by(user_id=user_id)
        .order_by(REQUESTS.c.created_at.desc())
        .limit(max_count)
        .subquery()
    )
    is_entry = (LIST_ENTRIES.c.user_id == user_id) & (
        LIST_ENTRIES.c.request_id == latest.c.request_id
    )
    query = select(latest, LIST_ENTRIES.c.item_id).outerjoin(LIST_ENTRIES, is_entry)
    lists: dict[str, dict[str, Any]] = {}
    for row in connection.execute(query.order_by(latest.c.created_at.desc(), LIST_ENTRIES.c.rank)):
        if row.request_id not in lists:
            lists[row.request_id] = {
                "request_id": row.request_id,
                "scenario": row.scenario,
                "variant": row.variant,
                "kind": row.list_kind,
                "time": row.created_at,
                "model_version": row.model_version,
                "items": [],
            }
        if row.item_id is not None:
            lists[row.request_id]["items"].append(row.item_id)
    return list(lists.values())


def purge_records(
    connection: Connection,
    users: Collection[str] = (),
    items: Collection[str] = (),
    since: float | None = None,
    until: float | None = None,
    dry_run: bool = False,
) -> dict[str, int]:
    """Delete the records that match all given filters, and return their count by table."""

    def match_ids(table: Table) -> ColumnElement[bool]:
        filters = (("user_id", users), ("item_id", items))
        return and_(true(), *(table.c[name].in_(ids) for name, ids in filters if ids))

    def match_time(column: ColumnElement[float]) -> ColumnElement[bool]:
        return and_(
            true() if since is None else column >= since,
            true() if until is None else column < until,
        )

    conditions = {LIST_ENTRIES: match_ids(LIST_ENTRIES)}
    if since is not None or until is not None:
        keys = select(*REQUESTS.c["user_id", "request_id"]).where(match_time(REQUESTS.c.created_at))
        conditions[LIST_ENTRIES] &= tuple_(*LIST_ENTRIES.c["user_id", "request_id"]).in_(keys)
    if not items:
        conditions[REQUESTS] = match_ids(REQUESTS) & match_time(REQUESTS.c.created_at)
    conditions[IMPRESSIONS] = match_ids(IMPRESSIONS) & match_time(IMPRESSIONS.c.received_at)
    return {  # The entries go first, since their condition reads the requests.
        table.name: connection.scalar(select(func.count()).select_from(table).where(condition)) or 0
        if dry_run
        else connection.execute(table.delete().where(condition)).rowcount
        for table, condition in conditions.items()
    }
