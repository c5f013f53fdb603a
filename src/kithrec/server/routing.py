"""Fast paths for parsing JSON request bodies and serialising responses."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError
from pydantic_core import to_json


def create_json_response(content: Any) -> Response:
    """Serialise `content`, which is built from validated values, without validating it again."""
    return Response(to_json(content), media_type="application/json")


class BodyRoute(APIRoute):
    """A route that passes `body` and `request` to its endpoint, and parses the JSON only once.

    It bypasses FastAPI's dependency resolution, whose cost per request is significant next to that
    of one user's list.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        body_class, endpoint = self.endpoint.__annotations__.get("body"), self.endpoint
        if body_class is None:
            return super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            try:
                body = body_class.model_validate_json(await request.body())
            except ValidationError as error:
                raise RequestValidationError(error.errors(include_input=False)) from None
            response: Response = await endpoint(body, request)
            return response

        return handle_request
