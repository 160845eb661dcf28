"""The senders and groups of a run."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

from harness.children import Children
from harness.cluster import Cluster
from harness.peers import JavaPeer, JavaPeers
from harness.sender import start_sender

from .journal import Journal
from .links import Links
from .programs import OWN_SESSION, Programs
from .schedule import CHANGING_SITE, MEMBER_SITES, SENDER_SITE

OFFICIAL = "official"
_THREADS = 4


@dataclass
class Setup:
    # Messages a second. Half have sharding keys.
    rate: int = 100
    # Whether the official Java client runs beside ours.
    official: bool = True
    # Whether two groups of ours use POP, which the cluster must serve.
    pop: bool = False
    # Whether a second topic has transactions, and groups that stop and change their filter.
    orders: bool = False
    # A crashed ordered member holds its queues for a minute. With this it is closed instead.
    spare_ordered: bool = False
    # The languages that take turns at the changing site.
    changing: Sequence[str] = ("Java", "Python", "C")
    route_refresh_s: int = 30
    lifetime_s: int = 600


@dataclass
class Group:
    name: str
    is_ours: bool
    ordering: str
    # What runs at each site, in turn.
    programs: dict[str, Iterator[str]]
    children: Children
    is_popping: bool
    running: dict[str, JavaPeer] = field(default_factory=dict)


class Clients:
    def __init__(
        self,
        cluster: Cluster,
        links: Links,
        journal: Journal,
        programs: Programs,
        setup: Setup,
        directory: Path,
        stack: ExitStack,
    ) -> None:
        self._cluster, self._links, self._journal = cluster, links, journal
        self._programs, self._setup = programs, setup
        self.topic = f"faults-{uuid.uuid4().hex[:8]}"
        self._senders = stack.enter_context(Children(directory / "senders"))

        def group(is_ours: bool, ordering: str, *steady: str, pop: bool = False) -> Group:
            label = f"{'ullage' if is_ours else OFFICIAL}{'-pop' if pop else ''}-{ordering}"
            turns = [*([it] for it in steady), setup.changing if is_ours else [OFFICIAL]]
            at_sites: dict[str, Iterator[str]] = {
                site: cycle(it) for site, it in zip(MEMBER_SITES, turns, strict=True)
            }
            children = stack.enter_context(Children(directory / label))
            return Group(f"{self.topic}-{label}", is_ours, ordering, at_sites, children, pop)

        self.groups = [group(True, "none", "C", "Python"), group(True, "key", "Java", "C")]
        if setup.pop:
            self.groups.append(group(True, "none", "Python", "C", pop=True))
            self.groups.append(group(True, "queue", "C", "Python", pop=True))
        if setup.official:
            self.groups += [group(False, it, OFFICIAL, OFFICIAL) for it in ("none", "queue")]

    def start_senders(self) -> None:
        rate = self._setup.rate
        if self._setup.official:
            peers = self._official(self._senders, SENDER_SITE)
            sender = peers.producer(self.topic, rate=rate // 4, size=100)
            self._journal.log("sender", process=self._journal.name(sender), program=OFFICIAL)
        self._start_sender("sync", rate=rate // 2, threads=8, sharding_keys=64)
        self._start_sender("async", rate=rate // (4 if self._setup.official else 2))

    def stop_senders(self) -> None:
        self._journal.close(
            [sender for sender in self._senders.started if isinstance(sender, JavaPeer)]
        )

    def at(self, sites: Sequence[str]) -> list[JavaPeer]:
        return [g.running[site] for g in self.groups for site in sites if site in g.running]

    def join(self, site: str) -> None:
        with ThreadPoolExecutor(len(self.groups)) as pool:
            list(pool.map(lambda group: self._start_member(group, site), self.groups))

    def close(self, sites: Sequence[str]) -> None:
        self._journal.close(self._remove(sites, lambda _: True))

    def kill(self, sites: Sequence[str]) -> list[JavaPeer]:
        spared = self._setup.spare_ordered
        victims = self._remove(sites, lambda group: not spared or group.ordering == "none")
        for member in victims:
            if member.process.poll() is not None:
                self._journal.log_exit(member)
            member.kill()
        self.close(sites)
        return victims

    def _remove(self, sites: Sequence[str], chosen: Callable[[Group], bool]) -> list[JavaPeer]:
        groups = list(filter(chosen, self.groups))
        return [g.running.pop(site) for g in groups for site in sites if site in g.running]

    def common_options(self, site: str) -> dict[str, object]:
        return {
            "name_servers": self._links.name_servers(site),
            "client_ip": "127.0.0.1",
            "route_refresh_interval_ms": self._setup.route_refresh_s * 1000,
        }

    def _official(self, children: Children, site: str) -> JavaPeers:
        name_servers, lifetime_s = self._links.name_servers(site), self._setup.lifetime_s
        java = (OWN_SESSION, "java")
        return JavaPeers(
            self._cluster, children, lifetime_s=lifetime_s, name_servers=name_servers, java=java
        )

    def _start_sender(self, mode: str, **options: object) -> None:
        options |= self.common_options(SENDER_SITE)
        options |= {"prefix": f"{mode}-", "lifetime_s": self._setup.lifetime_s}
        command = [OWN_SESSION, self._programs.sender]
        sender = start_sender(
            self._senders, self._cluster, self.topic, mode, profile="", command=command, **options
        )
        self._journal.log("sender", process=self._journal.name(sender), program=mode)
        self._journal.watch(sender)

    def _start_member(self, group: Group, site: str) -> None:
        program = next(group.programs[site])
        if group.is_ours:
            options = self.common_options(site) | {"group": group.name}
            options |= {"ordering": group.ordering, "concurrency": _THREADS, "retry_pause_ms": 100}
            options["model"] = "pop" if group.is_popping else "clustering"
            arguments = [self.topic, *(f"{name}={value}" for name, value in options.items())]
            command = [OWN_SESSION, *self._programs.members[program], *arguments]
            member = JavaPeer(command, group.children.new_files(program.lower()))
            group.children.adopt(member)
            member.wait_until(lambda: member.events("started"), "its start")
        else:
            orderly = group.ordering != "none"
            member = self._official(group.children, site).consumer(
                self.topic,
                group.name,
                orderly=orderly,
                threads=_THREADS,
                work_ms=5,
                ownership_check_ms=1000,
            )
        group.running[site] = member
        self._journal.log(
            "member",
            process=self._journal.name(member),
            program=program,
            is_ours=group.is_ours,
            ordering=group.ordering,
            is_popping=group.is_popping,
            site=site,
        )
        if group.is_ours and site != CHANGING_SITE:
            self._journal.watch(member)
