"""How a Dataset derives from source tables and a store."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

if TYPE_CHECKING:
    from kithrec.data.dataset import Dataset


class Checkpoint(NamedTuple):
    """An offset in one history of one store."""

    store_id: str
    offset: int = 0
    #: The random number of the batch that ends at `offset`. A store that was restored from a
    #: backup and written again has another token there, or none.
    token: int = 0


@dataclass(frozen=True)
class Lineage:
    """The store rows that a Dataset includes, and the source data to which they were applied."""

    checkpoint: Checkpoint
    #: The store's address, without a password.
    address: str
    #: Settings up to this offset predate the source data, which override them.
    settings_offset: int = 0
    #: The source data are known to be newer than the erasures up to this offset, so they keep the
    #: rows of a user who was readmitted.
    erasures_offset: int = 0
    #: When the latest applied erasure or readmission was received. After a restore, offsets do not
    #: show whether a readmission is older than the model's tombstone.
    erasures_time: float = 0.0
    #: When the source's items table was written, in Unix seconds. Its cells override older ones.
    items_time: float = 0.0
    event_count_at_fit: int = 0
    #: The Unix time by which an erasure requires a full fit.
    refit_deadline: float | None = None
    has_source_tables: bool = True
    #: Whether the rating scale is still inferred from the store's ratings.
    has_open_scale: bool = False
    #: The name and options of the requested model, while the data are too few to fit it.
    deferred_model: tuple[str, dict[str, Any]] | None = None
    #: Returns the data without any store row. None if no store row has been applied. It is a
    #: function so that a server never unpacks this section of the model file.
    load_source: Callable[[], Dataset] | None = field(default=None, compare=False, repr=False)

    def reset_checkpoint(self) -> Lineage:
        """Return the lineage of source data that keep the applied settings and tombstones."""
        return replace(
            self,
            checkpoint=Checkpoint(self.checkpoint.store_id),
            settings_offset=max(self.settings_offset, self.checkpoint.offset),
            erasures_offset=max(self.erasures_offset, self.checkpoint.offset),
            refit_deadline=None,
            load_source=None,
        )


def awaits_ratings(data: Dataset) -> bool:
    """Return whether `data.scale` is provisional, because the store has had no rating yet."""
    return data.lineage is not None and data.lineage.has_open_scale and not data.has_ratings


@dataclass(frozen=True)
class Journal:
    """The rows that a store of version 1 moved into a model file, until they are migrated."""

    store: str
    position: int
    #: The frames `ratings`, `links` and `items`; any may be missing.
    frames: Mapping[str, pl.DataFrame]
