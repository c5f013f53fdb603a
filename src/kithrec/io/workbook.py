"""Reading of an xlsx workbook into cells."""

import io
import re
import zipfile
from collections.abc import Callable, Sequence

import polars as pl

from kithrec.errors import KithrecError
from kithrec.io import limits


def read_sheet(
    content: bytes, source_name: str, is_header: Callable[[Sequence[str]], bool]
) -> pl.DataFrame:
    """Return the first visible sheet with a matching header, or else the first non-empty one."""
    import fastexcel

    sheets = []
    try:
        workbook = fastexcel.read_excel(_prepare_workbook(content, source_name))
        for sheet_name in workbook.sheet_names:
            sheet = workbook.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes="string")
            if sheet.visible == "visible" and sheet.height and sheet.width:
                sheets.append(sheet.to_polars())
    except KithrecError:
        raise
    except (fastexcel.FastExcelError, RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise KithrecError(
            f"Cannot read {source_name} as xlsx: {cause}. Unpack it if a zip."
        ) from None
    matching_sheets = [
        sheet for sheet in sheets if any(map(is_header, sheet.head(50).fill_null("").rows()))
    ]
    return next(iter(matching_sheets + sheets), pl.DataFrame())


def _prepare_workbook(content: bytes, source_name: str) -> bytes:
    """Check the size limits, and return the workbook with its error cells converted to text."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(part.file_size for part in archive.infolist())
        limits.check_size(source_name, size, len(content), limits.MAX_SHEET_BYTES)
        parts = {path: archive.read(path) for path in archive.namelist()}
    for path, part in parts.items():
        if "worksheets/" in path and path.endswith(".xml"):
            _check_extent(part, source_name)
    has_errors = any(b' t="e"' in part for part in parts.values())
    return _convert_errors_to_text(parts) if has_errors else content


def _check_extent(sheet: bytes, source_name: str) -> None:
    """Raise if the cell range of `sheet` exceeds the limits.

    A sheet is read as a dense rectangle, so one distant cell in a 5 kB file can require 500 GB.
    fastexcel reports a sheet's size only after it has allocated that memory.
    """
    letters = set(re.findall(rb'c [^>]*?\br="([A-Z]{1,3})\d+"[^>/]*>', sheet))
    width = max((_parse_column_letters(column) for column in letters), default=0)
    height = max(map(int, re.findall(rb'row [^>]*?\br="(\d{1,10})"', sheet)), default=0)
    limits.check_cells(source_name, 3 * height, width)


def _convert_errors_to_text(parts: dict[str, bytes]) -> bytes:
    """Return the workbook in `parts`, with error cells such as #DIV/0! typed as strings.

    fastexcel reads an error cell as empty, and an empty rating counts as a like. Its only call that
    reports error cells requires pyarrow.
    """
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for path, part in parts.items():
            archive.writestr(path, re.sub(rb'(<(?:\w+:)?c [^>]*?\bt=)"e"', rb'\1"str"', part))
    return output.getvalue()


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))
