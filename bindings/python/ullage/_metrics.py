"""One page of metrics for a whole process."""

from __future__ import annotations

from ctypes import Array, c_void_p

from ._consumer import Consumer
from ._native import Owned, fetch_text, lib
from ._producer import Producer


def metrics(*clients: Consumer | Producer) -> str:
    """The Prometheus text of several consumers and producers, as one valid page.

    docs/metrics.md says how the labels tell them apart.
    """
    consumers, producers = [], []
    for client in clients:
        if isinstance(client, Consumer):
            client._member.ledger.flush()
            consumers.append(client._member.handle)
        elif isinstance(client, Producer):
            producers.append(client._sender.handle)
        else:
            raise TypeError(f"metrics takes consumers and producers, not {type(client).__name__}")
    return fetch_text(lib.metrics, *_counted(consumers), *_counted(producers))


def _counted(handles: list[Owned]) -> tuple[Array[c_void_p], int]:
    return (c_void_p * len(handles))(*(handle._as_parameter_ for handle in handles)), len(handles)
