"""Combine the options of a scenario, its variant and a request, and lose no filter."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kithrec.data.dataset import Dataset
from kithrec.data.resolver import Resolver
from kithrec.errors import KithrecError
from kithrec.io.cells import to_list
from kithrec.io.grid import is_source
from kithrec.recommender.inputs.item_lists import ItemLists


def merge_options(
    base: Mapping[str, Any], overrides: Mapping[str, Any], data: Dataset
) -> dict[str, Any]:
    """Return options in which the filters and rules of both apply, and `overrides` sets others."""
    options = dict(base)
    for name, value in overrides.items():
        if value is not None:
            options[name] = _merge_values(name, base[name], value, data) if name in base else value
    if overrides.get("strategy") not in (None, base.get("strategy")):
        # The options of one strategy are invalid for another.
        options["strategy_options"] = overrides.get("strategy_options") or {}
    return options


def _merge_values(name: str, base: Any, override: Any, data: Dataset) -> Any:
    if name in ("candidates", "exclude") and is_source(override):
        raise KithrecError(f"The scenario also sets `{name}`, so pass a list of ids or titles.")
    if isinstance(base, Mapping) and not isinstance(override, Mapping):
        return override  # The list method reports the invalid type.
    match name:
        case "candidates":
            return _intersect_items(base, override, data)
        case "exclude" | "rules":
            return [*base, *to_list(override)]
        case "where":
            return {"all": [base, override]} if base and override else base or override
        case "max_per":
            return base | {key: min(limit, base.get(key, limit)) for key, limit in override.items()}
        case "strategy_options":
            return base | dict(override)
    return override


def _intersect_items(left: Any, right: Any, data: Dataset) -> list[str]:
    """Return the ids of the items in both lists, each of which may use ids or titles."""
    unknown_indices: dict[str, int] = {}
    resolver = Resolver(data, strict=False)
    left_items, right_items = (
        ItemLists(names, "candidates", "user", resolver, None, unknown_indices).get_items("")
        for names in (left, right)
    )
    unknown_ids = {index: item_id for item_id, index in unknown_indices.items()}
    return [
        unknown_ids[index] if index in unknown_ids else data.items[index]
        for index in np.intersect1d(left_items, right_items).tolist()
    ]
