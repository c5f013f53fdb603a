"""Only a chronological split passes event times to the models."""

import polars as pl
import pytest

import kithrec
from kithrec.evaluation import tuning
from kithrec.evaluation.protocols import Split
from tests.helpers import load_demo_dataset, load_demo_tables


def has_times(task):
    return len(task.train.events.times) > 0


@pytest.mark.parametrize("protocol", ["top-n", "newcomers", "rated", "friend-groups", "ego-groups"])
def test_random_splits_drop_times(protocol):
    assert not has_times(Split(protocol, group_count=5).create_task(load_demo_dataset(), 0))


@pytest.mark.parametrize("protocol", ["time", "leave-last-out"])
def test_chronological_splits_keep_times(protocol):
    assert has_times(Split(protocol).create_task(load_demo_dataset(), 0))


def test_top_n_gives_the_same_result_with_and_without_times():
    timed, untimed = (
        kithrec.evaluate(data, "top-n", seeds=[0]).compute_mean("blend")
        for data in (
            load_demo_dataset().drop_links(),
            load_demo_dataset().drop_links().drop_times(),
        )
    )
    assert timed == untimed


@pytest.mark.parametrize("columns", [["user", "item"], ["user", "item", "time"]])
def test_a_test_table_keeps_times_only_if_it_is_later(columns):
    ratings = load_demo_tables()["ratings"].sort("time").select(columns)
    assert has_times(Split("fixed", test=ratings.tail(500)).create_task(load_demo_dataset(), 0))
    assert not has_times(
        Split("fixed", test=ratings.sample(500, seed=0)).create_task(load_demo_dataset(), 0)
    )


def test_a_test_table_of_unknown_order_keeps_times():
    test = pl.DataFrame({"user": ["visitor"], "item": ["f101"]})
    assert has_times(Split("fixed", test=test).create_task(load_demo_dataset(), 0))


def test_tune_validates_by_time_only_if_the_test_rows_are_later(monkeypatch):
    protocols, benchmark_class = [], tuning.Benchmark

    def create_benchmark(data, split, cutoffs):
        protocols.append((split.protocol, len(data.events.times) > 0))
        return benchmark_class(data, split, cutoffs)

    monkeypatch.setattr(tuning, "Benchmark", create_benchmark)
    ratings = load_demo_tables()["ratings"].sort("time")
    for test in (None, ratings.sample(500, seed=0), ratings.tail(500)):
        kithrec.tune(load_demo_dataset(), "item-knn", "top-n", trials=1, test=test)
    assert protocols == [("top-n", False), ("top-n", False), ("time", True)]
