#!/usr/bin/env python3
"""Measures what a change of members costs our consumer and Java's, and what ordering by key gains.

docs/measurements.md gives the methods.
"""

from framework.script import Script
from parts import crash, keys, restart

from harness.cache import VERSIONS

PARTS = {
    "keys": keys.measure,
    "crash": crash.measure,
    "restart": restart.by_default,
    "restart-options": restart.with_options,
}

if __name__ == "__main__":
    Script(__doc__, PARTS, VERSIONS).run()
