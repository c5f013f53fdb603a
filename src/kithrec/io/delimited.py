"""Parsing of delimited text: separator detection, and repair of unbalanced quotes."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from kithrec.errors import KithrecError
from kithrec.io import limits

SPACES = " "
SEPARATORS = ("::", "\t", ";", ",", "|", SPACES)
SAMPLE_LINES = 300
MAX_UNNAMED_COLUMNS = 4
#: Replaces `::` and runs of spaces, because Polars splits on a single byte.
_UNIT_SEPARATOR = "\x1f"
CHUNK_CHARACTERS = 1 << 24
_QUOTED = r'"(?:[^"]|"")*"'


class ParsedText(NamedTuple):
    cells: pl.DataFrame
    #: Each row's line number.
    lines: pl.Series
    #: The field count of each of the first lines, including trailing empty fields.
    widths: list[int]


def split_text(
    text: str,
    source_name: str,
    is_header: Callable[[Sequence[str]], bool],
    min_columns: int,
    has_lists: bool = False,
) -> ParsedText:
    """Parse each line of `text` into text cells. If `has_lists`, a line is an id and a list."""
    head = text[:200_000].split("\n")[:SAMPLE_LINES]
    sample = [line for line in head if line.strip()]
    if has_lists or (min_columns > 1 and _are_adjacency_lists(sample)):
        return _split_lists(text)
    separator = _find_separator(sample, is_header, min_columns)
    widths = [len(_split_fields(line, separator)) for line in head]
    # An extra column detects rows that are longer than any in the sample.
    width = max(widths) + 1
    limits.check_cells(source_name, text.count("\n"), width)
    if separator == SPACES:
        text = _mark_spaces(text)
    elif separator == "::":
        text = text.replace("::", _UNIT_SEPARATOR)
    separator_byte = _UNIT_SEPARATOR if separator in (SPACES, "::") else separator
    has_quotes = '"' in text
    if has_quotes:
        text = _repair_quotes(text, separator_byte)
    header = separator_byte.join(f"column_{index}" for index in range(width))

    def parse_chunk(chunk: str) -> pl.DataFrame:
        content = f"{header}\n{chunk}\n".encode(errors="replace")
        cells = pl.read_csv(
            content, separator=separator_byte, infer_schema=False, truncate_ragged_lines=True
        )
        return cells if cells.to_series(-1).count() else cells[:, :-1]

    cells = pl.concat(
        map(parse_chunk, [text] if has_quotes else _iterate_chunks(text)), how="diagonal"
    )
    # Rechunk one column at a time, so that the whole frame is never in memory twice.
    cells = pl.DataFrame([cells.drop_in_place(name).rechunk() for name in cells.columns])
    lines = pl.int_range(1, cells.height + 1, eager=True)
    if has_quotes:
        newline_counts = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
        lines += cells.select(newline_counts.cum_sum().shift(fill_value=0)).to_series()
        if separator == "::":
            cells = cells.select(pl.all().str.replace_all(_UNIT_SEPARATOR, "::"))
    return ParsedText(cells, lines, widths)


def _iterate_chunks(text: str) -> Iterator[str]:
    """Yield `text` in chunks of whole lines, which limits the peak memory of parsing."""
    start = 0
    while (end := text.find("\n", start + CHUNK_CHARACTERS)) >= 0:
        yield text[start:end]
        start = end + 1
    yield text[start:]


def _are_adjacency_lists(sample: list[str]) -> bool:
    """Return whether the lines are adjacency lists: `ana: ben cleo`, or ragged numeric rows."""
    if len(sample) < 3:
        return False
    if all(re.fullmatch(r"[^\s:,;|]+:[^:]*", line) for line in sample):
        return True
    rows = [line.split() for line in sample]
    lengths = {len(row) for row in rows}
    is_ragged = len(lengths) > 2 and max(lengths) > MAX_UNNAMED_COLUMNS
    are_numbers = all(re.fullmatch(r"[\d\s]+", line) for line in sample)
    return is_ragged and are_numbers and len({row[0] for row in rows}) == len(rows)


def _split_lists(text: str) -> ParsedText:
    """Return one row for each entry of each line's list."""
    lines = pl.Series("text", [text]).str.split("\n").explode().to_frame().with_row_index("line", 1)
    # Spaces separate entries only if the text has no other separator.
    separators = r"\t,;|:" if re.search(r"[\t,;|]", text) else r"\s:"
    cells = pl.col("text").str.extract_all(f"[^{separators}]+")
    rows = lines.select("line", owner=cells.list.first(), entry=cells.list.slice(1))
    rows = rows.explode("entry").filter(pl.col("entry").str.strip_chars() != "")
    return ParsedText(rows.drop("line"), rows["line"].cast(pl.Int64), [])


def _split_fields(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        return [field.strip('"') for field in re.findall(rf"{_QUOTED}(?!\S)|\S+", line)]
    separator_byte = _UNIT_SEPARATOR if separator == "::" else separator
    try:
        return next(
            csv.reader(
                [line.replace(separator, separator_byte)],
                delimiter=separator_byte,
                skipinitialspace=True,
            )
        )
    except csv.Error as error:
        raise KithrecError(f"Cannot parse the text as a table: {error}.") from None


def _find_separator(
    sample: list[str], is_header: Callable[[Sequence[str]], bool], min_columns: int
) -> str:
    """Return the separator that yields a known header, or else the most uniform row width."""
    scores = {}
    for separator in SEPARATORS:
        rows = [_split_fields(line, separator) for line in sample]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths:
            continue
        width, count = widths.most_common(1)[0]
        split_fraction = widths.total() / len(rows)
        # A title such as "User item ratings" also matches the schema when split at spaces.
        has_header = any(
            len(row) > 1 and is_header(row) and (split_fraction > 0.5 or len(rows) < 8)
            for row in rows[:50]
        )
        if has_header or split_fraction > (0.5 if min_columns == 1 else 0.2):
            scores[separator] = (has_header, count / len(rows), width)
    if SPACES in scores and not _is_space_separated(sample, scores, is_header, min_columns):
        del scores[SPACES]
    return max(scores, key=scores.__getitem__) if scores else _UNIT_SEPARATOR


def _is_space_separated(
    sample: list[str],
    scores: dict[str, tuple[bool, float, int]],
    is_header: Callable[[Sequence[str]], bool],
    min_columns: int,
) -> bool:
    """Return whether spaces are the separator. They rank last, since names contain them."""
    other_scores = [score for separator, score in scores.items() if separator != SPACES]
    has_header, uniformity, _ = scores[SPACES]
    if any(other[0] for other in other_scores) or any(is_header([line]) for line in sample[:50]):
        return False
    if all(re.fullmatch(r"\s*[^\s,]+\s+[^\s,]+\s+-?\d+(,\d+)?\s*", line) for line in sample[1:]):
        return has_header or len(sample) > 1 or not other_scores
    if (
        "\t" in scores
        and uniformity == 1 > scores["\t"][1]
        and scores["\t"][2] == scores[SPACES][2]
    ):
        return _are_untabbed_lines_data(sample)
    # Detect lines such as `g1 ana,ben`: split at commas, only the first field has a space.
    are_lists = all(re.fullmatch(r"[^\s,]+\s+[^\s,]+(,[^\s,]+)*\s*", line) for line in sample)
    if are_lists and len({line.count(",") for line in sample}) > 1:
        return min_columns > 1
    if any(other[1] >= min(uniformity, 0.8) for other in other_scores):
        return False
    return has_header or min_columns > 1 or all(re.fullmatch(r"[\d\s]+", line) for line in sample)


def _are_untabbed_lines_data(sample: list[str]) -> bool:
    """Return whether the lines with spaces in place of tabs are data, and not a title."""
    cells = {cell for line in sample if "\t" in line for cell in line.split()}
    untabbed = [line.split() for line in sample if "\t" not in line]
    return all(cells.intersection(row) or all(map(str.isdigit, row)) for row in untabbed)


def _mark_spaces(text: str) -> str:
    """Replace each unquoted run of spaces and tabs with `_UNIT_SEPARATOR`."""
    if '"' in text:
        text = re.sub(r"(?m)^[ \t]+|[ \t]+$", "", text)
        return re.sub(r'((?<!\S)"[^"\n]*"(?!\S))|[ \t]+', lambda m: m[1] or _UNIT_SEPARATOR, text)
    trimmed = pl.Series([text]).str.replace_all(r"(?m)^[ \t]+|[ \t]+$", "")
    return str(trimmed.str.replace_all(r"[ \t]+", _UNIT_SEPARATOR).item())


def _repair_quotes(text: str, separator: str) -> str:
    """Return valid CSV, in which a quote that does not enclose a whole field is literal."""
    stops = f"\\x{ord(separator):02x}\\n"
    field = f'(?:{_QUOTED}|[^"{stops}]*)'
    # Some exports write a quote inside quotes as \" in place of "".
    escaped = text.replace('\\"', '""')
    for candidate in dict.fromkeys((text, escaped)):
        if pl.Series([candidate]).str.contains(rf"\A{field}(?:[{stops}]{field})*\z").item():
            return candidate
    quoted_field = (
        rf'(?<![^{stops}])(?: *("(?:[^"]|"")*+") *(?![^{stops}])|[^"{stops}]*+"[^{stops}]*)'
    )
    return re.sub(quoted_field, lambda m: m[1] or '"' + m[0].replace('"', '""') + '"', text)
