"""These tests run on the mock, under any Python that the package supports.

ULLAGE_LIBRARY must name the library.
"""

from contextlib import ExitStack

import pytest
from support import TOPIC, consumer_of, producer_of


@pytest.fixture
def cluster(ullage_cluster):
    ullage_cluster.create_topic(TOPIC, 1)
    return ullage_cluster


@pytest.fixture
def address(cluster):
    return cluster.name_servers


@pytest.fixture
def producer(address):
    with producer_of(address) as producer:
        yield producer


@pytest.fixture
def consume(address):
    """Makes consumers that have subscribed, and whose close must succeed."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(consumer_of(address, **options))
