"""Convert between `Tables` frames and store rows, which here exclude offset and arrival time."""

import time
from collections.abc import Iterable, Mapping
from itertools import repeat

import polars as pl
from xxhash import xxh3_64_intdigest

from kithrec.data.tables import CLEARED
from kithrec.io.kinds import Meaning
from kithrec.io.schemas import normalise_name
from kithrec.io.table import ATTRIBUTE_PREFIX
from kithrec.storage.bulk import Row

#: Starts an `event_id` of which only the hash is known. Ids are trimmed, so no caller can send it.
HASHED_ID_PREFIX = "\t"
#: An event time that is further ahead of the clock is discarded.
MAX_CLOCK_SKEW_SECONDS = 1
#: Starts the name of a setting that gives the meaning of a kind of event.
KIND_SETTING = "kind:"
_ITEM_ROLES = ("title", "category")


def hash_event_id(event_id: str | None) -> int:
    """Return the signed hash that a Dataset keeps of `event_id`, or 0 for None."""
    if event_id is None:
        return 0
    if event_id[0] == HASHED_ID_PREFIX:
        return int(event_id)
    return (xxh3_64_intdigest(event_id.encode()) ^ 2**63) - 2**63


def build_event_rows(
    events: Iterable[Row], notes: list[str], request_ids: Iterable[str | None] | None = None
) -> list[Row]:
    """Add the `dedup_key` and `request_id` to each (owner, item, kind, meaning, value, time, id).

    An event with a future time becomes undated, so it sorts after all earlier arrivals and a later
    event can supersede it. The key uses the time as sent, so that a retry is still detected.
    """
    now, rows, future_count = time.time(), [], 0
    max_time = now + MAX_CLOCK_SKEW_SECONDS
    for event, request_id in zip(events, request_ids or repeat(None), strict=False):
        owner, item, kind, meaning, value, event_time, event_id = event
        key = None
        if event_time is not None or event_id is not None:
            text = f"{item}\0{kind or meaning}\0{value}\0{event_time}\0{hash_event_id(event_id)}"
            key = xxh3_64_intdigest(text.encode()) >> 1
            if event_time is not None and event_time > max_time:
                event_time, future_count = None, future_count + 1
        rows.append((owner, item, kind, meaning, value, event_time, event_id, key, request_id))
    if future_count:
        notes.append(
            f"{future_count:,} event(s) have a time ahead of the server's clock. That time is not "
            "used, and they are ordered by arrival."
        )
    return rows


def encode_frame(
    name: str, frame: pl.DataFrame, kinds: Mapping[str, Meaning], notes: list[str]
) -> list[Row]:
    """Return the store rows for `frame`, which is the field `name` of a `Tables`."""
    if name == "items":
        return _encode_items(frame)
    if name in ("links", "groups"):
        id_columns = ("user", "friend") if name == "links" else ("group", "user")
        weight = _select_optional(frame, "weight", pl.Float64()).fill_null(1)
        return frame.select(*id_columns, weight).rows()
    rating, count, event_time = (
        _select_optional(frame, column, pl.Float64()) for column in ("rating", "count", "time")
    )
    event_id = _select_optional(frame, "id", pl.String())
    if frame.schema.get("id") == pl.Int64:
        event_id = pl.when(event_id != "0").then(HASHED_ID_PREFIX + event_id)
    meanings = {f":{meaning.label}": meaning for meaning in Meaning} | dict(kinds)
    # As in an `EventLog`, a rating overrides the kind, and a rating kind without a value is a like.
    words = {kind: meaning.label for kind, meaning in meanings.items() if meaning != Meaning.RATING}
    kind = _select_optional(frame, "kind", pl.String())
    is_named = rating.is_null() & kind.is_in(list(words)) & ~kind.str.starts_with(":")
    events = frame.select(
        "user" if name == "ratings" else "group",
        "item",
        kind=pl.when(is_named).then(kind),
        meaning=pl.when(rating.is_null())
        .then(kind.replace_strict(words, default=Meaning.LIKE.label))
        .otherwise(pl.lit(Meaning.RATING.label)),
        value=pl.coalesce(rating, pl.when(count != 1).then(count)),
        time=event_time,
        id=event_id,
    )
    # `build_event_rows` discards future times, so those rows must arrive last and in time order.
    future_time = pl.when(pl.col("time") > time.time()).then("time")
    return build_event_rows(events.sort(future_time, maintain_order=True).iter_rows(), notes)


def decode_frame(name: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the field `name` of a `Tables` for a frame of store rows."""
    rows = rows.rename(lambda column: column.removesuffix("_id"))
    if name == "items":
        return _decode_items(rows)
    if name in ("links", "groups"):
        return rows.drop("log_offset", "received_at")
    is_rating = pl.col("meaning") == Meaning.RATING.label
    index_in_batch = pl.int_range(pl.len()).over("received_at")
    id_hashes = pl.Series(map(hash_event_id, rows["event"]), dtype=pl.Int64)
    return rows.select(
        "user" if name == "ratings" else "group",
        "item",
        kind=pl.coalesce("kind", ":" + pl.col("meaning")),
        rating=pl.when(is_rating).then("value"),
        count=pl.when(~is_rating).then("value"),
        time="event_time",
        id=id_hashes.replace(0, None),
        # The arrival time orders the events without a time. It is never reported as their time.
        after=pl.when(pl.col("event_time").is_null()).then(
            pl.col("received_at") + 1e-6 * index_in_batch
        ),
    )


def to_store_column(catalogue_column: str) -> str:
    """Strip the catalogue's prefix from a column name, unless the rest names a role."""
    name = catalogue_column.removeprefix(ATTRIBUTE_PREFIX)
    return catalogue_column if name in _ITEM_ROLES or name.startswith(ATTRIBUTE_PREFIX) else name


def to_catalogue_column(store_column: str) -> str:
    """Invert `to_store_column`."""
    is_qualified = store_column in _ITEM_ROLES or store_column.startswith(ATTRIBUTE_PREFIX)
    return store_column if is_qualified else ATTRIBUTE_PREFIX + store_column


def _select_optional(frame: pl.DataFrame, column: str, dtype: pl.DataType) -> pl.Expr:
    if column in frame.columns:
        return pl.col(column).cast(dtype)
    return pl.repeat(None, pl.len(), dtype=dtype).alias(column)


def _encode_items(frame: pl.DataFrame) -> list[Row]:
    """Return a row for each cell that is not null, or one without a column for a bare id."""
    if "category" in frame.columns:  # An item's rows pool their categories.
        categories = pl.col("category").drop_nulls()
        frame = frame.with_columns(
            pl.when(categories.len() > 0).then(categories.str.join("|")).over("item")
        )
    rows: list[Row] = []
    for cells in frame.iter_rows(named=True):
        item = cells.pop("item")
        item_rows: list[Row] = [
            (item, to_store_column(column), value or None)
            for column, value in cells.items()
            if value is not None
        ]
        rows += item_rows or [(item, None, None)]
    return rows


def _decode_items(rows: pl.DataFrame) -> pl.DataFrame:
    """Pivot the latest value of each cell. Spellings of one column name share the first one."""
    spellings: dict[str, str] = {}
    columns = {
        name: spellings.setdefault(normalise_name(column := to_catalogue_column(name)), column)
        for name in rows["column_name"].drop_nulls().unique(maintain_order=True)
    }
    cells = rows.select(
        "item",
        pl.col("column_name").replace(columns).fill_null("-"),
        pl.col("value").fill_null(CLEARED),
    ).unique(["item", "column_name"], keep="last", maintain_order=True)
    return cells.pivot("column_name", index="item", values="value").drop("-", strict=False)
