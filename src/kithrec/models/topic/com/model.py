"""COM and CrowdRec: initialisation of the sampler, and scoring from its counts."""

from functools import cached_property
from typing import ClassVar

import numpy as np
from pydantic import Field

from kithrec.compute.blocks import Workers
from kithrec.compute.csr import Csr, search_sorted
from kithrec.compute.kernel import Array
from kithrec.models.base import Model
from kithrec.models.layout import Floats, Layout, State
from kithrec.models.request import Request
from kithrec.models.topic.com.sampler import Chain, run_sweep
from kithrec.models.topic.gibbs import count_labels
from kithrec.models.user_batch import UserBatch
from kithrec.options import Options

THETA_ITERATIONS = 20
FOLD_IN_ITERATIONS = 10


class ComOptions(Options):
    tuning: ClassVar = {
        "topics": (5, 100),
        "eta": (0.001, 1.0),
        "rho": (0.001, 1.0),
        "beta": (0.001, 1.0),
    }

    topics: int = Field(10, ge=1, le=1000, description="Latent topics (K)")
    sweeps: int = Field(200, ge=1, description="Gibbs sweeps")
    alpha: float | None = Field(
        None, gt=0, description="Prior on a group's topics; 50 / K if unset"
    )
    beta: float = Field(0.01, gt=0, description="Prior on each topic's members")
    eta: float = Field(0.01, gt=0, description="Prior on each topic's items")
    rho: float = Field(0.01, gt=0, description="Prior on a member's own items")
    gamma: float = Field(
        0.5, gt=0, description="Prior on the switch between topic and personal choice"
    )


class CrowdRecOptions(ComOptions):
    kappa: float = Field(0.25, ge=0, le=10, description="Weight of an item's current popularity")


class ConsensusModel[ComOptionsT: ComOptions](Model[ComOptionsT]):
    kind = "probability"
    default_strategy = "product"
    default_exclude_seen = "all"

    @property
    def uses_links(self) -> bool:
        return len(self.data.groups) == 0

    def layout(self) -> Layout:
        data, topic_count = self.data, self.options.topics
        return {
            "user_topics": Floats((data.user_count, topic_count)),
            "item_topics": Floats((data.item_slots, topic_count)),
            "own": Floats((data.row_count,)),
        }

    def estimate_memory(self) -> float:
        vector_count = 2 * self.data.user_count + self.data.item_slots
        return super().estimate_memory() + 20 * vector_count * self.options.topics

    def compute_item_priors(self, history: Csr) -> tuple[Array, Array]:
        """Return the prior of the personal item distributions, factored by item label.

        The result is a users-by-labels matrix of probabilities, and each item's label.
        """
        uniform_prior = np.full((history.height, 1), 1 / len(self.data.items), np.float32)
        return uniform_prior, np.zeros(self.data.item_slots, np.int8)

    def learn(self, workers: Workers) -> State:
        rng, options = np.random.default_rng(self.seed), self.options
        chain = self.initialise_chain(rng)
        cumulative = np.empty(options.topics)
        for _ in workers.track_range(options.sweeps, "Sampling"):
            run_sweep(chain, *self.priors, rng.random((len(chain.users), 2)), cumulative)
        normalisers = chain.topic_sizes[1] + options.eta * len(self.data.items)
        psi = (chain.item_topics + options.eta) / normalisers
        return {"user_topics": chain.user_topics, "item_topics": psi, "own": 1 - chain.switches}

    @property
    def priors(self) -> tuple[float, float, float, float, float]:
        options = self.options
        alpha = options.alpha or 50 / options.topics
        return alpha, options.beta, options.eta, options.rho, options.gamma

    def initialise_chain(self, rng: np.random.Generator) -> Chain:
        data, topic_count, rows = self.data, self.options.topics, self.data.history.rows
        users, items = rows.row_indices, rows.columns
        groups, group_count = self._assign_token_groups(users, rng)
        topics = rng.integers(topic_count, size=len(users))
        switches = rng.integers(2, size=len(users))
        is_topical = switches == 1
        user_topics = count_labels(users, topics, data.user_count, topic_count)
        item_topics = count_labels(
            items[is_topical], topics[is_topical], data.item_slots, topic_count
        )
        item_priors, labels = self.compute_item_priors(rows)
        personal_priors = self.options.rho * len(data.items) * item_priors[users, labels[items]]
        return Chain(
            groups,
            users,
            items,
            personal_priors.astype(np.float64),
            topics,
            switches,
            count_labels(groups, topics, group_count, topic_count),
            user_topics,
            item_topics,
            count_labels(users, switches, data.user_count, 2),
            np.array([user_topics.sum(axis=0), item_topics.sum(axis=0)]),
        )

    def score(self, request: Request, items: Array) -> Array:
        """Return each member's factor of the group's product, up to a constant per member."""
        alpha, beta, _, rho, gamma = self.priors
        members, psi = request.members, self.state["item_topics"]
        counts, personal_flags = self._compute_member_counts(members)
        phi = (counts + beta) / (self._topic_sizes + self.data.user_count * beta)
        theta = np.full(phi.shape[1], 1 / phi.shape[1])
        for _ in range(THETA_ITERATIONS):
            theta = (alpha + theta * (1 / (phi @ theta) @ phi)) / (len(theta) * alpha + len(phi))
        personal_counts = personal_flags.sum_rows()[:, None]
        lengths = personal_flags.lengths[:, None]
        topic_probabilities = (lengths - personal_counts + gamma) / (lengths + 2 * gamma)
        prior_mass = rho * len(self.data.items)
        count_weights = (1 - topic_probabilities) / (personal_counts + prior_mass)
        item_priors, labels = self.compute_item_priors(personal_flags)
        topic_weights = (topic_probabilities * _normalise_rows(theta * phi)).astype(np.float32)
        scores: Array = topic_weights @ psi.take(items, axis=0).T
        item_priors = (item_priors * prior_mass * count_weights).astype(np.float32)
        scores += (
            item_priors if item_priors.shape[1] == 1 else item_priors.take(labels[items], axis=1)
        )
        personal_items = personal_flags.filter_entries(personal_flags.values > 0)
        scores += personal_items.replace_values(
            count_weights[personal_items.row_indices, 0]
        ).to_dense(items)
        return scores

    def _assign_token_groups(self, users: Array, rng: np.random.Generator) -> tuple[Array, int]:
        """Assign each token to one random group of its user. Return the groups and their count.

        Copying a token into all of its user's groups would leave few tokens to the topics.
        """
        data, group_members = self.data, self.data.members
        if self.uses_links:
            linked_users = np.flatnonzero(data.links.lengths)
            group_members = data.links.union(
                Csr.from_pairs(data.user_count, linked_users, linked_users)
            )
        user_groups = group_members.transpose(data.user_count)
        group_indices = np.append(user_groups.columns, 0)
        lengths = user_groups.lengths[users]
        entries = user_groups.starts[users] + (rng.random(len(users)) * lengths).astype(int)
        groups = np.where(lengths > 0, group_indices[entries], group_members.height + users)
        used_groups, groups = np.unique(groups, return_inverse=True)
        return groups, len(used_groups)

    def _compute_member_counts(self, members: UserBatch) -> tuple[Array, Csr]:
        """Return the members' topic counts, and their histories with 1 for a personal choice."""
        counts = self.state["user_topics"][members.indices].astype(np.float64)
        rows = self.data.history.rows
        train_rows, entries = rows.take_with_entries(members.indices)
        personal_flags = self.state["own"][entries]
        if members.fresh.any():
            indices, is_in_training = search_sorted(
                train_rows.entry_keys, members.tastes.entry_keys
            )
            personal_flags = np.append(personal_flags, 0)[np.where(is_in_training, indices, -1)]
        for index in np.flatnonzero(members.fresh).tolist():
            profile = members[index]
            likelihoods = self.state["item_topics"][profile.items[profile.tastes > 0]]
            counts[index] = 0
            for _ in range(FOLD_IN_ITERATIONS):
                counts[index] = _normalise_rows(likelihoods * (counts[index] + 0.1)).sum(axis=0)
        return counts, members.tastes.replace_values(personal_flags)

    @cached_property
    def _topic_sizes(self) -> Array:
        sizes: Array = self.state["user_topics"].sum(axis=0, dtype=np.float64)
        return sizes


class Com(ConsensusModel[ComOptions]):
    """COM, trained on the known groups or, without any, on each user with their followees."""


class CrowdRec(ConsensusModel[CrowdRecOptions]):
    """COM with a per-member category prior, and recent popularity in place of funding status."""

    reconstruction = True

    def compute_item_priors(self, history: Csr) -> tuple[Array, Array]:
        uniform_prior, zero_labels = super().compute_item_priors(history)
        if len(self.data.catalogue.category_names) == 0:
            return uniform_prior, zero_labels
        labels, sizes = self.data.catalogue.rarest_categories, self._category_sizes
        category_priors = count_labels(
            history.row_indices, labels[history.columns], history.height, len(sizes)
        )
        category_priors = (
            category_priors / np.maximum(history.lengths, 1)[:, None] / sizes
        ).astype(np.float32)
        mixed_priors = (uniform_prior + category_priors) / 2
        return np.where(history.lengths[:, None] > 0, mixed_priors, uniform_prior), labels

    @cached_property
    def _category_sizes(self) -> Array:
        labels = self.data.catalogue.rarest_categories
        sizes: Array = np.maximum(np.bincount(labels[:-1], minlength=labels.max() + 1), 1)
        return sizes

    def score(self, request: Request, items: Array) -> Array:
        scores = super().score(request, items)
        scores *= self._popularity_weights[items]
        return scores

    @cached_property
    def _popularity_weights(self) -> Array:
        items, times = self.data.history.rows.columns, self.data.history.times
        if len(times):
            items = items[times >= np.nanquantile(times, 0.9)]
        recent_counts = 1 + np.bincount(items, minlength=self.data.item_slots)
        weights: Array = (recent_counts / recent_counts.max()) ** self.options.kappa
        return weights.astype(np.float32)


def _normalise_rows(weights: Array) -> Array:
    normalised: Array = weights / weights.sum(axis=1, keepdims=True)
    return normalised
