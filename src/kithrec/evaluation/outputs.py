"""Generation of recommendation lists from fitted models for an evaluation task."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kithrec.compute.blocks import Workers
from kithrec.compute.csr import Csr, sort_unique
from kithrec.compute.kernel import Array
from kithrec.evaluation.task import Task
from kithrec.models.base import Model
from kithrec.recommender.facade import Recommender
from kithrec.recommender.inputs.item_lists import ItemLists
from kithrec.recommender.inputs.user_resolution import ResolvedUsers
from kithrec.recommender.lists.batches import stream_id_blocks
from kithrec.recommender.lists.group_scores import GroupCandidateScorer, GroupScores
from kithrec.recommender.lists.groups import GroupJob, GroupSource
from kithrec.recommender.lists.personal import UserJob
from kithrec.strategies.base import Strategy
from kithrec.strategies.coverage import ACCEPTABLE_FRACTION, mark_envy_free, mark_proportional

#: A fitted model, and the strategies that select from its scores.
ModelWithStrategies = tuple[Model[Any], Sequence[Strategy[Any]]]


@dataclass(frozen=True)
class SystemOutput:
    """The lists of one system."""

    #: Frames of (owner, item, rank) by cut-off, since some strategies depend on the list length.
    #: For any other system, all cut-offs share one frame.
    lists: dict[int, pl.DataFrame]
    seconds: float | None = None
    #: Per-group metrics that are computed from the model's scores, not from the answers.
    score_metrics: pl.DataFrame | None = None


def recommend_for_users(
    model: Model[Any], task: Task, cutoffs: Sequence[int], workers: Workers
) -> SystemOutput:
    start_time, users = time.perf_counter(), task.ground_truth.subjects["user"].to_list()
    options = {"candidates": task.candidates, "strict": False}
    job = Recommender(model).engine.create_job(UserJob, max(cutoffs), options)
    lists = pl.concat(table for table, _ in stream_id_blocks(job, users, workers))
    lists = lists.select("user", "item", "rank")
    return SystemOutput(dict.fromkeys(cutoffs, lists), time.perf_counter() - start_time)


def recommend_for_groups(
    systems: Sequence[ModelWithStrategies],
    task: Task,
    cutoffs: Sequence[int],
    workers: Workers,
    with_score_metrics: bool,
) -> list[list[SystemOutput]]:
    """Return the output of each strategy of each model in `systems`.

    If `with_score_metrics`, also compute `SystemOutput.score_metrics`.
    """
    assert task.groups is not None
    groups = task.groups.group_by("group").agg("user").sort("group")
    generator = _GroupListGenerator(systems, task, cutoffs, groups, with_score_metrics)
    for _ in workers.stream_blocks(
        _GroupListGenerator.recommend_for_group, generator, range(groups.height), "Recommending"
    ):
        pass
    return [[generator.build_output(buffer) for buffer in buffers] for buffers in generator.buffers]


class _OutputBuffer(NamedTuple):
    """Preallocated output arrays of one strategy, each with one row per group."""

    strategy: Strategy[Any]
    #: Item indices by cut-off and rank, padded with -1.
    items: Array
    #: The single-threaded duration of scoring plus this strategy's selection.
    seconds: Array
    #: Proportionality and envy-freeness, by cut-off.
    score_metrics: Array


class _GroupListGenerator:
    """Recommends for one group at a time. All models share its members and candidates."""

    def __init__(
        self,
        systems: Sequence[ModelWithStrategies],
        task: Task,
        cutoffs: Sequence[int],
        groups: pl.DataFrame,
        with_score_metrics: bool,
    ) -> None:
        self.models, self.cutoffs, self.with_score_metrics = (
            [model for model, _ in systems],
            cutoffs,
            with_score_metrics,
        )
        self.group_ids, self.members = groups["group"], groups["user"].to_list()
        recommender, max_cutoff = Recommender(self.models[0]), max(cutoffs)
        options = {"candidates": task.candidates, "strict": False}
        #: Each user's candidates, if a group's candidates are the union of its members'.
        self.user_candidates: ItemLists | None = None
        if task.pools_candidates:
            user_job = recommender.engine.create_job(UserJob, max_cutoff, options)
            self.user_candidates, options["candidates"] = user_job.filters.candidates, None
        self.job = recommender.engine.create_job(
            GroupJob, max_cutoff, options | {"exclude_seen": task.exclude_seen}
        )
        labels = user_job.labels if task.pools_candidates else self.job.labels
        self.item_ids = pl.Series("item", list(labels.ids), pl.String)
        shape = groups.height, len(cutoffs)
        self.buffers = [
            [
                _OutputBuffer(
                    strategy,
                    np.full((*shape, min(max_cutoff, len(self.item_ids))), -1, np.int32),
                    np.zeros(shape[0]),
                    np.zeros((*shape, 2)),
                )
                for strategy in strategies
            ]
            for _, strategies in systems
        ]

    def recommend_for_group(self, group: int) -> None:
        members = sorted(set(self.members[group]))
        shared_scorer = self.job.create_scorer(
            self.group_ids[group], ResolvedUsers.from_ids(members, self.job.recent)
        )
        items = (
            None
            if self.user_candidates is None
            else _pool_candidates(self.user_candidates, members, shared_scorer)
        )
        for model, buffers in zip(self.models, self.buffers, strict=True):
            start_time, scorer = time.perf_counter(), replace(shared_scorer, model=model)
            depth = max(self.job.n, GroupSource.initial_depth)
            scored = scorer.score(scorer.retrieve_candidates(depth) if items is None else items)
            scoring_seconds = time.perf_counter() - start_time
            acceptable = _compute_acceptability(scored) if self.with_score_metrics else ()
            for buffer in buffers:
                start_time = time.perf_counter()
                selections = scored.select_each(buffer.strategy, self.cutoffs)
                buffer.seconds[group] = scoring_seconds + time.perf_counter() - start_time
                for cutoff_index, (columns, _) in enumerate(selections):
                    buffer.items[group, cutoff_index, : len(columns)] = scored.items[columns]
                    for metric_index, table in enumerate(acceptable):
                        buffer.score_metrics[group, cutoff_index, metric_index] = (
                            table[:, columns].any(axis=1).mean()
                        )

    def build_output(self, buffer: _OutputBuffer) -> SystemOutput:
        def build_frame(cutoff_index: int) -> pl.DataFrame:
            groups, slots = np.nonzero(buffer.items[:, cutoff_index] >= 0)
            items = self.item_ids.gather(buffer.items[groups, cutoff_index, slots])
            return pl.DataFrame(
                [self.group_ids.gather(groups), items, pl.Series("rank", slots + 1)]
            )

        if buffer.strategy.depends_on_length:
            lists = {
                cutoff: build_frame(cutoff_index)
                for cutoff_index, cutoff in enumerate(self.cutoffs)
            }
        else:
            lists = dict.fromkeys(self.cutoffs, build_frame(int(np.argmax(self.cutoffs))))
        score_metrics = {
            f"{name}@{cutoff}": buffer.score_metrics[:, cutoff_index, metric_index]
            for cutoff_index, cutoff in enumerate(self.cutoffs)
            for metric_index, name in enumerate(("proportionality", "envy_freeness"))
        }
        by_group = (
            pl.DataFrame({"group": self.group_ids, **score_metrics})
            if self.with_score_metrics
            else None
        )
        return SystemOutput(lists, float(buffer.seconds.sum()), by_group)


def _pool_candidates(lists: ItemLists, members: list[str], scorer: GroupCandidateScorer) -> Array:
    """Return the union of the candidates of `members`, without the excluded items."""
    assert lists.owners is not None
    member_candidates: Csr = lists.rows.take(lists.owners.get_indices(members))
    items = sort_unique(member_candidates.columns)
    unseen: Array = items[~np.isin(items, scorer.excluded_items)]
    return unseen


def _compute_acceptability(scored: GroupScores) -> tuple[Array, ...]:
    """Return the (member, item) acceptability masks for proportionality and envy-freeness."""
    if len(scored.items) == 0:
        return ()
    unit_scores = scored.get_normalised_scores("unit")
    return tuple(
        rule(unit_scores, scored.seen, ACCEPTABLE_FRACTION)
        for rule in (mark_proportional, mark_envy_free)
    )
