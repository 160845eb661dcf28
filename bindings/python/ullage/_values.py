"""Turns Python's values into C's, and refuses those that ctypes would silently cut short."""

from __future__ import annotations

import inspect
import math
import operator
import os
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Union

from ._errors import invalid
from ._native import Owned, call, lib

Duration = Union[float, timedelta]
"""Seconds, or a timedelta."""
FilePath = Union[str, "os.PathLike[str]"]

_LONGEST_MS = 1 << 40
_PROPERTIES_MAX_BYTES = 1 << 24


def text(value: str, what: str) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    if "\0" in value:
        raise invalid(f"{what} contains a zero character")
    try:
        return value.encode()
    except UnicodeEncodeError:
        raise invalid(f"{what} is not valid Unicode") from None


def tag_filter(tags: str | Iterable[str]) -> bytes:
    if not isinstance(tags, str) and not (tags := "||".join(tags)):
        raise invalid('the list of tags is empty; "*" stands for every message')
    return text(tags, "tags")


def integer(value: int, what: str, low: int = 0, high: int = 2**31 - 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an int, not {type(value).__name__}") from None
    if not low <= number <= high:
        raise invalid(f"{what} is {number}; it must be from {low} to {high}")
    return number


def milliseconds(duration: Duration | None, what: str) -> int:
    """None, like infinity, is longer than any process lives."""
    if duration is None:
        return _LONGEST_MS
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, (int, float)):
        raise TypeError(f"{what} must be seconds or a timedelta, not {type(seconds).__name__}")
    if not seconds >= 0:
        raise invalid(f"{what} is {seconds}; it must be 0 or more seconds")
    return math.ceil(round(min(seconds * 1000, _LONGEST_MS), 6))


def unix_ms(time: datetime, what: str) -> int:
    """A time without a zone is local, as everywhere in Python."""
    if not isinstance(time, datetime):
        raise TypeError(f"{what} must be a datetime, not {type(time).__name__}")
    return round(time.timestamp() * 1000)


def check_callback(callback: object, what: str, advice: str = "") -> None:
    if not callable(callback):
        raise TypeError(f"{what} must be callable, not {type(callback).__name__}")
    if inspect.iscoroutinefunction(callback):
        raise TypeError(f"{what} runs on a thread, so it cannot be a coroutine function{advice}")


def _spell(value: object, name: str) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, (str, int, float)):
        return value if isinstance(value, str) else str(value)
    if isinstance(value, timedelta):
        return f"{milliseconds(value, name)}ms"
    if isinstance(value, datetime):
        return f"{unix_ms(value, name):013}"
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return ",".join(f"{key}={_spell(each, name)}" for key, each in value.items())
    if isinstance(value, (list, tuple)):
        separator = " " if name == "credentials" else ","
        return separator.join(_spell(each, name) for each in value)
    raise TypeError(f"the option {name} cannot be a {type(value).__name__}")


def option(name: str, value: object) -> tuple[bytes, bytes]:
    return text(name, "an option's name"), text(_spell(value, name), f"the option {name}")


def configure(
    from_environment: bool, file: FilePath | None, options: Mapping[str, object]
) -> Owned:
    """Keywords win over the file, and that over the environment. One that is None is left out."""
    config = Owned(lib.config_free, lib.config_new())
    if from_environment:
        call(lib.config_load_environment, config)
    if file is not None:
        with open(os.fspath(file), "rb") as opened:
            properties = opened.read(_PROPERTIES_MAX_BYTES + 1)
        if len(properties) > _PROPERTIES_MAX_BYTES:
            raise invalid(f"config_file is larger than {_PROPERTIES_MAX_BYTES} bytes")
        call(lib.config_load, config, properties, len(properties))
    for name, value in options.items():
        if value is not None:
            call(lib.config_set, config, *option(name, value))
    return config
