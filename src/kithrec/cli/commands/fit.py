"""The `fit` command."""

import json
import time
from pathlib import Path
from typing import Annotated, Any

from kithrec.cli.data_flags import BackgroundFlags, DataFlags, print_dataset_summary
from kithrec.cli.flags import RatingsFiles, Seed, Settings, StoreAddress, WorkerFlags, declare_flag
from kithrec.cli.request_flags import parse_pairs
from kithrec.cli.terminal import print_message
from kithrec.errors import KithrecError


def fit(
    ratings: RatingsFiles = None,
    *,
    output: Annotated[Path, declare_flag(None, "The model file to write.", "--output", "-o")],
    model: Annotated[
        str | None,
        declare_flag(None, "blend unless given; als, listso, pfgr, ... or module:Class."),
    ] = None,
    settings: Settings = None,
    config: Annotated[
        Path | None, declare_flag(None, "A model and options, as `tune` writes.")
    ] = None,
    seed: Seed = 0,
    store: StoreAddress = None,
    data: DataFlags,
    background: BackgroundFlags,
    worker_flags: WorkerFlags,
) -> None:
    """Learn from ratings and links, from a store, or from both, and save a model file."""
    import kithrec
    from kithrec.io.atomic import check_output_path
    from kithrec.models import MODELS

    inputs = [*(ratings or ()), config, *data.collect_input_paths(), Path(store) if store else None]
    check_output_path(output, [*inputs, background.matches])
    check_output_path(background.matches, inputs)
    name, options = _read_config(config, model) if config else (model or "blend", {})
    unfitted = MODELS.create_instance(name, options | dict(parse_pairs(settings, "--set")))
    start_time = time.perf_counter()
    dataset = reading = None
    if store is None or data.collect_ratings(ratings, required=False):
        print_dataset_summary(dataset := data.load_dataset(ratings, background))
    else:
        reading = data.to_keyword_arguments()
        tables = [reading.pop(name) for name in ("links", "items", "groups", "group_history")]
        if any(tables) or any(vars(background).values()):
            raise KithrecError("Other tables need RATINGS. Add them with `kithrec import` instead.")
    with worker_flags.open_workers() as workers:
        fitted = kithrec.fit(
            dataset,
            unfitted,
            seed=seed,
            workers=workers,
            store=store,
            replaces=output,
            reading=reading,
        )
    fitted.save(output)
    if (lineage := fitted.data.lineage) is not None:
        is_empty = lineage.checkpoint.offset == 0
        print_message("The store is empty." if is_empty else f"With the store: {fitted.data!r}.")
    print_message(f"Fitted {name} in {time.perf_counter() - start_time:.1f} s and saved {output}.")


def _read_config(path: Path, model_flag: str | None) -> tuple[str, dict[str, Any]]:
    try:
        config = json.loads(path.read_bytes())
        name, options = str(config["model"]), dict(config["options"])
    except ValueError, LookupError, TypeError:
        raise KithrecError(f"{path} is not JSON with a 'model' and its 'options'.") from None
    # Like a model file, a settings file never imports code.
    if name != model_flag and (model_flag is not None or ":" in name):
        raise KithrecError(f"{path} is for the model {name!r}. Pass --model {name}.")
    return name, options
