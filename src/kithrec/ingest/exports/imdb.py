"""Reading selected rows of IMDb's `title.basics.tsv.gz`, which has millions."""

import gzip
import os
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import polars as pl

from kithrec.errors import KithrecError
from kithrec.ingest.tabular.item_rows import build_items, extract_attributes
from kithrec.io.grid import Source

#: The file is a gigabyte of text, so it is parsed in blocks of this size.
BLOCK_BYTES = 1 << 25
_HEADER_PREFIX = b"tconst\ttitleType\tprimaryTitle\t"
_ATTRIBUTE_COLUMNS = {"year": "startYear", "runtime": "runtimeMinutes", "genres": "genres"}


def is_title_basics(source: Source) -> bool:
    """Return whether `source` is the path of a file with the header of `title.basics.tsv`."""
    with suppress(OSError, EOFError, zlib.error):
        if isinstance(source, str | os.PathLike) and Path(source).expanduser().is_file():
            with _open_file(source) as file:
                return bool(file.read(len(_HEADER_PREFIX)) == _HEADER_PREFIX)
    return False


def read_title_basics(source: Source, imdb_ids: Collection[str]) -> pl.DataFrame:
    """Return an items table with the title, year, runtime and genres of each of `imdb_ids`."""
    is_requested = pl.col("tconst").is_in(pl.Series(list(imdb_ids), dtype=pl.String).implode())
    try:
        with _open_file(source) as file:
            rows = pl.concat(block.filter(is_requested) for block in _read_blocks(file))
        columns = {name: rows[column_name] for name, column_name in _ATTRIBUTE_COLUMNS.items()}
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise KithrecError(f"Cannot read {source}: {cause}.") from None
    items = build_items(rows["primaryTitle"], extract_attributes(columns))
    return items.with_columns(item=rows["tconst"])


def _open_file(source: Source) -> IO[Any] | gzip.GzipFile:
    path = Path(source).expanduser()
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _read_blocks(file: IO[Any] | gzip.GzipFile) -> Iterator[pl.DataFrame]:
    """Yield the rows of `file` in frames of about `BLOCK_BYTES`."""
    header, block = file.readline(), b"\n"
    while block:
        block = file.read(BLOCK_BYTES) + file.readline()
        yield pl.read_csv(
            header + block, separator="\t", quote_char=None, null_values="\\N", infer_schema=False
        )
