"""The pytest plug-in."""

from collections.abc import Iterator

import pytest

from . import MockCluster


@pytest.fixture
def ullage_cluster() -> Iterator[MockCluster]:
    """A mock cluster of one broker for this test alone, whose retries and delays take 50 ms."""
    with MockCluster(delay_levels=[0.05]) as cluster:
        yield cluster
