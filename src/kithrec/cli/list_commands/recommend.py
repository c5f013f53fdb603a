"""The `recommend` command."""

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
from kithrec.recommender.requests import UserOptions


def recommend(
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
    options: UserOptions,
    output_flags: OutputFlags,
    worker_flags: WorkerFlags,
) -> None:
    """Recommend the top items to each user."""
    named_users = [*dict.fromkeys(user or ()), *map(parse_guest, guest or ())]
    selector_count = sum(map(bool, (named_users, users, all_users)))
    if selector_count > 1 or (selector_count == 0 and "candidates" not in options):
        raise KithrecError(
            "Specify the users in exactly one way: --user or --guest, --users, or --all."
        )
    output_flags.prepare_request(options, model_file, users)
    model = load_recommender(model_file, model_class, store, mapped=bool(named_users))
    if named_users:
        write_output(
            [model.recommend(named_user, **options) for named_user in named_users],
            output_flags.output,
        )
        return
    with worker_flags.open_workers() as workers:
        write_output(model.stream_users(users, workers=workers, **options), output_flags.output)
