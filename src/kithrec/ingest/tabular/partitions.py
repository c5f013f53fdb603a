"""Hive partition keys for a file that is named on its own, as by a shell glob."""

import os
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import polars as pl

from kithrec.io.grid import Grid, HeaderTest, Source
from kithrec.io.part_files import parse_partition_keys
from kithrec.io.schemas import normalise_name


def get_partition_keys(source: Source) -> dict[str, str]:
    """Return the keys of the `key=value` directories directly above the file `source`."""
    if not isinstance(source, str | os.PathLike):
        return {}
    directories = takewhile(lambda name: "=" in name, reversed(Path(source).parts[:-1]))
    own_name = [Path(source).name] if Path(source).expanduser().is_dir() else []
    return parse_partition_keys([*directories][::-1] + own_name)


def add_partition_columns(grid: Grid, keys: dict[str, str], is_header: HeaderTest) -> Grid | None:
    """Return `grid` with a column for each key that it lacks, or None if it has no header."""
    head = [grid.names] if grid.names else grid.cells.head(50).fill_null("").rows()
    header_index = next((index for index, row in enumerate(head) if is_header([*row, *keys])), None)
    if header_index is None:
        return None
    names = set(map(normalise_name, head[header_index]))
    keys = {key: value for key, value in keys.items() if normalise_name(key) not in names}
    if grid.names:
        columns = (pl.lit(value, pl.String).alias(key) for key, value in keys.items())
        return replace(grid, cells=grid.cells.with_columns(columns), names=[*grid.names, *keys])
    row_index, is_filled = pl.int_range(pl.len()), pl.any_horizontal(pl.all().is_not_null())
    key_columns = [
        pl.when(row_index == header_index)
        .then(pl.lit(key))
        .when((row_index > header_index) & is_filled)
        .then(pl.lit(value, pl.String))
        .alias(f"partition:{key}")
        for key, value in keys.items()
    ]
    # The keys go directly after the header's columns, so that overflowing cells stay beyond them.
    width = (
        grid.field_counts[header_index]
        if header_index < len(grid.field_counts)
        else grid.cells.width
    )
    cells = grid.cells.select(
        *grid.cells.columns[:width], *key_columns, *grid.cells.columns[width:]
    )
    return replace(
        grid, cells=cells, field_counts=[count + len(keys) for count in grid.field_counts]
    )
