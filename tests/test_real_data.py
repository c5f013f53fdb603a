"""Accuracy on public data sets, with thresholds slightly below the measured values."""

import pytest

import kithrec


@pytest.mark.parametrize(
    ("name", "protocol", "model", "threshold"),
    [
        ("filmtrust", "top-n", "blend", 0.54),
        ("lastfm", "top-n", "blend", 0.25),
        ("lastfm", "newcomers", "blend", 0.46),
        ("filmtrust", "rated", "listso", 0.755),
        ("ciao", "ego-groups", "pfgr", 0.18),
    ],
)
def test_accuracy_meets_threshold(real_data_directory, name, protocol, model, threshold):
    ratings, links = (
        next((real_data_directory / name).glob(f"{table}.*")) for table in ("ratings", "links")
    )
    result = kithrec.evaluate(
        kithrec.Dataset.load(ratings, links=links), protocol, models=model, seeds=[0]
    )
    assert result.estimate(result.runs["system"][0]).mean >= threshold


def test_variety_keeps_one_item_per_series(real_data_directory):
    ratings, items = (
        next(real_data_directory.glob(f"movielens/{name}.*")) for name in ("ratings", "items")
    )
    model = kithrec.fit(kithrec.Dataset.load(ratings, items=items))
    guest = kithrec.Guest(likes=["Harry Potter and the Chamber of Secrets"])
    baseline_count, varied_count = (
        model.recommend(guest, variety=variety)["title"].str.contains("Harry Potter").sum()
        for variety in (0, 0.5)
    )
    assert (baseline_count >= 4, varied_count) == (True, 1)
