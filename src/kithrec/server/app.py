"""The ASGI application: routes, the pages, error replies and the guard around them."""

import mimetypes
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.types import ASGIApp

import kithrec
from kithrec.errors import (
    BadKeyError,
    BadRowError,
    KithrecError,
    StoreUnavailableError,
    UnknownIdError,
    format_validation_error,
)
from kithrec.io.cells import to_id
from kithrec.replies.status import Problem
from kithrec.server import openapi
from kithrec.server.middleware import PAGE_PATHS, ROOM_PAGE_PATHS, GuardMiddleware
from kithrec.server.routes import lists, rooms, scenarios, search, stats, status, users, writes
from kithrec.server.routing import BodyRoute
from kithrec.server.service import Service
from kithrec.server.settings import Settings

_STATIC_DIRECTORY = Path(__file__).with_name("static")
#: `mimetypes` reads the Windows registry, where `.js` can be text/plain. Browsers reject that.
_MEDIA_TYPES = {
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".html": "text/html",
}
_STATUS_CODES = {UnknownIdError: 404, BadRowError: 422, StoreUnavailableError: 503}


def create_app(settings: Settings) -> ASGIApp:
    """Return the application, once its model is loaded and warm."""
    service = Service(settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        service.close()

    app = FastAPIOffline(
        title="kithrec",
        version=kithrec.__version__,
        description="Lists for people and groups. If the server has a token, press Authorize.",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        lifespan=lifespan,
        # Traces would carry URLs that contain user ids, and looking for an exporter is slow.
        telemetry=dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False),
        responses={"4XX": {"model": Problem, "description": "Refused, with the cause"}},
        exception_handlers={
            KithrecError: _handle_error,
            RequestValidationError: _handle_validation_error,
        },
    )
    app.router.route_class = BodyRoute
    for routes in (
        lists,
        writes,
        scenarios,
        users,
        *[rooms] * settings.rooms,
        search,
        stats,
        status,
    ):
        routes.add_routes(app, service)
    for path in PAGE_PATHS if settings.rooms else PAGE_PATHS - ROOM_PAGE_PATHS:
        app.add_route(path, _serve_page, include_in_schema=False)
    for extension, media_type in _MEDIA_TYPES.items():
        mimetypes.add_type(media_type, extension)
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))
    generate_schema: Any = app.openapi
    app.openapi = cache(lambda: openapi.extend_schema(generate_schema(), service))  # type: ignore[method-assign]
    return GuardMiddleware(app, settings, service.monitor)


async def _serve_page(request: Request) -> Response:
    return FileResponse(_STATIC_DIRECTORY / f"{request.scope['path'].strip('/') or 'index'}.html")


async def _handle_error(_: Request, error: KithrecError) -> Response:
    status = _STATUS_CODES.get(type(error), 400)
    if isinstance(error, BadKeyError):
        status = 403 if error.is_known else 401
    headers = {503: {"retry-after": "5"}, 401: {"www-authenticate": "Bearer"}}
    return JSONResponse({"detail": str(error)}, status, headers.get(status))


async def _handle_validation_error(_: Request, error: RequestValidationError) -> Response:
    return JSONResponse({"detail": to_id(format_validation_error(error.errors()))}, 422)
