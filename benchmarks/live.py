"""A server with a store, on loopback: `python -m benchmarks.live PART [SIZE]`.

PART is `replay`, `scenario`, `size`, `writes` or `erasure`.
SIZE scales the data of `size` and `erasure`.
"""

import logging
import sqlite3
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx2
import numpy as np
import polars as pl

import kithrec
from benchmarks import synthetic
from benchmarks.common import (
    KITHREC,
    find_table_paths,
    format_duration,
    load_dataset,
    measure_seconds,
    print_header,
    print_row,
)
from benchmarks.load import ROUND_COUNT, fit_served_model, generate_load, run_server
from kithrec.compute.blocks import Workers
from kithrec.data.demo import demo_tables
from kithrec.data.erasure import remove_users
from kithrec.recommender.warmup import warm_up_model
from kithrec.storage.database import SQLITE_SETTINGS
from kithrec.storage.store import Store
from kithrec.storage.store_rows import build_event_rows
from kithrec.storage.store_schema import EVENTS
from kithrec.training.replay import create_lineage

BATCH_SIZE = 100
STORE_SIZES = (100_000, 10_000_000)


def start_server(model, directory, *flags):
    model.save(directory / "m.kith")
    return run_server(
        *KITHREC,
        "serve",
        directory / "m.kith",
        "--store",
        directory / "events.db",
        *flags,
        "--port",
    )


def compute_trending_hit_rate(past, future, half_life, is_live):
    """Decayed counts of likes, less what each person has had."""
    rows = pl.concat([past, future]).with_columns(pl.col("item").rank("dense") - 1)
    scores, seen_items, hits = np.zeros(rows["item"].max() + 1), defaultdict(list), []
    for index, (user, item, is_like) in enumerate(
        rows.select("user", "item", pl.col("rating") >= 7).rows()
    ):
        if index >= past.height:
            candidate_scores = scores.copy()
            candidate_scores[seen_items[user]] = -1
            hits.append(
                candidate_scores[item] > 0
                and (candidate_scores > candidate_scores[item]).sum() < 10
            )
        seen_items[user].append(item)
        if is_live or index < past.height:
            scores[item] += is_like * 2 ** ((index - past.height) / (half_life * past.height))
    return np.mean(hits)


def report_replay(directory, _):
    """The last tenth of MovieTweetings, asking for the person's top ten before each event."""
    paths = find_table_paths("tweetings")
    rows = (
        load_dataset("tweetings")
        .tables()
        .ratings.select("user", "item", "rating", "time")
        .sort("time")
    )
    rows = rows.with_columns(pl.col("rating").clip(1))  # A dozen are 0, which is off the scale.
    past, future = rows[: -rows.height // 10], rows[-rows.height // 10 :]
    model = kithrec.fit(kithrec.Dataset.load(past, items=paths["items"]))
    lists = model.recommend_users(future["user"].unique().to_list())
    hits = []
    with (
        start_server(model, directory) as (port, _),
        httpx2.Client(base_url=f"http://127.0.0.1:{port}/v1") as client,
    ):
        for event in future.to_dicts():
            entries = client.post("recommend", json={"user": event["user"]}).json()["items"]
            hits.append(event["item"] in [entry["item"] for entry in entries])
            client.post("events", json={"events": [event]}).raise_for_status()
    print_header("Hit rate at 10", "Frozen", "Live")
    frozen = future.join(lists, on=["user", "item"], how="semi").height / future.height
    print_row("`blend`", f"{frozen:.4f}", f"{np.mean(hits):.4f}")
    best = (
        max(
            compute_trending_hit_rate(past, future, life, is_live)
            for life in (0.002, 0.005, 0.01, 0.02, 0.05)
        )
        for is_live in (False, True)
    )
    print_row("Trending, with its best half-life", *(f"{rate:.4f}" for rate in best))


def generate_batches(data, seed, batch_count):
    rng, users, items = np.random.default_rng(seed), list(data.users), list(data.items)
    pairs = rng.integers((len(users), len(items)), size=(batch_count, BATCH_SIZE, 2))
    return [
        [
            {"user": users[user], "item": items[item], "rating": 4, "id": f"{seed}-{batch}-{index}"}
            for index, (user, item) in enumerate(pairs[batch])
        ]
        for batch in range(batch_count)
    ]


def measure_executemany_rate(path, batches, first_offset):
    """Insert prepared rows into a store's table and index, with one durable commit a batch."""
    Store(path, create=True).close()
    events = [
        (event["user"], event["item"], None, "rating", 4.0, None, event["id"])
        for batch in batches
        for event in batch
    ]
    numbered_rows = enumerate(build_event_rows(events, []), first_offset)
    rows = [(offset, time.time(), *fields) for offset, fields in numbered_rows]
    statement = f"INSERT INTO kithrec_events VALUES ({', '.join('?' * len(rows[0]))})"
    with closing(sqlite3.connect(path)) as database:
        for setting in SQLITE_SETTINGS:
            database.execute(f"PRAGMA {setting}")
        start_time = time.perf_counter()
        for start in range(0, len(rows), BATCH_SIZE):
            database.executemany(statement, rows[start : start + BATCH_SIZE])
            database.commit()
        return len(rows) / (time.perf_counter() - start_time)


def measure_write_rates(directory):
    """Return, for each round, the events a second over HTTP and by `executemany`.

    The clients are concurrent, so the server commits the batches that wait together.
    """
    data, rates = load_dataset("epinions"), []
    with start_server(kithrec.fit(data, "popular"), directory, "--no-train") as (port, _):
        for seed in range(ROUND_COUNT):
            batches = generate_batches(data, seed, 400)
            bodies = [{"events": batch} for batch in batches]
            rate, failure_count = generate_load(
                port, "events", bodies, 60, max_requests=len(bodies)
            )
            assert not failure_count
            baseline = measure_executemany_rate(directory / "baseline.db", batches, seed * 10**6)
            rates.append([BATCH_SIZE * rate, baseline])
    with closing(sqlite3.connect(directory / "events.db")) as database:
        [(event_count,)] = database.execute("SELECT count(*) FROM kithrec_events")
    assert event_count == ROUND_COUNT * len(batches) * BATCH_SIZE
    return np.array(rates)


def report_writes(directory, _):
    rates = measure_write_rates(directory)
    print_header("Durable events a second, over HTTP", "`executemany`", "Ratio")
    ratio = np.median(rates[:, 0] / rates[:, 1])
    print_row(*(f"{rate:,.0f}" for rate in np.median(rates, axis=0)), f"{ratio:.2f}")


def measure_list_rates(directory):
    """Return each round's lists a second, without and with newer events; and the rate of the
    first lists after those events, which build each user's profile."""
    data, rng = load_dataset("epinions"), np.random.default_rng(0)
    unchanged, changed = rng.permutation(list(data.users))[:4000].reshape(2, -1).tolist()
    liked = data.items.ids.gather(data.tastes.columns)
    with start_server(fit_served_model(), directory, "--no-train") as (port, _):
        events = [
            {
                "events": [
                    {"user": user, "item": item, "rating": 5}
                    for item in liked.sample(20, seed=seed)
                ]
            }
            for seed, user in enumerate(changed)
        ]
        generate_load(port, "events", events, max_requests=len(events))
        requests = [[{"user": user} for user in users] for users in (unchanged, changed)]
        first_rate = generate_load(port, "recommend", requests[1], max_requests=len(changed))[0]
        rates = [
            [generate_load(port, "recommend", bodies)[0] for bodies in requests]
            for _ in range(ROUND_COUNT)
        ]
    return np.array(rates), first_rate


def fill_store(path, event_count):
    """Create a store of synthetic events by SQL: 50 a user, in batches of `BATCH_SIZE`.

    The index grows row by row, as in service. One that is built afterwards has only full pages,
    so that nearly every insert would split one.
    """
    Store(path, create=True).close()
    numbers = "WITH RECURSIVE n(i) AS (SELECT {0} UNION ALL SELECT i + {0} FROM n WHERE i < {1})"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"""
            PRAGMA journal_mode = OFF;
            PRAGMA cache_size = -800000;
            {numbers.format(1, event_count)} INSERT INTO kithrec_events
            SELECT i, 1.7e9, 'u' || abs(random() % {event_count // 50}), 'f101', NULL, 'rating', 4,
                   1.7e9, 'e' || i, random(), NULL FROM n;
            {numbers.format(BATCH_SIZE, event_count)} INSERT INTO kithrec_batches
            SELECT i, i - {BATCH_SIZE - 1}, 1, 'kithrec_events', NULL, NULL FROM n;
            UPDATE kithrec_store SET last_offset = {event_count}, token = 1;
            PRAGMA journal_mode = WAL;
        """)


def measure_store_costs(model, directory, event_count, seed):
    """Return the seconds of a start, a write of `BATCH_SIZE` events, and a list."""
    # The same model is marked as current with each store, so that only the store's size differs.
    with Store(directory / "events.db") as store:
        head = store.read_head()
        lineage = replace(create_lineage(model.data, store, head), checkpoint=head.checkpoint)
    model = kithrec.Recommender(model.model.replace_data(replace(model.data, lineage=lineage)))
    context, rng = start_server(model, directory, "--fold-every", 1e6), np.random.default_rng(seed)
    start_time, write_times, list_times = time.perf_counter(), [], []
    with context as (port, _), httpx2.Client(base_url=f"http://127.0.0.1:{port}/v1") as client:
        start_seconds = time.perf_counter() - start_time

        def post(route, body):
            client.post(route, json=body).raise_for_status()

        for batch in generate_batches(model.data, seed, 100):
            users = rng.integers(event_count // 50, size=BATCH_SIZE)
            events = [
                event | {"user": f"u{user}"} for event, user in zip(batch, users, strict=True)
            ]
            write_times.append(measure_seconds(partial(post, "events", {"events": events})))
            list_times.append(
                measure_seconds(partial(post, "recommend", {"user": batch[0]["user"]}))
            )
    return start_seconds, statistics.mean(write_times), statistics.median(list_times)


def report_size(directory, size):
    model = kithrec.fit(kithrec.Dataset.load(**demo_tables()))
    warm_up_model(model)
    costs = {int(size * count) // BATCH_SIZE * BATCH_SIZE: [] for count in STORE_SIZES}
    for event_count in costs:
        (directory / str(event_count)).mkdir()
        fill_store(directory / str(event_count) / "events.db", event_count)
    for seed in range(ROUND_COUNT):
        for count, rounds in costs.items():
            rounds.append(measure_store_costs(model, directory / str(count), count, seed))
    medians = np.median([*costs.values()], axis=1)
    print_header("Events in the store", "Start", f"A write of {BATCH_SIZE} (mean)", "A list")
    for event_count, durations in zip(costs, medians, strict=True):
        print_row(f"{event_count:,}", *map(format_duration, durations))
    print_row("Ratio", *(f"{ratio:.2f}" for ratio in medians[1] / medians[0]))


def compile_erasure_kernels():
    """Run a fit and a partial update on little data, so that no timing includes compilation."""
    data = kithrec.Dataset.load(**synthetic.generate_dense_tables(0.002))
    warm_up_model(recommender := kithrec.fit(data))
    model = recommender.model
    later_data, maps = remove_users(data, ["7"], keep_orphans=True)
    model.fit_copy(later_data, model.seed, Workers(), (model, maps), is_partial=True)


def report_erasure(directory, size):
    """Time one erasure on the dense set, until neither the model file nor its copy has the user."""
    path, store = directory / "m.kith", directory / "events.db"
    compile_erasure_kernels()
    data, user = kithrec.Dataset.load(**synthetic.generate_dense_tables(size)), "7"
    # With a row in the store, the model file also holds source data, which must be rewritten too.
    with Store(store, create=True) as opened, opened.write() as transaction:
        event = user, "0", None, "rating", 4.0, None, None
        transaction.append(EVENTS, build_event_rows([event], []))
    start_time = time.perf_counter()
    kithrec.fit(data, store=store).save(path)
    fit_seconds = time.perf_counter() - start_time
    del data
    with kithrec.Live(path, store) as live:
        start_time = time.perf_counter()
        live.erase(user)
        while user in live.reloader.current.data.users:
            time.sleep(0.02)
        erasure_seconds = time.perf_counter() - start_time
    print_header("Erasing one user", "A fit", "Ratio")
    print_row(
        format_duration(erasure_seconds),
        format_duration(fit_seconds),
        f"{erasure_seconds / fit_seconds:.2f}",
    )


def measure_scenario_rates(directory):
    """Return each round's lists a second: with three rules and recording, and without."""
    data = load_dataset("epinions")
    user_ids = np.random.default_rng(0).choice(list(data.users), 2000).tolist()
    rules = [
        {"boost": {"category": "Books"}, "factor": 2},
        {"pin": data.items[0], "rank": 3},
        {"fatigue": {"impressions": 3, "days": 7}},
    ]
    rates, request_count = [], 2 * len(user_ids)
    with (
        start_server(fit_served_model(), directory, "--no-train") as (port, _),
        httpx2.Client(base_url=f"http://127.0.0.1:{port}/v1", timeout=60) as client,
    ):
        client.put("scenarios/home", json={"rules": rules}).raise_for_status()
        for _ in range(ROUND_COUNT):
            rates.append([])
            for fields in ({"scenario": "home"}, {}):
                bodies = [{"user": user_id} | fields for user_id in user_ids]
                start_time = time.perf_counter()
                assert not generate_load(port, "recommend", bodies, 60, request_count)[1]
                # This route first writes the queue, so each round pays for all of its records.
                client.get(f"users/{user_ids[0]}?n=1").raise_for_status()
                rates[-1].append(request_count / (time.perf_counter() - start_time))
        with closing(sqlite3.connect(directory / "events.db")) as database:
            recorded_count = database.execute("SELECT count(*) FROM kithrec_requests").fetchone()[0]
    assert recorded_count == ROUND_COUNT * request_count
    return np.array(rates)


def report_scenario(directory, _):
    rates = measure_scenario_rates(directory)
    print_header("Lists a second with three rules, recorded", "Plain lists", "Ratio")
    ratio = np.median(rates[:, 0] / rates[:, 1])
    print_row(*(f"{rate:,.0f}" for rate in np.median(rates, axis=0)), f"{ratio:.2f}")


PARTS = {
    "scenario": report_scenario,
    "replay": report_replay,
    "size": report_size,
    "writes": report_writes,
    "erasure": report_erasure,
}

if __name__ == "__main__":
    logging.getLogger("kithrec").setLevel(logging.ERROR)
    part_name = sys.argv[1] if sys.argv[1:] else "replay"
    if part_name not in PARTS:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary_directory:
        PARTS[part_name](Path(temporary_directory), float(sys.argv[2]) if sys.argv[2:] else 1.0)
