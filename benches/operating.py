#!/usr/bin/env python3
"""Measures allocation by traffic, and how well the time to drain a backlog is predicted.

docs/measurements.md gives the methods. Neither is about speed, so they use the debug build.
"""

import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from parts import bench, drain, traffic

from harness.cache import VERSIONS

PARTS = {"traffic": traffic.measure, "drain": drain.measure}

if __name__ == "__main__":
    arguments = bench.command_line(__doc__, PARTS, VERSIONS, bench.PAGE).parse_args()
    bench.build_debug()
    bench.run(arguments, PARTS, lambda given: nullcontext(replace(given, profile="debug")))
