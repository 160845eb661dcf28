"""The admin."""

from __future__ import annotations

import json
from collections.abc import Mapping
from ctypes import byref, c_bool, c_uint64, sizeof
from datetime import datetime
from typing import Any, Literal

from ._abi import Lookup, QueueMove
from ._awaiting import awaitable
from ._client import CLOSE_SECONDS, Client
from ._native import call, create, fetch_text, lib
from ._queue import Position, Queue, position_arguments, queue_arguments, scope_arguments
from ._values import Duration, FilePath, configure, integer, milliseconds, option, text, unix_ms
from ._waiting import interruptible

_ALL = 2**64 - 1


class Admin(Client):
    """Manages topics and groups, as docs/admin.md describes. It takes options as `Producer` does.

    Each call that asks a server has an awaitable form, with an `a` before its name.
    """

    __slots__ = ("_handle",)

    def __init__(
        self, *, config_file: FilePath | None = None, environment: bool = False, **options: object
    ) -> None:
        self._handle = create(
            lib.admin_new, lib.admin_free, configure(environment, config_file, options)
        )
        super().__init__(lambda: None)  # It holds nothing that could be lost.

    def _call(self, function: Any, *arguments: object) -> None:
        interruptible(call, function, self._handle, *arguments)

    def _fetch(self, function: Any, *arguments: object) -> Any:
        return json.loads(interruptible(fetch_text, function, self._handle, *arguments))

    def create_topic(self, topic: str, queues: int = 4, *, topic_type: str | None = None) -> None:
        """Creates or enlarges a topic, with `queues` queues on every master.

        A proxy lets only messages of `topic_type` through: normal, fifo, delay or transaction.
        """
        arguments = text(topic, "topic"), integer(queues, "queues", low=1)
        if topic_type is None:
            self._call(lib.admin_create_topic, *arguments)
        else:
            self._call(lib.admin_create_typed_topic, *arguments, text(topic_type, "topic_type"))

    def delete_topic(self, topic: str) -> None:
        """Deletes a topic from every master and name server. It need not exist."""
        self._call(lib.admin_delete_topic, text(topic, "topic"))

    def route(self, topic: str) -> list[dict[str, Any]]:
        """The topic's brokers: name, cluster, zone, master, slaves, read_queues, write_queues."""
        return list(self._fetch(lib.admin_route, text(topic, "topic")))

    def resize_topic(self, topic: str, queues: int, *, force: bool = False) -> dict[str, Any]:
        """Changes the number of queues. To shrink, call it again until the result is `finished`.

        The queues stay while they have `unread` or `waiting` messages. The last call may take 33 s.
        """
        arguments = text(topic, "topic"), integer(queues, "queues"), force is True
        return dict(self._fetch(lib.admin_resize_topic, *arguments))

    def topics(self, *, all: bool = False) -> list[str]:
        """The users' topics, sorted. With `all`, every topic under the name that brokers know."""
        return list(self._fetch(lib.admin_topics, all is True))

    def find_messages(
        self,
        topic: str,
        *,
        key: str | None = None,
        id: str | None = None,
        offset_id: str | None = None,
        group: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = None,
    ) -> list[dict[str, Any]]:
        """The messages with a `key`, an `id` or an `offset_id`, oldest first.

        With a `group`, each has its `state` there. `limit` keeps the newest, by default 1,000.
        """
        lookup = Lookup(sizeof(Lookup))
        for name, value in ("key", key), ("id", id), ("offset_id", offset_id), ("group", group):
            if value is not None:
                setattr(lookup, name, text(value, name))
        if since is not None:
            lookup.since_ms = unix_ms(since, "since")
        if until is not None:
            lookup.until_ms = unix_ms(until, "until")
        if limit is not None:
            lookup.limit = integer(limit, "limit", low=1)
        return list(self._fetch(lib.admin_find_messages, text(topic, "topic"), byref(lookup)))

    def groups(self, *, all: bool = False) -> list[str]:
        """As `topics`, for the consumer groups that any master has."""
        return list(self._fetch(lib.admin_groups, all is True))

    def create_group(self, group: str) -> None:
        """Creates a group on every master that lacks it, for brokers that make none themselves."""
        self._call(lib.admin_create_group, text(group, "group"))

    def describe_group(self, group: str) -> dict[str, Any]:
        """A group's members, topics and settings on each broker. It never creates the group."""
        return dict(self._fetch(lib.admin_describe_group, text(group, "group")))

    def delete_group(self, group: str) -> None:
        """Deletes a stopped group with its offsets, retries and dead letters. It need not exist."""
        self._call(lib.admin_delete_group, text(group, "group"))

    def group_status(self, group: str) -> dict[str, Any]:
        """Any group's lag, queues, members and brokers."""
        return dict(self._fetch(lib.admin_group_status, text(group, "group")))

    def reset_offsets(
        self, group: str, topic: str, to: Literal["first", "last"] | datetime
    ) -> list[dict[str, Any]]:
        """Moves a group, running or not, in every queue of a topic."""
        arguments = text(group, "group"), text(topic, "topic"), *position_arguments(to)
        return list(self._fetch(lib.admin_reset_offsets, *arguments))

    def reset_queues(self, group: str, moves: Mapping[Queue, Position]) -> list[dict[str, Any]]:
        """Moves a group in these queues and no others, also to an offset."""
        natives = [
            QueueMove(sizeof(QueueMove), *queue_arguments(queue), *position_arguments(to))
            for queue, to in moves.items()
        ]
        arguments = text(group, "group"), (QueueMove * len(natives))(*natives), len(natives)
        return list(self._fetch(lib.admin_reset_queues, *arguments))

    def preview_reset(self, group: str, scope: Queue | str, to: Position) -> list[dict[str, Any]]:
        """What a reset of a queue or a topic would return. It changes nothing."""
        arguments = text(group, "group"), *scope_arguments(scope), *position_arguments(to)
        return list(self._fetch(lib.admin_preview_reset, *arguments))

    def skip_message(self, group: str, queue: Queue, offset: int) -> bool:
        """Moves one message to a running group's dead letters. False if it was finished already."""
        place = *queue_arguments(queue), integer(offset, "offset", high=2**63 - 1)
        skipped = c_bool()
        self._call(lib.admin_skip_message, text(group, "group"), *place, byref(skipped))
        return skipped.value

    def dead_letters(self, group: str, limit: int = 100) -> list[dict[str, Any]]:
        """The group's first dead letters that have not been replayed."""
        arguments = text(group, "group"), integer(limit, "limit")
        return list(self._fetch(lib.admin_dead_letters, *arguments))

    def replay_dead_letters(self, group: str, limit: int | None = None) -> int:
        """Gives the first `limit` dead letters, or all, back to their group. Returns how many."""
        most = _ALL if limit is None else integer(limit, "limit", high=_ALL)
        replayed = c_uint64()
        self._call(lib.admin_replay_dead_letters, text(group, "group"), most, byref(replayed))
        return replayed.value

    def replay_dead_letter(self, group: str, id: str) -> int:
        """Gives the dead letter with this id back to its group. Returns how many had the id."""
        replayed = c_uint64()
        arguments = text(group, "group"), text(id, "id"), byref(replayed)
        self._call(lib.admin_replay_dead_letter, *arguments)
        return replayed.value

    def abandoned_transactions(self, group: str, limit: int = 100) -> list[dict[str, Any]]:
        """A producer group's first transactions that brokers gave up on, and nobody has resumed."""
        arguments = text(group, "group"), integer(limit, "limit")
        return list(self._fetch(lib.admin_abandoned_transactions, *arguments))

    def resume_transactions(self, group: str) -> int:
        """Has brokers ask the group's checker about all of those again. Returns how many."""
        resumed = c_uint64()
        self._call(lib.admin_resume_transactions, text(group, "group"), byref(resumed))
        return resumed.value

    def set(self, name: str, value: object) -> None:
        """Sets a live option. A value that is refused leaves the old one."""
        call(lib.admin_set, self._handle, *option(name, value))

    def close(self, timeout: Duration = CLOSE_SECONDS) -> None:
        """Refuses new calls, waits for those under way, and disconnects."""
        if not self._is_inherited():
            self._call(lib.admin_close, milliseconds(timeout, "timeout"))

    acreate_topic = awaitable(create_topic)
    adelete_topic = awaitable(delete_topic)
    aroute = awaitable(route)
    aresize_topic = awaitable(resize_topic)
    atopics = awaitable(topics)
    afind_messages = awaitable(find_messages)
    agroups = awaitable(groups)
    acreate_group = awaitable(create_group)
    adescribe_group = awaitable(describe_group)
    adelete_group = awaitable(delete_group)
    agroup_status = awaitable(group_status)
    areset_offsets = awaitable(reset_offsets)
    areset_queues = awaitable(reset_queues)
    apreview_reset = awaitable(preview_reset)
    askip_message = awaitable(skip_message)
    adead_letters = awaitable(dead_letters)
    areplay_dead_letters = awaitable(replay_dead_letters)
    areplay_dead_letter = awaitable(replay_dead_letter)
    aabandoned_transactions = awaitable(abandoned_transactions)
    aresume_transactions = awaitable(resume_transactions)
