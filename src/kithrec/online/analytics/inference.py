"""Anytime-valid inference on conversion rates. `docs/methods/experiments.md` has the method.

A unit is what was assigned to a variant: a user or a group. All functions broadcast over leading
axes, so that a simulation can evaluate many experiments in one call.
"""

from math import comb
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from kithrec.compute.kernel import Array

#: The probability that any interval of an experiment ever excludes its true difference.
ALPHA = 0.05
#: The standard deviation of the mixing distribution, as a fraction of the pooled rate. The
#: intervals are narrowest when they are about this wide, and are valid for any value.
MIXTURE_SCALE = 0.1
#: The normal approximation needs this many units with impressions in both variants of a pair, and
#: this many units with conversions in at least one.
MIN_UNIT_COUNT = 30
SHARE_ALPHA = 0.001
#: The total weight, in units, of the Dirichlet prior on the shares under the alternative.
SHARE_PRIOR_WEIGHT = 100


class RateEstimate(NamedTuple):
    """One variant's conversions per impression."""

    rate: Array
    variance: Array
    #: The numbers of units with at least one impression, and with at least one conversion.
    unit_count: Array
    converted_unit_count: Array


class Interval(NamedTuple):
    """A difference of rates. The bounds are infinite while there is too little data."""

    difference: Array
    lower: Array
    upper: Array


def estimate_rate(
    impressions: Array, conversions: Array, frequencies: Array | int = 1
) -> RateEstimate:
    """Estimate a rate from per-unit totals on the last axis, each of `frequencies` units.

    The variance is that of the delta method, with each residual divided by 1 - leverage, which
    equals the jackknife over units. Without this correction, one crawler with most of a variant's
    impressions would pull the rate to its own and leave no residual.
    """
    total = (frequencies * impressions).sum(axis=-1, keepdims=True)
    rate = (frequencies * conversions).sum(axis=-1, keepdims=True) / np.maximum(total, 1)
    influences = (conversions - rate * impressions) / np.maximum(total - impressions, 1)
    return RateEstimate(
        rate[..., 0],
        (frequencies * influences**2).sum(axis=-1),
        (frequencies * (impressions > 0)).sum(axis=-1),
        (frequencies * (conversions > 0)).sum(axis=-1),
    )


def compare_rates(variant: RateEstimate, baseline: RateEstimate, variant_count: int) -> Interval:
    """Return the normal-mixture confidence sequence for `variant.rate - baseline.rate`.

    `ALPHA` is divided among all pairs of the experiment's `variant_count` variants (Bonferroni).
    """
    unit_counts = variant.unit_count, baseline.unit_count
    variance = _clamp_variance(variant, baseline) + _clamp_variance(baseline, variant)
    has_enough_data = (
        (np.minimum(*unit_counts) >= MIN_UNIT_COUNT)
        & (
            np.maximum(variant.converted_unit_count, baseline.converted_unit_count)
            >= MIN_UNIT_COUNT
        )
        & (variance > 0)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        rate_sum = variant.rate * variant.unit_count + baseline.rate * baseline.unit_count
        ratio = variance / (MIXTURE_SCALE * rate_sum / np.add(*unit_counts)) ** 2
        threshold = np.log1p(1 / ratio) - 2 * np.log(ALPHA / comb(variant_count, 2))
        radius = np.where(has_enough_data, np.sqrt(variance * (1 + ratio) * threshold), np.inf)
    difference = variant.rate - baseline.rate
    return Interval(difference, difference - radius, difference + radius)


def compute_share_p_value(unit_counts: Array, shares: Array) -> Array:
    """Test `unit_counts`, by variant on the last axis, against positive `shares` that sum to 1.

    The result is the inverse Bayes factor of a Dirichlet-multinomial model. By Ville's inequality,
    correct assignment ever takes it below a level with at most that probability.
    """
    prior = SHARE_PRIOR_WEIGHT * shares
    log_factor = (
        (gammaln(prior + unit_counts) - gammaln(prior) - unit_counts * np.log(shares)).sum(axis=-1)
        + gammaln(SHARE_PRIOR_WEIGHT)
        - gammaln(SHARE_PRIOR_WEIGHT + unit_counts.sum(axis=-1))
    )
    p_value: Array = np.exp(-np.maximum(log_factor, 0))
    return p_value


def _clamp_variance(estimate: RateEstimate, other: RateEstimate) -> Array:
    """Return the variance of `estimate`, with a lower bound if few of its units converted.

    A small variant without conversions has a sample variance of 0. The bound is the variance that
    it would have if its units were like those of `other`.
    """
    bound = other.variance * other.unit_count / np.maximum(estimate.unit_count, 1)
    is_sparse = estimate.converted_unit_count < MIN_UNIT_COUNT
    return np.where(is_sparse, np.maximum(estimate.variance, bound), estimate.variance)
