"""The results of an evaluation: per-user metrics and their aggregates."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from kithrec.compute.kernel import Array
from kithrec.evaluation.runs import Run
from kithrec.evaluation.statistics import Clusters, Estimate, adjust_p_values
from kithrec.io.atomic import open_atomically
from kithrec.io.writer import write_table

SIGNIFICANCE_LEVEL = 0.05
#: The inclusive upper bounds of the bins. The last five for `group_size` are PFGR's.
_BIN_UPPER_BOUNDS = {"group_size": (3, 5, 10, 30, 50, 100), "history": (0, 4, 9, 19, 49, 99)}


@dataclass(frozen=True)
class Results:
    """The metrics of several systems on the same splits."""

    #: One row per seed and user, or per seed, group and member.
    subjects: pl.DataFrame
    #: For each system, a frame of metrics whose rows align with `subjects`.
    metrics_by_system: dict[str, pl.DataFrame]
    #: One row per system and seed, with list-level metrics and timings.
    runs: pl.DataFrame
    #: The metric by which the leaderboard is sorted.
    metric: str
    #: The settings that reproduce the evaluation.
    settings: dict[str, Any]

    @classmethod
    def from_runs(cls, runs: Sequence[Run], metric: str, settings: dict[str, Any]) -> Self:
        """Combine `runs`, which must include every system for every seed."""
        runs = sorted(runs, key=lambda run: run.seed)
        frames_by_system: dict[str, list[pl.DataFrame]] = {}
        for run in runs:
            for system, metric_frame in run.metrics_by_system.items():
                frames_by_system.setdefault(system, []).append(metric_frame)
        subjects = pl.concat({run.seed: run.subjects for run in runs}.values())
        systems = pl.concat((run.systems for run in runs), how="diagonal_relaxed")
        return cls(
            subjects,
            {name: pl.concat(frames) for name, frames in frames_by_system.items()},
            systems,
            metric,
            settings,
        )

    def select_systems(self, systems: Sequence[str]) -> Self:
        """Return the results of `systems` only. P-values are then adjusted over these alone."""
        runs = self.runs.filter(pl.col("system").is_in(systems))
        return replace(
            self,
            metrics_by_system={name: self.metrics_by_system[name] for name in systems},
            runs=runs,
        )

    @cached_property
    def members(self) -> pl.DataFrame:
        """A frame with every metric for each system, seed and user."""
        frames = [
            self.subjects.select(pl.lit(system).alias("system"), pl.all(), *metric_frame)
            for system, metric_frame in self.metrics_by_system.items()
        ]
        order = [name for name in ("seed", "group", "user") if name in self.subjects.columns]
        return pl.concat(frames, how="diagonal").sort(order, maintain_order=True)

    def __repr__(self) -> str:
        return f"{self.verdict}\n{self.leaderboard[:, :5]}"

    @property
    def is_for_groups(self) -> bool:
        return "group" in self.subjects.columns

    @cached_property
    def _clusters(self) -> Clusters:
        return Clusters(self.subjects)

    def _get_values(self, system: str, metric: str | None = None) -> Array:
        return self.metrics_by_system[system][metric or self.metric].cast(pl.Float64).to_numpy()

    def compute_mean(self, system: str, metric: str | None = None) -> float:
        """Return the mean of `metric` for `system`. The default is the main metric."""
        return self._clusters.compute_mean(self._get_values(system, metric))

    def estimate(
        self, system: str, metric: str | None = None, minus: str | None = None
    ) -> Estimate:
        """Estimate the mean of a metric, or the paired difference between two systems.

        Args:
            system: The name of a system in the leaderboard.
            metric: A metric such as `recall@10`. The default is the main metric.
            minus: A system whose values are subtracted, user by user.

        Returns:
            The mean, with its clustered standard error.
        """
        values = self._get_values(system, metric)
        if minus is not None:
            values = values - self._get_values(minus, metric)
        return self._clusters.estimate(values)

    def compute_p_value(self, system: str, baseline: str, null_difference: float = 0) -> float:
        """Return the Holm-adjusted p-value of the paired difference `system` - `baseline`.

        Every judgement of significance uses it. The family of tests is the better of the two
        systems against each other system, so a pair with the best system gets the leaderboard's
        p-value. The null hypothesis is that the difference equals `null_difference`.
        """
        leader, follower = sorted((system, baseline), key=self._ranking.index)
        if leader not in self._raw_p_values:
            self._raw_p_values[leader] = {
                other: self.estimate(leader, minus=other).p_value
                for other in self._ranking
                if other != leader
            }
        p_values = dict(self._raw_p_values[leader])
        if null_difference:
            difference = self.estimate(system, minus=baseline)
            p_values[follower] = replace(difference, mean=difference.mean - null_difference).p_value
        return float(adjust_p_values(np.array([*p_values.values()]))[[*p_values].index(follower)])

    @cached_property
    def _ranking(self) -> list[str]:
        return sorted(self.metrics_by_system, key=lambda system: -self.compute_mean(system))

    @cached_property
    def _raw_p_values(self) -> dict[str, dict[str, float]]:
        """A cache of the unadjusted p-values of a system against each other system."""
        return {}

    @cached_property
    def leaderboard(self) -> pl.DataFrame:
        """A frame of mean metrics with one row per system, best first.

        `low` and `high` bound the 95% confidence interval of the main metric. `p_value` is from a
        paired test against the best system, adjusted by Holm's method.
        """
        estimates = {system: self.estimate(system) for system in self.metrics_by_system}
        order = self._ranking
        p_values = [self.compute_p_value(order[0], other) for other in order[1:]]
        rows = [
            {
                "system": system,
                self.metric: estimates[system].mean,
                "low": max(0.0, estimates[system].mean - estimates[system].margin),
                "high": min(1.0, estimates[system].mean + estimates[system].margin),
                "p_value": p_value,
                **{
                    name: self.compute_mean(system, name)
                    for name in self.metrics_by_system[system].columns
                    if name != self.metric
                },
            }
            for system, p_value in zip(order, [None, *p_values], strict=True)
        ]
        list_metrics = self.runs.drop("seed").group_by("system").mean()
        return pl.DataFrame(
            rows, schema_overrides={"p_value": pl.Float64}, infer_schema_length=None
        ).join(list_metrics, on="system", maintain_order="left")

    def by(self, column: str) -> pl.DataFrame:
        """Break the main metric down by group size or by history length.

        Args:
            column: `"group_size"` or `"history"`.

        Returns:
            A frame with the columns `system`, `bin`, the main metric, and `members`, which is the
            number of users in the bin.
        """
        upper_bounds = _BIN_UPPER_BOUNDS[column]
        lower_bounds = [int(column == "group_size"), *(end + 1 for end in upper_bounds)]
        bin_labels = [
            f"{low}" if low == high else f"{low}-{high}"
            for low, high in zip(lower_bounds, upper_bounds, strict=False)
        ]
        bin_labels.append(f"{lower_bounds[-1]}+")
        bins, weights = (
            np.searchsorted(upper_bounds, self.subjects[column].to_numpy()),
            self._clusters.weights,
        )
        counts, bin_weights = np.bincount(bins), np.bincount(bins, weights)
        sums = {
            name: np.bincount(bins, weights * self._get_values(name))
            for name in sorted(self.metrics_by_system)
        }
        rows = [
            (
                system,
                bin_labels[index],
                float(totals[index] / bin_weights[index]),
                int(counts[index]),
            )
            for index in np.flatnonzero(counts)
            for system, totals in sums.items()
        ]
        return pl.DataFrame(rows, ["system", "bin", self.metric, "members"], orient="row")

    @cached_property
    def verdict(self) -> str:
        """A sentence that names the best system, its significance, and the effect of the links."""
        leaderboard = self.leaderboard
        best, best_value = leaderboard["system"][0], leaderboard[self.metric][0]
        tied_systems = leaderboard.filter(pl.col("p_value") >= SIGNIFICANCE_LEVEL)[
            "system"
        ].to_list()
        significance_text = "clearly ahead of the rest"
        if tied_systems:
            suffix = f" or {len(tied_systems) - 1} more" if len(tied_systems) > 1 else ""
            significance_text = f"though not clearly ahead of {tied_systems[0]}{suffix}"
        sentence = (
            f"{best} is best, with {self.metric.upper()} {best_value:.4f}, {significance_text}"
        )
        if pair := self.settings.get("links_compared"):
            gain, ablated_mean = self.estimate(pair[0], minus=pair[1]), self.estimate(pair[1]).mean
            if self.compute_p_value(*pair) >= SIGNIFICANCE_LEVEL or ablated_mean == 0:
                return f"{sentence}; the links make no clear difference to {pair[0]}."
            verb = "raise" if gain.mean > 0 else "lower"
            return f"{sentence}; the links {verb} {pair[0]} by {abs(gain.mean) / ablated_mean:.1%}."
        return sentence + ("; none of these models uses the links." if pair == [] else ".")

    def to_frame(self) -> pl.DataFrame:
        """Return the leaderboard with an extra column, `settings`, that holds them as JSON."""
        return self.leaderboard.with_columns(settings=pl.lit(json.dumps(self.settings)))

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the leaderboard and the settings.

        Args:
            path: The output file. Its extension selects the format.

        Raises:
            KithrecError: If the format is unsupported or the file cannot be written.
        """
        if Path(path).suffix.lower() != ".json":
            write_table(self.to_frame(), path)
            return
        content = {
            "verdict": self.verdict,
            "settings": self.settings,
            "results": self.leaderboard.to_dicts(),
        }
        with open_atomically(path) as file:
            file.write(json.dumps(content, indent=2).encode())
