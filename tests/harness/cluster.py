"""The life of a real cluster. All its state is in one directory, so any process can drive it."""

import json
import shutil
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from . import launch
from .admin import Admin, Queue, Request
from .cache import class_path, free_port, locked, proxy_class_path
from .certificates import make_certificates
from .processes import HarnessError, send_signal, start_detached
from .remoting import User
from .state import Node, State
from .waiting import wait_until

_FAILOVER_LAYOUTS = ("controller", "acting-master")
LAYOUTS = ("one", "two-masters", "masters-with-slaves", *_FAILOVER_LAYOUTS)
_START_TIMEOUT = 240
_PROBE_TOPIC = "harness-probe"


class Cluster:
    """Nodes are `name-server-1`, `broker-a`, `broker-a-slave`, `broker-b` and so on."""

    def __init__(self, directory: Path | str) -> None:
        """Attaches to a cluster that was started before."""
        self.directory = Path(directory).resolve()
        self.state = State.load(self.directory)

    @staticmethod
    def start(
        directory: Path | str,
        version: str,
        layout: str = "two-masters",
        *,
        masters: int | None = None,
        name_servers: int = 1,
        settings: Mapping[str, str] | None = None,
        broker_settings: Mapping[str, Mapping[str, str]] | None = None,
        java_properties: Mapping[str, str] | None = None,
        broker_jvm: Sequence[str] = (),
        acl: bool = False,
        tls: bool = False,
        client_auth: bool = False,
        proxy: bool = False,
        lifetime_minutes: float = 30,
    ) -> "Cluster":
        """Starts a cluster with empty stores, and returns once it serves requests."""
        directory = Path(directory).resolve()
        if (proxy or layout in _FAILOVER_LAYOUTS) and version.startswith("4."):
            raise HarnessError(f"{'a proxy' if proxy else f'the layout {layout}'} needs RocketMQ 5")
        nodes = _plan(layout, masters, name_servers)
        if proxy:
            nodes.append(Node("proxy", "proxy", f"127.0.0.1:{free_port()}"))
            proxy_class_path(version)
        _clear(directory)
        # Fetch first, so that a slow download does not use up the lifetime.
        class_path(version)
        state = State(
            version=version,
            name_servers=";".join(node.address for node in nodes if node.role == "name-server"),
            nodes=nodes,
            expires_at=time.time() + lifetime_minutes * 60,
            settings=dict(settings or {}),
            java_properties=dict(java_properties or {}),
            layout=layout,
            broker_jvm=list(broker_jvm),
            broker_settings={name: dict(own) for name, own in (broker_settings or {}).items()},
        )
        if tls or client_auth:
            state.tls = make_certificates(directory / "tls", client_auth)
        if acl:
            state.users = {
                "admin": User("rootuser", "rootsecret"),
                "plain": User("appuser", "appsecret"),
            }
        state.save(directory)
        cluster = Cluster(directory)
        try:
            cluster._start_all()
        except BaseException:
            cluster.down()
            raise
        return cluster

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.down()

    @property
    def version(self) -> str:
        return self.state.version

    @property
    def has_controller(self) -> bool:
        return self.state.layout == "controller"

    @property
    def name_servers(self) -> str:
        """What clients are given: the proxy's address, if there is one."""
        proxies = (node.address for node in self.state.nodes if node.role == "proxy")
        return next(proxies, self.state.name_servers)

    @property
    def admin(self) -> Admin:
        return Admin(State.load(self.directory))

    def node(self, name: str) -> Node:
        self.state = State.load(self.directory)
        for node in self.state.nodes:
            if node.name == name:
                return node
        known = ", ".join(node.name for node in self.state.nodes)
        raise HarnessError(f"no node is named {name}; there are {known}")

    def kill(self, name: str) -> None:
        self._end(name, signal.SIGKILL)

    def stop(self, name: str) -> None:
        self._end(name, signal.SIGTERM, signal.SIGCONT)

    def freeze(self, name: str) -> None:
        node = self._running_node(name)
        send_signal(node.pid, node.start_ticks, signal.SIGSTOP)
        wait_until(lambda: node.frozen, f"{name} to freeze")

    def thaw(self, name: str) -> None:
        node = self._running_node(name)
        send_signal(node.pid, node.start_ticks, signal.SIGCONT)

    def restart(self, name: str) -> None:
        """Stops the node if it runs, and starts it on the same port and store.

        A name server comes back empty; `wait_ready` waits for the brokers to register again.
        """
        self.stop(name)
        self._launch(name)
        self._wait_for(name, just_started=True)

    def move(self, name: str) -> None:
        """Stops a broker if it runs, and starts it on a new port with the same store."""
        self.stop(name)
        with self._changing():
            self.node(name).address = f"127.0.0.1:{free_port()}"
        self.restart(name)

    def promote(self, slave: str) -> None:
        """Makes a slave the master in place of one that is down. The two trade names.

        A controller does this by itself, and is waited for. Otherwise the slave is restarted.
        """
        master = self.node(slave).broker_name
        if self.node(slave).role != "slave" or self.node(master).running:
            raise HarnessError(f"{slave} is not the slave of a master that is down")
        self._trade_names(master, slave)
        if self.has_controller:
            self._wait_for(master)
        else:
            self.restart(master)

    def elect(self, slave: str) -> None:
        """Has the controller make a slave the master in place of one that runs."""
        master = self.node(slave).broker_name
        self._wait_for_replication(master)
        replicas = self.admin.call("controller", Request.REPLICA_INFO, {"brokerName": master})
        [other] = set(replicas.json()["syncStateSet"]) - {int(replicas.fields["masterBrokerId"])}
        choice = {"brokerName": master, "brokerId": other, "designateElect": "true"}
        fields = {"clusterName": "DefaultCluster", **choice}
        self.admin.call("controller", Request.ELECT_MASTER, fields).checked()
        self.wait_ready()

    def _follow_controller(self, broker: str) -> None:
        """Gives a broker's name to the node that the controller has made its master."""
        if not (self.has_controller and self.node("name-server-1").running):
            return
        with suppress(OSError):
            replicas = self.admin.call("controller", Request.REPLICA_INFO, {"brokerName": broker})
            if replicas.fields.get("masterAddress") == self.node(f"{broker}-slave").address:
                self._trade_names(broker, f"{broker}-slave")

    def _trade_names(self, master: str, slave: str) -> None:
        with self._changing():
            old, new = (next(n for n in self.state.nodes if n.name == x) for x in (master, slave))
            old.first_name, new.first_name = old.home, new.home
            old.name, old.role, new.name, new.role = slave, "slave", master, "master"

    def store(self, name: str) -> Path:
        return self.directory / self.node(name).home / "store"

    def wait_until_offsets_are_saved(self, name: str) -> None:
        """A broker writes them every 5 s, and forgets later ones when it is killed."""
        file, since = self.store(name) / "config" / "consumerOffset.json", time.time()

        def is_saved() -> bool:
            try:
                return file.stat().st_mtime > since
            except FileNotFoundError:
                return False

        wait_until(is_saved, f"{name} to save its offsets")

    def down(self) -> None:
        """Kills every node and deletes the stores. The logs stay."""
        for node in self.state.nodes:
            self.kill(node.name)
            shutil.rmtree(self.store(node.name), ignore_errors=True)

    def wait_ready(self) -> None:
        """Waits until every node serves, and every master with a slave replicates to it."""
        for node in self.state.nodes:
            if node.role == "master":
                self._follow_controller(node.name)
        for node in self.state.nodes:
            self._wait_for(node.name)
        for node in self.state.nodes:
            if node.role == "slave":
                self._wait_for_replication(node.broker_name)

    def grant(self, topic: str, *groups: str) -> None:
        """Lets the plain user publish and subscribe on a topic and groups, and nothing more."""
        if not self.state.users:
            raise HarnessError("this cluster was started without ACL")
        plain = self.state.users["plain"]
        with self._changing():
            self.state.grants += [{"topic": topic, "group": group} for group in groups]
            brokers = self.admin.serving("master") + self.admin.serving("slave")
            for node in brokers:
                if self.state.is_4:
                    launch.write_accounts(self.state, self.directory / node.home)
                else:
                    resources = [f"Topic:{topic}", *(f"Group:{group}" for group in groups)]
                    self._create_acl(node, plain, resources)

        def allowed(node: Node) -> bool:
            reply = Admin(self.state, plain).try_pull(topic, Queue(node.name, 0), 0, groups[-1])
            return reply.code != 16 and "AclException" not in reply.remark

        wait_until(lambda: all(map(allowed, brokers)), f"the grant on {topic} to take effect")

    def _create_acl(self, node: Node, user: User, resources: list[str]) -> None:
        subject = f"User:{user.access_key}"
        entries = [
            {"resource": r, "actions": ["Pub", "Sub"], "decision": "Allow"} for r in resources
        ]
        body = json.dumps({"subject": subject, "policies": [{"entries": entries}]}).encode()
        self.admin.call(node.name, Request.CREATE_ACL, {"subject": subject}, body).checked()

    def _create_user(self, node: Node, user: User) -> None:
        fields = {"username": user.access_key}
        body = json.dumps({**fields, "password": user.secret_key, "userType": "Normal"}).encode()
        self.admin.call(node.name, Request.CREATE_USER, fields, body).checked()

    def _start_all(self) -> None:
        # A broker that finds no name server, or a slave no master, tries again only 10 s later.
        for role in ("name-server", "master", "slave", "proxy"):
            names = [node.name for node in self.state.nodes if node.role == role]
            for name in names:
                self._launch(name)
            for name in names:
                self._wait_for(name, just_started=True)
        if self.state.users and not self.state.is_4:
            for node in self.state.nodes:
                if node.broker_name:
                    self._create_user(node, self.state.users["plain"])
        self.wait_ready()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with locked(self.directory / "cluster.lock"):
            self.state = State.load(self.directory)
            yield
            self.state.save(self.directory)

    def _launch(self, name: str) -> None:
        with self._changing():
            node = self.node(name)
            home = self.directory / node.home
            lifetime = self.state.expires_at - time.time()
            if lifetime <= 0:
                raise HarnessError(f"the lifetime of the cluster in {self.directory} is over")
            command = launch.prepare(self.state, node, home)
            node.pid, node.start_ticks = start_detached(command, home / "console.log", lifetime)

    def _running_node(self, name: str) -> Node:
        node = self.node(name)
        if not node.running:
            log = self.directory / node.home / "console.log"
            raise HarnessError(f"{name} is not running; see {log}")
        return node

    def _end(self, name: str, *signals: signal.Signals) -> None:
        node = self.node(name)
        if node.running:
            for number in signals:
                send_signal(node.pid, node.start_ticks, number)
            wait_until(lambda: not node.running, f"{name} to exit", 120)

    def _wait_for(self, name: str, just_started: bool = False) -> None:
        admin = self.admin

        def lists(server: Node, broker: Node) -> bool:
            table = admin.call(server.name, Request.CLUSTER_INFO).json()["brokerAddrTable"]
            addresses = table.get(broker.broker_name, {}).get("brokerAddrs", {})
            if broker.role == "master":
                addresses = {"0": addresses.get("0", "")}
            # By port alone, since `brokerIP1` may announce a relay on another loopback address.
            return any(address.endswith(f":{broker.port}") for address in addresses.values())

        def can_elect() -> bool:
            if not self.has_controller:
                return True
            reply = admin.call("controller", Request.CONTROLLER_INFO)
            return reply.fields.get("isLeader") == "true"

        def ready() -> bool:
            node = self._running_node(name)
            try:
                if node.role == "proxy":
                    return admin.call(name, Request.ROUTE, {"topic": "broker-a"}).code == 0
                if node.role == "name-server":
                    return admin.call(name, Request.CLUSTER_INFO).code == 0 and can_elect()
                if admin.call(name, Request.RUNTIME_INFO).code:
                    return False
                listed = all(lists(server, node) for server in admin.serving("name-server"))
                if just_started and not listed:
                    # 5.5.0 often misses its first registration, and the next is 10 s later.
                    # Setting the permission, even to what it is, makes it register now.
                    permission = self.state.settings.get("brokerPermission", "6")
                    setting = f"brokerPermission={permission}".encode()
                    admin.call(name, Request.UPDATE_CONFIG, body=setting)
                return listed
            except OSError:
                return False

        wait_until(ready, f"{name} in {self.directory} to serve", _START_TIMEOUT)

    def _wait_for_replication(self, master: str) -> None:
        admin = self.admin
        admin.create_topic(_PROBE_TOPIC, 1, brokers=[master])

        def replicas_in_step() -> int:
            reply = admin.call("controller", Request.REPLICA_INFO, {"brokerName": master})
            return len(reply.json()["syncStateSet"])

        if self.has_controller:
            wait_until(lambda: replicas_in_step() == 2, f"{master}'s replica", _START_TIMEOUT)
        wait_until(
            lambda: admin.try_send(_PROBE_TOPIC, Queue(master, 0), b"probe").code == 0,
            f"{master} to replicate",
            _START_TIMEOUT,
        )


def _plan(layout: str, masters: int | None, name_servers: int) -> list[Node]:
    if layout not in LAYOUTS:
        raise HarnessError(f"the layout must be one of {', '.join(LAYOUTS)}, not {layout}")

    def node(name: str, role: str, broker_name: str = "") -> Node:
        return Node(name, role, f"127.0.0.1:{free_port()}", broker_name)

    nodes = [node(f"name-server-{n + 1}", "name-server") for n in range(name_servers)]
    for letter in "abcd"[: masters or (1 if layout in ("one", *_FAILOVER_LAYOUTS) else 2)]:
        broker = f"broker-{letter}"
        nodes.append(node(broker, "master", broker))
        if layout in ("masters-with-slaves", *_FAILOVER_LAYOUTS):
            nodes.append(node(f"{broker}-slave", "slave", broker))
    return nodes


def _clear(directory: Path) -> None:
    """Removes what an earlier cluster left in the directory, and nothing else."""
    directory.mkdir(parents=True, exist_ok=True)
    if (directory / "cluster.json").exists():
        nodes = State.load(directory).nodes
        if any(node.running for node in nodes):
            raise HarnessError(f"a cluster is still running in {directory}")
        for node in nodes:
            shutil.rmtree(directory / node.home, ignore_errors=True)
