"""The jobs that derive a model from a store: a fit, a catch-up and an update of a model file."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kithrec.compute.blocks import Workers
from kithrec.data.dataset import Dataset
from kithrec.data.ingest_config import DataOptions
from kithrec.data.lineage import awaits_ratings
from kithrec.data.tombstones import hash_user_id
from kithrec.errors import KithrecError, ModelFileError, StoreUnavailableError
from kithrec.ingest.erasure_lists import Erasures
from kithrec.ingest.update_request import Changes
from kithrec.io.grid import Source
from kithrec.models import MODELS
from kithrec.models.base import Model
from kithrec.storage.data_section import pack_settings
from kithrec.storage.database import MissingStoreError
from kithrec.storage.model_file import (
    StoredModel,
    lock_model_file,
    read_lineage,
    read_model,
    save_model,
)
from kithrec.storage.store import Address, Store
from kithrec.training.fitting import fit_model, update_model
from kithrec.training.importing import create_empty_dataset, import_sources, write_delta
from kithrec.training.policy import choose_update
from kithrec.training.replay import check_store_is_not_new, create_lineage, replay_store

type ModelClass = type[Model[Any]] | None
REBUILD_HINT = "No event is lost: a fit on your source tables with `store` rebuilds the model."


def open_model_store(
    address: Address, path: Path | None, create: bool, lazy: bool = False
) -> Store:
    """Open the store of the model file at `path`. A model with store rows never creates one.

    With `lazy`, a PostgreSQL server that is down is tried again by the first transaction.
    """
    lineage, paths = None, [] if path is None else [path]
    with suppress(ModelFileError):
        lineage = None if path is None else read_lineage(path)
    create &= not (lineage and lineage.checkpoint.offset)
    try:
        return Store(address, create, paths)
    except MissingStoreError:
        if lineage is not None:
            check_store_is_not_new(lineage, None)
        raise
    except StoreUnavailableError:
        if not lazy:
            raise
    return Store(address, create, paths, lazy=True)


def fit_with_store(
    model: Model[Any],
    data: Dataset | None,
    store: Store,
    seed: int,
    workers: Workers | None,
    replaced: Dataset | None = None,
    reading: dict[str, Any] | None = None,
) -> Model[Any]:
    """Fit `model` to `data` and all rows of `store`.

    Without `data`, the keywords in `reading` override the settings that the store has recorded.
    `replaced` is the data of the model file to be replaced, whose erasures are kept.
    """
    if data is None:
        options = dict(reading or {})
        forget_users = options.pop("forget_users", ())
        settings = DataOptions(**options)
        data, has_open_scale = create_empty_dataset(store.read_model_config() or {}, settings)
        erased_ids = Erasures.from_source(forget_users, data.users, settings, []).ids
        lineage = create_lineage(data, store, store.read_head())
        lineage = replace(lineage, has_source_tables=False, has_open_scale=has_open_scale)
        data = replace(data, lineage=lineage, forgotten=frozenset(map(hash_user_id, erased_ids)))
    elif data.lineage is not None:
        data = replace(data, lineage=replace(data.lineage, deferred_model=None))
    elif data.journal is None:
        lineage = create_lineage(data, store, head := store.read_head())
        data = replace(data, lineage=replace(lineage, erasures_offset=head.checkpoint.offset))
    if replaced is not None:
        _record_tombstones(replaced, store)
    # The users that these source data erase are named explicitly, which overrides a readmission.
    explicit = (
        frozenset[str]() if data.lineage and data.lineage.checkpoint.offset else data.forgotten
    )
    _record_tombstones(data, store, explicit - store.read_tombstones())
    fitted = fit_model(model, replay_store(data, store, rebuild=True)[0], seed, workers)
    _record_config(fitted, store)
    return fitted


def catch_up_model(
    stored: StoredModel, store: Store, workers: Workers | None, rebuild: bool = False
) -> Model[Any]:
    """Return the model with all rows of `store`; `stored.model` itself if it has them already."""
    model, lineage = stored.model, stored.model.data.lineage
    data, maps = replay_store(model.data, store, rebuild or not stored.is_fitted)
    assert data.lineage is not None
    kind = choose_update(model, data, maps, time.time())
    if kind == "none" and data.lineage == lineage and stored.is_current:
        return model
    if kind == "full" and data.lineage.refit_deadline is not None:
        # Restarting from the source also removes the ids that the erasures orphaned.
        data, maps = replay_store(data, store, rebuild=True)
    return update_model(model, data, maps, workers, kind)


def train_model_file(
    path: Path, store: Store, model_class: ModelClass, workers: Workers | None = None
) -> Model[Any]:
    """Bring the model file at `path` up to date with `store`."""
    if not path.exists():
        save_model(_rebuild_missing_model(path, store, model_class, workers), path)
    with lock_model_file(path):
        return _catch_up_file(path, read_model(path, model_class), store, workers)


def attach_model_file(path: Path, store: Store, model_class: ModelClass) -> None:
    """Record in a model file without a lineage that it belongs to `store`, applying no rows."""
    with lock_model_file(path):
        stored = read_model(path, model_class)
        data = stored.model.data
        if data.lineage is not None or data.journal is not None or not stored.is_fitted:
            _catch_up_file(path, stored, store, None)
            return
        _record_tombstones(data, store)
        data = replace(data, lineage=create_lineage(data, store, store.read_head()))
        save_model(model := stored.model.replace_data(data), path)
        _record_config(model, store)


def update_through_store(
    path: Path,
    stored: StoredModel,
    store: Store,
    ratings: Source | None,
    changes: Changes | None,
    workers: Workers | None,
) -> Model[Any]:
    """Write `ratings` and `changes` to `store`, then update the locked model file at `path`."""
    if changes is None:
        return _catch_up_file(path, stored, store, workers)
    data = stored.model.data
    if data.lineage is None and data.journal is None:
        # Attach first, so that the settings written below override the model's own.
        stored.model.data = replace(data, lineage=create_lineage(data, store, store.read_head()))
    elif data.journal is not None:
        _catch_up_file(path, stored, store, workers)
        stored = read_model(path, type(stored.model))
    _record_tombstones(stored.model.data, store)
    data = replay_store(stored.model.data, store)[0]
    has_edits = changes.readmit_users or changes.retire_items or changes.remove_members
    if ratings is not None and awaits_ratings(data) and not has_edits:
        # The first ratings set the scale, so they must not be read with the provisional one.
        sources = changes.collect_sources(ratings)
        notes = import_sources(store, sources, changes.forget_users, changes)[1]
        model = _catch_up_file(path, stored, store, workers, rebuild=True)
        return model.replace_data(replace(model.data, notes=tuple(notes)))
    change_set = changes.read(data, ratings)
    change_set.apply(data)  # Invalid changes fail here, before any is stored.
    notes, delta = change_set.notes, change_set.delta
    write_delta(store, data, delta, change_set.erased_ids, notes, changes.scale is not None)
    model = _catch_up_file(path, stored, store, workers, rebuild=bool(delta.erased))
    return model.replace_data(replace(model.data, notes=tuple(notes), columns=change_set.columns))


def _catch_up_file(
    path: Path, stored: StoredModel, store: Store, workers: Workers | None, rebuild: bool = False
) -> Model[Any]:
    if (lineage := stored.model.data.lineage) is not None:
        check_store_is_not_new(lineage, store.read_head())
    _record_tombstones(stored.model.data, store)
    model = catch_up_model(stored, store, workers, rebuild)
    if model is not stored.model:
        save_model(model, path)
        _record_config(model, store)
    return model


def _record_tombstones(data: Dataset, store: Store, digests: Collection[str] = ()) -> None:
    """Erase from `store` the users in `digests`, and those whom only `data` has erased."""
    if missing := store.find_unrecorded_tombstones(data).union(digests):
        with store.write() as transaction:
            transaction.erase_digests(missing)
        store.database.truncate_wal()


def _record_config(model: Model[Any], store: Store) -> None:
    """Record what an import, or a fit without source tables, needs to know of `model`."""
    data, lineage = model.data, model.data.lineage
    assert lineage is not None
    name, options = MODELS.get_name(model), model.options.model_dump(mode="json")
    config = pack_settings(data.scale, data.reading) | {
        "model": lineage.deferred_model or (name, options),
        "seed": model.seed,
        "latest_time": data.latest_time,
        "has_source_tables": lineage.has_source_tables,
        "has_open_scale": lineage.has_open_scale,
    }
    store.write_model_config(config)


def _rebuild_missing_model(
    path: Path, store: Store, model_class: ModelClass, workers: Workers | None
) -> Model[Any]:
    config = store.read_model_config() or {}
    name, options = config.get("model", ("blend", {}))
    # Like a model file, a store never imports code.
    if config.get("has_source_tables") or (model_class is None and name not in list(MODELS)):
        raise KithrecError(f"There is no model file {path}. {REBUILD_HINT}")
    model = MODELS.create_instance(name, options) if model_class is None else model_class(**options)
    return fit_with_store(model, None, store, config.get("seed", 0), workers)
