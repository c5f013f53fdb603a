"""The comparison of a scenario's variants: pairwise differences, the share test and the verdict."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from math import isfinite

import numpy as np

from kithrec.online.analytics.inference import (
    MIN_UNIT_COUNT,
    SHARE_ALPHA,
    RateEstimate,
    compare_rates,
    compute_share_p_value,
)
from kithrec.replies.stats import RateDifference, ShareTest, VariantStats, Verdict


def compute_differences(estimates: Mapping[str, RateEstimate]) -> list[RateDifference]:
    """Compare each variant with each earlier one."""
    differences = []
    for baseline, variant in combinations(estimates, 2):
        interval = compare_rates(estimates[variant], estimates[baseline], len(estimates))
        difference, lower, upper = map(float, interval)
        baseline_rate = float(estimates[baseline].rate)
        differences.append(
            RateDifference(
                variant=variant,
                baseline=baseline,
                difference=difference,
                lower=lower if isfinite(lower) else None,
                upper=upper if isfinite(upper) else None,
                relative_difference=difference / baseline_rate if baseline_rate else None,
            )
        )
    return differences


def check_shares(variants: Mapping[str, VariantStats]) -> ShareTest | None:
    """Test the user counts of `variants`, whose planned shares are positive."""
    if len(variants) < 2:
        return None
    counts, shares = np.array([(row.users, row.planned_share) for row in variants.values()]).T
    p_value = float(compute_share_p_value(counts, shares))
    return ShareTest(p_value=p_value, is_mismatch=p_value < SHARE_ALPHA)


def build_verdict(
    variants: Mapping[str, VariantStats],
    differences: Sequence[RateDifference],
    share_test: ShareTest | None,
) -> Verdict:
    if share_test is None:
        text = "This scenario has fewer than two variants, so there is nothing to compare."
        return Verdict(kind="no_comparison", text=text)
    if share_test.is_mismatch:
        shares = "; ".join(
            f"{name} has {row.observed_share:.1%}, planned {row.planned_share:.1%}"
            for name, row in variants.items()
        )
        text = (
            f"The users are not divided as planned ({shares}), so the comparison cannot be "
            "trusted. Check whether requests fail for one variant."
        )
        return Verdict(kind="share_mismatch", text=text)

    pairs = [_sort_pair_by_rate(pair) for pair in differences if pair.lower is not None]
    if not pairs:
        text = (
            f"It is too early to compare. Each variant needs {MIN_UNIT_COUNT} users with "
            f"impressions, and one needs {MIN_UNIT_COUNT} users with conversions."
        )
        return Verdict(kind="insufficient_data", text=text)
    significant_pairs = [pair for pair in pairs if pair[2] > 0]
    sentences = [
        f"{leader} converts better than {other}: {variants[leader].rate:.2%} against "
        f"{variants[other].rate:.2%}, a gain of {_format_points(lower)} to "
        f"{_format_points(upper)} percentage points."
        for leader, other, lower, upper in significant_pairs
    ]
    for name in variants:
        if sum(pair[0] == name for pair in significant_pairs) == len(variants) - 1:
            return Verdict(kind="winner", winner=name, text=" ".join([f"{name} wins.", *sentences]))
    if not sentences:
        max_difference = max(pair[3] for pair in pairs)
        sentences = ["The differences so far could be due to chance."]
        if len(pairs) == len(differences):
            points = _format_points(max_difference)
            sentences.append(f"The true rates are within {points} percentage points of each other.")
    return Verdict(kind="undecided", text=" ".join(["There is no winner yet.", *sentences]))


def _sort_pair_by_rate(pair: RateDifference) -> tuple[str, str, float, float]:
    """Return the variant with the higher rate, the other, and the bounds of the former's gain."""
    assert pair.lower is not None
    assert pair.upper is not None
    if pair.difference >= 0:
        return pair.variant, pair.baseline, pair.lower, pair.upper
    return pair.baseline, pair.variant, -pair.upper, -pair.lower


def _format_points(difference: float) -> str:
    """Format a difference of rates in percentage points, with two significant digits."""
    return np.format_float_positional(100 * difference, 2, fractional=False, trim="-")
