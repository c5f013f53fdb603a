"""GTBT, reconstructed as a weighting of members. The original is a trust model."""

import numpy as np
from pydantic import Field

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array, kernel
from kithrec.models.request import Request
from kithrec.options import Options
from kithrec.strategies.base import Selection, Strategy
from kithrec.strategies.itemwise import select_top_columns, sum_weighted_rows


class GtbtOptions(Options):
    penalty: float = Field(0.5, gt=0, le=1, description="Factor applied to a free rider's trust")
    free_rider_share: float = Field(
        0.25, ge=0, description="Fraction of the median history length that defines a free rider"
    )


class Gtbt(Strategy[GtbtOptions]):
    """Average the members' scores, weighted by their trust (Wang, Cai et al., 2016)."""

    reconstruction = True
    depends_on_length = False

    def select(self, scores: Array, seen: Array, request: Request, n: int) -> Selection:
        trust = self.compute_trust(request)
        weighted_means = sum_weighted_rows(scores, trust / trust.sum())
        return select_top_columns(weighted_means, sum_weighted_rows(scores, request.weights), n)

    def compute_trust(self, request: Request) -> Array:
        """Return each member's trust: the mean of their reliability, feedback and credibility."""
        links, history_lengths = request.links, request.members.tastes.lengths
        member_count, feedback = len(history_lengths), _compute_feedback_quality(request)
        follower_counts = np.bincount(links.columns, minlength=member_count)
        agreement = np.bincount(links.columns, _compute_link_agreement(request), member_count)
        reliability = np.where(follower_counts > 0, agreement / np.maximum(follower_counts, 1), 0.5)
        credibility = np.bincount(links.columns, feedback[links.row_indices], member_count) / max(
            1, member_count - 1
        )
        is_free_rider = history_lengths < self.options.free_rider_share * np.median(history_lengths)
        penalty_factors = np.where(is_free_rider, self.options.penalty, 1)
        trust: Array = penalty_factors * (reliability + feedback + credibility) / 3
        return trust


def _compute_smoothed_agreement(
    member_indices: Array, differences: Array, member_count: int
) -> Array:
    """Return each member's Laplace-smoothed mean of `1 - abs(differences)`."""
    agreement = np.bincount(member_indices, 1 - np.abs(differences), member_count)
    mean_agreement: Array = (1 + agreement) / (
        2 + np.bincount(member_indices, minlength=member_count)
    )
    return mean_agreement


def _compute_link_agreement(request: Request) -> Array:
    """Return, for each link, the smoothed agreement of its two members on co-rated items."""
    ratings = request.members.tastes.replace_values(np.nan_to_num(request.members.ratings, nan=1))
    mean_agreement = np.empty(len(request.links.columns))
    _fill_link_agreement(
        ratings, request.links, np.full(ratings.columns.max(initial=0) + 1, -1.0), mean_agreement
    )
    return mean_agreement


@kernel
def _fill_link_agreement(
    ratings: Csr, links: Csr, dense_ratings: Array, mean_agreement: Array
) -> None:
    """Write each link's agreement to `mean_agreement`.

    `dense_ratings` is a buffer indexed by item. It holds -1 everywhere on entry and on return.
    """
    for member in range(len(links.starts) - 1):
        for entry in range(ratings.starts[member], ratings.starts[member + 1]):
            dense_ratings[ratings.columns[entry]] = ratings.values[entry]
        for link in range(links.starts[member], links.starts[member + 1]):
            friend, agreement, overlap_count = links.columns[link], 0.0, 0
            for entry in range(ratings.starts[friend], ratings.starts[friend + 1]):
                rating = dense_ratings[ratings.columns[entry]]
                agreement += (rating >= 0) * (1 - abs(rating - ratings.values[entry]))
                overlap_count += rating >= 0
            mean_agreement[link] = (1 + agreement) / (2 + overlap_count)
        for entry in range(ratings.starts[member], ratings.starts[member + 1]):
            dense_ratings[ratings.columns[entry]] = -1


def _compute_feedback_quality(request: Request) -> Array:
    """Return each member's smoothed agreement with the other users' mean rating of each item."""
    members, data = request.members, request.data
    items, ratings = members.tastes.columns, np.nan_to_num(members.ratings, nan=1)
    is_counted = ~members.fresh[members.tastes.row_indices]
    other_counts = data.item_counts[items] - is_counted
    other_means = (data.rating_sums[items] - ratings * is_counted) / np.maximum(other_counts, 1)
    return _compute_smoothed_agreement(
        members.tastes.row_indices[other_counts > 0],
        (ratings - other_means)[other_counts > 0],
        len(members),
    )
