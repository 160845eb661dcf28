"""A minimal RocketMQ client that shares no code with the library, so that it can judge it."""

import base64
import hmac
import json
import re
import socket
import ssl
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .processes import HarnessError

# 4.9.5: new enough for routes in standard JSON, old enough never to be told to go away.
_CLIENT_VERSION = 403
_RESPONSE_FLAG = 1
_LONG_TOPIC_MAGIC = 0xDAA320AB


@dataclass(frozen=True)
class User:
    access_key: str
    secret_key: str


@dataclass(frozen=True)
class Reply:
    code: int
    remark: str
    fields: dict[str, str]
    body: bytes

    def checked(self) -> "Reply":
        if self.code:
            raise HarnessError(f"the server answered {self.code}: {self.remark}")
        return self

    def json(self) -> Any:
        """The body of a successful reply. Servers leave integer keys unquoted."""
        return json.loads(re.sub(rb"([{,])(\d+):", rb'\1"\2":', self.checked().body))


@dataclass(frozen=True)
class Record:
    """A message as the broker stores it: a compressed body is still compressed."""

    topic: str
    queue: int
    offset: int
    sys_flag: int
    reconsume_times: int
    properties: dict[str, str]
    body: bytes


def call(
    address: str,
    code: int,
    fields: Mapping[str, object] | None = None,
    body: bytes = b"",
    *,
    user: User | None = None,
    tls: ssl.SSLContext | None = None,
    timeout: float = 20,
) -> Reply:
    """Sends one request on a connection of its own."""
    values = {name: str(value) for name, value in (fields or {}).items()}
    if user:
        values["AccessKey"] = user.access_key
        signed = "".join(value for _, value in sorted(values.items())).encode() + body
        digest = hmac.digest(user.secret_key.encode(), signed, "sha1")
        values["Signature"] = base64.b64encode(digest).decode()
    request = {"code": code, "language": "PYTHON", "version": _CLIENT_VERSION, "opaque": 1}
    header = json.dumps({**request, "flag": 0, "extFields": values}).encode()

    host, port = address.rsplit(":", 1)
    with (
        socket.create_connection((host, int(port)), timeout) as plain,
        tls.wrap_socket(plain, server_hostname=host) if tls else plain as link,
        link.makefile("rb") as stream,
    ):
        link.sendall(struct.pack(">II", 4 + len(header) + len(body), len(header)) + header + body)
        while len(prefix := stream.read(8)) == 8:
            size, header_size = struct.unpack(">II", prefix)
            frame = stream.read(size - 4)
            if len(frame) < size - 4:
                break
            reply = json.loads(frame[:header_size])
            if reply["flag"] & _RESPONSE_FLAG:
                remark, found = reply.get("remark", ""), reply.get("extFields", {})
                return Reply(reply["code"], remark, found, frame[header_size:])
    raise ConnectionError(f"{address} closed the connection without answering request {code}")


def parse_records(data: bytes) -> Iterator[Record]:
    """Splits the body of a pull reply. The clusters here use IPv4 only."""
    start = 0
    while start < len(data):
        size, magic, queue, offset, sys_flag, reconsume_times, body_size = struct.unpack_from(
            ">II4xi4xq8xi32xi8xi", data, start
        )
        body_end = start + 88 + body_size
        topic_start = body_end + (2 if magic == _LONG_TOPIC_MAGIC else 1)
        topic_end = topic_start + int.from_bytes(data[body_end:topic_start], "big")
        pairs = data[topic_end + 2 : start + size].decode().split("\x02")
        properties = dict(pair.split("\x01", 1) for pair in pairs if pair)
        topic, body = data[topic_start:topic_end].decode(), data[start + 88 : body_end]
        yield Record(topic, queue, offset, sys_flag, reconsume_times, properties, body)
        start += size
