"""The factor models' losses, gradients and solvers against their formulas."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

import kithrec
from kithrec import Guest, Workers
from kithrec.algorithms.als import AlsSolver, initialise_vectors
from kithrec.compute.simd import allocate_padded
from kithrec.models import MODELS
from kithrec.models.factor.bpmf import sample_prior, sample_vectors
from kithrec.models.factor.gradient_model import compute_degree_trust
from kithrec.models.factor.optimisers import minimise_by_adam, minimise_by_halving
from tests.helpers import (
    ANA,
    compute_numerical_gradient,
    fit_demo_model,
    fit_quickly,
    generate_rating_matrix,
    get_categories,
    load_demo_dataset,
    parse_dataset,
    to_csr,
)

SMALL_TABLES = (
    "u a 5, u b 3, u c 1, u d 3, v a 4, v b 2, v d 5, w b 1, w c 4, x a 2",
    "u v, u w, v w, y u, y x",
)
GRADIENT_MODELS = [
    ("listso", {}),
    ("listso", {"form": "paper"}),
    ("sorec", {}),
    ("listrank-mf", {}),
    ("listpmf", {}),
]


def build_objective(name, data, **options):
    objective = MODELS[name](factors=3, **options).bind_data(data, 0).build_objective(Workers())
    parameters = objective.initialise_parameters(np.random.default_rng(0))
    parameters[:, :3] = np.random.default_rng(1).normal(0, 0.6, (len(parameters), 3))
    return objective, parameters


def compute_loss(objective, parameters):
    return objective.compute_loss(parameters, allocate_padded(*parameters.shape), Workers())


@pytest.mark.parametrize(("name", "options"), GRADIENT_MODELS)
def test_gradients_equal_finite_differences(name, options):
    objective, parameters = build_objective(name, parse_dataset(*SMALL_TABLES), **options)
    gradient = allocate_padded(*parameters.shape)
    objective.compute_loss(parameters, gradient, Workers())
    expected = compute_numerical_gradient(
        lambda: compute_loss(objective, parameters), parameters, 0.01
    )
    assert np.abs(gradient).max() > 0.03
    assert gradient == pytest.approx(expected, abs=3e-4, rel=3e-3)


def test_listso_paper_loss_equals_its_formula():
    data = parse_dataset(*SMALL_TABLES)
    objective, parameters = build_objective("listso", data, form="paper")
    u, v, z = (part.astype(float) for part in objective.split_parameters(parameters))
    mixing = objective.mixing.rows.to_scipy(data.user_count).toarray()
    assert mixing.sum(axis=1) == pytest.approx(1)
    assert set(mixing.diagonal().round(5)) == {np.float32(0.6), 1}
    expected, trust = 0.005 * (parameters**2).sum(), compute_degree_trust(data)
    for user in range(data.user_count):
        for rows, scale, weight, scores in (
            (data.history.rows, 5, 1, v @ (mixing @ u)[user]),
            (trust, 1, 0.8, z @ u[user]),
        ):
            if len(rows.get_row_columns(user)):
                expected -= (
                    weight
                    * softmax(rows.values[rows.get_row_slice(user)] / scale)
                    @ log_softmax(expit(scores[rows.get_row_columns(user)]))
                )
    assert compute_loss(objective, parameters) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("name", "expected"), [("listrank-mf", np.log(3)), ("listpmf", np.log(6))])
def test_listwise_losses_at_zero_parameters(name, expected):
    objective, parameters = build_objective(name, parse_dataset("u a 1, u b 3, u c 5"))
    assert compute_loss(objective, 0 * parameters) == pytest.approx(expected)


def test_both_optimisers_converge_and_stop_early():
    objective, parameters = build_objective("listso", parse_dataset(*SMALL_TABLES))
    halving = minimise_by_halving(objective, parameters.copy(), 5000, 1e-6, Workers())
    adam = minimise_by_adam(objective, parameters, 0.05, 5000, 1e-5, Workers())
    assert (np.diff(halving) <= 0).all()
    assert max(len(halving), len(adam)) < 1000
    assert adam[-1] == pytest.approx(halving[-1], rel=0.01)


def test_sorec_ignores_links_when_lambda_c_is_zero():
    assert compute_degree_trust(parse_dataset("u a", "u v")).values == pytest.approx([0.5**0.5])
    with_links, without_links = (
        fit_quickly(data, "sorec", lambda_c=0)
        for data in (load_demo_dataset(), load_demo_dataset().drop_links())
    )
    assert with_links.recommend(ANA).equals(without_links.recommend(ANA))


@pytest.mark.parametrize("name", ["listso", "sorec", "bpmf", "listrank-mf", "listpmf"])
def test_rating_models_beat_the_random_baseline(name):
    result = kithrec.evaluate(
        load_demo_dataset().drop_links(), "rated", models=[name], seeds=[0], held_out=5
    )
    system = next(system for system in result.runs["system"] if system.startswith(name))
    gain = result.estimate(system, minus="random")
    assert gain.mean > gain.margin


def test_bpmf_samples_from_the_conditional_posterior():
    def sample_posterior(rows, fixed_vectors, precision, precision_times_mean, noise):
        means = np.empty_like(noise)
        sample_vectors(
            rows,
            0,
            fixed_vectors,
            precision,
            precision_times_mean,
            2.0,
            means,
            noise,
            np.empty_like(precision),
        )
        return means, noise - means

    mean, offset = sample_posterior(
        to_csr(np.ones((1, 1))), np.ones((1, 1)), np.eye(1), np.zeros(1), np.ones((1, 1))
    )
    assert (mean.item(), offset.item() ** 2) == pytest.approx((2 / 3, 1 / 3))
    ratings = generate_rating_matrix(0, 1, 9, 0.7)
    fixed_vectors = np.random.default_rng(0).normal(size=(9, 3))
    precision_times_mean = np.arange(3.0)
    means, offsets = sample_posterior(
        to_csr(ratings.repeat(3, axis=0)),
        fixed_vectors,
        np.eye(3) + 0.3,
        precision_times_mean,
        np.eye(3),
    )
    covariance = np.linalg.inv(
        np.eye(3) + 0.3 + 2 * fixed_vectors[ratings[0] > 0].T @ fixed_vectors[ratings[0] > 0]
    )
    assert means[0] == pytest.approx(
        covariance @ (precision_times_mean + 2 * ratings[0] @ fixed_vectors)
    )
    assert offsets.T @ offsets == pytest.approx(covariance)


def test_bpmf_prior_has_the_posterior_moments():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(8, 2)) @ [[1, 0.8], [0, 0.5]] + 1
    means, precisions = map(
        np.array, zip(*(sample_prior(vectors, rng) for _ in range(4000)), strict=True)
    )
    sample_mean = vectors.mean(axis=0)
    scale = np.linalg.inv(
        np.eye(2) + 8 * np.cov(vectors.T, bias=True) + 1.6 * np.outer(sample_mean, sample_mean)
    )
    assert precisions.mean(axis=0) == pytest.approx(10 * scale, rel=0.05)
    assert means.mean(axis=0) == pytest.approx(0.8 * sample_mean, abs=0.03)


def test_least_squares_equals_the_normal_equations():
    preferences, solver = generate_rating_matrix(0, 30, 20, 0.2) / 5, AlsSolver(2.0, 10.0)
    users, items = (
        initialise_vectors(30, 4, np.random.default_rng(0)),
        np.zeros((20, 4), np.float32),
    )
    gram = solver.fit_factors(to_csr(preferences), users, items, range(200), Workers())

    def solve_exactly(matrix, fixed_vectors):
        weights = np.where(matrix > 0, 10 * matrix, 1)
        return np.array(
            [
                np.linalg.solve(
                    fixed_vectors.T * c @ fixed_vectors + 2 * np.eye(4),
                    fixed_vectors.T @ (c * (row > 0)),
                )
                for row, c in zip(matrix, weights, strict=True)
            ]
        )

    assert items.T @ items == pytest.approx(np.diag(gram), abs=1e-3)
    assert users == pytest.approx(solve_exactly(preferences, items), abs=2e-3)
    assert items == pytest.approx(solve_exactly(preferences.T, users), abs=5e-3)
    assert solver.fold_in(to_csr(preferences), items, gram) == pytest.approx(
        solve_exactly(preferences, items), abs=1e-4
    )


@pytest.mark.parametrize("name", ["als", "bpmf", "com"])
def test_guest_likes_increase_their_category_in_the_list(name):
    model = (
        fit_quickly(load_demo_dataset(), name, topics=6, sweeps=200, alpha=1)
        if name == "com"
        else kithrec.fit(load_demo_dataset(), name)
    )
    liked = [f"f{number}" for number in range(161, 173)]
    personalised, cold_start = (
        model.recommend(guest, 18, exclude=liked)
        for guest in (Guest(likes=liked, dislikes=["f101", "f140"]), Guest())
    )
    assert (
        get_categories(personalised).count("Horror")
        >= get_categories(cold_start).count("Horror") + 3
    )


def test_als_falls_back_to_popularity_without_likes():
    actual, expected = (
        fit_demo_model(name).recommend(Guest(dislikes=["f101"]))["item"]
        for name in ("als", "popular")
    )
    assert actual.equals(expected)
