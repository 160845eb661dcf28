"""Which calls a fault may cause to be repeated, by the guarantees of docs/guarantees.md."""

from dataclasses import dataclass

from .logs import Call, Fault, Group, Logs

# For a busy machine.
_SLACK_S = 2
# For connections to time out and come back after the cure.
_AFTERMATH_S = 5
# A delay below this, each way, stays within the request timeout.
_HARMFUL_DELAY_MS = 1000


@dataclass
class Excuse:
    fault: Fault
    # The calls that ended in this time may not have been committed.
    since: float
    until: float
    # None is every broker.
    broker: str | None

    def covers(self, call: Call) -> bool:
        return (
            self.since <= call.end
            and call.start <= self.until
            and call.member in self.fault.members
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
            found.append(Excuse(fault, since - lost_s, until, fault.node))
        elif fault.subject == "link" and not 0 < fault.amount < _HARMFUL_DELAY_MS:
            # A member that alone loses one broker looks gone, so its other queues are taken too.
            found.append(Excuse(fault, since, until, fault.node if fault.sites[1:] else None))
    return found
