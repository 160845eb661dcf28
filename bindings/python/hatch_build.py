"""Builds the native library into the wheel, and tags the wheel with what that library needs.

ULLAGE_PROFILE names cargo's profile. ULLAGE_LIBRARY names a library to pack in place of a build.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ELF_MACHINES = {62: "x86_64", 183: "aarch64"}
OLDEST_GLIBC_MINOR = 17  # Rust's own floor


class NativeLibrary(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            sys.exit("ullage has no editable install: set PYTHONPATH and ULLAGE_LIBRARY instead")
        given = os.environ.get("ULLAGE_LIBRARY")
        library = Path(given).resolve() if given else build(Path(self.root).parents[1])
        build_data["force_include"][str(library)] = "ullage/libullage.so"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag(library.read_bytes())}"


def build(crate: Path) -> Path:
    if sys.platform != "linux":
        sys.exit("ullage's Python package runs on Linux only")
    cargo = shutil.which("cargo") or shutil.which("cargo", path=Path.home() / ".cargo/bin")
    if not cargo:
        sys.exit("building ullage needs Rust's cargo and a C compiler; or install a wheel")
    profile = os.environ.get("ULLAGE_PROFILE") or "lean"
    # Asked for the shared library alone, the compiler drops all that no export reaches.
    options = ["--lib", "--crate-type=cdylib", "--no-default-features", "--features=mock"]
    options += ["--locked", f"--profile={profile}"]
    report = subprocess.check_output(
        [cargo, "rustc", *options, "--message-format=json-render-diagnostics"], cwd=crate
    )
    files = (name for line in report.splitlines() for name in json.loads(line).get("filenames", ()))
    return next(Path(name) for name in files if name.endswith("/libullage.so"))


def platform_tag(library: bytes) -> str:
    machine = ELF_MACHINES.get(int.from_bytes(library[18:20], "little"))
    if not library.startswith(b"\x7fELF") or not machine:
        sys.exit("ullage's native library must be built for Linux on x86_64 or aarch64")
    minors = [int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)", library)]
    if not minors:
        return f"linux_{machine}"
    return f"manylinux_2_{max(OLDEST_GLIBC_MINOR, *minors)}_{machine}"
