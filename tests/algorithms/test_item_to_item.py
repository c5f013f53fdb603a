"""EASE and item neighbours against their dense formulas."""

import numpy as np
import pytest

import kithrec
from kithrec.algorithms.ease import compute_ease_weights
from kithrec.algorithms.item_knn import ItemCosines
from tests.helpers import ANA, fit_quickly, generate_rating_matrix, load_demo_dataset, to_csr


@pytest.mark.parametrize("size", [6, 70])
def test_ease_equals_ridge_regression_without_the_item_itself(size):
    likes = generate_rating_matrix(0, 40, size) / 5
    weights = compute_ease_weights(to_csr(likes), size, 3.0, dropout=0.15)
    for item in (0, size - 1):
        other_items = np.delete(likes, item, axis=1)
        gram = other_items.T @ other_items
        ridge = np.diag(3 + 0.15 * gram.diagonal())
        expected = np.linalg.solve(gram + ridge, other_items.T @ likes[:, item])
        assert weights[:, item] == pytest.approx(np.insert(expected, item, 0), abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_neighbours_are_the_highest_weighted_cosines(seed):
    rng = np.random.default_rng(seed)
    likes = generate_rating_matrix(seed, 30, 60, 0.15) * rng.random((30, 60))
    weights, eligible_mask = rng.random(30) + 0.1, (likes > 0).sum(axis=0) >= 2
    cosines = ItemCosines.from_rows(to_csr(likes), 60, 2, weights, eligible_mask)
    neighbours = cosines.find_neighbours(to_csr(likes.T), 7, kithrec.Workers())
    normalised = likes / np.sqrt((likes**2).sum(axis=0) + 2) * eligible_mask
    expected = normalised.T @ (normalised * weights[:, None])
    np.fill_diagonal(expected, 0)
    expected[expected < np.sort(expected)[:, [-7]]] = 0
    assert neighbours.to_dense(np.arange(60)) == pytest.approx(expected, abs=1e-5)


def test_ease_and_item_knn_scores_equal_their_dense_formulas():
    data, all_items = load_demo_dataset(), np.arange(len(load_demo_dataset().items))
    likes = (data.tastes.to_dense(all_items) > 0) * 1.0
    gram, user_likes = likes.T @ likes, likes[data.users.get_index(ANA)]
    inverse = np.linalg.inv(gram + 50 * np.eye(len(gram)))
    cosines = gram / np.sqrt(np.outer(gram.diagonal(), gram.diagonal()) + 1e-9)
    for model, weights in (
        (fit_quickly(data, "ease", penalty=50), -inverse / inverse.diagonal()),
        (fit_quickly(data, "item-knn", neighbours=1000, shrinkage=0), cosines),
    ):
        np.fill_diagonal(weights, 0)
        result = model.recommend(ANA, 20)
        expected = (user_likes @ weights)[data.items.get_indices(result["item"].to_list())]
        assert result["score"].to_numpy() == pytest.approx(expected, abs=1e-3)
