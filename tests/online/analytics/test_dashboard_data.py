"""The routes from which the dashboard reads event counts and the model's status."""

import time

import pytest

import kithrec
from kithrec.online.analytics import event_counts
from tests.helpers import ANA, BEN, fit_demo_model
from tests.online.test_http import open_client
from tests.stores import build_events, open_live

DAY = 86_400
TOKEN = "t" * 32


def test_events_per_day_follow_writes_erasures_and_purges(path, store):
    midnight = time.time() // DAY * DAY

    def count_events():
        days = client.get("dashboard/events?days=4").json()["days"]
        assert days[0]["day"] == time.strftime("%F", time.gmtime(midnight - 3 * DAY))
        return [day["events"] for day in days]

    with open_client(path, store) as client, open_live(path, store) as live:
        assert count_events() == [0, 0, 0, 0]
        live.add_events(build_events(ANA, "f101", "f102", kind="view", time=midnight - DAY - 1))
        live.add_events(build_events(BEN, "f101", kind="view", time=midnight - DAY))
        assert count_events() == [0, 2, 1, 0]
        live.add_events(build_events(BEN, "f103", kind="view"))
        assert count_events() == [0, 2, 1, 1]
        live.erase(ANA)
        assert count_events() == [0, 0, 1, 1]
        live.store.purge(items=["f103"])
        assert count_events() == [0, 0, 1, 0]
        assert client.get("dashboard/events?days=0").status_code == 422


def test_a_repeated_count_reads_only_new_rows(live, monkeypatch):
    monkeypatch.setattr(event_counts, "PAGE_SIZE", 2)
    counter = event_counts.EventCounter(live.store)
    live.add_events(build_events(ANA, "f101", "f102", "f103", kind="view"))
    assert counter.count_events(1).days[0].events == 3
    with live.store.read() as connection:
        connection.exec_driver_sql("DELETE FROM kithrec_events")
    live.add_events(build_events(BEN, "f101", kind="view"))
    assert counter.count_events(1).days[0].events == 4


def test_only_a_model_that_measured_a_validation_score_reports_one(path, tmp_path):
    fit_demo_model("blend").save(blend_path := tmp_path / "blend.kith")
    with open_client(path, None) as client:
        status = client.get("dashboard/model").json()
        assert (status["validation"], status["synthetic"]) == (None, False)
        assert status["model_version"] == kithrec.load(path).version
        assert client.get("dashboard/events").status_code == 403
    with open_client(blend_path, None) as client:
        validation = client.get("dashboard/model").json()["validation"]
    assert 0 < validation["baseline"] < validation["value"] < 1
    assert validation["list_count"] > 100


@pytest.mark.parametrize("route", ["events", "model", "coverage"])
def test_the_data_need_the_token(path, tmp_path, route):
    with open_client(path, tmp_path / "events.db", token=TOKEN) as client:
        assert client.get(f"dashboard/{route}").status_code == 401
        headers = {"authorization": f"Bearer {TOKEN}"}
        assert client.get(f"dashboard/{route}", headers=headers).status_code == 200
