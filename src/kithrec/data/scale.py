"""The rating scale: normalisation of ratings, and the thresholds for likes and dislikes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from kithrec.compute.kernel import Array
from kithrec.errors import KithrecError

Feedback = Literal["ratings", "counts", "implicit", "signs"]
#: The preference weight of a rating between the two thresholds, where a like has 1.
NEUTRAL_PREFERENCE = 0.7
#: The range to which the preference weight of a count is clipped.
COUNT_WEIGHT_RANGE = (0.5, 2)
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Scale:
    """The feedback type and, for ratings, their range and thresholds."""

    feedback: Feedback = "implicit"
    low: float = 0.0
    high: float = 1.0
    liked_from: float = 0.65
    disliked_to: float = 0.3
    typical_count: float = 1.0
    #: The value that means no rating, such as 0 or -1.
    unrated: float | None = None

    def __post_init__(self) -> None:
        if not (np.isfinite([self.low, self.high]).all() and self.low < self.high):
            raise KithrecError(
                f"`scale` must run from a lower to a higher number, got {self.low} and {self.high}."
            )
        if not 0 <= self.disliked_to < self.liked_from <= 1:
            raise KithrecError(
                "Expected 0 <= `disliked_to` < `liked_from` <= 1, as fractions of the scale, "
                f"got {self.disliked_to} and {self.liked_from}."
            )
        if not self.typical_count > 0:
            raise KithrecError(f"Expected typical_count > 0, got {self.typical_count}.")

    def normalise_ratings(self, ratings: Array) -> Array:
        """Map `ratings` to [0, 1]. The result is NaN for missing ratings and other feedback."""
        if self.feedback != "ratings":
            return np.full(len(ratings), np.nan, np.float32)
        return self.normalise_unclipped(ratings).clip(0, 1).astype(np.float32, copy=False)

    def normalise_unclipped(self, ratings: Array) -> Array:
        """Normalise `ratings` without clipping, for predictions outside the scale."""
        fractions: Array = (ratings - self.low) / (self.high - self.low)
        return fractions

    def restore_ratings(self, normalised: Array) -> Array:
        """Map `normalised` values back to the original scale."""
        ratings: Array = self.low + (self.high - self.low) * normalised
        return ratings

    def compute_fractions_of_max(self, normalised: Array) -> Array:
        """Return rating / `high`. A scale with a negative `low` is first shifted to start at 0."""
        floor = max(self.low, 0) / self.high if self.high > 0 else 0
        return floor + (1 - floor) * normalised

    def is_liked(self, normalised: Array) -> Array:
        """Return a mask of the likes. An interaction without a rating (NaN) is a like."""
        return ~(normalised < self.liked_from - _TOLERANCE)

    def is_disliked(self, normalised: Array) -> Array:
        """Return a mask of the dislikes."""
        return normalised <= self.disliked_to + _TOLERANCE

    def compute_preferences(self, normalised: Array, counts: Array) -> Array:
        """Return each row's preference weight: 1 for a like, and 0 for a dislike.

        A row without a rating has log(1 + count) / log(1 + `typical_count`), clipped to
        `COUNT_WEIGHT_RANGE`.
        """
        preferences = np.where(
            self.is_liked(normalised), np.float32(1), np.float32(NEUTRAL_PREFERENCE)
        )
        preferences[self.is_disliked(normalised)] = 0
        is_unrated = np.isnan(normalised)
        weights = np.log1p(counts[is_unrated]) / np.log1p(self.typical_count)
        preferences[is_unrated] = weights.clip(*COUNT_WEIGHT_RANGE)
        return preferences

    def describe(self) -> str:
        """Return a one-line description of how values are interpreted."""
        if self.feedback == "counts":
            return "counts, not stars: a row is a like, and larger counts weigh more"
        if self.feedback == "implicit":
            return "implicit feedback: a row is a like"
        if self.feedback == "signs":
            return "signs: a positive number is a like and a negative one a dislike"
        liked, disliked = self.restore_ratings(np.array([self.liked_from, self.disliked_to]))
        return (
            f"ratings from {self.low:g} to {self.high:g}: "
            f"liked from {liked:.3g}, disliked up to {disliked:.3g}"
        )
