"""Limits on input size, which are checked before memory is allocated."""

from kithrec.compute.memory import require_memory
from kithrec.errors import KithrecError

MAX_TABLE_BYTES = 8 * 10**9
MAX_SHEET_BYTES = 10**9
#: Real tables compress 3 to 30 times. The ratio is not checked below `FREE_EXPANSION_BYTES`.
MAX_EXPANSION_RATIO = 200
FREE_EXPANSION_BYTES = 32 * 10**6
MAX_COLUMNS = 2000
MEMORY_PER_TEXT_BYTE = 10
MEMORY_PER_CELL = 24


def check_size(
    source_name: str, size: int, compressed_size: int, limit: int = MAX_TABLE_BYTES
) -> None:
    """Raise if `size` bytes exceed `limit`, the expansion ratio, or the available memory."""
    if size > limit:
        raise KithrecError(f"{source_name} holds more than the limit of {limit / 1e9:g} GB.")
    if size > max(FREE_EXPANSION_BYTES, MAX_EXPANSION_RATIO * compressed_size):
        raise KithrecError(
            f"{source_name} expands to more than the limit of {MAX_EXPANSION_RATIO} times its size."
        )
    require_memory(size * MEMORY_PER_TEXT_BYTE, f"Reading {source_name}")


def check_cells(source_name: str, height: int, width: int) -> None:
    """Raise if a table of `height` by `width` cells exceeds the column or memory limit."""
    if width > MAX_COLUMNS:
        raise KithrecError(f"{source_name} has more than the limit of {MAX_COLUMNS:,} columns.")
    require_memory(height * width * MEMORY_PER_CELL, f"Reading {source_name}")
