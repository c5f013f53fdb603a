"""Run the application under Uvicorn, in one process or several."""

import gc
import json
import logging
import multiprocessing
import os
import shutil
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits
from uvicorn.supervisors import Multiprocess

from kithrec.errors import KithrecError
from kithrec.online.background import start_supervisor
from kithrec.online.reloader import Reloader
from kithrec.server.settings import Settings

_SETTINGS_VARIABLE = "KITHREC_WORKER_SETTINGS"
#: No access log, since the URL of a search contains part of a user id.
UVICORN_OPTIONS: dict[str, Any] = {
    "access_log": False,
    "log_level": "warning",
    "server_header": False,
    "proxy_headers": False,
    "ws": "none",
    "timeout_graceful_shutdown": 5,
    "timeout_worker_healthcheck": 60,
}
_logger = logging.getLogger("kithrec")


def serve(
    settings: Settings, workers: int = 1, on_listen: Callable[[int], None] | None = None
) -> None:
    """Serve until interrupted. `on_listen` receives the port, and replaces the default message."""
    if workers < 1:
        raise KithrecError(f"Expected `workers` >= 1, got {workers}.")
    path = Path(settings.model_path).expanduser()
    with ExitStack() as stack:
        listener = stack.enter_context(_open_listener(settings))
        port = listener.getsockname()[1]
        settings = replace(settings, model_path=str(path), port=port)
        if workers > 1 or settings.store is not None:
            supervisor = start_supervisor(
                path,
                settings.store,
                settings.own_model,
                settings.fold_every,
                settings.retention,
                settings.request_retention,
                settings.train,
            )
            copy_directory = stack.enter_context(supervisor)
            settings = replace(settings, shared_directory=str(copy_directory))
        if workers == 1:
            config = uvicorn.Config(_create_app(settings), **UVICORN_OPTIONS)
        else:
            # A bad file fails here with one line, and kernels are compiled once for all workers.
            Reloader(path, settings.own_model, copy_directory)
            os.environ[_SETTINGS_VARIABLE] = json.dumps(asdict(settings))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(copy_directory)
            factory = f"{__name__}:create_worker_app"
            config = uvicorn.Config(factory, factory=True, workers=workers, **UVICORN_OPTIONS)
        if on_listen is None:
            address = settings.address
            _logger.info(
                f"Serving on {address}/ with the API's docs at {address}/docs. Ctrl-C stops it."
            )
        else:
            on_listen(port)
        if workers == 1:
            uvicorn.Server(config).run([listener])
        else:
            _supervise_workers(config, listener)


def _supervise_workers(config: uvicorn.Config, listener: socket.socket) -> None:
    """Keep this process's SIGHUP handler. Uvicorn's would restart the workers, not exit."""
    handlers = {signal.SIGHUP: signal.getsignal(signal.SIGHUP)} if os.name == "posix" else {}
    supervisor = Multiprocess(config, [listener])
    for signal_number, handler in handlers.items():
        signal.signal(signal_number, handler)
    supervisor.run()


def create_worker_app() -> ASGIApp:
    logging.basicConfig(format="%(message)s")
    _logger.setLevel(logging.INFO)
    settings = Settings(**json.loads(os.environ[_SETTINGS_VARIABLE]))
    threading.Thread(target=_exit_with_parent, args=(settings,), daemon=True).start()
    return _create_app(settings)


def _exit_with_parent(settings: Settings) -> None:
    """Stop this worker and remove the model copy if the parent process is killed."""
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        shutil.rmtree(str(settings.shared_directory), ignore_errors=True)
        signal.raise_signal(signal.SIGTERM)


def _create_app(settings: Settings) -> ASGIApp:
    from kithrec.server.app import create_app

    threadpool_limits(1, "blas")  # Concurrent requests supply the parallelism.
    app = create_app(settings)
    gc.freeze()  # Otherwise each full collection would scan the libraries' objects.
    return app


def _open_listener(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise KithrecError(
            f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
