"""The background work of a server: polling threads, and the trainer."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kithrec.io.atomic import create_temporary_directory
from kithrec.recommender.lifecycle import CustomModel, resolve_model_class
from kithrec.storage.store import Address
from kithrec.training.jobs import open_model_store
from kithrec.training.trainer import Trainer


@contextmanager
def run_in_background(task: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `task` in a thread, and set its event when the block ends."""
    stop = threading.Event()
    thread = threading.Thread(target=task, args=(stop,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(2)


@contextmanager
def start_supervisor(
    path: Path,
    address: Address | None,
    model: CustomModel,
    fold_every: float,
    retention: float | None,
    request_retention: float | None,
    train: bool,
) -> Iterator[Path]:
    """Start what a server's workers share, and yield the directory for their model copies.

    With an `address` and `train`, that includes the trainer.
    """
    with ExitStack() as stack:
        directory = stack.enter_context(
            create_temporary_directory(Path(tempfile.gettempdir()), "kithrec-serve-")
        )
        if address is not None:
            store = stack.enter_context(
                open_model_store(address, path, create=path.is_file(), lazy=True)
            )
            if train:
                model_class, location = resolve_model_class(model), os.fspath(address)
                trainer = Trainer(
                    path,
                    store,
                    location,
                    model_class,
                    fold_every,
                    retention,
                    request_retention,
                    directory,
                )
                trainer.prepare_model()
                stack.enter_context(run_in_background(trainer.run))
        yield directory
