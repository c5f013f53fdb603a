"""Download a public data set, validate it, and move it into the cache atomically."""

import http.client
import logging
import os
import shutil
import ssl
import urllib.request
import zipfile
import zlib
from pathlib import Path, PurePosixPath

import truststore
from polars.exceptions import PolarsError

from kithrec.data.ingest_config import DataOptions
from kithrec.datasets.publishers import PUBLICATIONS, ExtractedFiles, Publication
from kithrec.errors import KithrecError
from kithrec.ingest.source_tables import read_tables
from kithrec.io.atomic import create_temporary_directory
from kithrec.io.writer import write_table

MAX_DOWNLOAD_BYTES, MAX_EXTRACTED_BYTES = 300 * 10**6, 1200 * 10**6
CHUNK_BYTES = 1 << 20
TIMEOUT_SECONDS = 60
_FORMAT_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError, PolarsError)


def get_publication(name: str) -> Publication:
    """Return the entry of `PUBLICATIONS` for `name`."""
    if name not in PUBLICATIONS:
        raise KithrecError(
            f"There is no data set {name!r}. Choose from: {', '.join(PUBLICATIONS)}."
        )
    return PUBLICATIONS[name]


def get_cache_directory() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("kithrec")


def fetch_dataset(
    name: str, cache_directory: str | os.PathLike[str] | None = None, mirror: str | None = None
) -> Path:
    """Return the directory with the tables of data set `name`, downloading them if it has none.

    `mirror` is a base URL or a directory that has the publisher's files under the same names.
    """
    source, output_directory = (
        get_publication(name),
        Path(cache_directory or get_cache_directory()) / name,
    )
    if any(output_directory.glob("ratings.*")):
        return output_directory
    urls = [
        url if mirror is None else f"{mirror.rstrip('/')}/{url.rpartition('/')[2]}"
        for url in source.urls
    ]
    logging.getLogger("kithrec").info(f"Fetching {', '.join(urls)}.")
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with create_temporary_directory(output_directory.parent, f".{name}.") as temporary_directory:
        archives = [temporary_directory / f"{index}.zip" for index in range(len(urls))]
        for url, archive in zip(urls, archives, strict=True):
            _download_file(url, archive, name)
        staging_directory = temporary_directory / name
        staging_directory.mkdir()
        try:
            files = {
                key: path for archive in archives for key, path in _extract_archive(archive).items()
            }
            tables = source.convert(files)
        except (*_FORMAT_ERRORS, OSError) as error:
            if getattr(error, "errno", None):  # A failure of the disk, not of the content.
                raise
            raise KithrecError(f"The file {urls[0]} is not the {name} data: {error!r}.") from None
        for table_name, table in tables.items():
            if isinstance(table, Path):
                table.rename(staging_directory / f"{table_name}.txt")
            else:
                write_table(table, staging_directory / f"{table_name}.csv")
        _validate_tables(staging_directory, source.min_row_count)
        _write_terms(staging_directory, source, files)
        staging_directory.rename(output_directory)
    return output_directory


def _download_file(url: str, output_path: Path, dataset_name: str) -> None:
    """Stream `url`, which may be a local path, to `output_path`."""
    is_remote = url.startswith(("http://", "https://"))
    # The operating system's root certificates: the python.org build for macOS has none of its own.
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        with (
            urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS, context=context)
            if is_remote
            else Path(url).expanduser().open("rb") as response,
            output_path.open("wb") as output,
        ):
            while output.tell() <= MAX_DOWNLOAD_BYTES and (chunk := response.read(CHUNK_BYTES)):
                output.write(chunk)
    except (OSError, ValueError, http.client.HTTPException) as error:
        hint = f" Download it manually, and run `kithrec fetch {dataset_name}` with `mirror`."
        raise KithrecError(f"Cannot fetch {url}: {error}.{hint if is_remote else ''}") from None
    if output_path.stat().st_size > MAX_DOWNLOAD_BYTES:
        raise KithrecError(f"{url} is larger than the limit of {MAX_DOWNLOAD_BYTES // 10**6} MB.")


def _extract_archive(archive_path: Path) -> ExtractedFiles:
    """Extract each member to a numbered file, so that no name in the archive becomes a path."""
    files = {}
    with zipfile.ZipFile(archive_path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_EXTRACTED_BYTES:
            raise ValueError(f"it expands to more than {MAX_EXTRACTED_BYTES // 10**6} MB")
        for index, member in enumerate(archive.infolist()):
            path = files[PurePosixPath(member.filename).name] = archive_path.with_suffix(
                f".{index}"
            )
            with archive.open(member) as content, path.open("wb") as output:
                shutil.copyfileobj(content, output)
    return files


def _validate_tables(directory: Path, min_row_count: int) -> None:
    paths = {path.stem: path for path in directory.iterdir()}
    row_count = read_tables(paths, DataOptions()).tables.get_frames()["ratings"].height
    if row_count < min_row_count:
        raise KithrecError(
            f"Only {row_count:,} rows of {directory.name} were downloaded; "
            f"expected at least {min_row_count:,}."
        )


def _write_terms(directory: Path, source: Publication, files: ExtractedFiles) -> None:
    (directory / "TERMS").write_text(f"{source.terms}\n{source.citation}\n", encoding="utf-8")
    for file_name, path in files.items():
        if file_name.lower() in ("readme", "readme.txt"):
            path.replace(directory / "README")
