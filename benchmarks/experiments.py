"""Simulate experiments with a look every day: `python -m benchmarks.experiments`.

The traffic is synthetic. The intervals are those of `GET /v1/scenarios/NAME/stats`.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from kithrec.online.analytics.inference import compare_rates, estimate_rate

LIST_LENGTH = 10
#: Each user's conversion probability has a beta distribution with this mean and first parameter.
BASE_RATE, RATE_SHAPE = 0.03, 2
#: Each user's requests per day have a log-normal distribution with this mean.
MEAN_DAILY_REQUESTS = 0.5
#: Experiments are simulated in blocks of about this many users, to bound the memory.
BLOCK_USER_COUNT = 500_000


@dataclass(frozen=True)
class Traffic:
    #: The number of users that each variant could receive. Some never make a request.
    user_counts: tuple[int, ...]
    #: The relative increase in the last variant's conversion probability.
    lift: float = 0.0
    day_count: int = 28
    #: The standard deviation of log activity. At 1.5, 10% of the users make 59% of the requests.
    activity_sigma: float = 1.5
    #: The daily requests of one user of the first variant who never converts.
    crawler_requests: int = 0


@dataclass(frozen=True)
class Outcome:
    """Fractions of the experiments in which something happened on any day."""

    any_difference: float
    last_variant_wins: float
    #: A fixed-horizon z-test on independent impressions found a difference in the first pair.
    naive_difference: float


def simulate_experiments(traffic: Traffic, experiment_count: int, seed: int) -> Outcome:
    rng = np.random.default_rng(seed)
    block_size = max(1, BLOCK_USER_COUNT // sum(traffic.user_counts))
    blocks = [
        _simulate_block(traffic, min(block_size, experiment_count - start), rng)
        for start in range(0, experiment_count, block_size)
    ]
    return Outcome(*np.hstack(blocks).mean(axis=1).tolist())


def _simulate_block(traffic: Traffic, experiment_count: int, rng: np.random.Generator):
    variant_count, sigma = len(traffic.user_counts), traffic.activity_sigma
    variants = [slice(*bounds) for bounds in _list_bounds(traffic.user_counts)]
    shape = experiment_count, sum(traffic.user_counts)
    activities = MEAN_DAILY_REQUESTS * rng.lognormal(-(sigma**2) / 2, sigma, shape)
    probabilities = rng.beta(RATE_SHAPE, RATE_SHAPE * (1 / BASE_RATE - 1), shape)
    probabilities[:, variants[-1]] *= 1 + traffic.lift
    if traffic.crawler_requests:
        activities[:, 0], probabilities[:, 0] = traffic.crawler_requests, 0
    impressions, conversions = np.zeros((2, *shape))
    has_occurred = np.zeros((3, experiment_count), bool)
    for _ in range(traffic.day_count):
        new_impressions = LIST_LENGTH * rng.poisson(activities)
        impressions += new_impressions
        conversions += rng.binomial(new_impressions, probabilities)
        estimates = [estimate_rate(impressions[:, part], conversions[:, part]) for part in variants]
        last_variant_wins = np.ones(experiment_count, bool)
        for first, second in combinations(range(variant_count), 2):
            interval = compare_rates(estimates[second], estimates[first], variant_count)
            has_occurred[0] |= (interval.lower > 0) | (interval.upper < 0)
            if second == variant_count - 1:
                last_variant_wins &= interval.lower > 0
        has_occurred[1] |= last_variant_wins
        naive_variance = sum(
            estimate.rate * (1 - estimate.rate) / impressions[:, part].sum(axis=1).clip(1)
            for estimate, part in zip(estimates[:2], variants[:2], strict=True)
        )
        has_occurred[2] |= (estimates[1].rate - estimates[0].rate) ** 2 > 1.96**2 * naive_variance
    return has_occurred


def _list_bounds(counts: tuple[int, ...]) -> list[tuple[int, int]]:
    return [(sum(counts[:index]), sum(counts[: index + 1])) for index in range(len(counts))]


CASES = {
    "Two variants of 1,000 users": Traffic((1000, 1000)),
    "Two variants of 200 users, for 365 days": Traffic((200, 200), day_count=365),
    "Activity with sigma 2.5": Traffic((1000, 1000), activity_sigma=2.5),
    "1,900 users against 100": Traffic((1900, 100)),
    "Four variants of 500 users": Traffic((500,) * 4),
    "A crawler in one variant": Traffic((1000, 1000), crawler_requests=5000),
    **{
        f"A 10% lift, {count:,} users per variant": Traffic((count, count), lift=0.1)
        for count in (2000, 5000, 10_000, 20_000)
    },
}


def main() -> None:
    print("| Case | Any difference | The last variant wins | Naive test |\n|---|---|---|---|")
    for name, traffic in CASES.items():
        outcome = simulate_experiments(traffic, 200 if traffic.lift else 1000, seed=0)
        cells = " | ".join(f"{fraction:.1%}" for fraction in vars(outcome).values())
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
