"""Judges a run from its logs alone. It asks no broker and uses no code of the library."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf

from . import resources
from .excuses import Excuse, excuses
from .logs import Call, Fault, Group, Logs, Queue, Send
from .order_checker import OrderVerdict, judge_orders

# Time without a fault that a message may wait: a refresh of the route, and for ordered groups the
# life of a lock, with 15 s to spare.
STALL_S = 45
ORDERED_STALL_S = 75
# A sender learns of a resize at its next refresh of the route, or the one after if that fails.
_RESIZE_NOTICED_S = 65
# A message stored this shortly before a fault is caught by that one.
_IN_TRANSIT_S = 2
SENT_TWICE = "sent twice"


@dataclass
class Verdict:
    """About one group."""

    group: Group
    lost: list[Send] = field(default_factory=list)
    disorder: list[tuple[Call, Call]] = field(default_factory=list)
    # Repeats, by the kind of fault.
    explained: Counter[str] = field(default_factory=Counter)
    unexplained: list[tuple[Call, Call]] = field(default_factory=list)
    # The share of all calls that some fault would excuse the repeat of.
    excusable: float = 0
    # Each stalled queue's longest wait without a fault.
    stalled: dict[Queue, tuple[float, Send]] = field(default_factory=dict)
    # For each fault: the longest wait without a fault of the messages stored until the next one.
    waits: list[float] = field(default_factory=list)

    def findings(self) -> Iterator[str]:
        name = self.group.name
        yield from (f"lost: {name}: {send}" for send in self.lost)
        yield from (f"out of order: {name}: {b} did not follow {a}" for a, b in self.disorder)
        yield from (f"unexplained repeat: {name}: {b} after {a}" for a, b in self.unexplained)
        for wait, send in self.stalled.values():
            yield f"stalled: {name}: {send} waited {wait:.0f} s without a fault"


@dataclass
class Judgement:
    verdicts: list[Verdict]
    orders: list[OrderVerdict]
    # For each fault: the time from the cure until our senders had stored in every queue.
    stored_again: list[float]
    usage: list[resources.Usage]
    # What is wrong with our clients. The official client's verdicts only stand beside them.
    findings: list[str]


def judge(logs: Logs) -> Judgement:
    verdicts = [_judge_group(logs, group) for group in logs.groups]
    stored_again, usage = _stored_again(logs), resources.measure(logs.samples)
    findings = [text for it in verdicts if it.group.is_ours for text in it.findings()]
    findings += _wrong_results(logs)
    orders = judge_orders(logs)
    findings += (text for verdict in orders for text in verdict.findings())
    findings += (f"key moved without a resize: {b} after {a}" for a, b in _stray_moves(logs))
    findings += (
        f"stalled: some queue got no message in time after {fault.kind} at {fault.start:.0f} s"
        for fault, delay in zip(logs.faults, stored_again, strict=True)
        if _calm_time(logs, fault.end, fault.end + delay) > STALL_S
    )
    findings += (f"growing: {it.process}: {name}" for it in usage for name in it.growing())
    findings += (f"exit: {name} with {status}" for name, status in logs.exits.items() if status)
    if not (logs.is_complete and logs.faults and logs.groups and any(logs.stored())):
        findings.append("incomplete: the run did not reach its end")
    return Judgement(verdicts, orders, stored_again, usage, findings)


def is_all_handled(logs: Logs) -> bool:
    is_lost = any(_lost(logs, group) for group in logs.groups if group.is_ours)
    return not (is_lost or any(verdict.lost for verdict in judge_orders(logs)))


def _judge_group(logs: Logs, group: Group) -> Verdict:
    verdict = Verdict(group, _lost(logs, group))
    calls: dict[str, list[Call]] = defaultdict(list)
    for call in group.calls:
        calls[call.keys].append(call)
    if group.ordering != "none":
        verdict.disorder = list(_disorder(logs, calls))
    _judge_repeats(logs, calls, verdict)
    _judge_flow(logs, calls, verdict)
    return verdict


def _lost(logs: Logs, group: Group) -> list[Send]:
    acknowledged = {call.keys for call in group.calls if call.is_ack}
    return [send for send in logs.stored() if send.keys not in acknowledged]


def _key_neighbours(logs: Logs) -> Iterator[tuple[Send, Send]]:
    """Each stored message that has a sharding key, after the one before it."""
    by_key: dict[str, list[Send]] = defaultdict(list)
    for send in sorted(logs.stored(), key=lambda send: send.start):
        if send.sharding_key:
            by_key[send.sharding_key].append(send)
    return (pair for sends in by_key.values() for pair in pairwise(sends))


def _is_moved_by_resize(logs: Logs, first: Send, second: Send) -> bool:
    return first.queue != second.queue and any(
        fault.action == "resize"
        and fault.start <= second.end
        and first.start <= fault.end + _RESIZE_NOTICED_S
        for fault in logs.faults
    )


def _stray_moves(logs: Logs) -> Iterator[tuple[Send, Send]]:
    for first, second in _key_neighbours(logs):
        if first.queue != second.queue and not _is_moved_by_resize(logs, first, second):
            yield first, second


def _disorder(logs: Logs, calls: dict[str, list[Call]]) -> Iterator[tuple[Call, Call]]:
    """A message must not be begun before the one before it has first been acknowledged."""
    for first, second in _key_neighbours(logs):
        done = next((call for call in calls.get(first.keys, []) if call.is_ack), None)
        if done and second.keys in calls and not _is_moved_by_resize(logs, first, second):
            begun = min(calls[second.keys], key=lambda call: call.start)
            if begun.start < done.end:
                yield done, begun


def _place(call: Call) -> tuple[bool, Queue, int]:
    return call.from_retry_topic, call.queue, call.offset


def _stored_places(groups: Iterable[Group]) -> dict[str, set[tuple[Queue, int]]]:
    """At which places of the topic these groups found each message."""
    places: dict[str, set[tuple[Queue, int]]] = defaultdict(set)
    for call in (call for group in groups for call in group.calls):
        if not call.from_retry_topic:
            places[call.keys].add((call.queue, call.offset))
    return places


def _judge_repeats(logs: Logs, calls: dict[str, list[Call]], verdict: Verdict) -> None:
    allowed = excuses(logs, verdict.group)
    ours = [group for group in logs.groups if group.is_ours]
    # A POP group meets a copy whose reply was lost only in a retry topic, so the others must tell.
    stored = _stored_places(ours if verdict.group.is_popping else [verdict.group])
    sends = (send for own in logs.sends.values() for send in own)
    popped = {send.keys: send for send in sends} if verdict.group.is_popping else {}
    for keys, own in calls.items():
        acks = [call for call in own if call.is_ack]
        # Each copy that a sender stored is due one acknowledgement. `_wrong_results` judges those.
        spare_copies, last_at = len(stored[keys]) - 1, {}
        for latest, repeat in pairwise(acks):
            last_at[_place(latest)] = latest
            # Another copy may have been handled since this one was.
            previous = last_at.get(_place(repeat), latest)
            if spare_copies > 0 and _place(repeat) not in last_at:
                spare_copies -= 1
                verdict.explained[SENT_TWICE] += 1
                continue
            fault = _cause(allowed, own, previous, repeat)
            if not fault and keys in popped:
                fault = _cause_of_two_returns(allowed, popped[keys], acks)
            if fault:
                verdict.explained[fault.kind] += 1
            else:
                verdict.unexplained.append((previous, repeat))
    sample = verdict.group.calls[::10]
    covered = sum(any(excuse.covers(call) for excuse in allowed) for call in sample)
    verdict.excusable = covered / max(1, len(sample))


def _cause(allowed: list[Excuse], own: list[Call], previous: Call, repeat: Call) -> Fault | None:
    """A fault that began before the repeat, and left an earlier call uncommitted.

    Failed calls count, since a second copy in the retry topic comes from one. The repeat itself
    counts only for a member that was cut off alone, and so went on with a queue that it had lost.
    """
    earlier = [previous, *(call for call in own if not call.is_ack and call.end <= repeat.end)]
    for excuse in reversed(allowed):
        fault = excuse.fault
        was_alone = len(fault.sites) == 1 and not excuse.is_for_all
        went_on = was_alone and excuse.covers(repeat) and fault.start <= previous.end
        if fault.start <= repeat.end and (went_on or any(map(excuse.covers, earlier))):
            return fault
    return None


def _cause_of_two_returns(allowed: list[Excuse], send: Send, acks: list[Call]) -> Fault | None:
    """A master's fault just after the send. POP returns it by an older offset, and by its time."""
    for excuse in allowed:
        fault, later = excuse.fault, [it for it in acks if it.start >= excuse.fault.end]
        if (
            fault.subject == "master"
            and excuse.broker == acks[0].queue[0]
            and excuse.since <= send.start <= fault.start
            and sorted(it.from_retry_topic for it in later) == [False, True]
        ):
            return fault
    return None


def _calm_time(logs: Logs, start: float, end: float) -> float:
    harmed = sum(max(0, min(end, it.end) - max(start, it.start)) for it in logs.faults)
    return end - start - harmed


def _judge_flow(logs: Logs, calls: dict[str, list[Call]], verdict: Verdict) -> None:
    limit = STALL_S if verdict.group.ordering == "none" else ORDERED_STALL_S
    starts = [fault.start for fault in logs.faults]
    verdict.waits = [0] * len(starts)
    for send in logs.stored():
        if not send.queue or send.keys not in calls:
            continue
        begun = min(call.start for call in calls[send.keys])
        latest = bisect_right(starts, send.end + _IN_TRANSIT_S) - 1
        # Most waits are too short to matter, even with their faults.
        if latest >= 0 and begun - send.end <= min(limit, verdict.waits[latest]):
            continue
        wait = _calm_time(logs, send.end, begun)
        if latest >= 0:
            verdict.waits[latest] = max(verdict.waits[latest], wait)
        if wait > verdict.stalled.get(send.queue, (limit,))[0]:
            verdict.stalled[send.queue] = wait, send


def _stored_again(logs: Logs) -> list[float]:
    times: dict[Queue | None, list[float]] = defaultdict(list)
    ours = (send for mode, sends in logs.sends.items() if mode != "official" for send in sends)
    for send in sorted(ours, key=lambda send: send.end):
        times[send.queue].append(send.end)

    def delay(queue: Queue, cure: float) -> float:
        index = bisect_right(times[queue], cure)
        return times[queue][index] - cure if index < len(times[queue]) else inf

    return [max((delay(q, it.end) for q in it.writable), default=0) for it in logs.faults]


def _wrong_results(logs: Logs) -> Iterator[str]:
    """Messages that our groups found more often than their senders' results allow."""
    places = _stored_places(group for group in logs.groups if group.is_ours)
    for send in (send for sends in logs.sends.values() for send in sends):
        found = places.pop(send.keys, set())
        if send.queue and found:
            found.add((send.queue, send.offset))
        if send.most_copies is not None and len(found) > send.most_copies:
            yield f"wrong result: {send} is stored at {sorted(found)}"
    if logs.is_complete:
        yield from (f"never sent: {keys} at {sorted(found)}" for keys, found in places.items())
