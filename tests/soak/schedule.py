"""Which faults happen, to whom and for how long. The seed alone decides."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from random import Random

# Each group has one member at each site. Those of the last site come and go.
MEMBER_SITES = ("site-1", "site-2", "site-3")
CHANGING_SITE = MEMBER_SITES[-1]
SENDER_SITE = "senders"
SITES = (*MEMBER_SITES, SENDER_SITE)
MASTERS = ("broker-a", "broker-b")
NAME_SERVERS = ("name-server-1", "name-server-2")
FIRST_SIZE = 4


@dataclass(frozen=True)
class Step:
    action: str
    subject: str  # member, master, slave, name server, link, topic or filter
    sites: tuple[str, ...] = ()
    # A link with no node is the sites' link to every server.
    node: str = ""
    seconds: float = 0
    # The time without a fault that follows.
    calm_s: float = 10
    # A delay in milliseconds each way, or the queues on each master.
    amount: int = 0
    # The groups that read orders stop before it, and start again after its cure.
    stops_groups: bool = False


def long_schedule(seed: int) -> Iterator[Step]:
    """Endless rounds, each with every kind of fault in a new order."""
    random, size = Random(seed), FIRST_SIZE
    for _ in count():
        plays = _round(random)
        random.shuffle(plays)
        # Resizes stay far apart, since each removes the queues that the last one closed to writing.
        for half in plays[::2], plays[1::2]:
            for play in half:
                yield from play
            size = random.choice([other for other in range(3, 7) if other != size])
            yield Step("resize", "topic", amount=size, stops_groups=random.random() < 0.5)
            yield Step("deploy", "filter")


def short_schedule(seed: int) -> Iterator[Step]:
    """The faults that are over in seconds, so none that restarts a server."""
    random = Random(seed)
    plays = [
        _replace_member("kill"),
        _replace_member("close"),
        [Step("freeze", "member", (random.choice(MEMBER_SITES),), seconds=2)],
        [Step("freeze", "master", node=random.choice(MASTERS), seconds=2)],
        [Step("freeze", "name server", node=NAME_SERVERS[0], seconds=1)],
        [Step("cut", "link", SITES, random.choice(MASTERS), seconds=1)],
        [Step("half-open", "link", (random.choice(MEMBER_SITES),), seconds=1)],
        [Step("delay", "link", SITES, random.choice(MASTERS), seconds=1, amount=100)],
        [Step("resize", "topic", amount=FIRST_SIZE + 1)],
    ]
    random.shuffle(plays)
    return (replace(step, calm_s=1.5) for play in plays for step in play)


def _replace_member(action: str, calm_s: float = 10) -> list[Step]:
    site = (CHANGING_SITE,)
    return [Step(action, "member", site, calm_s=calm_s), Step("join", "member", site)]


def _round(random: Random) -> list[list[Step]]:
    def seconds() -> int:
        return random.randint(4, 20)

    def server(action: str, subject: str) -> Step:
        names = NAME_SERVERS if subject == "name server" else MASTERS
        node = random.choice(names) + ("-slave" if subject == "slave" else "")
        stops_groups = subject == "master" and random.random() < 0.5
        return Step(action, subject, node=node, seconds=seconds(), stops_groups=stops_groups)

    def links(action: str) -> list[Step]:
        """One member loses a master or everything, and everybody loses a master."""
        one = (random.choice(MEMBER_SITES),), random.choice(["", *MASTERS])
        delays = [100, 400, 2000] if action == "delay" else [0]
        return [
            Step(action, "link", sites, node, seconds(), amount=random.choice(delays))
            for sites, node in (one, (SITES, random.choice(MASTERS)))
        ]

    # The longer freeze outlasts the member's locks.
    frozen = random.choice([seconds(), 70])
    singles = [
        Step("freeze", "member", (random.choice(MEMBER_SITES),), seconds=frozen),
        Step("deploy", "filter"),
        *(server(action, "master") for action in ("kill", "stop", "freeze", "move")),
        *(server(action, it) for action in ("kill", "freeze") for it in ("slave", "name server")),
        *(step for action in ("cut", "half-open", "delay") for step in links(action)),
    ]
    # An ordered member's locks outlive it by a minute, which must not be laid to the next fault.
    return [_replace_member("kill", 65), _replace_member("close"), *([step] for step in singles)]
