"""`tune`: hyperparameter search on a validation split."""

import json
import os
from dataclasses import asdict, dataclass, replace
from typing import Any

from kithrec.compute.blocks import Workers, split_into_blocks
from kithrec.data.dataset import Dataset
from kithrec.errors import KithrecError, require_extra
from kithrec.evaluation.experiment import (
    Benchmark,
    build_config,
    choose_default_protocol,
    choose_main_metric,
    get_default_cutoff,
)
from kithrec.evaluation.protocols import Protocol, Split
from kithrec.evaluation.results import Results
from kithrec.io.atomic import open_atomically
from kithrec.models import MODELS

#: Trials are proposed in batches of this size, so results do not depend on the worker count.
TRIAL_BATCH_SIZE = 4


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`. Use it as `kithrec.fit(data, tuning.model, **tuning.options)`.

    Attributes:
        model: The model's name.
        options: The options of the best trial.
        protocol: The split protocol.
        metric: The metric that was maximised.
        score: The best trial's validation score, which is biased upward by the selection.
        default_score: The validation score of the default options.
        seed: The random seed.
        trials: The `options` and `score` of every trial.
    """

    model: str
    options: dict[str, Any]
    protocol: str
    metric: str
    score: float
    default_score: float
    seed: int
    trials: list[dict[str, Any]]

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the result as JSON, which the `fit` command accepts as a config file.

        Args:
            path: The output file.

        Raises:
            KithrecError: If the file cannot be written.
        """
        with open_atomically(path) as file:
            file.write(json.dumps(asdict(self), indent=2).encode())


def tune(
    data: Dataset,
    model: str = "blend",
    protocol: Protocol | None = None,
    *,
    trials: int = 20,
    fixed: dict[str, Any] | None = None,
    seed: int = 0,
    workers: Workers | None = None,
    **split_options: Any,
) -> Tuning:
    """Search a model's options with Optuna's TPE sampler.

    The rows that `evaluate` holds out for the same `seed` are never used.

    Args:
        data: The dataset to split.
        model: The name of the model.
        protocol: The split protocol. The default is `"rated"` for a model that needs ratings, and
            otherwise as for `evaluate`.
        trials: The number of fits. The first uses the default options.
        fixed: Options that keep the given values.
        seed: The random seed of the split and the sampler.
        workers: The threads or Ray cluster to use. The default is all cores.
        **split_options: The options of the split, as for `evaluate`.

    Returns:
        The best options, and the score of every trial.

    Raises:
        KithrecError: If the `tune` extra is not installed, no option is left to search, or an
            argument is invalid.
    """
    require_extra("tune", "optuna")
    import optuna

    unfitted = MODELS.create_instance(model, fixed)
    fixed = unfitted.options.model_dump(mode="json", exclude_unset=True)
    search_space = {
        name: bounds for name, bounds in unfitted.options.tuning.items() if name not in fixed
    }
    if not search_space or trials < 1 or seed < 0:
        raise KithrecError(
            f"Nothing to tune: expected an option of {model} that is not fixed, `trials` of 1 or "
            f"more and `seed` of 0 or more, got {len(search_space)} options, {trials} and {seed}."
        )
    protocol = protocol or (
        "rated" if unfitted.needs_ratings else choose_default_protocol(data, split_options)
    )
    split = Split(protocol, **split_options)
    outer_task = split.create_task(data, seed)
    train_data = Dataset.from_tables(
        replace(outer_task.tables, groups=data.tables().groups), data.scale, data.reading
    )
    # The training rows keep their times only if `test` is later, and then so is the validation.
    is_user_split = split.test is not None and protocol in ("fixed", "top-n")
    inner_protocol = choose_default_protocol(train_data, {}) if is_user_split else protocol
    validation_split = replace(split, protocol=inner_protocol, test=None, candidates=None)
    benchmark = Benchmark(train_data, validation_split, [get_default_cutoff(protocol)])
    task = benchmark.get_task(seed + 1)
    metric = choose_main_metric(task, benchmark.cutoffs[0])

    def score_options(option_sets: list[dict[str, Any]]) -> list[float]:
        jobs = [
            (seed + 1, build_config(model, type(unfitted)(**options), None, task))
            for options in option_sets
        ]
        results = (
            Results.from_runs([run], metric, {})
            for run in benchmark.run_jobs(jobs, workers or Workers())
        )
        return [result.estimate(result.runs["system"][0]).mean for result in results]

    history = [{"options": fixed, "score": score_options([fixed])[0]}]
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        sampler = optuna.samplers.TPESampler(
            seed=seed % 2**32, n_startup_trials=2 * TRIAL_BATCH_SIZE
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        batches = split_into_blocks(trials - 1, TRIAL_BATCH_SIZE)
        for block in (workers or Workers()).track_progress(batches, "Tuning", len(batches)):
            pending_trials = [study.ask() for _ in range(block.start, block.stop)]
            option_sets = [
                fixed
                | {
                    name: _sample_option(trial, name, *bounds)
                    for name, bounds in search_space.items()
                }
                for trial in pending_trials
            ]
            for trial, options, score in zip(
                pending_trials, option_sets, score_options(option_sets), strict=True
            ):
                study.tell(trial, score)
                history.append({"options": options, "score": score})
    finally:
        optuna.logging.set_verbosity(verbosity)
    best_trial: Any = max(history, key=lambda trial: trial["score"])
    default_trial: Any = history[0]
    return Tuning(
        model,
        best_trial["options"],
        protocol,
        metric,
        best_trial["score"],
        default_trial["score"],
        seed,
        history,
    )


def _sample_option(trial: Any, name: str, low: float, high: float) -> Any:
    if isinstance(low, int):
        return trial.suggest_int(name, low, high, log=low > 0)
    return float(f"{trial.suggest_float(name, low, high, log=low > 0):.3g}")
