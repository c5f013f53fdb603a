"""The topic models' samplers and scores against their exact distributions."""

from collections import Counter
from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy.special import gammaln

import kithrec
from kithrec.compute.csr import Csr
from kithrec.compute.kernel import to_readonly
from kithrec.models import MODELS
from kithrec.models.request import Request
from kithrec.models.topic.com import sampler as com
from kithrec.models.topic.gibbs import count_labels
from kithrec.models.topic.pfgr import sampler
from kithrec.models.topic.pfgr.circles import Tokens, find_common_interest_sets
from kithrec.models.topic.pfgr.prior import add_expected_counts
from kithrec.models.user_batch import UserBatch
from tests.helpers import (
    ANA,
    DEV,
    fit_demo_model,
    fit_quickly,
    generate_rating_matrix,
    get_categories,
    get_item_ids,
    load_demo_dataset,
    load_demo_tables,
    parse_dataset,
    to_csr,
)


def compute_log_polya(counts, priors):
    """Return the log marginal likelihood of the rows of `counts` under Dirichlet `priors`."""
    priors = np.broadcast_to(priors, counts.shape)
    totals = priors.sum(axis=1)
    return (gammaln(counts + priors) - gammaln(priors)).sum() + (
        gammaln(totals) - gammaln(totals + counts.sum(axis=1))
    ).sum()


def measure_total_variation(run_step, compute_log_joint, states, sweeps=40_000):
    """Return the total variation distance between the chain's visits and the exact posterior."""
    posterior = np.exp([compute_log_joint(np.array(state)) for state in states])
    visits = Counter(run_step() for _ in range(sweeps))
    return (
        np.abs(posterior / posterior.sum() - [visits[state] / sweeps for state in states]).sum() / 2
    )


def test_pfgr_sampler_reaches_the_enumerated_posterior():
    members = np.array([0, 0, 1, 1, 1])
    tokens = np.array([0, 1, 0, 1, 2])
    rng = np.random.default_rng(0)
    chain = sampler.Chain.from_tokens(members, tokens, np.zeros(5, int), (2, 3, 2))
    is_group_token = np.array([1, 0, 1, 0, 1]) > 0
    labels = np.array([0, 1, 0, 1, 0], np.int32)
    sampler.set_switches(chain, labels, np.array([[1.0, 2], [1, 2]]), Csr.empty(2), Csr.empty(2))
    assert ((chain.switches == sampler.GROUP) == is_group_token).all()
    priors = np.array([0.2, 0.5, 0.8])

    def run_step():
        sampler.run_sweep(chain, 0.9, 0.6, priors, priors.sum(), rng.random(5), np.empty((2, 2)))
        return tuple(chain.topics)

    def compute_log_joint(topics):
        item_counts = count_labels(topics[is_group_token], tokens[is_group_token], 2, 3)
        sizes = np.bincount(topics, minlength=2)[None]
        return (
            compute_log_polya(sizes, 0.9)
            + compute_log_polya(count_labels(topics, members, 2, 2), 0.6)
            + compute_log_polya(item_counts, priors)
        )

    assert (
        measure_total_variation(run_step, compute_log_joint, list(product(range(2), repeat=5)))
        < 0.025
    )


def test_com_sampler_reaches_the_enumerated_posterior():
    model = MODELS["com"](topics=2, alpha=0.7, beta=0.4, eta=0.3, rho=0.6, gamma=0.5)
    model, rng = model.bind_data(parse_dataset("u a, u b, v a", "u v"), 0), np.random.default_rng(0)
    chain = model.initialise_chain(rng)

    def run_step():
        com.run_sweep(chain, *model.priors, rng.random((3, 2)), np.empty(2))
        return (*chain.topics, *chain.switches)

    def compute_log_joint(state):
        topics, is_topical = state[:3], state[3:] == 1
        factors = (
            (chain.groups, topics, 0.7),
            (topics, chain.users, 0.4),
            (chain.users, state[3:], 0.5),
            (topics[is_topical], chain.items[is_topical], 0.3),
            (chain.users[~is_topical], chain.items[~is_topical], 0.6),
        )
        return sum(
            compute_log_polya(count_labels(rows, columns, 2, 2), prior)
            for rows, columns, prior in factors
        )

    assert (
        measure_total_variation(run_step, compute_log_joint, list(product(range(2), repeat=6)))
        < 0.03
    )


def test_switch_is_the_first_circle_with_the_label():
    members, labels = np.array([0, 0, 0, 0, 0, 1, 2]), np.array([0, 0, 1, 2, 3, 1, 2], np.int32)
    chain = sampler.Chain.from_tokens(members, np.arange(7), np.zeros(7, int), (3, 7, 1))
    friends, interest_sets = (
        Csr.from_pairs(3, np.array([0]), np.array([other])) for other in (1, 2)
    )
    sampler.set_switches(chain, labels, count_labels(members, labels, 3, 4), friends, interest_sets)
    assert chain.switches.tolist() == [0, 0, 1, 2, 3, 3, 3]
    assert chain.group_topic_sizes.tolist() == [3]


def test_common_interest_sets_hold_the_most_similar_members():
    histories = np.array([[1, 1, 0, 0], [1, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1.0]])
    interest_sets = find_common_interest_sets(Tokens.from_history(to_csr(histories)), 1)
    assert [interest_sets.get_row_columns(member).tolist() for member in range(4)] == [
        [1],
        [0],
        [0],
        [],
    ]


@pytest.mark.parametrize(
    "options", [{}, {"prior": "popularity"}, {"prior": "flat"}, {"links": False}]
)
def test_pfgr_scores_are_distributions(options):
    data = load_demo_dataset()
    request = Request.from_members(data, UserBatch.from_users(data, np.array([-1, 0, 12, 24, 100])))
    scores = fit_quickly(data, "pfgr", **options).model.score(request, np.arange(len(data.items)))
    assert scores.sum(axis=1) == pytest.approx(1, abs=1e-5)


def test_pfgr_matches_hand_computed_scores():
    """u follows v, and their histories are disjoint. With one topic, the switches are fixed."""
    item_table = pl.DataFrame({"item": ["a", "b", "c"], "category": ["x", "x", "y"]})
    data = parse_dataset("u a, v b", "u v", items=item_table)
    model = kithrec.fit(data, "pfgr", prior="flat", topics=1).model
    personal, friends, common_interest, topic = np.array(
        [[1.5, 0.5, 0.5], [0.3, 1.3, 0.3], [1, 1, 1], [0.5, 1.5, 0.5]]
    )
    expected = (personal / 2.5 + 2 * friends / 1.9 + common_interest / 3 + topic / 2.5) / 5
    assert model.score(
        Request.from_members(data, UserBatch.from_users(data, np.arange(2))), np.arange(3)
    )[0] == pytest.approx(expected)


def test_expected_counts_equal_their_formula():
    rng, interactions = np.random.default_rng(0), generate_rating_matrix(0, 5, 8) > 0
    user_topics, item_topics = rng.random((5, 3), np.float32), rng.random((8, 3), np.float32)
    user_counts, item_counts = np.zeros_like(user_topics), np.zeros_like(item_topics)
    add_expected_counts(
        to_csr(interactions),
        to_readonly(user_topics),
        to_readonly(item_topics),
        user_counts,
        item_counts,
    )
    responsibilities = (
        user_topics[:, None]
        * item_topics
        * (interactions / (user_topics @ item_topics.T))[..., None]
    )
    assert user_counts == pytest.approx(responsibilities.sum(axis=1), rel=1e-5)
    assert item_counts == pytest.approx(responsibilities.sum(axis=0), rel=1e-5)


def test_pfgr_personalises_categories():
    def to_guest(user):
        return kithrec.Guest(likes=get_item_ids(load_demo_tables()["ratings"].filter(user=user)))

    for users in ((ANA, DEV), (to_guest(ANA), to_guest(DEV))):
        ana, dev = (
            Counter(get_categories(fit_demo_model("pfgr").recommend(user))) for user in users
        )
        assert ana["Sci-Fi"] > dev["Sci-Fi"]
        assert dev["Horror"] > ana["Horror"]


@pytest.mark.parametrize("name", ["pfgr", "com", "crowdrec"])
def test_item_seen_by_one_member_is_recommended_to_the_group(name):
    model = fit_quickly(parse_dataset("u a, u b, v a, v c, w d"), name)
    assert sorted(get_item_ids(model.recommend_group(["u", "v"]))) == ["b", "c", "d"]


def test_pfgr_request_cache_does_not_leak_between_options():
    def build_request():
        return Request.from_members(
            load_demo_dataset(),
            UserBatch.from_users(load_demo_dataset(), np.array([0, 12, 24, 100])),
        )

    shared_request, all_items = build_request(), np.arange(load_demo_dataset().item_slots)
    for options in ({}, {"links": False}, {"prior": "flat"}, {"alpha": 9}, {"kindred": 0}):
        model = fit_quickly(load_demo_dataset(), "pfgr", **options).model
        assert np.array_equal(
            model.score(shared_request, all_items), model.score(build_request(), all_items)
        )


def test_simple_pfgr_ignores_links():
    simple, unlinked = (
        fit_quickly(load_demo_dataset(), "pfgr", links=False),
        fit_quickly(load_demo_dataset().drop_links(), "pfgr"),
    )
    members = list(load_demo_dataset().users)[:9]
    assert simple.recommend_group(members).equals(unlinked.recommend_group(members))


def test_pfgr_serves_a_group_of_1500():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"user": np.arange(1500).repeat(6), "item": rng.zipf(1.3, 9000) % 4000})
    model = kithrec.fit(kithrec.Dataset.load(rows), "pfgr")
    assert model.recommend_group(range(1500), exclude_seen="all")["item"].n_unique() == 10


def test_com_separates_disjoint_communities():
    rng = np.random.default_rng(0)
    rows = [
        f"{community}{user} {community}{item}"
        for community in "xy"
        for user in range(20)
        for item in rng.permutation(20)[:8]
    ]
    links = [
        f"{community}{user} {community}{(user + 1) % 20}"
        for community in "xy"
        for user in range(20)
    ]
    model = kithrec.fit(parse_dataset(",".join(rows), ",".join(links)), "com", topics=2, alpha=1)
    assert {item[0] for item in get_item_ids(model.recommend_group(["y1", "y2"], 3))} == {"y"}


def test_crowdrec_reduces_to_com():
    tables = load_demo_tables() | {
        "items": load_demo_tables()["items"].with_columns(category=pl.lit("one"))
    }
    model = fit_quickly(kithrec.Dataset.load(**tables), "crowdrec", kappa=0)
    assert get_item_ids(model.recommend_group([ANA, DEV])) == get_item_ids(
        fit_demo_model("com").recommend_group([ANA, DEV])
    )
