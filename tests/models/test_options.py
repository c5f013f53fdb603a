"""Every model option changes the result, and every tuning range is valid."""

import pytest

from kithrec import Guest
from kithrec.models import MODELS
from tests.helpers import ANA, BEN, DEV, fit_demo_model, fit_quickly, load_demo_dataset

NON_DEFAULT_VALUES = {
    "blend": {
        "factors": 8,
        "penalty": 5,
        "confidence": 3,
        "sweeps": 1,
        "head": 20,
        "ease_penalty": 2,
        "candidates": 20,
    },
    "als": {"factors": 4, "penalty": 5, "confidence": 3, "sweeps": 1},
    "bias": {"shrinkage": 50},
    "listso": {
        "form": "paper",
        "similarity": "pearson",
        "k": 2,
        "neighbours": 3,
        "full_overlap": 1,
        "alpha": 1,
        "lambda_t": 50,
        "penalty": 1,
        "offset_penalty": 1,
        "factors": 3,
        "optimiser": "halving",
        "learning_rate": 0.001,
        "steps": 3,
        "tolerance": 0.1,
    },
    "pfgr": {
        "links": False,
        "prior": "flat",
        "prior_topics": 3,
        "topics": 2,
        "sweeps": 2,
        "kindred": 0,
        "alpha": 50,
        "beta1": 50,
        "beta2": 5,
        "rho": 5,
        "eta1": 5,
        "eta2": 5,
    },
    "sorec": {"penalty": 0.01, "lambda_c": 0},
    "bpmf": {"factors": 2, "precision": 9, "sweeps": 6, "samples": 1},
    "com": {"topics": 3, "sweeps": 2, "alpha": 0.1, "beta": 1, "eta": 1, "rho": 1, "gamma": 30},
    "crowdrec": {"kappa": 2},
}


@pytest.mark.parametrize(
    ("name", "option"),
    [(name, option) for name in NON_DEFAULT_VALUES for option in NON_DEFAULT_VALUES[name]],
)
def test_option_changes_the_result(name, option):
    changed = fit_quickly(load_demo_dataset(), name, **{option: NON_DEFAULT_VALUES[name][option]})
    # PFGR's topics affect a score only through a token whose category occurs nowhere else in its
    # member's circles. This guest's single romance is such a token.
    members = [ANA, BEN, DEV, Guest(likes=["f191"])]
    before, after = (
        model.recommend_group(members, 50, strategy="product", exclude_seen="all")
        for model in (fit_demo_model(name), changed)
    )
    assert not before.equals(after)


@pytest.mark.parametrize("name", list(MODELS))
def test_tuning_bounds_are_valid_option_values(name):
    for option, bounds in MODELS[name].options_class.tuning.items():
        assert [
            getattr(MODELS[name](**{option: bound}).options, option) for bound in bounds
        ] == list(bounds)
