"""Fit a model, load one, and update one in its file."""

import os
from pathlib import Path
from typing import Any

from kithrec.compute.blocks import Workers
from kithrec.compute.forking import require_polars_threads
from kithrec.data.dataset import Dataset
from kithrec.errors import KithrecError
from kithrec.ingest.update_request import Changes
from kithrec.io.connection_strings import parse_postgres_address
from kithrec.models import MODELS
from kithrec.models.base import Model
from kithrec.recommender.facade import Recommender
from kithrec.recommender.results import log_notes
from kithrec.storage.model_file import lock_model_file, read_model, save_model
from kithrec.training.fitting import (
    apply_tombstones,
    check_journal_is_kept,
    fit_model,
    inherit_blocks,
    read_replaced_data,
)

type CustomModel = str | type[Model[Any]] | None
type PathLike = str | os.PathLike[str]


def fit(
    data: Dataset | None = None,
    model: str | Model[Any] = "blend",
    *,
    seed: int = 0,
    workers: Workers | None = None,
    store: PathLike | None = None,
    replaces: PathLike | None = None,
    reading: dict[str, Any] | None = None,
    **options: Any,
) -> Recommender:
    """Fit a model to source data, to the rows of a store, or to both.

    Args:
        data: The source data. With a `store`, it may be None.
        model: A model's name, `module:Class`, or an instance.
        seed: The same seed and data give the same model.
        workers: The threads or Ray cluster to use.
        store: A SQLite path or a PostgreSQL address. A missing store is created.
        replaces: The file over which the model will be saved. Its erased users are left out of
            this fit, so that `save` need not fit again.
        reading: Without `data`, keywords of `Dataset.load` such as `scale` and `kinds`.
        **options: The model's options.

    Returns:
        The fitted model.

    Raises:
        KithrecError: If an argument is invalid, or the store cannot be used.
    """
    if not isinstance(data, Dataset) and (data is not None or store is None):
        raise KithrecError("fit takes a Dataset. Make one with kithrec.Dataset.load(ratings).")
    if data is not None and reading is not None:
        raise KithrecError("`reading` applies only without `data`. Give it to Dataset.load.")
    if not 0 <= seed < 2**63:
        raise KithrecError(f"Expected 0 <= `seed` < 2^63, got {seed}.")
    unfitted, path = (
        MODELS.create_instance(model, options),
        None if replaces is None else Path(replaces),
    )
    replaced = None if path is None else read_replaced_data(path)
    if store is None:
        assert data is not None
        check_journal_is_kept(replaced, None, replaces)
        tombstones = replaced.forgotten if replaced else frozenset()
        data = inherit_blocks(apply_tombstones(data, tombstones), replaced)
        fitted_model = fit_model(unfitted, data, int(seed), workers)
    else:
        from kithrec.training.jobs import fit_with_store, open_model_store  # A slow import.

        with open_model_store(store, path, create=True) as opened:
            check_journal_is_kept(replaced, opened.read_head().checkpoint.store_id, replaces)
            fitted_model = fit_with_store(
                unfitted, data, opened, int(seed), workers, replaced, reading
            )
    log_notes(fitted_model.notes)
    return Recommender(fitted_model)


def load(
    path: PathLike,
    *,
    model: CustomModel = None,
    mapped: bool = False,
    workers: Workers | None = None,
) -> Recommender:
    """Open a model file.

    Args:
        path: The file.
        model: The class of a custom model, since a file never imports code.
        mapped: Whether to share the file's memory among processes. The file may then be
            replaced, as `save` does, but must not be overwritten in place.
        workers: The threads to use if an outdated model must be fitted again.

    Returns:
        The model.

    Raises:
        ModelFileError: If the file is missing, damaged or too new.
    """
    stored = read_model(path, resolve_model_class(model), mapped)
    recommender = Recommender(stored.ensure_fitted(workers, path))
    recommender.version = stored.version
    return recommender


def upgrade(path: PathLike, *, model: CustomModel = None, workers: Workers | None = None) -> bool:
    """Save an older model file in the current format, fitting it again if its model has changed.

    Args:
        path: The file, which is replaced.
        model: The class of a custom model.
        workers: The threads or Ray cluster to use.

    Returns:
        Whether the file was outdated.

    Raises:
        ModelFileError: If the file is damaged or too new.
    """
    with lock_model_file(path):
        stored = read_model(path, resolve_model_class(model))
        if not stored.is_current:
            save_model(stored.ensure_fitted(workers), path)
    return not stored.is_current


def update(
    path: PathLike,
    ratings: Any = None,
    *,
    model: CustomModel = None,
    store: PathLike | None = None,
    workers: Workers | None = None,
    **changes: Any,
) -> Recommender:
    """Apply `Recommender.update` to a model file, in place. Concurrent calls take turns.

    If the model has a store, the changes are written to the store, and the model then receives
    all of the store's newer rows.

    Args:
        path: The file, which is replaced.
        ratings: A path or frame of new events.
        model: The class of a custom model.
        store: The store, if it is not at the address that the model records.
        workers: The threads or Ray cluster to use.
        **changes: As for `Recommender.update`.

    Returns:
        The updated model.

    Raises:
        KithrecError: If the changes are invalid, which leaves the file and the store unchanged.
    """
    require_polars_threads("An update")
    path = Path(path).expanduser()
    with lock_model_file(path):
        stored = read_model(path, resolve_model_class(model))
        lineage = stored.model.data.lineage
        if store is None and lineage is not None:
            is_present = parse_postgres_address(lineage.address) or Path(lineage.address).exists()
            store = lineage.address if is_present or lineage.checkpoint.offset else None
            expected_store_id = lineage.checkpoint.store_id
        else:
            expected_store_id = None
        if store is None:
            current = Recommender(stored.ensure_fitted(workers, path))
            updated = current.update(ratings, workers=workers, **changes)
            save_model(updated.model, path)
            return updated
        from kithrec.training.jobs import open_model_store, update_through_store

        with open_model_store(store, path, create=False) as opened:
            if expected_store_id not in (None, opened.read_head().checkpoint.store_id):
                raise KithrecError(f"{store} is now another store. Name the model's with `store`.")
            parsed = Changes(**changes) if ratings is not None or changes else None
            return Recommender(update_through_store(path, stored, opened, ratings, parsed, workers))


def resolve_model_class(model: CustomModel) -> type[Model[Any]] | None:
    return MODELS.resolve_class(model) if isinstance(model, str) else model
