"""The route that shows what is stored about one user."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, Path, Query, Request, Response

from kithrec.errors import StoreUnavailableError
from kithrec.online.inspection import describe_user
from kithrec.online.parser import parse_ids
from kithrec.replies.users import UserReply
from kithrec.server import limits
from kithrec.server.routing import create_json_response
from kithrec.server.service import Service


def add_routes(app: FastAPI, service: Service) -> None:
    def read_user(user_id: str, max_count: int) -> dict[str, Any]:
        if store := service.live.store if service.has_store else None:
            with suppress(StoreUnavailableError):  # A store that is full can still be read.
                service.live.flush_requests()
        return describe_user(user_id, service.current.data, store, max_count)

    @app.get("/v1/users/{user:path}", response_model=UserReply, tags=["People"])
    async def get_user(
        user: Annotated[str, Path(max_length=limits.MAX_TEXT_LENGTH)],
        request: Request,
        n: Annotated[int, Query(ge=1, le=limits.MAX_ROWS)] = limits.MAX_N,
    ) -> Response:
        """A user's latest `n` events, links and recorded lists. The store's rows come first."""
        task = partial(read_user, parse_ids([user], "user")[0], n)
        return create_json_response(await service.queues.writes.run_task(request, task))
