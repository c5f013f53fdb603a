"""Export of splits for external systems, and import of the lists that they produce."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from kithrec.errors import KithrecError, format_examples
from kithrec.evaluation.metrics import read_lists
from kithrec.evaluation.outputs import SystemOutput
from kithrec.evaluation.protocols import Split
from kithrec.evaluation.task import UNKNOWN_ID_PREFIX, Task
from kithrec.io.writer import write_table
from kithrec.recommender.results import log_notes

SEED_PLACEHOLDER = "{seed}"


def write_task(task: Task, output_directory: Path) -> None:
    """Write the training tables, query ids and answers of `task` to `output_directory`."""
    tables = {name.replace("_", "-"): frame for name, frame in task.tables.get_frames().items()}
    if task.groups is None:
        tables["users"] = task.ground_truth.subjects
    else:
        tables["groups"] = task.groups
    if (candidates := task.candidates) is not None:
        if task.pools_candidates:
            candidates = tables["groups"].join(candidates, on="user").drop("user").unique()
        # Sort the candidates, since their original order would reveal the answers.
        tables["candidates"] = candidates.sort(candidates.columns)
    tables["answers"] = task.answers.sort(task.answers.columns)
    try:
        output_directory.mkdir(parents=True)
    except OSError as error:
        raise KithrecError(
            f"Cannot create the directory {output_directory}: {error.strerror}."
        ) from None
    for name, frame in tables.items():
        if frame.height:
            non_null_columns = [column for column in frame if column.count()]
            write_table(pl.DataFrame(non_null_columns), output_directory / f"{name}.csv")


def resolve_sources(label: str, source: Any, split: Split, seeds: Sequence[int]) -> dict[int, Any]:
    """Return the list source of each of `seeds`.

    `source` is a mapping from seeds to paths or frames, a path that contains `{seed}`, or, if the
    split is the same for all seeds, one path or frame.
    """
    if isinstance(source, Mapping):
        if missing_seeds := [seed for seed in seeds if seed not in source]:
            raise KithrecError(f"The lists of {label!r} have no entry for seed {missing_seeds[0]}.")
        return {seed: source[seed] for seed in seeds}
    if isinstance(source, str | os.PathLike) and SEED_PLACEHOLDER in os.fspath(source):
        return {seed: os.fspath(source).replace(SEED_PLACEHOLDER, str(seed)) for seed in seeds}
    if len(seeds) > 1 and not split.is_fixed:
        raise KithrecError(
            f"The split differs by seed, so {label!r} needs lists for each seed. Put "
            f"{SEED_PLACEHOLDER} in the"
            " path, or evaluate with one seed."
        )
    return dict.fromkeys(seeds, source)


def read_external_output(
    label: str, source: Any, task: Task, cutoffs: Sequence[int]
) -> SystemOutput:
    """Read the lists in `source`, and convert their original ids to the shuffled ids of `task`."""
    owner, original_lists = task.owner, read_lists(source, task.owner)
    lists, expected_owners = (
        task.encode_ids(original_lists),
        task.ground_truth.subjects[owner].unique(),
    )
    lists = lists.filter(pl.col(owner).is_in(expected_owners.implode()))
    if lists.is_empty():
        raise KithrecError(
            f"The lists of {label!r} are for no {owner} of this split: they have "
            f"{format_examples(original_lists[owner].unique().sort()) or 'none'}."
        )
    top_rows = lists.filter(pl.col("rank") <= max(cutoffs))
    warning_counts = {
        f"{owner}(s) have no list, and score 0.": len(expected_owners) - lists[owner].n_unique(),
        "listed item(s) are not in the data.": top_rows["item"]
        .str.starts_with(UNKNOWN_ID_PREFIX)
        .sum(),
    }
    if task.groups is None and task.tables.ratings is not None:
        training_row_count = top_rows.join(
            task.tables.ratings, on=["user", "item"], how="semi"
        ).height
        warning_counts[
            "listed item(s) are in the user's training rows. Is this the right split?"
        ] = training_row_count
    log_notes(f"{label}: {count:,} {warning}" for warning, count in warning_counts.items() if count)
    return SystemOutput(dict.fromkeys(cutoffs, lists))
