"""The update policy: pure functions that decide when and how a model follows its data."""

from typing import Any, Literal, NamedTuple

import numpy as np

from kithrec.data.dataset import Dataset
from kithrec.data.lineage import Lineage
from kithrec.data.merge import IndexMaps
from kithrec.models.base import Model
from kithrec.models.drift import Drift, count_item_events, find_changed_users

type UpdateKind = Literal["none", "partial", "refresh", "full"]
DEFAULT_INTERVAL_SECONDS = 30.0
#: This many pending rows start an update before the interval has passed.
MAX_PENDING_ROWS = 50_000
#: A model with a store gets a full fit once its events have grown by this factor. So does a model
#: that reports a `Drift`, once a size also exceeds that by `REFIT_MARGIN`, which ensures enough
#: new rows to learn from.
REFIT_GROWTH, REFIT_MARGIN = 1.25, 200
#: With fewer events than this, a refresh is fast enough, so no update is partial.
MIN_PARTIAL_EVENT_COUNT = 1_000_000
#: An update is partial only if, since the last refresh, the events have changed by at most the
#: fraction `MAX_PARTIAL_GROWTH`, and no item's count exceeds twice its value plus the margin.
MAX_PARTIAL_GROWTH, ITEM_GROWTH_MARGIN = 0.01, 10
#: The largest fraction of the users that one partial update refits.
MAX_CHANGED_USER_FRACTION = 0.1
#: An erasure removes the user's rows and vectors at once. Their influence on shared parameters
#: lasts until the full fit that starts this much later, which leaves it an hour within the day.
ERASURE_REFIT_SECONDS = 23 * 3600


class Backlog(NamedTuple):
    """The store rows that a model does not include."""

    #: An upper bound, since a duplicate in a partly new batch also takes an offset.
    row_count: int
    first_arrival: float | None
    has_erasures: bool


def is_update_due(lineage: Lineage, backlog: Backlog, interval: float, now: float) -> bool:
    """Return whether the trainer should update a model whose checkpoint is valid."""
    if backlog.has_erasures or backlog.row_count >= MAX_PENDING_ROWS or _is_overdue(lineage, now):
        return True
    # A model without events can list nothing, so it does not wait.
    delay = interval if lineage.event_count_at_fit else 0
    return backlog.first_arrival is not None and now - backlog.first_arrival >= delay


def choose_update(
    model: Model[Any], data: Dataset, maps: IndexMaps | None, now: float
) -> UpdateKind:
    """Return how `model` moves to `data`.

    "none" keeps its arrays, "partial" calls `relearn_partially`, "refresh" calls `relearn`, and
    "full" calls `learn`.
    """
    lineage = data.lineage
    if maps is None or (lineage is not None and _is_overdue(lineage, now)):
        return "full"
    if data.has_same_content(model.data):
        return "none"
    if lineage is not None and (
        lineage.deferred_model is not None
        or len(data.events) > REFIT_GROWTH * lineage.event_count_at_fit
        or data.row_count == 0
    ):
        return "full"
    if (drift := model.measure_drift(data, maps)) is None:
        return "refresh"
    if (drift.sizes > REFIT_GROWTH * drift.sizes_at_fit + REFIT_MARGIN).any():
        return "full"
    if _is_small_change(model.data, data, maps, drift):
        return "partial"
    return "full" if drift.has_new_input() else "refresh"


def _is_small_change(previous: Dataset, data: Dataset, maps: IndexMaps, drift: Drift) -> bool:
    counts, baseline_counts = count_item_events(data), drift.item_counts_at_refresh
    return bool(
        len(data.events) >= MIN_PARTIAL_EVENT_COUNT
        and len(data.groups) <= len(previous.groups)
        and len(data.group_events) <= len(previous.group_events)
        and np.abs(counts - baseline_counts).sum() <= MAX_PARTIAL_GROWTH * baseline_counts.sum()
        and (counts <= 2 * baseline_counts + ITEM_GROWTH_MARGIN).all()
        and len(find_changed_users(previous, data, maps))
        <= MAX_CHANGED_USER_FRACTION * data.user_count
    )


def _is_overdue(lineage: Lineage, now: float) -> bool:
    return lineage.refit_deadline is not None and now >= lineage.refit_deadline
