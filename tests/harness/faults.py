"""Three ways to put a master out of service, each with its cure."""

from .admin import Request
from .cluster import Cluster

FAULTS = ("frozen", "busy", "killed")


def harm(cluster: Cluster, node: str, fault: str) -> None:
    if fault == "busy":
        # The pool was never filled, so the broker finds it exhausted and answers every send busy.
        configure(cluster, node, "transientStorePoolEnable=true")
    else:
        {"frozen": cluster.freeze, "killed": cluster.kill}[fault](node)


def heal(cluster: Cluster, node: str, fault: str) -> None:
    if fault == "busy":
        configure(cluster, node, "transientStorePoolEnable=false")
    else:
        {"frozen": cluster.thaw, "killed": cluster.restart}[fault](node)


def configure(cluster: Cluster, node: str, setting: str) -> None:
    cluster.admin.call(node, Request.UPDATE_CONFIG, body=setting.encode()).checked()
