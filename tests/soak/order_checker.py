"""Judges the topic of transactions: each group gets the committed orders that it wants, and no others."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from math import inf

from .logs import Logs, Order, Readers
from .orders import WIDE, WITNESS

# For a new member to be known to its peers and brokers.
_JOINING_S = 5
# What a wide filter has not reached when the last member with it leaves is passed over, as asked.
_CATCHING_UP_S = 60


@dataclass
class OrderVerdict:
    name: str
    owed: int
    lost: list[Order]
    unwanted: list[Order]

    def findings(self) -> Iterator[str]:
        yield from (f"lost: {self.name}: {order}" for order in self.lost)
        yield from (f"unwanted: {self.name}: {order}" for order in self.unwanted)


def judge_orders(logs: Logs) -> list[OrderVerdict]:
    return [_judge(logs, name, readers) for name, readers in logs.readers.items()]


def _judge(logs: Logs, name: str, readers: Readers) -> OrderVerdict:
    wide_times, readable = list(_wide_times(readers)), logs.readers[WITNESS].acknowledged

    def is_owed(order: Order) -> bool:
        if name == WITNESS or order.tag != "sometimes":
            return name == WITNESS or order.tag == "always"
        return any(
            since + _JOINING_S <= order.time
            and readable.get(order.keys, inf) < end - _CATCHING_UP_S
            for since, end in wide_times
        )

    def is_allowed(order: Order) -> bool:
        return order.is_committed and (name == WITNESS or order.tag != "never")

    owed = [order for order in logs.orders if order.is_committed and is_owed(order)]
    return OrderVerdict(
        f"orders, {name}",
        len(owed),
        lost=[order for order in owed if order.keys not in readers.acknowledged],
        unwanted=[
            it for it in logs.orders if it.keys in readers.acknowledged and not is_allowed(it)
        ],
    )


def _wide_times(readers: Readers) -> Iterator[tuple[float, float]]:
    """From the first member with the wide filter to the next with the narrow one."""
    changes = [next(starts) for _, starts in groupby(readers.starts, key=lambda start: start[1])]
    ends = [time for time, _ in changes[1:]] + [inf]
    return ((time, end) for (time, tags), end in zip(changes, ends, strict=True) if tags == WIDE)
