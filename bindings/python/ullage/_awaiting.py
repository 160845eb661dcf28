"""Awaitable forms of the calls that can only block.

Here and elsewhere asyncio is imported where it is used, since that takes longer than to import
this whole package.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any, Literal, TypeVar

if TYPE_CHECKING:
    import asyncio

    from typing_extensions import ParamSpec

    P = ParamSpec("P")

T = TypeVar("T")

_THREADS_MAX = 64


@cache  # One for each process and purpose.
def _pool(process: int, purpose: str) -> ThreadPoolExecutor:
    """The event loop's own pool is small, and its name look-ups must not wait for a broker."""
    return ThreadPoolExecutor(_THREADS_MAX, "ullage-call")


def in_thread(function: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
    """If the future is cancelled, a call that has begun goes on to its own deadline."""
    import asyncio

    pool = _pool(os.getpid(), "call")
    return asyncio.get_running_loop().run_in_executor(pool, function, *arguments)


def in_reserved_thread(
    purpose: Literal["enqueue", "close"], function: Callable[..., T], *arguments: object
) -> asyncio.Future[T]:
    """`in_thread` for what must not wait behind calls that wait for a broker."""
    import asyncio

    pool = _pool(os.getpid(), purpose)
    return asyncio.get_running_loop().run_in_executor(pool, function, *arguments)


def awaitable(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        return await in_thread(partial(method, *arguments, **keywords))

    call.__name__ = f"a{method.__name__}"
    call.__qualname__ = method.__qualname__.removesuffix(method.__name__) + call.__name__
    return call
