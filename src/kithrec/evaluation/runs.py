"""Fitting models on one task, generating their lists, and computing the metrics."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from kithrec.compute.blocks import Workers
from kithrec.data.dataset import Dataset
from kithrec.evaluation.metrics import compute_list_metrics
from kithrec.evaluation.outputs import SystemOutput, recommend_for_groups, recommend_for_users
from kithrec.evaluation.task import Task
from kithrec.models.base import Model
from kithrec.strategies.base import Strategy

RECONSTRUCTION_SUFFIX = " (reconstruction)"


@dataclass(frozen=True)
class ModelConfig:
    """A labelled model, with the strategies to apply to its scores in a group task."""

    label: str
    model: Model[Any]
    strategies: Mapping[str, Strategy[Any]] = field(default_factory=dict)
    links: bool = True

    def format_system_name(self, strategy: str | None = None) -> str:
        parts = [self.model, *([] if strategy is None else [self.strategies[strategy]])]
        name = self.label if strategy is None else f"{self.label} + {strategy}"
        name += "" if self.links else ", no links"
        return name + RECONSTRUCTION_SUFFIX * any(part.reconstruction for part in parts)

    @property
    def strategy_labels(self) -> Sequence[str | None]:
        """The strategy labels, or `[None]` in a task for single users."""
        return list(self.strategies) if self.strategies else [None]

    @property
    def systems(self) -> list[str]:
        return [self.format_system_name(strategy) for strategy in self.strategy_labels]


@dataclass(frozen=True)
class Run:
    """The metrics of one or more systems for one seed."""

    seed: int
    #: One row per user or per (group, user) pair, with the original ids.
    subjects: pl.DataFrame
    #: For each system, a frame of metrics whose rows align with `subjects`.
    metrics_by_system: dict[str, pl.DataFrame]
    #: One row per system, with its list-level metrics and timings.
    systems: pl.DataFrame


@dataclass
class Runner:
    task: Task
    cutoffs: Sequence[int]
    seed: int
    workers: Workers
    #: Whether to compute only HR and ARHR, which is much faster.
    hits_only: bool = False

    def __post_init__(self) -> None:
        self.workers = replace(self.workers, ray=None)

    def run(self, configs: Sequence[ModelConfig]) -> list[Run]:
        """Fit and measure `configs`, which must all have the same value of `links`.

        They share the per-group preparation, so their timings are not independent.
        """
        train = self.task.train if configs[0].links else self.task.train.drop_links()
        return self.run_fitted([self.fit(config, train) for config in configs])

    def fit(self, config: ModelConfig, train: Dataset) -> tuple[ModelConfig, float]:
        """Return `config` with its model fitted on `train`, and the fit's duration in seconds."""
        start_time = time.perf_counter()
        model = config.model.fit_copy(train, self.seed, self.workers)
        return replace(config, model=model), time.perf_counter() - start_time

    def run_fitted(self, fits: Sequence[tuple[ModelConfig, float]]) -> list[Run]:
        task, cutoffs, workers = self.task, self.cutoffs, self.workers
        if task.groups is None:
            outputs = [
                [recommend_for_users(config.model, task, cutoffs, workers)] for config, _ in fits
            ]
        else:
            systems = [(config.model, list(config.strategies.values())) for config, _ in fits]
            outputs = recommend_for_groups(systems, task, cutoffs, workers, not self.hits_only)
        return [
            self.measure(dict(zip(config.systems, system_outputs, strict=True)), seconds)
            for (config, seconds), system_outputs in zip(fits, outputs, strict=True)
        ]

    def measure(self, outputs: Mapping[str, SystemOutput], fit_seconds: float | None = None) -> Run:
        systems = []
        for system, output in outputs.items():
            row: dict[str, Any] = {"system": system, "seed": self.seed}
            for cutoff, lists in () if self.hits_only else output.lists.items():
                row |= compute_list_metrics(lists, self.task.train, cutoff)
            systems.append(row | {"fit_seconds": fit_seconds, "list_seconds": output.seconds})
        metrics = {system: self._compute_metrics(output) for system, output in outputs.items()}
        table = pl.DataFrame(systems).with_columns(pl.exclude("system", "seed").cast(pl.Float64))
        return Run(self.seed, self._build_subjects(), metrics, table)

    def _compute_metrics(self, output: SystemOutput) -> pl.DataFrame:
        ground_truth, previous_lists = self.task.ground_truth, None
        columns: list[pl.Series] = []
        for cutoff, lists in output.lists.items():
            if lists is not previous_lists:
                previous_lists, ranks = lists, ground_truth.find_ranks(lists)
            columns.extend(
                (
                    ground_truth.compute_hit_metrics
                    if self.hits_only
                    else ground_truth.compute_metrics
                )(ranks, cutoff)
            )
        if output.score_metrics is not None:
            columns.extend(
                ground_truth.subjects.join(output.score_metrics, on="group", maintain_order="left")[
                    :, 2:
                ]
            )
        return pl.DataFrame(columns)

    def _build_subjects(self) -> pl.DataFrame:
        task, subjects = self.task, self.task.ground_truth.subjects
        if task.groups is not None:
            sizes = task.groups.group_by("group").len("group_size")
            subjects = subjects.join(sizes, on="group", maintain_order="left")
        lengths = np.append(task.train.history.rows.lengths, 0)
        subjects = subjects.with_columns(
            history=lengths[task.train.users.get_indices(subjects["user"])]
        )
        return task.decode_ids(subjects).select(pl.lit(self.seed, pl.Int64).alias("seed"), pl.all())
