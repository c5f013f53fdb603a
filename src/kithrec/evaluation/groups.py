"""Formation of evaluation groups from the users who have held-out items."""

from typing import Literal

import numpy as np
import polars as pl

from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset
from kithrec.errors import KithrecError
from kithrec.evaluation.task import Task

Formation = Literal["friends", "ego", "file", "random", "similar", "clashing"]
#: Preference similarity is computed within a random sample of at most this many users.
SIMILARITY_SAMPLE_SIZE = 3000


def build_groups(
    formation: Formation,
    data: Dataset,
    task: Task,
    sizes: tuple[int, ...],
    count: int,
    rng: np.random.Generator,
) -> pl.DataFrame:
    """Return a frame of (group, user) with up to `count` groups of each of `sizes`.

    Similarity between users is computed from the training rows only.
    """
    if formation == "file":
        groups = data.tables().groups
        if groups is None or groups.is_empty():
            raise KithrecError("`form_groups='file'` requires `groups`.")
        return groups.filter(
            pl.col("user").is_in(task.answers["user"].implode()).any().over("group")
        )
    train = task.train
    eligible_users = train.users.get_indices(task.answers["user"].unique().sort())
    eligible_users = eligible_users[eligible_users >= 0]
    if formation in ("friends", "ego"):
        member_arrays = _sample_linked_groups(
            train, eligible_users, sizes if formation == "friends" else (), count, rng
        )
    elif formation == "random":
        feasible_sizes = [size for size in sizes if size <= len(eligible_users)]
        member_arrays = [
            rng.choice(eligible_users, size, replace=False)
            for size in feasible_sizes
            for _ in range(count)
        ]
    else:
        member_arrays = _sample_groups_by_similarity(
            train, eligible_users, sizes, count, formation == "clashing", rng
        )
    if not member_arrays:
        raise KithrecError(
            f"No groups can be formed with `form_groups={formation!r}` and group sizes "
            f"{list(sizes)}: the data has too few links or users."
        )
    group_indices = np.repeat(
        np.arange(len(member_arrays)), [len(group) for group in member_arrays]
    )
    users = train.users.ids.gather(np.concatenate(member_arrays))
    return pl.DataFrame({"group": pl.Series(group_indices + 1).cast(pl.String), "user": users})


def _sample_linked_groups(
    train: Dataset,
    eligible_users: Array,
    sizes: tuple[int, ...],
    count: int,
    rng: np.random.Generator,
) -> list[Array]:
    """Sample groups of a host and users whom the host follows: all of them if `sizes` is empty."""
    links = train.links.filter_entries(np.isin(train.links.columns, eligible_users))
    member_arrays = []
    for size in sizes or (None,):
        hosts = eligible_users[links.lengths[eligible_users] >= (size or 2) - 1]
        for host in rng.permutation(hosts)[:count]:
            friends = links.get_row_columns(host)
            invitees = friends if size is None else rng.choice(friends, size - 1, replace=False)
            member_arrays.append(np.append(host, invitees))
    return member_arrays


def _sample_groups_by_similarity(
    train: Dataset,
    eligible_users: Array,
    sizes: tuple[int, ...],
    count: int,
    is_clashing: bool,
    rng: np.random.Generator,
) -> list[Array]:
    """Sample groups of a host and the most similar users.

    If `is_clashing`, each group has two halves: the users nearest to the host, and those nearest to
    a user who is least similar to the host.
    """
    pool = rng.permutation(eligible_users)[:SIMILARITY_SAMPLE_SIZE]
    preferences = train.tastes.take(pool)
    norms = np.sqrt(preferences.sum_rows(preferences.values**2)) + 1e-9
    matrix = preferences.replace_values(
        preferences.values / norms[preferences.row_indices]
    ).to_scipy(train.item_slots)
    cosines = (matrix @ matrix.T).toarray()
    np.fill_diagonal(cosines, 2)
    member_arrays = []
    for size in (size for size in sizes if size <= len(pool)):
        for host in rng.permutation(len(pool))[:count]:
            affinities, host_side_size = cosines[host], size
            if is_clashing:
                opponent = rng.choice(np.flatnonzero(affinities == affinities.min()))
                affinities, host_side_size = affinities - cosines[opponent], (size + 1) // 2
            order = np.argsort(-affinities, kind="stable")
            member_arrays.append(
                pool[
                    np.append(order[:host_side_size], order[len(pool) - (size - host_side_size) :])
                ]
            )
    return member_arrays
