"""Replay Retail Rocket's log through the client, and recount the results independently in SQL.

One user in 40 is replayed. Set `KITHREC_REPLAY_STRIDE=1` to replay them all.
"""

import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import polars as pl

import kithrec
from tests.servers import Server
from tests.waiting import wait_until

SESSION_GAP_SECONDS = 1800
SCENARIO = {
    "variants": {"new": {"share": 1}, "revisits": {"share": 1, "options": {"revisits": True}}}
}
#: The tables hold what the client sent and received, and none of the server's rows. A user's
#: sessions are numbered in order, and each starts with one request.
EXPECTED_COUNTS_SQL = """
WITH conversions AS (
    SELECT DISTINCT user, item, (
        SELECT max(session) FROM entries
        WHERE (user, item) = (events.user, events.item) AND session <= events.session
            AND (session = events.session OR NOT events.has_request_id)
    ) AS session FROM events
)
SELECT variant, count(DISTINCT user), count(*),
    sum((SELECT count(*) FROM entries e WHERE (e.user, e.session) = (r.user, r.session))),
    sum(coalesce(conversion_count, 0))
FROM requests r LEFT JOIN (
    SELECT user, session, count(*) AS conversion_count FROM conversions GROUP BY user, session
) USING (user, session)
GROUP BY variant
"""


def replay_user(client, events):
    """Request a list at the start of each session. Return the rows of the three tables."""
    rows, user = {"requests": [], "entries": [], "events": []}, events["user"][0]
    is_session_start = events["time"].diff().fill_null(0) > SESSION_GAP_SECONDS
    sessions = events.with_columns(session=is_session_start.cum_sum()).partition_by("session")
    for session, session_events in enumerate(sessions):
        reply = client.recommend_items(user, scenario="shop")
        # Every other session relies on the attribution window. Without `time`, events happen now.
        has_request_id = session % 2 == 1
        request_id = pl.lit(reply.request_id if has_request_id else None, pl.String)
        client.add_events(
            session_events.select("id", "user", "item", "kind", request_id=request_id)
        )
        rows["requests"].append((user, session, reply.variant))
        rows["entries"] += [(user, session, entry.item) for entry in reply.items]
        rows["events"] += [(user, session, item, has_request_id) for item in session_events["item"]]
    return rows


def create_log_database(user_rows):
    database = sqlite3.connect(":memory:")
    tables = {"requests": "variant", "entries": "item", "events": "item, has_request_id"}
    for table, columns in tables.items():
        database.execute(f"CREATE TABLE {table} (user, session, {columns})")
        database.execute(f"CREATE INDEX {table}_by_user ON {table} (user, session)")
        rows = [row for rows_by_table in user_rows for row in rows_by_table[table]]
        database.executemany(f"INSERT INTO {table} VALUES (?{',?' * (len(rows[0]) - 1)})", rows)
    return database


def test_replayed_counts_equal_independent_sql(real_data_directory, tmp_path):
    stride = int(os.environ.get("KITHREC_REPLAY_STRIDE", 40))
    log = (
        pl.read_csv(next(real_data_directory.glob("retailrocket/ratings.*")))
        .with_row_index("id")
        .filter(pl.col("user") % stride == 0)
        .cast({"user": pl.String, "item": pl.String})
        .sort("time", "id")
    )
    model_path, store_path = tmp_path / "shop.kith", tmp_path / "shop.db"
    kithrec.fit(kithrec.Dataset.load(log.head(len(log) // 2).drop("id"))).save(model_path)
    with (
        Server("serve", model_path, "--store", store_path, "--no-train") as server,
        kithrec.Client(server.address, timeout=600) as client,
        ThreadPoolExecutor(4) as executor,
    ):
        client.put_scenario("shop", SCENARIO)
        user_rows = list(executor.map(partial(replay_user, client), log.partition_by("user")))
        database = create_log_database(user_rows)
        expected = {variant: counts for variant, *counts in database.execute(EXPECTED_COUNTS_SQL)}
        database.close()

        def get_complete_stats():
            variants = client.get_scenario_stats("shop").variants
            return (
                all(variants[name].requests >= expected[name][1] for name in expected) and variants
            )

        counts = {
            name: [stats.users, stats.requests, stats.impressions, stats.conversions]
            for name, stats in wait_until(get_complete_stats).items()
        }
        event_count = sum(day.events for day in client.count_daily_events().days)
    print(f"{event_count} events; users, requests, impressions and conversions: {counts}")
    assert (event_count, counts) == (len(log), expected)
    assert all(min(variant_counts) > 0 for variant_counts in counts.values())
