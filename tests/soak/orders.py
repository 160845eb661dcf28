"""A second topic: transactions, read by groups that are stopped whole and deployed with other filters."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from harness.children import Children
from harness.peers import JavaPeer

from .journal import Journal
from .programs import OWN_SESSION, Programs
from .schedule import MEMBER_SITES, SENDER_SITE

NARROW, WIDE = "always", "always||sometimes"
# It reads everything and never stops, so it shows when each order could first be read.
WITNESS = "witness"
_SITES = MEMBER_SITES[:2]


class Orders:
    def __init__(
        self,
        topic: str,
        models: list[str],
        options_at: Callable[[str], dict[str, object]],
        journal: Journal,
        programs: Programs,
        directory: Path,
        stack: ExitStack,
    ) -> None:
        self.topic, self._models, self._options_at = topic, models, options_at
        self._journal, self._programs = journal, programs
        self._children = stack.enter_context(Children(directory / "orders"))
        self._tags = NARROW
        self._members: dict[tuple[str, str], JavaPeer] = {}

    def begin(self) -> None:
        self._witness = self._start_member(WITNESS, "clustering", "*", SENDER_SITE)
        self.start_groups()
        self._shop = self._start("shop", self._programs.shop, SENDER_SITE, group=self.topic)

    def start_groups(self) -> None:
        for model in self._models:
            for site in _SITES:
                self._members[model, site] = self._start_member(model, model, self._tags, site)

    def stop_groups(self) -> None:
        self._journal.close([self._members.pop(place) for place in list(self._members)])

    def deploy(self) -> None:
        """Widens or narrows the filter, member by member. From the first wide one on, it counts."""
        self._tags = WIDE if self._tags == NARROW else NARROW
        for (model, site), old in list(self._members.items()):
            self._members[model, site] = self._start_member(model, model, self._tags, site)
            self._journal.close([old])

    def stop_ordering(self) -> None:
        self._shop.write("stop\n")

    def end(self) -> None:
        self.stop_groups()
        self._journal.close([self._shop, self._witness])

    def _start_member(self, name: str, model: str, tags: str, site: str) -> JavaPeer:
        options = {"group": f"{self.topic}-{name}", "model": model, "retry_pause_ms": 100}
        member = self._start(name, self._programs.members["Python"], site, tags=tags, **options)
        member.wait_until(lambda: member.events("started"), "its start")
        self._journal.log("reader", process=self._journal.name(member), group=name, tags=tags)
        return member

    def _start(self, name: str, program: list[object], site: str, **options: object) -> JavaPeer:
        arguments = (f"{key}={value}" for key, value in (self._options_at(site) | options).items())
        command = [OWN_SESSION, *program, self.topic, *arguments]
        process = JavaPeer(command, self._children.new_files(name))
        self._children.adopt(process)
        if name == "shop":
            self._journal.log("shop", process=self._journal.name(process))
        return process
