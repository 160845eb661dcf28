"""Which calls a fault may cause to be repeated, by the guarantees of docs/guarantees.md."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from .logs import Call, Fault, Group, Logs

# For a busy machine.
_SLACK_S = 2
# For connections to time out and come back after the cure.
_AFTERMATH_S = 5
# A delay below this, each way, stays within the request timeout.
_HARMFUL_DELAY_MS = 1000
# For a popped message to come back: the default invisible time, and the broker's delay.
_RETURN_S = 13
_CONTROLLER = "name-server-1"


@dataclass
class Excuse:
    fault: Fault
    # The calls that ended in this time may not have been committed.
    since: float
    until: float
    # None is every broker.
    broker: str | None
    # Also the calls of members that the fault did not reach.
    is_for_all: bool = False

    def covers(self, call: Call) -> bool:
        return (
            self.since <= call.end
            and call.start <= self.until
            and (self.is_for_all or call.member in self.fault.members)
            and self.broker in (None, call.queue[0])
        )


def excuses(logs: Logs, group: Group) -> list[Excuse]:
    """Joins, closes, resizes and short delays excuse nothing."""
    return [excuse for fault in logs.faults for excuse in _excuses_of(fault, logs, group)]


def _excuses_of(fault: Fault, logs: Logs, group: Group) -> Iterator[Excuse]:
    uncommitted_s = (1 if group.is_ours else 5) + _SLACK_S
    since, until = fault.start - uncommitted_s, fault.end + _AFTERMATH_S
    # The controller takes a frozen master for dead, and every master if it was away itself.
    is_failover = logs.has_controller and (fault.subject == "master" or fault.node == _CONTROLLER)
    if is_failover or (fault.subject == "master" and fault.action != "freeze"):
        broker = fault.node if fault.subject == "master" else None
        # A slave should copy offsets this often, and a master writes them to disk more often. POP
        # reads no slave.
        uncopied_s = 10 if logs.version.startswith("4.") or group.is_popping else 60
        # What was popped last comes back by its time, and also from an older offset.
        until += _RETURN_S if group.is_popping else 0
        if is_failover and group.is_popping:
            # Members that pop copy no offsets to the replica that takes over.
            yield Excuse(fault, -inf, until, broker, is_for_all=True)
        yield Excuse(fault, since - uncopied_s, until, broker)
    elif fault.subject == "master":
        # POP's acknowledgements are timed messages, which the master stores again when the invisible
        # time is up. If it stands still just then, it takes them for missing.
        yield Excuse(fault, since - (_RETURN_S if group.is_popping else 0), until, fault.node)
    elif fault.subject == "slave" and logs.has_controller and group.is_popping:
        # The same holds while it waits for its slave.
        yield Excuse(fault, since - _RETURN_S, until, fault.node.removesuffix("-slave"))
    elif fault.kind in ("kill member", "freeze member"):
        yield Excuse(fault, since, until, None)
        if fault.action == "freeze" and group.is_popping:
            # It wakes with no connection and places the group again, which takes the second engine back.
            yield Excuse(fault, fault.end, until, None, is_for_all=True)
    elif fault.subject == "link" and not 0 < fault.amount < _HARMFUL_DELAY_MS:
        # A member that alone loses one broker looks gone, so its other queues are taken too.
        yield Excuse(fault, since, until, fault.node if fault.sites[1:] else None)
