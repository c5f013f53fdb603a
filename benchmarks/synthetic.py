"""Synthetic data with the shape of the largest MovieLens."""

import numpy as np
import polars as pl

USER_COUNT, ITEM_COUNT, RATING_COUNT = 225_000, 87_000, 29_000_000
GENRE_COUNT, WORD_COUNT = 20, 30_000
START_TIME, TIME_SPAN_SECONDS = 820_000_000, 880_000_000


def sample_power_law(count, shape, exponent, rng):
    weights = (np.arange(count) + 10.0) ** -exponent
    return rng.choice(count, shape, p=weights / weights.sum())


def generate_dense_tables(scale=1.0, seed=0):
    """Return timestamped ratings with long histories, and items with titles, genres and years."""
    rng = np.random.default_rng(seed)
    user_count, item_count = int(scale * USER_COUNT), int(scale**0.5 * ITEM_COUNT)
    history_lengths = 20 + rng.lognormal(4, 1.3, user_count)
    history_lengths = (
        (history_lengths * scale * RATING_COUNT / history_lengths.sum())
        .round()
        .astype(int)
        .clip(1, item_count // 4)
    )
    release_times, item_biases = rng.random(item_count) * 1.5 - 0.5, rng.normal(0, 0.4, item_count)
    weights = (np.arange(item_count) + 150.0) ** -1.7

    def generate_ratings(user_indices):
        """Each user rates in one session, and rates later items just after their release."""
        row_users = np.arange(len(user_indices)).repeat(3 * history_lengths[user_indices])
        row_items = rng.choice(item_count, len(row_users), p=weights / weights.sum())
        genre_items = np.minimum(
            row_items - row_items % GENRE_COUNT + user_indices[row_users] % GENRE_COUNT,
            item_count - 1,
        )
        row_items = np.where(rng.random(len(row_items)) < 0.3, genre_items, row_items)
        relative_times = rng.random(len(user_indices))[row_users] + rng.exponential(
            0.002, len(row_items)
        )
        relative_times = np.maximum(
            relative_times, release_times[row_items] + rng.exponential(0.01, len(row_items))
        )
        ratings = (
            3.5
            + item_biases[row_items]
            + 0.5 * (row_items == genre_items)
            + rng.normal(0, 0.9, len(row_items))
        )
        columns = {
            "user": user_indices[row_users].astype(np.int32),
            "item": row_items.astype(np.int32),
            "rating": ((2 * ratings).round().clip(1, 10) / 2).astype(np.float32),
            "time": (START_TIME + TIME_SPAN_SECONDS * relative_times).astype(np.int64),
            "length": history_lengths[user_indices][row_users],
        }
        rows = pl.DataFrame(columns).unique(["user", "item"], keep="first", maintain_order=True)
        return rows.filter(pl.int_range(pl.len()).over("user") < pl.col("length")).drop("length")

    words = sample_power_law(WORD_COUNT, (item_count, 3), 1, rng)
    return {
        "ratings": pl.concat(
            map(generate_ratings, np.array_split(np.arange(user_count), 1 + user_count // 5000))
        ),
        "items": pl.DataFrame(
            {
                "item": range(item_count),
                "title": [" ".join(f"w{word}" for word in title) for title in words],
                "category": [f"genre {item % GENRE_COUNT}" for item in range(item_count)],
                "year": (1996 + 28 * release_times).astype(int),
            }
        ),
    }


def generate_later_ratings(dataset, fraction, seed=0):
    """Return later ratings by new users, with the item distribution of `dataset`."""
    rng, count = np.random.default_rng(seed), int(fraction * len(dataset.events))
    users = dataset.user_count + np.arange(count) // 100
    items = dataset.items.ids.gather(rng.choice(dataset.events.rows.columns, count))
    times = dataset.events.times.max() + np.arange(count)
    rows = pl.DataFrame({"user": users, "item": items, "rating": 4.0, "time": times})
    return rows.unique(["user", "item"], maintain_order=True)
