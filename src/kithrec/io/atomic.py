"""Atomic file replacement: a crash or a full disk leaves the existing file intact."""

import glob
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from kithrec.errors import KithrecError


@contextmanager
def write_atomically(path: str | os.PathLike[str], private: bool = False) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once it is complete and synced to disk.

    The path is in a private directory, where the caller may create other temporary files. A
    replaced file keeps its permissions. If `private`, a new file is readable by its owner only.
    """
    target = Path(path).expanduser().resolve()
    try:
        if target.exists() and not target.is_file():
            raise KithrecError(f"Cannot write {path}: it is not a regular file.")
        with create_temporary_directory(target.parent, f".{target.name[:100]}.") as directory:
            temporary_path = directory / "draft"
            temporary_path.touch(0o600 if private else 0o666)
            # Record the permissions now, because a library that writes the file may change them.
            stat_result = (target if target.exists() else temporary_path).stat()
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            temporary_path.chmod(stat.S_IMODE(stat_result.st_mode))
            with suppress(OSError, AttributeError):
                os.chown(temporary_path, stat_result.st_uid, stat_result.st_gid)
            temporary_path.replace(target)
        _sync_directory(target.parent)
    except OSError as error:
        raise KithrecError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def open_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield an open binary file that atomically replaces `path`, as in `write_atomically`."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        yield file


def check_output_path(output: Path | None, other_paths: Iterable[Path | None]) -> None:
    """Raise if `output` is not a file in an existing directory, or is one of `other_paths`."""
    if output is None:
        return
    if not output.parent.is_dir() or output.is_dir():
        raise KithrecError(f"Cannot write {output}: it must be a file in a directory that exists.")
    if any(path and _is_same_file(output, path) for path in other_paths):
        raise KithrecError(f"{output} is also an input or output, so it will not be overwritten.")


def _is_same_file(path: Path, other_path: Path) -> bool:
    if path.exists() and other_path.exists():
        return path.samefile(other_path)
    return path.resolve() == other_path.resolve()


@contextmanager
def create_temporary_directory(parent: Path, prefix: str) -> Iterator[Path]:
    """Yield a private temporary directory in `parent`, and delete it on exit.

    If the process is killed, the next call with the same `prefix` deletes the directory, because it
    uses disk space and may contain erased users. A file lock marks a directory as in use, since the
    operating system releases a dead process's lock. A process id would not work: in a container the
    writer is often process 1, which always exists.
    """
    from filelock import FileLock

    for stale_directory in parent.glob(f"{glob.escape(prefix)}*.part"):
        with suppress(OSError):
            is_initialised = (
                stale_directory / "locked"
            ).exists() or time.time() - stale_directory.stat().st_mtime > 60
            if is_initialised and not stale_directory.is_symlink():
                with FileLock(stale_directory / "lock", blocking=False):
                    shutil.rmtree(stale_directory, ignore_errors=True)
    with (
        tempfile.TemporaryDirectory(".part", prefix, parent) as directory,
        FileLock(Path(directory, "lock"), thread_local=False),
    ):
        Path(directory, "locked").touch()
        yield Path(directory)


def _sync_directory(directory: Path) -> None:
    with suppress(OSError):  # Windows cannot open a directory.
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
