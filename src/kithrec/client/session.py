"""Send requests with timeouts and retries, and convert failures to kithrec's errors."""

import itertools
import random
import uuid
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from time import sleep, time
from typing import Any, Self
from urllib.parse import quote

import httpx2
from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from kithrec.errors import (
    BadRowError,
    KithrecError,
    ServerUnavailableError,
    StoreUnavailableError,
    UnknownIdError,
    format_validation_error,
)
from kithrec.replies.status import Problem
from kithrec.replies.writes import Receipt

INITIAL_BACKOFF_SECONDS = 0.25
#: A longer `retry-after` raises the error at once, instead of blocking the caller.
MAX_RETRY_DELAY_SECONDS = 30
#: After these failures the server has not executed the request, so any request can be retried.
_UNSENT_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_REJECTED_STATUSES = frozenset({408, 429, 503})
#: A proxy's statuses, after which the server may have executed the request.
_GATEWAY_STATUSES = frozenset({502, 504})


class Session:
    """A pool of connections to one server. `Client` documents its parameters."""

    def __init__(
        self,
        url: str,
        token: str | None = None,
        *,
        timeout: float = 10,
        max_retries: int = 3,
        transport: httpx2.BaseTransport | None = None,
    ) -> None:
        """Create a client. It connects on the first call.

        Args:
            url: The server's base URL, such as "http://localhost:8000".
            token: The server's `KITHREC_TOKEN`, if it has one.
            timeout: The seconds allowed for each connection attempt, read and write.
            max_retries: The maximum number of attempts after the first.
            transport: An `httpx2` transport, for custom TLS settings or a mock.

        Raises:
            KithrecError: If `url`, `token`, `timeout` or `max_retries` is invalid.
        """
        if not url.lower().startswith(("http://", "https://")):
            raise KithrecError("`url` must start with http:// or https://.")
        if token and not (token.isascii() and token.isprintable() and token == token.strip()):
            raise KithrecError("`token` must be printable ASCII, without surrounding whitespace.")
        if not (timeout > 0 and max_retries >= 0):
            raise KithrecError(
                f"Expected `timeout` > 0 and `max_retries` >= 0, got {timeout} and {max_retries}."
            )
        headers = {"authorization": f"Bearer {token}"} if token else {}
        self._max_retries = max_retries
        self._http = httpx2.Client(
            base_url=url,
            headers=headers | {"content-type": "application/json"},
            timeout=timeout,
            transport=transport,
            # The server closes a connection after 5 idle seconds, which must not race a request.
            limits=httpx2.Limits(keepalive_expiry=4),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections."""
        self._http.close()

    def _get_reply[ReplyT](self, reply_type: type[ReplyT], path: str, **query: Any) -> ReplyT:
        return parse_reply(reply_type, self._send_request("GET", path, query=query))

    def _write_rows(self, path: str, body: Mapping[str, Any], key: str | None) -> Receipt:
        headers = {"idempotency-key": key or uuid.uuid4().hex}
        response = self._send_request("POST", path, body, headers=headers, invalid=BadRowError)
        return parse_reply(Receipt, response)

    def _send_request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        is_idempotent: bool = True,
        invalid: type[KithrecError] = KithrecError,
    ) -> httpx2.Response:
        """Return a successful response. `invalid` is the error class for status 422."""
        try:
            content = None if body is None else to_json(body, fallback=_to_builtin)
        except PydanticSerializationError as cause:
            raise KithrecError(str(cause)) from None
        request = self._http.build_request(
            method, f"/v1/{path}", content=content, params=query, headers=headers
        )
        for attempt in itertools.count():
            backoff = min(INITIAL_BACKOFF_SECONDS * 2**attempt, MAX_RETRY_DELAY_SECONDS / 2)
            delay = backoff * random.uniform(0.5, 1)
            try:
                response = self._http.send(request)
            except httpx2.RequestError as cause:
                error: KithrecError = ServerUnavailableError(
                    f"No reply from {request.url.netloc.decode()}: {cause!r}."
                )
                can_retry = is_idempotent or isinstance(cause, _UNSENT_ERRORS)
            else:
                if response.is_success:
                    break
                error, status = _create_error(response, invalid), response.status_code
                can_retry = status in _REJECTED_STATUSES or (
                    is_idempotent and status in _GATEWAY_STATUSES
                )
                delay = max(delay, _parse_retry_after(response.headers.get("retry-after", "0")))
            if not can_retry or attempt >= self._max_retries or delay > MAX_RETRY_DELAY_SECONDS:
                raise error
            sleep(delay)
        return response


def parse_reply[ReplyT](reply_type: type[ReplyT], response: httpx2.Response) -> ReplyT:
    """Validate the body of `response`. Fields that a newer server adds are ignored."""
    try:
        reply: ReplyT = _create_adapter(reply_type).validate_json(response.content)  # type: ignore[arg-type]
    except ValidationError as error:
        raise KithrecError(
            f"The reply is not that of a kithrec server: {format_validation_error(error.errors())}"
        ) from None
    return reply


def quote_segment(value: object) -> str:
    """Percent-encode `value` as one path segment. Dots are encoded, since ".." is a path."""
    return quote(str(value), safe="").replace(".", "%2E")


@cache
def _create_adapter(reply_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(reply_type)


def _to_builtin(value: Any) -> Any:
    """Convert a Polars frame or series, or a NumPy array or scalar, without importing either."""
    for method_name in ("to_dicts", "tolist", "to_list"):
        if hasattr(value, method_name):
            return getattr(value, method_name)()
    raise TypeError(f"A value of type {type(value).__name__} cannot be sent as JSON.")


def _create_error(response: httpx2.Response, invalid: type[KithrecError]) -> KithrecError:
    status = response.status_code
    is_transient = status in _REJECTED_STATUSES or response.is_server_error
    default_class = ServerUnavailableError if is_transient else KithrecError
    try:
        detail = Problem.model_validate_json(response.content).detail
    except ValidationError:  # A proxy or another program has replied.
        return default_class(f"The server replied {status} {response.reason_phrase}.")
    error_classes: dict[int, type[KithrecError]] = {
        404: UnknownIdError,
        422: invalid,
        503: StoreUnavailableError,
    }
    return error_classes.get(status, default_class)(detail)


def _parse_retry_after(header: str) -> float:
    """Return the seconds in `header`, which is a number or an HTTP date, or 0 if it is neither."""
    with suppress(ValueError):
        return float(header)
    with suppress(ValueError):
        return parsedate_to_datetime(header).timestamp() - time()
    return 0
