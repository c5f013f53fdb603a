"""Parsing and validation of the users to erase, given as ids, paths or frames."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from kithrec.data.tombstones import hash_user_id
from kithrec.data.vocabulary import Vocabulary
from kithrec.errors import UnknownIdError, format_examples, format_suggestions
from kithrec.ingest.id_formats import find_format_variants
from kithrec.ingest.tabular.reader import read_table
from kithrec.io.cells import to_id, to_list
from kithrec.io.grid import is_source
from kithrec.io.schemas import USERS
from kithrec.io.table import ReadOptions


@dataclass(frozen=True)
class Erasures:
    """The ids of the users to erase."""

    #: Ids that were given individually. Each must exist.
    explicit_ids: frozenset[str] = frozenset()
    #: Ids from a table, which may include users without any rows.
    table_ids: frozenset[str] = frozenset()

    @staticmethod
    def from_source(
        source: Any, users: Vocabulary, reading: ReadOptions, notes: list[str]
    ) -> Erasures:
        """Parse `source`: an id, a path or a frame, or a list of these."""
        if isinstance(source, Erasures):
            return source
        if isinstance(source, pl.Series) or (hasattr(source, "iloc") and not is_source(source)):
            return Erasures(table_ids=frozenset(to_id(user) for user in source if user is not None))
        explicit_ids, table_ids = set(), set()
        for entry in [source] if is_source(source) else to_list(source):
            is_id = not is_source(entry) or (
                isinstance(entry, str)
                and (to_id(entry) in users or not os.path.isfile(Path(entry).expanduser()))  # noqa: PTH113
            )
            if is_id:
                explicit_ids.add(to_id(entry))
            else:
                table = read_table(entry, USERS, reading)
                table_ids |= set(table.rows["user"])
                notes += table.notes
        return Erasures(frozenset(explicit_ids), frozenset(table_ids))

    @property
    def ids(self) -> list[str]:
        return sorted(self.explicit_ids | self.table_ids)

    def check_ids(self, users: Vocabulary, tombstones: frozenset[str], notes: list[str]) -> None:
        """Raise `UnknownIdError` if an id may be mistyped, since that would leave a user
        unerased.
        """
        absent_ids = [
            user for user in self.ids if user not in users and hash_user_id(user) not in tombstones
        ]
        for user in self.explicit_ids.intersection(absent_ids):
            raise UnknownIdError(
                f"Cannot forget {format_examples([user])}: there is no such user."
                + format_suggestions(user, users.visible_ids)
            )
        remaining_ids = (
            users.ids.filter(~users.ids.is_in(self.ids)) if absent_ids else users.ids.clear()
        )
        for requested_id, known_id in find_format_variants(
            pl.Series(absent_ids, dtype=pl.String), remaining_ids
        ).rows():
            raise UnknownIdError(
                f"Cannot forget {format_examples([requested_id])}: there is no such user, but "
                f"there is "
                f"{format_examples([known_id])}. Write the id as the data do."
            )
        if self.ids:
            erased_count = sum(user in users for user in self.ids)
            absent_clause = (
                f"; {len(absent_ids):,} named were not in the data: {format_examples(absent_ids)}"
                * bool(absent_ids)
            )
            notes.append(f"Forgot {erased_count:,} user(s){absent_clause}.")
