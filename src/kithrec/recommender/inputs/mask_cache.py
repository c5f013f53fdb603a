"""A cache of the arrays that filters and boosts derive from a catalogue."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from kithrec.data.items.catalogue import Catalogue
from kithrec.data.resolver import Resolver

#: An entry takes about one byte per item.
MAX_CACHE_ENTRIES = 128
_caches = WeakKeyDictionary[Catalogue, dict[Hashable, tuple[Any, list[str]]]]()


def compute_cached[T](
    catalogue: Catalogue, key: Hashable, resolver: Resolver, compute: Callable[[Resolver], T]
) -> T:
    """Return `compute(resolver)`, and repeat its notes when the result comes from the cache.

    A catalogue is immutable, so an entry is never stale.
    """
    cache, key = _caches.setdefault(catalogue, {}), (key, resolver.strict)
    if (entry := cache.get(key)) is None:
        recorder = replace(resolver, notes=[])
        entry = compute(recorder), recorder.notes
        if len(cache) >= MAX_CACHE_ENTRIES:
            cache.clear()
        cache[key] = entry
    resolver.notes += entry[1]
    result: T = entry[0]
    return result
