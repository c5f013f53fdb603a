"""The default model on published splits: `python -m benchmarks.published [DATASETS]`.

`gowalla` needs ratings.* and test.*, or LightGCN's own train.txt and test.txt. `beauty` and
`sports` need ratings.* with the columns user, item and position.
"""

import sys

import polars as pl

import kithrec
from benchmarks.common import disable_notes, get_dataset_directory, print_header, print_row
from kithrec.io.split_files import read_split

SECONDS_PER_DAY = 86_400


def read_table(dataset_name, stem):
    return pl.read_csv(next(get_dataset_directory(dataset_name).glob(f"{stem}.*")))


def evaluate_lightgcn_split(dataset_name):
    """Rank the whole catalogue against the published test rows, with a cutoff of 20."""
    if (get_dataset_directory(dataset_name) / "train.txt").exists():
        train, test, _ = read_split(
            get_dataset_directory(dataset_name) / "train.txt",
            get_dataset_directory(dataset_name) / "test.txt",
            "lightgcn",
        )
    else:
        train, test = read_table(dataset_name, "ratings"), read_table(dataset_name, "test")
    return evaluate_split(train, test, 20)


def evaluate_last_item(dataset_name):
    """Rank the whole catalogue against each user's last row, with a cutoff of 10.

    As in the sequential papers, the previous row is given at request time but not trained on.
    """
    reverse_position = pl.col("position").max().over("user") - pl.col("position")
    # Only the order is known, so each user's rows are spaced a day apart and end on the same day.
    rows = read_table(dataset_name, "ratings").select(
        "user",
        "item",
        reverse_position=reverse_position,
        time=(18_000 - reverse_position) * SECONDS_PER_DAY,
    )
    train, recent, test = (
        rows.filter(condition).drop("reverse_position")
        for condition in (
            pl.col("reverse_position") > 1,
            pl.col("reverse_position") == 1,
            pl.col("reverse_position") == 0,
        )
    )
    return evaluate_split(train, test.drop("time"), 10, recent)


def evaluate_split(train, test, n, recent=None):
    train, test, recent = permute_ids(train, test, recent)
    model = kithrec.fit(kithrec.Dataset.load(train))
    lists = model.recommend_users(test.select("user"), n, recent=recent)
    metric_values = kithrec.score_lists(lists, test, [n])
    return n, f"{metric_values[f'ndcg@{n}']:.4f}", f"{metric_values[f'recall@{n}']:.4f}"


def permute_ids(*frames):
    """Permute the ids, because they are in order of first use and ties go to the lower id."""
    for column in ("user", "item"):
        ids = pl.concat(frame[column] for frame in frames if frame is not None).unique().sort()
        permuted_ids = pl.col(column).replace_strict(ids, ids.shuffle(seed=0))
        frames = [None if frame is None else frame.with_columns(permuted_ids) for frame in frames]
    return frames


EVALUATORS = {
    "gowalla": evaluate_lightgcn_split,
    "beauty": evaluate_last_item,
    "sports": evaluate_last_item,
}


def main(dataset_names):
    if unknown_names := set(dataset_names) - EVALUATORS.keys():
        sys.exit(f"Unknown data set {min(unknown_names)!r}. Choose from: {', '.join(EVALUATORS)}.")
    disable_notes()
    print_header("Data", "List length", "NDCG", "Recall")
    for dataset_name in dataset_names or EVALUATORS:
        print_row(dataset_name, *EVALUATORS[dataset_name](dataset_name))


if __name__ == "__main__":
    main(sys.argv[1:])
