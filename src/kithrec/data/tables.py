"""The tables of a dataset, as typed frames with external ids."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

import polars as pl

#: In an items frame, this value clears the existing value. A null keeps it.
CLEARED = ""


@dataclass(frozen=True)
class Tables:
    """Typed frames with external ids. Each is optional."""

    #: The events: user, item, and any of rating, kind, count, time and id.
    ratings: pl.DataFrame | None = None
    #: user, friend and optionally weight. A weight of zero or less removes the link.
    links: pl.DataFrame | None = None
    items: pl.DataFrame | None = None
    #: group, user and optionally weight, as for links.
    groups: pl.DataFrame | None = None
    #: As ratings, with group in place of user.
    group_history: pl.DataFrame | None = None

    def get_frames(self) -> dict[str, pl.DataFrame]:
        """Return the frames that are present, by table name."""
        frames = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: frame for name, frame in frames.items() if frame is not None}

    def get_id_columns(self, *roles: str) -> list[pl.Series]:
        """Return every column that has one of `roles`, from all frames."""
        frames = self.get_frames().values()
        return [frame[role] for frame in frames for role in roles if role in frame.columns]

    def append_tables(self, other: Tables) -> Tables:
        """Return these tables with the rows of `other` appended."""
        frames = self.get_frames()
        for name, frame in other.get_frames().items():
            frames[name] = pl.concat([frames.get(name, frame.clear()), frame], how="diagonal")
        return Tables(**frames)


def rename_items(frame: pl.DataFrame, new_ids: Mapping[str, str]) -> pl.DataFrame:
    """Return `frame` with its `item` column, if it has one, mapped through `new_ids`."""
    if not new_ids or "item" not in frame.columns:
        return frame
    return frame.with_columns(pl.col("item").replace(dict(new_ids)))


def rename_table_items(tables: Tables, new_ids: Mapping[str, str]) -> Tables:
    """Apply `rename_items` to each of `tables`."""
    frames = {name: rename_items(frame, new_ids) for name, frame in tables.get_frames().items()}
    return replace(tables, **frames)
