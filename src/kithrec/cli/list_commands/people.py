"""The `people` and `audience` commands, which rank users."""

from pathlib import Path
from typing import Annotated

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
from kithrec.cli.terminal import write_output
from kithrec.errors import KithrecError
from kithrec.recommender.requests import PageOptions


def people(
    model_file: ModelFile,
    *,
    user: Annotated[
        list[str] | None, declare_flag(None, "A user id; repeatable.", metavar="ID")
    ] = None,
    users: Annotated[Path | None, declare_flag(None, "A file of users.")] = None,
    all_users: Annotated[bool, declare_flag(None, "All users.", "--all")] = False,
    guest: Guests = None,
    store: StoreAddress = None,
    model_class: CustomModelClass = None,
    options: PageOptions,
    output_flags: OutputFlags,
    worker_flags: WorkerFlags,
) -> None:
    """Recommend users for each user to follow."""
    named_users = [*dict.fromkeys(user or ()), *map(parse_guest, guest or ())]
    if sum(map(bool, (named_users, users, all_users))) != 1:
        raise KithrecError(
            "Specify the users in exactly one way: --user or --guest, --users, or --all."
        )
    output_flags.prepare_request(options, model_file, users)
    model = load_recommender(model_file, model_class, store, mapped=False)
    if named_users:
        write_output(
            [model.people(named_user, **options) for named_user in named_users], output_flags.output
        )
        return
    with worker_flags.open_workers() as workers:
        write_output(model.stream_people(users, workers=workers, **options), output_flags.output)


def audience(
    model_file: ModelFile,
    item: Annotated[
        list[str], declare_flag(None, "An item id or title; repeatable.", metavar="ID")
    ],
    *,
    friends_of: Annotated[
        str | None, declare_flag(None, "Only users whom this user follows.", metavar="ID")
    ] = None,
    store: StoreAddress = None,
    model_class: CustomModelClass = None,
    options: PageOptions,
    output_flags: OutputFlags,
) -> None:
    """List the users who are most likely to like an item."""
    output_flags.prepare_request(options, model_file)
    model = load_recommender(model_file, model_class, store, mapped=True)
    write_output(
        [model.audience(item_name, friends_of=friends_of, **options) for item_name in item],
        output_flags.output,
    )
