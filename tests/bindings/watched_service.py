"""examples/fastapi_service.py with a watch on its event loop, which it reports as it ends.

`late_ms` is the longest that a timer was late. `blocked_ms` leaves out the time in which other programs
had the cores, and so kept back the loop's thread, or another that may have held the GIL.
"""

import asyncio
import json
import threading
import time
from contextlib import asynccontextmanager, suppress

from fastapi_service import app, lifespan

TICK_SECONDS = 0.005


def seconds_denied():
    """How long each of Python's threads has been ready to run without a core."""
    denied = {}
    for thread in threading.enumerate():
        path = f"/proc/self/task/{thread.native_id}/schedstat"
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            denied[thread] = int(file.read(100).split()[1]) / 1e9
    return denied


async def watch(longest):
    after = seconds_denied()
    while True:
        before, then = after, time.monotonic()
        await asyncio.sleep(TICK_SECONDS)
        now, after = time.monotonic(), seconds_denied()
        denied = {thread: total - before.get(thread, 0) for thread, total in after.items()}
        excused = denied.pop(threading.current_thread()) + max(denied.values(), default=0)
        late = now - then - TICK_SECONDS
        for name, seconds in ("late_ms", late), ("blocked_ms", late - excused):
            longest[name] = max(longest.get(name, 0), round(seconds * 1000, 1))


@asynccontextmanager
async def watched(app):
    longest = {}
    watching = asyncio.create_task(watch(longest))
    await asyncio.sleep(0)
    async with lifespan(app):
        yield
    await asyncio.sleep(2 * TICK_SECONDS)
    watching.cancel()
    print(json.dumps(longest), flush=True)


@app.post("/block")
async def block():
    """For the test of the watch itself."""
    time.sleep(0.2)  # noqa: ASYNC251


app.router.lifespan_context = watched
