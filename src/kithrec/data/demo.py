"""A small synthetic data set: invented users and titles, in communities of similar preference."""

from itertools import product

import numpy as np
import polars as pl

from kithrec.compute.kernel import Array

_FIRST_NAMES = (
    "Ana Ben Cleo Dev Elif Femi Gus Hana Ivo Jun Kira Leo Mina Noor Otis Pia Rui Sana Tom Uma"
)
_SURNAMES = "Abara Brandt Costa Dubois Eze Fujita Greer Haddad Ilic Jensen Kaur Lund"
_TITLE_WORDS = {
    "Sci-Fi": (
        "Orbit of|Signal from|Last Ship to|The Moons of|Return to",
        "Vesper|Kalyx|Tau Nine|Orrin|Zephra|Meridia",
    ),
    "Comedy": (
        "My Uncle's|The Accidental|Another Awful|The Borrowed|Nobody's",
        "Llama|Bake Sale|Mayor|Tuba|Picnic|Caravan",
    ),
    "Horror": (
        "The Hollow|Beneath the|Whispers in the|The Starving|Never Enter the",
        "Cellar|Marsh|Chapel|Orchard|Attic|Quarry",
    ),
    "Romance": (
        "Letters from|One Summer in|Meet Me in|A Waltz in|Slow Train to",
        "Alvora|Port Elise|Marenne|Solvay|Belcastel|Lirio",
    ),
    "Crime": (
        "The Velvet|The Midnight|The Harbour|The Crooked|The Ninth",
        "Alibi|Ledger|Informant|Verdict|Ransom|Decoy",
    ),
    "Nature": (
        "A Year with|Kingdom of|Following|The Secret Life of|Among",
        "Otters|Puffins|Lichens|Glaciers|Moths|Cuttlefish",
    ),
}
_DAY_COUNT = 365
#: The time constant of the decay in an item's popularity after its release.
_RECENCY_DAYS = 100
#: The first three users are in one community, and the fourth is in another.
DEMO_GROUP = ("Ana Abara", "Ben Abara", "Cleo Abara", "Dev Fujita")


def demo_tables(seed: int = 0) -> dict[str, pl.DataFrame]:
    """Generate the synthetic demo data.

    Args:
        seed: The seed of the random generator. The same seed gives the same tables.

    Returns:
        Polars frames under the keys `ratings`, `links`, `items` and `groups`, which are the
        parameters of `Dataset.load`.
    """
    rng = np.random.default_rng(seed)
    titles = [
        (f"{start} {end}", category)
        for category, (starts, ends) in _TITLE_WORDS.items()
        for start, end in product(starts.split("|"), ends.split("|"))
    ]
    items = pl.DataFrame(titles, ["title", "category"], orient="row").select(
        pl.format("f{}", pl.int_range(101, 101 + len(titles))).alias("item"),
        pl.all(),
        year=pl.Series(rng.integers(1995, 2025, len(titles))),
    )
    user_ids = np.array(
        [f"{first} {last}" for last, first in product(_SURNAMES.split(), _FIRST_NAMES.split())]
    )
    community_size, category_count = 2 * len(_FIRST_NAMES.split()), len(_TITLE_WORDS)
    communities = np.arange(len(user_ids)) // community_size
    preferences = rng.normal(0, 0.35, (len(user_ids), category_count))
    preferences += 2 * np.eye(category_count)[communities]
    preferences[np.arange(len(user_ids)), rng.integers(category_count, size=len(user_ids))] += 0.6
    affinities = preferences.repeat(len(titles) // category_count, axis=1)
    affinities += rng.normal(0, 0.45, len(titles))
    adjacency = _generate_links(communities, user_ids, rng)
    users, friends = np.nonzero(adjacency)
    return {
        "ratings": _generate_ratings(
            affinities, adjacency, user_ids, items["item"].to_numpy(), rng
        ),
        "links": pl.DataFrame({"user": user_ids[users], "friend": user_ids[friends]}),
        "items": items,
        "groups": pl.DataFrame({"group": "film night", "user": DEMO_GROUP}),
    }


def _generate_ratings(
    affinities: Array, adjacency: Array, user_ids: Array, items: Array, rng: np.random.Generator
) -> pl.DataFrame:
    """Return ratings in time order, sampling each item by a Gumbel draw over its utility.

    The utility adds the user's affinity, the item's recency, and whether a friend liked it.
    """
    rating_counts = rng.integers(10, 26, len(user_ids))
    event_users = rng.permutation(np.arange(len(user_ids)).repeat(rating_counts))
    days = np.sort(rng.uniform(0, _DAY_COUNT, len(event_users)))
    release_days = rng.uniform(-_DAY_COUNT, _DAY_COUNT, len(items))
    ratings, event_items = np.zeros(affinities.shape, int), []
    for user, day in zip(event_users, days, strict=True):
        recency = np.where(release_days <= day, np.exp(-abs(day - release_days) / _RECENCY_DAYS), 0)
        is_liked_by_friend = (ratings[adjacency[user]] >= 4).any(axis=0)
        utilities = 1.2 * affinities[user] + 5 * recency + 3 * is_liked_by_friend
        utilities += rng.gumbel(size=len(items))
        event_items.append(item := np.where(ratings[user] > 0, -np.inf, utilities).argmax())
        raw_rating = 2.2 + 0.9 * affinities[user, item] + rng.normal(0, 0.55)
        ratings[user, item] = np.clip(round(raw_rating), 1, 5)
    times = np.datetime64("2024-01-01T00:00:00") + (days * 86_400).astype("timedelta64[s]")
    return pl.DataFrame(
        {
            "user": user_ids[event_users],
            "item": items[event_items].tolist(),
            "rating": ratings[event_users, event_items],
            "time": times.astype(str),
        }
    )


def _generate_links(communities: Array, user_ids: Array, rng: np.random.Generator) -> Array:
    """Return a symmetric adjacency matrix that is denser within each community."""
    probabilities = np.where(communities[:, None] == communities, 0.05, 0.008)
    adjacency = np.triu(rng.random(probabilities.shape) < probabilities, 1)
    group_indices = np.flatnonzero(np.isin(user_ids, DEMO_GROUP))
    adjacency[group_indices[0], group_indices[1:]] = True
    symmetric: Array = adjacency | adjacency.T
    return symmetric
