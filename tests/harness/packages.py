"""The packages that `make-release` makes, and old or foreign systems to try them on.

Run as a module, it fetches what all that needs.
"""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

from . import readme
from .cache import cached
from .processes import HarnessError, run_tool

_ROOT = Path(__file__).resolve().parents[2]
_CONDA_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}

MAKE_RELEASE = _ROOT / "bindings/release/make-release"
ZIG = _ROOT / "target/release-tools/bin/python-zig"
GLIBC = "2.17"


@functools.cache
def folder() -> Path:
    """The finished release that ULLAGE_RELEASE names, or else a new one, not optimized."""
    if given := os.environ.get("ULLAGE_RELEASE"):
        return Path(given).resolve()
    output = _ROOT / "target/dist-quick"
    shutil.rmtree(output, ignore_errors=True)
    subprocess.run([MAKE_RELEASE, "--profile=quick", f"--output={output}"], check=True)
    return output


def file(pattern: str) -> Path:
    found = [*folder().glob(pattern)]
    if len(found) != 1:
        raise HarnessError(f"{folder()} has {len(found)} files like {pattern}")
    return found[0]


def unpack(kind: str, platform: str, into: Path) -> Path:
    """The top folder of the archive `c` or `cli`."""
    shutil.unpack_archive(file(f"ullage-{kind}-*[0-9]-{platform}.*"), into / kind)
    (top,) = (into / kind).iterdir()
    return top


def on_old_glibc(processor: str, program: Path) -> list[str | Path]:
    """The command that runs a program on CentOS 7's glibc, under emulation for aarch64."""
    if processor == "aarch64":
        return _emulated(processor, program)
    libraries = _sysroot(processor) / "lib64"
    return [libraries / f"ld-{GLIBC}.so", "--inhibit-cache", "--library-path", libraries, program]


def old_python(processor: str) -> list[str | Path]:
    """Emulated on x86-64 too: there it crashes at its start if that loader is run as a program."""
    return _emulated(processor, _old_system(processor) / "bin/python3.11")


def _emulated(processor: str, program: Path) -> list[str | Path]:
    root = _sysroot(processor)
    return [f"qemu-{processor}", "-L", root, "-E", f"LD_LIBRARY_PATH={root}/lib64", program]


def _sysroot(processor: str) -> Path:
    return _old_system(processor) / f"{processor}-conda-linux-gnu/sysroot"


def actionlint() -> Path:
    return _conda("actionlint-1.7.12", "actionlint=1.7.12") / "bin/actionlint"


def oldest_rust() -> str:
    if stated := re.search(r"Rust (\d+\.\d+)", readme.README.read_text()):
        return stated[1]
    raise HarnessError("the README names no version of Rust")


def _old_system(processor: str) -> Path:
    platform = _CONDA_PLATFORMS[processor]
    wanted = f"sysroot_{platform}={GLIBC}", "python=3.11"
    return _conda(f"glibc-{GLIBC}-{processor}", f"--platform={platform}", *wanted)


def _conda(name: str, *arguments: str) -> Path:
    def install(into: Path) -> None:
        if not shutil.which("micromamba"):
            raise HarnessError(f"micromamba is missing; it is needed to fetch {name}")
        options = ["--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
        run_tool("micromamba", "create", *options, f"--prefix={into / 'prefix'}", *arguments)

    return cached(name, install) / "prefix"


def fetch() -> None:
    run_tool(MAKE_RELEASE, "--fetch")
    run_tool(
        "rustup", "toolchain", "install", "--no-self-update", "--profile=minimal", oldest_rust()
    )
    actionlint()
    for processor in _CONDA_PLATFORMS:
        _old_system(processor)


if __name__ == "__main__":
    fetch()
