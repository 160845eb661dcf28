"""Clusters that serve POP. RocketMQ 5 has two engines for it, and each broker runs one."""

from collections.abc import Sequence
from typing import Any

from .cluster import Cluster

# The master that runs each engine.
ENGINES = {"default": "broker-a", "kv": "broker-b"}
# With the second setting alone, a broker starts, and then fails every POP.
_KV_SETTINGS = {"popConsumerKVServiceInit": "true", "popConsumerKVServiceEnable": "true"}


def cluster_options(
    kv_brokers: Sequence[str] = (ENGINES["kv"],), **settings: str
) -> dict[str, Any]:
    """For `Cluster.start`. `kv_brokers` run the second engine."""
    return {
        "settings": {"timerWheelEnable": "true", **settings},
        "broker_settings": dict.fromkeys(kv_brokers, _KV_SETTINGS),
    }


def grant(cluster: Cluster, topic: str, group: str) -> None:
    """Gives the plain user what docs/access.md asks for POP."""
    retries = [f"{group}_{topic}", f"{group}+{topic}"]
    cluster.grant(topic, group, "TOOLS_CONSUMER", *retries, f"{group}_ullage_placing")
