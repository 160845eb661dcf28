"""The drop-in librocketmq, and Apache's Python clients. Run as a module, it fetches those."""

import shutil
import sys
from pathlib import Path

from .cache import cached
from .processes import run_tool

_BINDING = Path(__file__).resolve().parents[2] / "bindings" / "librocketmq"


def install(prefix: Path, *variables: str) -> Path:
    """Returns the installed library."""
    run_tool("make", "-C", _BINDING, "install", f"PREFIX={prefix}", *variables)
    return prefix / "lib" / "librocketmq.so"


def python_client() -> Path:
    """A folder with `rocketmq-client-python`, which looks for a librocketmq on the system."""
    return _fetch("rocketmq-client-python", "2.0.0")


def bundling_client() -> Path:
    """A folder with the older `rocketmq`, which has the official library inside."""
    return _fetch("rocketmq", "0.4.4")


def bundling_client_on(library: Path, folder: Path) -> Path:
    """A copy of that package in `folder`, with `library` in place of the official one."""
    shutil.copytree(bundling_client(), folder, dirs_exist_ok=True)
    shutil.copy(library, folder / "rocketmq")
    return folder


def _fetch(package: str, version: str) -> Path:
    def fetch(into: Path) -> None:
        install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", str(into)]
        run_tool(*install, f"{package}=={version}")

    return cached(f"pypi-{package}-{version}", fetch)


if __name__ == "__main__":
    python_client()
    bundling_client()
