"""Which calls a fault may cause to be repeated, by the guarantees of docs/guarantees.md."""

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
    """Joins, closes, resizes, short delays, and faults of slaves and name servers excuse nothing."""
    uncommitted_s = (1 if group.is_ours else 5) + _SLACK_S
    # A slave should copy offsets this often, and a master writes them to disk more often. POP
    # reads no slave.
    uncopied_s = 10 if logs.version.startswith("4.") or group.is_popping else 60
    found = []
    for fault in logs.faults:
        since, until = fault.start - uncommitted_s, fault.end + _AFTERMATH_S
        if fault.kind in ("kill member", "freeze member"):
            found.append(Excuse(fault, since, until, None))
        elif fault.subject == "master":
            lost_s = 0 if fault.action == "freeze" else uncopied_s
            # What was popped last comes back by its time, and also from an older offset.
            late_s = _RETURN_S if lost_s and group.is_popping else 0
            if logs.has_controller and group.is_popping:
                # Members that pop copy no offsets to the replica that takes over.
                found.append(Excuse(fault, -inf, until + _RETURN_S, fault.node, is_for_all=True))
            found.append(Excuse(fault, since - lost_s, until + late_s, fault.node))
        elif fault.subject == "link" and not 0 < fault.amount < _HARMFUL_DELAY_MS:
            # A member that alone loses one broker looks gone, so its other queues are taken too.
            found.append(Excuse(fault, since, until, fault.node if fault.sites[1:] else None))
    return found
