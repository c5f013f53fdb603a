"""The network, its gradient and the numerical solvers against NumPy reference implementations."""

import numpy as np
import pytest

from kithrec import Workers
from kithrec.algorithms import als, listwise, mlp, spectral, trend, variational_mf
from tests.helpers import compute_numerical_gradient, generate_rating_matrix, to_csr


@pytest.mark.parametrize("outside", [-1, 0.7])
def test_network_score_loss_and_gradient_equal_the_reference(outside):
    rng, width, length = np.random.default_rng(0), 16, 5
    network = rng.normal(0, 0.1, mlp.count_parameters(width)).astype(np.float32)
    packed = rng.integers(256, size=(2, length, width), dtype=np.uint8)
    offsets, targets = rng.random((2, 2, length), np.float32)
    offsets[0, 1], targets[0, 1] = listwise.PADDING, 0
    examples = listwise.TrainingLists(packed, offsets, targets, np.full(2, outside, np.float32), 3)
    quantiser = listwise.Quantiser(np.full(width, -1, np.float32), np.full(width, 0.01, np.float32))
    x = quantiser.dequantise(packed)

    def compute_reference_scores(weights):
        inputs, biases, outputs, linear, constant = mlp.split_network(weights, width)
        return np.maximum(x @ inputs + biases, 0) @ outputs + x @ linear + constant

    def compute_reference_loss():
        exponentials = np.exp(compute_reference_scores(network_float64) + offsets) + 1e-300
        shared_sums = exponentials[:, :3].sum(axis=1, keepdims=True) + (outside >= 0)
        entry_loss = -(
            targets * np.log(exponentials / (shared_sums + exponentials * (np.arange(length) >= 3)))
        ).sum()
        return entry_loss + max(outside, 0) * np.log(shared_sums).sum()

    network_float64, gradient = network.astype(float), np.zeros_like(network)
    scratch = [
        np.empty(shape, np.float32)
        for shape in ((length, width), (length, mlp.HIDDEN_UNITS), length, length)
    ]
    assert mlp.predict_scores(network, x) == pytest.approx(
        compute_reference_scores(network_float64), abs=1e-5
    )
    actual_loss = listwise.add_gradient(
        network, examples, quantiser, np.arange(2), gradient, *scratch
    )
    assert actual_loss == pytest.approx(compute_reference_loss(), rel=1e-5)
    assert gradient == pytest.approx(
        compute_numerical_gradient(compute_reference_loss, network_float64, 1e-6), abs=1e-4
    )


def test_quantisation_error_is_half_a_step_and_zero_is_exact():
    features = np.random.default_rng(0).normal(3, 2, (500, 8)).astype(np.float32).clip(0)
    quantiser = listwise.Quantiser.from_sample(features)
    restored = quantiser.dequantise(quantiser.quantise(features))
    assert (abs(restored - features) <= 0.51 * quantiser.step).all()
    assert restored[features == 0] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("width", [5, 64, 150])
def test_sparse_products_and_als_at_any_width(width):
    matrix, rng = generate_rating_matrix(0, 6, 200), np.random.default_rng(0)
    factors = np.linalg.qr(rng.normal(size=(200, width)))[0].astype(np.float32)
    rows = to_csr(matrix)
    assert spectral.multiply_sparse_dense(rows, factors, Workers()) == pytest.approx(
        matrix @ factors, abs=1e-4
    )
    vectors = als.AlsSolver(3, 2).fold_in(rows, factors, np.ones(width, np.float32))
    for preferences, vector in zip(matrix, vectors, strict=True):
        system = factors.T * np.maximum(2 * preferences, 1) @ factors + 3 * np.eye(width)
        assert vector == pytest.approx(np.linalg.solve(system, 2 * preferences @ factors), abs=1e-3)


def test_ridge_and_eigenvectors_equal_numpy():
    matrix, rng = generate_rating_matrix(0, 40, 12), np.random.default_rng(0)
    targets = rng.normal(size=(40, 3)).astype(np.float32)
    expected = np.linalg.solve(matrix.T @ matrix + 2 * np.eye(12), matrix.T @ targets)
    assert spectral.solve_ridge(to_csr(matrix), 12, targets, 2, 20, Workers()) == pytest.approx(
        expected, abs=1e-4
    )
    gram = (matrix.T @ matrix).astype(np.float32)
    values, vectors = spectral.compute_leading_eigenvectors(
        lambda basis: gram @ basis, (12, 6), 30, rng
    )
    assert values[-2:] == pytest.approx(np.linalg.eigvalsh(gram)[-2:], rel=1e-3)
    assert gram @ vectors[:, -1] == pytest.approx(values[-1] * vectors[:, -1], rel=1e-2)


def test_age_is_the_fraction_of_later_events():
    assert trend.compute_ages(np.array([5, 1, 5, np.nan, 9e12])) == pytest.approx(
        [0.2, 0.6, 0.2, 1, 0]
    )


def test_folded_in_vector_is_the_posterior_mean():
    rng, width, offset = (
        np.random.default_rng(0),
        variational_mf.VECTOR_WIDTH,
        variational_mf.OFFSET_COLUMN,
    )
    means, variances = (rng.random((2, 150, width)) * [[[1]], [[0.1]]] - [[[0.5]], [[0]]]).astype(
        np.float32
    )
    users = variational_mf.FactorPosterior.from_means(np.zeros((1, width), np.float32), 2)
    users.weights[:] = rng.normal(0, 0.1, users.weights.shape)
    model = variational_mf.Factorisation(
        users, users._replace(means=means, variances=variances), 0.5
    )
    ratings, features = rng.normal(size=(1, 150)), np.ones((1, 2), np.float32)
    x = np.column_stack([means[:, :offset], np.ones(150)])
    prior = 0.5 * users.precision
    system = x.T @ x + np.diag([*variances[:, :offset].sum(axis=0), 0]) + prior
    expected = np.linalg.solve(
        system,
        x.T @ (ratings[0] - means[:, offset]) + prior @ users.compute_prior_means(features)[0],
    )
    assert model.fold_in(to_csr(ratings), features)[0] == pytest.approx(expected, abs=1e-3)


def test_factorisation_recovers_synthetic_ratings_and_noise():
    rng, width = np.random.default_rng(0), variational_mf.VECTOR_WIDTH
    true_ratings = rng.normal(0, 0.8, (300, 2)) @ rng.normal(0, 0.8, (2, 100))
    is_rated = rng.random(true_ratings.shape) < 0.4
    initial_means = rng.normal(0, 0.1, (300, width)).astype(np.float32)
    sides = (
        variational_mf.FactorPosterior.from_means(means, 0)
        for means in (initial_means, np.zeros((100, width), np.float32))
    )
    model = variational_mf.Factorisation(*sides)
    ratings = to_csr(is_rated * (true_ratings + rng.normal(0, 0.5, true_ratings.shape)))
    model.fit(
        ratings,
        np.zeros((300, 0), np.float32),
        np.zeros((100, 0), np.float32),
        30,
        Workers(),
    )
    errors = (
        variational_mf.predict_rating_matrix(model.users.means, model.items.means) - true_ratings
    )
    assert errors[~is_rated].std() < 0.25
    assert model.noise == pytest.approx(0.25, rel=0.25)
