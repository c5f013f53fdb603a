"""The stored scenarios, cached in each process, and the assignment of variants."""

import json
import math
import secrets
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sqlalchemy import select
from xxhash import xxh3_64_intdigest

from kithrec.errors import KithrecError, UnknownIdError, format_examples
from kithrec.recommender.rules.schema import parse_rules
from kithrec.storage.store import Store
from kithrec.storage.store_schema import SCENARIOS

POLL_SECONDS = 0.25
#: The variant of a scenario that defines none.
DEFAULT_VARIANT = "default"


class StaleRevisionError(KithrecError):
    """A scenario was changed or deleted after the caller read its revision."""


class Scenario:
    """A definition from `ScenarioBody.to_json`, prepared for requests.

    An unsaved one has no `revision`, and its requests are not recorded.
    """

    def __init__(self, name: str, definition: Mapping[str, Any], revision: str = "") -> None:
        self.name, self.definition, self.revision = name, definition, revision
        variants = definition["variants"] or {DEFAULT_VARIANT: {"share": 1}}
        self.shares: dict[str, float] = {key: value["share"] for key, value in variants.items()}
        self.options = _collect_options(definition)
        self.variant_options = {key: _collect_options(value) for key, value in variants.items()}

    def assign_variant(self, unit: str) -> str:
        """Choose by weighted rendezvous hashing.

        Raising one share, or adding a variant, moves units only to that variant.
        """
        if len(self.shares) == 1:
            return next(iter(self.shares))

        def compute_priority(variant: str) -> float:
            digest = xxh3_64_intdigest(f"{self.name}\0{variant}\0{unit}".encode())
            return math.log((digest + 1) / 2**64) / self.shares[variant]

        return max(self.shares, key=compute_priority)


def _collect_options(layer: Mapping[str, Any]) -> dict[str, Any]:
    rules = {"rules": parse_rules(layer["rules"])} if layer.get("rules") else {}
    return {**layer.get("options", {}), **rules}


def save_scenario(
    store: Store,
    name: str,
    definition: Mapping[str, Any],
    expected_revision: str | None = None,
    now: float | None = None,
) -> dict[str, Any]:
    """Store `definition`, and return it with its metadata. Saving it again changes nothing."""
    now = now or time.time()
    with store.write() as transaction:
        execute = transaction.connection.execute
        row = execute(select(SCENARIOS).filter_by(name=name)).mappings().first()
        if row is not None and json.loads(row["definition"]) == definition:
            return _describe_row(row)
        if expected_revision not in (None, row and row["revision"]):
            raise StaleRevisionError(
                f"revision: the scenario {name!r} was changed or deleted after this revision was "
                "read. Read it again, or omit the revision to overwrite it."
            )
        values = {
            "name": name,
            "definition": json.dumps(definition),
            "revision": secrets.token_hex(8),
            "created_at": now if row is None else row["created_at"],
            "updated_at": now,
        }
        execute(SCENARIOS.delete().filter_by(name=name))
        execute(SCENARIOS.insert(), values)
    return _describe_row(values)


def read_scenarios(store: Store, name: str | None = None) -> list[dict[str, Any]]:
    """Return all definitions with their metadata, or only that of `name`."""
    query = select(SCENARIOS) if name is None else select(SCENARIOS).filter_by(name=name)
    with store.read() as connection:
        rows = connection.execute(query).mappings().all()
    return sorted(map(_describe_row, rows), key=lambda scenario: scenario["name"])


def format_unknown_name(name: str) -> str:
    return f"Unknown scenario {format_examples([name])}."


def _describe_row(row: Mapping[Any, Any]) -> dict[str, Any]:
    metadata = {key: row[key] for key in ("name", "revision", "created_at", "updated_at")}
    return {**metadata, **json.loads(row["definition"])}


class ScenarioCache:
    """While the store is down, requests use the scenarios that were last read."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self.scenarios: dict[str, Scenario] = {}

    def refresh_scenarios(self) -> None:
        with self._lock:
            with self._store.read() as connection:
                revisions = connection.execute(select(*SCENARIOS.c["name", "revision"])).all()
            cached = {(name, scenario.revision) for name, scenario in self.scenarios.items()}
            if cached != set(map(tuple, revisions)):
                self.scenarios = {
                    stored["name"]: Scenario(stored["name"], stored, stored["revision"])
                    for stored in read_scenarios(self._store)
                }

    def follow_store(self, stop: threading.Event) -> None:
        while not stop.wait(POLL_SECONDS):
            with suppress(KithrecError):  # `Live` reports an unavailable store.
                self.refresh_scenarios()

    def load_scenario(self, name: str) -> Scenario:
        """Return a scenario, and read the store if it is not cached: it may be new."""
        if (scenario := self.scenarios.get(name)) is None:
            self.refresh_scenarios()
            if (scenario := self.scenarios.get(name)) is None:
                raise UnknownIdError(format_unknown_name(name))
        return scenario
