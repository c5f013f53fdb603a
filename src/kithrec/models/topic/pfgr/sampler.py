"""MFPG's four-way switch and its collapsed Gibbs sampler. A token is a (member, item) pair."""

from typing import NamedTuple

import numpy as np

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array, inlined_kernel, inner_kernel, kernel
from kithrec.models.topic.gibbs import count_labels, sample_categorical

PERSONAL, FRIENDS, COMMON_INTEREST, GROUP = range(4)


class Chain(NamedTuple):
    """The sampler's state: the tokens, their topics and switches, and the derived counts."""

    members: Array
    #: Indices into the group's distinct items.
    items: Array
    topics: Array
    switches: Array
    member_topics: Array
    topic_sizes: Array
    #: These two count only the tokens whose switch is `GROUP`.
    item_topics: Array
    group_topic_sizes: Array

    @staticmethod
    def from_tokens(
        members: Array, items: Array, topics: Array, shape: tuple[int, int, int]
    ) -> Chain:
        """`shape` is (members, items, topics). Every switch is initialised to `PERSONAL`."""
        member_count, item_count, topic_count = shape
        member_topics = count_labels(members, topics, member_count, topic_count)
        return Chain(
            members.astype(np.int32),
            items.astype(np.int32),
            topics.astype(np.int32),
            np.full(len(members), PERSONAL, np.int32),
            member_topics,
            member_topics.sum(axis=0),
            np.zeros((item_count, topic_count)),
            np.zeros(topic_count),
        )


@kernel
def set_switches(
    chain: Chain, labels: Array, counts: Array, friends: Csr, interest_sets: Csr
) -> None:
    """Set each token's switch to the first circle that has its label in another token.

    The order is the member, `friends`, then `interest_sets`; otherwise the switch is `GROUP`.
    `counts` is members by labels.
    """
    for token in range(len(labels)):
        member, label = chain.members[token], labels[token]
        if counts[member, label] > 1:
            switch = PERSONAL
        elif _has_label_in_circle(friends, member, label, counts):
            switch = FRIENDS
        elif _has_label_in_circle(interest_sets, member, label, counts):
            switch = COMMON_INTEREST
        else:
            switch = GROUP
        delta = (switch == GROUP) - (chain.switches[token] == GROUP)
        chain.item_topics[chain.items[token], chain.topics[token]] += delta
        chain.group_topic_sizes[chain.topics[token]] += delta
        chain.switches[token] = switch


@inner_kernel
def _has_label_in_circle(circle: Csr, member: int, label: int, counts: Array) -> bool:
    for entry in range(circle.starts[member], circle.starts[member + 1]):
        if counts[circle.columns[entry], label] > 0:
            return True
    return False


@kernel
def run_sweep(
    chain: Chain,
    alpha: float,
    beta1: float,
    item_priors: Array,
    prior_total: float,
    uniforms: Array,
    scratch: Array,
) -> None:
    """Resample every topic by equation 4, or by equation 6 where the switch is `GROUP`."""
    member_prior, topic_sizes = len(chain.member_topics) * beta1, chain.topic_sizes
    # The factor that depends only on the topic. One token changes it for at most two topics.
    topic_factors, cumulative = scratch[0], scratch[1]
    for topic in range(len(topic_factors)):
        topic_factors[topic] = (topic_sizes[topic] + alpha) / (topic_sizes[topic] + member_prior)
    for token in range(len(uniforms)):
        member_counts, item = chain.member_topics[chain.members[token]], chain.items[token]
        topic = chain.topics[token]
        _update_counts(chain, token, -1)
        topic_factors[topic] = (topic_sizes[topic] + alpha) / (topic_sizes[topic] + member_prior)
        total, is_group_token = 0.0, chain.switches[token] == GROUP
        for new_topic in range(len(topic_factors)):
            weight = topic_factors[new_topic] * (member_counts[new_topic] + beta1)
            if is_group_token:
                weight *= chain.item_topics[item, new_topic] + item_priors[item]
                weight /= chain.group_topic_sizes[new_topic] + prior_total
            total += weight
            cumulative[new_topic] = total
        chain.topics[token] = topic = sample_categorical(cumulative, uniforms[token])
        _update_counts(chain, token, 1)
        topic_factors[topic] = (topic_sizes[topic] + alpha) / (topic_sizes[topic] + member_prior)


@inlined_kernel
def _update_counts(chain: Chain, token: int, delta: int) -> None:
    topic = chain.topics[token]
    chain.member_topics[chain.members[token], topic] += delta
    chain.topic_sizes[topic] += delta
    if chain.switches[token] == GROUP:
        chain.item_topics[chain.items[token], topic] += delta
        chain.group_topic_sizes[topic] += delta
