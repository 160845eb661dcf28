"""A collector for the package `prometheus_client`, which it needs.

prometheus_client.REGISTRY.register(ullage.prometheus.Collector(consumer, producer))
"""

from __future__ import annotations

from collections.abc import Iterable

from prometheus_client import Metric, registry
from prometheus_client.parser import text_string_to_metric_families

from . import Consumer, Producer, metrics

__all__ = ["Collector"]


class Collector(registry.Collector):
    """Gives the figures of `ullage.metrics(*clients)` at each scrape.

    A metric may be declared only once on a page, so give all clients to one collector.
    """

    def __init__(self, *clients: Consumer | Producer) -> None:
        metrics(*clients)  # What is no client is refused now, and not at the first scrape.
        self._clients = clients

    def collect(self) -> Iterable[Metric]:
        return text_string_to_metric_families(metrics(*self._clients))
