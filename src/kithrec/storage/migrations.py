"""Migrate the data and options of an older model file to the current format."""

from collections.abc import Callable

import numpy as np

from kithrec.compute.csr import Csr
from kithrec.io.kinds import Meaning
from kithrec.models.layout import Floats, Sparse, State
from kithrec.storage.safetensors_file import (
    Arrays,
    Manifest,
    check_layout,
    flatten_state,
    unflatten_state,
)


def _migrate_format_1(manifest: Manifest, arrays: Arrays) -> tuple[Manifest, Arrays]:
    """Convert each row of format 1, which had one for each user and item, to an event."""
    old, scale = unflatten_state("data", arrays), dict(manifest["scale"])
    scale["unrated"] = 0 if scale.pop("zero_is_unrated") else None
    reading = {"mutual_links": bool(manifest["mutual_links"])}
    values = old["history"].values
    if scale["feedback"] == "implicit" and not np.isnan(values).all():
        reading["constant"] = float(np.nanmax(values))  # type: ignore[assignment]
    state = {"links": old["links"], "members": old["members"]}
    for old_name, new_name in (("history", "events"), ("group_history", "group_events")):
        rows = {part: old[f"{old_name}_{part}"] for part in ("counts", "times")}
        events = _convert_to_events(old[old_name], rows, scale["feedback"] == "ratings")
        state |= {new_name + suffix: array for suffix, array in events.items()}
    options = dict(manifest["options"])
    # Format 1 stored this default as a number. It is now learned unless it is set.
    if manifest["model"] == "blend" and options["history_share"] == 0.85:
        del options["history_share"]
    model_arrays = {name: array for name, array in arrays.items() if not name.startswith("data/")}
    if "model/merit/" in model_arrays and manifest["model"] in ("popular", "bias"):
        model_arrays["model/scores/"] = model_arrays.pop("model/merit/")
    changed = {"scale": scale, "reading": reading, "options": options, "revision": 1}
    return manifest | changed, model_arrays | flatten_state("data", state)


def _convert_to_events(rows: Csr, old: State, has_ratings: bool) -> State:
    """Return the event arrays. A rated row with repeats gets a second event that counts them."""
    row_count, counts, times = len(rows.columns), old["counts"], old["times"]
    layout = {
        "counts": Floats((row_count,)),
        "times": Floats((row_count if len(times) else 0,), np.float64, allows_nan=True),
    }
    check_layout(
        old | {"rows": rows}, layout | {"rows": Sparse(rows.height, 2**31, allows_nan=True)}
    )
    is_rated = ~np.isnan(rows.values) & has_ratings
    sizes = 1 + (is_rated & (counts > 1))
    source, is_extra = np.arange(row_count).repeat(sizes), np.zeros(sizes.sum(), bool)
    is_extra[(sizes.cumsum() - sizes)[sizes > 1]] = True
    is_rating = is_rated[source] & ~is_extra
    repeats = counts[source] - is_extra
    values = np.where(is_rating, rows.values[source], np.where(repeats == 1, np.nan, repeats))
    kinds = np.select([is_rating, is_extra], [Meaning.RATING, Meaning.SEEN], Meaning.LIKE)
    return {
        "": Csr.from_arrays(
            np.append(0, sizes.cumsum())[rows.starts], rows.columns[source], values
        ),
        "_kinds": kinds.astype(np.uint8),
        "_times": np.where(is_extra, np.nan, times[source]) if len(times) else times,
        "_ids": np.empty(0, np.int64),
        "_after": np.empty(0),
    }


#: By format, the migration to the next one.
MIGRATIONS: dict[int, Callable[[Manifest, Arrays], tuple[Manifest, Arrays]]] = {
    1: _migrate_format_1,
    # Format 3 adds optional parts that an older reader would drop: lineage, source data and blocks.
    2: lambda manifest, arrays: (manifest, arrays),
}
