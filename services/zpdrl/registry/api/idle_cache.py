"""Working state that is dropped once its client has gone silent."""

import threading
import time
from collections import OrderedDict
from typing import Generic, TypeVar

from zpdrl.registry.storage.catalogue import SILENCE_SECONDS

K = TypeVar("K")
V = TypeVar("V")


class IdleCache(Generic[K, V]):
    def __init__(self) -> None:
        self._entries: OrderedDict[K, tuple[float, V]] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: K) -> V | None:
        with self._lock:
            return self.put(key, self._entries[key][1]) if key in self._entries else None

    def put(self, key: K, value: V) -> V:
        now = time.monotonic()
        with self._lock:
            self._entries[key] = (now, value)
            self._entries.move_to_end(key)
            while next(iter(self._entries.values()))[0] < now - SILENCE_SECONDS:
                self._entries.popitem(last=False)
        return value

    def drop(self, key: K) -> None:
        with self._lock:
            self._entries.pop(key, None)
