"""The section of a model file that holds the Dataset.

Unlike a model's arrays, it cannot be recomputed, so changing a key needs a new format and a
migration.
"""

import io
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from operator import lt
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kithrec.data.dataset import Dataset
from kithrec.data.events import Events
from kithrec.data.ingest_config import IngestConfig
from kithrec.data.items.catalogue import Catalogue
from kithrec.data.lineage import Checkpoint, Journal, Lineage
from kithrec.data.scale import Scale
from kithrec.data.social.blocks import Blocks
from kithrec.data.vocabulary import Vocabulary
from kithrec.io.kinds import parse_meanings
from kithrec.io.table import InferredSchema
from kithrec.models.layout import Floats, Indices, Sparse, State
from kithrec.storage.safetensors_file import (
    Arrays,
    Manifest,
    check_layout,
    encode_json,
    flatten_state,
    unflatten_state,
)

_EVENT_FIELDS = ("events", "group_events")
_EVENT_ARRAYS = ("kinds", "times", "ids", "after")
_SOURCE_PREFIX = "source:"


@dataclass(frozen=True)
class _SourceLoader:
    """Unpacks a file's source data on the first call. Unlike a cached function, it pickles."""

    manifest: Manifest
    arrays: Arrays
    directory: Path

    def __call__(self) -> Dataset:
        return self._data

    @cached_property
    def _data(self) -> Dataset:
        return unpack_data(self.manifest, self.arrays, self.directory)


def pack_data(data: Dataset, directory: Path) -> tuple[Manifest, Arrays]:
    """Return the manifest entries and arrays of `data`, for a file in `directory`."""
    state: State = {"links": data.links, "members": data.members}
    for name in _EVENT_FIELDS:
        events = getattr(data, name)
        state[name] = events.rows
        state |= {f"{name}_{part}": getattr(events, part) for part in _EVENT_ARRAYS}
    text = {
        "users": data.users.texts,
        "items": data.items.texts,
        "groups": data.groups.texts,
        "catalogue": data.catalogue.columns,
        "forgotten": sorted(data.forgotten),
        "receipts": data.receipts,
    }
    if data.blocks.pairs:
        text["blocks"] = sorted(data.blocks.pairs)
        text["suspended_links"] = [(*pair, w) for pair, w in data.blocks.suspended_links.items()]
    manifest = pack_settings(data.scale, data.reading)
    arrays = flatten_state("data", state) | {"text": encode_json(text)}
    if (lineage := data.lineage) is not None:
        manifest["lineage"] = _pack_lineage(lineage, directory)
        if lineage.load_source is not None:
            manifest["source"], source_arrays = pack_data(lineage.load_source(), directory)
            arrays |= {_SOURCE_PREFIX + name: array for name, array in source_arrays.items()}
    if (journal := data.journal) is not None:
        manifest["journal"] = {"store": journal.store, "position": journal.position}
        for name, frame in journal.frames.items():
            frame.write_parquet(buffer := io.BytesIO())
            arrays |= flatten_state("journal", {name: np.frombuffer(buffer.getvalue(), np.uint8)})
    return manifest, arrays


def unpack_data(manifest: Manifest, arrays: Arrays, directory: Path) -> Dataset:
    """Invert `pack_data`. Raise `ValueError` if the content is inconsistent."""
    text, state = json.loads(arrays["text"].tobytes()), unflatten_state("data", arrays)
    users, items, groups = (_unpack_ids(text[name]) for name in ("users", "items", "groups"))
    for cells in text["catalogue"].values():
        if len(cells) != len(items) or not set(map(type, cells)) <= {str, type(None)}:
            raise ValueError("catalogue")
    scale, reading = unpack_settings(manifest)
    layout: dict[str, Any] = {
        "links": Sparse(len(users), len(users)),
        "members": Sparse(len(groups), len(users)),
    }
    for name, owners in zip(_EVENT_FIELDS, (users, groups), strict=True):
        event_count = len(state[name].columns)
        layout[name] = Sparse(len(owners), len(items), allows_nan=True)
        layout[f"{name}_kinds"] = Indices((event_count,), len(reading.kind_names), np.uint8)
        for part, dtype in (("times", np.float64), ("ids", np.int64), ("after", np.float64)):
            length = event_count if len(state[f"{name}_{part}"]) else 0
            layout[f"{name}_{part}"] = Floats((length,), dtype, allows_nan=True)
    check_layout(state, layout)
    events, group_events = (
        Events(state[name], *(state[f"{name}_{part}"] for part in _EVENT_ARRAYS))
        for name in _EVENT_FIELDS
    )
    lineage, journal = unpack_lineage(manifest, directory), None
    if lineage is not None and "source" in manifest:
        source_arrays = {
            name.removeprefix(_SOURCE_PREFIX): array
            for name, array in arrays.items()
            if name.startswith(_SOURCE_PREFIX)
        }
        load_source = _SourceLoader(manifest["source"], source_arrays, directory)
        lineage = replace(lineage, load_source=load_source)
    if "journal" in manifest:
        packed = unflatten_state("journal", arrays)
        frames = {name: pl.read_parquet(packed[name].tobytes()) for name in sorted(packed)}
        journal = Journal(manifest["journal"]["store"], manifest["journal"]["position"], frames)
    return Dataset(
        users=users,
        items=items,
        groups=groups,
        events=events,
        links=state["links"],
        catalogue=Catalogue(text["catalogue"], len(items)),
        members=state["members"],
        group_events=group_events,
        scale=scale,
        reading=reading,
        forgotten=frozenset(text.get("forgotten", ())),
        receipts=tuple(text.get("receipts", ())),
        blocks=_unpack_blocks(text, users),
        lineage=lineage,
        journal=journal,
    )


def pack_settings(scale: Scale, reading: IngestConfig) -> Manifest:
    kinds = {name: meaning.label for name, meaning in reading.kinds.items()}
    return {"scale": asdict(scale), "reading": asdict(reading) | {"kinds": kinds}}


def unpack_settings(manifest: Mapping[str, Any]) -> tuple[Scale, IngestConfig]:
    fields = manifest["reading"]
    tables = {name: InferredSchema(**schema) for name, schema in fields.get("tables", {}).items()}
    kinds = parse_meanings(fields.get("kinds", {}))
    return Scale(**manifest["scale"]), replace(IngestConfig(**fields), tables=tables, kinds=kinds)


def unpack_lineage(manifest: Manifest, directory: Path) -> Lineage | None:
    if "lineage" not in manifest:
        return None
    fields = dict(manifest["lineage"])
    if "relative_path" in fields:
        fields["address"] = os.path.normpath(directory / fields.pop("relative_path"))
    fields["deferred_model"] = fields["deferred_model"] and tuple(fields["deferred_model"])
    fields["checkpoint"] = Checkpoint(*fields["checkpoint"])
    return Lineage(**fields)


def _pack_lineage(lineage: Lineage, directory: Path) -> Manifest:
    fields = {name: value for name, value in vars(lineage).items() if name != "load_source"}
    # A SQLite path is relative to the model file, so a copy of both never writes to the original.
    path = Path(lineage.address)
    if path.is_absolute() and path.drive == directory.drive:
        fields["relative_path"] = os.path.relpath(fields.pop("address"), directory)
    return fields


def _unpack_blocks(text: Mapping[str, Any], users: Vocabulary) -> Blocks:
    pairs = frozenset((str(user), str(blocked)) for user, blocked in text.get("blocks", ()))
    links = {(user, friend): float(w) for user, friend, w in text.get("suspended_links", ())}
    if not all(user in users for pair in links for user in pair):
        raise ValueError("suspended_links")
    return Blocks(pairs, links)


def _unpack_ids(ids: list[str]) -> Vocabulary:
    if not isinstance(ids, list) or not all(map(lt, ["", *ids], ids, strict=False)):
        raise ValueError("ids")
    return Vocabulary(ids)
