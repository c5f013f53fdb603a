"""Retry detection for event batches without times or ids.

A repeated play and a resent file are indistinguishable row by row, but not as whole batches. A
`Dataset` therefore stores a digest of each such batch.
"""

from collections.abc import Sequence

import numpy as np

from kithrec.compute.csr import search_sorted
from kithrec.compute.kernel import Array
from kithrec.data.events import EventLog, Events, hash_texts
from kithrec.data.ingest_config import IngestConfig
from kithrec.data.vocabulary import Vocabulary

#: The number of latest batch digests that are stored.
MAX_BATCH_DIGESTS = 10_000


def compute_batch_digest(
    log: EventLog, owners: Vocabulary, items: Vocabulary, reading: IngestConfig
) -> int | None:
    """Return an order-independent digest of the events without a time or id, or None if none.

    Live events get no digest, since the store detects their retries.
    """
    if len(log.after) or not (anonymous := log.anonymous).any():
        return None
    log = log if anonymous.all() else log.take(anonymous)
    digests = _mix_bits(_hash_ids(owners.texts, log.keys >> 32))
    digests = _mix_bits(digests ^ _hash_ids(items.texts, log.keys & 0xFFFFFFFF))
    digests = _mix_bits(digests ^ _hash_ids(reading.kind_names, log.kinds))
    return int(_mix_bits(digests ^ _to_bits(log.values)).sum())


def drop_retried_events(log: EventLog, existing: Events) -> EventLog:
    """Return the repeated batch `log` without the pairs whose latest `existing` event equals it.

    Other pairs are kept: a like, its removal and a second like send the same batch twice on
    purpose.
    """
    keys = existing.rows.entry_keys
    pair_ends = np.flatnonzero(np.append(keys[1:] != keys[:-1], True))[: len(keys)]
    pair_indices, is_existing = search_sorted(keys[pair_ends], log.keys)
    last_indices = pair_ends[pair_indices[is_existing]]
    is_unchanged = np.zeros(len(log.keys), bool)
    is_unchanged[is_existing] = (existing.kinds[last_indices] == log.kinds[is_existing]) & (
        _to_bits(existing.rows.values[last_indices]) == _to_bits(log.values[is_existing])
    )
    return log.take(~(np.isin(log.keys, log.keys[is_unchanged]) & log.anonymous))


def _to_bits(values: Array) -> Array:
    return np.nan_to_num(values, nan=np.inf).astype(np.float32).view(np.uint32)


def _hash_ids(texts: Sequence[str], indices: Array) -> Array:
    if len(indices) < len(texts):
        return hash_texts([texts[index] for index in indices.tolist()]).view(np.uint64)
    text_hashes: Array = hash_texts(texts).view(np.uint64)[indices]
    return text_hashes


def _mix_bits(numbers: Array) -> Array:
    """Mix the bits non-linearly, so that swapping the items of two rows changes the sum."""
    numbers = (numbers ^ (numbers >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    mixed: Array = numbers ^ (numbers >> np.uint64(29))
    return mixed
