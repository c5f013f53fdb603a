"""Reading members' files: a directory with one file, directory or zip per user, named by id."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import polars as pl

from kithrec.errors import KithrecError, format_examples
from kithrec.ingest.exports.member_file import read_fields, read_member_file
from kithrec.ingest.exports.sites import detect_site, match_signature
from kithrec.ingest.tabular.item_rows import build_items
from kithrec.ingest.tabular.reader import read_table
from kithrec.io import limits
from kithrec.io.cells import to_id
from kithrec.io.grid import Grid, Source, read_grid
from kithrec.io.schemas import RATINGS, normalise_name
from kithrec.io.table import ReadOptions, Table

type Entry = Path | zipfile.Path
#: A larger file is not tested for being one user's.
MAX_MEMBER_FILE_BYTES = 100 * 10**6
#: This many files of a directory are tested to decide whether it holds members' files.
MAX_PROBED_FILES = 20
#: A single file is searched for a site's column names in this many leading bytes.
SIGNATURE_BYTES = 4000
MAX_DIRECTORY_DEPTH = 3
#: All that is read of a Letterboxd export. The rest holds an e-mail address and private text.
_LETTERBOXD_FILES = ("ratings.csv", "watched.csv", "watchlist.csv", "likes/films.csv")
_PRIVATE_NAME = re.compile(r"(?i)^(profile|reviews|comments|deleted|orphaned|lists)(\.csv)?$")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl", ".xml", ".gz")
_LETTERBOXD_ZIP_NAME = re.compile(r"letterboxd-(.+)-\d{4}(-\d\d){4}-utc")
#: The words of a file name that are not part of the user id.
_FILE_NAME_STOP_WORDS = re.compile(
    r"(?i)(^|[-_. ]+)(letterboxd|imdb|trakt|goodreads|storygraph|myanimelist|boardgamegeek|bgg|"
    r"spotify|library|export|ratings|watched|watchlist|likes|"
    r"csv|tsv|xlsx|parquet|jsonl?|xml|gz|zip|\(\d+\))(?=$|[-_. ])"
)
#: The names that Spark, Dask and Hive give to the partitions of one table.
_PARTITION_NAME = re.compile(r"^(part[-._]|_SUCCESS)|=|\.part$")
_KIND_LABELS = {None: "rated", "seen": "only seen", "interest": "wanted", "like": "liked"}


def read_member_tables(source: Source, options: ReadOptions) -> list[Table]:
    """Return the tables of an export or of a directory of exports, or [] for any other `source`."""
    if not isinstance(source, str | os.PathLike):
        return []
    path = Path(source).expanduser()
    options = replace(options, columns={})
    try:
        if _is_export(path, options.encoding):
            return _read_entries([path], options)
        if not path.is_dir() or any(_PARTITION_NAME.search(entry.name) for entry in path.iterdir()):
            return []
        entries = _list_entries(path)
        files = islice((file for entry in entries for file in _walk_files(entry)), MAX_PROBED_FILES)
        if any(
            _is_member_file(file, options.encoding) for file in filter(_has_table_suffix, files)
        ):
            return _read_entries(entries, options)
    except (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise KithrecError(f"Cannot read all of {source}: {cause}.") from None
    return []


def _is_export(path: Path, encoding: str | None) -> bool:
    """Return whether `path` is one user's export from a known site.

    Every ratings file is tested, so it is parsed only if its first bytes have a site's signature.
    """
    if path.is_dir() or path.suffix.lower() == ".zip":
        return path.exists() and any(map(_is_letterboxd_export, _list_export_roots(path)))
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(SIGNATURE_BYTES).decode("ascii", "ignore").replace("\0", "")
    tokens = [normalise_name(token) for token in re.split(r'[,;\t\r\n"<>]', head)]
    return match_signature(tokens) is not None and _is_member_file(path, encoding)


def _list_export_roots(path: Path) -> list[Entry]:
    """Return the root of `path` and, if it is a zip with a single entry, that entry."""
    if path.is_dir():
        return [path]
    root = _open_zip(path)
    return [root, *entries] if len(entries := _list_entries(root)) == 1 else [root]


def _open_zip(path: Path) -> zipfile.Path:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise KithrecError(f"{path} is truncated, or is not a zip. Download it again.") from None
    size = sum(member.file_size for member in archive.infolist())
    limits.check_size(str(path), size, path.stat().st_size, limits.MAX_SHEET_BYTES)
    return zipfile.Path(archive)


def _is_letterboxd_export(entry: Entry) -> bool:
    names = ("watched.csv", "ratings.csv", "profile.csv")
    return entry.is_dir() and sum((entry / name).exists() for name in names) > 1


def _list_entries(directory: Entry) -> list[Entry]:
    """Return the entries of `directory` that are neither hidden nor private, sorted by name."""
    entries: list[Entry] = sorted(directory.iterdir(), key=lambda entry: entry.name)
    return [
        entry
        for entry in entries
        if not (entry.name.startswith(tuple("._~")) or _PRIVATE_NAME.match(entry.name))
    ]


def _walk_files(entry: Entry, depth: int = 0) -> Iterator[Entry]:
    """Yield the files in the directory or zip `entry` that may be read, or `entry` itself."""
    if isinstance(entry, Path) and entry.suffix.lower() == ".zip" and entry.is_file():
        entry = _open_zip(entry)
    if not entry.is_dir():
        yield entry
    elif _is_letterboxd_export(entry):
        yield from (entry / name for name in _LETTERBOXD_FILES if (entry / name).exists())
    elif depth < MAX_DIRECTORY_DEPTH:
        for child in _list_entries(entry):
            yield from _walk_files(child, depth + 1)


def _has_table_suffix(file: Entry) -> bool:
    return file.name.lower().endswith(_TABLE_SUFFIXES)


def _is_member_file(file: Entry, encoding: str | None) -> bool:
    if isinstance(file, Path) and file.stat().st_size > MAX_MEMBER_FILE_BYTES:
        return False
    return read_fields(_read_grid(file, encoding)) is not None


def _read_grid(file: Entry, encoding: str | None) -> Grid:
    """Return the cells of `file`. A file in a zip is as its site wrote it, in UTF-8."""
    source, encoding = (file, encoding) if isinstance(file, Path) else (file.read_bytes(), None)
    return read_grid(source, str(file), encoding, lambda row: detect_site(row) is not None, 1)


def _read_entries(entries: list[Entry], options: ReadOptions) -> list[Table]:
    """Return the tables of `entries`, each of which is named after its user."""
    tables: list[Table] = []
    skipped_names, user_ids = [], dict[str, str]()
    for entry in entries:
        user_id = parse_user_id(entry.resolve().name if isinstance(entry, Path) else entry.name)
        user_id = user_ids.setdefault(user_id.casefold(), user_id)
        files = list(_walk_files(entry))
        skipped_names += [file.name for file in files if not _has_table_suffix(file)]
        skipped_names += [] if files else [entry.name]
        entry_tables = [
            read_member_file(
                _read_grid(file, options.encoding), str(file), user_id, file.name, options
            )
            or _read_shared_table(file, options)
            for file in filter(_has_table_suffix, files)
        ]
        if user_tables := [table for table in entry_tables if table.site]:
            _drop_redundant_seen_rows(user_tables)
            user_tables[0].notes.insert(0, _summarise_tables(user_tables, entry.name, user_id))
        tables += entry_tables
    if not tables:
        raise KithrecError(f"{entries[0]} holds no ratings.")
    if skipped_names:
        tables[-1].notes.append(
            f"Skipped the files that are neither tables nor exports: "
            f"{format_examples(skipped_names, 8)}."
        )
    return tables


def _concatenate_rows(tables: list[Table]) -> pl.DataFrame:
    empty = pl.DataFrame(schema={"item": pl.String, "kind": pl.String})
    return pl.concat([empty, *(table.rows for table in tables)], how="diagonal")


def _drop_redundant_seen_rows(tables: list[Table]) -> None:
    """Drop the rows of kind `seen` for the items that one user's `tables` also rate."""
    rated_items = _concatenate_rows(tables).filter(pl.col("kind").is_null())["item"].implode()
    is_redundant = pl.col("kind").eq_missing("seen") & pl.col("item").is_in(rated_items)
    for table in tables:
        if "kind" in table.rows.columns:
            table.rows = table.rows.filter(~is_redundant)


def _summarise_tables(tables: list[Table], entry_name: str, user_id: str) -> str:
    """Return one note with the sites of a user's `tables`, and their row count by kind."""
    kind_counts = _concatenate_rows(tables)["kind"].value_counts().sort("kind").rows()
    counts = ", ".join(f"{count:,} {_KIND_LABELS.get(kind, kind)}" for kind, count in kind_counts)
    sites = " and ".join(dict.fromkeys(str(table.site) for table in tables))
    return f"{entry_name} is {user_id}'s, from {sites}: {counts or 'nothing'}."


def _read_shared_table(file: Entry, options: ReadOptions) -> Table:
    """Read a table of several users' ratings that lies among the members' files."""
    if not isinstance(file, Path):
        raise KithrecError(f"{file} is not one person's ratings. Unpack the zip, or remove it.")
    table = read_table(file, RATINGS, options)
    if table.items is None:
        table.items = build_items(table.rows["item"].unique(maintain_order=True), {})
    return table


def parse_user_id(file_name: str) -> str:
    """Return "Ana" for `Ana.zip`, `Ana-imdb.csv` or `letterboxd-Ana-2027-01-02-10-30-utc.zip`."""
    if match := _LETTERBOXD_ZIP_NAME.match(file_name):
        return to_id(match[1])
    return to_id(_FILE_NAME_STOP_WORDS.sub("", file_name).strip("-_. "))
