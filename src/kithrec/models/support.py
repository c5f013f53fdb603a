"""The number of distinct users that support a reason, which must reach `MIN_SUPPORT`."""

import numpy as np

from kithrec.compute.csr import Csr, find_lower_bound, sum_by_label
from kithrec.compute.kernel import Array, kernel, to_readonly
from kithrec.data.dataset import Dataset
from kithrec.models.user_batch import UserProfile

#: A like is recent if it is within this latest fraction of the interactions.
RECENT_FRACTION = 0.1
TIME_SAMPLE_SIZE = 200_000


def count_recent_likers(data: Dataset) -> Array:
    """Return for each item the number of users whose like of it is recent."""
    times = data.history.times
    sample = times[:: 1 + len(times) // TIME_SAMPLE_SIZE]
    if np.isnan(sample).all():
        return np.zeros(data.item_slots)
    cutoff = np.sort(np.fmax(sample, -np.inf))[int((1 - RECENT_FRACTION) * len(sample))]
    is_recent = data.liked & (times >= cutoff)
    return sum_by_label(data.history.rows.columns[is_recent], None, data.item_slots)


def count_pair_support(
    data: Dataset,
    item_users: Csr,
    profile: UserProfile,
    pairs: tuple[Array, Array],
    limit: int,
    max_steps: int = 0,
) -> Array:
    """Count the users, other than `profile`, who like both items of each pair.

    Args:
        data: The dataset in which the likes are looked up.
        item_users: The users to check for each item. With a sample, a count is a lower bound.
        profile: The recipient of the reason.
        pairs: The source items and the target items.
        limit: Counting stops at this value.
        max_steps: If positive, the target must follow the source within this many interactions.
    """
    counts = np.zeros(len(pairs[0]), np.int64)
    _count_pair_support(
        data.history.rows,
        to_readonly(data.liked),
        to_readonly(data.history.times, np.float64),
        item_users,
        -1 if profile.index is None else profile.index,
        to_readonly(np.column_stack(pairs), np.int32),
        limit,
        max_steps,
        counts,
    )
    return counts


@kernel
def _count_pair_support(
    rows: Csr,
    liked: Array,
    times: Array,
    item_users: Csr,
    excluded_user: int,
    pairs: Array,
    limit: int,
    max_steps: int,
    counts: Array,
) -> None:
    starts = item_users.starts
    for pair in range(len(pairs)):
        source, target = pairs[pair, 0], pairs[pair, 1]
        is_source_rarer = starts[source + 1] - starts[source] < starts[target + 1] - starts[target]
        rarer_item = source if is_source_rarer else target
        for entry in range(starts[rarer_item], starts[rarer_item + 1]):
            user = item_users.columns[entry]
            if counts[pair] == limit:
                break
            # Indices beyond the users are groups.
            if user == excluded_user or user >= len(rows.starts) - 1:
                continue
            start, end = rows.starts[user], rows.starts[user + 1]
            source_entry = find_lower_bound(rows.columns, source, start, end)
            target_entry = find_lower_bound(rows.columns, target, start, end)
            if (
                source_entry == end
                or rows.columns[source_entry] != source
                or not liked[source_entry]
            ):
                continue
            if (
                target_entry == end
                or rows.columns[target_entry] != target
                or not liked[target_entry]
            ):
                continue
            if max_steps == 0:
                counts[pair] += 1
            elif len(times) and times[source_entry] < times[target_entry]:
                steps = 1
                for row in range(start, end):
                    steps += times[source_entry] < times[row] < times[target_entry]
                counts[pair] += steps <= max_steps
