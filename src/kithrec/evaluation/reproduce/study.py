"""Shared parts of the reproductions: dataset loading, checkpoints and tests of claims."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import xxhash

import kithrec
from kithrec.compute.blocks import Workers
from kithrec.data.dataset import Dataset
from kithrec.errors import KithrecError
from kithrec.evaluation.experiment import describe_settings
from kithrec.evaluation.protocols import Split
from kithrec.evaluation.reports import charts, glossary
from kithrec.evaluation.reports.html_report import Report, Section
from kithrec.evaluation.results import SIGNIFICANCE_LEVEL, Results
from kithrec.evaluation.runs import ModelConfig, Run
from kithrec.io.atomic import open_atomically
from kithrec.io.writer import write_table
from kithrec.models.base import Model


@dataclass
class Study:
    data_directory: Path
    #: The directory of completed runs, from which an interrupted study resumes.
    checkpoint_directory: Path
    quick: bool
    workers: Workers
    #: Additional models for the main tables, by label.
    models: Mapping[str, Model[Any]] = field(default_factory=dict)
    #: The number of repeats, or None for the paper's default.
    repeats: int | None = None
    sections: list[Section] = field(default_factory=list)
    #: The outcome of each claim on each dataset.
    findings: dict[str, dict[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.repeats is not None and self.repeats < 1:
            raise KithrecError(f"Expected `repeats` of 1 or more, got {self.repeats}.")

    def load_datasets(self, names: Sequence[str]) -> dict[str, Dataset]:
        def find_table(name: str, table: str) -> Path | None:
            return next(iter(sorted((self.data_directory / name).glob(f"{table}.*"))), None)

        datasets = {
            name: Dataset.load(
                find_table(name, "ratings"),
                links=find_table(name, "links"),
                items=find_table(name, "items"),
            )
            for name in names
            if find_table(name, "ratings") and find_table(name, "links")
        }
        if not datasets:
            raise KithrecError(
                f"{self.data_directory} has no subdirectory {' or '.join(names)} with ratings "
                "and links. `kithrec fetch` creates them."
            )
        return datasets

    def list_seeds(self, default_count: int) -> list[int]:
        return list(range(self.repeats or (1 if self.quick else default_count)))

    @staticmethod
    def make_unique_label(label: str, reserved_labels: Collection[str]) -> str:
        """Return `label`, with a suffix if it is in `reserved_labels`, the paper's systems."""
        return f"{label}, as named" if label in reserved_labels else label

    def load_or_run(
        self,
        data: Dataset,
        split: Split,
        variant: Any,
        seed: int,
        configs: Sequence[ModelConfig],
        run_configs: Callable[[Sequence[ModelConfig]], list[Run]],
    ) -> list[Run]:
        """Return the run of each of `configs`, computing those that have no checkpoint.

        Missing runs are computed in one call of `run_configs`. `variant` is added to the checkpoint
        key to distinguish experiments on the same split.
        """
        arrays = (*data.history.rows, *data.links, *data.catalogue.categories)
        data_digest = xxhash.xxh3_64_hexdigest(b"".join(array.tobytes() for array in arrays))

        def build_path(key_configs: Sequence[ModelConfig], part: str) -> Path:
            checkpoint_key = json.dumps(
                [data_digest, describe_settings(data, split, key_configs), variant, seed]
            )
            digest = xxhash.xxh3_64_hexdigest(checkpoint_key.encode())
            return self.checkpoint_directory / f"{digest}-{part}.parquet"

        missing = [config for config in configs if not build_path([config], "systems").exists()]
        for config, result in zip(missing, run_configs(missing) if missing else (), strict=True):
            self.checkpoint_directory.mkdir(exist_ok=True)
            structs = [
                metrics.to_struct(system) for system, metrics in result.metrics_by_system.items()
            ]
            if not build_path([], "who").exists():
                write_table(result.subjects, build_path([], "who"))
            with open_atomically(build_path([config], "figures")) as file:
                pl.DataFrame(structs).write_parquet(file)
            write_table(result.systems, build_path([config], "systems"))
        read_parquet = partial(pl.read_parquet, glob=False)
        subjects = read_parquet(build_path([], "who"))
        return [
            Run(
                seed,
                subjects,
                {
                    column.name: column.struct.unnest()
                    for column in read_parquet(build_path([config], "figures"))
                },
                read_parquet(build_path([config], "systems")),
            )
            for config in configs
        ]

    def check_superiority(
        self, claim: str, name: str, result: Results, system: str, baselines: Sequence[str]
    ) -> None:
        """Record whether `system` significantly beats all `baselines`, or loses to any."""
        gaps = {baseline: result.estimate(system, minus=baseline).mean for baseline in baselines}
        outcomes = {_evaluate_difference(result, system, baseline) for baseline in baselines}
        outcome = next(
            outcome for outcome in ("does not hold", "unclear", "holds") if outcome in outcomes
        )
        strongest_baseline = min(gaps, key=gaps.__getitem__)
        self.record_finding(
            claim, name, outcome, f"{gaps[strongest_baseline]:+.4f} against {strongest_baseline}"
        )

    def check_relative_gain(
        self, claim: str, name: str, result: Results, system: str, baseline: str, share: float
    ) -> None:
        """Record whether `system` gains significantly more or less than `share` of `baseline`."""
        gain, base = result.estimate(system, minus=baseline).mean, result.compute_mean(baseline)
        outcome = _evaluate_difference(result, system, baseline, share * base)
        self.record_finding(claim, name, outcome, f"{gain / max(base, 1e-12):+.1%}")

    def record_finding(self, claim: str, name: str, outcome: str, evidence: str) -> None:
        self.findings.setdefault(claim, {})[name] = f"{outcome}: {evidence}"

    def add_plot(
        self,
        title: str,
        text: str,
        series: Mapping[str, Sequence[float]],
        ticks: Sequence[Any],
        x_label: str,
        y_label: str,
    ) -> None:
        chart = charts.plot_lines(series, [str(tick) for tick in ticks], x_label, y_label)
        self.sections.append(Section(title, text, chart))

    def build_report(
        self, title: str, summary: str, metric_names: Sequence[str], settings: dict[str, Any]
    ) -> Report:
        outcomes = [
            finding.partition(":")[0]
            for findings_by_dataset in self.findings.values()
            for finding in findings_by_dataset.values()
        ]
        verdict = (
            f"Of {len(outcomes)} checks of the paper's claims, {outcomes.count('holds')} hold "
            f"here, {outcomes.count('does not hold')} do not, and "
            f"{outcomes.count('unclear')} are unclear."
        )
        text = (
            "Paired tests at the 5% level, adjusted by Holm's method as in the leaderboards. "
            "'Unclear': this run cannot tell the systems apart."
        )
        settings = {"kithrec": kithrec.__version__, "quick": self.quick, **settings}
        glossary_section = Section(
            "Definitions of the metrics",
            glossary.INTRODUCTION,
            definitions=glossary.collect_definitions(metric_names),
        )
        return Report(
            title,
            verdict,
            summary,
            [Section("The claims", text, table=self.claims), *self.sections, glossary_section],
            settings,
        )

    @property
    def claims(self) -> pl.DataFrame:
        return pl.DataFrame(
            [
                {"Claim": claim, **findings_by_dataset}
                for claim, findings_by_dataset in self.findings.items()
            ]
        )


def _evaluate_difference(result: Results, system: str, baseline: str, threshold: float = 0) -> str:
    """Return the outcome of the claim that `system` - `baseline` exceeds `threshold`."""
    if result.compute_p_value(system, baseline, threshold) >= SIGNIFICANCE_LEVEL:
        return "unclear"
    return "holds" if result.estimate(system, minus=baseline).mean > threshold else "does not hold"


def format_with_published(value: float, published_value: float | None) -> str:
    """Format `value`, followed by `published_value` in parentheses if there is one."""
    return f"{value:.3f}" if published_value is None else f"{value:.3f} ({published_value:.3f})"
