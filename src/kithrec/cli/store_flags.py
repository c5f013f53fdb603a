"""The flags of the commands that use a store."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from kithrec.cli.flags import declare_flag

if TYPE_CHECKING:
    from kithrec.recommender.facade import Recommender

RequiredStore = Annotated[
    str, declare_flag(None, "The store: a SQLite file, or postgresql://...", metavar="FILE|URL")
]
FoldEvery = Annotated[
    float, declare_flag(None, "How long stored events wait to join the model.", metavar="SECONDS")
]
Retention = Annotated[
    float | None, declare_flag(None, "Delete events this long after they arrived.", metavar="DAYS")
]
RequestRetention = Annotated[
    float | None,
    declare_flag(None, "Delete recorded requests at this age; 90 unless given.", metavar="DAYS"),
]


def load_recommender(
    model_file: Path, own_model: str | None, store: str | None, mapped: bool
) -> Recommender:
    """Load the model of a list command, with the rows of `store` that are newer than it."""
    from kithrec.recommender.lifecycle import load

    model = load(model_file, model=own_model, mapped=mapped)
    if store is None:
        return model
    from kithrec.online.inspection import apply_newer_rows  # SQLAlchemy is slow to import.

    return apply_newer_rows(model, model_file, store)
