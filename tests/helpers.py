"""Data sets, models and utilities that are shared by the tests."""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import kithrec
from kithrec.compute.csr import Csr
from kithrec.data.demo import DEMO_GROUP, demo_tables

ANA, BEN, CLEO, DEV = DEMO_GROUP
KITHREC = [sys.executable, "-m", "kithrec"]
#: Fewer sweeps where the defaults are slow and nothing tested depends on them.
QUICK_OPTIONS = {"com": {"sweeps": 20}, "crowdrec": {"sweeps": 20}, "bpmf": {"sweeps": 12}}

CASES = Path(__file__).parent / "cases"
load_demo_tables = cache(demo_tables)


@cache
def load_demo_dataset():
    return kithrec.Dataset.load(**load_demo_tables())


def fit_quickly(data, name, **options):
    return kithrec.fit(data, name, **QUICK_OPTIONS.get(name, {}) | options)


@cache
def fit_demo_model(name):
    return fit_quickly(load_demo_dataset(), name)


def parse_dataset(rows, links=None, **options):
    """Load a dataset from text, such as `rows="ana a 5, ana b 1"` and `links="ana ben"`."""

    def parse_frame(text, columns):
        cells = [row.split() for row in text.split(",")]
        return pl.DataFrame(cells, columns[: len(cells[0])], orient="row")

    links = links and parse_frame(links, ["user", "friend", "weight"])
    return kithrec.Dataset.load(
        parse_frame(rows, ["user", "item", "rating", "time"]), links=links, **options
    )


def get_item_ids(table):
    return table["item"].to_list()


def get_categories(table):
    category_by_item = dict(load_demo_tables()["items"].select("item", "category").rows())
    return [category_by_item[item] for item in table["item"]]


def to_csr(dense):
    row_indices, columns = np.nonzero(dense)
    return Csr.from_pairs(len(dense), row_indices, columns, dense[row_indices, columns])


def generate_rating_matrix(seed, height, width, density=0.4):
    rng = np.random.default_rng(seed)
    return rng.integers(1, 6, (height, width)) * (rng.random((height, width)) < density) * 1.0


def compute_numerical_gradient(loss, parameters, step):
    flat, gradient = parameters.reshape(-1), np.zeros(parameters.size)
    for index, value in enumerate(flat.copy()):
        flat[index] = value + step
        upper_loss = loss()
        flat[index] = value - step
        gradient[index] = (upper_loss - loss()) / (2 * step)
        flat[index] = value
    return gradient.reshape(parameters.shape)
