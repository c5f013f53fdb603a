"""The on-disk cache of compiled kernels.

Numba's cache is invalidated only by a kernel's own source file, so after an upgrade it would run
stale inner kernels and constants. It also does not detect files that a crash corrupted.
"""

import pickle
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

_CHECKSUM_BYTES = 16


@cache
def compute_source_digest() -> bytes:
    """Hash every source file of the package, since a kernel can use a constant from any."""
    digest = xxhash.xxh3_128(numba.__version__.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


class KernelCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stamp = repr(self._impl.locator.get_source_stamp()).encode()
        self._cache_file = _ChecksummedFiles(Path(self.cache_path, self._impl.filename_base), stamp)


class _ChecksummedFiles:
    """Stores one file per signature, with a checksum of its content and of the source.

    A stale or corrupt file fails the checksum, so its kernel is recompiled and saved again.
    """

    def __init__(self, stem: Path, stamp: bytes) -> None:
        self._stem, self._stamp = stem, stamp

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            content = self._get_path(key).read_bytes()
            checksum, compiled = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == self._compute_checksum(compiled):
                return pickle.loads(compiled)
        return None

    def save(self, key: Any, data: Any) -> None:
        compiled = dumps(data)
        # If the write fails, for example on a full disk, the next process recompiles.
        with (
            suppress(OSError),
            tempfile.TemporaryDirectory(dir=self._stem.parent) as temporary_directory,
        ):
            temporary_path = Path(temporary_directory, "kernel.tmp")
            temporary_path.write_bytes(self._compute_checksum(compiled) + compiled)
            temporary_path.replace(self._get_path(key))

    def _get_path(self, key: Any) -> Path:
        signature, processor = key[:2]
        name = xxhash.xxh3_64_hexdigest(repr((signature, processor)).encode())
        return Path(f"{self._stem}.{name}.nbc")

    def _compute_checksum(self, compiled: bytes) -> bytes:
        return xxhash.xxh3_128_digest(compute_source_digest() + self._stamp + compiled)
