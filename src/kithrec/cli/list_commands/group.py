"""The `group` command."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from kithrec.cli.flags import (
    CustomModelClass,
    Guests,
    ModelFile,
    OutputFlags,
    StoreAddress,
    WorkerFlags,
    declare_flag,
)
from kithrec.cli.request_flags import parse_guest
from kithrec.cli.store_flags import load_recommender
from kithrec.cli.terminal import print_message, show_table, write_output
from kithrec.errors import KithrecError
from kithrec.recommender.requests import GroupOptions

if TYPE_CHECKING:
    from kithrec.recommender.facade import Recommender
    from kithrec.recommender.lists.groups import GroupList

MAX_MEMBERS_SHOWN = 20


@dataclass(frozen=True)
class GroupFlags:
    member: Annotated[
        list[str] | None, declare_flag(None, "A group member; repeatable.", metavar="ID")
    ] = None
    guest: Guests = None
    known_group: Annotated[
        str | None, declare_flag(None, "A group from the training data.", "--group", metavar="ID")
    ] = None
    groups: Annotated[Path | None, declare_flag(None, "A table of group, user.")] = None
    members_output: Annotated[
        Path | None, declare_flag("List", "A file for each member's result on each item.")
    ] = None

    def __post_init__(self) -> None:
        if bool(self.member or self.guest or self.known_group) == bool(self.groups):
            raise KithrecError(
                "Specify either one group, with --member, --guest and --group, or --groups."
            )
        if self.groups and self.members_output:
            raise KithrecError("--members-output is for one group, not for --groups.")

    def resolve_members(self, model: Recommender) -> list[Any]:
        user_ids = self.member or (
            model.engine.get_members(self.known_group) if self.known_group else []
        )
        return [*user_ids, *map(parse_guest, self.guest or ())]


def group(
    model_file: ModelFile,
    *,
    group_flags: GroupFlags,
    store: StoreAddress = None,
    model_class: CustomModelClass = None,
    options: GroupOptions,
    output_flags: OutputFlags,
    worker_flags: WorkerFlags,
) -> None:
    """Recommend one list to a group, balanced across its members."""
    output_flags.prepare_request(
        options, model_file, group_flags.groups, extra_output=group_flags.members_output
    )
    model = load_recommender(model_file, model_class, store, mapped=not group_flags.groups)
    if group_flags.groups:
        with worker_flags.open_workers() as workers:
            write_output(
                model.stream_groups(group_flags.groups, workers=workers, **options),
                output_flags.output,
            )
        return
    result = model.group_list(
        group_flags.resolve_members(model), group=group_flags.known_group, **options
    )
    write_output([result.table], output_flags.output)
    if group_flags.members_output is not None:
        summary = result.members.drop("known", "best_place")
        member_results = result.places.join(summary, on="member", maintain_order="left")
        from kithrec.io.writer import write_table

        write_table(member_results, group_flags.members_output)
    if sys.stderr.isatty():
        show_members(result, stderr=True)
    for note in result.notes:
        print_message(note)


def show_members(result: GroupList, stderr: bool = False) -> None:
    """Print each member's satisfaction, and their own ranks of the first ten items."""
    import polars as pl

    ranks = pl.col("place").head(10).cast(pl.String).str.pad_start(3).str.join(" ")
    ranks_by_member = result.places.group_by("member").agg(
        ranks.alias("each item's rank for that member")
    )
    members = result.members.select("member", pl.col("satisfaction").round(2))
    table = members.join(ranks_by_member, on="member", how="left", maintain_order="left")
    if table.height > MAX_MEMBERS_SHOWN:
        print_message(f"The {MAX_MEMBERS_SHOWN} least satisfied of {table.height:,} members:")
        table = table.sort("satisfaction").head(MAX_MEMBERS_SHOWN)
    show_table(table, stderr=stderr)
