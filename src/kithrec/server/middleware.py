"""ASGI middleware that checks each request's host, origin, token and body size."""

import asyncio
import hmac
import logging
import time
from functools import lru_cache

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kithrec.server.limits import MAX_BODY_BYTES, MAX_BODY_SECONDS, MAX_ROOM_BODY_BYTES
from kithrec.server.monitoring import Monitor
from kithrec.server.settings import Settings

#: An HTTP status and its `detail` message.
ErrorResponse = tuple[int, str]
#: Health checks, which send an IP address as the Host header and no token.
HEALTH_CHECK_PATHS = frozenset({"/v1/health", "/v1/ready"})
#: Static pages. Like the other public paths, they contain no user data.
ROOM_PAGE_PATHS = frozenset({"/room", "/host"})
PAGE_PATHS = ROOM_PAGE_PATHS | {"/", "/dashboard"}
PUBLIC_PATHS = PAGE_PATHS | {"/docs", "/openapi.json"}
PUBLIC_PATH_PREFIXES = ("/static/", "/static-offline-docs/")
#: These routes authenticate with a room key, and do not accept the token.
ROOM_PATH_PREFIX = "/v1/room/"
TOKEN_HINT = "Send it as 'Authorization: Bearer TOKEN'. In /docs, press Authorize."
_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]
_PAGE_HEADERS = [
    (b"referrer-policy", b"no-referrer"),
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    ),
]
_UNAUTHENTICATED_PROXY_ERROR = (
    403,
    "This request came through a proxy, and the server has no token. "
    "Set KITHREC_TOKEN, and add the public name to the allow-host setting.",
)


class GuardMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings, monitor: Monitor) -> None:
        self._app, self._settings, self._monitor = app, settings, monitor
        self._token = None if settings.token is None else settings.token.encode()
        self._is_valid_host = lru_cache(64)(
            lambda host: settings.is_valid_host(host.decode("latin-1"))
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start_time, status = time.perf_counter(), 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                page_headers = _PAGE_HEADERS if scope["path"] in PAGE_PATHS else ()
                message["headers"] = [*message["headers"], *_HEADERS, *page_headers]
            await send(message)

        error = self._check_headers(scope["path"], dict(scope["headers"]))
        if error is None:
            error = await self._call_application(scope, receive, send_with_headers)
        if error is not None and not status:
            headers_by_status = {401: {"www-authenticate": "Bearer"}, 408: {"connection": "close"}}
            response = JSONResponse({"detail": error[1]}, error[0], headers_by_status.get(error[0]))
            await response(scope, receive, send_with_headers)
        route = getattr(scope.get("route"), "path", "") or "other"
        self._monitor.record_request(route, status, time.perf_counter() - start_time)

    def _check_headers(self, path: str, headers: dict[bytes, bytes]) -> ErrorResponse | None:
        if path in HEALTH_CHECK_PATHS:
            return None
        if not self._is_valid_host(headers.get(b"host", b"")):
            return 400, "This server does not accept that Host header. See its allow-host setting."
        if path in PUBLIC_PATHS or path.startswith(PUBLIC_PATH_PREFIXES):
            return None
        if error := self._check_origin(headers):
            return error
        if self._token is not None and not path.startswith(ROOM_PATH_PREFIX):
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if not token or scheme.lower() != b"bearer":
                return 401, f"No token was sent. {TOKEN_HINT}"
            if not hmac.compare_digest(token, self._token):
                return 401, f"The token is not this server's. {TOKEN_HINT}"
        return _check_body_size(path, int(headers.get(b"content-length", 0)))

    def _check_origin(self, headers: dict[bytes, bytes]) -> ErrorResponse | None:
        """Reject cross-origin requests. If a proxy rewrote Host, rely on Sec-Fetch-Site."""
        site, origin = headers.get(b"sec-fetch-site"), headers.get(b"origin")
        is_rewritten = origin is not None and origin.partition(b"://")[2] != headers.get(b"host")
        is_same_origin = not is_rewritten or site == b"same-origin"
        if site in (b"cross-site", b"same-site") or not (
            is_same_origin or self._settings.is_allowed_host((origin or b"").decode("latin-1"))
        ):
            return (
                403,
                "Cross-origin requests are refused. Behind a proxy, see the allow-host setting.",
            )
        is_proxied = is_rewritten or b"x-forwarded-for" in headers or b"forwarded" in headers
        return _UNAUTHENTICATED_PROXY_ERROR if is_proxied and self._token is None else None

    async def _call_application(
        self, scope: Scope, receive: Receive, send: Send
    ) -> ErrorResponse | None:
        """Buffer the body, since a chunked one declares no length, and call the application."""
        body = bytearray()
        message: Message = {"more_body": True}
        try:
            async with asyncio.timeout(MAX_BODY_SECONDS):
                while message.get("more_body"):
                    message = await receive()
                    body += message.get("body", b"")
                    if error := _check_body_size(scope["path"], len(body)):
                        return error
        except TimeoutError:
            return 408, f"The body did not arrive within the limit of {MAX_BODY_SECONDS} seconds."
        if message["type"] == "http.disconnect":
            return 400, "The client disconnected before the body was complete."
        buffered_messages: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def receive_buffered() -> Message:
            return buffered_messages.pop() if buffered_messages else await receive()

        try:
            await self._app(scope, receive_buffered, send)
        except Exception:
            logging.getLogger("uvicorn.error").exception("A request failed.")
            return 500, "Internal server error. The server's log has the details."
        return None


def _check_body_size(path: str, size: int) -> ErrorResponse | None:
    limit = MAX_ROOM_BODY_BYTES if path.startswith(ROOM_PATH_PREFIX) else MAX_BODY_BYTES
    return (413, f"The body is larger than the limit of {limit:,} bytes.") if size > limit else None
