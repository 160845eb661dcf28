"""What the summary of docs/performance.md shows."""

from framework.clients import JAVA, PYTHON, C
from framework.summary import Line

from .draining import ARUN, C_32, JAVA_TUNED, JNI_TUNED, PYPIS
from .production import JAVA_SINGLY, JAVA_WIDE
from .sending import JAVA_BINARY

_JAVAS = JAVA, JAVA_TUNED, JAVA_SINGLY, JAVA_WIDE
_DRAIN = "draining-a-backlog", "drain"
_DISTANT = "one-queue-over-a-distant-link"
_PRODUCTION = "what-production-adds"

LINES = [
    Line("Drain, 128 B", *_DRAIN, C_32, _JAVAS, "128 B"),
    Line("Drain, 1 KiB", *_DRAIN, C_32, _JAVAS, "1 KiB"),
    Line("Drain, 1 KiB, from Java", *_DRAIN, JNI_TUNED, _JAVAS, "1 KiB"),
    Line("Drain, 1 KiB, Python's `for`", *_DRAIN, PYTHON, PYPIS, "1 KiB"),
    Line("Drain, 1 KiB, Python's `arun`", *_DRAIN, ARUN, PYPIS, "1 KiB"),
    Line("One queue, 20 ms away", _DISTANT, "distant", C, _JAVAS),
    Line("The same, with a tag that half pass", _DISTANT, "filtered", C, _JAVAS, "tags, half"),
    Line("In order", _PRODUCTION, "ordered", C_32, _JAVAS),
    Line("Compressed bodies of 8 KiB", _PRODUCTION, "compressed", C_32, _JAVAS),
    Line("A tenth retried", _PRODUCTION, "retried", C, _JAVAS),
    Line("Pulls of more than 32", _PRODUCTION, "wide", C_32, _JAVAS),
    Line("ACL with TLS", _PRODUCTION, "secured", C_32, _JAVAS),
    Line("Through the proxy", _PRODUCTION, "proxied", C_32, _JAVAS),
    Line("Asynchronous sends, 1 KiB", "asynchronous-sends", "send", C, (JAVA, JAVA_BINARY)),
    Line("Synchronous sends, 32 threads", "synchronous-sends", "send-sync", C, (JAVA, JAVA_BINARY)),
]
