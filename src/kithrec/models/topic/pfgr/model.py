"""PFGR's scoring. The sampler runs at request time, on the histories of the group's members."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from kithrec.compute.blocks import Workers
from kithrec.compute.csr import Csr, search_sorted, sort_unique
from kithrec.compute.kernel import Array
from kithrec.models import reasons
from kithrec.models.base import Model
from kithrec.models.layout import Floats, Layout, State
from kithrec.models.request import Request
from kithrec.models.topic.gibbs import count_labels
from kithrec.models.topic.pfgr.circles import (
    Tokens,
    add_circle_counts,
    compute_circle_weights,
    find_common_interest_sets,
)
from kithrec.models.topic.pfgr.prior import choose_topic_count, fold_in_users, learn_topics
from kithrec.models.topic.pfgr.sampler import GROUP, Chain, run_sweep, set_switches
from kithrec.models.user_batch import UserBatch, UserProfile
from kithrec.options import Options


class PfgrOptions(Options):
    tuning: ClassVar = {
        "beta2": (0.01, 10.0),
        "eta1": (0.001, 10.0),
        "eta2": (0.001, 10.0),
        "rho": (0.01, 10.0),
    }

    links: bool = Field(True, description="Whether to use links; without them it is Simple_PFGR")
    prior: Literal["personal", "popularity", "flat"] = Field(
        "personal", description="Distribution of the item priors"
    )
    prior_topics: int | None = Field(
        None,
        ge=1,
        le=1000,
        description="Topics of the personal prior; if unset, 8 to 32 by data size",
    )
    topics: int = Field(10, ge=1, le=1000, description="Latent topics (K)")
    sweeps: int = Field(10, ge=1, le=10_000, description="Gibbs sweeps per group")
    kindred: int = Field(10, ge=0, description="Size of each member's common-interest set")
    alpha: float = Field(0.2, gt=0, description="Prior on the group's topics")
    beta1: float = Field(0.6, gt=0, description="Prior on each topic's members")
    beta2: float = Field(0.5, gt=0, description="Prior on a member's own items")
    rho: float = Field(0.5, gt=0, description="Prior on each topic's items")
    eta1: float = Field(0.3, gt=0, description="Prior on friends' items")
    eta2: float = Field(0.3, gt=0, description="Prior on the common-interest set's items")


class Pfgr(Model[PfgrOptions]):
    """Scores are each member's item probabilities, conditional on their group."""

    kind = "probability"
    default_strategy = "acg"
    default_exclude_seen = "all"

    @property
    def uses_links(self) -> bool:
        return self.options.links

    @property
    def _is_personal(self) -> bool:
        return self.options.prior == "personal"

    @property
    def _prior_topic_count(self) -> int:
        return self.options.prior_topics or choose_topic_count(self.data.row_count)

    def layout(self) -> Layout:
        """`prior` and each column of `prior_topics` have a mean of 1 over the known items."""
        data, prior_topic_count = self.data, self._prior_topic_count
        personal_layout = {
            "prior_topics": Floats((data.item_slots, prior_topic_count)),
            "prior_shares": Floats((data.user_count, prior_topic_count)),
        }
        return {
            "prior": Floats((data.item_slots,)),
            **(personal_layout if self._is_personal else {}),
        }

    def estimate_memory(self) -> float:
        vector_count = self.data.user_count + 2 * self.data.item_slots
        return (
            super().estimate_memory()
            + 8 * vector_count * self._prior_topic_count * self._is_personal
        )

    def learn(self, workers: Workers) -> State:
        prior = self.data.item_counts + 1.0
        if self.options.prior == "flat":
            prior = np.ones(len(prior))
        state = {"prior": prior / prior[:-1].mean()}
        if self._is_personal:
            rows, prior_topic_count = self.data.history.rows, self._prior_topic_count
            user_topics, item_topics = learn_topics(
                rows, prior, prior_topic_count, self.seed, workers
            )
            state |= {
                "prior_shares": user_topics,
                "prior_topics": item_topics / item_topics[:-1].mean(axis=0),
            }
        return state

    def propose(self, request: Request, allowed: Array, k: int) -> Array:
        """With a global prior, propose only the members' items and those of highest prior.

        Any other item's score is proportional to its prior.
        """
        if self._is_personal:
            return super().propose(request, allowed, k)
        history_items = request.members.tastes.columns
        allowed_by_prior = self._items_by_prior[allowed[self._items_by_prior]]
        top_prior_items = allowed_by_prior[: 5 * k + len(history_items)]
        return sort_unique(np.append(history_items[allowed[history_items]], top_prior_items))

    def score(self, request: Request, items: Array) -> Array:
        if not (items[1:] > items[:-1]).all():
            sorted_items, inverse = np.unique(items, return_inverse=True)
            return self.score(request, sorted_items).take(inverse, axis=1)
        options, members, item_count = self.options, request.members, len(self.data.items)
        member_count = len(members)
        tokens = _get_cached(members, "tokens", lambda: Tokens.from_history(members.tastes))
        friends = request.links if options.links else Csr.empty(member_count)
        interest_sets = _get_cached(
            members,
            f"{options.kindred} kindred",
            lambda: find_common_interest_sets(tokens, options.kindred),
        )
        switch_probabilities, topic_weights, chain = _get_cached(
            members,
            self._chain_cache_key,
            lambda: self._run_chain(request, tokens, friends, interest_sets),
        )

        # Each psi is counts plus multiples of priors. Accumulate the two terms separately.
        identity = Csr.from_arrays(
            np.arange(member_count + 1), np.arange(member_count), np.ones(member_count)
        )
        circles = (identity, options.beta2), (friends, options.eta1), (interest_sets, options.eta2)
        prior_mixtures = self._compute_prior_mixtures(members)
        count_weights = np.empty((len(circles), member_count))
        prior_weights, history_lengths = np.zeros(prior_mixtures.shape), tokens.rows.lengths
        for (circle, prior_strength), probabilities, circle_weights in zip(
            circles, switch_probabilities, count_weights, strict=False
        ):
            compute_circle_weights(
                circle,
                probabilities,
                history_lengths,
                prior_strength,
                item_count,
                prior_mixtures,
                circle_weights,
                prior_weights,
            )
        prior_weights[:, 0] += options.rho * topic_weights.sum(axis=1)
        if self._is_personal:
            scores = prior_weights.astype(np.float32) @ self._priors.take(items, axis=0).T
        else:
            scores = prior_weights.astype(np.float32) * self.state["prior"][items]

        indices, is_requested = search_sorted(items, tokens.items)
        columns = np.where(is_requested, indices, -1)
        requested_tokens = Csr(tokens.rows.starts, columns[tokens.rows.columns], tokens.rows.values)
        requested_tokens = requested_tokens.filter_entries(requested_tokens.columns >= 0)
        for (circle, _), circle_weights in zip(circles, count_weights, strict=True):
            add_circle_counts(circle, circle_weights, requested_tokens, scores)
        if chain.group_topic_sizes.any():
            group_items = sort_unique(
                chain.items[(chain.switches == GROUP) & is_requested[chain.items]]
            )
            scores[:, columns[group_items]] += topic_weights @ chain.item_topics[group_items].T
        return scores

    def explain(self, profile: UserProfile, items: Array) -> Sequence[str]:
        if self.options.prior == "flat":
            return [reasons.NO_STRONG_REASON] * len(items)
        personal_reasons: Sequence[str | None] = [None] * len(items)
        if self._is_personal:
            topics, prior = self.state["prior_topics"], self.state["prior"]
            mixture = self._compute_prior_mixtures(UserBatch.from_profiles([profile]))[0]
            personal_priors = self._priors[items] @ mixture
            # Compare items by their topic lift over the global prior.
            similarity_reasons = reasons.explain_by_similarity(
                self.data, profile, items, topics / prior[:, None] - 1
            )
            personal_reasons = [
                reason if is_preferred else None
                for reason, is_preferred in zip(
                    similarity_reasons, personal_priors > prior[items], strict=True
                )
            ]
        return [
            reason or reasons.explain_by_popularity(self.data, item) or reasons.NO_STRONG_REASON
            for reason, item in zip(personal_reasons, items, strict=True)
        ]

    def _compute_prior_mixtures(self, members: UserBatch) -> Array:
        """Return each member's item prior as mixture weights over the columns of `_priors`."""
        if not self._is_personal:
            return np.ones((len(members), 1), np.float32)
        mixtures = np.zeros((len(members), self._priors.shape[1]), np.float32)
        mixtures[:, 1:] = self.state["prior_shares"][members.indices]
        if members.fresh.any():
            rows = members.tastes.take(np.flatnonzero(members.fresh))
            mixtures[members.fresh, 1:] = fold_in_users(rows, self.state["prior_topics"])
        return mixtures

    def _run_chain(
        self, request: Request, tokens: Tokens, friends: Csr, interest_sets: Csr
    ) -> tuple[Array, Array, Chain]:
        """Run the Gibbs sampler on the group's `tokens`.

        Return the switch probabilities (switches by members), the weight of one count in each topic
        (members by topics), and the final chain.
        """
        options, rng, rows = self.options, request.create_rng(self.seed), tokens.rows
        member_count, prior_total = rows.height, options.rho * len(self.data.items)
        topics = rng.integers(options.topics, size=len(rows.columns))
        chain = Chain.from_tokens(
            rows.row_indices,
            rows.columns,
            topics,
            (member_count, len(tokens.items), options.topics),
        )
        has_categories = len(self.data.catalogue.category_names) > 0
        labels, counts = chain.topics, chain.member_topics
        if has_categories:
            categories = self.data.catalogue.rarest_categories[tokens.items]
            group_categories = sort_unique(categories)
            labels = group_categories.searchsorted(categories).astype(np.int32)[rows.columns]
            counts = count_labels(chain.members, labels, member_count, len(group_categories))
        set_switches(chain, labels, counts, friends, interest_sets)
        # Categories fix the switches. If none is `GROUP`, the topics affect no score.
        if not has_categories or chain.group_topic_sizes.any():
            priors = options.rho * self.state["prior"][tokens.items].astype(np.float64)
            scratch = np.empty((2, options.topics))
            for _ in range(options.sweeps):
                uniforms = rng.random(len(labels))
                run_sweep(
                    chain, options.alpha, options.beta1, priors, prior_total, uniforms, scratch
                )
                if not has_categories:
                    set_switches(chain, labels, counts, friends, interest_sets)
        switch_probabilities = (
            count_labels(chain.switches, chain.members, GROUP + 1, member_count) + 1
        )
        switch_probabilities /= switch_probabilities.sum(axis=0)
        topic_weights = (chain.topic_sizes + options.alpha) * (chain.member_topics + options.beta1)
        topic_weights /= chain.topic_sizes + member_count * options.beta1
        topic_weights *= (switch_probabilities[GROUP] / topic_weights.sum(axis=1))[:, None]
        return switch_probabilities, topic_weights / (chain.group_topic_sizes + prior_total), chain

    @cached_property
    def _chain_cache_key(self) -> str:
        """The cache key of the chain. It omits the options that affect only scoring."""
        sampler_options = self.options.model_dump(
            exclude={"prior", "prior_topics", "beta2", "eta1", "eta2"}
        )
        return f"chain {self.seed} {self.options.prior == 'flat'} {sampler_options}"

    @cached_property
    def _priors(self) -> Array:
        """Items by priors: the global prior, then each topic of the personal prior."""
        return np.column_stack([self.state["prior"], self.state["prior_topics"]])

    @cached_property
    def _items_by_prior(self) -> Array:
        return np.argsort(-self.state["prior"], kind="stable")


def _get_cached[T](members: UserBatch, name: str, compute: Callable[[], T]) -> T:
    """Return the value cached on `members` under `name`, calling `compute` on a miss."""
    if (key := f"PFGR's {name}") not in members.cache:
        members.cache[key] = compute()
    value: T = members.cache[key]
    return value
