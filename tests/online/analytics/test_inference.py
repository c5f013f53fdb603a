"""The error rates of the confidence sequences, and the verdicts that follow from them."""

import numpy as np
import pytest
from scipy import integrate, stats

from benchmarks.experiments import Traffic, simulate_experiments
from kithrec.online.analytics import inference
from kithrec.online.analytics.inference import compare_rates, compute_share_p_value, estimate_rate
from kithrec.online.analytics.verdict import build_verdict, check_shares, compute_differences
from kithrec.replies.stats import VariantStats


def estimate_binary_rate(unit_count, converted_count):
    """Return the estimate for units with one impression each."""
    frequencies = np.array([unit_count - converted_count, converted_count])
    return estimate_rate(np.ones(2), np.arange(2), frequencies)


def compute_verdict(**counts):
    """Return the verdict for (unit count, converted count) by variant, with equal shares."""
    total = sum(unit_count for unit_count, _ in counts.values())
    variants = {
        name: VariantStats.model_construct(
            users=unit_count,
            rate=converted_count / unit_count,
            planned_share=1 / len(counts),
            observed_share=unit_count / total,
        )
        for name, (unit_count, converted_count) in counts.items()
    }
    estimates = {name: estimate_binary_rate(*pair) for name, pair in counts.items()}
    return build_verdict(variants, compute_differences(estimates), check_shares(variants))


def test_identical_variants_rarely_have_a_winner_under_daily_looks():
    outcome = simulate_experiments(Traffic((500, 500)), 1000, seed=1)
    assert outcome.any_difference <= 0.06
    assert outcome.naive_difference > 0.5


@pytest.mark.parametrize(
    "traffic",
    [Traffic((950, 50)), Traffic((250,) * 4), Traffic((500, 500), crawler_requests=5000)],
    ids=["unequal shares", "four variants", "crawler"],
)
def test_the_error_rate_holds_for_irregular_traffic(traffic):
    assert simulate_experiments(traffic, 200, seed=2).any_difference <= 0.06


def test_a_true_lift_of_ten_percent_is_usually_found():
    outcome = simulate_experiments(Traffic((20_000, 20_000), lift=0.1), 20, seed=3)
    assert outcome.last_variant_wins >= 0.75


def test_the_variance_equals_the_jackknife_over_units():
    rng = np.random.default_rng(0)
    impressions, frequencies = rng.integers(0, 200, 30), rng.integers(1, 4, 30)
    conversions = rng.binomial(impressions, 0.1)
    estimate = estimate_rate(impressions, conversions, frequencies)
    units = np.array([conversions, impressions]).repeat(frequencies, axis=1)
    rates = [np.divide(*np.delete(units, unit, 1).sum(axis=1)) for unit in range(units.shape[1])]
    assert estimate.rate == pytest.approx(np.divide(*units.sum(axis=1)))
    assert estimate.variance == pytest.approx(((rates - estimate.rate) ** 2).sum())


@pytest.mark.parametrize(("variant_count", "pair_count"), [(2, 1), (4, 6)])
def test_the_mixture_likelihood_ratio_reaches_its_threshold_at_the_bound(variant_count, pair_count):
    first, second = estimate_binary_rate(1000, 300), estimate_binary_rate(1000, 200)
    interval = compare_rates(first, second, variant_count)
    radius = interval.upper - interval.difference
    noise = stats.norm(0, np.sqrt(first.variance + second.variance))
    prior = stats.norm(0, inference.MIXTURE_SCALE * 0.25)
    mixture, _ = integrate.quad(
        lambda shift: noise.pdf(radius - shift) * prior.pdf(shift), -0.3, 0.3
    )
    assert mixture / noise.pdf(radius) == pytest.approx(pair_count / inference.ALPHA)


def test_a_small_variant_without_conversions_loses_only_if_that_is_improbable():
    baseline = estimate_binary_rate(100_000, 1000)
    assert compare_rates(estimate_binary_rate(50, 0), baseline, 2).upper > 0
    assert compare_rates(estimate_binary_rate(50_000, 0), baseline, 2).upper < 0


def test_the_share_test_detects_lost_users_and_rarely_raises_a_false_alarm():
    rng, shares = np.random.default_rng(0), np.array([0.7, 0.2, 0.1])
    counts = rng.multinomial(500, shares, (2000, 60)).cumsum(axis=1)
    assert (compute_share_p_value(counts, shares).min(axis=1) < 0.01).mean() <= 0.01
    p_values = compute_share_p_value(counts[:, -1] * [1, 0.85, 1], shares)
    assert (p_values < inference.SHARE_ALPHA).mean() > 0.99


@pytest.mark.parametrize(
    ("counts", "kind", "winner", "phrase"),
    [
        ({"a": (5000, 500)}, "no_comparison", None, "nothing to compare"),
        ({"a": (20, 0), "b": (20, 20)}, "insufficient_data", None, "too early"),
        ({"a": (5000, 500), "b": (5000, 510)}, "undecided", None, "due to chance"),
        ({"a": (5000, 900), "b": (5000, 500)}, "winner", "a", "18.00% against 10.00%"),
        ({"a": (5000, 500), "b": (5000, 900)}, "winner", "b", "b converts better than a"),
        ({"a": (5000, 500), "b": (4000, 900)}, "share_mismatch", None, "44.4%, planned 50.0%"),
        (
            {"a": (5000, 500), "b": (5000, 900), "c": (5000, 910)},
            "undecided",
            None,
            "c converts better than a",
        ),
    ],
)
def test_the_verdict_states_only_what_the_data_support(counts, kind, winner, phrase):
    verdict = compute_verdict(**counts)
    assert (verdict.kind, verdict.winner) == (kind, winner)
    assert phrase in verdict.text
