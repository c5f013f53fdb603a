"""Fit a model to a Dataset, move it to newer data, and replace a model file safely."""

import logging
import time
from collections.abc import Collection
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kithrec.compute.blocks import Workers
from kithrec.data.dataset import Dataset
from kithrec.data.delta import DatasetDelta
from kithrec.data.lineage import awaits_ratings
from kithrec.data.merge import IndexMaps
from kithrec.data.tables import Tables
from kithrec.errors import KithrecError, ModelFileError
from kithrec.models import MODELS
from kithrec.models.base import Model
from kithrec.storage.model_file import lock_model_file, read_data, save_model
from kithrec.training.policy import UpdateKind, choose_update

#: Serves a new app until the store has rows from which the requested model can learn.
PLACEHOLDER_MODEL = "popular"
_logger = logging.getLogger("kithrec")


def fit_model(model: Model[Any], data: Dataset, seed: int, workers: Workers | None) -> Model[Any]:
    """Return a full fit of `model`, or of the model that `data.lineage` has deferred."""
    if (lineage := data.lineage) is not None:
        if lineage.deferred_model is not None:
            model = MODELS.create_instance(*lineage.deferred_model)
        name, deferred_model = MODELS.get_name(model), None
        lacks_ratings = model.needs_ratings and awaits_ratings(data)
        if (data.row_count == 0 or lacks_ratings) and name in list(MODELS):
            deferred_model = name, model.options.model_dump(mode="json")
            model = MODELS.create_instance(PLACEHOLDER_MODEL, {})
        lineage = replace(
            lineage, event_count_at_fit=len(data.events), deferred_model=deferred_model
        )
        data = replace(data, lineage=lineage)
    return model.fit_copy(data, seed, workers or Workers())


def update_model(
    model: Model[Any],
    data: Dataset,
    maps: IndexMaps | None,
    workers: Workers | None,
    kind: UpdateKind | None = None,
) -> Model[Any]:
    """Return `model` moved to `data`. `kind` is the policy's choice, if the caller has it."""
    kind = kind or choose_update(model, data, maps, time.time())
    if kind == "none":
        return model.replace_data(data)
    if kind == "full" or maps is None:
        return fit_model(model, data, model.seed, workers)
    return model.fit_copy(data, model.seed, workers or Workers(), (model, maps), kind == "partial")


def apply_tombstones(data: Dataset, digests: Collection[str]) -> Dataset:
    """Return `data` without the users whose ids have these digests."""
    if not (erased := frozenset(digests) - data.forgotten):
        return data
    return DatasetDelta(Tables(), data.scale, data.reading, erased).apply_to_source(data)[0]


def inherit_blocks(data: Dataset, replaced: Dataset | None) -> Dataset:
    """Return `data`, which has no store, with the blocks of the model file that it replaces."""
    if replaced is None or data.lineage is not None:
        return data
    pairs = replaced.blocks.update_pairs((), (), data.forgotten) - data.blocks.pairs
    if not pairs:
        return data
    rows = [(*pair, 1) for pair in pairs]
    return DatasetDelta(Tables(), data.scale, data.reading, blocks=rows).apply(data)[0]


def read_replaced_data(path: Path) -> Dataset | None:
    """Return the data of the model file that is about to be replaced, if there is one."""
    with suppress(ModelFileError):
        if path.expanduser().is_file():
            return read_data(path, mapped=True)
    return None


def check_journal_is_kept(replaced: Dataset | None, store_id: str | None, path: object) -> None:
    """Refuse to overwrite the only copy of the live events of a store of version 1."""
    if replaced is not None and replaced.journal and replaced.journal.store != store_id:
        raise KithrecError(
            f"{path} holds live events from an earlier version, which would be lost. Name their "
            "store with `store` to keep them, or remove the file to start again."
        )


def replace_model_file(model: Model[Any], path: Path) -> None:
    """Save `model` at `path`, keeping the erasures, blocks and store of the file that is there."""
    data, store_id = model.data, _get_store_id(model.data)
    with lock_model_file(path) if path.expanduser().is_file() else nullcontext():
        replaced = read_replaced_data(path)
        check_journal_is_kept(replaced, store_id, path)
        tombstones = replaced.forgotten - data.readmitted if replaced else frozenset()
        if (kept := inherit_blocks(apply_tombstones(data, tombstones), replaced)) is not data:
            if kept.user_count != data.user_count:
                _logger.warning("Fitting again without the users whom %s has erased.", path)
                model = fit_model(model, kept, model.seed, None)
            elif len(kept.links.columns) != len(data.links.columns):
                _logger.warning("Fitting again without the links that %s has blocked.", path)
                model = fit_model(model, kept, model.seed, None)
            else:
                model = model.replace_data(kept)
        if store_id is None and replaced is not None and replaced.lineage is not None:
            lineage = replace(
                replaced.lineage.reset_checkpoint(),
                items_time=data.items_time,
                event_count_at_fit=len(model.data.events),
                has_source_tables=True,
                has_open_scale=False,
                deferred_model=None,
            )
            model = model.replace_data(replace(model.data, lineage=lineage))
            _logger.warning(
                "%s belongs to the store %s, whose rows this fit lacks until the trainer adds "
                "them. `store` includes them in the fit.",
                path,
                lineage.address,
            )
        save_model(model, path)


def _get_store_id(data: Dataset) -> str | None:
    if data.lineage is not None:
        return data.lineage.checkpoint.store_id
    return data.journal.store if data.journal else None
