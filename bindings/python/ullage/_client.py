"""What consumers, producers, readers and admins have in common."""

from __future__ import annotations

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from ._abandoned import close_when_abandoned
from ._awaiting import in_reserved_thread
from ._errors import UllageError
from ._values import Duration

if TYPE_CHECKING:
    from typing_extensions import Self

CLOSE_SECONDS = 10.0
log = logging.getLogger("ullage")


class Client(ABC):
    """Closes at the end of a `with` block, and else when it is collected or its process ends."""

    __slots__ = ("__weakref__", "_process")

    def __init__(self, abandon: Callable[[], None]) -> None:
        """`abandon` closes the client, and must not refer to it."""
        self._process = os.getpid()
        close_when_abandoned(self, abandon)

    @abstractmethod
    def close(self, timeout: Duration = CLOSE_SECONDS) -> None: ...

    async def aclose(self, timeout: Duration = CLOSE_SECONDS) -> None:
        """`close` under asyncio. If it is cancelled, the close goes on."""
        import asyncio

        await asyncio.shield(in_reserved_thread("close", self.close, timeout))

    def _is_inherited(self) -> bool:
        return self._process != os.getpid()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with closing_after(kind):
            self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with closing_after(kind):
            await self.aclose()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be pickled or copied; make a new one")


@contextmanager
def closing_after(exception: type[BaseException] | None) -> Iterator[None]:
    """A failed close must not hide the exception that led to it."""
    try:
        yield
    except UllageError as error:
        if exception is None:
            raise
        log.warning("while closing: %s", error)
