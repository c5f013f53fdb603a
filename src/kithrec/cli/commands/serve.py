"""The `serve` command."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from kithrec.cli.config_file import ConfigFile
from kithrec.cli.flags import CustomModelClass, ModelFile, StoreAddress, declare_flag
from kithrec.cli.store_flags import FoldEvery, RequestRetention, Retention
from kithrec.errors import require_extra

Port = Annotated[int, declare_flag(None, "The port to listen on; 0 picks a free one.")]


def serve(
    model_file: ModelFile,
    config: ConfigFile = None,
    host: Annotated[
        str, declare_flag(None, "Anything but loopback needs KITHREC_TOKEN.")
    ] = "127.0.0.1",
    port: Port = 8000,
    workers: Annotated[int, declare_flag(None, "Processes, which share the model's memory.")] = 1,
    allow_host: Annotated[
        list[str] | None, declare_flag(None, "A Host name to accept, as behind a proxy.")
    ] = None,
    people_search: Annotated[
        bool | None,
        declare_flag(None, "Let callers search for people. On only on loopback unless given."),
    ] = None,
    store: StoreAddress = None,
    fold_every: FoldEvery = 30,
    train: Annotated[bool, declare_flag(None, "Update the model file from the store.")] = True,
    retention: Retention = None,
    request_retention: RequestRetention = None,
    rooms: Annotated[bool, declare_flag(None, "Serve the routes and pages of rooms.")] = True,
    own_model: CustomModelClass = None,
) -> None:
    """Serve the HTTP API and the page. A replaced model file is picked up by itself."""
    network_settings: dict[str, Any] = {
        "host": host,
        "allowed_hosts": tuple(allow_host or ()),
        "people_search": people_search,
    }
    start_server(
        model_file,
        workers,
        port=port,
        own_model=own_model,
        store=store,
        fold_every=fold_every,
        train=train,
        retention=retention,
        request_retention=request_retention,
        rooms=rooms,
        **network_settings,
    )


def require_serve_extra() -> None:
    require_extra("serve", "fastapi", "fastapi_offline", "uvicorn", "prometheus_client", "segno")


def start_server(
    model_file: Path, workers: int, on_listen: Callable[[int], None] | None = None, **settings: Any
) -> None:
    require_serve_extra()
    from kithrec.server import server
    from kithrec.server.settings import TOKEN_VARIABLE, Settings

    settings.setdefault("token", os.environ.get(TOKEN_VARIABLE) or None)
    server.serve(Settings(str(model_file), **settings), workers, on_listen)
