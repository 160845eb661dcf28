"""A RocketMQ cluster in memory and hand-made messages, for your tests. See docs/mock.md.

With the package installed, pytest has the fixture `ullage_cluster`.
"""

from ._by_hand import HandMadeMessage, make_message
from ._mock import MockCluster

__all__ = ["HandMadeMessage", "MockCluster", "make_message"]
