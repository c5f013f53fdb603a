"""The trainer's lock and its update policy."""

from dataclasses import replace

import polars as pl
import pytest

from kithrec import Live
from kithrec.data.lineage import Checkpoint, Lineage
from kithrec.ingest.update_request import Changes
from kithrec.training import policy
from kithrec.training.policy import MAX_PENDING_ROWS, Backlog, choose_update, is_update_due
from kithrec.training.trainer import Trainer
from tests.helpers import ANA, fit_demo_model
from tests.waiting import wait_until

LINEAGE = Lineage(Checkpoint("id"), "events.db", event_count_at_fit=100)


@pytest.mark.parametrize(
    ("lineage", "backlog", "expected"),
    [
        (LINEAGE, Backlog(0, None, False), False),
        (LINEAGE, Backlog(1, 971, False), False),
        (LINEAGE, Backlog(1, 970, False), True),
        (LINEAGE, Backlog(1, 999, True), True),
        (LINEAGE, Backlog(MAX_PENDING_ROWS, 999, False), True),
        (replace(LINEAGE, event_count_at_fit=0), Backlog(1, 999, False), True),
        (replace(LINEAGE, refit_deadline=1001), Backlog(0, None, False), False),
        (replace(LINEAGE, refit_deadline=1000), Backlog(0, None, False), True),
    ],
)
def test_when_an_update_is_due(lineage, backlog, expected):
    assert is_update_due(lineage, backlog, interval=30, now=1000) == expected


@pytest.mark.parametrize(
    ("name", "new_user_count", "changes", "min_partial_event_count", "expected"),
    [
        ("blend", 0, {}, 0, "none"),
        ("blend", 1, {}, 0, "partial"),
        ("blend", 1, {}, 10**6, "refresh"),
        ("blend", 500, {}, 0, "refresh"),
        ("blend", 10_000, {}, 0, "full"),
        ("blend", 1, {"forget_users": [ANA]}, 0, "full"),
        ("popular", 1, {}, 0, "refresh"),
    ],
)
def test_which_update_is_chosen(
    monkeypatch, name, new_user_count, changes, min_partial_event_count, expected
):
    monkeypatch.setattr(policy, "MIN_PARTIAL_EVENT_COUNT", min_partial_event_count)
    model = fit_demo_model(name).model
    rows = pl.DataFrame([{"user": f"new {i}", "item": "f161"} for i in range(new_user_count)])
    change_set = Changes(**changes).read(model.data, rows if new_user_count else None)
    assert choose_update(model, *change_set.apply(model.data), now=0) == expected


def test_a_second_trainer_stands_by_until_the_first_ends(path, tmp_path, monkeypatch):
    store, polled_intervals = tmp_path / "events.db", []

    def record_poll(trainer):
        polled_intervals.append(trainer.interval_seconds)

    monkeypatch.setattr(Trainer, "_is_due", record_poll)
    with Live(path, store, fold_every=1) as first:
        wait_until(lambda: polled_intervals)
        with Live(path, store, fold_every=2):
            polled_intervals.clear()
            wait_until(lambda: len(polled_intervals) >= 3)
            assert set(polled_intervals) == {1}
            first.close()
            wait_until(lambda: 2 in polled_intervals)
