from pathlib import Path
from typing import Annotated

from kithrec.cli.flags import (
    CustomModelClass,
    ForUser,
    ModelFile,
    OutputFlags,
    StoreAddress,
    WorkerFlags,
    declare_flag,
)
from kithrec.cli.store_flags import load_recommender
from kithrec.cli.terminal import write_output
from kithrec.errors import KithrecError
from kithrec.recommender.requests import ListOptions


def similar(
    model_file: ModelFile,
    *,
    item: Annotated[
        list[str] | None, declare_flag(None, "An id or a title; may be repeated.", metavar="ID")
    ] = None,
    items: Annotated[Path | None, declare_flag(None, "A file of items.")] = None,
    all_items: Annotated[bool, declare_flag(None, "Every item.", "--all")] = False,
    user: ForUser = None,
    store: StoreAddress = None,
    model_class: CustomModelClass = None,
    options: ListOptions,
    out: OutputFlags,
    work: WorkerFlags,
) -> None:
    """List the items most like each given item."""
    if sum(map(bool, (item, items, all_items))) != 1:
        raise KithrecError("Pass exactly one of --item, --items and --all.")
    out.prepare_request(options, model_file, items)
    model = load_recommender(model_file, model_class, store, mapped=bool(item))
    if item:
        write_output([model.similar(query, user=user, **options) for query in item], out.output)
        return
    with work.open_workers() as workers:
        write_output(model.stream_similar(items, user=user, workers=workers, **options), out.output)
