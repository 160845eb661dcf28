"""Fetches the peers from their registries, and builds the programs that are measured."""

import hashlib
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from parts.bench import FAILURES, ROOT

from harness import java_package
from harness.cache import cached, class_path, dependencies
from harness.processes import run_tool

JAVA_VERSION = "5.5.0"
PYPI_VERSION = "0.4.4"
RELEASE = ROOT / "target" / "release"
_SOURCES = Path(__file__).with_name("programs")
_CC = ("cc", "-O2", "-g", "-pthread", "-Wall", "-Wextra", "-Werror")


class Programs:
    """Each is built when it is first asked for, so that one that fails leaves the others."""

    def __init__(self, library: Path) -> None:
        self.library = library.resolve()
        self._output = ROOT / "target" / "speed"
        self._output.mkdir(parents=True, exist_ok=True)

    def prepare(self, broker_version: str | None) -> None:
        """Does all that needs the network."""
        class_path(broker_version or JAVA_VERSION)
        for program in "official_class_path", "go", "pypi", "our_class_path":
            try:
                getattr(self, program)
            except FAILURES as failure:
                print(f"Cannot prepare {program}: {failure}", file=sys.stderr)

    @cached_property
    def c(self) -> Path:
        linking = [f"-L{self.library}", f"-Wl,-rpath,{self.library}", "-lullage"]
        return self._compile("client", f"-I{ROOT / 'include'}", *linking)

    @cached_property
    def replay(self) -> Path:
        return self._compile("replay")

    @cached_property
    def our_class_path(self) -> str:
        return _compile_java(
            "Ours", str(java_package.jar(self.library / "libullage.a", offline=False))
        )

    @cached_property
    def official_class_path(self) -> str:
        return _compile_java("Official", dependencies("client", _SOURCES / "pom.xml", JAVA_VERSION))

    @cached_property
    def go(self) -> Path:
        module = _SOURCES / "go"

        def build(into: Path) -> None:
            run_tool("go", "build", "-C", module, "-buildvcs=false", "-o", into / "client")

        return _cached("go", sorted(module.iterdir()), build) / "client"

    @cached_property
    def pypi(self) -> Path:
        def fetch(into: Path) -> None:
            install = [sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:"]
            run_tool(*install, "--target", into, f"rocketmq=={PYPI_VERSION}")

        return cached(f"pypi-rocketmq-{PYPI_VERSION}", fetch)

    @property
    def python(self) -> list[str]:
        return [sys.executable, str(_SOURCES / "client.py")]

    def _compile(self, name: str, *options: str) -> Path:
        run_tool(*_CC, _SOURCES / f"{name}.c", *options, "-o", self._output / name)
        return self._output / name


def _compile_java(main: str, jars: str) -> str:
    sources = [_SOURCES / "Task.java", _SOURCES / f"{main}.java"]

    def build(into: Path) -> None:
        # `path` would report the manifests of RocketMQ's dependencies.
        options = ["-Xlint:-path", "-proc:none", "-cp", jars]
        run_tool(*java_package.JAVAC, *options, "-d", into, *sources)

    return f"{_cached(main.lower(), sources, build)}:{jars}"


def _cached(name: str, sources: list[Path], build: Callable[[Path], None]) -> Path:
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    return cached(f"speed-{name}-{digest[:16]}", build)
