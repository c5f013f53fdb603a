"""Each strategy against its formula, a reference implementation or a hand-computed example."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kithrec.compute.kernel import to_readonly
from kithrec.compute.topk import compute_ranks
from kithrec.models.request import Request
from kithrec.models.user_batch import UserBatch
from kithrec.strategies import STRATEGIES
from kithrec.strategies.coverage import mark_envy_free, mark_proportional
from kithrec.strategies.fair import compute_satisfaction
from kithrec.strategies.games import find_coalitions, nominate_items
from kithrec.strategies.normalisation import normalise_scores
from tests.helpers import parse_dataset, to_csr

OPPOSED_SCORES = [[1, 0.9, 0], [0, 0, 0.8]]
score_matrices = st.integers(0, 10_000).map(
    lambda seed: np.random.default_rng(seed).random((4, 7), np.float32) ** 2 + 1e-4
)


def build_request(data):
    return Request.from_members(data, UserBatch.from_users(data, np.arange(data.user_count)))


def run_strategy(name, scores, n, request=None, **options):
    scores = to_readonly(np.array(scores), np.float32)
    request = request or build_request(
        parse_dataset(",".join(f"u{member} a" for member in range(len(scores))))
    )
    columns, selected_scores = STRATEGIES[name](**options).select(
        scores, np.zeros(scores.shape, bool), request, n
    )
    return columns.tolist(), selected_scores.tolist()


def select_greedily(objective, item_count, n):
    selected = []
    for _ in range(n):
        selected.append(
            max(
                (item for item in range(item_count) if item not in selected),
                key=lambda item: objective(selected, item),
            )
        )
    return selected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("average", [0, 1]),
        ("sp-greedy", [0, 2]),
        ("ef-greedy", [0, 2]),
        ("greedy-lm", [2, 0]),
        ("greedy-var", [2, 0]),
        ("gfar", [0, 2]),
        ("ep-fuzzda", [0, 2]),
        ("usrg", [0, 2]),
    ],
)
def test_selection_for_two_members_with_opposed_scores(name, expected):
    assert run_strategy(name, OPPOSED_SCORES, 2)[0] == expected


def test_itemwise_strategies_match_hand_computed_values():
    scores = [[1, 0.4], [0.2, 0.5]]
    assert [run_strategy(name, scores, 1)[0] for name in ("average", "least-misery")] == [[0], [1]]
    assert run_strategy("product", [[0.9, 0.4], [0.1, 0.4]], 2) == (
        [1, 0],
        pytest.approx([0.4, 0.3]),
    )
    assert run_strategy("borda", [[0.5, 0.5, 0], [0, 1, 0.5]], 3) == ([1, 0, 2], [3.5, 1.5, 1])
    assert run_strategy("ep-fuzzda", OPPOSED_SCORES, 2)[1] == pytest.approx([0.5, 0.8])


@given(score_matrices)
def test_borda_is_invariant_to_monotone_transforms(scores):
    assert (
        run_strategy("borda", scores, 7)[1]
        == run_strategy("borda", scores ** np.array([[1], [2], [0.5], [3]]), 7)[1]
    )


def test_acg_matches_hand_computed_ranks():
    """Activeness: u (3/4 + 2/3) / 2 = 17/24, v (2/4) / 2 = 6/24, w (1/4 + 1/3) / 2 = 7/24.

    Only u is active, and ranks the items 1, 2, 3. The ranks of v are 3, 1, 2 and those of w are 3,
    2, 1, so the inactive coalition ranks them 3, 1, 2, with the tie going to the lower index. The
    coalition weights are 17 and 6.
    """
    request = build_request(parse_dataset("u a, u b, u c, v c, v d, w a", "u v, u w, w u"))
    assert request.compute_activeness() * 24 == pytest.approx([17, 6, 7])
    columns, selected_scores = run_strategy(
        "acg", [[0.5, 0.3, 0.2], [0.1, 0.6, 0.3], [0.2, 0.35, 0.45]], 3, request
    )
    assert columns == [0, 1, 2]
    assert [23 / score for score in selected_scores] == pytest.approx([17 + 18, 34 + 6, 51 + 12])


@given(score_matrices, st.integers(0, 100))
def test_acg_equals_its_formula_when_members_abstain(scores, seed):
    seen = np.random.default_rng(seed).random(scores.shape) < 0.3
    seen[seed % 4] = False
    request = build_request(parse_dataset("t a, t b, t c, u a, u b, v c, w a", "t u, t w, w t"))
    activeness = request.compute_activeness()
    active, inactive = np.split(np.argsort(-activeness, kind="stable"), [2])
    pool = np.argsort(-np.ma.log(np.ma.array(scores, mask=seen)).mean(axis=0))
    pool_scores = np.ma.array(scores, mask=seen, dtype=float)[:, pool]

    def compute_scaled_ranks(row):
        return np.ma.array(
            compute_ranks(row.filled(-np.inf).astype(np.float32)) * 8 / (row.count() + 1),
            mask=row.mask,
        )

    active_ranks = compute_scaled_ranks(
        (np.exp(activeness[active])[:, None] * pool_scores[active]).mean(axis=0)
    )
    inactive_ranks = compute_scaled_ranks(
        -np.ma.stack([compute_scaled_ranks(row) for row in pool_scores[inactive]]).mean(axis=0)
    )
    weights = activeness[active].min(), activeness[inactive].min()
    expected = np.ma.average(np.ma.stack([active_ranks, inactive_ranks]), axis=0, weights=weights)
    columns, selected_scores = STRATEGIES["acg"](active_share=0.5).select(scores, seen, request, 7)
    assert 1 / selected_scores == pytest.approx(np.sort(expected.filled()))
    assert 1 / selected_scores == pytest.approx(expected.filled()[np.argsort(pool)][columns])


@pytest.mark.parametrize("name", list(STRATEGIES))
def test_select_each_equals_select_for_each_length(name):
    rng = np.random.default_rng(0)
    scores, seen = (
        to_readonly(rng.random((5, 60), np.float32) ** 3),
        to_readonly(np.zeros((5, 60), bool)),
    )
    request = build_request(parse_dataset("s a, t a, t b, u c, v c, w a", "t u, t w, w t"))
    strategy, lengths = STRATEGIES[name](), [2, 9, 5]
    assert [
        selection.columns.tolist()
        for selection in strategy.select_each(scores, seen, request, lengths)
    ] == [strategy.select(scores, seen, request, n).columns.tolist() for n in lengths]


def test_coverage_with_m_2_covers_one_member_before_the_next():
    """Each member accepts two disjoint items. The top two by mean score give each only one."""
    scores = [[1, 0.7, 0, 0, 0], [0, 0, 0.9, 0.8, 0]]
    assert run_strategy("average", scores, 2)[0] == [0, 2]
    assert run_strategy("sp-greedy", scores, 4, m=2) == ([0, 1, 2, 3], [0.5, 1, 0.5, 1])


@given(st.integers(0, 10_000), st.sampled_from([0.1, 0.3, 0.6]))
def test_acceptable_items_with_ties_and_abstentions(seed, fraction):
    rng = np.random.default_rng(seed)
    seen = rng.random((6, 10)) < 0.3
    scores = (rng.integers(3, size=seen.shape) / 2 * ~seen).astype(np.float32)
    is_top_item = compute_ranks(np.where(seen, -1, scores)) <= round(10 * fraction)
    assert (mark_proportional(scores, seen, fraction) == is_top_item & ~seen).all()
    higher_counts = (scores[None] > scores[:, None]).sum(axis=1)
    assert (
        mark_envy_free(scores, seen, fraction) == (higher_counts < np.ceil(6 * fraction)) & ~seen
    ).all()


@given(st.integers(0, 10_000))
def test_coalitions_equal_reference_agglomeration(seed):
    scores = np.random.default_rng(seed).random((9, 12), np.float32)
    correlations = np.corrcoef(scores)
    correlations -= correlations[np.triu_indices(9, 1)].mean()
    expected = [[member] for member in range(9)]
    while len(expected) > 1:
        gain, first, second = max(
            (correlations[np.ix_(a, b)].sum(), a, b) for a, b in combinations(expected, 2)
        )
        if gain < 0:
            break
        expected = [coalition for coalition in expected if coalition not in (first, second)] + [
            sorted(first + second)
        ]
    assert find_coalitions(scores, np.zeros(scores.shape, bool)) == sorted(expected)


@given(score_matrices)
def test_fair_is_greedy_and_within_the_submodular_bound(scores):
    def compute_objective(columns):
        return compute_satisfaction(
            (scores / scores.max(axis=1, keepdims=True))[:, list(columns)]
        ).mean()

    columns, gains = run_strategy("fair", scores, 3)
    assert columns == select_greedily(
        lambda selected, item: compute_objective([*selected, item]), 7, 3
    )
    assert sum(gains) == pytest.approx(compute_objective(columns), rel=1e-5)
    assert compute_objective(columns) >= (1 - 1 / np.e) * max(
        map(compute_objective, combinations(range(7), 3))
    )
    assert run_strategy("fair", scores * [[1], [1e-6], [1], [1]], 3)[0] == columns


def test_fair_reduces_weights_by_earlier_satisfaction():
    request = replace(
        build_request(parse_dataset("u a, v a")), earlier_scores=np.array([[1.0], [0]])
    )
    assert [
        run_strategy("fair", [[1, 0.1], [0.05, 1]], 1, variant)[0]
        for variant in (request, replace(request, earlier_scores=np.array([[0], [1.0]])))
    ] == [[1], [0]]


@given(score_matrices)
@pytest.mark.parametrize(
    ("name", "mark_acceptable"), [("sp-greedy", mark_proportional), ("ef-greedy", mark_envy_free)]
)
def test_coverage_is_within_the_submodular_bound(name, mark_acceptable, scores):
    mask = mark_acceptable(scores, np.zeros(scores.shape, bool), 0.25)
    expected_mask = (
        compute_ranks(scores) <= 2 if name == "sp-greedy" else scores == scores.max(axis=0)
    )
    assert (mask == expected_mask).all()
    columns, gains = run_strategy(name, scores, 2, delta=0.25)
    assert sum(gains) == mask[:, columns].any(axis=1).sum()
    assert sum(gains) >= (1 - 1 / np.e) * max(
        mask[:, pair].any(axis=1).sum() for pair in combinations(range(7), 2)
    )


@given(score_matrices)
def test_greedy_kernels_equal_their_formulas(scores):
    scores_float64 = scores.astype(float)

    def compute_utilities(columns):
        return scores_float64[:, columns].sum(axis=1) / np.sort(scores_float64)[:, -3:].sum(axis=1)

    def compute_capped_gain(selected, item):
        utilities = scores_float64[:, selected].sum(axis=1)
        return np.minimum(
            scores_float64[:, item],
            ((utilities.sum() + scores_float64[:, item].sum()) / 4 - utilities).clip(0),
        ).sum()

    def compute_gfar_objective(selected, item):
        probabilities = (3 - compute_ranks(scores)).clip(0) / 3
        return round(
            (1 - (1 - probabilities[:, [*selected, item]]).prod(axis=1)).sum(), 9
        ), scores_float64[:, item].sum()

    formulas = {
        "greedy-lm": lambda selected, item: (
            compute_utilities([*selected, item]).mean() + compute_utilities([*selected, item]).min()
        ),
        "greedy-var": lambda selected, item: (
            0.8 * compute_utilities([*selected, item]).mean()
            - 0.2 * compute_utilities([*selected, item]).var()
        ),
        "ep-fuzzda": compute_capped_gain,
        "gfar": compute_gfar_objective,
    }
    for name, formula in formulas.items():
        assert run_strategy(name, scores, 3)[0] == select_greedily(formula, 7, 3), name


@given(score_matrices)
def test_usrg_nominations_are_an_equilibrium(scores):
    choices = nominate_items(
        scores, np.zeros(scores.shape, bool), scores.mean(axis=0), np.zeros(7, bool)
    ).tolist()
    for member, row in enumerate(scores.astype(float)):
        other_choices = set(choices[:member] + choices[member + 1 :])
        assert all(
            row[list(other_choices | {item})].sum() <= row[choices].sum() + 1e-9
            for item in range(7)
        )


def test_coagr_allocates_items_by_coalition_size():
    row = np.array([1, 0.8, 0.6, 0.4, 0.2, 0])
    scores = np.array([row] * 4 + [1 - row] * 2)
    assert sorted(map(sorted, find_coalitions(scores, np.zeros(scores.shape, bool)))) == [
        [0, 1, 2, 3],
        [4, 5],
    ]
    assert run_strategy("coagr", scores, 3)[0] == [0, 1, 5]


@given(score_matrices)
def test_nigr_reaches_an_equilibrium_without_lowering_the_potential(scores):
    friends = np.array([[0, 1, 1, 0], [1, 0, 1, 0], [1, 1, 0, 1], [0, 0, 1, 0.0]])
    choices = STRATEGIES["nigr"]().find_equilibrium(scores, to_csr(friends))
    degrees = friends.sum(axis=1)
    payoffs = scores + friends @ (choices[:, None] == np.arange(7)) / degrees[:, None]

    def compute_potential(selected):
        return (
            degrees @ scores[range(4), selected]
            + (friends * (selected[:, None] == selected)).sum() / 2
        )

    assert (payoffs.max(axis=1) <= payoffs[range(4), choices] + 1e-5).all()
    assert compute_potential(choices) >= compute_potential(scores.argmax(axis=1))
    assert (
        run_strategy("nigr", scores, 4)[0]
        == run_strategy("gtbt", scores, 4)[0]
        == run_strategy("average", scores, 4)[0]
    )


def test_gtbt_trust_matches_hand_computed_values():
    request = build_request(parse_dataset("u a 5, u b 1, v a 3, w c 5", "u v"))
    feedback = (1 + 0.5) / 3
    assert STRATEGIES["gtbt"]().compute_trust(request) * 3 == pytest.approx(
        [0.5 + feedback, 0.5 + feedback + feedback / 2, 1]
    )
    assert STRATEGIES["gtbt"](free_rider_share=1.5).compute_trust(request)[2] == pytest.approx(
        1 / 6
    )


def test_score_normalisations_match_hand_computed_values():
    scores = np.array([[-3, 1, 90], [2, 2, 2]], np.float32)
    seen = np.array([[0, 0, 1], [0, 0, 0]]) > 0
    assert normalise_scores(scores, seen, "real", "unit") == pytest.approx(
        np.array([[0, 0.8, 0], [1, 1, 1]])
    )
    assert normalise_scores(scores, seen, "real", "own-unit").tolist() == [[0, 1, 0], [1, 1, 1]]
    assert normalise_scores(scores, seen, "real", "rank").tolist() == [[2, 1, 3], [1, 2, 3]]
    assert (normalise_scores(scores, seen, "real", "probability") > 0).all()
