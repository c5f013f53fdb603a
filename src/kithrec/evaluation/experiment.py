"""`evaluate` and `write_splits`: comparison of models and strategies on shared splits."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

import kithrec
from kithrec.compute.blocks import Workers
from kithrec.data.dataset import Dataset
from kithrec.errors import KithrecError
from kithrec.evaluation.external import read_external_output, resolve_sources, write_task
from kithrec.evaluation.protocols import Protocol, Split
from kithrec.evaluation.reports.report import build_paper_table, build_report
from kithrec.evaluation.reports.table_formats import TABLE_FORMATTERS
from kithrec.evaluation.results import Results
from kithrec.evaluation.runs import ModelConfig, Run, Runner
from kithrec.evaluation.task import Task
from kithrec.io.atomic import open_atomically
from kithrec.io.cells import to_list
from kithrec.models import MODELS
from kithrec.options import Registry
from kithrec.strategies import STRATEGIES

BASELINES = ("popular", "random")
DEFAULT_SEEDS = (0, 1, 2)


class Evaluation(Results):
    """The results that `evaluate` returns."""

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the leaderboard to a file.

        Args:
            path: The output file. A `.md` or `.tex` file gets a table for a paper. Any other format
                gets every metric and the settings.

        Raises:
            KithrecError: If the format is unsupported or the file cannot be written.
        """
        if (typeset := TABLE_FORMATTERS.get(Path(path).suffix.lower())) is None:
            return super().write(path)
        with open_atomically(path) as file:
            file.write(typeset(build_paper_table(self)).encode())
        return None

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write a self-contained HTML report, which contains no user ids.

        Args:
            path: The output file.

        Raises:
            KithrecError: If the `report` extra is not installed or the file cannot be written.
        """
        build_report(self).write(path)


@dataclass
class Benchmark:
    """The state shared by all runs. It caches one seed's task, since jobs are ordered by seed."""

    data: Dataset
    split: Split
    cutoffs: Sequence[int]
    _task_cache: dict[int, Task] = field(default_factory=dict)

    def get_task(self, seed: int) -> Task:
        if seed not in self._task_cache:
            self._task_cache = {seed: self.split.create_task(self.data, seed).shuffle_ids(seed)}
        return self._task_cache[seed]

    def run_jobs(self, jobs: Sequence[tuple[int, ModelConfig]], workers: Workers) -> list[Run]:
        """Run each (seed, config) job. Without Ray they run serially, so timings are comparable."""
        if workers.ray is not None:
            return list(workers.stream_blocks(Benchmark.run_job, self, jobs, "Evaluating"))
        tracked_jobs = workers.track_progress(jobs, "Evaluating", len(jobs))
        return [self.run_job(job, workers) for job in tracked_jobs]

    def score_external_lists(self, seed: int, sources: Mapping[str, Mapping[int, Any]]) -> Run:
        """Score the external lists for `seed`. `sources` is keyed by label and then by seed."""
        task = self.get_task(seed)
        outputs = {
            label: read_external_output(label, source_by_seed[seed], task, self.cutoffs)
            for label, source_by_seed in sources.items()
        }
        return Runner(task, self.cutoffs, seed, Workers(1)).measure(outputs)

    def run_job(self, job: tuple[int, ModelConfig], workers: Workers | None = None) -> Run:
        seed, config = job
        runner = Runner(self.get_task(seed), self.cutoffs, seed, workers or Workers(1))
        return runner.run([config])[0]


def evaluate(
    data: Dataset,
    protocol: Protocol | None = None,
    *,
    models: Any = None,
    strategies: Any = None,
    cutoffs: Sequence[int] | None = None,
    seeds: Sequence[int] = DEFAULT_SEEDS,
    lists: Mapping[str, Any] | None = None,
    workers: Workers | None = None,
    **split_options: Any,
) -> Evaluation:
    """Compare models, and group strategies, on held-out data.

    Args:
        data: The dataset to split.
        protocol: The split protocol. The default is `"time"` if the data has timestamps and no
            `test` is given, and otherwise `"top-n"`.
        models: One or more models, each a name, `name,key=value`, `module:Class` or an instance, or
            a mapping from labels to those. The default is `blend`, or `listso` and `bias` under
            `"rated"`. Baselines are always added.
        strategies: Group strategies in the same forms. The default is each model's own.
        cutoffs: The list lengths to measure. The first is that of the main metric. The default is
            10, or 5 under `"rated"`.
        seeds: The random seeds, one per split.
        lists: Lists that external systems made from `write_splits`, by label. Each is a path that
            contains `{seed}`, or a mapping from seeds to paths or frames.
        workers: The threads or Ray cluster to use. The default is all cores.
        **split_options: `test`, `candidates`, `form_groups`, `group_sizes`, `group_count`,
            `held_out` and `answers`, as in `kithrec.evaluation.protocols.Split`.

    Returns:
        The metrics of every system, with confidence intervals and paired tests.

    Raises:
        KithrecError: If an argument is invalid, or the data cannot be split by `protocol`.
    """
    split = Split(protocol or choose_default_protocol(data, split_options), **split_options)
    cutoffs = list(dict.fromkeys(cutoffs or [get_default_cutoff(split.protocol)]))
    if min(cutoffs) < 1:
        raise KithrecError(f"Expected `cutoffs` of 1 or more, got {cutoffs}.")
    seeds, workers = _validate_seeds(list(seeds)), workers or Workers()
    benchmark = Benchmark(data, split, cutoffs)
    task = benchmark.get_task(seeds[0])
    configs = _build_configs(models, strategies, task, split.protocol)
    sources = {
        str(label): resolve_sources(label, source, split, seeds)
        for label, source in (lists or {}).items()
    }
    if duplicate_labels := sources.keys() & {
        system for config in configs for system in config.systems
    }:
        raise KithrecError(
            f"The label {min(duplicate_labels)!r} in `lists` is also the name of a model. Choose "
            "another label."
        )
    # Score external lists first, so that an invalid file fails before any model is fitted.
    runs = [benchmark.score_external_lists(seed, sources) for seed in seeds if sources]
    runs += benchmark.run_jobs([(seed, config) for seed in seeds for config in configs], workers)
    settings = describe_settings(data, split, configs) | {"seeds": seeds, "cutoffs": cutoffs}
    settings |= {"lists": list(sources), "links_compared": None}
    if task.groups is not None:
        settings["members_without_answers"] = task.groups.height - task.ground_truth.subjects.height
    result = Evaluation.from_runs(runs, choose_main_metric(task, cutoffs[0]), settings)
    if len(data.links.columns) == 0:
        return result
    settings["links_compared"] = []
    if ablation := _find_link_ablation(result, configs, task):
        system, ablated_config = ablation
        runs += benchmark.run_jobs([(seed, ablated_config) for seed in seeds], workers)
        settings["links_compared"] = [system, *ablated_config.systems]
    return Evaluation.from_runs(runs, result.metric, settings)


def write_splits(
    data: Dataset,
    folder: str | os.PathLike[str],
    protocol: Protocol | None = None,
    *,
    seeds: Sequence[int] = DEFAULT_SEEDS,
    **split_options: Any,
) -> list[Path]:
    """Write the splits that `evaluate` uses, for external systems to train on.

    Args:
        data: The dataset to split.
        folder: The directory in which a subdirectory `seed-N` is created for each seed.
        protocol: The split protocol, as for `evaluate`.
        seeds: The random seeds, one per split.
        **split_options: The options of the split, as for `evaluate`.

    Returns:
        The directories that were created, in the order of `seeds`.

    Raises:
        KithrecError: If one of the directories exists, or the data cannot be split by `protocol`.
    """
    split = Split(protocol or choose_default_protocol(data, split_options), **split_options)
    directories = {seed: Path(folder, f"seed-{seed}") for seed in _validate_seeds(list(seeds))}
    if existing_paths := [path for path in directories.values() if path.exists()]:
        raise KithrecError(
            f"{existing_paths[0]} exists already. Remove it, or choose another directory."
        )
    for seed, path in directories.items():
        write_task(split.create_task(data, seed), path)
    return list(directories.values())


def _validate_seeds(seeds: Sequence[int]) -> list[int]:
    if not seeds or min(seeds) < 0:
        raise KithrecError(f"Expected at least one seed, and none below 0, got {list(seeds)}.")
    return list(dict.fromkeys(seeds))


def _build_configs(models: Any, strategies: Any, task: Task, protocol: str) -> list[ModelConfig]:
    if strategies and task.groups is None:
        raise KithrecError(
            f"Strategies need groups, and `protocol={protocol!r}` has none without `form_groups`."
        )
    models_by_label = create_labelled_instances(
        MODELS, models or (["listso", "bias"] if protocol == "rated" else ["blend"])
    )
    baselines = ("trending", *BASELINES) if len(task.train.events.times) else BASELINES
    return [
        build_config(label, model, strategies, task) for label, model in models_by_label.items()
    ] + [
        # Applied to popularity scores, `product` preserves the popularity order.
        build_config(name, MODELS[name](), "product", task)
        for name in baselines
        if name not in models_by_label
    ]


def _find_link_ablation(
    result: Results, configs: Sequence[ModelConfig], task: Task
) -> tuple[str, ModelConfig] | None:
    """Return the best system that uses links, and its config with the links removed."""
    ablated_configs = {
        config.format_system_name(name): replace(
            config, strategies={} if name is None else {name: config.strategies[name]}, links=False
        )
        for config in configs
        if config.model.bind_data(task.train, 0).uses_links
        for name in config.strategy_labels
    }
    return max(ablated_configs.items(), key=lambda pair: result.compute_mean(pair[0]), default=None)


def choose_default_protocol(data: Dataset, split_options: Mapping[str, Any]) -> Protocol:
    """Return "time" if `data` has timestamps, since a random split leaks the future."""
    times = data.events.times
    is_timed = len(times) > 0 and np.nanquantile(times, 0.8) < np.nanmax(times)
    return "time" if is_timed and split_options.get("test") is None else "top-n"


def get_default_cutoff(protocol: str) -> int:
    return 5 if protocol == "rated" else 10


def choose_main_metric(task: Task, cutoff: int) -> str:
    serves_members = task.groups is not None and task.exclude_seen != "none"
    return f"{'hr' if serves_members else 'ndcg'}@{cutoff}"


def create_labelled_instances(registry: Registry[Any], choices: Any) -> dict[str, Any]:
    """Create an instance from `registry` for each of `choices`, keyed by a unique label."""

    def create_instance(choice: Any) -> Any:
        if not isinstance(choice, str):
            return registry.create_instance(choice)
        name, *settings = choice.split(",")
        return registry.create_instance(
            name, dict(setting.partition("=")[::2] for setting in settings)
        )

    if isinstance(choices, Mapping):
        return {str(label): create_instance(choice) for label, choice in choices.items()}
    instances: dict[str, Any] = {}
    for choice in dict.fromkeys(to_list(choices)):
        instance = create_instance(choice)
        label = (
            choice if isinstance(choice, str) else registry.get_name(instance).rpartition(":")[2]
        )
        instances[label if label not in instances else f"{label} {len(instances) + 1}"] = instance
    return instances


def build_config(label: str, model: Any, strategies: Any, task: Task) -> ModelConfig:
    if task.groups is None:
        return ModelConfig(label, model)
    return ModelConfig(
        label, model, create_labelled_instances(STRATEGIES, strategies or model.default_strategy)
    )


def describe_settings(
    data: Dataset, split: Split, configs: Sequence[ModelConfig]
) -> dict[str, Any]:
    """Return the JSON-serialisable settings of `data`, `split` and `configs`."""
    split_settings = {
        split_field.name: getattr(split, split_field.name)
        for split_field in fields(split)
        if split_field.name != "reading"
    }
    return {
        "kithrec": kithrec.__version__,
        "data": repr(data),
        "feedback": data.scale.describe(),
        **split_settings,
        "test": split.test is not None,
        "candidates": split.candidates is not None,
        "models": {
            config.label: {
                "model": MODELS.get_name(config.model),
                **config.model.options.model_dump(mode="json"),
            }
            for config in configs
        },
        "strategies": {
            label: {
                "strategy": STRATEGIES.get_name(strategy),
                **strategy.options.model_dump(mode="json"),
            }
            for config in configs
            for label, strategy in config.strategies.items()
        },
    }
