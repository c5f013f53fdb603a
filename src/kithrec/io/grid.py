"""Reading of any file or frame into a grid of cells, before its columns have roles."""

import gzip
import io
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from kithrec.errors import KithrecError
from kithrec.io import limits
from kithrec.io.cells import format_cell, to_text_column
from kithrec.io.delimited import split_text
from kithrec.io.part_files import list_part_files
from kithrec.io.sql import Query, read_query
from kithrec.io.workbook import read_sheet
from kithrec.io.xml_records import read_xml_records

#: A path, a `Query`, or a Polars or pandas frame.
type Source = Any
type HeaderTest = Callable[[Sequence[str]], bool]


@dataclass(frozen=True)
class Grid:
    """The cells of a source, which may still include title rows and a header."""

    cells: pl.DataFrame
    #: The line or row number of each row in the source, for messages.
    lines: pl.Series
    #: The column names, if the format has them. Otherwise the header may be one of the rows.
    names: list[str] | None = None
    unit: str = "line"
    #: For delimited text, the field count of each of the first rows.
    field_counts: Sequence[int] = ()
    #: Whether the source is an empty JSON array, which unlike an empty file is a valid table.
    is_empty_list: bool = False


def get_source_name(source: Source, table_name: str) -> str:
    """Return the name by which messages refer to `source`."""
    if isinstance(source, Query):
        return f"the {table_name} query"
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {table_name} frame"


def read_grid(
    source: Source,
    name: str,
    encoding: str | None,
    is_header: HeaderTest,
    min_columns: int,
    has_lists: bool = False,
) -> Grid:
    """Read `source`, which may also be a file's bytes, detecting the format from its content.

    `is_header` selects the separator or the worksheet. `min_columns` is the number of columns that
    the table requires. If `has_lists`, each line is an id followed by a list.
    """
    if isinstance(source, Query):
        return _create_named_grid(read_query(source, name))
    if not isinstance(source, str | os.PathLike | bytes):
        return _create_named_grid(_convert_to_polars(source))
    if not isinstance(source, bytes) and Path(source).expanduser().is_dir():
        grids = [
            (read_grid(part, str(part), encoding, is_header, min_columns, has_lists), keys)
            for part, keys in list_part_files(Path(source).expanduser(), name)
        ]
        return _concatenate_parts(grids, name, is_header)
    try:
        content = source if isinstance(source, bytes) else _read_bytes(Path(source), name)
        if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
            return _read_parquet(content, name)
        if content.startswith(b"PK\x03\x04"):
            return _create_row_grid(read_sheet(content, name, is_header))
        if content.startswith((b"\xd0\xcf\x11\xe0", b"PAR1\x15")):
            raise KithrecError(f"{name} is truncated, encrypted or a legacy .xls. Save it as CSV.")
        text = _decode_text(content, name, encoding)
        del content
        text = _normalise_newlines(text)
        text = _blank_code_fence(text)
        if re.fullmatch(r"\s*\[\s*\]\s*", text):
            return replace(_create_row_grid(pl.DataFrame()), is_empty_list=True)
        if json_start := re.match(r'(?:\s*(?://|#).*\n)*+(?=\s*(\[\s*)?\{\s*")', text):
            return _read_json(text[json_start.end() :], name)
        if re.match(r"\s*<(\?xml|[\w:.-]+(\s[^<>]*)?>\s*<)", text):
            return _create_named_grid(read_xml_records(text, name))
        cells, lines, widths = split_text(text, name, is_header, min_columns, has_lists)
        return Grid(cells, lines, field_counts=widths)
    except (
        OSError,
        EOFError,
        zlib.error,
        zipfile.BadZipFile,
        NotImplementedError,
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
    ) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise KithrecError(f"Cannot read {name}: {cause}.") from None


def _concatenate_parts(
    grids: list[tuple[Grid, dict[str, str]]], name: str, is_header: HeaderTest
) -> Grid:
    """Concatenate the parts of a directory. Row numbers run through all parts."""
    frames, headers = [], set()
    for grid, keys in grids:
        cells, names = grid.cells, grid.names
        cells = cells.filter(pl.any_horizontal(pl.all().is_not_null())) if cells.width else cells
        if cells.is_empty() and not names:
            continue
        first_row = [] if names else [str(cell or "") for cell in cells.row(0)]
        if names is None and is_header([*first_row, *keys]):
            names, cells = (
                first_row[: max(index for index, cell in enumerate(first_row) if cell) + 1],
                cells[1:],
            )
            cells = cells[:, : len(names)].rename(dict(zip(cells.columns, names, strict=False)))
        headers.add(names and frozenset(names))
        frames.append(cells.with_columns(**{key: pl.lit(value) for key, value in keys.items()}))
    if len(headers) > 1:
        raise KithrecError(f"{name} is a directory of files whose columns differ. Name one file.")
    return _create_named_grid(
        pl.concat(frames, how="diagonal_relaxed") if frames else pl.DataFrame()
    )


def _read_bytes(path: Path, name: str) -> bytes:
    """Return the content of `path`, decompressed if it is gzipped."""
    path = path.expanduser()
    size = path.stat().st_size
    limits.check_size(name, size, size)
    content = path.read_bytes()
    if not content.startswith(b"\x1f\x8b"):
        return content
    decompressed = io.BytesIO()
    with gzip.open(io.BytesIO(content)) as gzip_file:
        while chunk := gzip_file.read(1 << 24):
            decompressed.write(chunk)
            limits.check_size(name, decompressed.tell(), len(content))
    return decompressed.getvalue()


def _decode_text(content: bytes, name: str, encoding: str | None) -> str:
    hint = "Pass the file's `encoding`, such as cp1252 or utf-16."
    if b"\0" in content:
        hint = "Not a table: it is binary. If it is UTF-16 text, pass `encoding='utf-16'`."
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        line = len((content[: error.start] + b".").splitlines())
        raise KithrecError(f"{name}, line {line}: not {encoding or 'UTF-8'}. {hint}") from None
    except LookupError, UnicodeError:
        raise KithrecError(f"`encoding={encoding!r}` is not a known text encoding.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise KithrecError(f"{name}, line {line}: a NUL byte. {hint}")
    return text.removeprefix("\ufeff").rstrip("\x1a")


def _normalise_newlines(text: str) -> str:
    if "\r" not in text:
        return text
    text = re.sub(r"\r+\n?", "\n", text) if "\r\r\n" in text else text.replace("\r\n", "\n")
    return text.replace("\r", "\n")


def _blank_code_fence(text: str) -> str:
    """Return `text` without an enclosing Markdown code fence. Line numbers do not change."""
    opening = re.match(r"(\s*)(```+|~~~+)[\w ]*(?=\n)", text)
    if opening is None:
        return text
    return opening[1] + text[opening.end() :].rstrip().removesuffix(opening[2])


def _create_row_grid(cells: pl.DataFrame, names: list[str] | None = None) -> Grid:
    return Grid(cells, pl.int_range(1, cells.height + 1, eager=True), names, "row")


def _create_named_grid(frame: pl.DataFrame) -> Grid:
    """Return a grid with the column names of `frame`, unless they are autogenerated."""
    is_numbered = frame.columns == [str(index) for index in range(frame.width)]
    if is_numbered or all(re.fullmatch(r"column_\d+", column) for column in frame.columns):
        return _create_row_grid(pl.DataFrame([to_text_column(column) for column in frame]))
    return _create_row_grid(frame, frame.columns)


def _read_parquet(content: bytes, name: str) -> Grid:
    table = pl.scan_parquet(io.BytesIO(content))
    limits.check_cells(name, table.select(pl.len()).collect().item(), len(table.collect_schema()))
    return _create_named_grid(table.collect())


def _read_json(text: str, name: str) -> Grid:
    read = pl.read_json if text.lstrip().startswith("[") else pl.read_ndjson
    try:
        return _create_named_grid(read(io.BytesIO(text.encode()), infer_schema_length=None))
    except pl.exceptions.ComputeError as error:
        cause = str(error).partition("\n")[0]
        raise KithrecError(
            f"Cannot read {name} as JSON records: {cause}. JSON allows no NaN or trailing comma."
        ) from None


def _convert_to_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.LazyFrame | pl.DataFrame):
        return frame.lazy().collect()
    if not hasattr(frame, "iloc") or not hasattr(frame, "columns"):
        raise KithrecError(f"Expected a path or a Polars or pandas frame, not {type(frame)}.")
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    return pl.DataFrame([_from_pandas(str(name), column) for name, column in frame.items()])


def _from_pandas(name: str, column: Any) -> pl.Series:
    """Convert one pandas column. Polars' own conversion would require pyarrow."""
    values = column.to_numpy()
    if values.dtype.kind in "iubM" or (values.dtype.kind == "f" and column.dtype.kind == "f"):
        return pl.Series(name, values, nan_to_null=True)
    cells = zip(column.astype(object), column.isna(), strict=True)
    return pl.Series(
        name, [None if is_null else format_cell(cell) for cell, is_null in cells], pl.String
    )


def is_source(value: object) -> bool:
    """Return whether `value` is a path, a frame or a query, and not a collection of ids."""
    return isinstance(value, str | os.PathLike | pl.LazyFrame | Query) or hasattr(value, "columns")
