"""A judgement as Markdown."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from .checker import SENT_TWICE, Judgement
from .logs import Logs

_FINDINGS_SHOWN = 5


def render(logs: Logs, judgement: Judgement) -> str:
    minutes = (logs.faults[-1].end - logs.faults[0].start) / 60 if logs.faults else 0
    loads = logs.loads or [0]
    head = (
        f"RocketMQ {logs.version}, seed {logs.seed}: {len(logs.faults)} steps in {minutes:.0f} "
        f"minutes. Load average: median {median(loads):.1f}, highest {max(loads):.1f}."
    )
    parts = [
        head,
        _senders(logs),
        _groups(judgement),
        *([_orders(logs, judgement)] if logs.orders else []),
        _recovery(logs, judgement),
        _usage(judgement) if judgement.usage else "The run was too short to judge growth.",
        "\n".join(_findings(judgement.findings)) or "No findings.",
    ]
    return "\n\n".join(parts)


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def row(cells: Sequence[object]) -> str:
        return f"| {' | '.join(f'{it:,}' if isinstance(it, int) else str(it) for it in cells)} |"

    return "\n".join([row(columns), "|" + "---|" * len(columns), *map(row, rows)])


def _senders(logs: Logs) -> str:
    names = {"sync": "ullage, by key", "async": "ullage, asynchronous", "official": "Java"}
    rows = []
    for mode, sends in logs.sends.items():
        stored = sum(send.queue is not None for send in sends)
        rows.append([names[mode], stored, len(sends) - stored])
    return _table(["Sender", "Stored", "Failed"], rows)


def _groups(judgement: Judgement) -> str:
    columns = ["Group", "Lost", "Out of order", "Sent twice", "Repeats by a fault"]
    columns += ["Other repeats", "Excusable", "Stalled queues"]
    rows = (
        [
            it.group.name,
            len(it.lost),
            "" if it.group.ordering == "none" else len(it.disorder),
            it.explained[SENT_TWICE],
            it.explained.total() - it.explained[SENT_TWICE],
            len(it.unexplained),
            f"{it.excusable:.0%}",
            len(it.stalled),
        ]
        for it in judgement.verdicts
    )
    return _table(columns, rows)


def _orders(logs: Logs, judgement: Judgement) -> str:
    committed = sum(order.is_committed for order in logs.orders)
    rows = ([it.name, it.owed, len(it.lost), len(it.unwanted)] for it in judgement.orders)
    table = _table(["Group", "Owed", "Lost", "Unwanted"], rows)
    return f"Of {len(logs.orders):,} transactions, {committed:,} were committed.\n\n{table}"


def _recovery(logs: Logs, judgement: Judgement) -> str:
    rows = []
    for subject, action in sorted({(fault.subject, fault.action) for fault in logs.faults}):
        kind = f"{action} {subject}"
        steps = [index for index, fault in enumerate(logs.faults) if fault.kind == kind]
        cells = [
            f"{max(it.waits[step] for step in steps):.1f} s, {it.explained[kind]:,}"
            for it in judgement.verdicts
        ]
        stored = max(judgement.stored_again[step] for step in steps)
        rows.append([kind, len(steps), f"{stored:.1f} s", *cells])
    groups = (verdict.group.name for verdict in judgement.verdicts)
    return _table(["Step", "Times", "Stored again", *groups], rows)


def _usage(judgement: Judgement) -> str:
    names = ("memory_kib", "threads", "descriptors")
    rows = (
        [
            it.process.removesuffix(".out"),
            *(f"{it.early[name]:,.0f} → {it.late[name]:,.0f}" for name in names),
        ]
        for it in judgement.usage
    )
    return _table(["Process", "Memory, KiB", "Threads", "Descriptors"], rows)


def _findings(findings: list[str]) -> Iterator[str]:
    """The first few of each kind."""
    seen: Counter[str] = Counter()
    for text in findings:
        kind = text.partition(":")[0]
        seen[kind] += 1
        if seen[kind] <= _FINDINGS_SHOWN:
            yield f"- {text}"
    yield from (f"- {kind}: {n:,} in all" for kind, n in seen.items() if n > _FINDINGS_SHOWN)
