import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import ndcg_score

from kithrec import score_lists
from kithrec.evaluation.metrics import compute_list_metrics
from kithrec.evaluation.statistics import Clusters, adjust_p_values
from tests.helpers import parse_dataset


def build_lists(owner, **lists):
    rows = [
        (name, item, rank) for name, items in lists.items() for rank, item in enumerate(items, 1)
    ]
    return pl.DataFrame(rows, [owner, "item", "rank"], orient="row")


def test_ndcg_of_a_truncated_perfect_list_is_one():
    assert (
        score_lists(build_lists("user", u="abc"), build_lists("user", u="abc").drop("rank"), [2])[
            "ndcg@2"
        ]
        == 1
    )


def test_user_without_a_list_scores_zero():
    assert (
        score_lists(build_lists("user", u="a"), build_lists("user", u="a", v="a").drop("rank"))[
            "ndcg@10"
        ]
        == 0.5
    )


def test_precision_map_and_mrr_match_hand_calculation():
    answers = build_lists("user", u="bdz", v="pqrstu").drop("rank")
    metrics = score_lists(build_lists("user", u="abcd", v="p"), answers, [4])
    assert [metrics[f"{name}@4"] for name in ("precision", "map", "mrr")] == pytest.approx(
        [(2 / 4 + 1 / 4) / 2, ((1 / 2 + 2 / 4) / 3 + 1 / 4) / 2, (1 / 2 + 1) / 2]
    )


def test_list_metrics_match_hand_calculation():
    """Items a and b have the same two users, c has a third, and z has none."""
    train = parse_dataset("u a, u b, v a, v b, w c, w d")
    metrics = compute_list_metrics(build_lists("user", u="abc", v="az", w="cdab"), train, 3)
    cosines = [1 / 3, 0, 1 / 3]
    assert metrics == pytest.approx(
        {
            "coverage@3": 1,
            "novelty@3": -np.log2(np.array([3, 3, 2, 3, 1, 2, 2, 3]) / 4).mean(),
            "variety@3": 1 - np.mean(cosines),
        }
    )


def test_group_metrics_match_hand_calculation():
    answers = pl.DataFrame({"group": "g", "user": ["u", "v"], "item": ["b", "c"]})
    metrics = score_lists(build_lists("group", g="ab"), answers, [2])
    expected = {
        "hr": 0.5,
        "arhr": 0.25,
        "zrecall": 0.5,
        "min_recall": 0,
        "jain_recall": 0.5,
        "dfh": 0.3155,
        "everyone_served": 0,
        "minmax_ndcg": 0,
    }
    assert {name: metrics[f"{name}@2"] for name in expected} == pytest.approx(expected, abs=1e-4)


@given(st.integers(0, 1000), st.integers(1, 8))
def test_ndcg_matches_scikit_learn_and_err_matches_its_formula(seed, cutoff):
    rng = np.random.default_rng(seed)
    gains, scores = 2.0 ** rng.integers(0, 4, (5, 8)) - 1, rng.random((5, 8))
    gains[:, 0] = 7
    users, items = np.nonzero(gains)
    answers = pl.DataFrame({"user": users, "item": items, "gain": gains[users, items]})
    order = np.argsort(-scores)
    lists = pl.DataFrame(
        {"user": np.arange(5).repeat(8), "item": order.ravel(), "rank": np.tile(np.arange(1, 9), 5)}
    )
    metrics = score_lists(lists, answers, [cutoff])
    assert metrics[f"ndcg@{cutoff}"] == pytest.approx(ndcg_score(gains, scores, k=cutoff))
    stop_probabilities = np.take_along_axis(gains, order, axis=1) / 8
    err = sum(
        stop_probabilities[:, index]
        * (1 - stop_probabilities[:, :index]).prod(axis=1)
        / (index + 1)
        for index in range(cutoff)
    )
    assert metrics[f"err@{cutoff}"] == pytest.approx(err.mean())


def test_independent_users_reduce_to_the_t_test():
    values = np.random.default_rng(0).normal(0.2, 1, 50)
    estimate = Clusters(pl.DataFrame({"seed": 0, "user": range(50)})).estimate(values)
    assert estimate.p_value == pytest.approx(stats.ttest_1samp(values, 0).pvalue)
    repeated = Clusters(pl.DataFrame({"seed": np.arange(3).repeat(50), "user": [*range(50)] * 3}))
    assert repeated.estimate(np.tile(values, 3)).margin == pytest.approx(estimate.margin)


def test_intervals_cover_when_groups_share_members():
    rng = np.random.default_rng(0)
    users, groups = (
        np.concatenate([rng.choice(60, 5, replace=False) for _ in range(200)]),
        np.arange(200).repeat(5),
    )
    clusters = Clusters(pl.DataFrame({"seed": 0, "group": groups, "user": users}))
    estimates = [
        clusters.estimate(rng.normal(size=60)[users] + rng.normal(size=200)[groups])
        for _ in range(500)
    ]
    assert 0.92 < np.mean([abs(estimate.mean) < estimate.margin for estimate in estimates]) < 0.98


def test_holm_adjustment():
    assert adjust_p_values(np.array([0.04, 0.01, 0.03])) == pytest.approx([0.06, 0.03, 0.06])
