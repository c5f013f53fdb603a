"""The `pick` command."""

import sys
from typing import TYPE_CHECKING

from kithrec.cli.flags import CustomModelClass, ModelFile, OutputFlags, StoreAddress, WorkerFlags
from kithrec.cli.list_commands.group import MAX_MEMBERS_SHOWN, GroupFlags, show_members
from kithrec.cli.store_flags import load_recommender
from kithrec.cli.terminal import print_message, show_table, write_output
from kithrec.recommender.requests import PickOptions

if TYPE_CHECKING:
    from kithrec.recommender.lists.picks import PickList

MAX_ITEMS_SHOWN = 8


def pick(
    model_file: ModelFile,
    *,
    group_flags: GroupFlags,
    store: StoreAddress = None,
    model_class: CustomModelClass = None,
    options: PickOptions,
    output_flags: OutputFlags,
    worker_flags: WorkerFlags,
) -> None:
    """Recommend a single item for a group to share, with alternatives."""
    output_flags.prepare_request(
        options, model_file, group_flags.groups, extra_output=group_flags.members_output
    )
    model = load_recommender(model_file, model_class, store, mapped=not group_flags.groups)
    if group_flags.groups:
        with worker_flags.open_workers() as workers:
            write_output(
                model.stream_picks(group_flags.groups, workers=workers, **options),
                output_flags.output,
            )
        return
    result = model.pick_list(
        group_flags.resolve_members(model), group=group_flags.known_group, **options
    )
    write_output([result.table], output_flags.output)
    if group_flags.members_output is not None:
        from kithrec.io.writer import write_table

        write_table(result.expected, group_flags.members_output)
    if sys.stderr.isatty():
        print_predicted_ratings(result, stderr=True)
    for note in result.notes:
        print_message(note)


def print_predicted_ratings(result: PickList, stderr: bool = False) -> None:
    import polars as pl

    if result.member_ratings is None:
        show_members(result, stderr)
        return
    columns = enumerate(result.member_ratings.T[:MAX_ITEMS_SHOWN].round(1), result.offset + 1)
    table = pl.DataFrame(
        {"member": result.users.names} | {f"#{rank}": ratings for rank, ratings in columns}
    )
    show_table(table.head(MAX_MEMBERS_SHOWN), "Each member's predicted rating", stderr)
