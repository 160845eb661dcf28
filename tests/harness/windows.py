"""Builds for Windows with MinGW, and runs the results under Wine.

Run as a module, it fetches Windows' Python and JDK from conda-forge.
"""

import atexit
import json
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from . import java_package
from .cache import cached
from .native import WARNINGS
from .processes import HarnessError, run_tool

TARGET = "x86_64-pc-windows-gnu"
COMPILER = "x86_64-w64-mingw32-gcc"

_ROOT = Path(__file__).resolve().parents[2]
_BUILT = _ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / TARGET / "debug"
_PACKAGES = ("python=3.11", "openjdk=17")
# Wine's server outlasts pauses between tests, but not for ever a run that was killed.
_LINGER_SECONDS = 900


def packages() -> Path:
    def fetch(into: Path) -> None:
        _require("micromamba", "it fetches Windows' Python and JDK from conda-forge")
        options = ["--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
        prefix = f"--prefix={into / 'prefix'}"
        run_tool("micromamba", "create", *options, "--platform=win-64", prefix, *_PACKAGES)

    return cached("-".join(["windows", *_PACKAGES]), fetch) / "prefix"


@cache
def built() -> dict[str, Path]:
    """`ullage.exe`, `ullage.dll`, `libullage.a` and `scenarios`, by those names."""
    _require(COMPILER, "Debian has it in gcc-mingw-w64-x86-64")
    targets = ["--lib", "--bins", "--test=scenarios"]
    build = subprocess.run(
        ["cargo", "build", f"--target={TARGET}", *targets, "--message-format=json"],
        cwd=_ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    reports = [json.loads(line) for line in build.stdout.splitlines()]
    complaints = [report["message"]["rendered"] for report in reports if "message" in report]
    if build.returncode or complaints:
        raise HarnessError("".join([*complaints, build.stderr]))
    (scenarios,) = (Path(r["executable"]) for r in reports if r.get("profile", {}).get("test"))
    files = {name: _BUILT / name for name in ("ullage.exe", "ullage.dll", "libullage.a")}
    return {**files, "scenarios": scenarios}


def compile_program(source: str) -> Path:
    """Builds a C source beside the library, where Windows looks for that."""
    program = built()["ullage.dll"].with_name(f"{Path(source).stem}.exe")
    options = ["-std=c11", *WARNINGS, f"-I{_ROOT / 'include'}"]
    run_tool(COMPILER, *options, _ROOT / source, "-o", program, f"-L{_BUILT}", "-lullage")
    return program


def path(file: Path) -> str:
    """What a program under Wine calls this file."""
    return "Z:" + str(file.resolve()).replace("/", "\\")


def command(program: Path, *arguments: object, **variables: str) -> list[str]:
    """SIGINT to its process is Ctrl-C to the program."""
    settings = [f"{name}={value}" for name, value in (_environment() | variables).items()]
    return ["env", *settings, "wine", str(program), *map(str, arguments)]


def python(script: Path, *arguments: object) -> list[str]:
    return command(
        packages() / "python.exe",
        *["-B", path(script), *arguments],
        PYTHONPATH=path(_ROOT / "bindings/python"),
        ULLAGE_LIBRARY=path(built()["ullage.dll"]),
        WINEPATH=path(packages() / "Library/bin"),
    )


def java(static_library: Path, name: str, *options: str) -> list[str]:
    """Runs a class of tests/bindings/java. `static_library` is Linux's, which yields the classes."""
    parts = [*map(Path, java_package.program_path(static_library).split(":"))]
    parts.append(_java_library(static_library))
    return command(
        packages() / "Library/lib/jvm/bin/java.exe",
        *[*java_package.CHECKED_JAVA[1:], *options, "-cp", ";".join(map(path, parts)), name],
    )


@cache
def _java_library(static_library: Path) -> Path:
    """A part of the class path that holds the library as the jar of a release does."""
    build = _BUILT / "java"
    headers = java_package.build_directory(static_library) / "headers"
    shutil.copytree(headers, build / "headers", dirs_exist_ok=True)
    java_home = Path(shutil.which("javac") or "").resolve().parents[1]
    run_tool(
        *["env", f"CC={COMPILER}", "LDLIBS=-static-libgcc"],
        f"ULLAGE_STATIC_LIBRARY={built()['libullage.a']}",
        *[_ROOT / "bindings/java/build-native", build, java_home],
    )
    return build / "classes"


@cache
def _environment() -> dict[str, str]:
    """Starts a Windows that this process has to itself."""
    _require("wine", "Debian has it in wine and wine64")
    prefix = Path(tempfile.mkdtemp(prefix="ullage-wine-"))
    variables = {
        "WINEPREFIX": str(prefix),
        "WINEDEBUG": "-all",
        # Wine would fetch the first two, and the third writes to the user's menus.
        "WINEDLLOVERRIDES": "mscoree=;mshtml=;winemenubuilder.exe=",
    }

    def run(*command: str, check: bool = True) -> None:
        # What these leave running would hold a pipe open.
        quiet, environment = subprocess.DEVNULL, os.environ | variables
        subprocess.run(
            command, env=environment, stdout=quiet, stderr=quiet, timeout=600, check=check
        )

    atexit.register(shutil.rmtree, prefix, ignore_errors=True)
    atexit.register(run, "wineserver", "--kill", check=False)
    run("wineserver", f"--persistent={_LINGER_SECONDS}")
    run("wine", "wineboot", "--init")
    library = prefix / "drive_c/windows/system32/bcryptprimitives.dll"
    if not library.exists():
        source = Path(__file__).with_name("bcryptprimitives.c")
        run_tool(COMPILER, "-shared", source, "-o", library, "-ladvapi32")
    return variables


def _require(program: str, hint: str) -> None:
    if not shutil.which(program):
        raise HarnessError(f"{program} is not on the path; {hint}")


if __name__ == "__main__":
    packages()
