"""COM's collapsed Gibbs sampler.

A token is one interaction. Its item is generated either by a topic of the group or by the user's
personal distribution.
"""

from typing import NamedTuple

from kithrec.compute.kernel import Array, inner_kernel, kernel
from kithrec.models.topic.gibbs import sample_categorical


class Chain(NamedTuple):
    groups: Array
    users: Array
    items: Array
    #: Each token's prior mass in its user's personal item distribution.
    personal_priors: Array
    topics: Array
    #: 1 if the topic generated the item, 0 if the personal distribution did.
    switches: Array
    group_topics: Array
    user_topics: Array
    item_topics: Array
    user_switches: Array
    #: Per topic: the number of tokens in row 0, and of those with switch 1 in row 1.
    topic_sizes: Array


@kernel
def run_sweep(
    chain: Chain,
    alpha: float,
    beta: float,
    eta: float,
    rho: float,
    gamma: float,
    uniforms: Array,
    cumulative: Array,
) -> None:
    """Resample each token's topic and switch jointly: the topic's marginal, then the switch."""
    user_prior, item_count = len(chain.user_topics) * beta, len(chain.item_topics) - 1
    for token in range(len(uniforms)):
        user = chain.users[token]
        _update_counts(chain, token, -1)
        personal_count = chain.user_switches[user, 0]
        topical_count = chain.user_switches[user, 1] + gamma
        # Each (user, item) pair is one token, so the personal count of this item is 0.
        personal_weight = (
            (personal_count + gamma)
            * chain.personal_priors[token]
            / (personal_count + item_count * rho)
        )
        group_counts, user_counts = chain.group_topics[chain.groups[token]], chain.user_topics[user]
        item_counts = chain.item_topics[chain.items[token]]
        topic_sizes = chain.topic_sizes[0]
        topical_sizes = chain.topic_sizes[1]
        for k in range(len(cumulative)):
            normaliser = topical_sizes[k] + item_count * eta
            switch_marginal = topical_count * (item_counts[k] + eta) + personal_weight * normaliser
            weight = (group_counts[k] + alpha) * (user_counts[k] + beta) * switch_marginal
            cumulative[k] = weight / ((topic_sizes[k] + user_prior) * normaliser)
        total = 0.0
        for k in range(len(cumulative)):
            total += cumulative[k]
            cumulative[k] = total
        topic = sample_categorical(cumulative, uniforms[token, 0])
        topical_weight = (
            topical_count * (item_counts[topic] + eta) / (topical_sizes[topic] + item_count * eta)
        )
        chain.topics[token] = topic
        chain.switches[token] = (
            uniforms[token, 1] * (topical_weight + personal_weight) < topical_weight
        )
        _update_counts(chain, token, 1)


@inner_kernel
def _update_counts(chain: Chain, token: int, delta: int) -> None:
    topic, switch, user = chain.topics[token], chain.switches[token], chain.users[token]
    chain.group_topics[chain.groups[token], topic] += delta
    chain.user_topics[user, topic] += delta
    chain.user_switches[user, switch] += delta
    chain.item_topics[chain.items[token], topic] += delta * switch
    chain.topic_sizes[0, topic] += delta
    chain.topic_sizes[1, topic] += delta * switch
