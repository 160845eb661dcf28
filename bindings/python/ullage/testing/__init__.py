"""A RocketMQ cluster in memory, for your tests. docs/mock.md says what it imitates.

With the package installed, pytest has the fixture `ullage_cluster`.
"""

from ._mock import MockCluster

__all__ = ["MockCluster"]
