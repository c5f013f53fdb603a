"""The store's tables. `docs/guides/operations.md` documents each column.

To alter a table, raise `VERSION`, add a step to `store_migrations` and keep a sample store.
"""

from typing import Any

from sqlalchemy import BigInteger, Column, Double, Index, Integer, MetaData, Table, Text

VERSION = 2
METADATA = MetaData()
#: In SQLite, only INTEGER makes a primary key the row id, which needs no separate index.
_OFFSET_TYPE = BigInteger().with_variant(Integer, "sqlite")


def _define_text(name: str, nullable: bool = False) -> Column[str]:
    return Column(name, Text, nullable=nullable)


def _define_log_table(name: str, *columns: Any) -> Table:
    """Define a table whose rows have offsets in the sequence that all such tables share."""
    return Table(
        f"kithrec_{name}",
        METADATA,
        Column("log_offset", _OFFSET_TYPE, primary_key=True, autoincrement=False),
        Column("received_at", Double, nullable=False),
        *columns,
    )


def _define_event_table(name: str, owner_column: str) -> Table:
    return _define_log_table(
        name,
        _define_text(owner_column),
        _define_text("item_id"),
        _define_text("kind", nullable=True),
        _define_text("meaning"),
        Column("value", Double),
        Column("event_time", Double),
        _define_text("event_id", nullable=True),
        Column("dedup_key", BigInteger),
        _define_text("request_id", nullable=True),
        # One index both detects retries and finds an owner's rows.
        Index(f"kithrec_{name}_by_owner", owner_column, "dedup_key", unique=True),
    )


#: One row. Updating it is the lock that serialises all writers.
HEAD = Table(
    "kithrec_store",
    METADATA,
    _define_text("id"),
    Column("version", Integer, nullable=False),
    Column("last_offset", BigInteger, nullable=False),
    Column("token", BigInteger, nullable=False),
    Column("purge_offset", BigInteger, nullable=False),
    _define_text("model_config", nullable=True),
)
#: One row for each write, with the range of offsets that it took.
BATCHES = Table(
    "kithrec_batches",
    METADATA,
    Column("last_offset", _OFFSET_TYPE, primary_key=True, autoincrement=False),
    Column("first_offset", BigInteger, nullable=False),
    Column("token", BigInteger, nullable=False),
    _define_text("table_name"),
    _define_text("idempotency_key", nullable=True),
    _define_text("content_hash", nullable=True),
)
_HAS_KEY = BATCHES.c.idempotency_key.is_not(None)
Index(
    "kithrec_batches_by_key",
    BATCHES.c.idempotency_key,
    sqlite_where=_HAS_KEY,
    postgresql_where=_HAS_KEY,
)
EVENTS = _define_event_table("events", "user_id")
GROUP_EVENTS = _define_event_table("group_events", "group_id")
LINKS = _define_log_table(
    "links",
    Column("user_id", Text, nullable=False, index=True),
    Column("friend_id", Text, nullable=False, index=True),
    Column("weight", Double, nullable=False),
)
#: The latest row of a pair applies: `is_active` is 0 for a block that was lifted.
BLOCKS = _define_log_table(
    "blocks",
    Column("user_id", Text, nullable=False, index=True),
    Column("blocked_id", Text, nullable=False, index=True),
    Column("is_active", Integer, nullable=False),
)
#: Each merged id, and its account. A `user_id` is never also a `visitor_id`.
MERGES = _define_log_table(
    "merges",
    Column("visitor_id", Text, nullable=False, index=True),
    Column("user_id", Text, nullable=False, index=True),
)
MEMBERS = _define_log_table(
    "members",
    _define_text("group_id"),
    Column("user_id", Text, nullable=False, index=True),
    Column("weight", Double, nullable=False),
)
ITEMS = _define_log_table(
    "items",
    _define_text("item_id"),
    _define_text("column_name", nullable=True),
    _define_text("value", nullable=True),
)
#: A user's latest row applies: `is_erased` is 1 for an erasure and 0 for a readmission.
ERASURES = _define_log_table(
    "erasures",
    Column("user_digest", Text, nullable=False, index=True),
    Column("is_erased", Integer, nullable=False),
)
SETTINGS = _define_log_table("settings", _define_text("name"), _define_text("value"))
#: Each room's state, as JSON.
ROOMS = Table(
    "kithrec_rooms", METADATA, Column("id", Text, primary_key=True), _define_text("state")
)
#: Each scenario's definition, as JSON. This table and the next three take no offsets.
SCENARIOS = Table(
    "kithrec_scenarios",
    METADATA,
    Column("name", Text, primary_key=True),
    _define_text("definition"),
    _define_text("revision"),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
)
#: The `user_id` of a request in which no user has an id.
ANONYMOUS_USER = ""
#: One row for each identified user of a request that named a scenario.
REQUESTS = Table(
    "kithrec_requests",
    METADATA,
    Column("user_id", Text, primary_key=True),
    Column("request_id", Text, primary_key=True),
    Column("created_at", Double, nullable=False, index=True),
    _define_text("scenario"),
    _define_text("variant"),
    _define_text("list_kind"),
    _define_text("unit"),
    _define_text("model_version"),
    Column("is_shown", Integer, nullable=False),
    Column("attribution_seconds", Double, nullable=False),
    Index("kithrec_requests_by_user", "user_id", "created_at"),
    sqlite_with_rowid=False,
)
#: The items that each row of `REQUESTS` listed.
LIST_ENTRIES = Table(
    "kithrec_list_entries",
    METADATA,
    Column("user_id", Text, primary_key=True),
    Column("request_id", Text, primary_key=True),
    Column("item_id", Text, primary_key=True),
    Column("rank", Integer, nullable=False),
    sqlite_with_rowid=False,
)
#: Events of the kind `impression`. They are not in `EVENTS`, so that no model reads them.
IMPRESSIONS = Table(
    "kithrec_impressions",
    METADATA,
    Column("user_id", Text, primary_key=True),
    Column("item_id", Text, primary_key=True),
    Column("dedup_key", BigInteger, primary_key=True, autoincrement=False),
    Column("received_at", Double, nullable=False, index=True),
    Column("event_time", Double),
    _define_text("request_id", nullable=True),
    sqlite_with_rowid=False,
)
REQUEST_TABLES = (LIST_ENTRIES, REQUESTS, IMPRESSIONS)

#: The tables of user data, by the field of `Tables` that each one stores.
DATA_TABLES = {
    "ratings": EVENTS,
    "links": LINKS,
    "items": ITEMS,
    "groups": MEMBERS,
    "group_history": GROUP_EVENTS,
}
LOG_TABLES = (ERASURES, SETTINGS, MERGES, BLOCKS, *DATA_TABLES.values())
USER_COLUMNS: tuple[Column[str], ...] = (
    *LINKS.c["user_id", "friend_id"],
    *BLOCKS.c["user_id", "blocked_id"],
    *MERGES.c["visitor_id", "user_id"],
    *(table.c.user_id for table in (EVENTS, MEMBERS, *REQUEST_TABLES)),
)
