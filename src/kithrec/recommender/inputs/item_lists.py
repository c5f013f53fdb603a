"""Candidate and exclusion lists: one shared list of items, or one per user or group."""

from typing import Any

import numpy as np
import polars as pl

from kithrec.compute.csr import Csr, encode_pairs, sort_unique
from kithrec.compute.kernel import Array
from kithrec.data.resolver import Resolver
from kithrec.data.vocabulary import UNKNOWN, Vocabulary
from kithrec.errors import format_examples, format_suggestions
from kithrec.ingest.id_formats import check_id_formats, find_format_variants
from kithrec.ingest.tabular.reader import read_table
from kithrec.io.cells import to_id, to_list
from kithrec.io.grid import is_source
from kithrec.io.schemas import build_item_list_schema
from kithrec.io.table import ReadOptions


class ItemLists:
    """Item indices resolved from ids or titles. Unknown items get indices from
    `len(data.items)`.
    """

    def __init__(
        self,
        source: Any,
        option_name: str,
        owner: str,
        resolver: Resolver,
        reading: ReadOptions | None,
        unknown_indices: dict[str, int],
    ) -> None:
        """`unknown_indices` maps unknown ids to indices, and is shared by all lists of a
        request.
        """
        self._option_name, self._owner, self._resolver = option_name, owner, resolver
        self.is_table = is_source(source)
        #: The owner of each row of `rows`, or None if a single row applies to all.
        self.owners: Vocabulary | None = None
        if self.is_table:
            table = read_table(source, build_item_list_schema(option_name, owner), reading)
            resolver.notes += table.notes
            names = Vocabulary.from_columns([table.rows["item"]])
            entries = names.get_indices(table.rows["item"])
            owners = np.zeros(len(entries), np.int32)
            if owner in table.rows.columns:
                self.owners = Vocabulary.from_columns([table.rows[owner]])
                owners = self.owners.get_indices(table.rows[owner])
        else:
            names = Vocabulary(sorted({to_id(item) for item in to_list(source)}))
            entries, owners = np.arange(len(names)), np.zeros(len(names), np.int32)
        #: The names that match no item.
        self.unknown_names: list[str] = []
        indices = self._resolve_items(names, unknown_indices)
        keys = sort_unique(encode_pairs(owners, indices[entries]))
        lengths = np.bincount(keys >> 32, minlength=len(self.owners or "1"))
        self.rows = Csr.from_lengths(lengths, keys & 0xFFFFFFFF, np.ones(len(keys)))
        self.is_all_unknown = 0 < len(names) == len(self.unknown_names)

    def _resolve_items(self, names: Vocabulary, unknown_indices: dict[str, int]) -> Array:
        data, resolver = self._resolver.data, self._resolver
        indices = data.items.get_indices(names.ids if self.is_table else names.texts)
        has_numeric_ids = data.items[0].isdecimal()
        for name_index in np.flatnonzero(indices == UNKNOWN).tolist():
            name = names[name_index]
            # If ids are numeric, "300" is an unknown id and not the title of a film.
            may_be_title = data.catalogue.titles and not (has_numeric_ids and name.isdecimal())
            is_alias = name in data.catalogue.alias_indices
            if is_alias or (may_be_title and data.catalogue.title_index.find_items(name)):
                indices[name_index] = resolver.resolve_item(name)
            if indices[name_index] == UNKNOWN:
                self.unknown_names.append(name)
                indices[name_index] = unknown_indices.setdefault(
                    name, data.placeholder_item + len(unknown_indices)
                )
        if self.is_table and self.unknown_names:
            description = f"item id(s) in '{self._option_name}'"
            resolver.notes += check_id_formats(
                description, pl.Series(self.unknown_names), data.items.ids
            )
        return indices

    def get_items(self, owner: str) -> Array:
        """Return the item indices for `owner`, in ascending order."""
        if self.owners is None:
            return self.rows.columns
        row = self.owners.get_index(owner)
        return self.rows.columns[:0] if row == UNKNOWN else self.rows.get_row_columns(row)

    def check_owners(self, names: list[str]) -> None:
        """Report owners that match no known or requested id, such as `7` when `names` has `007`."""
        if self.owners is None:
            return
        data, resolver = self._resolver.data, self._resolver
        known = data.users if self._owner == "user" else data.groups
        requested = set(names)
        unmatched = [
            owner for owner in self.owners if owner not in known and owner not in requested
        ]
        if not unmatched:
            return
        variants = find_format_variants(pl.Series(unmatched), pl.Series(names, dtype=pl.String))
        if variants.height and resolver.strict:
            listed_id, requested_id = variants.row(0)
            resolver.raise_or_note(
                f"'{self._option_name}' lists items for the {self._owner} "
                f"{format_examples([listed_id])}, "
                f"and the request is for {format_examples([requested_id])}. Write them the same "
                f"way."
            )
        description = f"{self._owner} id(s) in '{self._option_name}'"
        valid_ids = pl.Series([*known, *requested.difference(known)], dtype=pl.String)
        resolver.notes += check_id_formats(description, pl.Series(unmatched), valid_ids) or [
            f"{len(unmatched):,} {description} match no {self._owner}, such as "
            f"{format_examples(unmatched)}."
        ]

    def report_unknown(self, ignored: list[str], must_exist: bool) -> None:
        """Add a note on the unknown items that are not in `ignored`.

        With `must_exist`, a strict request raises instead, unless the source is a table with at
        least one known item: a table may include items that are newer than the model.
        """
        data, resolver = self._resolver.data, self._resolver
        unknown = sorted(set(self.unknown_names).difference(ignored))
        if not unknown:
            return
        examples = format_examples(unknown)
        message = f"{len(unknown):,} item(s) in '{self._option_name}' are not known: {examples}."
        if self.is_all_unknown:
            message += f" The model's ids look like {format_examples(data.items)}."
        if must_exist and resolver.strict and (self.is_all_unknown or not self.is_table):
            titles = filter(None, data.catalogue.titles or ())
            resolver.raise_or_note(message + format_suggestions(unknown[0], [*data.items, *titles]))
        resolver.notes.append(message)
