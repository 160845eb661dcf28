"""Sets up topics, and reads from the servers what a test wants to check."""

import json
import ssl
import time
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from .remoting import Record, Reply, User, call, parse_records
from .state import Node, State
from .waiting import wait_until

JUDGE_GROUP = "harness-judge"
TOPIC_NOT_FOUND = 17
_NO_NEW_MESSAGE = 19
_NO_OFFSET = 22
_PULL_HAS_SUBSCRIPTION = 4
_PLAIN_TOPIC = {"defaultTopic": "TBW102", "topicFilterType": "SINGLE_TAG", "order": "false"}


class Request(IntEnum):
    PULL = 11
    QUERY_OFFSET = 14
    UPDATE_OFFSET = 15
    UPDATE_TOPIC = 17
    UPDATE_CONFIG = 25
    RUNTIME_INFO = 28
    MAX_OFFSET = 30
    MIN_OFFSET = 31
    MEMBERS = 38
    LOCK = 41
    ALL_OFFSETS = 43
    ROUTE = 105
    CLUSTER_INFO = 106
    UPDATE_GROUP = 200
    SEND = 310
    SEND_BATCH = 320
    TOPIC_CONFIG = 351
    SET_REQUEST_MODE = 401
    ELECT_MASTER = 1002
    REPLICA_INFO = 1004
    CONTROLLER_INFO = 1005
    CREATE_USER = 3001
    CREATE_ACL = 3006


class Queue(NamedTuple):
    broker: str
    id: int


class Admin:
    """A `Queue.broker` is looked up as a node, so `Queue("broker-a-slave", 0)` asks the slave."""

    def __init__(self, state: State, user: User | None = None) -> None:
        self._state = state
        self._user = user or state.users.get("admin")
        self._addresses = {node.name: node.address for node in state.nodes}
        self._addresses["controller"] = state.controller
        self._tls = None
        if state.tls:
            self._tls = ssl.create_default_context(cafile=state.tls.ca)
            self._tls.load_cert_chain(state.tls.client_certificate, state.tls.client_key)

    def call(
        self, node: str, code: int, fields: Mapping[str, object] | None = None, body: bytes = b""
    ) -> Reply:
        return call(self._addresses[node], code, fields, body, user=self._user, tls=self._tls)

    def serving(self, role: str) -> list[Node]:
        """The nodes of one role that are neither down nor frozen."""
        return [n for n in self._state.nodes if n.role == role and n.running and not n.frozen]

    def create_topic(
        self,
        topic: str,
        queues: int = 4,
        *,
        brokers: Sequence[str] | None = None,
        write_queues: int | None = None,
        permission: int = 6,
        message_type: str | None = None,
        queue_type: str | None = None,
    ) -> list[Queue]:
        """Creates or resizes a topic, with `queues` on each master, and waits for its route."""
        names = brokers or [node.name for node in self.serving("master")]
        wanted = {
            "readQueueNums": queues,
            "writeQueueNums": queues if write_queues is None else write_queues,
            "perm": permission,
        }
        types = {"message.type": message_type, "queue.type": queue_type}
        attributes = ",".join(f"+{name}={value}" for name, value in types.items() if value)
        for name in names:
            fields = {"topic": topic, **wanted, **_PLAIN_TOPIC}
            if attributes:
                fields["attributes"] = attributes
            self.call(name, Request.UPDATE_TOPIC, fields).checked()

        def routed(server: Node) -> bool:
            route = self._route(server, topic)
            return all(name in route and wanted.items() <= route[name].items() for name in names)

        wait_until(lambda: all(map(routed, self.serving("name-server"))), f"the route of {topic}")
        return self.queues(topic)

    def tell_slaves(self, topic: str) -> None:
        """A 4.9 slave learns of a topic within 10 s. A 5.x slave takes a minute, but can be told."""
        if self._state.is_4:
            return
        route = self._route(self.serving("name-server")[0], topic)
        for node in self.serving("slave"):
            if entry := route.get(node.broker_name):
                sizes = {name: entry[name] for name in ("readQueueNums", "writeQueueNums", "perm")}
                fields = {"topic": topic, **sizes, **_PLAIN_TOPIC}
                self.call(node.name, Request.UPDATE_TOPIC, fields).checked()

    def queues(self, topic: str) -> list[Queue]:
        """The topic's readable queues, sorted; none if there is no such topic."""
        route = self._route(self.serving("name-server")[0], topic)
        return [Queue(b, id) for b in sorted(route) for id in range(route[b]["readQueueNums"])]

    def min_offsets(self, topic: str) -> dict[Queue, int]:
        return {q: self._offset(Request.MIN_OFFSET, topic, q) for q in self.queues(topic)}

    def max_offsets(self, topic: str) -> dict[Queue, int]:
        return {q: self._offset(Request.MAX_OFFSET, topic, q) for q in self.queues(topic)}

    def group_offsets(self, group: str, topic: str) -> dict[Queue, int | None]:
        return {queue: self.group_offset(group, topic, queue) for queue in self.queues(topic)}

    def group_offset(self, group: str, topic: str, queue: Queue) -> int | None:
        """The committed offset. Where there is none, 4.9 answers 0 for a young queue."""
        fields = {"consumerGroup": group, "setZeroIfNotFound": "false", **_place(topic, queue)}
        reply = self.call(queue.broker, Request.QUERY_OFFSET, fields)
        return None if reply.code == _NO_OFFSET else int(reply.checked().fields["offset"])

    def set_group_offset(self, group: str, topic: str, queue: Queue, offset: int) -> None:
        fields = {"consumerGroup": group, "commitOffset": offset, **_place(topic, queue)}
        self.call(queue.broker, Request.UPDATE_OFFSET, fields).checked()

    def update_group(self, group: str, **settings: object) -> None:
        """Creates or replaces the group's configuration on every master."""
        body = json.dumps({"groupName": group, **settings}).encode()
        for node in self.serving("master"):
            self.call(node.name, Request.UPDATE_GROUP, body=body).checked()

    def assign_by_pop(self, group: str, topic: str) -> None:
        """Has the topic's brokers tell Java members that ask them to use POP, on all queues."""
        mode = {"topic": topic, "consumerGroup": group, "mode": "POP", "popShareQueueNum": 0}
        for broker in {queue.broker for queue in self.queues(topic)}:
            self.call(broker, Request.SET_REQUEST_MODE, body=json.dumps(mode).encode()).checked()

    def members(self, group: str, broker: str = "broker-a") -> list[str]:
        reply = self.call(broker, Request.MEMBERS, {"consumerGroup": group})
        if "no consumer for this group" in reply.remark:
            return []
        return sorted(reply.json()["consumerIdList"])

    def send(
        self,
        topic: str,
        queue: Queue,
        body: bytes,
        properties: Mapping[str, str] | None = None,
        sys_flag: int = 0,
    ) -> int:
        """Stores a message exactly as given, and returns its offset."""
        reply = self.try_send(topic, queue, body, properties, sys_flag)
        return int(reply.checked().fields["queueOffset"])

    def try_send(
        self,
        topic: str,
        queue: Queue,
        body: bytes,
        properties: Mapping[str, str] | None = None,
        sys_flag: int = 0,
    ) -> Reply:
        pairs = {"WAIT": "true", **(properties or {})}
        fields = {
            "a": JUDGE_GROUP,
            "b": topic,
            "c": "TBW102",
            "d": 4,
            "e": queue.id,
            "f": sys_flag,
            "g": int(time.time() * 1000),
            "h": 0,
            "i": "".join(f"{name}\x01{value}\x02" for name, value in pairs.items()),
        }
        return self.call(queue.broker, Request.SEND, fields, body)

    def pull(self, topic: str, queue: Queue, offset: int = 0) -> Iterator[Record]:
        """The queue's records from `offset` to its present end."""
        while (reply := self.try_pull(topic, queue, offset)).code != _NO_NEW_MESSAGE:
            yield from parse_records(reply.checked().body)
            offset = int(reply.fields["nextBeginOffset"])

    def try_pull(self, topic: str, queue: Queue, offset: int, group: str = JUDGE_GROUP) -> Reply:
        fields = {
            **_place(topic, queue),
            "consumerGroup": group,
            "queueOffset": offset,
            "maxMsgNums": 32,
            "sysFlag": _PULL_HAS_SUBSCRIPTION,
            "commitOffset": 0,
            "suspendTimeoutMillis": 0,
            "subscription": "*",
            "subVersion": 0,
            "expressionType": "TAG",
        }
        return self.call(queue.broker, Request.PULL, fields)

    def records(self, topic: str) -> list[Record]:
        """Every record of the topic, queue by queue."""
        starts = self.min_offsets(topic)
        return [record for queue in starts for record in self.pull(topic, queue, starts[queue])]

    def _route(self, name_server: Node, topic: str) -> dict[str, dict[str, int]]:
        reply = self.call(name_server.name, Request.ROUTE, {"topic": topic})
        if reply.code == TOPIC_NOT_FOUND:
            return {}
        return {entry["brokerName"]: entry for entry in reply.json()["queueDatas"]}

    def _offset(self, request: Request, topic: str, queue: Queue) -> int:
        reply = self.call(queue.broker, request, _place(topic, queue))
        return int(reply.checked().fields["offset"])


def _place(topic: str, queue: Queue) -> dict[str, object]:
    return {"topic": topic, "queueId": queue.id}
