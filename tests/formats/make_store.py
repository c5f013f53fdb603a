"""Writes a sample store with its live model file, from synthetic data.

Run `python -m tests.formats.make_store` for a new version of the store. It replaces nothing.
"""

import shutil
import tempfile
from pathlib import Path

import kithrec
from kithrec.rooms.repository import format_key, open_room
from kithrec.rooms.session import RoomSession
from kithrec.storage.store_schema import VERSION
from tests.helpers import parse_dataset


def write_sample(directory):
    model, store = directory / "live.kith", directory / "events.db"
    rows = "ana a 5, ana b 1, ben a 4, ben c 2, cy d 5, cy e 4, cy f 5, gone a 3"
    kithrec.fit(parse_dataset(rows), "popular").save(model)
    with kithrec.Live(model, store) as live:
        live.add_events([{"user": "ana", "item": "folded", "rating": 4, "id": "e1"}])
        live.add_items([{"item": "folded", "title": "Folded In"}])
        live.erase("gone")
    kithrec.update(model, store=store)
    with kithrec.Live(model, store, fold_every=3600) as live:
        live.add_events([{"user": "ben", "item": "b", "kind": "view", "time": 1_700_000_000}])
        live.add_links([{"user": "ana", "friend": "ben"}])
        room = open_room(live.store, "sample", "Sample night", ["ana", "ben"])
        keys = {person.name: format_key(room, person.secret) for person in room.people.values()}
        ana, host = (
            RoomSession(live, keys["ana"]),
            RoomSession(live, format_key(room, room.host_secret)),
        )
        ana.set_attendance(True), ana.set_vote("d", True), host.close_vote(), ana.rate_item("d", 2)
        host.start_round(), ana.set_attendance(True), ana.veto_item("c"), ana.set_vote("e", True)
    (directory / "key").write_text(keys["ana"] + "\n")


if __name__ == "__main__":
    target = Path(__file__).parent / "stores" / str(VERSION)
    target.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_sample(Path(temporary_directory))
        for name in ("live.kith", "events.db", "key"):
            shutil.copy(Path(temporary_directory, name), target)
