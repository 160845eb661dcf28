"""Reads what the senders, the handlers and the run logged. Times become seconds into the run."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from sys import intern
from typing import Any, NamedTuple

from .journal import FILE

Line = dict[str, Any]
Queue = tuple[str, int]


class Send(NamedTuple):
    keys: str
    start: float
    end: float
    # None if the send failed.
    queue: Queue | None
    offset: int = 0
    sharding_key: str = ""
    # How many copies the result allows. None where the client does not say.
    most_copies: int | None = 1


class Call(NamedTuple):
    """One call of a handler."""

    keys: str
    start: float
    end: float
    member: str
    queue: Queue
    offset: int
    is_ack: bool = True
    from_retry_topic: bool = False


@dataclass
class Fault:
    action: str
    subject: str
    start: float
    end: float
    members: list[str] = field(default_factory=list)
    sites: list[str] = field(default_factory=list)
    node: str = ""
    amount: int = 0
    writable: list[Queue] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return f"{self.action} {self.subject}"


@dataclass
class Group:
    is_ours: bool
    ordering: str
    # By the end of the call.
    calls: list[Call] = field(default_factory=list)
    is_popping: bool = False

    @property
    def name(self) -> str:
        client = "ullage" if self.is_ours else "Java"
        return f"{client}{' POP' if self.is_popping else ''} `{self.ordering}`"


class Order(NamedTuple):
    """The local work of one transaction."""

    keys: str
    time: float
    tag: str
    is_committed: bool


@dataclass
class Readers:
    """A group that reads orders."""

    # When each member started, and its filter.
    starts: list[tuple[float, str]] = field(default_factory=list)
    # When each order was first acknowledged.
    acknowledged: dict[str, float] = field(default_factory=dict)


@dataclass
class Logs:
    version: str
    seed: int = 0
    # By the sender's mode, or `official`.
    sends: dict[str, list[Send]] = field(default_factory=dict)
    groups: list[Group] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    samples: dict[str, list[Line]] = field(default_factory=dict)
    loads: list[float] = field(default_factory=list)
    # The exit statuses of our processes, but for those that the schedule killed.
    exits: dict[str, int] = field(default_factory=dict)
    is_complete: bool = True
    has_controller: bool = False
    orders: list[Order] = field(default_factory=list)
    # By the name of their group.
    readers: dict[str, Readers] = field(default_factory=dict)

    def stored(self) -> Iterator[Send]:
        return (send for sends in self.sends.values() for send in sends if send.queue)


def read(directory: Path) -> Logs:
    journal: dict[str, list[Line]] = defaultdict(list)
    for line in _lines(directory / FILE):
        journal[line["event"]].append(line)
    [run] = journal["run"]
    logs = Logs(run["version"], run["seed"], is_complete=bool(journal["end"]))
    logs.has_controller = run["has_controller"]

    def seconds(time_us: int) -> float:
        return float(time_us - run["time_us"]) / 1e6

    def span(line: Line) -> tuple[float, float]:
        return seconds(line["start_us"]), seconds(line["end_us"])

    for shop in journal["shop"]:
        logs.orders += (
            Order(line["keys"], seconds(line["time_us"]), line["tag"], line["is_committed"])
            for line in _lines(directory / shop["process"], "order")
        )
    for reader in journal["reader"]:
        readers = logs.readers.setdefault(reader["group"], Readers())
        readers.starts.append((seconds(reader["time_us"]), reader["tags"]))
        for line in _lines(directory / reader["process"], "message"):
            if line["outcome"] == "Ack":
                readers.acknowledged.setdefault(line["keys"], seconds(line["end_us"]))

    for sender in journal["sender"]:
        lines = _lines(directory / sender["process"], "send")
        logs.sends[sender["program"]] = [_send(line, *span(line)) for line in lines]
    groups: dict[str, Group] = {}
    for member in journal["member"]:
        group = Group(member["is_ours"], member["ordering"], is_popping=member["is_popping"])
        name = member["process"]
        groups.setdefault(group.name, group).calls.extend(
            _call(line, *span(line), name) for line in _lines(directory / name, "message")
        )
    logs.groups = sorted(
        groups.values(), key=lambda it: (it.is_popping, it.ordering != "none", not it.is_ours)
    )
    for group in logs.groups:
        group.calls.sort(key=lambda call: call.end)
    for line in journal["fault"]:
        details = {name: line[name] for name in ("members", "sites", "node", "amount")}
        writable = [(broker, id) for broker, id in line["writable"]]
        logs.faults.append(
            Fault(line["action"], line["subject"], *span(line), writable=writable, **details)
        )
    programs = {it["process"]: it["program"] for it in journal["member"] + journal["sender"]}
    for line in journal["sample"]:
        logs.samples.setdefault(line["process"], []).append(line)
    logs.loads = [line["average"] for line in journal["load"]]
    logs.exits = {
        it["process"]: it["status"]
        for it in journal["exit"]
        if programs.get(it["process"]) != "official"
    }
    return logs


def _lines(path: Path, event: str | None = None) -> Iterator[Line]:
    with path.open("rb") as file:
        # A process that is killed may leave half a line.
        lines = (json.loads(text) for text in file if text.endswith(b"\n"))
        yield from (line for line in lines if event in (None, line["event"]))


def _send(line: Line, start: float, end: float) -> Send:
    keys = intern(line["keys"])
    if line["result"] == "FAILED":
        copies = 0 if line.get("possibly_stored") is False else None
        return Send(keys, start, end, None, most_copies=copies)
    key, attempts = line.get("sharding_key", ""), line.get("attempts")
    return Send(keys, start, end, _queue(line), line["offset"], key, attempts)


def _call(line: Line, start: float, end: float, member: str) -> Call:
    is_ack, is_retry = line.get("outcome", "Ack") == "Ack", line["topic"].startswith("%RETRY%")
    keys = intern(line["keys"])
    return Call(keys, start, end, member, _queue(line), line["offset"], is_ack, is_retry)


def _queue(line: Line) -> Queue:
    return intern(line["broker"]), line["queue"]
