"""Our producer and admin in a child process. tests/drivers/sender.rs describes the options."""

import os
from collections.abc import Sequence
from pathlib import Path

from .children import Children
from .cluster import Cluster
from .peers import JavaPeer
from .processes import HarnessError

_TARGET = Path(__file__).resolve().parents[2] / os.environ.get("CARGO_TARGET_DIR", "target")


def start_sender(
    children: Children,
    cluster: Cluster,
    topic: str,
    mode: str = "sync",
    *,
    profile: str = "debug",
    command: Sequence[object] = (),
    **options: object,
) -> JavaPeer:
    """It logs the same events as a Java producer, so the same class reads them."""
    options = {"name_servers": cluster.name_servers, "topic": topic, "mode": mode, **options}
    command = command or [_TARGET / profile / "examples" / "sender"]
    arguments = [f"{name}={value}" for name, value in options.items()]
    sender = JavaPeer([*command, *arguments], children.new_files("sender"))
    children.adopt(sender)
    return sender


def answered_requests(sender: JavaPeer) -> int:
    """How many requests with messages brokers have answered, once the sender has finished."""
    [stopped] = sender.events("stopped")
    name = "ullage_producer_send_latency_seconds_count"
    lines = stopped["metrics"].splitlines()
    counts = [int(line.split()[-1]) for line in lines if line.startswith(name)]
    if not counts:
        raise HarnessError(f"the sender's metrics lack {name}")
    return sum(counts)
