"""A club's state directory: its model, its store, and the record of the last fit."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xxhash

from kithrec.compute.blocks import Workers
from kithrec.data.dataset import Dataset
from kithrec.errors import KithrecError
from kithrec.io.atomic import open_atomically
from kithrec.recommender.lifecycle import fit
from kithrec.rooms.repository import open_room
from kithrec.rooms.room import MAX_MEMBERS, Room
from kithrec.storage.store import Store
from kithrec.storage.transaction import find_erased_users

ROOM_ID = "club"


@dataclass(frozen=True)
class StateDirectory:
    directory: Path

    @staticmethod
    def from_source(source: Path) -> StateDirectory:
        """Return the default directory for `source`. The reader skips names that start with `_`."""
        return StateDirectory(
            source / "_club" if source.is_dir() else source.with_name(f"_{source.stem}-club")
        )

    @property
    def model(self) -> Path:
        return self.directory / "club.kith"

    @property
    def store(self) -> Path:
        return self.directory / "club.db"

    @property
    def matches(self) -> Path:
        return self.directory / "matches.csv"

    @property
    def _record_path(self) -> Path:
        return self.directory / "fitted.json"

    def compute_fingerprint(self, inputs: list[Path], settings: Any) -> str:
        """Hash the names, sizes and modification times of the input files, and `settings`."""
        paths = (path for root in inputs for path in (root, *sorted(root.rglob("*"))))
        excluded = [
            self.directory.resolve(),
            *(StateDirectory.from_source(root).directory.resolve() for root in inputs),
        ]
        files = [
            path
            for path in paths
            if path.is_file() and not any(map(path.resolve().is_relative_to, excluded))
        ]
        files = [path for path in (*files, self.matches) if path.exists() and path.name[0] != "."]
        signatures = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        return xxhash.xxh3_128_hexdigest(repr((version("kithrec"), signatures, settings)).encode())

    def read_last_fit(self) -> dict[str, Any]:
        """Return the `fingerprint`, `members` and background `terms` of the last fit, if any."""
        if not (self._record_path.exists() and self.model.exists() and self.store.exists()):
            return {}
        try:
            return dict(json.loads(self._record_path.read_bytes()))
        except ValueError, TypeError:
            return {}

    def fit(self, data: Dataset, fingerprint: str, workers: Workers) -> None:
        """Fit and save the model, on `data` and the ratings that were given in the room."""
        members = data.users.visible_ids
        if len(members) > MAX_MEMBERS:
            raise KithrecError(
                f"A club has up to {MAX_MEMBERS} members, and these files hold {len(members):,}. "
                "To learn from many people's ratings, give them as `background`."
            )
        if not self.store.exists():  # Deleting the store starts the club's history again.
            self.model.unlink(missing_ok=True)
        fit(data, workers=workers, store=self.store, replaces=self.model).save(self.model)
        record = {"fingerprint": fingerprint, "members": members, "terms": data.reading.background}
        with open_atomically(self._record_path) as file:
            file.write(json.dumps(record).encode())

    def open_club_room(self, name: str | None, renew_host_key: bool) -> Room:
        """Create or update the room. Without a background no title is new, so it allows repeats."""
        last_fit = self.read_last_fit()
        with Store(self.store, model_paths=[self.model]) as store:
            with store.read() as connection:
                erased_ids = find_erased_users(connection, last_fit["members"])
            return open_room(
                store,
                ROOM_ID,
                name,
                [member for member in last_fit["members"] if member not in erased_ids],
                repeats=last_fit["terms"] is None,
                renew_host_key=renew_host_key,
            )
