"""Our producer and admin in a child process. tests/drivers/sender.rs describes the options."""

import os
from collections.abc import Sequence
from pathlib import Path

from .children import Children
from .cluster import Cluster
from .peers import JavaPeer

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
