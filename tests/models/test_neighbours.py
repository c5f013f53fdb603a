"""ListSo's user similarities against exhaustive enumeration."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kithrec import Workers
from kithrec.models.factor.listso.neighbours import compute_top_k_similarity, find_neighbours
from tests.helpers import generate_rating_matrix, to_csr


def compute_similarity_by_enumeration(a, b, k):
    def compute_probabilities(ratings):
        weights = np.exp(ratings)
        return np.array(
            [
                np.prod(
                    [
                        weights[item] / (weights.sum() - weights[list(order[:rank])].sum())
                        for rank, item in enumerate(order)
                    ]
                )
                for order in permutations(range(len(ratings)), min(k, len(ratings)))
            ]
        )

    p, q = compute_probabilities(a), compute_probabilities(b)
    return 1 - ((p - q) * np.log(p / q)).sum() / 2


def compute_pearson(a, b):
    return np.corrcoef(a, b)[0, 1] if a.std() > 1e-6 and b.std() > 1e-6 else 0


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=6),
    st.integers(1, 3),
)
def test_the_chain_rule_equals_enumeration(rating_pairs, k):
    distinct_pairs, counts = np.unique(rating_pairs, axis=0, return_counts=True)
    pairs = np.column_stack([distinct_pairs, counts]).astype(float)
    assert compute_top_k_similarity(pairs, k) == pytest.approx(
        compute_similarity_by_enumeration(*np.array(rating_pairs, float).T, k), abs=1e-8
    )


def test_similarity_matches_the_papers_example():
    a, b, c = np.array([[0, 20, 80, 100], [10, 0, 80, 100], [0, 22, 100, 89]]) * 0.04
    similarities = [
        compute_top_k_similarity(np.column_stack([a, other, np.ones(4)]), 1) for other in (b, c)
    ]
    assert similarities == pytest.approx([0.99, 0.82], abs=0.01)


@pytest.mark.parametrize("depth", [0, 1, 2, 3])
def test_neighbour_search_equals_comparing_every_pair(depth):
    ratings = generate_rating_matrix(depth, 14, 9, 0.6) * 0.8
    neighbours = find_neighbours(
        to_csr(ratings), 9, depth=depth, count=4, full_overlap=5, seed=0, workers=Workers()
    )
    for user, user_ratings in enumerate(ratings):
        expected = np.zeros(len(ratings))
        for other_user, other_ratings in enumerate(ratings):
            is_co_rated = (user_ratings > 0) & (other_ratings > 0)
            if other_user != user and is_co_rated.any():
                similarity = (
                    compute_similarity_by_enumeration(
                        user_ratings[is_co_rated], other_ratings[is_co_rated], depth
                    )
                    if depth
                    else compute_pearson(user_ratings[is_co_rated], other_ratings[is_co_rated])
                )
                expected[other_user] = similarity * min(is_co_rated.sum(), 5) / 5
        values = neighbours.values[neighbours.get_row_slice(user)]
        assert values == pytest.approx(expected[neighbours.get_row_columns(user)], abs=1e-4)
        assert np.sort(values) == pytest.approx(np.sort(expected[expected > 1e-4])[-4:], abs=1e-4)
