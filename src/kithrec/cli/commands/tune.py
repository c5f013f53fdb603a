"""The `tune` command."""

from pathlib import Path
from typing import Annotated, Any

from kithrec.cli.data_flags import DataFlags
from kithrec.cli.flags import RatingsFiles, Seed, Settings, WorkerFlags, declare_flag
from kithrec.cli.request_flags import parse_pairs
from kithrec.cli.split_flags import PROTOCOLS, SplitFlags
from kithrec.cli.terminal import print_message


def tune(
    ratings: RatingsFiles = None,
    *,
    model: Annotated[str, declare_flag(None, "The model to tune.")] = "blend",
    protocol: Annotated[
        str | None, declare_flag(None, f"Default: depends on the model. One of {PROTOCOLS}")
    ] = None,
    trials: Annotated[
        int, declare_flag(None, "The number of trials; the first uses the defaults.")
    ] = 20,
    settings: Settings = None,
    seed: Seed = 0,
    output: Annotated[
        Path | None, declare_flag(None, "JSON for `fit --config`.", "--output", "-o")
    ] = None,
    split: SplitFlags,
    data: DataFlags,
    worker_flags: WorkerFlags,
) -> None:
    """Search a model's hyperparameters on a validation split, and print the flags for `fit`."""
    import kithrec
    from kithrec.io.atomic import check_output_path

    check_output_path(
        output, [*(ratings or ()), split.test, split.candidates, *data.collect_input_paths()]
    )
    dataset, split_options = split.load_dataset(ratings, data)
    search_options: dict[str, Any] = {
        "protocol": protocol,
        "trials": trials,
        "fixed": dict(parse_pairs(settings, "--set")),
    }
    with worker_flags.open_workers() as workers:
        result = kithrec.tune(
            dataset, model, seed=seed, workers=workers, **search_options, **split_options
        )
    if output is not None:
        result.write(output)
    print_message(
        f"Validation {result.metric.upper()}: {result.score:.4f}, "
        f"against {result.default_score:.4f} with the defaults."
    )
    print(f"--model {model}", *(f"--set {key}={value}" for key, value in result.options.items()))
