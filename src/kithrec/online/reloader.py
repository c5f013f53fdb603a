"""The model being served, and the switch to a new one when its file changes."""

import logging
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from kithrec.errors import ModelFileError
from kithrec.recommender.facade import Recommender
from kithrec.recommender.lifecycle import CustomModel, load, upgrade
from kithrec.recommender.warmup import warm_up_model

POLL_SECONDS = 0.25
MAX_RETRY_DELAY_SECONDS = 30
_logger = logging.getLogger("kithrec")


class Reloader:
    """Watches the model file at `path`. A request reads `current` once, so it sees one model.

    Processes with the same `copy_directory` share the model's memory. `on_load` receives each
    new model, and may reject it by raising.
    """

    def __init__(
        self,
        path: Path,
        model_class: CustomModel = None,
        copy_directory: Path | None = None,
        on_load: Callable[[Recommender], None] = lambda model: None,
    ) -> None:
        self._path, self._model_class = path, model_class
        self._copy_directory, self._on_load = copy_directory, on_load
        #: Receives "loaded" or "refused" for each new file.
        self.on_reload: Callable[[str], None] = lambda outcome: None
        self._signature = self._read_signature()
        self._retry_time, self._retry_delay = float("inf"), 0.0
        self._load_model(None)

    def watch_file(self, stop: threading.Event) -> None:
        while not stop.wait(POLL_SECONDS):
            self.refresh_model()

    def refresh_model(self) -> None:
        """Load the file if it has changed, or if a retry is due. A failure keeps the old model."""
        signature = self._read_signature()
        is_new_file = signature != self._signature
        if not is_new_file and time.monotonic() < self._retry_time:
            return
        self._signature, self._retry_time = signature, float("inf")
        try:
            self._load_model(self.current)
        except Exception as error:
            if is_new_file:
                _logger.error("Keeping the old model: %s", error)
                self.on_reload("refused")
            # Only a damaged file fails for good. Memory, disk space and the store may return.
            if not isinstance(error, ModelFileError) or isinstance(error.__context__, OSError):
                delay = POLL_SECONDS if is_new_file else 2 * self._retry_delay
                self._retry_delay = min(delay, MAX_RETRY_DELAY_SECONDS)
                self._retry_time = time.monotonic() + self._retry_delay
        else:
            _logger.info("Now serving the new %s.", self._path)
            self.on_reload("loaded")

    def _read_signature(self) -> str:
        """Return a name for the file's current content, which sorts by time."""
        try:
            status = self._path.stat()
        except OSError:
            return "0"
        return f"{status.st_ctime_ns:020}-{status.st_ino}-{status.st_size}"

    def _load_model(self, previous: Recommender | None) -> None:
        directory = self._copy_directory
        modified_time = self._path.stat().st_mtime if self._path.exists() else 0
        copy = None if directory is None else self._create_copy(directory)
        model = load(copy or self._path, model=self._model_class, mapped=copy is not None)
        warm_up_model(model, previous)
        self._on_load(model)
        #: `modified_time` is that of the model's file, in Unix seconds.
        self.current, self.modified_time = model, modified_time
        for other_copy in directory.glob("*.copy") if directory else ():
            if other_copy.stem < self._signature:
                other_copy.unlink(missing_ok=True)

    def _create_copy(self, directory: Path) -> Path | None:
        """Return the workers' shared copy of the file, or None if it cannot be made.

        Mapping the original would crash every worker if it were overwritten in place.
        """
        copy = directory / f"{self._signature}.copy"
        temporary_path = directory / f"{self._path.name[-100:]}.draft"
        try:
            with FileLock(directory / "copying"):
                try:
                    if not copy.exists():
                        shutil.copyfile(self._path, temporary_path)
                        # An outdated model is fitted again here, once for all workers.
                        if upgrade(temporary_path, model=self._model_class):
                            _logger.warning("%s is outdated. Run `kithrec upgrade`.", self._path)
                        temporary_path.rename(copy)
                finally:
                    temporary_path.unlink(missing_ok=True)
        except ModelFileError:
            return None  # Loading the original raises this error with the right path.
        except OSError as error:
            if self._path.is_file():
                _logger.warning("Loading the model into private memory: %s", error)
            return None
        return copy
