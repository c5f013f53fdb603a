"""Print messages, progress bars and tables, with control characters in user data escaped."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kithrec.cli.messages import translate_parameters

if TYPE_CHECKING:
    import polars as pl

#: Control characters and bidirectional overrides.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
MAX_TABLE_ROWS = 500
PROGRESS_DELAY_SECONDS = 0.5


def escape_controls(text: object) -> str:
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], str(text))


def print_message(message: str) -> None:
    print(escape_controls(translate_parameters(message)), file=sys.stderr)


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


def install_log_handler() -> None:
    logger = logging.getLogger("kithrec")
    logger.handlers[:] = [_MessageHandler()]
    logger.setLevel(logging.INFO)


@contextmanager
def show_progress_bars() -> Iterator[Callable[[str, int, int], None] | None]:
    """Yield a callback that draws bars after `PROGRESS_DELAY_SECONDS`, or None without a TTY."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    tasks: dict[str, Any] = {}
    start_time = time.monotonic()

    def update_progress(label: str, completed_count: int, total: int) -> None:
        if completed_count >= total and label in tasks:
            bars.remove_task(tasks.pop(label))
        elif completed_count < total and time.monotonic() - start_time > PROGRESS_DELAY_SECONDS:
            bars.start()
            if label not in tasks:
                tasks[label] = bars.add_task(escape_controls(label), total=total)
            bars.update(tasks[label], completed=completed_count)
        if not tasks and bars.live.is_started:
            bars.stop()

    try:
        yield update_progress
    finally:
        if bars.live.is_started:
            bars.stop()


def write_output(parts: Iterable[pl.DataFrame], output: Path | None) -> None:
    """Write `parts` to `output`, or else to standard output: a table on a TTY, otherwise CSV."""
    import polars as pl

    from kithrec.io.writer import write_csv, write_table

    if output is not None:
        write_table(parts, output)
    elif not sys.stdout.isatty():
        write_csv(parts, sys.stdout.buffer)
    else:
        first_parts, row_count = [], 0
        for part in parts:
            first_parts.append(part)
            row_count += part.height
            if row_count > MAX_TABLE_ROWS:
                break
        show_table(pl.concat(first_parts).head(MAX_TABLE_ROWS).drop("^reason_.*$"))
        if row_count > MAX_TABLE_ROWS:
            print_message(
                f"These are the first {MAX_TABLE_ROWS} rows. For all, use -o FILE or a pipe."
            )


def show_table(frame: pl.DataFrame, title: str | None = None, stderr: bool = False) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name, dtype in frame.schema.items():
        table.add_column(
            escape_controls(name),
            justify="right" if dtype.is_numeric() else "left",
            overflow="fold",
        )
    for row in frame.iter_rows():
        table.add_row(*(_format_cell(value) for value in row))
    if title is not None:
        console.print(escape_controls(title), style="bold")
    console.print(table)


def _format_cell(value: object) -> str:
    return (
        ""
        if value is None
        else f"{value:.4g}"
        if isinstance(value, float)
        else escape_controls(value)
    )
