"""Room routes: administration with the server's token, and participation with a room key.

Each route's `name` determines its operation id in the OpenAPI schema.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import segno
from fastapi import FastAPI, Path, Query, Request, Response
from pydantic import BaseModel, Field

from kithrec.errors import BadKeyError
from kithrec.online.parser import Id, parse_ids
from kithrec.rooms import repository
from kithrec.rooms.room import MAX_MEMBERS, Filters
from kithrec.rooms.session import RoomSession
from kithrec.rooms.views import View
from kithrec.server import limits
from kithrec.server.bodies import Body
from kithrec.server.rate_limiter import RateLimiter
from kithrec.server.routing import create_json_response
from kithrec.server.service import Service

Text = Annotated[str, Field(max_length=limits.MAX_TEXT_LENGTH)]
Name = Annotated[str, Field(max_length=limits.MAX_NAME_LENGTH)]
RoomId = Annotated[str, Field(pattern=repository.ROOM_ID_PATTERN)]


class RoomBody(Body):
    id: RoomId
    name: Name | None = None
    members: Annotated[list[Id], Field(max_length=MAX_MEMBERS)] | None = None
    renew_host_key: bool = False


class ParticipantBody(Body):
    person: Name | None = None


class ComingBody(ParticipantBody):
    is_coming: bool


class ItemBody(Body):
    item: Text


class VoteBody(ItemBody):
    is_for: bool = True


class RatingBody(ItemBody):
    stars: Annotated[float, Field(ge=0.5, le=5)]


class GuestBody(Body):
    name: Name
    likes: list[Text] = Field([], max_length=limits.MAX_GUEST_LIKES)


class OriginBody(Body):
    origin: Annotated[str, Field(pattern=r"^https?://[!-~]{1,200}$")]


class Key(BaseModel):
    key: str


class Invitation(BaseModel):
    #: The participant id, or None for the guests' invitation.
    person: str | None
    link: str
    qr: str


class RoomDispatcher:
    """Extracts a request's room key, applies the rate limits, and runs an operation in a thread."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._read_limiter = RateLimiter(limits.ROOM_READS_PER_SECOND, limits.ROOM_BURST)
        self._write_limiter = RateLimiter(limits.ROOM_WRITES_PER_SECOND, limits.ROOM_BURST)
        self._failure_limiter = RateLimiter(1, limits.ROOM_BURST)
        self._authenticated_keys: set[str] = set()

    async def __call__(self, request: Request, operation: Callable[[RoomSession], Any]) -> Response:
        key = request.headers.get("authorization", "").partition(" ")[2][:100]
        if not key:
            raise BadKeyError(
                "No room key was sent. It is the part of a room's link after the #. "
                "Send it as 'Authorization: Bearer KEY'. In /docs, press Authorize."
            )
        address = request.client.host if request.client else ""
        # Clients behind a proxy share an address, so keys that have authenticated before are exempt
        # from the limit on failed attempts.
        if key not in self._authenticated_keys:
            self._failure_limiter.check_bucket(address)
        (self._read_limiter if request.method == "GET" else self._write_limiter).consume_token(key)
        session = RoomSession(self._service.live, key)
        try:
            result = await self._service.queues.rooms.run_task(request, partial(operation, session))
        except BadKeyError as error:
            if not error.is_known:
                self._authenticated_keys.discard(key)
                self._failure_limiter.consume_token(address)
            raise
        self._authenticated_keys.add(key)
        return create_json_response(result)


def add_routes(app: FastAPI, service: Service) -> None:
    _add_admin_routes(app, service)
    dispatch = RoomDispatcher(service)
    get, post = (
        partial(add, tags=["In a room"], response_model=View) for add in (app.get, app.post)
    )

    @get("/v1/room/view", name="view")
    async def get_view(request: Request) -> Response:
        """Return the state of the room that this key is allowed to see."""
        return await dispatch(request, RoomSession.get_view)

    @post("/v1/room/coming", name="coming")
    async def set_attendance(body: ComingBody, request: Request) -> Response:
        """Set whether you attend. The host may set it for a `person`."""
        return await dispatch(
            request, lambda session: session.set_attendance(body.is_coming, body.person)
        )

    @post("/v1/room/vote", name="vote")
    async def set_vote(body: VoteBody, request: Request) -> Response:
        """Add or withdraw your vote for `item`. You may vote for several items."""
        return await dispatch(request, lambda session: session.set_vote(body.item, body.is_for))

    @post("/v1/room/veto", name="veto")
    async def veto_item(body: ItemBody, request: Request) -> Response:
        """Replace `item` on the shortlist. The veto is anonymous."""
        return await dispatch(request, lambda session: session.veto_item(body.item))

    @post("/v1/room/seen", name="seen")
    async def mark_seen(body: ItemBody, request: Request) -> Response:
        """Replace `item` on the shortlist, and record that you have seen it."""
        return await dispatch(request, lambda session: session.mark_seen(body.item))

    @post("/v1/room/rating", name="rating")
    async def rate_item(body: RatingBody, request: Request) -> Response:
        """Rate the winning item of the latest round that you attended."""
        return await dispatch(request, lambda session: session.rate_item(body.item, body.stars))

    @get("/v1/room/titles", response_model=list[dict[str, str]], name="titles")
    async def search_titles(
        request: Request, q: Annotated[str, Query(max_length=100)] = ""
    ) -> Response:
        """Invitation key only: search the popular titles that a guest may choose as likes."""
        return await dispatch(request, lambda session: session.search_titles(q))

    @post("/v1/room/guests", response_model=Key, name="join")
    async def add_guest(body: GuestBody, request: Request) -> Response:
        """Invitation key only: join the current round as a guest, and get your own key."""
        return await dispatch(
            request, lambda session: Key(key=session.add_guest(body.name, body.likes))
        )

    @post("/v1/room/filters", name="filters")
    async def set_filters(body: Filters, request: Request) -> Response:
        """Host only: set the filters of the shortlist."""
        return await dispatch(request, lambda session: session.set_filters(body))

    @post("/v1/room/invitations", response_model=list[Invitation], name="invitations")
    async def list_invitations(body: OriginBody, request: Request) -> Response:
        """Host only: list the invitation links and QR codes for a server at `origin`."""
        return await dispatch(request, partial(_build_invitations, body.origin))

    @post("/v1/room/revoke", name="revoke")
    async def revoke_key(body: ParticipantBody, request: Request) -> Response:
        """Host only: revoke the key of `person`, or the invitation key if `person` is null."""
        return await dispatch(request, lambda session: session.revoke_key(body.person))

    @post("/v1/room/close", name="close")
    async def close_vote(request: Request) -> Response:
        """Host only: close the vote."""
        return await dispatch(request, RoomSession.close_vote)

    @post("/v1/room/reopen", name="reopen")
    async def reopen_vote(request: Request) -> Response:
        """Host only: reopen a closed vote."""
        return await dispatch(request, RoomSession.reopen_vote)

    @post("/v1/room/next", name="start_evening")
    async def start_round(request: Request) -> Response:
        """Host only: start the next voting round."""
        return await dispatch(request, RoomSession.start_round)


def _add_admin_routes(app: FastAPI, service: Service) -> None:
    room_queue = service.queues.rooms

    @app.post("/v1/rooms", response_model=Key, tags=["Rooms"])
    async def open_room(body: RoomBody, request: Request) -> Response:
        """Open a room, or change its name and members. The host's link is `/host#KEY`."""
        members = None if body.members is None else parse_ids(body.members, "members.{}")
        operation = partial(repository.open_room, service.live.store, body.id, body.name, members)
        room = await room_queue.run_task(
            request, partial(operation, renew_host_key=body.renew_host_key)
        )
        return create_json_response(Key(key=repository.format_key(room, room.host_secret)))

    @app.delete("/v1/rooms/{room}", status_code=204, tags=["Rooms"])
    async def remove_room(
        room: Annotated[str, Path(pattern=repository.ROOM_ID_PATTERN)], request: Request
    ) -> None:
        """Delete a room, with its keys and past rounds. Ratings given in it are retained."""
        await room_queue.run_task(
            request, partial(repository.remove_room, service.live.store, room)
        )


def _build_invitations(origin: str, session: RoomSession) -> list[Invitation]:
    links = {
        participant_id: f"{origin}/room#{key}"
        for participant_id, key in session.list_keys().items()
    }
    return [
        Invitation(
            person=participant_id,
            link=link,
            qr=segno.make_qr(link).svg_data_uri(light="white", scale=5),
        )
        for participant_id, link in links.items()
    ]
