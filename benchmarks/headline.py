"""The default model's speed and memory against baselines: `python -m benchmarks.headline [PARTS]`.

The default parts are fit, signals, lists, http, newer, events and first. The part `dense` takes
minutes and runs only if it is named, and `dense=0.1` scales its data to a tenth.
"""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import kithrec
from benchmarks import live, peers, synthetic
from benchmarks.common import (
    KITHREC,
    call_in_subprocess,
    disable_notes,
    find_table_paths,
    format_duration,
    load_dataset,
    load_task,
    measure_process,
    measure_seconds,
    print_header,
    print_row,
    read_peak_megabytes,
)
from benchmarks.load import ROUND_COUNT, fit_served_model, generate_load, run_server
from kithrec.data.demo import demo_tables
from kithrec.data.items.catalogue import Catalogue


def measure_rounds(*functions):
    """Return the seconds of `functions` as an array of rounds by functions, after a warm-up."""
    return np.array([list(map(measure_seconds, functions)) for _ in range(1 + ROUND_COUNT)])[1:]


def print_comparison(label, baseline_label, rounds, ratio_label, format_value=format_duration):
    """Print the medians of `rounds`, which are (kithrec, baseline) pairs, and their median ratio.

    The ratio is kithrec's value over the baseline's, inverted for durations in "times as fast".
    """
    values, baseline_values = np.atleast_2d(rounds).T
    is_inverted = ratio_label == "times as fast" and format_value is format_duration
    ratio = np.median(baseline_values / values if is_inverted else values / baseline_values)
    print_row(
        label,
        format_value(np.median(values)),
        baseline_label,
        format_value(np.median(baseline_values)),
        f"{ratio:.2f} {ratio_label}",
    )


def print_peak_memory(*megabytes):
    print_comparison(
        "Its peak memory", "ALS", megabytes, "times as much", lambda size: f"{size / 1000:.2f} GB"
    )


def format_rate(rate):
    return f"{rate:,.0f} a second"


def prepare_fit(dataset):
    """Return a function that fits a copy of `dataset`, so that no cached property is reused."""
    return lambda: kithrec.fit(
        replace(dataset, catalogue=Catalogue(dataset.catalogue.columns, len(dataset.items)))
    )


def report_fit(directory):
    tables = load_task("epinions").train.tables()
    likes_path, links_path = directory / "likes.csv", directory / "links.csv"
    tables.ratings.select("user", "item").write_csv(likes_path)
    tables.links.select("user", "friend").write_csv(links_path)
    dataset = kithrec.Dataset.load(likes_path, links=links_path)
    rounds = measure_rounds(prepare_fit(dataset), peers.ImplicitAls(dataset).fit)
    label = "Fit on epinions, as plain likes and links"
    print_comparison(label, "One ALS fit", rounds, "times as fast")
    command = [*KITHREC, "fit", likes_path, "--links", links_path, "-o", directory / "m.kith"]
    _, peak_megabytes = measure_process(*command)
    _, als_peak_megabytes = call_in_subprocess(peers.measure_als_fit, likes_path)
    print_peak_memory(peak_megabytes, als_peak_megabytes)


def report_signal_cost(_):
    for dataset_name in ("movielens", "tweetings"):
        dataset = kithrec.Dataset.load(**find_table_paths(dataset_name))
        likes_only = kithrec.Dataset.load(dataset.tables().ratings.select("user", "item"))
        rounds = measure_rounds(prepare_fit(dataset), prepare_fit(likes_only))
        label = f"Fit on {dataset_name}, with times, item text and ratings"
        print_comparison(label, "The same rows without", rounds, "times as long")


def report_batch_lists(_):
    dataset = load_task("epinions").train
    model, als = kithrec.fit(dataset), peers.ImplicitAls(dataset).fit()
    rounds = measure_rounds(model.recommend_users, als.recommend_users)
    print_comparison("Top ten for everyone on epinions", "ALS", rounds, "times as fast")


def report_http_lists(directory):
    fit_served_model().save(directory / "m.kith")
    peer_path = shutil.copy(directory / "m.kith", directory / "peer.kith")
    user_ids = np.random.default_rng(0).choice(list(load_dataset("epinions").users), (2000, 8))
    bodies = [{"user": user_id} for user_id in user_ids[:, 0].tolist()]
    with (
        run_server(*KITHREC, "serve", directory / "m.kith", "--port") as (kithrec_port, _),
        run_server(sys.executable, "-m", "benchmarks.peer_server", peer_path) as (peer_port, _),
    ):
        rates = [
            [generate_load(port, "recommend", bodies)[0] for port in (kithrec_port, peer_port)]
            for _ in range(ROUND_COUNT)
        ]
    baseline_label = "ALS behind the same server"
    print_comparison("One user over HTTP", baseline_label, rates, "times as fast", format_rate)


def report_lists_with_pending_events(directory):
    rates, first_rate = live.measure_list_rates(directory)
    for label, rounds in (
        ("The same, with 20 events newer than the model", rates[:, ::-1]),
        ("The first list after those events", [first_rate, np.median(rates[:, 0])]),
    ):
        print_comparison(label, "Without them", rounds, "times the rate", format_rate)


def report_durable_writes(directory):
    print_comparison(
        "Durable events over HTTP, 100 a request",
        "`executemany`, the same table and index",
        live.measure_write_rates(directory),
        "times the rate",
        format_rate,
    )


def report_first_run(directory):
    command = ("env", f"NUMBA_CACHE_DIR={directory}", *KITHREC, "demo")
    durations = [measure_process(*command)[0] for _ in range(2)]
    label = "The first `kithrec demo` after an install"
    print_comparison(label, "The second", durations, "times as long")


def measure_fit_and_updates(ratings_path, items_path):
    """Return the fit's seconds, its peak memory in MB, and the seconds of each update by label."""
    kithrec.fit(kithrec.Dataset.load(**demo_tables()))  # Loads the kernels.
    dataset, models = kithrec.Dataset.load(ratings_path, items=items_path), []
    fit_seconds = measure_seconds(lambda: models.append(kithrec.fit(dataset)))
    peak_megabytes = read_peak_megabytes()
    event = pl.DataFrame(
        {"user": dataset.users[0], "rating": 4.0, "time": dataset.events.times.max()}
    )
    updates = {
        "one row": event.with_columns(item=pl.lit(dataset.items[-1])),
        "one row of a new item": event.with_columns(item=pl.lit("new")),
        "2% more rows": synthetic.generate_later_ratings(dataset, 0.02),
    }
    update_seconds = {
        label: measure_seconds(lambda rows=rows: models[0].update(rows))
        for label, rows in updates.items()
    }
    return fit_seconds, peak_megabytes, update_seconds


def report_dense_fit(directory, scale=1):
    ratings_path, items_path = directory / "ratings.csv", directory / "items.csv"
    for table_name, table in synthetic.generate_dense_tables(float(scale)).items():
        table.write_csv(directory / f"{table_name}.csv")
    fit_seconds, peak_megabytes, update_seconds = call_in_subprocess(
        measure_fit_and_updates, ratings_path, items_path
    )
    als_seconds, als_peak_megabytes = call_in_subprocess(peers.measure_als_fit, ratings_path)
    label = "Fit on dense, with times, item text and ratings"
    print_comparison(label, "One ALS fit", [fit_seconds, als_seconds], "times as fast")
    print_peak_memory(peak_megabytes, als_peak_megabytes)
    for update_label, seconds in update_seconds.items():
        label = f"`update` on dense, with {update_label}"
        print_comparison(label, "Its fit", [seconds, fit_seconds], "times as long")


DEFAULT_PARTS = {
    "fit": report_fit,
    "signals": report_signal_cost,
    "lists": report_batch_lists,
    "http": report_http_lists,
    "newer": report_lists_with_pending_events,
    "events": report_durable_writes,
    "first": report_first_run,
}
PARTS = DEFAULT_PARTS | {"dense": report_dense_fit}


def main(arguments):
    disable_notes()
    print_header("Work", "kithrec", "Baseline", "Baseline's result", "Ratio")
    for part_name, *values in (argument.split("=") for argument in arguments or DEFAULT_PARTS):
        with tempfile.TemporaryDirectory() as directory:
            PARTS[part_name](Path(directory), *values)


if __name__ == "__main__":
    main(sys.argv[1:])
