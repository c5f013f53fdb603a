"""The `update` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from kithrec.cli.data_flags import DataFlags, print_dataset_summary
from kithrec.cli.flags import CustomModelClass, ModelFile, StoreAddress, WorkerFlags, declare_flag
from kithrec.cli.request_flags import parse_pairs
from kithrec.cli.terminal import print_message
from kithrec.errors import KithrecError

_REMOVAL_PANEL = "Taking things back"


def update(
    model_file: ModelFile,
    ratings: Annotated[
        list[Path] | None, typer.Argument(help="New rows. The kind 'remove' takes a rating back.")
    ] = None,
    *,
    retire: Annotated[
        list[str] | None,
        declare_flag(_REMOVAL_PANEL, "Never list this item again.", metavar="ITEM"),
    ] = None,
    remove_member: Annotated[
        list[str] | None,
        declare_flag(_REMOVAL_PANEL, "Take a user out of a group.", metavar="GROUP=USER"),
    ] = None,
    clear_empty: Annotated[
        bool,
        declare_flag(_REMOVAL_PANEL, "An empty cell of --items clears the value.", "--clear-empty"),
    ] = False,
    readmit: Annotated[
        list[str] | None,
        declare_flag(_REMOVAL_PANEL, "Accept a forgotten user's new rows.", metavar="ID"),
    ] = None,
    store: StoreAddress = None,
    own_model: CustomModelClass = None,
    data: DataFlags,
    worker_flags: WorkerFlags,
) -> None:
    """Add rows to a model file without a full fit, take some back, or forget a user."""
    import kithrec

    removed_members: dict[str, list[str]] = {}
    for group, user in parse_pairs(remove_member, "--remove-member"):
        removed_members.setdefault(group, []).append(user)
    changes: dict[str, Any] = data.to_keyword_arguments() | {
        "retire_items": retire or (),
        "remove_members": removed_members,
        "clear_empty": clear_empty,
        "readmit_users": readmit or (),
    }
    has_only_defaults = all(value in (None, (), {}) or value is False for value in changes.values())
    changes = {} if has_only_defaults and data.public_likes is None else changes
    sources = data.collect_ratings(ratings, required=False)
    if not (sources or changes or store):
        raise KithrecError("Nothing to update: give ratings, --links, --items or --store.")
    with worker_flags.open_workers() as workers:
        updated = kithrec.update(
            model_file, sources or None, model=own_model, store=store, workers=workers, **changes
        )
    print_dataset_summary(updated.data)
    print_message(f"Updated {model_file}.")
