"""Inference of the feedback type and rating scale from a numeric column.

Ambiguous values raise an error that names the option which resolves them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn

import numpy as np
import polars as pl

from kithrec.compute.kernel import Array
from kithrec.data.ingest_config import DataOptions
from kithrec.data.scale import Feedback, Scale
from kithrec.errors import KithrecError
from kithrec.io.schemas import COUNT_NAMES, RATING_NAMES, normalise_name

STANDARD_MAXIMA = (1, 5, 10, 20, 100)
#: Up to this fraction of the ratings, or a single rating, may be outliers outside the scale.
MAX_OUTLIER_FRACTION = 0.01
#: A maximum that occurs this often is the top of its scale, as 4 is on a scale of 0.5 to 4.
MIN_MAXIMUM_FREQUENCY = 20
#: The fraction below which likes are too rare, and above which low raters are too common.
SMALL_FRACTION = 0.05


@dataclass(frozen=True)
class RatingValues:
    """The non-empty values of a rating column, with the user or group of each."""

    values: Array
    owners: pl.Series
    column_name: str
    source_name: str

    def infer_scale(self, options: DataOptions) -> Scale:
        """Return the scale that `options` specify, inferring what they leave open."""
        base_scale = Scale(**options.get_thresholds(), unrated=options.unrated_value)
        feedback = options.feedback or (
            "ratings" if options.scale else self._infer_feedback(base_scale)
        )
        scale = replace(base_scale, feedback=feedback)
        if feedback in ("counts", "signs") and (self.values > 0).any():
            return replace(scale, typical_count=float(np.median(self.values[self.values > 0])))
        if feedback != "ratings":
            return scale
        if options.scale is not None:
            return replace(scale, low=float(options.scale[0]), high=float(options.scale[1]))
        if len(self.values) == 0:
            raise KithrecError("There are no ratings to put on a scale.")
        self._check_low_values(options)
        scale = self._fit_standard_scale(base_scale)
        # Binary ratings are unambiguous, however few are positive.
        if (ambiguity := self.describe_ambiguity(scale)) and scale.high > 1:
            self._raise_ambiguity(ambiguity, "Pass `scale=(LOW, HIGH)`, or see `feedback`.")
        return scale

    def describe_ambiguity(self, scale: Scale) -> str | None:
        """Return a warning if `scale` leaves almost no likes, or some users with none."""
        if scale.feedback != "ratings" or len(self.values) == 0:
            return None
        prefix = f"on a scale of {scale.low:g} to {scale.high:g}"
        if (like_fraction := self._compute_like_fraction(scale)) < SMALL_FRACTION:
            return f"{prefix}, {like_fraction:.0%} of the ratings are likes"
        if scale.high >= 10 and (user_count := self._count_low_raters(scale.high / 2)):
            return (
                f"{prefix}, {user_count:,} people never rate above {scale.high / 2:g}, so they "
                "like nothing. If they use a smaller scale, put their rows in a file of their own "
                "and name both files"
            )
        return None

    def is_outlier_count(self, count: int) -> bool:
        """Return whether `count` values are few enough to be treated as outliers."""
        return count <= max(len(self.values) >= 10, MAX_OUTLIER_FRACTION * len(self.values))

    def _infer_feedback(self, base_scale: Scale) -> Feedback:
        values, column_name = self.values, normalise_name(self.column_name)
        if len(values) == 0 or 0 < values.min() == values.max():
            return "counts" if column_name in COUNT_NAMES and len(values) else "implicit"
        is_signed = values.min() < 0
        # A negative quantity is a refund, but a negative weight may be a dislike.
        if column_name in COUNT_NAMES and not (is_signed and column_name == "weight"):
            return "counts"
        if is_signed and column_name == "weight":
            self._raise_ambiguity("some weights are negative", _SIGNS_HINT)
        is_skewed_low = not is_signed and np.median(values) <= self._robust_max / 4
        if self._robust_max > STANDARD_MAXIMA[-1]:
            if is_skewed_low:
                return "counts"
            self._raise_ambiguity("the numbers fit no usual scale", _SCALE_OR_COUNTS_HINT)
        if (
            column_name not in RATING_NAMES
            and is_skewed_low
            and self._are_integers
            and self._robust_max > 1
        ):
            if self._compute_like_fraction(self._fit_standard_scale(base_scale)) < SMALL_FRACTION:
                return "counts"
            self._raise_ambiguity("most numbers are low, as counts are", _SCALE_OR_COUNTS_HINT)
        return "ratings"

    def _check_low_values(self, options: DataOptions) -> None:
        """Raise if 0 or negative values may mean something other than a low rating."""
        values, maximum = self.values, self._robust_max
        negatives = values[values < 0]
        if maximum > 1 and not self.is_outlier_count(len(negatives)):
            if (negatives == -1).all() and maximum >= 5:
                self._raise_ambiguity(
                    "-1 lies apart from the other ratings",
                    "If it means that no rating was given, pass `unrated=-1`. If it is the "
                    f"lowest rating, pass `scale=(-1, {maximum:g})`.",
                )
            if -2 * negatives.min() < maximum:
                self._raise_ambiguity(
                    "the negative numbers are far smaller than the positive", _SIGNS_HINT
                )
        elif maximum > 1 and options.zero is None:
            zero_count, lowest_fifth_count = (
                (values == 0).sum(),
                ((values > 0) & (values <= maximum / 5)).sum(),
            )
            if zero_count > lowest_fifth_count and not self.is_outlier_count(zero_count):
                self._raise_ambiguity(
                    "0 is commoner than the other low ratings",
                    "If it means that no rating was given, pass `zero='unrated'`. If it is the "
                    "lowest rating, pass `zero='rating'`.",
                )

    def _fit_standard_scale(self, base_scale: Scale) -> Scale:
        """Return the standard scale that contains the values, so 4 among 4 and 5 is a like."""
        values, maximum = self.values, self._robust_max
        if (values == maximum).sum() < MIN_MAXIMUM_FREQUENCY or maximum <= 0:
            maximum = next(
                (candidate for candidate in STANDARD_MAXIMA if candidate >= maximum), maximum
            )
        negatives, below_half = (int((values < threshold).sum()) for threshold in (0, 0.5))
        if negatives and (maximum <= 1 or not self.is_outlier_count(negatives)):
            low, maximum = values.min(), max(self._robust_max, 1)
        elif maximum <= 1 or maximum > 20 or not self.is_outlier_count(below_half):
            low = 0
        else:
            low = 1 if self._are_integers else 0.5
        return replace(base_scale, feedback="ratings", low=float(low), high=float(maximum))

    @cached_property
    def _robust_max(self) -> float:
        """The maximum, ignoring outliers above a standard scale that the other values fit."""
        values = self.values
        for maximum in STANDARD_MAXIMA[1:]:
            above, within = values[values > maximum], values[values <= maximum]
            # A single 45 among ratings of 1 to 5 is an outlier, however few rows there are.
            is_far = len(above) == 1 and above[0] > 2 * maximum and len(within) >= 4
            if (
                len(above)
                and (self.is_outlier_count(len(above)) or is_far)
                and np.median(within) > maximum / 4
            ):
                return float(within.max())
        return float(values.max())

    @cached_property
    def _are_integers(self) -> bool:
        return self.is_outlier_count(int((self.values != self.values.round()).sum()))

    def _compute_like_fraction(self, scale: Scale) -> float:
        return float(scale.is_liked(scale.normalise_ratings(self.values)).mean())

    def _count_low_raters(self, midpoint: float) -> int:
        """Return how many users never rate above `midpoint`, or 0 if chance explains them."""
        rows = pl.DataFrame({"owner": self.owners, "high": self.values > midpoint})
        by_user = rows.group_by("owner").agg(rows=pl.len(), high=pl.col("high").sum())
        counts, high_counts = by_user["rows"].to_numpy(), by_user["high"].to_numpy()
        low_fraction = 1 - high_counts.sum() / max(1, counts[high_counts > 0].sum())
        has_enough_rows = counts >= 3
        low_rater_count, expected_count = (
            (high_counts[has_enough_rows] == 0).sum(),
            (low_fraction ** counts[has_enough_rows]).sum(),
        )
        is_significant = low_rater_count - expected_count > max(
            1, 3 * expected_count**0.5, SMALL_FRACTION * has_enough_rows.sum()
        )
        return int(low_rater_count) if is_significant else 0

    def _raise_ambiguity(self, ambiguity: str, hint: str) -> NoReturn:
        low, median, high = np.quantile(self.values, [0, 0.5, 1], method="nearest")
        raise KithrecError(
            f"{self.source_name}: {ambiguity}. The values run from {low:g} to {high:g}, "
            f"with a median of {median:g}. {hint}"
        )


_SCALE_OR_COUNTS_HINT = (
    "Pass `feedback='counts'` if they are counts, or `scale=(LOW, HIGH)` if ratings."
)
_SIGNS_HINT = (
    "Pass `feedback='signs'` if a positive number is a like and a negative one a dislike, "
    "`feedback='counts'` to drop the negative rows, or `scale=(LOW, HIGH)` if they are ratings."
)
