#!/usr/bin/env python3
"""Measures what a change of members costs our consumer and Java's, and what ordering by key gains.

docs/measurements.md gives the methods.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from parts import bench, crash, keys, restart

from harness.cache import VERSIONS

PARTS = {
    "keys": keys.measure,
    "crash": crash.measure,
    "restart": restart.count_repeats,
    "pause": restart.time_pauses,
}

if __name__ == "__main__":
    bench.main(__doc__, PARTS, VERSIONS)
