"""A client for Apache RocketMQ: `Consumer`, `Producer`, `Reader` and `Admin`.

See docs/python.md.
"""

from ._admin import Admin
from ._constants import ErrorCode, EventKind, Outcome, SendStatus, TransactionState
from ._consumer import Consumer
from ._errors import (
    AccessError,
    BufferFullError,
    ClosedError,
    InvalidError,
    NotFoundError,
    StateError,
    TimedOutError,
    UllageError,
    UnavailableError,
)
from ._events import Event
from ._hooks import Handling, Sending
from ._message import Message
from ._metrics import metrics
from ._native import lib as _lib
from ._outgoing import OutgoingMessage
from ._producer import Producer
from ._queue import Queue
from ._reader import Reader
from ._results import SendResult
from ._transactions import Transaction
from ._view import MessageView

__version__: str = _lib.version().decode()

__all__ = [
    "AccessError",
    "Admin",
    "BufferFullError",
    "ClosedError",
    "Consumer",
    "ErrorCode",
    "Event",
    "EventKind",
    "Handling",
    "InvalidError",
    "Message",
    "MessageView",
    "NotFoundError",
    "Outcome",
    "OutgoingMessage",
    "Producer",
    "Queue",
    "Reader",
    "SendResult",
    "SendStatus",
    "Sending",
    "StateError",
    "TimedOutError",
    "Transaction",
    "TransactionState",
    "UllageError",
    "UnavailableError",
    "metrics",
]

# Tracebacks and pickles then carry the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
