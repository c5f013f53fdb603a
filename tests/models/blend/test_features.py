"""Every feature of every signal against a slow, dense reference implementation."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import kithrec
from kithrec.models.blend.signal import Queries
from kithrec.models.blend.signals import SIGNALS, content, sequence, trend
from kithrec.models.blend.signals.collaborative import votes
from kithrec.models.user_batch import UserBatch
from tests.helpers import DEV, fit_quickly, load_demo_tables

HEAD_SIZE = 64


def compute_signed_log(values):
    mantissas, exponents = np.frexp(1 + np.abs(values))
    return np.sign(values) * (exponents + 2 * mantissas - 2)


def keep_top_k(scores, count):
    return scores * (scores >= np.sort(scores, axis=-1)[..., [-count]])


class DenseReference:
    """The demo data as dense arrays, with some repeated events and three unrated items."""

    def __init__(self):
        tables = load_demo_tables()
        ratings = tables["ratings"].filter(~pl.col("item").is_in(["f101", "f165", "f230"]))
        repeats = ratings.gather_every(7).with_columns(pl.col("time").str.replace("2024", "2020"))
        data = kithrec.Dataset.load(
            pl.concat([ratings, repeats]), links=tables["links"], items=tables["items"]
        )
        self.data, self.user = data, data.users.get_index(DEV)
        self.signals = fit_quickly(data, "blend", head=HEAD_SIZE).model._scorer.signals
        self.items, self.user_indices = np.arange(data.item_slots), np.arange(data.user_count)
        self.preferences, self.seen_mask = (
            data.tastes.to_dense(self.items),
            self.scatter_values(1) > 0,
        )
        self.user_preferences = self.preferences[self.user]
        times = self.scatter_values(data.history.times - data.history.times.min() + 1, float)[
            self.user
        ]
        self.recency_ranks = np.array([(times > timestamp).sum() for timestamp in times])
        queries = Queries.from_batch(UserBatch.from_users(data, np.array([self.user])))
        self.features = self.signals.compute_features(queries, [], self.items).features[0]

    def scatter_values(self, values, dtype=np.float32):
        rows = self.data.history.rows
        table = np.zeros((self.data.user_count, self.data.item_slots), dtype)
        table[rows.row_indices, rows.columns] = values
        return table

    def get_state(self, name):
        return next(signal.state for signal in self.signals.instances if signal.name == name)

    def compute_collaborative(self):
        state = self.get_state("collaborative")
        user = self.user
        user_preferences = self.user_preferences
        user_indices = self.user_indices
        likes = np.where(self.seen_mask & (self.preferences == 0), 0.4, self.preferences)
        damping = (2 / np.log2(2 + self.seen_mask.sum(axis=0))) ** 3 / 2
        links = self.data.links.to_dense(user_indices)
        contacts = (links + links.T) > 0
        like_scales = (self.seen_mask.sum(axis=1) + 5) ** -0.5
        link_scales = (contacts.sum(axis=1) + 3) ** -0.5
        follows, followers = links[user], links[:, user]
        cosine = (
            likes
            @ (user_preferences * damping)
            / np.sqrt((likes**2 @ damping + 0.2) * (user_preferences**2 @ damping + 0.2))
        )
        contact_weight = 1 / (3 + follows.sum() + followers.sum())
        second_degree = (
            ((follows + followers) * np.sqrt(link_scales))
            @ contacts
            * link_scales
            * np.sqrt(contact_weight)
        )
        similarities = keep_top_k(cosine * (user_indices != user), votes.SIMILAR_USER_COUNT)
        second_degree = keep_top_k(
            second_degree * (user_indices != user), votes.SECOND_DEGREE_COUNT
        )
        weights = [
            similarities,
            30 * similarities**3,
            0 * similarities,
            follows * like_scales,
            followers * like_scales,
        ]
        weights += [
            10 * second_degree * like_scales,
            (follows + followers + 5 * second_degree) * cosine,
            follows / 8,
        ]
        vote_sums = np.array(weights) @ likes
        vote_sums[votes.ITEM_NEIGHBOUR_VOTES] = user_preferences @ state[
            "item_neighbours"
        ].to_dense(self.items)
        vectors, vector, head = state["item_vectors"], state["node_vectors"][user], state["head"]
        assert len(head) == HEAD_SIZE < len(self.items)
        ease = np.zeros(len(self.items))
        weights = (state["ease"] - state["ease_zeros"][:, None]) * state["ease_steps"][:, None]
        assert not weights.diagonal().any()
        ease[head] = user_preferences[head] @ weights
        scores = np.array(
            [
                vectors @ vector,
                vectors @ (contact_weight * (follows + followers) @ state["node_vectors"]),
                ease,
            ]
        )
        is_unseen = ~self.seen_mask[user]
        best_scores = scores[:, head[is_unseen[head]]].max(axis=1, keepdims=True) + 1e-3
        statistics = [
            np.log1p(count)
            for count in (
                user_preferences.sum(),
                self.seen_mask[user].sum(),
                follows.sum(),
                followers.sum(),
            )
        ]
        statistics += [
            similarities.max(),
            1,
            np.log1p((cosine > 0).sum()),
            user_preferences**2 @ damping / (user_preferences.sum() + 1),
        ]
        lengths = np.linalg.norm(vectors, axis=1)
        return [
            *compute_signed_log(16 * vote_sums),
            *compute_signed_log(
                15 * vote_sums / vote_sums[:, is_unseen].max(axis=1, keepdims=True)
            ),
            *statistics,
            *compute_signed_log(scores * [[32], [32], [64]]),
            *compute_signed_log(15 * scores / best_scores),
            scores[0] / (lengths * np.linalg.norm(vector) + 1e-6),
            compute_signed_log(100 * lengths),
        ]

    def compute_popularity(self):
        seen_mask, liked = self.seen_mask, self.scatter_values(self.data.liked)
        links = self.data.links.to_dense(self.user_indices)

        def compute_item_means(values):
            values = np.broadcast_to(values, seen_mask.shape)
            return ((values - values[seen_mask].mean()) * seen_mask).sum(axis=0) / (
                seen_mask.sum(axis=0) + 3
            )

        return [
            np.log(liked.sum(axis=0) + 0.5),
            np.log(seen_mask.sum(axis=0) + 0.5),
            compute_item_means(liked),
            compute_item_means(self.scatter_values(self.data.history.normalised)),
            compute_item_means(np.log1p(seen_mask.sum(axis=1))[:, None]),
            compute_item_means(np.log1p(links.sum(axis=0) + links.sum(axis=1))[:, None]),
            np.log((liked / seen_mask.sum(axis=1)[:, None]).sum(axis=0) + 0.02),
            0,
        ]

    def compute_spectrum(self):
        state, roots = self.get_state("spectrum"), np.sqrt(self.seen_mask.sum(axis=0) + 1)
        vectors = state["vectors"]
        scaled = self.preferences / roots / np.sqrt(self.seen_mask.sum(axis=1) + 1)[:, None]
        assert state["values"][-4:] == pytest.approx(
            np.linalg.eigvalsh(scaled.T @ scaled)[-4:], rel=0.01
        )
        sums = [
            self.user_preferences / roots @ vectors,
            self.user_preferences @ vectors * state["values"],
        ]
        lengths = np.linalg.norm(vectors, axis=1)
        return [
            compute_signed_log(30 * vectors @ sums[0] * roots),
            compute_signed_log(30 * vectors @ sums[1]),
            *(
                vectors @ projection / (lengths * np.linalg.norm(projection) + 1e-12)
                for projection in sums
            ),
        ]

    def compute_categories(self):
        memberships = self.data.catalogue.categories.to_dense(np.arange(6))
        user_fractions = self.user_preferences @ memberships / (1 + self.user_preferences.sum())
        global_counts = (self.seen_mask.sum(axis=0) + 1) @ memberships
        return [
            compute_signed_log(15 * memberships @ user_fractions),
            compute_signed_log(
                2 * memberships @ (user_fractions / global_counts * global_counts.sum())
            ),
        ]

    def compute_own_rows(self):
        counts, seen_mask = self.scatter_values(self.data.history.counts), self.seen_mask
        user_counts, global_mean = counts[self.user], (counts > 1).sum() / seen_mask.sum()
        return [
            compute_signed_log(user_counts),
            compute_signed_log(100 * user_counts / (user_counts.sum() + 1)),
            self.user_preferences,
            seen_mask[self.user] / (1 + compute_signed_log(self.recency_ranks)),
            ((counts > 1).sum(axis=0) + 5 * global_mean) / (seen_mask.sum(axis=0) + 5),
            1 - (seen_mask[self.user].sum() + 1) / (user_counts.sum() + 1),
        ]

    def compute_content(self):
        state, size, catalogue = self.get_state("content"), len(self.items), self.data.catalogue
        graphs = state["graphs"].to_dense(self.items).reshape(2, size, size)
        for graph, (terms, width) in zip(
            graphs, (catalogue.terms["title"], catalogue.all_terms), strict=True
        ):
            terms = terms.to_dense(np.arange(width))
            assert graph[graph > 0] == pytest.approx(((terms @ terms.T) ** 4)[graph > 0], abs=1e-5)
        known = self.data.item_counts[self.items] >= content.MIN_TRAINING_ROWS
        is_new = np.isin(self.items, state["new"])
        assert is_new.sum() >= 3
        users, likes = self.get_state("collaborative")["node_vectors"], self.data.like_counts
        gram = users.T @ users
        item_users = (
            self.preferences.T
            @ users
            @ np.linalg.inv(gram + 1e-3 * gram.diagonal().mean() * np.eye(len(gram)))
        )
        user_vector = users[self.user]
        targets = np.column_stack(
            [
                self.get_state("collaborative")["item_vectors"] @ user_vector,
                item_users @ user_vector,
                np.log1p(likes),
                np.sqrt(likes / likes[known].mean()),
            ]
        )[known]
        design_matrix, global_mean = terms[known], targets.mean(axis=0)
        weights = np.linalg.solve(
            design_matrix.T @ design_matrix + content.PENALTY * np.eye(width),
            design_matrix.T @ (targets - global_mean),
        )
        predicted = ((terms @ weights + global_mean) * is_new[:, None]).T
        return [
            *compute_signed_log(30 * self.user_preferences @ graphs),
            *compute_signed_log(64 * predicted[:2]),
            *predicted[2:],
        ]

    def compute_trend(self):
        events, times = self.data.events, self.data.events.times
        ages = np.array([(times > timestamp).mean() for timestamp in times])
        item_event_mask = events.rows.columns == self.items[:, None]
        weights = self.data.scale.compute_preferences(
            self.data.scale.normalise_ratings(events.rows.values), np.ones(len(times))
        )
        logs = [
            np.log(item_event_mask @ (weights * 0.5 ** (ages / half_life)) + 0.1)
            for half_life in trend.HALF_LIVES
        ]
        first = np.log((item_event_mask * ages).max(axis=1) + 1e-3)
        last = np.log(np.where(item_event_mask, ages, 1).min(axis=1) + 1e-3)
        recency_weights = self.seen_mask[self.user] / (10 + self.recency_ranks)
        inactivity = np.log(ages[events.rows.get_row_slice(self.user)].min() + 1e-3)
        return [
            *logs,
            logs[1] - logs[3],
            logs[0] - logs[2],
            first,
            last,
            inactivity,
            *(np.average(values, weights=recency_weights) for values in (first, logs[2])),
        ]

    def compute_sequence(self):
        state, size, data = self.get_state("sequence"), len(self.items), self.data
        items, weights, _ = data.activity
        counts = np.zeros((size, size))
        for user in self.user_indices:
            span = data.events.rows.get_row_slice(user)
            path = items[span][np.argsort(data.events.times[span])][
                weights[span][np.argsort(data.events.times[span])] > 0
            ]
            for gap in range(1, 11):
                np.add.at(counts, (path[:-gap], path[gap:]), np.exp(-(gap - 1) / 3))
        np.fill_diagonal(counts, 0)
        sizes = self.seen_mask.sum(axis=0) + 3
        graphs = state["graphs"].to_dense(self.items).reshape(3, size, size)
        for graph, pairs in zip(graphs, (counts, counts.T), strict=False):
            expected = pairs / np.outer(sizes**0.5, sizes**0.25)
            assert graph[graph > 0] == pytest.approx(expected[graph > 0], abs=1e-4)
            assert (graph.argmax(axis=1) == expected.argmax(axis=1)).mean() > 0.98
        last, recent, long = (
            self.user_preferences * np.exp(-self.recency_ranks / span) * (self.recency_ranks < 20)
            for span in sequence.SPANS
        )
        forward, backward, two_step = graphs
        lanes = [
            last @ forward,
            recent @ forward,
            last @ backward,
            recent @ backward,
            long @ (forward + backward),
        ]
        lanes += [last @ two_step, recent @ two_step, long @ two_step]
        vectors = state["vectors"]
        return [
            *compute_signed_log(30 * np.array(lanes)),
            *(
                vectors @ (source_weights @ vectors) / (source_weights.sum() + 1e-6)
                for source_weights in (last, recent, long)
            ),
        ]


get_reference = cache(DenseReference)


@pytest.mark.parametrize("signal", SIGNALS, ids=lambda signal: signal.name)
def test_features_equal_their_dense_formulas(signal):
    oracle = get_reference()
    expected = getattr(oracle, "compute_" + signal.name.replace(" ", "_"))()
    for feature, values in zip(signal.features, expected, strict=True):
        actual = oracle.features[:, oracle.signals.names.index(feature.name)]
        tolerance = 0.05 if feature.name.startswith(("predicted", "log age of person")) else 2e-3
        assert actual == pytest.approx(np.broadcast_to(values, actual.shape), abs=tolerance), (
            feature.name
        )


def test_feature_names_are_unique():
    names = [feature.name for signal in SIGNALS for feature in signal.features]
    assert len(names) == len(set(names))
