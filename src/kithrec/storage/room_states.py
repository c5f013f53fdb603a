"""Rooms in the store. Each is one JSON document, whose schema `kithrec.rooms` defines."""

import json
from collections.abc import Collection
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection, select

from kithrec.storage.store_schema import ROOMS


def read_state(connection: Connection, room_id: str) -> str | None:
    state: str | None = connection.scalar(select(ROOMS.c.state).where(ROOMS.c.id == room_id))
    return state


def write_state(connection: Connection, room_id: str, state: str) -> None:
    remove_state(connection, room_id)
    connection.execute(ROOMS.insert().values(id=room_id, state=state))


def remove_state(connection: Connection, room_id: str) -> bool:
    return connection.execute(ROOMS.delete().where(ROOMS.c.id == room_id)).rowcount > 0


def list_members(connection: Connection) -> set[str]:
    """Return the user ids of the members of all rooms."""
    rooms = map(json.loads, connection.scalars(select(ROOMS.c.state)))
    return {user_id for room in rooms for user_id in _index_members(room)}


def remove_members(connection: Connection, user_ids: Collection[str]) -> None:
    """Remove `user_ids` from every room, with their ratings and predicted ratings."""
    query = select(ROOMS.c.state)
    if len(user_ids) == 1:
        query = query.where(ROOMS.c.state.contains(to_json(*user_ids).decode(), autoescape=True))
    for room in map(json.loads, connection.scalars(query).all() if user_ids else ()):
        members, evenings = _index_members(room), room["evenings"]
        if keys := [members[user_id] for user_id in members.keys() & user_ids]:
            choices = [*room["shortlist"], *(evening["choice"] for evening in evenings)]
            for by_person in (
                room["people"],
                *(evening["stars"] for evening in evenings),
                *(choice["expected"] for choice in choices),
            ):
                for key in keys:
                    by_person.pop(key, None)
            write_state(connection, room["id"], to_json(room | {"is_stale": True}).decode())


def _index_members(room: dict[str, Any]) -> dict[str, str]:
    """Return each member's key in `people`, by user id. Guests have `likes`, and no user id."""
    people = room["people"].items()
    return {person["name"]: key for key, person in people if person["likes"] is None}
