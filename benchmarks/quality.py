"""The accuracy and properties of the defaults: `python -m benchmarks.quality [PARTS]`.

A part is the name of a protocol, or `links`, `update` or `fairness`.
"""

import sys
from dataclasses import replace

import numpy as np
import polars as pl

import kithrec
from benchmarks.common import (
    disable_notes,
    get_dataset_directory,
    load_dataset,
    load_task,
    measure_median_seconds,
    measure_seconds,
    print_header,
    print_row,
    split_dataset,
)
from kithrec.compute.csr import Csr

DATASET_NAMES = ["filmtrust", "lastfm", "ciao", "epinions", "douban", "epinions-massa"]
#: For each protocol: the data sets, the models and the strategies.
EXPERIMENTS = {
    "top-n": (DATASET_NAMES, ["blend", "als"], None),
    "newcomers": (DATASET_NAMES, ["blend"], None),
    "rated": (
        [name for name in DATASET_NAMES if name != "lastfm"],
        ["listso", "listso,form=paper", "bias", "bpmf"],
        None,
    ),
    "friend-groups": (DATASET_NAMES[:5], ["blend"], ["fair", "average", "least-misery"]),
    "ego-groups": (["ciao", "epinions", "douban"], ["blend", "pfgr"], None),
    "real-groups": (["mafengwo", "camra2011"], ["blend"], None),
}


def choose_seeds(dataset_name):
    """Return three seeds for a small data set, and one for a large one, which varies less."""
    return (0, 1, 2) if load_dataset(dataset_name).row_count < 200_000 else (0,)


def report_protocol(protocol):
    dataset_names, models, strategies = EXPERIMENTS[protocol]
    for dataset_name in dataset_names:
        result = kithrec.evaluate(
            load_dataset(dataset_name),
            protocol,
            models=models,
            strategies=strategies,
            seeds=choose_seeds(dataset_name),
            test=next(get_dataset_directory(dataset_name).glob("group-test.*"), None),
        )
        systems = result.runs["system"].unique(maintain_order=True)
        if dataset_name == dataset_names[0]:
            print_header(f"{protocol}, {result.metric}", *systems)
        print_row(dataset_name, *(f"{result.estimate(system).mean:.4f}" for system in systems))


def compute_ndcg(model, task):
    lists = model.recommend_users(task.answers["user"].unique().to_list())
    return kithrec.score_lists(lists, task.answers)["ndcg@10"]


def shuffle_links(dataset):
    """Return `dataset` with the users of its graph randomly permuted."""
    links, permutation = dataset.links, np.random.default_rng(0).permutation(dataset.user_count)
    sources, targets = permutation[links.row_indices], permutation[links.columns]
    return replace(dataset, links=Csr.from_pairs(dataset.user_count, sources, targets))


def score_shuffled_links(dataset_name, seed):
    top_n = split_dataset(dataset_name, "top-n", seed)
    newcomers = split_dataset(dataset_name, "newcomers", seed)
    return [
        compute_ndcg(kithrec.fit(shuffle_links(top_n.train), seed=seed), top_n),
        compute_ndcg(kithrec.fit(top_n.train.drop_links(), seed=seed), top_n),
        compute_ndcg(kithrec.fit(shuffle_links(newcomers.train), seed=seed), newcomers),
        compute_ndcg(kithrec.fit(newcomers.train, "popular"), newcomers),
    ]


def report_shuffled_links():
    newcomer_columns = ("Newcomers, shuffled links", "Newcomers, popularity")
    print_header("NDCG@10", "Shuffled links", "No links", *newcomer_columns)
    for dataset_name in DATASET_NAMES:
        ndcgs = [score_shuffled_links(dataset_name, seed) for seed in choose_seeds(dataset_name)]
        print_row(dataset_name, *(f"{ndcg:.4f}" for ndcg in np.mean(ndcgs, axis=0)))


def compare_update_with_fit(task):
    """Return as text the NDCG@10 of an update and of a fit, and the ratio of their durations."""
    rows = task.tables.ratings.drop("count").sample(fraction=1, shuffle=True, seed=0)
    new_rows = rows.tail(rows.height // 11)
    old_tables = replace(task.tables, ratings=rows.head(-new_rows.height))
    old_model = kithrec.fit(kithrec.Dataset.from_tables(old_tables, task.scale, task.train.reading))
    models = (old_model.update(new_rows), kithrec.fit(task.train))
    ndcgs = [f"{compute_ndcg(model, task):.4f}" for model in models]
    update_seconds = measure_median_seconds(lambda: old_model.update(new_rows))
    fit_seconds = measure_seconds(lambda: kithrec.fit(replace(task.train)))
    return *ndcgs, f"{update_seconds / fit_seconds:.2f}"


def report_updates():
    print_header("A tenth more rows", "NDCG@10, updated", "NDCG@10, fresh", "Share of a fit's time")
    for dataset_name in DATASET_NAMES:
        print_row(dataset_name, *compare_update_with_fit(load_task(dataset_name)))


def report_fairness():
    strategies = ("fair", "average")
    print_header("Members with one of their own top ten", *strategies)
    for dataset_name in DATASET_NAMES[:5]:
        task = load_task(dataset_name, "friend-groups")
        model = kithrec.fit(task.train)
        groups = task.groups.group_by("group").agg("user")["user"].to_list()
        member_tables = [
            pl.concat(
                model.group_list(group, strategy=strategy, exclude_seen="all").members
                for group in groups
            )
            for strategy in strategies
        ]
        fractions = [(table["best_place"] <= 10).mean() for table in member_tables]
        print_row(dataset_name, *(f"{fraction:.1%}" for fraction in fractions))


def main(part_names):
    disable_notes()
    reports = {
        "links": report_shuffled_links,
        "update": report_updates,
        "fairness": report_fairness,
    }
    for part_name in part_names or [*EXPERIMENTS, *reports]:
        reports[part_name]() if part_name in reports else report_protocol(part_name)


if __name__ == "__main__":
    main(sys.argv[1:])
