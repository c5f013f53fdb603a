"""PFGR's game-theoretic baselines, reconstructed from the abstracts of their papers."""

import logging

import numpy as np
from pydantic import Field

from kithrec.compute.csr import Csr, get_row_view
from kithrec.compute.kernel import Array, kernel, to_readonly
from kithrec.models.request import Request
from kithrec.options import Options
from kithrec.strategies.base import Selection, Strategy
from kithrec.strategies.itemwise import select_next_column, select_top_columns, sum_weighted_rows

#: Correlations are float32, so a deviation or a negative gain below these is rounding error.
MIN_STANDARD_DEVIATION, MERGE_TOLERANCE = 1e-6, 1e-6


class UsrgOptions(Options):
    epsilon: float = Field(0.01, gt=0, description="Constant added to scores in the harmonic mean")


class Usrg(Strategy[UsrgOptions]):
    """Members nominate items in turn, which is a Nash equilibrium (Carvalho and Macedo, 2013)."""

    reconstruction = True
    depends_on_length = False

    def select(self, scores: Array, seen: Array, request: Request, n: int) -> Selection:
        mean_scores = sum_weighted_rows(scores, request.weights)
        columns: list[int] = []
        selected_scores: list[float] = []
        is_selected = np.zeros(len(mean_scores), bool)
        while len(columns) < n:
            nominated = np.sort(nominate_items(scores, seen, mean_scores, is_selected))
            is_voting = ~seen[:, nominated]
            inverses = is_voting / (scores[:, nominated].astype(np.float64) + self.options.epsilon)
            harmonic_means = is_voting.sum(axis=0) / inverses.sum(axis=0)
            order, best_scores = select_top_columns(
                harmonic_means, mean_scores[nominated], min(len(nominated), n - len(columns))
            )
            columns += nominated[order].tolist()
            selected_scores += best_scores.tolist()
        return Selection(np.array(columns), np.array(selected_scores))


def nominate_items(scores: Array, seen: Array, mean_scores: Array, is_selected: Array) -> Array:
    """Return one column per member: in turn, their best column that is not yet in `is_selected`.

    The nominated columns are marked in `is_selected`. `mean_scores` breaks ties.
    """
    unselected_count = len(mean_scores) - int(np.count_nonzero(is_selected))
    nominated = np.empty(min(len(scores), unselected_count), np.int64)
    buffer = np.empty(len(mean_scores))
    _fill_nominations(
        to_readonly(scores), to_readonly(seen), mean_scores, is_selected, buffer, nominated
    )
    return nominated


@kernel
def _fill_nominations(
    scores: Array,
    seen: Array,
    mean_scores: Array,
    is_selected: Array,
    member_scores: Array,
    nominated: Array,
) -> None:
    for member in range(len(nominated)):
        row, abstains = scores[member], seen[member]
        for column in range(len(member_scores)):
            member_scores[column] = -1 if abstains[column] else row[column]
        nominated[member] = select_next_column(member_scores, mean_scores, is_selected)


class CoaGr(Strategy[Options]):
    """Allocate the list to coalitions of similar members, in proportion to their sizes.

    Reconstructed from Carvalho and Macedo (2013).
    """

    reconstruction = True
    depends_on_length = False

    def select(self, scores: Array, seen: Array, request: Request, n: int) -> Selection:
        coalitions = find_coalitions(scores, seen)
        mean_scores = sum_weighted_rows(scores, request.weights)
        sizes = [len(coalition) for coalition in coalitions]
        allocated_counts = [0] * len(coalitions)
        columns = np.empty(n, np.int64)
        selected_scores = np.empty(n)
        is_selected = np.zeros(len(mean_scores), bool)
        coalition_means: dict[int, Array] = {}
        for rank in range(n):
            next_coalition = max(
                range(len(coalitions)),
                key=lambda coalition: sizes[coalition] / (1 + allocated_counts[coalition]),
            )
            allocated_counts[next_coalition] += 1
            if next_coalition not in coalition_means:
                members, size = coalitions[next_coalition], sizes[next_coalition]
                sums = sum_weighted_rows(scores[members], np.ones(size))
                coalition_means[next_coalition] = sums / size
            columns[rank] = selected = select_next_column(
                coalition_means[next_coalition], mean_scores, is_selected
            )
            selected_scores[rank] = coalition_means[next_coalition][selected]
        return Selection(columns, selected_scores)


def find_coalitions(scores: Array, seen: Array) -> list[list[int]]:
    """Cluster the members by greedy agglomeration, and return each coalition's member indices.

    Two coalitions merge while the mean correlation of `scores` between them is at least the mean
    over all pairs of members.
    """
    member_count, seen_indices = len(scores), np.flatnonzero(seen)
    unseen_counts = scores.shape[1] - np.bincount(
        seen_indices // scores.shape[1], minlength=member_count
    )
    centred = (
        scores - (scores.sum(axis=1) / np.maximum(unseen_counts, 1)).astype(scores.dtype)[:, None]
    )
    centred.put(seen_indices, 0)
    gains = (centred @ centred.T).astype(np.float64)
    norms = np.sqrt(gains.diagonal())
    norms[norms < MIN_STANDARD_DEVIATION * np.sqrt(scores.shape[1])] = np.inf
    gains /= np.outer(norms, norms)
    if member_count > 2:
        gains -= (gains.sum() - gains.trace()) / (member_count * (member_count - 1))
    np.fill_diagonal(gains, -np.inf)
    representatives = np.arange(member_count)
    _merge_coalitions(gains, gains.argmax(axis=1), representatives)
    coalitions: dict[int, list[int]] = {}
    for member, representative in enumerate(representatives.tolist()):
        coalitions.setdefault(representative, []).append(member)
    return list(coalitions.values())


@kernel
def _merge_coalitions(gains: Array, partners: Array, representatives: Array) -> None:
    """Merge the pair of coalitions with the highest entry in `gains` until that is negative.

    A coalition is identified by its lowest member index. `representatives` maps each member to
    their coalition, and `partners` maps each coalition to its best merge candidate.
    """
    while True:
        target = 0
        for coalition in range(len(gains)):
            if gains[coalition, partners[coalition]] > gains[target, partners[target]]:
                target = coalition
        target, source = min(target, partners[target]), max(target, partners[target])
        if gains[target, source] < -MERGE_TOLERANCE:
            return
        for coalition in range(len(gains)):
            gains[target, coalition] = gains[coalition, target] = (
                gains[target, coalition] + gains[source, coalition]
            )
            representatives[coalition] = (
                target if representatives[coalition] == source else representatives[coalition]
            )
        for coalition in range(len(gains)):
            gains[source, coalition] = gains[coalition, source] = -np.inf
        for coalition in range(len(gains)):
            if representatives[coalition] != coalition:
                continue
            if (
                coalition == target
                or partners[coalition] == target
                or partners[coalition] == source
            ):
                partners[coalition] = gains[coalition].argmax()
            elif gains[coalition, target] > gains[coalition, partners[coalition]]:
                partners[coalition] = target


class NigrOptions(Options):
    alpha: float = Field(
        0.5, ge=0, le=1, description="Weight of a member's score against agreement with friends"
    )
    sweeps: int = Field(100, ge=1, description="Maximum number of best-response rounds")


class Nigr(Strategy[NigrOptions]):
    """Each member trades their own score against agreement with friends (Zhang et al., 2017)."""

    reconstruction = True
    depends_on_length = False

    def select(self, scores: Array, seen: Array, request: Request, n: int) -> Selection:
        alpha, member_count = self.options.alpha, len(scores)
        friends = request.links.union(request.links.transpose(member_count))
        choices = self.find_equilibrium(scores, friends)
        mean_scores = sum_weighted_rows(scores, request.weights)
        link_weights = 1 / friends.lengths[friends.row_indices]
        agreement = (
            np.bincount(choices[friends.columns], link_weights, len(mean_scores)) / member_count
        )
        return select_top_columns(alpha * mean_scores + (1 - alpha) * agreement, mean_scores, n)

    def find_equilibrium(self, scores: Array, friends: Csr) -> Array:
        """Return each member's chosen column at a Nash equilibrium of best responses.

        The iteration converges because every change of choice increases a potential function.
        """
        top_items = scores.argmax(axis=1)
        choices: Array = top_items.copy()
        friend_counts = np.zeros(scores.shape[1], np.int32)
        for _ in range(self.options.sweeps):
            if not _apply_best_responses(
                to_readonly(scores), friends, self.options.alpha, top_items, choices, friend_counts
            ):
                return choices
        logging.getLogger("kithrec").warning(
            "nigr did not reach an equilibrium within `sweeps=%d`.", self.options.sweeps
        )
        return choices


@kernel
def _apply_best_responses(
    scores: Array,
    friends: Csr,
    alpha: float,
    top_items: Array,
    choices: Array,
    friend_counts: Array,
) -> bool:
    """Update `choices` by one round of best responses, and return whether any changed.

    A best response is either a friend's choice or the member's entry in `top_items`.
    """
    has_changed = False
    for member in range(len(choices)):
        member_friends = get_row_view(friends, member)
        for friend in member_friends:
            friend_counts[choices[friend]] += 1
        friend_weight, current = (1 - alpha) / max(1, len(member_friends)), choices[member]
        best_item = current
        best_payoff = (
            alpha * scores[member, current] + friend_weight * friend_counts[current] + 1e-6
        )
        for index in range(len(member_friends) + 1):
            item = (
                choices[member_friends[index]] if index < len(member_friends) else top_items[member]
            )
            payoff = alpha * scores[member, item] + friend_weight * friend_counts[item]
            if payoff > best_payoff or (payoff == best_payoff and item < best_item):
                best_item, best_payoff = item, payoff
        for friend in member_friends:
            friend_counts[choices[friend]] = 0
        choices[member], has_changed = best_item, has_changed or best_item != current
    return has_changed
