"""The runs of PFGR's experiments. All runs of a repeat share one split and the fitted models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import polars as pl

from kithrec.data.dataset import Dataset
from kithrec.evaluation.experiment import create_labelled_instances
from kithrec.evaluation.groups import build_groups
from kithrec.evaluation.protocols import Split
from kithrec.evaluation.reproduce.score_table import ScoreTable
from kithrec.evaluation.reproduce.study import Study
from kithrec.evaluation.runs import ModelConfig, Run, Runner
from kithrec.evaluation.task import Task
from kithrec.models import MODELS
from kithrec.strategies import STRATEGIES

CUTOFFS = (5, 10, 15, 20, 25)
PRIORS = ("alpha", "beta1", "beta2", "rho", "eta1", "eta2")
ACTIVE_SHARES = {f"{share:.0%} active": share for share in (0.1, 0.3, 0.4, 0.5)}
QUICK_GROUP_COUNT = 80
#: Each of the 42 settings of the priors is run on this many groups in every repeat.
SWEEP_GROUP_COUNT = 500
CONFLICT_GROUP_COUNT, CONFLICT_GROUP_SIZE = 25, 100
#: The paper does not name the model behind its aggregation baselines, so both are used.
PREDICTORS = ("BPMF", "item-knn")
AGGREGATION_STRATEGIES = (
    "average",
    "least-misery",
    "ef-greedy",
    "sp-greedy",
    "greedy-lm",
    "greedy-var",
)
GAME_STRATEGIES = ("usrg", "nigr", "coagr", "gtbt")
PERSONAL_PRIOR_SUFFIX = ", personal prior"

Experiment = Literal["main", "conflict", "priors"]
METRICS: Mapping[Experiment, str] = {"main": "hr@10", "conflict": "arhr@10", "priors": "hr@10"}


def _build_config(label: str, model: str, strategies: Any, **options: Any) -> ModelConfig:
    return ModelConfig(
        label, MODELS[model](**options), create_labelled_instances(STRATEGIES, strategies)
    )


def _create_rowwise_strategy(name: str) -> Any:
    """Return strategy `name` with per-member score scaling. NonCG is USRG and PCG is CoaGR."""
    return type(name, (STRATEGIES[name],), {"needs": "own-unit", "__module__": __name__})()


def build_configs(study: Study) -> dict[str, ModelConfig]:
    quick_options = {"sweeps": 30} if study.quick else {}
    # Strategies differ only if the members' scores do, so they use the personal prior.
    coalitions = {label: f"acg,active_share={share}" for label, share in ACTIVE_SHARES.items()}
    games = {"NonCG": _create_rowwise_strategy("usrg"), "PCG": _create_rowwise_strategy("coagr")}
    paper_configs = [
        _build_config("PFGR", "pfgr", "acg", prior="popularity"),
        _build_config("Simple_PFGR", "pfgr", "acg", prior="popularity", links=False),
        _build_config(
            "PFGR" + PERSONAL_PRIOR_SUFFIX, "pfgr", {"acg": "acg", **coalitions, **games}
        ),
        _build_config("Simple_PFGR" + PERSONAL_PRIOR_SUFFIX, "pfgr", "acg", links=False),
        _build_config("PFGR, flat prior", "pfgr", "acg", prior="flat"),
        _build_config("BPMF", "bpmf", AGGREGATION_STRATEGIES + GAME_STRATEGIES, **quick_options),
        _build_config("item-knn", "item-knn", AGGREGATION_STRATEGIES + GAME_STRATEGIES),
        _build_config("COM", "com", "product", **quick_options),
        _build_config("CrowdRec", "crowdrec", "product", **quick_options),
        _build_config("popular", "popular", "product"),
        _build_config("random", "random", "average"),
    ]
    extra_configs = [
        ModelConfig(
            study.make_unique_label(label, [config.label for config in paper_configs]),
            model,
            create_labelled_instances(STRATEGIES, model.default_strategy),
        )
        for label, model in study.models.items()
    ]
    return {config.label: config for config in paper_configs + extra_configs}


def build_prior_configs(study: Study) -> dict[tuple[str, float], ModelConfig]:
    """Return a config for each value of each prior, with the other priors at their defaults."""
    values = (0.2, 0.8) if study.quick else (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
    return {
        (prior, value): _build_config(
            f"{prior} = {value}", "pfgr", "acg", prior="popularity", **{prior: value}
        )
        for prior in PRIORS
        for value in values
    }


@dataclass
class Repeat:
    study: Study
    data: Dataset
    seed: int
    _fits: dict[str, tuple[ModelConfig, float]] = field(default_factory=dict)

    @property
    def split(self) -> Split:
        return Split("ego-groups", group_count=QUICK_GROUP_COUNT if self.study.quick else 10**9)

    def run_experiments(self) -> dict[Experiment, list[Run]]:
        study, all_configs = self.study, list(build_configs(self.study).values())
        configs_by_experiment: Mapping[Experiment, Sequence[ModelConfig]] = {
            "main": all_configs,
            "conflict": all_configs,
            "priors": list(build_prior_configs(study).values()),
        }
        variant = SWEEP_GROUP_COUNT, CONFLICT_GROUP_COUNT, CONFLICT_GROUP_SIZE
        return {
            name: study.load_or_run(
                self.data,
                self.split,
                [name, variant],
                self.seed,
                configs,
                partial(self._run_experiment, name),
            )
            for name, configs in configs_by_experiment.items()
        }

    def _run_experiment(self, experiment: Experiment, configs: Sequence[ModelConfig]) -> list[Run]:
        workers, cutoffs = self.study.workers, CUTOFFS if experiment == "main" else [10]
        runner = Runner(self._build_task(experiment), cutoffs, self.seed, workers, hits_only=True)
        for config in configs:
            if config.label not in self._fits:
                self._fits[config.label] = runner.fit(config, runner.task.train)
        # A score table is large, so only one is in memory at a time.
        precomputed_labels = [
            config.label
            for config in configs
            if config.label in PREDICTORS and experiment == "main" and not self.study.quick
        ]
        other_labels = [
            config.label for config in configs if config.label not in precomputed_labels
        ]
        fits = [self._fits[label] for label in other_labels]
        runs = dict(zip(other_labels, runner.run_fitted(fits) if fits else (), strict=True))
        for label in precomputed_labels:
            config, seconds = self._fits[label]
            [runs[label]] = runner.run_fitted(
                [(replace(config, model=ScoreTable.from_model(config.model, workers)), seconds)]
            )
        return [runs[config.label] for config in configs]

    @cached_property
    def _task(self) -> Task:
        return self.split.create_task(self.data, self.seed).shuffle_ids(self.seed)

    def _build_task(self, experiment: Experiment) -> Task:
        task, rng = self._task, np.random.default_rng([self.seed, 4])
        assert task.groups is not None
        if experiment == "main":
            return task
        if experiment == "priors":
            shuffled_groups = rng.permutation(task.groups["group"].unique().sort().to_list())
            is_chosen = pl.col("group").is_in(shuffled_groups[:SWEEP_GROUP_COUNT].tolist())
            return task.replace_groups(task.groups.filter(is_chosen))
        # The paper splits five large groups by category. These have two halves with dissimilar
        # preferences.
        size = min(CONFLICT_GROUP_SIZE, task.answers["user"].n_unique())
        count = 5 if self.study.quick else CONFLICT_GROUP_COUNT
        return task.replace_groups(build_groups("clashing", self.data, task, (size,), count, rng))
