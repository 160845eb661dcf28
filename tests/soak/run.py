"""Plays a schedule on a cluster of two masters with slaves, and leaves the logs in a directory."""

import signal
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from harness.admin import Queue
from harness.cluster import Cluster
from harness.groups import now_us
from harness.peers import JavaPeer
from harness.waiting import wait_until

from . import checker, logs
from .clients import Clients, Setup
from .journal import Journal
from .links import Links
from .orders import Orders
from .programs import prepare
from .schedule import FIRST_SIZE, MASTERS, MEMBER_SITES, Step

_PATIENCE_S = 120
# Stock brokers check transactions once a minute at the least.
_CHECKS_S = 180


def play(
    cluster: Cluster,
    built: Path,
    directory: Path,
    schedule: Callable[[int], Iterable[Step]],
    seed: int,
    setup: Setup,
    seconds: float = float("inf"),
) -> None:
    """No step begins after `seconds`. Then the groups get time to finish."""
    print(f"seed {seed}, logs in {directory}", flush=True)
    programs = prepare(built, directory / "programs")
    name_servers = [node.port for node in cluster.state.nodes if node.role == "name-server"]
    with ExitStack() as stack:
        journal = stack.enter_context(Journal(directory))
        links = stack.enter_context(Links(name_servers))
        clients = Clients(cluster, links, journal, programs, setup, directory, stack)
        orders = None
        if setup.orders:
            topic, models = f"{clients.topic}-orders", ["clustering", *["pop"] * setup.pop]
            options_at = clients.common_options
            orders = Orders(topic, models, options_at, journal, programs, directory, stack)
        setting = {"version": cluster.version, "has_controller": cluster.has_controller}
        journal.log("run", seed=seed, topic=clients.topic, **setting)
        run = _Run(cluster, links, journal, clients, orders)
        run.begin()
        deadline = time.monotonic() + seconds
        for step in schedule(seed):
            if time.monotonic() > deadline:
                break
            run.take(step)
        run.finish(directory)


class _Run:
    def __init__(
        self,
        cluster: Cluster,
        links: Links,
        journal: Journal,
        clients: Clients,
        orders: Orders | None,
    ) -> None:
        self._orders = orders
        self._cluster, self._links, self._journal, self._clients = cluster, links, journal, clients
        self._topic = clients.topic
        self._size = self._most = FIRST_SIZE

    def begin(self) -> None:
        self._resize(FIRST_SIZE)
        for site in MEMBER_SITES:
            self._clients.join(site)
        if self._orders:
            self._orders.begin()
        self._clients.start_senders()
        self._wait_for_traffic()
        with suppress(TimeoutError):
            self._wait_for_commits()

    def take(self, step: Step) -> None:
        stopped = self._orders if step.stops_groups else None
        if stopped:
            stopped.stop_groups()
        start_us = now_us()
        with self._harm(step) as members:
            time.sleep(step.seconds)
        self._journal.log(
            "fault",
            **asdict(step),
            start_us=start_us,
            end_us=now_us(),
            members=[self._journal.name(member) for member in members],
            writable=self._writable(),
        )
        if stopped:
            stopped.start_groups()
        time.sleep(step.calm_s)
        has_restarted = step.subject in ("master", "slave") and step.action != "freeze"
        if has_restarted or self._cluster.has_controller:
            self._cluster.wait_ready()

    def finish(self, directory: Path) -> None:
        """What does not happen in time here is for the checker to report."""
        with suppress(TimeoutError):
            self._wait_for_traffic()
        self._journal.stop_sampling()
        self._clients.stop_senders()
        if self._orders:
            self._orders.stop_ordering()
        with suppress(TimeoutError):
            self._wait_for_commits()
        # A message that failed may still be on its way through the retry topic, and an order
        # may wait for its check.
        with suppress(TimeoutError):
            wait_until(
                lambda: checker.is_all_handled(logs.read(directory)), "the retries", _CHECKS_S
            )
        if self._orders:
            self._orders.end()
        self._clients.close(MEMBER_SITES)
        self._journal.log("end")

    @contextmanager
    def _harm(self, step: Step) -> Iterator[list[JavaPeer]]:
        """Gives the members that the fault reaches, and cures it at the end."""
        clients, action = self._clients, step.action
        with ExitStack() as cure:
            members = clients.at(step.sites or MEMBER_SITES)
            if step.subject == "topic":
                self._resize(step.amount)
            elif step.subject == "filter":
                if self._orders:
                    self._orders.deploy()
            elif step.subject == "link":
                nodes = [step.node] if step.node else [it.name for it in self._cluster.state.nodes]
                ports = [self._cluster.node(name).port for name in nodes]
                cure.callback(self._links.set, step.sites, ports, None)
                self._links.set(step.sites, ports, action, step.amount)
            elif step.subject != "member":
                self._harm_server(step, cure)
            elif action == "freeze":
                for member in members:
                    cure.callback(member.process.send_signal, signal.SIGCONT)
                    member.process.send_signal(signal.SIGSTOP)
            elif action == "kill":
                members = clients.kill(step.sites)
            elif action == "close":
                clients.close(step.sites)
            else:
                clients.join(*step.sites)
            yield members

    def _harm_server(self, step: Step, cure: ExitStack) -> None:
        cluster = self._cluster
        harm, heal = {
            "kill": (cluster.kill, cluster.restart),
            "stop": (cluster.stop, cluster.restart),
            "freeze": (cluster.freeze, cluster.thaw),
            "move": (cluster.kill, cluster.move),
        }[step.action]
        if step.subject == "name server":
            # It comes back empty, and is whole only when the brokers have registered.
            cure.callback(cluster.wait_ready)
        harm(step.node)
        if cluster.has_controller and step.subject == "master" and step.action != "freeze":
            # It comes back as the slave.
            cluster.promote(f"{step.node}-slave")
            cure.callback(heal, f"{step.node}-slave")
        else:
            cure.callback(heal, step.node)

    def _resize(self, size: int) -> None:
        """Queues that go are closed to writing now, and removed by the next resize."""
        admin = self._cluster.admin
        admin.create_topic(self._topic, max(size, self._size), write_queues=size)
        admin.tell_slaves(self._topic)
        self._most = max(size, self._most)
        if self._orders:
            # This one only grows, since a check may commit an order to its queue much later.
            admin.create_topic(self._orders.topic, self._most)
            admin.tell_slaves(self._orders.topic)
        self._size = size

    def _writable(self) -> list[Queue]:
        return [Queue(master, id) for master in MASTERS for id in range(self._size)]

    def _wait_for_traffic(self) -> None:
        admin = self._cluster.admin
        before = admin.max_offsets(self._topic)

        def has_grown() -> bool:
            ends = admin.max_offsets(self._topic)
            return all(ends[queue] > before[queue] for queue in self._writable())

        wait_until(has_grown, "a new message in every queue", _PATIENCE_S)

    def _wait_for_commits(self) -> None:
        admin = self._cluster.admin
        ends = admin.max_offsets(self._topic)
        # A POP group's stored offsets do not tell what it has finished.
        pulling = [group for group in self._clients.groups if not group.is_popping]
        behind = [(group.name, queue) for group in pulling for queue in ends]

        def has_caught_up() -> bool:
            while behind:
                group, queue = behind[-1]
                if (admin.group_offset(group, self._topic, queue) or 0) < ends[queue]:
                    return False
                behind.pop()
            return True

        wait_until(has_caught_up, "the groups to commit what is stored", _PATIENCE_S)
