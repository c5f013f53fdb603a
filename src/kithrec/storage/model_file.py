"""The model file. Its data, options and seed are primary; the model's arrays are a cache."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kithrec.compute.blocks import Workers
from kithrec.data.dataset import Dataset
from kithrec.data.lineage import Lineage
from kithrec.errors import KithrecError, ModelFileError
from kithrec.io.atomic import write_atomically
from kithrec.models import MODELS
from kithrec.models.base import Model
from kithrec.storage.data_section import pack_data, unpack_data, unpack_lineage
from kithrec.storage.migrations import MIGRATIONS
from kithrec.storage.safetensors_file import (
    Arrays,
    Manifest,
    NewerFormatError,
    check_layout,
    flatten_state,
    read_file,
    read_manifest,
    unflatten_state,
    write_file,
)

if TYPE_CHECKING:
    from filelock import BaseFileLock

FORMAT = 3
_DAMAGE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


@dataclass(frozen=True)
class StoredModel:
    """The content of a model file."""

    #: It has no `state` unless `is_fitted`.
    model: Model[Any]
    format: int
    #: Whether the arrays have the revision that this code's model has.
    is_fitted: bool
    #: The start of the file's checksum.
    version: str | None = None

    @property
    def is_current(self) -> bool:
        return self.is_fitted and self.format == FORMAT

    def ensure_fitted(self, workers: Workers | None, path: object = None) -> Model[Any]:
        """Return the model, fitted again if it is outdated. A warning then names any `path`."""
        model = self.model
        if self.is_fitted:
            return model
        if path is not None:
            logging.getLogger("kithrec").warning(
                f"{path} was fitted by another version of {MODELS.get_name(model)}, so it is being "
                "fitted again from the data that it holds. `kithrec upgrade` saves the result."
            )
        return model.fit_copy(model.data, model.seed, workers or Workers())


def save_model(model: Model[Any], path: str | os.PathLike[str]) -> None:
    target = Path(path).expanduser()
    manifest, arrays = pack_data(model.data, target.resolve().parent)
    manifest |= {
        "format": FORMAT,
        "model": MODELS.get_name(model),
        "revision": model.revision,
        "options": model.options.model_dump(mode="json"),
        "seed": model.seed,
    }
    # An update in progress would otherwise overwrite this file with older data.
    lock = lock_model_file(path) if target.exists() else nullcontext()
    with lock, write_atomically(path, private=True) as temporary_path:
        write_file(temporary_path, manifest, arrays | flatten_state("model", model.state))


def read_model(
    path: str | os.PathLike[str], model_class: type[Model[Any]] | None = None, mapped: bool = False
) -> StoredModel:
    """Read a model file. With `mapped`, it must not be overwritten in place while in use."""
    with _translate_errors(path) as target:
        manifest, arrays = _read_migrated(target, mapped)
        model = _find_model_class(manifest["model"], model_class, path)(**manifest["options"])
        model.data = unpack_data(manifest, arrays, target.parent)
        model.seed = int(np.uint64(manifest["seed"]))
        if is_fitted := manifest["revision"] == model.revision:
            model.state = unflatten_state("model", arrays)
            check_layout(model.state, model.layout())
    return StoredModel(model, manifest["format"], is_fitted, manifest["checksum"][:16])


def read_data(path: str | os.PathLike[str], mapped: bool = False) -> Dataset:
    with _translate_errors(path) as target:
        return unpack_data(*_read_migrated(target, mapped), target.parent)


def read_lineage(path: str | os.PathLike[str]) -> Lineage | None:
    """Return the lineage in the file's header, without its source data or a checksum test."""
    with _translate_errors(path) as target:
        return unpack_lineage(read_manifest(target), target.parent)


def create_lock(path: str | os.PathLike[str], suffix: str = "lock") -> BaseFileLock:
    """Return a reentrant lock on an empty file beside `path`, which any account may take."""
    from filelock import FileLock

    target = Path(path).expanduser().resolve()
    lock_path = target.with_name(f".{target.name[:100]}.{suffix}")
    return FileLock(lock_path, mode=0o666, is_singleton=True)


@contextmanager
def lock_model_file(path: str | os.PathLike[str]) -> Iterator[None]:
    """Block other writers of the existing model file at `path`."""
    with ExitStack() as stack:
        try:
            Path(path).expanduser().stat()
            stack.enter_context(create_lock(path))
        except OSError as error:
            raise KithrecError(f"Cannot update {path}: {error.strerror}.") from None
        yield


def _read_migrated(path: Path, mapped: bool) -> tuple[Manifest, Arrays]:
    """Return the content in the current format. The manifest's `format` stays the written one."""
    manifest, arrays = read_file(path, mapped, FORMAT)
    for older_format in range(manifest["format"], FORMAT):
        manifest, arrays = MIGRATIONS[older_format](manifest, arrays)
    return manifest, arrays


@contextmanager
def _translate_errors(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the resolved `path`, and turn any failure to read it into a `ModelFileError`."""
    try:
        yield Path(path).expanduser().resolve()
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {error.strerror}.") from None
    except NewerFormatError as error:
        raise ModelFileError(
            f"{path} has format {error}, and this kithrec reads up to {FORMAT}. Upgrade kithrec."
        ) from None
    except ModelFileError:
        raise
    except _DAMAGE_ERRORS:
        raise ModelFileError(f"{path} is damaged, cut short, or not a kithrec model.") from None


def _find_model_class(
    name: str, model_class: type[Model[Any]] | None, path: object
) -> type[Model[Any]]:
    if name in list(MODELS):
        if model_class not in (None, MODELS[name]):
            raise ModelFileError(f"{path} holds the built-in model {name!r}, so name no other.")
        return MODELS[name]
    if ":" not in name:
        raise ModelFileError(f"{path} holds a model, {name!r}, that needs a newer kithrec.")
    if model_class is None or model_class.__qualname__ != name.partition(":")[2]:
        raise ModelFileError(
            f"{path} holds a model of your own, {name!r}. A file never imports code, "
            "so name the class with `model`."
        )
    return model_class
