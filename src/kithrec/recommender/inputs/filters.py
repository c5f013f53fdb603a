"""The item filters of a request, and the explanation of a short list."""

import copy
from collections.abc import Sequence
from functools import partial

import numpy as np

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array
from kithrec.data.resolver import Resolver
from kithrec.data.vocabulary import UNKNOWN
from kithrec.errors import KithrecError, format_examples
from kithrec.recommender.inputs.conditions import parse_conditions
from kithrec.recommender.inputs.item_lists import ItemLists
from kithrec.recommender.inputs.mask_cache import compute_cached
from kithrec.recommender.requests import ListOptions


class Filters:
    """A request's `candidates`, `exclude` and `where`, resolved once for a whole batch."""

    def __init__(self, resolver: Resolver, options: ListOptions, owner: str) -> None:
        data = self.data = resolver.data
        unknown_indices: dict[str, int] = {}
        self.candidates, self.exclusions = (
            None
            if source is None
            else ItemLists(
                source, option_name, owner, resolver, options["reading"], unknown_indices
            )
            for option_name, source in (
                ("candidates", options["candidates"]),
                ("exclude", options["exclude"]),
            )
        )
        #: The ids of the unknown items, whose indices start at `data.placeholder_item`.
        self.unknown_ids = list(unknown_indices)
        if self.candidates is not None:
            self.candidates.report_unknown([], must_exist=False)
        if self.exclusions is not None:
            unknown_candidates = [] if self.candidates is None else self.candidates.unknown_names
            self.exclusions.report_unknown(unknown_candidates, must_exist=True)
        # A candidate that the store knows and the model does not is filtered by its own columns.
        has_pending = any(item in data.pending_items for item in unknown_indices)
        catalogue = data.extended_catalogue if has_pending else data.catalogue
        self._masks = masks = {
            str(condition): compute_cached(
                catalogue, condition, resolver, partial(condition.compute_mask, catalogue)
            )
            for condition in parse_conditions(options["where"])
        }
        #: Further excluded items, by the description of the items that remain.
        self._omitted_items: dict[str, Array] = {}
        #: A mask of the `unknown_ids` that pass. If None, the masks' placeholder entry applies.
        self._unknown_mask: Array | None = None
        if has_pending:
            pending = {item: row for row, item in enumerate(data.pending_items, len(data.items))}
            passes = np.all([np.append(~catalogue.retired, True), *masks.values()], axis=0)
            self._unknown_mask = passes[[pending.get(item, -1) for item in unknown_indices]]
            self._masks = {
                name: np.append(mask[: len(data.items)], True) for name, mask in masks.items()
            }

    def restrict_to(self, items: Array) -> Filters:
        """Return a copy that also requires the mask `items`."""
        filters = copy.copy(self)
        filters._masks = self._masks | {"": items & self._masks.get("", True)}
        return filters

    def omit_ids(self, item_ids: Sequence[str], description: str) -> Filters:
        """Return a copy that also excludes `item_ids`. `description` is of the other items."""
        items = self.data.items.get_indices(item_ids)
        items = items[items != UNKNOWN]
        if self.unknown_ids:
            is_omitted = np.isin(np.array(self.unknown_ids), np.array(item_ids, str))
            items = np.append(items, self.data.placeholder_item + np.flatnonzero(is_omitted))
        if len(items) == 0:
            return self
        filters = copy.copy(self)
        filters._omitted_items = self._omitted_items | {description: items}
        return filters

    def _list_exclusions(self, owner: str) -> list[Array]:
        exclusions = list(self._omitted_items.values())
        return (
            exclusions
            if self.exclusions is None
            else [*exclusions, self.exclusions.get_items(owner)]
        )

    def is_allowed(self, owner: str, item: int) -> bool:
        """Return whether the known `item` passes every filter of `owner`."""
        return bool(
            self.data.listable[item]
            and all(mask[item] for mask in self._masks.values())
            and not any(item in excluded for excluded in self._list_exclusions(owner))
            and (self.candidates is None or item in self.candidates.get_items(owner))
        )

    def check_owners(self, names: list[str]) -> None:
        for lists in (self.candidates, self.exclusions):
            if lists is not None:
                lists.check_owners(names)

    def reject_owner_lists(self, list_name: str) -> None:
        if any(lists and lists.owners for lists in (self.candidates, self.exclusions)):
            raise KithrecError(f"{list_name} takes one list of items, not one for each user.")

    def get_allowed_mask(self, owner: str = "") -> Array:
        """Return a mask of the known items that pass `where` and the exclusions of `owner`.

        The mask may be shared, so copy it before modifying it.
        """
        allowed = self.data.listable
        for mask in self._masks.values():
            allowed = allowed & mask
        for excluded in self._list_exclusions(owner):
            allowed = allowed.copy()
            allowed[excluded[excluded < len(allowed)]] = False
        return allowed

    def add_owner_exclusions(self, names: list[str], seen_items: Csr) -> Csr:
        """Return the union of `seen_items` and the per-user exclusions of `names`."""
        lists = self.exclusions
        if lists is None or lists.owners is None:
            return seen_items
        owner_exclusions = lists.rows.take(lists.owners.get_indices(names))
        return seen_items.union(
            owner_exclusions.filter_entries(owner_exclusions.columns < self.data.placeholder_item)
        )

    def filter_candidates(self, owner: str, excluded_items: Array) -> Array:
        """Return the candidates of `owner` that pass all filters and `excluded_items`,
        ascending.
        """
        assert self.candidates is not None
        items = self.candidates.get_items(owner)
        model_items = np.minimum(items, self.data.placeholder_item)
        is_eligible = self.data.listable[model_items] | (model_items == self.data.placeholder_item)
        for mask in self._masks.values():
            is_eligible &= mask[model_items]
        if self._unknown_mask is not None:
            is_unknown = model_items == self.data.placeholder_item
            is_eligible[is_unknown] &= self._unknown_mask[
                items[is_unknown] - self.data.placeholder_item
            ]
        excluded_items = np.concatenate([excluded_items, *self._list_exclusions(owner)])
        return np.compress(is_eligible & ~np.isin(items, excluded_items), items)

    def explain_shortfall(
        self, owner: str, result_count: int, excluded_items: Array, filter_description: str
    ) -> str:
        """Return a note with the number of items that remain after each filter."""
        data, items, source_name = self.data, np.arange(len(self.data.items)), "items"
        if self.candidates is not None:
            items, source_name = self.candidates.get_items(owner), "candidates"
        steps = [f"there are {len(items):,} {source_name}"]
        model_items = np.minimum(items, data.placeholder_item)
        filter_masks = {"are not retired": ~np.append(data.catalogue.retired, False)[model_items]}
        filter_masks |= {
            f"pass {name[:100]}": mask[model_items] for name, mask in self._masks.items()
        }
        if self._unknown_mask is not None:
            filter_masks["pass the filters"] = np.append(
                np.ones(len(data.items), bool), self._unknown_mask
            )[items]
        if self.exclusions is not None:
            filter_masks["are not excluded"] = ~np.isin(items, self.exclusions.get_items(owner))
        for description, omitted_items in self._omitted_items.items():
            filter_masks[description] = ~np.isin(items, omitted_items)
        filter_masks[filter_description] = ~np.isin(items, excluded_items)
        passing = np.ones(len(items), bool)
        for description, mask in filter_masks.items():
            if (passing & ~mask).any():
                passing &= mask
                steps.append(f"{passing.sum():,} of those {description}")
        owner_clause = f" for {format_examples([owner])}" if owner else ""
        length = f"has only {result_count:,} item(s)" if result_count else "is empty"
        return f"The list{owner_clause} {length}: {', and '.join(steps)}."
