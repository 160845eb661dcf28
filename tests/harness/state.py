"""The description of a cluster, as kept in `cluster.json`."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .processes import HarnessError, process_state
from .remoting import User


@dataclass
class Node:
    name: str
    role: str  # name-server, master, slave or proxy
    address: str
    broker_name: str = ""
    pid: int = 0
    start_ticks: int = 0
    first_name: str = ""  # if it has traded names with another node since

    @property
    def home(self) -> str:
        """Its directory, below the cluster's."""
        return self.first_name or self.name

    @property
    def port(self) -> int:
        return int(self.address.rpartition(":")[2])

    @property
    def running(self) -> bool:
        return process_state(self.pid, self.start_ticks) is not None

    @property
    def frozen(self) -> bool:
        return process_state(self.pid, self.start_ticks) == "T"


@dataclass
class Certificates:
    """Paths of PEM files."""

    ca: str
    server_certificate: str
    server_key: str
    client_certificate: str
    client_key: str
    client_auth: bool


@dataclass
class State:
    version: str
    name_servers: str  # as clients take it: addresses joined by `;`
    nodes: list[Node]
    expires_at: float
    settings: dict[str, str]
    java_properties: dict[str, str]
    layout: str = ""
    broker_jvm: list[str] = field(default_factory=list)  # in place of the light options
    broker_settings: dict[str, dict[str, str]] = field(default_factory=dict)  # by broker name
    tls: Certificates | None = None
    users: dict[str, User] = field(default_factory=dict)  # `admin` and `plain`
    grants: list[dict[str, str]] = field(default_factory=list)

    @property
    def is_4(self) -> bool:
        return self.version.startswith("4.")

    @property
    def controller(self) -> str:
        """The address of the controller, in the layout that has one inside its name server."""
        return f"127.0.0.1:{self.nodes[0].port + 1}"

    @staticmethod
    def load(directory: Path) -> "State":
        try:
            saved = json.loads((directory / "cluster.json").read_text())
        except FileNotFoundError:
            raise HarnessError(f"no cluster was started in {directory}") from None
        saved["nodes"] = [Node(**node) for node in saved["nodes"]]
        saved["tls"] = saved["tls"] and Certificates(**saved["tls"])
        saved["users"] = {name: User(**user) for name, user in saved["users"].items()}
        return State(**saved)

    def save(self, directory: Path) -> None:
        replace_file(directory / "cluster.json", json.dumps(asdict(self), indent=2) + "\n")


def replace_file(path: Path, text: str) -> None:
    """Writes a file that another process may be reading."""
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text)
    partial.replace(path)
