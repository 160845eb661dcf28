"""Builds the native library into the wheel, and tags the wheel with what that library needs.

ULLAGE_PROFILE names cargo's profile. ULLAGE_LIBRARY names a library to pack in place of a build,
and ULLAGE_LICENSES a folder of licences to pack in place of ullage's own.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARIES = ("libullage.so", "libullage.dylib", "ullage.dll")
ELF_MACHINES = {62: "x86_64", 183: "aarch64"}
MACH_O_MACHINES = {0x01000007: "x86_64", 0x0100000C: "arm64"}
PE_MACHINES = {0x8664: "amd64", 0xAA64: "arm64"}
# Where the oldest macOS stands in LC_VERSION_MIN_MACOSX and in LC_BUILD_VERSION.
MACH_O_VERSION_OFFSETS = {0x24: 8, 0x32: 12}
OLDEST_GLIBC_MINOR = 17  # Rust's own floor


class NativeLibrary(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            sys.exit("ullage has no editable install: set PYTHONPATH and ULLAGE_LIBRARY instead")
        # A source archive carries the crate along.
        carried = Path(self.root, "core")
        crate = carried if carried.exists() else Path(self.root).parents[1]
        given = os.environ.get("ULLAGE_LIBRARY")
        library = Path(given).resolve() if given else build(crate)
        name, tag = identify(library.read_bytes())
        build_data["force_include"][str(library)] = f"ullage/{name}"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{tag}"

        licenses = os.environ.get("ULLAGE_LICENSES")
        for file in Path(licenses).resolve().iterdir() if licenses else [crate / "LICENSE"]:
            place = f"ullage-{self.metadata.version}.dist-info/licenses/{file.name}"
            build_data["force_include"][str(file)] = place


def build(crate: Path) -> Path:
    cargo = shutil.which("cargo") or shutil.which("cargo", path=Path.home() / ".cargo/bin")
    if not cargo:
        sys.exit("building ullage needs Rust's cargo and a C compiler; or install a wheel")
    profile = os.environ.get("ULLAGE_PROFILE") or "lean"
    # Asked for the shared library alone, the compiler drops all that no export reaches.
    options = ["--lib", "--crate-type=cdylib", "--no-default-features", "--features=mock"]
    options += ["--locked", f"--profile={profile}"]
    # Rust makes no shared library while it links musl statically.
    options += [
        '--config=target.\'cfg(target_env="musl")\'.rustflags=["-Ctarget-feature=-crt-static"]'
    ]
    report = subprocess.check_output(
        [cargo, "rustc", *options, "--message-format=json-render-diagnostics"], cwd=crate
    )
    files = (name for line in report.splitlines() for name in json.loads(line).get("filenames", ()))
    return next(file for file in map(Path, files) if file.name in LIBRARIES)


def identify(library: bytes) -> tuple[str, str]:
    """The name that the package loads it by, and the wheel's platform tag."""
    try:
        if library.startswith(b"\x7fELF"):
            return "libullage.so", linux_tag(library)
        if library.startswith(b"\xcf\xfa\xed\xfe"):
            return "libullage.dylib", macos_tag(library)
        if library.startswith(b"MZ"):
            return "ullage.dll", windows_tag(library)
    except (KeyError, struct.error):
        pass
    sys.exit("ullage's library must be built for Linux, macOS or Windows, on x86_64 or aarch64")


def number_at(offset: int, library: bytes, layout: str = "<I") -> int:
    return int(struct.unpack_from(layout, library, offset)[0])


def linux_tag(library: bytes) -> str:
    machine = ELF_MACHINES[number_at(18, library, "<H")]
    if minors := [int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)", library)]:
        return f"manylinux_2_{max(OLDEST_GLIBC_MINOR, *minors)}_{machine}"
    if re.search(rb"\0libc\.(so|musl-\w+\.so\.1)\0", library):
        return f"musllinux_1_2_{machine}"
    return f"linux_{machine}"


def macos_tag(library: bytes) -> str:
    machine = MACH_O_MACHINES[number_at(4, library)]
    command = 32
    for _ in range(number_at(16, library)):
        if offset := MACH_O_VERSION_OFFSETS.get(number_at(command, library)):
            _, minor, major = struct.unpack_from("<BBH", library, command + offset)
            # From macOS 11 on, pip knows only tags that end in 0.
            return f"macosx_{major}_{minor if major < 11 else 0}_{machine}"
        command += number_at(command + 4, library)
    sys.exit("ullage's library does not say which macOS it needs")


def windows_tag(library: bytes) -> str:
    return f"win_{PE_MACHINES[number_at(number_at(0x3C, library) + 4, library, '<H')]}"
