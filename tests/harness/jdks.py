"""The oldest Java that the jar runs on and the newest, from conda-forge."""

import shutil
from pathlib import Path

from .cache import cached
from .processes import HarnessError, run_tool

OLDEST = "8.0.472"
NEWEST = "25.0.2"
VERSIONS = (OLDEST, NEWEST)


def java(version: str) -> Path:
    """That release's `java`, fetched on first use."""

    def fetch(into: Path) -> None:
        if not shutil.which("micromamba"):
            raise HarnessError("micromamba is missing; it fetches the other JDKs")
        create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        run_tool(*create, "--prefix", into / "env", f"openjdk={version}")

    return cached(f"jdk-{version}", fetch) / "env/bin/java"
