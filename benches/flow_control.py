#!/usr/bin/env python3
"""Measures the memory budget, rate limits, adaptive concurrency and fairness between topics.

docs/measurements.md gives the methods. The parts `memory` and `large` store 1.3 and 4.9 GiB.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from parts import adaptive, bench, fairness, memory, rate

from harness.cache import VERSIONS

# Large backlogs come last, since the kernel goes on writing them out.
PARTS = {
    "rate": rate.measure,
    "adaptive": adaptive.measure,
    "fairness": fairness.measure,
    "inflating": memory.inflating,
    "memory": memory.ordinary,
    "large": memory.large,
}

if __name__ == "__main__":
    bench.main(__doc__, PARTS, VERSIONS[-1:])
