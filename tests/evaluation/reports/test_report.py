from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

import kithrec
from kithrec.evaluation.reports.report import (
    build_leaderboard_section,
    build_summary_table,
    format_p_value,
)
from kithrec.evaluation.reproduce.study import Study
from kithrec.evaluation.results import Results
from tests.browser import PHONE, open_browser_page, start_chromium
from tests.helpers import load_demo_dataset

USER_COUNT = 200
METRIC = "ndcg@10"


def build_results(gaps, links_compared=None):
    """Return results in which each system trails "top" by `gaps[system]` standard errors."""
    noise = stats.zscore(np.random.default_rng(0).normal(size=(USER_COUNT, len(gaps))), ddof=1)
    values = {"top": np.full(USER_COUNT, 0.5)} | {
        system: 0.5 - 0.05 * (column + gap / USER_COUNT**0.5)
        for (system, gap), column in zip(gaps.items(), noise.T, strict=True)
    }
    return Results(
        pl.DataFrame({"seed": 0, "user": range(USER_COUNT)}),
        {system: pl.DataFrame({METRIC: column}) for system, column in values.items()},
        pl.DataFrame({"system": list(values), "seed": 0}),
        METRIC,
        {"links_compared": links_compared},
    )


@pytest.mark.parametrize(("gap", "is_significant"), [(2.1, False), (3.0, True)])
def test_verdict_table_and_claims_share_one_adjusted_p_value(gap, is_significant):
    results = build_results({"no links": gap, "b": 0.5, "c": 1.0}, ["top", "no links"])
    raw_p_value = results.estimate("top", minus="no links").p_value
    table_p_value = results.leaderboard.filter(system="no links")["p_value"].item()
    assert raw_p_value < 0.05
    assert table_p_value == pytest.approx(3 * raw_p_value)
    assert (table_p_value < 0.05) == is_significant
    assert ("the links raise top" in results.verdict) == is_significant
    displayed = build_summary_table(results).filter(system="no links")["p"].item()
    assert build_leaderboard_section(results, "").text.endswith(f"is {displayed}.")

    study = Study(Path(), Path(), True, kithrec.Workers(1))
    study.check_superiority("ahead", "outcome", results, "top", ["no links"])
    study.check_superiority("behind", "outcome", results, "no links", ["top"])
    study.check_relative_gain("gain", "outcome", results, "top", "no links", 1e-9)
    study.check_relative_gain("large gain", "outcome", results, "top", "no links", 0.5)
    expected = ["holds", "does not hold", "holds"] if is_significant else ["unclear"] * 3
    outcomes = [finding.partition(":")[0] for finding in study.claims["outcome"]]
    assert outcomes == [*expected, "does not hold"]


def test_links_p_value_is_adjusted_when_neither_system_is_best():
    results = build_results({"links": 0.5, "no links": 3.6, "b": 0.6}, ["links", "no links"])
    raw_p_value = results.estimate("links", minus="no links").p_value
    assert raw_p_value < 0.05 < results.compute_p_value("links", "no links")
    assert results.compute_p_value("no links", "links") == pytest.approx(3 * raw_p_value)
    assert "no clear difference" in results.verdict


@pytest.mark.parametrize(
    ("p_value", "expected"),
    [
        (0.0504, "0.0504"),
        (0.0496, "0.0496"),
        (0.04999996, "0.04999996"),
        (0.05, "0.050"),
        (0.0506, "0.051"),
        (0.0009, "<0.001"),
        (1.0, "1.000"),
    ],
)
def test_p_value_is_not_rounded_onto_the_threshold(p_value, expected):
    assert format_p_value(p_value) == expected


def test_p_column_is_visible_on_a_phone(tmp_path):
    models = {"a_long_label_without_any_space_at_which_to_wrap": "popular", "n" * 19: "random"}
    kithrec.evaluate(load_demo_dataset(), models=models, seeds=[0]).write_report(
        tmp_path / "report.html"
    )
    with start_chromium() as browser, open_browser_page(browser) as page:
        page.goto((tmp_path / "report.html").as_uri())
        box = page.get_by_role("columnheader", name="p", exact=True).bounding_box()
        assert box["x"] + box["width"] <= PHONE["viewport"]["width"] - 16
