"""The schemas of live writes, and their conversion to store rows with the model's settings."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import polars as pl
from pydantic import (
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    TypeAdapter,
    ValidationError,
    with_config,
)
from pydantic_core import to_json

from kithrec.data.dataset import Dataset
from kithrec.data.delta import find_superseded_removals
from kithrec.data.ingest_config import IngestConfig
from kithrec.data.items.catalogue import Catalogue
from kithrec.errors import (
    BadRowError,
    KithrecError,
    format_examples,
    format_suggestions,
    format_validation_error,
)
from kithrec.io.cells import to_id, to_ids
from kithrec.io.kinds import DEFAULT_KIND_MEANINGS, Meaning
from kithrec.io.schemas import normalise_name
from kithrec.io.table import InferredSchema
from kithrec.io.times import MIN_UNIX_TIME, are_plain_seconds, to_time_column
from kithrec.storage.bulk import Row
from kithrec.storage.request_records import IMPRESSION_KIND, MAX_ID_BYTES, is_storable_id
from kithrec.storage.store_rows import build_event_rows, to_store_column

MAX_ROWS, MAX_ID, MAX_CELL, MAX_COLUMNS = 10_000, 500, 20_000, 200
type TableName = Literal["events", "links", "items", "blocks"]
Id = Annotated[
    Annotated[str, Field(max_length=MAX_ID)] | StrictInt, Field(union_mode="left_to_right")
]
Number = Annotated[StrictFloat, Field(ge=-1e18, le=1e18)]
_Cell = Annotated[str, Field(max_length=MAX_CELL)] | StrictBool | StrictInt | StrictFloat
_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)


@with_config(_STRICT)
class Event(TypedDict):
    user: Id
    item: Id
    kind: NotRequired[Annotated[str, Field(max_length=MAX_ID)] | None]
    rating: NotRequired[Number | None]
    time: NotRequired[Number | Annotated[str, Field(max_length=MAX_ID)] | None]
    id: NotRequired[Id | None]
    request_id: NotRequired[Annotated[str, Field(max_length=MAX_ID)] | None]


@with_config(_STRICT)
class Link(TypedDict):
    user: Id
    friend: Id
    weight: NotRequired[Number | None]


@with_config(_STRICT)
class Block(TypedDict):
    user: Id
    blocked: Id
    active: NotRequired[StrictBool]


Item = Annotated[
    dict[Annotated[str, Field(max_length=MAX_ID)], _Cell | list[_Cell] | None],
    Field(max_length=MAX_COLUMNS),
]
Events = Annotated[list[Event], Field(max_length=MAX_ROWS)]
Links = Annotated[list[Link], Field(max_length=MAX_ROWS)]
Blocks = Annotated[list[Block], Field(max_length=MAX_ROWS)]
Items = Annotated[list[Item], Field(max_length=MAX_ROWS)]


def validate_records(table_name: TableName, records: Any) -> list[Any]:
    """Validate mappings or a frame through JSON, so that Python accepts what HTTP does."""
    text = to_json(
        records.to_dicts() if hasattr(records, "to_dicts") else list(records),
        fallback=lambda value: value.item() if hasattr(value, "item") else str(value),
    )
    try:
        return list(_create_adapter(table_name).validate_json(text))
    except ValidationError as error:
        raise BadRowError(format_validation_error(error.errors(), table_name)) from None


def parse_events(
    events: Sequence[Event], data: Dataset, reading: IngestConfig, notes: list[str]
) -> list[Row]:
    """Return rows of `kithrec_events`. `reading` may know more kinds than `data.reading`."""
    user_ids = parse_ids([event["user"] for event in events], "events.{}.user")
    item_ids = parse_ids([event["item"] for event in events], "events.{}.item")
    event_ids = parse_ids([event.get("id") for event in events], "events.{}.id", required=False)
    request_ids = parse_ids(
        [event.get("request_id") for event in events], "events.{}.request_id", required=False
    )
    feedback = [(event.get("kind"), event.get("rating")) for event in events]
    parsed = {}
    for pair in dict.fromkeys(feedback):
        try:
            parsed[pair] = _parse_feedback(*pair, data, reading)
        except KithrecError as error:
            raise BadRowError(f"events.{feedback.index(pair)}.{error}") from None
    times = _parse_times([event.get("time") for event in events], data)
    columns = zip(user_ids, item_ids, feedback, times, event_ids, strict=True)
    rows = [
        (user, item, *parsed[pair], time, key or None) for user, item, pair, time, key in columns
    ]
    if any(meaning == IMPRESSION_KIND for _, meaning, _ in parsed.values()):
        _check_impression_ids(rows)
        item_ids = [row[1] for row in rows if row[3] != IMPRESSION_KIND]
    if new_ids := [item for item in dict.fromkeys(item_ids) if item not in data.items]:
        notes.append(
            f"{len(new_ids):,} item id(s) are new to the model, such as "
            f"{format_examples(new_ids)}. "
            "Their events count after the next model update."
        )
    rows, label = (
        build_event_rows(rows, notes, [text or None for text in request_ids]),
        Meaning.REMOVE.label,
    )
    removals = ((index, *row[:2], row[5]) for index, row in enumerate(rows) if row[3] == label)
    for index in find_superseded_removals(data, removals):
        rows[index] = (*rows[index][:5], None, *rows[index][6:])
    return rows


def parse_links(links: Sequence[Link], reading: IngestConfig) -> list[Row]:
    """Return rows of `kithrec_links`. A weight of zero or less removes the link."""
    user_ids = parse_ids([link["user"] for link in links], "links.{}.user")
    friend_ids = parse_ids([link["friend"] for link in links], "links.{}.friend")
    rows: list[Row] = []
    for index, (user, friend, link) in enumerate(zip(user_ids, friend_ids, links, strict=True)):
        if user == friend:
            raise BadRowError(f"links.{index}: a user cannot follow themself.")
        weight = 1.0 if link.get("weight") is None else link["weight"]
        rows += [(user, friend, weight), (friend, user, weight)][: 1 + reading.mutual_links]
    return rows


def parse_blocks(blocks: Sequence[Block]) -> list[Row]:
    """Return rows of `kithrec_blocks`."""
    user_ids = parse_ids([block["user"] for block in blocks], "blocks.{}.user")
    blocked_ids = parse_ids([block["blocked"] for block in blocks], "blocks.{}.blocked")
    states = [int(block.get("active", True)) for block in blocks]
    rows = list(zip(user_ids, blocked_ids, states, strict=True))
    for index, (user, blocked, _) in enumerate(rows):
        if user == blocked:
            raise BadRowError(f"blocks.{index}: a user cannot block themself.")
    return rows


def parse_items(items: Sequence[Item], catalogue: Catalogue) -> list[Row]:
    """Return rows of `kithrec_items`: one for each cell, or one without a column for a bare id."""
    ids = [item.get("item") for item in items]
    item_ids = parse_ids(
        [cell if type(cell) in (int, str) else None for cell in ids], "items.{}.item"
    )
    rows: list[Row] = []
    columns: dict[str, str] = {}
    for index, (item_id, item) in enumerate(zip(item_ids, items, strict=True)):
        for name, value in item.items():
            if not (simple_name := normalise_name(name)):
                raise BadRowError(
                    f"items.{index}: {format_examples([name])} is not a valid column name."
                )
            if "\0" in name + (text := _format_cell(value)):
                raise BadRowError(f"items.{index}: text cannot contain the character U+0000.")
            if name != "item":
                column = columns.setdefault(simple_name, catalogue.resolve_column_name(to_id(name)))
                rows.append((item_id, to_store_column(column), text or None))
        if len(item) == 1:
            rows.append((item_id, None, None))
        if len(catalogue.columns.keys() | columns.values()) > MAX_COLUMNS:
            raise BadRowError(f"items.{index}: the items may have {MAX_COLUMNS} columns in all.")
    return rows


def parse_ids(values: Sequence[Any], field_path: str, required: bool = True) -> list[str]:
    """Return `values` as normalised text. `field_path` has `{}` for the index of a bad one."""
    ids = to_ids(values)
    if (required and "" in ids) or "\0" in "".join(ids) or max(map(len, ids), default=0) > MAX_ID:
        for index, text in enumerate(ids):
            if (required and not text) or "\0" in text or len(text) > MAX_ID:
                raise BadRowError(
                    f"{field_path.format(index)}: expected an id, as text or an integer, of 1 to "
                    f"{MAX_ID} characters and without U+0000."
                )
    return ids


@cache
def _create_adapter(table_name: TableName) -> TypeAdapter[Any]:
    return TypeAdapter(
        {"events": Events, "links": Links, "items": Items, "blocks": Blocks}[table_name]
    )


def _check_impression_ids(rows: Sequence[Row]) -> None:
    for index, row in enumerate(rows):
        if row[3] == IMPRESSION_KIND and not all(map(is_storable_id, row[:2])):
            raise BadRowError(f"events.{index}: an id is longer than {MAX_ID_BYTES:,} bytes.")


def _parse_feedback(
    kind: str | None, value: float | None, data: Dataset, reading: IngestConfig
) -> tuple[str | None, str, float | None]:
    """Return the store's `kind`, `meaning` and `value`, as the file reader would settle them."""
    scale, name, meanings = (
        data.scale,
        normalise_name(kind or ""),
        {**DEFAULT_KIND_MEANINGS, **reading.kinds},
    )
    if name == IMPRESSION_KIND and name not in meanings:
        if value is not None:
            raise KithrecError("rating: an impression has none.")
        return None, IMPRESSION_KIND, None
    if kind and name not in meanings:
        raise KithrecError(
            f"kind: {format_examples([kind])} has no meaning "
            f"yet.{format_suggestions(name, meanings)} Use like, "
            "dislike, seen, interest or remove, or define it with `kinds` in an update."
        )
    meaning = meanings[name] if kind else Meaning.LIKE
    is_unnamed = not kind or meaning == Meaning.RATING
    unrated: tuple[str | None, str] = (
        (None, Meaning.LIKE.label) if is_unnamed else (name, meaning.label)
    )
    if value is None or value == scale.unrated or reading.ignores_ratings:
        return *unrated, None
    has_rating_kind = Meaning.RATING in reading.kinds.values()
    if not is_unnamed and (has_rating_kind or meaning not in (Meaning.LIKE, Meaning.SEEN)):
        if value == 0:
            return *unrated, None
        raise KithrecError(f"rating: an event of the kind {format_examples([kind])} has none.")
    if scale.feedback == "ratings":
        has_open_scale = data.lineage is not None and data.lineage.has_open_scale
        if not (has_open_scale or scale.low <= value <= scale.high):
            raise KithrecError(f"rating: {value:g} is not from {scale.low:g} to {scale.high:g}.")
        return None, Meaning.RATING.label, value
    if scale.feedback == "signs" and value <= 0:
        return None, (Meaning.DISLIKE if value else Meaning.SEEN).label, None
    if value <= 0 or (scale.feedback == "implicit" and value != (reading.constant or 1)):
        raise KithrecError(f"rating: {value:g} does not fit the model's {scale.describe()}.")
    return *unrated, None if value == 1 or scale.feedback == "implicit" else value


def _parse_times(cells: list[Any], data: Dataset) -> list[float | None]:
    if cells.count(None) == len(cells):
        return cells
    schema = data.reading.tables.get("ratings", InferredSchema())
    times = cells if are_plain_seconds(cells) else [_parse_time(cell, schema) for cell in cells]
    has_dates = None if data.latest_time is None else data.latest_time >= MIN_UNIX_TIME
    for index, time in enumerate(times):
        if time is None and cells[index] is not None:
            raise BadRowError(f"events.{index}.time: write 2027-01-31T20:15:00Z, or Unix seconds.")
        if time is not None and has_dates not in (None, abs(time) >= MIN_UNIX_TIME):
            unit = "dates" if has_dates else "step numbers"
            raise BadRowError(
                f"events.{index}.time: the model's times are {unit}, and this is not."
            )
    return times


def _parse_time(cell: Any, schema: InferredSchema) -> float | None:
    if cell is None or are_plain_seconds([cell]):
        return cell  # type: ignore[no-any-return]
    try:
        moment = datetime.fromisoformat(cell)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except TypeError, ValueError:
        pass
    try:
        time_format = schema.time_format if isinstance(cell, str) else None
        time: float | None = to_time_column(pl.Series([cell]), time_format, schema.day_first)[0][0]
    except KithrecError, pl.exceptions.PolarsError:
        return None
    return time


def _format_cell(value: Any) -> str:
    """Return the text of an item's cell. An empty text clears the value."""
    if isinstance(value, list):
        return "|".join(filter(None, map(_format_cell, value)))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else to_id(value)
