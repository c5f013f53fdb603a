"""Time kithrec against the fastest peer library: `python -m benchmarks.speed [KEYWORDS]`."""

import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

import kithrec
from benchmarks import peers
from benchmarks.common import (
    KITHREC,
    format_duration,
    load_task,
    measure_process,
    measure_seconds,
    print_header,
    print_row,
)
from kithrec.models.request import Request
from kithrec.models.user_batch import UserBatch
from kithrec.recommender.lists.group_scores import GroupScores
from kithrec.strategies import STRATEGIES

#: A case starts no further round once it has used its time budget.
MAX_ROUNDS, TIME_BUDGET_SECONDS = 3, 10
LARGE_DATASET, MEDIUM_DATASET = "epinions-massa", "epinions"


@dataclass(frozen=True)
class Workload:
    run: Callable
    format_quality: Callable = lambda _: ""
    call_count: int = 1


def format_ndcg(dataset_name, lists, protocol="top-n"):
    cutoff = 5 if protocol == "rated" else 10
    metric_values = kithrec.score_lists(lists, load_task(dataset_name, protocol).answers, [cutoff])
    return f"{metric_values[f'ndcg@{cutoff}']:.4f}"


@cache
def fit_model(dataset_name, model_name):
    return kithrec.fit(load_task(dataset_name).train, model_name)


@cache
def fit_peer(dataset_name):
    return peers.ImplicitAls(load_task(dataset_name).train).fit()


def prepare_fit(system, dataset_name, model_name):
    dataset = load_task(dataset_name).train

    def fit_copy():  # A copy reuses no cached property.
        return kithrec.fit(replace(dataset), model_name)

    return Workload(
        fit_copy if system == "kithrec" else peers.ImplicitAls(dataset).fit,
        lambda model: format_ndcg(dataset_name, model.recommend_users()),
    )


def prepare_batch_lists(system, dataset_name, model_name):
    return Workload(
        fit_model(dataset_name, model_name).recommend_users
        if system == "kithrec"
        else fit_peer(dataset_name).recommend_users,
        partial(format_ndcg, dataset_name),
    )


def prepare_rating_fit(system, dataset_name, model_name):
    task = load_task(dataset_name, "rated")
    if system == "kithrec":
        return Workload(
            lambda: kithrec.fit(replace(task.train), model_name, tolerance=0),
            lambda model: format_ndcg(
                dataset_name, model.recommend_users(candidates=task.candidates), "rated"
            ),
        )
    return Workload(
        peers.CornacSoRec(task.train).fit,
        lambda model: format_ndcg(dataset_name, model.rank_candidates(task.candidates), "rated"),
    )


def sample_users(dataset_name, shape):
    dataset = load_task(dataset_name).train
    return np.random.default_rng(0).choice(
        np.flatnonzero(dataset.history.rows.lengths), shape, replace=False
    )


def prepare_user_lists(system, dataset_name, model_name):
    users, dataset = sample_users(dataset_name, 300).tolist(), load_task(dataset_name).train
    recommend = (
        fit_model(dataset_name, model_name).recommend
        if system == "kithrec"
        else fit_peer(dataset_name).recommend
    )
    user_keys = [dataset.users[user] for user in users] if system == "kithrec" else users
    return Workload(lambda: [recommend(user) for user in user_keys], call_count=len(users))


def prepare_group_lists(system, dataset_name, model_name):
    groups, dataset = sample_users(dataset_name, (50, 8)), load_task(dataset_name).train
    if system == "kithrec":
        model, member_ids = (
            fit_model(dataset_name, model_name),
            [[dataset.users[user] for user in group] for group in groups],
        )
        return Workload(
            lambda: [model.recommend_group(group) for group in member_ids], call_count=len(groups)
        )
    als, gfar = fit_peer(dataset_name), peers.create_aggregator("gfar")

    def recommend_group(group):
        scores = np.array([als.model.item_factors @ als.model.user_factors[user] for user in group])
        scores[:, als.seen[group].indices] = scores.min()
        return gfar.aggregate(scores, 10)

    return Workload(lambda: [recommend_group(group) for group in groups], call_count=len(groups))


def prepare_aggregation(system, dataset_name, strategy):
    dataset = load_task(dataset_name).train
    request, items = (
        Request.from_members(
            dataset, UserBatch.from_users(dataset, sample_users(dataset_name, 1000))
        ),
        np.arange(len(dataset.items)),
    )
    scores = np.ascontiguousarray(fit_model(dataset_name, "als").model.score(request, items))
    scores = (scores - scores.min()) / np.ptp(scores)

    def format_mean_score(columns):
        return f"{scores[:, list(columns)].mean():.4f}"

    if system == "peer":
        return Workload(
            partial(peers.create_aggregator(strategy).aggregate, scores, 10), format_mean_score
        )
    create_group_scores = partial(
        GroupScores, request, "real", items, scores, np.zeros(scores.shape, bool)
    )
    return Workload(
        lambda: create_group_scores().select(STRATEGIES[strategy](), 10).columns, format_mean_score
    )


#: Each case is a label, a function that prepares a workload, a data set and a model or strategy.
CASES = [
    ("Fit", prepare_fit, MEDIUM_DATASET, "als"),
    ("Fit", prepare_fit, LARGE_DATASET, "als"),
    ("Fit", prepare_fit, MEDIUM_DATASET, "blend"),
    ("Fit", prepare_fit, LARGE_DATASET, "blend"),
    ("Top-10 for all", prepare_batch_lists, MEDIUM_DATASET, "als"),
    ("Top-10 for all", prepare_batch_lists, LARGE_DATASET, "als"),
    ("Top-10 for all", prepare_batch_lists, LARGE_DATASET, "blend"),
    ("Fit, 100 steps", prepare_rating_fit, LARGE_DATASET, "listso"),
    ("Fit, 100 steps", prepare_rating_fit, LARGE_DATASET, "sorec"),
    ("One user", prepare_user_lists, LARGE_DATASET, "blend"),
    ("Group of 8", prepare_group_lists, MEDIUM_DATASET, "blend"),
    *[
        ("1,000 members", prepare_aggregation, MEDIUM_DATASET, strategy)
        for strategy in ("gfar", "ep-fuzzda", "greedy-lm", "sp-greedy")
    ],
]


def report_case(case_index, with_memory):
    label, prepare, dataset_name, method_name = CASES[case_index]
    workloads = [prepare(system, dataset_name, method_name) for system in ("kithrec", "peer")]
    # This run is also the warm-up.
    qualities = [workload.format_quality(workload.run()) for workload in workloads]
    rounds = [[measure_seconds(workload.run) for workload in workloads]]
    while len(rounds) < MAX_ROUNDS and np.sum(rounds) < TIME_BUDGET_SECONDS:
        rounds.append([measure_seconds(workload.run) for workload in workloads])
    times = np.array(rounds) / [workload.call_count for workload in workloads]
    command = (sys.executable, "-m", __spec__.name, "--once", case_index)
    peak_megabytes = [
        f"{measure_process(*command, system)[1]:.0f}"
        for system in ("kithrec", "peer")
        if with_memory
    ]
    ratio = statistics.median(times[:, 1] / times[:, 0])
    print_row(
        f"{label}: `{method_name}`, {dataset_name}",
        *map(format_duration, np.median(times, axis=0)),
        f"{ratio:.2f}",
        " / ".join(filter(None, qualities)),
        *[" / ".join(peak_megabytes)] * with_memory,
    )


def report_command_start(with_memory):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "m.kith")
        fit_model(LARGE_DATASET, "blend").save(path)
        commands = (
            [*KITHREC, "recommend", path, "--user", load_task(LARGE_DATASET).train.users[0]],
            [sys.executable, "-c", "import numba, polars"],
        )
        runs = np.array([[measure_process(*command) for command in commands] for _ in range(9)])
    times, peak_megabytes = np.median(runs, axis=0).T
    ratio = statistics.median(runs[:, 1, 0] / runs[:, 0, 0])
    print_row(
        f"`recommend --user`, whole command, {LARGE_DATASET}",
        *map(format_duration, times),
        f"{ratio:.2f}",
        "",
        *[f"{peak_megabytes[0]:.0f} / {peak_megabytes[1]:.0f}"] * with_memory,
    )


def main(arguments):
    """Run the cases that match a keyword. `--no-memory` skips measuring the peak memory."""
    if arguments[:1] == ["--once"]:
        _, prepare, dataset_name, method_name = CASES[int(arguments[1])]
        prepare(arguments[2], dataset_name, method_name).run()
        return
    keywords = [keyword for keyword in arguments if not keyword.startswith("--")]
    with_memory = "--no-memory" not in arguments
    print_header("Work", "kithrec", "Peer", "Times as fast", "Quality", *["Peak MB"] * with_memory)
    for case_index, (label, _, dataset_name, method_name) in enumerate(CASES):
        if not keywords or any(
            keyword in f"{label} {method_name} {dataset_name}" for keyword in keywords
        ):
            report_case(case_index, with_memory)
    if not keywords or "command" in keywords:
        report_command_start(with_memory)


if __name__ == "__main__":
    main(sys.argv[1:])
