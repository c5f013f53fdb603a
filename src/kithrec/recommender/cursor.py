"""Cursors: the entries that a feed has served, in a string that any process can read.

A cursor holds digests of ids and not indices, so it stays valid when the model changes. It is the
URL-safe Base64 of a version byte, the position, the digests and a CRC-32 of those.
"""

import base64
import struct
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from xxhash import xxh3_64_digest

from kithrec.errors import KithrecError

MAX_CURSOR_ENTRIES = 2000
#: A full cursor wrongly omits a given id with a probability below 1e-11.
DIGEST_BYTES = 6
_VERSION = 1
_HEADER, _CHECKSUM = struct.Struct(">BH"), struct.Struct(">I")
#: Base64 has 4 characters for 3 bytes.
CHARACTERS_PER_ENTRY = DIGEST_BYTES * 4 // 3
MAX_CURSOR_LENGTH = CHARACTERS_PER_ENTRY * MAX_CURSOR_ENTRIES + 12


def _hash_id(entry_id: str) -> bytes:
    return xxh3_64_digest(entry_id.encode())[:DIGEST_BYTES]


@dataclass(frozen=True)
class Cursor:
    #: The rank of the last entry served.
    position: int = 0
    #: The digests of the ids that must not be listed again.
    digests: frozenset[bytes] = frozenset()

    @staticmethod
    def decode_text(text: Any) -> Cursor:
        """Parse the result of `encode_text`, or raise `KithrecError`."""
        error = KithrecError(
            "`cursor` is invalid. Pass the `next_cursor` of an earlier list unchanged."
        )
        if not isinstance(text, str) or len(text) > MAX_CURSOR_LENGTH:
            raise error
        try:
            content = base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
            payload = content[: -_CHECKSUM.size]
            version, position = _HEADER.unpack_from(payload)
        except ValueError, struct.error:
            raise error from None
        if version != _VERSION or not content.endswith(_CHECKSUM.pack(zlib.crc32(payload))):
            raise error
        starts = range(_HEADER.size, len(payload), DIGEST_BYTES)
        cursor = Cursor(
            position, frozenset(payload[start : start + DIGEST_BYTES] for start in starts)
        )
        if cursor.is_over_limit:
            raise error
        return cursor

    @property
    def is_over_limit(self) -> bool:
        return max(self.position, len(self.digests)) > MAX_CURSOR_ENTRIES

    def encode_text(self) -> str | None:
        """Return the cursor as text, or None if it has more than `MAX_CURSOR_ENTRIES`."""
        if self.is_over_limit:
            return None
        payload = _HEADER.pack(_VERSION, self.position) + b"".join(sorted(self.digests))
        content = payload + _CHECKSUM.pack(zlib.crc32(payload))
        return base64.urlsafe_b64encode(content).decode().rstrip("=")

    def add_ids(self, ids: Iterable[str], rank_count: int = 0) -> Cursor:
        """Return a cursor that also omits `ids`, and is `rank_count` ranks further on."""
        return Cursor(self.position + rank_count, self.digests.union(map(_hash_id, ids)))

    def find_unserved(self, indices: Sequence[int], ids: Sequence[str]) -> list[int]:
        """Return the positions in `indices` whose entry of `ids` the cursor does not hold."""
        return [
            position
            for position, index in enumerate(indices)
            if _hash_id(ids[index]) not in self.digests
        ]


START_CURSOR = Cursor()
