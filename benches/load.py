#!/usr/bin/env python3
"""Sends as fast as the machine allows while members restart, and counts what is repeated or lost.

docs/measurements.md gives the method.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from parts import bench, load

from harness.cache import VERSIONS

if __name__ == "__main__":
    bench.main(__doc__, {"load": load.measure}, VERSIONS[-1:])
