"""Runs one generator in many contexts, as tasks would, at a small part of their cost."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextvars import Context, copy_context
from functools import partial
from types import coroutine
from typing import Any

Steps = Generator[Any, None, None]

JOB_DONE = object()
"""What the generator yields after each job. Anything else is meant for the event loop."""


@coroutine
def run_until_one_waits(
    jobs: Steps, before_waiting: Callable[[], None]
) -> Generator[Any, None, bool]:
    """Runs each job in a new copy of the caller's context, and returns whether all have run.

    The first that has to wait is the last: it keeps the calling task, which it may have noted.
    """
    step = jobs.__next__
    try:
        while (awaited := (context := copy_context()).run(step)) is JOB_DONE:
            pass
    except StopIteration:
        return True
    before_waiting()
    yield from _finish_job(jobs, context, awaited)
    return False


def _finish_job(jobs: Steps, context: Context, awaited: object) -> Steps:
    """Does what `await` does, in another context than the task's."""
    while awaited is not JOB_DONE:
        thrown = None
        try:
            yield awaited
        except BaseException as error:  # noqa: BLE001 (the job gets it)
            thrown = error
        try:
            step = jobs.__next__ if thrown is None else partial(jobs.throw, thrown)
            awaited = context.run(step)
        finally:
            del thrown, step  # Its traceback holds this frame.
