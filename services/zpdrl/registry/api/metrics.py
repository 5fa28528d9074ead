"""The registry's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from zpdrl.registry.storage.store import Store

_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)


class Metrics:
    def __init__(self, store: Store) -> None:
        self.collectors = found = CollectorRegistry()
        ProcessCollector(registry=found)
        self.calls = Counter("zpdrl_calls", "Calls that have ended.", ["method", "status"], registry=found)
        self.seconds = Histogram(
            "zpdrl_call_seconds", "Time in calls with one reply.", ["method"], registry=found, buckets=_SECONDS
        )
        self.bytes = Counter("zpdrl_message_bytes", "Bytes of messages.", ["method", "direction"], registry=found)
        self.streams = Gauge("zpdrl_open_streams", "Streams that are open.", registry=found)
        Gauge("zpdrl_store_bytes", "Bytes of the store that hold data.", registry=found).set_function(store.used_bytes)
        Gauge("zpdrl_store_room_bytes", "Bytes left for appends.", registry=found).set_function(store.room)
