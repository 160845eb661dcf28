"""What differs between operating systems."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

LIBRARY_NAME = {"win32": "ullage.dll", "darwin": "libullage.dylib"}.get(
    sys.platform, "libullage.so"
)
SIGNALS_END_LOCK_WAITS = sys.platform != "win32"


def after_fork(function: Callable[[], object]) -> None:
    """Has `function` called in each forked child."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=function)
