"""The `train` command."""

import threading
from typing import Annotated

from kithrec.cli.flags import CustomModelClass, ModelFile, declare_flag
from kithrec.cli.store_flags import FoldEvery, RequestRetention, RequiredStore, Retention
from kithrec.cli.terminal import print_message


def train(
    model_file: ModelFile,
    *,
    store: RequiredStore,
    once: Annotated[bool, declare_flag(None, "Update the model once, and exit.", "--once")] = False,
    create_store: Annotated[
        bool,
        declare_flag(None, "Create a missing store, even without a model file.", "--create-store"),
    ] = False,
    fold_every: FoldEvery = 30,
    retention: Retention = None,
    request_retention: RequestRetention = None,
    own_model: CustomModelClass = None,
) -> None:
    """Keep a model file up to date with a store, for servers that run with --no-train."""
    from kithrec.recommender.lifecycle import resolve_model_class
    from kithrec.training.jobs import open_model_store, train_model_file
    from kithrec.training.trainer import Trainer

    path, model_class = model_file.expanduser(), resolve_model_class(own_model)
    create = create_store or path.is_file()
    with open_model_store(store, path, create, lazy=not once) as opened:
        trainer = Trainer(
            path, opened, store, model_class, fold_every, retention, request_retention
        )
        if once:
            trainer.delete_expired_rows(slack_fraction=0)
            print_message(
                f"{path} is up to date: {train_model_file(path, opened, model_class).data!r}."
            )
        else:
            trainer.prepare_model()
            print_message(f"Training {path} from {opened.database.name}. Ctrl-C stops it.")
            trainer.run(threading.Event())
