"""Our consumer in a child process. tests/drivers/member describes the options."""

import os
from pathlib import Path
from typing import Any

from .children import Children
from .cluster import Cluster
from .peers import JavaPeer

_TARGET = Path(__file__).resolve().parents[2] / os.environ.get("CARGO_TARGET_DIR", "target")


class Member(JavaPeer):
    """It logs the same events as a Java consumer, and takes commands."""

    def command(self, text: str) -> dict[str, Any]:
        """Returns the `done` line, once the command has been carried out."""
        before = len(self.events("done"))
        self.write(f"{text}\n")
        return self.wait_until(lambda: self.events("done")[before:], text)[0]

    def stats(self) -> dict[str, Any]:
        return dict(self.command("stats")["stats"])

    def errors(self, code: str) -> list[str]:
        """The texts of its error events of one code, such as `Unfenced`."""
        return [error["text"] for error in self.events("error") if error["code"] == code]


def start_member(
    children: Children,
    cluster: Cluster,
    topics: str,
    group: str,
    *,
    profile: str = "debug",
    **options: object,
) -> Member:
    """`topics` are joined by commas. It starts from the first message unless told otherwise."""
    fixed = {"name_servers": cluster.name_servers, "client_ip": "127.0.0.1", "from": "first"}
    options = {**fixed, "topics": topics, "group": group, **options}
    command = [_TARGET / profile / "examples" / "member"]
    arguments = [f"{name}={value}" for name, value in options.items()]
    member = Member([*command, *arguments], children.new_files("member"))
    children.adopt(member)
    member.wait_until(lambda: member.events("started"), "its start")
    return member
