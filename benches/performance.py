#!/usr/bin/env python3
"""Measures ullage from C, Java and Python beside the Java, Go and PyPI clients, on one broker.

docs/performance.md gives the methods. All parts take about half an hour.
"""

import re
from functools import partial

from framework import builds, summary
from framework.script import Script
from parts import (
    calling,
    crowd,
    draining,
    filtering,
    headlines,
    locking,
    production,
    resting,
    sending,
)

from harness.launch import FULL_JVM

# The first part warms the JVMs. The last three leave the machine work: writing out, and held pulls.
PARTS = {
    "ceiling": draining.ceiling,
    "lock": locking.lock,
    "drain": draining.drain,
    "distant": draining.distant,
    "filtered": filtering.filtered,
    "ordered": production.ordered,
    "compressed": production.compressed,
    "retried": production.retried,
    "wide": production.wide,
    "secured": production.secured,
    "proxied": production.proxied,
    "scale": draining.scale,
    "crowd": crowd.crowd,
    "start": resting.start,
    "latency": sending.latency,
    "transactions": calling.transactions,
    "requests": calling.requests,
    "send": sending.send,
    "send-sync": sending.synchronous,
    "idle": resting.idle,
}

if __name__ == "__main__":
    summarise = partial(summary.write, headlines.LINES)
    versions = [builds.JAVA_VERSION]
    script = Script(__doc__, PARTS, versions, page="performance.md", after_writing=summarise)
    script.add_argument("--runs", type=int, default=5, help="of each measurement; by default 5")
    script.add_argument(
        "--shrink", type=int, default=1, metavar="N", help="divide every workload by N, for a trial"
    )
    script.add_argument(
        "--clients", type=re.compile, metavar="REGEX", help="only those whose names match"
    )
    script.add_argument(
        "--against", type=builds.commit, metavar="COMMIT", help="drain beside this commit's library"
    )
    options = script.parse_args()
    if min(options.runs, options.shrink) < 1:
        script.error("--runs and --shrink are at least 1")
    if options.write and (options.shrink > 1 or options.against or options.clients):
        script.error("the figures of --shrink, --against and --clients are not for the page")
    if options.against and "drain" not in (options.parts or PARTS):
        script.error("--against is for the part drain")
    script.run(
        lambda: builds.Programs(options.library).prepare(options.against),
        layout="one",
        broker_jvm=FULL_JVM,
        settings={"mappedFileSizeCommitLog": str(1 << 30)},
        lifetime_minutes=120,
    )
