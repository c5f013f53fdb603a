"""The trainer: the role that keeps one model file up to date with a store."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kithrec.errors import KithrecError, ModelFileError, StoreUnavailableError
from kithrec.io.atomic import write_atomically
from kithrec.models import MODELS
from kithrec.models.base import Model
from kithrec.storage.model_file import create_lock, read_lineage
from kithrec.storage.store import Store
from kithrec.storage.store_schema import EVENTS, GROUP_EVENTS
from kithrec.training.jobs import REBUILD_HINT, attach_model_file, train_model_file
from kithrec.training.policy import (
    DEFAULT_INTERVAL_SECONDS,
    MAX_PENDING_ROWS,
    Backlog,
    is_update_due,
)
from kithrec.training.replay import is_stale
from kithrec.training.retention import delete_records_before, find_oldest_record_time

POLL_SECONDS = 0.5
#: After an update, the trainer waits this multiple of its duration, to leave CPU time for lists.
COOLDOWN_FACTOR = 2
MAX_RETRY_DELAY_SECONDS = 300
DAY_SECONDS = 86_400
DEFAULT_REQUEST_RETENTION_DAYS = 90
#: The job goes in the environment, not in an argument, since the address may hold a password.
_JOB_VARIABLE = "KITHREC_TRAINING_JOB"
_logger = logging.getLogger("kithrec")


@dataclass
class Trainer:
    """Updates the model file at `path` from `store`, in a child process, whenever that is due."""

    path: Path
    store: Store
    #: The address of `store`, with any password.
    address: str
    model_class: type[Model[Any]] | None = None
    interval_seconds: float = DEFAULT_INTERVAL_SECONDS
    retention_days: float | None = None
    #: For recorded requests and impressions. None means `DEFAULT_REQUEST_RETENTION_DAYS`.
    request_retention_days: float | None = None
    #: Holds a server's copy of the model, which replaces a deleted model file.
    copy_directory: Path | None = None

    def __post_init__(self) -> None:
        if not self.interval_seconds >= 0:
            raise KithrecError(f"Expected `fold_every` >= 0, got {self.interval_seconds}.")
        for name in ("retention", "request_retention"):
            if (days := getattr(self, f"{name}_days")) is not None and not days > 0:
                raise KithrecError(f"Expected `{name}` > 0 days, got {days}.")
        if not os.access(self.path.resolve().parent, os.W_OK):
            raise KithrecError(f"To train {self.path}, its directory must be writable.")

    def prepare_model(self) -> None:
        """Make the model file one that a server can start from, if the store is reachable."""
        with suppress(StoreUnavailableError):
            self.store.read_head()
            if not self.path.exists():
                train_model_file(self.path, self.store, self.model_class)
            try:
                if read_lineage(self.path) is None:
                    attach_model_file(self.path, self.store, self.model_class)
            except ModelFileError as error:
                raise ModelFileError(f"{error} {REBUILD_HINT}") from None
            lineage, head = read_lineage(self.path), self.store.read_head()
            assert lineage is not None
            row_count = head.checkpoint.offset - lineage.checkpoint.offset
            if is_stale(lineage, self.store, head) or row_count > 10 * MAX_PENDING_ROWS:
                _logger.info("Bringing %s up to date with the store.", self.path)
                train_model_file(self.path, self.store, self.model_class)

    def run(self, stop: threading.Event) -> None:
        """Train until `stop` is set. Stand by while another trainer has this model file."""
        lock = create_lock(self.path, "trainer")
        next_run_time, retry_delay = 0.0, 1.0
        while not stop.wait(POLL_SECONDS):
            start_time = time.monotonic()
            with suppress(TimeoutError, StoreUnavailableError):  # Writes report the store.
                if not lock.is_locked:
                    lock.acquire(blocking=False)
                if start_time >= next_run_time and self._is_due():
                    if self._train_in_subprocess(stop):
                        retry_delay = 1
                        delay = COOLDOWN_FACTOR * (time.monotonic() - start_time)
                    else:
                        delay = retry_delay = min(2 * retry_delay, MAX_RETRY_DELAY_SECONDS)
                    next_run_time = time.monotonic() + delay
        lock.release(force=True)

    def delete_expired_rows(self, slack_fraction: float = 0.1) -> None:
        """Apply each retention period, once some row is overdue by this fraction of it or a day.

        The slack limits how often the deletion of events causes a full fit.
        """

        def find_cutoff(days: float, oldest_time: float | None) -> float | None:
            cutoff = time.time() - days * DAY_SECONDS
            slack = DAY_SECONDS * min(1, slack_fraction * days)
            return cutoff if oldest_time is not None and oldest_time < cutoff - slack else None

        request_days = self.request_retention_days or DEFAULT_REQUEST_RETENTION_DAYS
        if self.retention_days is not None:
            request_days = min(request_days, self.retention_days)
            arrival = self.store.find_first_arrival(0, [EVENTS, GROUP_EVENTS])
            if cutoff := find_cutoff(self.retention_days, arrival):
                self.store.purge(received_until=cutoff, events_only=True)
        if cutoff := find_cutoff(request_days, find_oldest_record_time(self.store)):
            delete_records_before(self.store, cutoff)

    def _is_due(self) -> bool:
        try:
            self.delete_expired_rows()
            self._restore_deleted_file()
            lineage = read_lineage(self.path)
            head = self.store.read_head()
        except StoreUnavailableError:
            raise
        except KithrecError, OSError:
            return True  # The job fails in the same way, and reports the cause.
        if lineage is None or is_stale(lineage, self.store, head):
            return True
        offset = lineage.checkpoint.offset
        backlog = Backlog(0, None, False)
        if row_count := head.checkpoint.offset - offset:
            first_arrival = self.store.find_first_arrival(offset)
            backlog = Backlog(row_count, first_arrival, self.store.has_erasures(offset))
        return is_update_due(lineage, backlog, self.interval_seconds, time.time())

    def _restore_deleted_file(self) -> None:
        if self.copy_directory is not None and not self.path.exists():
            for copy in sorted(self.copy_directory.glob("*.copy"))[-1:]:
                with write_atomically(self.path, private=True) as temporary_path:
                    shutil.copyfile(copy, temporary_path)
                _logger.warning("Restored the deleted %s from the model being served.", self.path)

    def _train_in_subprocess(self, stop: threading.Event) -> bool:
        """Return whether it succeeded. `multiprocessing` would run the caller's script again."""
        model_class = self.model_class
        class_name = model_class and f"{model_class.__module__}:{model_class.__qualname__}"
        job = json.dumps([str(self.path), self.address, class_name])
        environment = os.environ | {_JOB_VARIABLE: job, "PYTHONPATH": os.pathsep.join(sys.path)}
        with subprocess.Popen([sys.executable, "-P", "-m", __name__], env=environment) as process:
            try:
                while process.poll() is None and not stop.wait(0.05):
                    pass
            finally:
                process.kill()  # The model file is replaced atomically.
        return process.returncode == 0


def _run_job() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C also reaches the parent, which ends this.
    with suppress(AttributeError):
        os.nice(10)
    path, address, class_name = json.loads(os.environ[_JOB_VARIABLE])
    try:
        with Store(address, model_paths=[Path(path)]) as store:
            train_model_file(Path(path), store, class_name and MODELS.resolve_class(class_name))
    except (KithrecError, OSError) as error:
        sys.exit(f"The model could not be updated, and all events stay in the store: {error}")


if __name__ == "__main__":
    _run_job()
