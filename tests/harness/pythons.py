"""The oldest and the newest Python that the package supports, from conda-forge."""

import shutil
from pathlib import Path

from .cache import cached
from .processes import HarnessError, run_tool

VERSIONS = ("3.9", "3.15")


def python(version: str) -> Path:
    """That interpreter, which has pytest."""

    def install(into: Path) -> None:
        if not shutil.which("micromamba"):
            raise HarnessError(f"micromamba is missing; it is needed to fetch Python {version}")
        options = ["--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
        packages = [f"python={version}", "pytest"]
        run_tool("micromamba", "create", *options, f"--prefix={into / 'prefix'}", *packages)

    return cached(f"python-{version}", install) / "prefix/bin/python"
