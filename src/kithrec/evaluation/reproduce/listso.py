"""The experiments in section 4 of the ListSo paper."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from kithrec.data.dataset import Dataset
from kithrec.evaluation.protocols import Split
from kithrec.evaluation.reports.html_report import Report, Section
from kithrec.evaluation.reports.report import build_leaderboard_section
from kithrec.evaluation.reproduce.published import get_published_value
from kithrec.evaluation.reproduce.study import Study, format_with_published
from kithrec.evaluation.results import Results
from kithrec.evaluation.runs import ModelConfig, Run, Runner
from kithrec.evaluation.task import Task
from kithrec.models import MODELS

HELD_OUT_COUNTS = (10, 15, 20, 25, 30)
MALICIOUS_SHARES = (0, 0.1, 0.2, 0.3, 0.4, 0.5)
QUICK_ROW_COUNT = 50_000
METRIC = "ndcg@5"


def _build_paper_config(label: str = "ListSo", **options: Any) -> ModelConfig:
    return ModelConfig(label, MODELS["listso"](form="paper", **options))


def _build_configs() -> dict[str, ModelConfig]:
    names = {
        "SoRec": "sorec",
        "BPMF": "bpmf",
        "ListRank-MF": "listrank-mf",
        "ListPMF": "listpmf",
        "ListSo, our form": "listso",
        "bias": "bias",
        "popular": "popular",
        "random": "random",
    }
    paper_configs = {
        "ListSo": _build_paper_config(),
        "ListPe": _build_paper_config("ListPe", similarity="pearson"),
    }
    return paper_configs | {
        label: ModelConfig(label, MODELS[name]()) for label, name in names.items()
    }


def reproduce(study: Study) -> Report:
    seeds = study.list_seeds(3)
    sizes = {}
    for name, full_data in study.load_datasets(["filmtrust", "epinions-massa"]).items():
        data = _sample_users(full_data) if study.quick else full_data
        sizes[name] = repr(data)
        experiments = _Experiments(study, name, data, seeds)
        experiments.compare_systems()
        experiments.compare_depths()
        experiments.run_option_sweeps()
        experiments.measure_attack_robustness()
    scope = (
        "Sampled: one seed, coarser sweeps, and a sample of the users of any large set. "
        * study.quick
    )
    summary = (
        f"{scope}'ListSo' is the form as printed. Figures in brackets are the paper's; its exact "
        "gain and split are lost, so compare orders rather than levels. Gain here is 2^r - 1."
    )
    return study.build_report(
        "Reproducing ListSo", summary, [METRIC, "err@5"], {"seeds": seeds, "data": sizes}
    )


def _sample_users(data: Dataset) -> Dataset:
    """Sample users, with their rows and outgoing links, to about `QUICK_ROW_COUNT` rows."""
    is_sampled = np.random.default_rng(0).random(data.user_count) < QUICK_ROW_COUNT / data.row_count
    sampled_data = replace(
        data.filter_rows(is_sampled[data.history.rows.row_indices]),
        links=data.links.filter_entries(is_sampled[data.links.row_indices]),
    )
    return Dataset.from_tables(replace(sampled_data.tables(), items=None), data.scale, data.reading)


@dataclass(frozen=True)
class _Experiments:
    study: Study
    name: str
    data: Dataset
    seeds: list[int]

    def measure(
        self, configs: Sequence[ModelConfig], held_out: int = 10, attacker_share: float = 0
    ) -> Results:
        study, split, runs = self.study, Split("rated", held_out=held_out), []

        @lru_cache(1)
        def get_runner(seed: int) -> Runner:
            task = split.create_task(self.data, seed).shuffle_ids(seed)
            return Runner(
                invert_ratings(task, attacker_share, seed) if attacker_share else task,
                [5],
                seed,
                study.workers,
            )

        def run_configs(seed: int, pending_configs: Sequence[ModelConfig]) -> list[Run]:
            return get_runner(seed).run(pending_configs)

        jobs = list(product(self.seeds, configs))
        for seed, config in study.workers.track_progress(
            jobs, "Runs of this experiment", len(jobs)
        ):
            runs += study.load_or_run(
                self.data, split, attacker_share, seed, [config], partial(run_configs, seed)
            )
        return Results.from_runs(runs, METRIC, {"protocol": split.protocol})

    def compare_systems(self) -> None:
        study, name, configs = self.study, self.name, _build_configs()
        for label, model in study.models.items():
            config = ModelConfig(study.make_unique_label(label, configs), model)
            configs[config.label] = config
        results = {count: self.measure(list(configs.values()), count) for count in HELD_OUT_COUNTS}
        study.sections.append(
            build_leaderboard_section(results[10], f"{name}: all systems, 10 items held out")
        )
        for metric, table_number in ((METRIC, 4), ("err@5", 5)):
            rows = [
                {"system": config.format_system_name()}
                | {
                    f"{count} held out": format_with_published(
                        result.estimate(config.format_system_name(), metric).mean,
                        get_published_value("listso", name, label, metric, count),
                    )
                    for count, result in results.items()
                }
                for label, config in configs.items()
            ]
            study.sections.append(
                Section(f"{name}: Table {table_number}, {metric.upper()}", table=pl.DataFrame(rows))
            )
        times = pl.concat(
            result.runs.with_columns(held_out=pl.lit(f"{count} held out"))
            for count, result in results.items()
        )
        table = times.pivot(
            "held_out", index="system", values="fit_seconds", aggregate_function="median"
        )
        study.sections.append(Section(f"{name}: seconds to fit (Figure 7)", table=table))
        baselines = [
            configs[label].format_system_name()
            for label in ("SoRec", "BPMF", "ListRank-MF", "ListPMF")
        ]
        study.check_superiority(
            "ListSo beats SoRec, BPMF, ListRank-MF and ListPMF",
            name,
            results[10],
            "ListSo",
            baselines,
        )
        study.check_superiority(
            "Plackett-Luce neighbours beat Pearson's", name, results[10], "ListSo", ["ListPe"]
        )

    def compare_depths(self) -> None:
        result = self.measure([_build_paper_config(f"k = {k}", k=k) for k in (1, 2, 3)])
        rows = [
            {
                "depth": f"k = {k}",
                **{
                    metric.upper(): format_with_published(
                        result.estimate(f"k = {k}", metric).mean,
                        get_published_value("listso", self.name, "depth", metric, k),
                    )
                    for metric in (METRIC, "err@5")
                },
                "seconds": result.runs.filter(system=f"k = {k}")["fit_seconds"].median(),
                "the paper's seconds": get_published_value(
                    "listso", self.name, "depth", "seconds", k
                ),
            }
            for k in (1, 2, 3)
        ]
        self.study.sections.append(
            Section(f"{self.name}: Table 3, the depth k", table=pl.DataFrame(rows))
        )
        pair = result.select_systems(["k = 3", "k = 1"])
        self.study.check_superiority(
            "A larger k is more accurate", self.name, pair, "k = 3", ["k = 1"]
        )

    def run_option_sweeps(self) -> None:
        tenths = [step / 10 for step in range(0, 11, 2 if self.study.quick else 1)]
        sweeps: list[tuple[str, Sequence[float], str, float, float]] = [
            ("alpha", tenths, "Neighbours help (alpha 0.6 against 1)", 0.6, 1.0),
            ("lambda_t", tenths, "Trust helps (lambda_t 0.8 against 0)", 0.8, 0.0),
            ("factors", range(10, 36, 5), "Longer vectors help (d 35 against 10)", 35, 10),
        ]
        for option, values, claim, claimed_better, claimed_worse in sweeps:
            labels = {value: f"{option} = {value:g}" for value in values}
            result = self.measure(
                [_build_paper_config(label, **{option: value}) for value, label in labels.items()]
            )
            series = {"ListSo": [result.estimate(label).mean for label in labels.values()]}
            seconds = result.runs["fit_seconds"].to_numpy()
            margin = result.estimate(labels[claimed_better]).margin
            text = (
                f"Each 95% interval is about ±{margin:.4f}. "
                f"A fit takes {seconds.min():.1f} to {seconds.max():.1f} s."
            )
            self.study.add_plot(
                f"{self.name}: the sweep of {option}", text, series, values, option, METRIC.upper()
            )
            pair = result.select_systems([labels[claimed_better], labels[claimed_worse]])
            self.study.check_superiority(
                claim, self.name, pair, labels[claimed_better], [labels[claimed_worse]]
            )

    def measure_attack_robustness(self) -> None:
        all_configs = _build_configs()
        baselines = ("SoRec", "ListRank-MF", "ListPMF")
        labels = ("ListSo", "ListSo, our form", *baselines, "random")
        configs = [all_configs[label] for label in labels]
        results = [self.measure(configs, attacker_share=share) for share in MALICIOUS_SHARES]
        series = {
            config.format_system_name(): [
                result.estimate(config.format_system_name()).mean for result in results
            ]
            for config in configs
        }
        text = "Our attack: that share has its training ratings reversed, and is not scored."
        ticks = [f"{share:.0%}" for share in MALICIOUS_SHARES]
        self.study.add_plot(
            f"{self.name}: malicious raters (Figure 8)",
            text,
            series,
            ticks,
            "Malicious users",
            METRIC.upper(),
        )
        claim = "With 30% malicious raters, ListSo beats SoRec, ListRank-MF and ListPMF"
        systems = [all_configs[label].format_system_name() for label in baselines]
        attacked = results[MALICIOUS_SHARES.index(0.3)].select_systems(["ListSo", *systems])
        self.study.check_superiority(claim, self.name, attacked, "ListSo", systems)


def invert_ratings(task: Task, share: float, seed: int) -> Task:
    """Reverse the training ratings of a random `share` of users, and drop their answers."""
    ratings, users = task.tables.ratings, task.train.users.ids
    assert ratings is not None
    attackers = users.filter(np.random.default_rng([seed, 3]).random(len(users)) < share)
    is_attacker = pl.col("user").is_in(attackers.implode())
    reversed_rating = task.scale.low + task.scale.high - pl.col("rating")
    ratings = ratings.with_columns(
        rating=pl.when(is_attacker).then(reversed_rating).otherwise("rating")
    )
    return replace(
        task,
        tables=replace(task.tables, ratings=ratings),
        answers=task.answers.filter(~is_attacker),
    )
