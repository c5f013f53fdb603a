"""The `upgrade` command."""

from kithrec.cli.flags import CustomModelClass, ModelFile, WorkerFlags
from kithrec.cli.terminal import print_message


def upgrade(
    model_file: ModelFile, *, own_model: CustomModelClass = None, worker_flags: WorkerFlags
) -> None:
    """Save an older model file in the current format, fitting it again if its model has changed."""
    import kithrec

    with worker_flags.open_workers() as workers:
        has_changed = kithrec.upgrade(model_file, model=own_model, workers=workers)
    print_message(f"Upgraded {model_file}." if has_changed else f"{model_file} is up to date.")
