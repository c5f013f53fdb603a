"""Partitioned tables: directories of part files, as Spark, Dask and BigQuery write them."""

from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from kithrec.errors import KithrecError

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def parse_partition_keys(directory_names: Iterable[str]) -> dict[str, str]:
    """Return the decoded keys and values of the `key=value` names. A null value is empty."""
    pairs = (name.split("=", 1) for name in directory_names if "=" in name)
    return {unquote(key): unquote(value.replace(_NULL_PARTITION, "")) for key, value in pairs}


def list_part_files(directory: Path, source_name: str) -> list[tuple[Path, dict[str, str]]]:
    """Return each part file in `directory`, with the partition keys of its path."""
    parts = []
    for path in sorted(directory.rglob("*")):
        components = path.relative_to(directory).parts
        if path.is_file() and not any(component.startswith(("_", ".")) for component in components):
            parts.append((path, parse_partition_keys(components[:-1])))
    if not parts:
        raise KithrecError(f"{source_name} is a directory that contains no table.")
    return parts
