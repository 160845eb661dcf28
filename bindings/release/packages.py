"""Compiles for a platform, and packs what comes of that."""

import os
import shutil
import sys
import tarfile
from collections.abc import Mapping
from pathlib import Path

from platforms import MACOS, Platform
from tools import ROOT, VERSION, ZIG, run, rust_path

# Apart from other builds, whose files have the same names and need a newer glibc.
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "cross"


def compile_for(platform: Platform, profile: str) -> Path:
    """Returns the folder with the libraries and the command."""
    run(
        *[*platform.cargo_build, "--locked", "--lib", "--bins", f"--target-dir={TARGET}"],
        *[f"--profile={profile}", f"--config=profile.{profile}.strip=true"],
        RUSTFLAGS=platform.rust_flags,
        MACOSX_DEPLOYMENT_TARGET=MACOS,
    )
    return TARGET / platform.rust / ("debug" if profile == "dev" else profile)


class Packer:
    def __init__(self, output: Path, scratch: Path, licenses: Path) -> None:
        """Each package gets the files in `licenses`."""
        self._output = output
        self._scratch = scratch
        self._licenses = licenses

    def command(self, platform: Platform, built: Path) -> None:
        tree = self._new_tree(f"ullage-cli-{VERSION}-{platform.name}")
        shutil.copy(built / platform.command, tree)
        self._archive(platform, tree)

    def c_library(self, platform: Platform, built: Path) -> None:
        tree = self._new_tree(f"ullage-c-{VERSION}-{platform.name}")
        # Unlike the system's binutils, those that come with Rust know every processor.
        llvm = rust_path("target-libdir").with_name("bin")
        run(
            *["make", "-C", "bindings/c", "install", "DESTDIR=", f"PREFIX={tree}"],
            *[f"ULLAGE_BUILT={built}", f"CARGO_BUILD_TARGET={platform.rust}"],
            *[f"LD='{llvm}/rust-lld' -flavor gnu", f"OBJCOPY='{llvm}/rust-objcopy'"],
            *[f"AR='{ZIG}/zig' ar", "ULLAGE_PROFILE=release"],
            LD_LIBRARY_PATH=rust_path("sysroot") / "lib",
        )
        self._archive(platform, tree)

    def wheel(self, platform: Platform, built: Path) -> None:
        self._hatch(
            "wheel", ULLAGE_LIBRARY=built / platform.library, ULLAGE_LICENSES=self._licenses
        )

    def source_archive(self) -> None:
        self._hatch("sdist")

    def jar(self, builds: Mapping[Platform, Path]) -> None:
        build = self._scratch / "java"
        maven = ["mvn", "-B", "-q", "-f", "bindings/java", f"-Dullage.build.directory={build}"]
        maven += ["-Dexec.skip", "-Dmaven.test.skip"]
        if os.environ.get("CARGO_NET_OFFLINE") == "true":
            maven.append("--offline")
        run(*maven, "compile")
        for platform, built in builds.items():
            run(
                *[ROOT / "bindings/java/build-native", build, _java_home()],
                ULLAGE_PLATFORM=platform.name,
                ULLAGE_STATIC_LIBRARY=built / "libullage.a",
                CC=platform.compiler,
                LDLIBS=platform.unwinder,
            )
        shutil.copytree(self._licenses, build / "classes/META-INF", dirs_exist_ok=True)
        run(*maven, "package")
        shutil.copy(build / f"ullage-{VERSION}.jar", self._output)

    def _hatch(self, kind: str, **variables: Path) -> None:
        build = sys.executable, "-m", "hatchling", "build", "-t", kind, "-d", self._output
        run(*build, directory=ROOT / "bindings/python", **variables)

    def _new_tree(self, name: str) -> Path:
        return Path(shutil.copytree(self._licenses, self._scratch / name))

    def _archive(self, platform: Platform, tree: Path) -> None:
        if platform.system == "windows":
            shutil.make_archive(str(self._output / tree.name), "zip", tree.parent, tree.name)
            return
        with tarfile.open(self._output / f"{tree.name}.tar.gz", "w:gz", compresslevel=6) as archive:
            archive.add(tree, tree.name, filter=_without_owner)


def _without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def _java_home() -> Path:
    """The one that Maven uses."""
    given = os.environ.get("JAVA_HOME")
    return Path(given) if given else Path(shutil.which("javac") or "javac").resolve().parents[1]
