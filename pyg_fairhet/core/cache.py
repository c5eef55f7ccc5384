"""The one cache in memory. It saves time, and never changes a result."""

import threading
from collections.abc import Hashable
from operator import itemgetter
from typing import Any

from cachetools import LRUCache

MAX_BYTES = 2**30
# Every value counts as at least this large, which bounds their number. None counts as more than
# a third of the cache, so the three newest stay however large they are.
_LEAST_BYTES, _MOST_BYTES = MAX_BYTES // 4096, MAX_BYTES // 3

_entries: LRUCache[Hashable, tuple[Any, int]] = LRUCache(MAX_BYTES, getsizeof=itemgetter(1))
_lock = threading.Lock()


def get(key: Hashable) -> Any:
    """The value stored under ``key``, or ``None``."""
    with _lock:
        return _entries.get(key, (None,))[0]


def put(key: Hashable, value: object, num_bytes: int = 0) -> None:
    """Store ``value``, and drop the least recently used ones to make room for it."""
    with _lock:
        _entries[key] = value, min(max(num_bytes, _LEAST_BYTES), _MOST_BYTES)


def clear() -> None:
    """Free the operators, fits and measures that are kept for recent inputs."""
    with _lock:
        _entries.clear()
