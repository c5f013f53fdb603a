"""The routes that write to the store."""

from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, Path, Request, Response
from pydantic import ConfigDict, Field

from kithrec.online import parser
from kithrec.replies.status import Problem
from kithrec.replies.writes import Receipt
from kithrec.server.bodies import Body
from kithrec.server.routing import create_json_response
from kithrec.server.service import Service

_ERASE_ROUTE: dict[str, Any] = {
    "response_model": Receipt,
    "tags": ["Writes"],
    "responses": {503: {"model": Problem, "description": "Not stored. Send it again later."}},
}
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "schema": {"type": "string"},
    "description": "A unique name for this batch. A second request with it stores nothing.",
}
_WRITE_ROUTE: dict[str, Any] = _ERASE_ROUTE | {"openapi_extra": {"parameters": [_IDEMPOTENCY_KEY]}}
#: Longer than a new id may be, since a source table or an earlier version may have supplied it.
MAX_ERASED_ID = 20_000


class EventsBody(Body):
    model_config = ConfigDict(cache_strings="keys")

    events: parser.Events


class LinksBody(Body):
    links: parser.Links


class BlocksBody(Body):
    blocks: parser.Blocks


class MergeBody(Body):
    visitor: parser.Id = Field(alias="from", description="The anonymous id")
    into: parser.Id = Field(description="The account's id, which may be new")


class ItemsBody(Body):
    items: parser.Items


def add_routes(app: FastAPI, service: Service) -> None:
    queue = service.queues.writes

    async def write(request: Request, table_name: parser.TableName, records: list[Any]) -> Response:
        key = request.headers.get("idempotency-key")
        submit = partial(service.live.submit, table_name, records, key)
        return create_json_response(await queue.await_result(request, submit))

    @app.post("/v1/events", **_WRITE_ROUTE)
    async def add_events(body: EventsBody, request: Request) -> Response:
        """Store events: all or none. An event with an id or a time counts once."""
        return await write(request, "events", body.events)

    @app.post("/v1/links", **_WRITE_ROUTE)
    async def add_links(body: LinksBody, request: Request) -> Response:
        """Store who follows whom. A weight of 0 takes a link away."""
        return await write(request, "links", body.links)

    @app.post("/v1/items", **_WRITE_ROUTE)
    async def add_items(body: ItemsBody, request: Request) -> Response:
        """Add items, or change their columns. A null clears a value."""
        return await write(request, "items", body.items)

    @app.post("/v1/blocks", **_WRITE_ROUTE)
    async def add_blocks(body: BlocksBody, request: Request) -> Response:
        """Store blocks, which hold in both directions. `"active": false` lifts one."""
        return await write(request, "blocks", body.blocks)

    @app.post("/v1/merge", **_ERASE_ROUTE)
    async def merge_visitor(body: MergeBody, request: Request) -> Response:
        """Move the rows of an anonymous id to an account. A repeated request changes nothing."""
        task = partial(service.live.merge, body.visitor, body.into)
        return create_json_response(await queue.run_task(request, task))

    @app.delete("/v1/users/{user:path}", **_ERASE_ROUTE)
    async def erase(
        user: Annotated[str, Path(max_length=MAX_ERASED_ID)], request: Request
    ) -> Response:
        """Erase a user: from the store and all lists now, and from the model file next."""
        return create_json_response(
            await queue.run_task(request, partial(service.live.erase, user))
        )
