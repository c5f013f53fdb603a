"""Create, read and update rooms in a store, and authenticate their keys."""

import hmac
import re
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection

from kithrec.errors import BadKeyError, BadRowError, KithrecError, UnknownIdError, format_examples
from kithrec.rooms.room import Room, generate_secret
from kithrec.rooms.views import Principal, Role
from kithrec.storage import room_states
from kithrec.storage.store import Store
from kithrec.storage.transaction import find_erased_users

_ID = "[A-Za-z0-9_-]{1,40}"
ROOM_ID_PATTERN = f"^{_ID}$"
_KEY = re.compile(rf"({_ID})\.([A-Za-z0-9_-]{{22}})")


def format_key(room: Room, secret: str) -> str:
    return f"{room.id}.{secret}"


def open_room(
    store: Store,
    room_id: str,
    name: str | None,
    members: list[str] | None,
    *,
    repeats: bool = False,
    renew_host_key: bool = False,
) -> Room:
    """Create a room, or update its `name` and `members`. `repeats` applies only to a new room."""
    if not re.fullmatch(ROOM_ID_PATTERN, room_id):
        raise KithrecError("A room's id has up to 40 letters, digits, hyphens and underscores.")
    with store.write() as transaction:
        if (room := _read_room(transaction.connection, room_id)) is None:
            room = Room(id=room_id, name="Film night")
            room.filters.repeats = repeats
        room.name, room.is_stale = name or room.name, True
        if members is not None:
            if erased_ids := find_erased_users(transaction.connection, members):
                raise BadRowError(
                    f"members: {format_examples(erased_ids)} was erased, and cannot join."
                )
            room.set_members(members)
        if renew_host_key:
            room.host_secret = generate_secret()
        _write_room(transaction.connection, room)
    return room


def remove_room(store: Store, room_id: str) -> None:
    with store.write() as transaction:
        if not room_states.remove_state(transaction.connection, room_id):
            raise UnknownIdError("There is no such room.")


def authenticate_key(store: Store, key: str, roles: tuple[Role, ...]) -> tuple[Room, Principal]:
    with store.read() as connection:
        return _resolve_key(connection, key, roles)


@contextmanager
def edit_room(store: Store, key: str, roles: tuple[Role, ...]) -> Iterator[tuple[Room, Principal]]:
    """Yield the room under the store's write lock, and save it unless the block raises."""
    with store.write() as transaction:
        room, principal = _resolve_key(transaction.connection, key, roles)
        yield room, principal
        _write_room(transaction.connection, room)


def _resolve_key(
    connection: Connection, key: str, roles: tuple[Role, ...]
) -> tuple[Room, Principal]:
    if (match := _KEY.fullmatch(key)) and (room := _read_room(connection, match[1])):
        principals = {room.host_secret: Principal("host"), room.guests_secret: Principal("invited")}
        for participant_id, participant in room.people.items():
            principals[participant.secret] = Principal(
                "guest" if participant.is_guest else "member", participant_id
            )
        for secret, principal in principals.items():
            if hmac.compare_digest(secret, match[2]):
                if principal.role not in roles:
                    raise BadKeyError("Your link does not allow that.", is_known=True)
                return room, principal
    raise BadKeyError("This link no longer works. Ask the host for a new one.", is_known=False)


def _read_room(connection: Connection, room_id: str) -> Room | None:
    state = room_states.read_state(connection, room_id)
    return None if state is None else Room.model_validate_json(state)


def _write_room(connection: Connection, room: Room) -> None:
    room_states.write_state(connection, room.id, room.model_dump_json())
