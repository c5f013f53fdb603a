"""The models' memory estimates against the measured peak of a fit."""

import tracemalloc

import numpy as np
import polars as pl
import pytest

import kithrec
from tests.helpers import fit_demo_model, fit_quickly


@pytest.mark.parametrize("name", ["blend", "als", "listso", "bpmf", "com"])
def test_memory_estimate_is_within_a_factor_of_two_of_the_peak(name):
    rng = np.random.default_rng(0)
    upper_bounds = {"user": 2000, "friend": 2000, "item": 1000, "rating": 5}
    rows = pl.DataFrame(
        {
            column: rng.integers(1, upper_bound, 40_000)
            for column, upper_bound in upper_bounds.items()
        }
    )
    data = kithrec.Dataset.load(rows.drop("friend"), links=rows.select("user", "friend"))
    # Compile the kernels first, so that the peak excludes compilation.
    fit_demo_model(name)
    tracemalloc.start()
    try:
        model = fit_quickly(data, name).model
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak / 2 < model.estimate_memory() < 2 * peak
