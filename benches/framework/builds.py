"""Builds ullage and the programs that are measured, and fetches the peers."""

import hashlib
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path

from harness import java_package
from harness.cache import cached, dependencies
from harness.processes import run_tool

from . import ROOT
from .tables import FAILURES

JAVA_VERSION = "5.5.0"
PYPI_VERSION = "0.4.4"
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
SOURCES = ROOT / "benches" / "programs"
_CC = ("cc", "-O2", "-g", "-pthread", "-Wall", "-Wextra", "-Werror")
# The Java and Python bindings need the mock, and one set of features saves building twice.
_RELEASE = ("--release", "--no-default-features", "--features=mock")
_FETCHED = ("official_class_path", "go", "pypi", "our_class_path")


def build_drivers(profile: str) -> None:
    options = _RELEASE if profile == "release" else ["--bins"]
    _cargo(*options, "--example=member", "--example=sender")


def commit(revision: str) -> str:
    """The short hash of whatever git takes for a commit, such as a tag or `HEAD~3`."""
    command = ["git", "rev-parse", "--verify", "--quiet", "--short", f"{revision}^{{commit}}"]
    if found := subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=False).stdout:
        return found.decode().strip()
    raise ValueError(f"{revision} is no commit")


class Programs:
    """Each is built when it is first asked for, so that one that fails leaves the others."""

    def __init__(self, library: Path | None) -> None:
        """`library` has a build to use in place of the working tree's."""
        self._is_built = library is not None
        self.library = (library or TARGET / "release").resolve()

    def prepare(self, earlier: str | None, programs: Sequence[str] = _FETCHED) -> None:
        """Does all that needs the network. `earlier` is a commit whose library is wanted too."""
        if not self._is_built:
            _cargo(*_RELEASE, "--lib")
        if earlier:
            _build_commit(earlier)
        for program in programs:
            try:
                getattr(self, program)
            except FAILURES as failure:
                print(f"Cannot prepare {program}: {failure}", file=sys.stderr)

    def c(self, earlier: str | None) -> Path:
        """The same client on today's header and library, or on those of an earlier commit."""
        return self._link_client(f"client-{earlier or 'today'}", earlier)

    def sampled_c(self) -> Path:
        """The same, with the sampler of the consumer's lock."""
        return self._link_client("client-sampled", None, str(SOURCES / "lock_sampler.c"), "-ldl")

    def _link_client(self, name: str, earlier: str | None, *more: str) -> Path:
        tree = _tree(earlier) if earlier else ROOT
        library = tree / "target" / "release" if earlier else self.library
        # With the older kind of rpath, LD_LIBRARY_PATH cannot give both clients one library.
        linking = f"-L{library}", f"-Wl,--disable-new-dtags,-rpath,{library}", "-lullage"
        return compile_c("client", name, f"-I{tree}/include", *more, *linking)

    @cached_property
    def our_class_path(self) -> str:
        # The jar is kept by its directory's name, which two builds may share.
        digest = hashlib.sha256(bytes(self.library)).hexdigest()
        alias = TARGET / "speed" / f"library-{digest[:8]}"
        alias.parent.mkdir(parents=True, exist_ok=True)
        if not alias.is_symlink():
            alias.symlink_to(self.library)
        return _compile_java("Ours", str(java_package.jar(alias / "libullage.a", offline=False)))

    @cached_property
    def official_class_path(self) -> str:
        return _compile_java("Official", dependencies("client", SOURCES / "pom.xml", JAVA_VERSION))

    @cached_property
    def go(self) -> Path:
        module = SOURCES / "go"

        def build(into: Path) -> None:
            run_tool("go", "build", "-C", module, "-buildvcs=false", "-o", into / "client")

        return _cached("go", sorted(module.iterdir()), build) / "client"

    @cached_property
    def pypi(self) -> Path:
        def fetch(into: Path) -> None:
            install = [sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:"]
            run_tool(*install, "--target", into, f"rocketmq=={PYPI_VERSION}")

        return cached(f"pypi-rocketmq-{PYPI_VERSION}", fetch)


def _cargo(*arguments: str | Path, tree: Path = ROOT) -> None:
    subprocess.run(["cargo", "build", "--quiet", *arguments], cwd=tree, check=True)


def _tree(commit: str) -> Path:
    return TARGET / "against" / commit


def _build_commit(commit: str) -> None:
    """Git dates the files by their commit, so unpacking them again gives cargo nothing to do."""
    tree = _tree(commit)
    tree.mkdir(parents=True, exist_ok=True)
    run_tool("git", "-C", ROOT, "archive", "--output", tree / "source.tar", commit)
    run_tool("tar", "--extract", "--directory", tree, "--file", tree / "source.tar")
    # In today's build directory it would overwrite today's library.
    _cargo(*_RELEASE, "--lib", "--locked", "--target-dir", tree / "target", tree=tree)


@cache
def compile_c(source: str, name: str, *options: str) -> Path:
    program = TARGET / "speed" / name
    program.parent.mkdir(parents=True, exist_ok=True)
    run_tool(*_CC, SOURCES / f"{source}.c", *options, "-o", program)
    return program


def _compile_java(main: str, jars: str) -> str:
    sources = [SOURCES / "Task.java", SOURCES / f"{main}.java"]

    def build(into: Path) -> None:
        # `path` would report the manifests of RocketMQ's dependencies.
        options = ["-Xlint:-path", "-proc:none", "-cp", jars]
        run_tool(*java_package.JAVAC, *options, "-d", into, *sources)

    return f"{_cached(main.lower(), sources, build)}:{jars}"


def _cached(name: str, sources: list[Path], build: Callable[[Path], None]) -> Path:
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    return cached(f"speed-{name}-{digest[:16]}", build)
