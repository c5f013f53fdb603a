"""Streaming table output, in which ids and titles remain text."""

import codecs
import io
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import polars as pl

from kithrec.compute.forking import require_polars_threads
from kithrec.errors import KithrecError
from kithrec.io.atomic import check_output_path, open_atomically
from kithrec.io.cells import to_text_column

MAX_SHEET_ROWS = 1_048_575
MAX_CELL_CHARACTERS = 32_767
_ID_COLUMNS = {
    "user",
    "item",
    "group",
    "friend",
    "member",
    "like",
    "unknown_members",
    "reason_item",
}
#: OWASP's formula prefixes, at the start of a cell or after a semicolon, which some spreadsheets
#: treat as a separator.
_FORMULA = r"""(^|;"?)([=+\-@\t\r])"""
#: Ids must remain exact, so harmless ones such as -Xy3 and @ana are not escaped.
_FORMULA_IN_ID = r"""(?s)(^|;"?)(=|[+\-@][^;]*[(|]|[+\-@].*[(|])"""


def write_table(
    parts: pl.DataFrame | Iterable[pl.DataFrame],
    path: str | os.PathLike[str],
    *,
    include_bom: bool = False,
) -> None:
    """Write a table atomically, in the format that the extension of `path` names.

    In CSV, text that a spreadsheet would evaluate as a formula gets a leading apostrophe.

    Args:
        parts: A frame, or an iterable of frames with the same columns.
        path: A path that ends in `.csv`, `.parquet`, `.json`, `.jsonl` or `.xlsx`.
        include_bom: Whether a CSV file starts with a UTF-8 byte order mark.

    Raises:
        KithrecError: If the extension is unknown, the file cannot be written, or the table exceeds
            the limits of xlsx.
    """
    require_polars_threads("Writing a table")
    write = _select_writer(Path(path))
    with open_atomically(path) as file:
        if include_bom and write is write_csv:
            file.write(codecs.BOM_UTF8)
        write([parts] if isinstance(parts, pl.DataFrame) else parts, file)


def check_output_tables(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Raise if one of `outputs` fails `check_output_path` or has an unknown extension."""
    for index, output in enumerate(outputs):
        if output is not None:
            check_output_path(output, [*inputs, *outputs[:index]])
            _select_writer(output)


def _select_writer(path: Path) -> Callable[[Iterable[pl.DataFrame], BinaryIO], None]:
    writers = {
        ".csv": write_csv,
        ".parquet": _write_parquet,
        ".json": _write_json,
        ".jsonl": _write_json_lines,
        ".xlsx": _write_xlsx,
    }
    if path.suffix.lower() not in writers:
        raise KithrecError(
            f"Cannot tell the format of {path}: its name must end in one of {', '.join(writers)}."
        )
    return writers[path.suffix.lower()]


def write_csv(parts: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    for part_index, part in enumerate(parts):
        escaped = pl.DataFrame([_escape_formulas(column) for column in part])
        file.write(escaped.write_csv(include_header=part_index == 0).encode())


def _escape_formulas(column: pl.Series) -> pl.Series:
    name = re.sub(_FORMULA, r"\1'\2", column.name)
    if column.dtype.is_numeric() or column.dtype.is_temporal() or column.dtype == pl.Boolean:
        return column.alias(name)
    text = column if column.dtype == pl.String else to_text_column(column)
    formula = _FORMULA_IN_ID if name in _ID_COLUMNS else _FORMULA
    return text.str.replace_all(formula, "${1}'${2}").alias(name)


def _write_json_lines(parts: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    for part in parts:
        file.write(part.write_ndjson().encode())


def _write_json(parts: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    file.write(b"[")
    for part_index, part in enumerate(part for part in parts if part.height):
        file.write(b"," * (part_index > 0) + part.write_json()[1:-1].encode())
    file.write(b"]\n")


def _write_parquet(parts: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    """Write through temporary part files, so that the whole table is never in memory."""
    paths = []
    try:
        for part_index, part in enumerate(parts):
            paths.append(Path(file.name).with_name(f"{part_index}.parquet"))
            part.write_parquet(paths[-1], compression="lz4")
        pl.scan_parquet(paths, glob=False).sink_parquet(file)
    except pl.exceptions.PolarsError as error:
        raise OSError(str(error).partition("\n")[0]) from None


def _write_xlsx(parts: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    import xlsxwriter

    buffer = io.BytesIO()
    workbook = xlsxwriter.Workbook(buffer, {"in_memory": True, "nan_inf_to_errors": True})
    sheet = workbook.add_worksheet()
    sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
    sheet.freeze_panes(1, 0)
    row_count = 0
    for part in parts:
        if row_count + part.height > MAX_SHEET_ROWS:
            raise KithrecError(f"A sheet holds {MAX_SHEET_ROWS:,} rows. Write csv or parquet.")
        sheet.write_row(0, 0, part.columns)
        for row in part.iter_rows():
            row_count += 1
            if sheet.write_row(row_count, 0, row):
                raise KithrecError(
                    f"Row {row_count:,} has a cell of more than {MAX_CELL_CHARACTERS:,} "
                    "characters, which a sheet cannot hold. Write csv or parquet."
                )
    workbook.close()
    file.write(buffer.getbuffer())
