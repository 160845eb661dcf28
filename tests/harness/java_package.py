"""The jar of bindings/java, and the programs of tests/bindings/java that run on it alone."""

import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path

from .cache import locked
from .processes import run_tool

_ROOT = Path(__file__).resolve().parents[2]
_SOURCES = _ROOT / "bindings/java"
_QUICK_START = ("-XX:TieredStopAtLevel=1", "-Xshare:auto", "-XX:+UseSerialGC")

# The checker warns on standard output, so a test that compares that output fails on a warning.
CHECKED_JAVA = ("java", "-Xcheck:jni", *_QUICK_START)
JAVAC = (
    *["javac", *[f"-J{option}" for option in _QUICK_START]],
    *["--release", "11", "-encoding", "UTF-8", "-Xlint:all,-options", "-Werror"],
)


def build_directory(static_library: Path) -> Path:
    """One for each of cargo's profiles."""
    return _ROOT / "target/java" / static_library.parent.name


def jar(static_library: Path, offline: bool = True) -> Path:
    """Packs this `libullage.a`, unless the jar is newer than all that goes into it."""
    build = build_directory(static_library)
    inputs = [static_library, _SOURCES / "pom.xml", _SOURCES / "build-native"]
    with locked(build / "lock"):
        packed = next(build.glob("ullage-*.jar"), None)
        if not packed or _is_stale(packed, [*inputs, *(_SOURCES / "src/main").rglob("*")]):
            for old in build.glob("ullage-*.jar"):
                old.unlink()
            run_tool(
                *["env", f"ULLAGE_STATIC_LIBRARY={static_library}"],
                *["mvn", "-B", "-q", *["--offline"] * offline, "-f", str(_SOURCES / "pom.xml")],
                *[f"-Dullage.build.directory={build}", "-Dmaven.test.skip", "package"],
            )
        return next(build.glob("ullage-*.jar"))


def extract_library(packed: Path, into: Path) -> Path:
    with zipfile.ZipFile(packed) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".so"))
        return Path(archive.extract(name, into))


def program(static_library: Path, name: str, *options: str) -> list[str]:
    """The command that runs a class of tests/bindings/java, with more options for the JVM."""
    return [*CHECKED_JAVA, *options, "-cp", program_path(static_library), name]


def program_path(static_library: Path) -> str:
    """The jar, and the classes of tests/bindings/java."""
    packed = jar(static_library)
    classes = packed.with_name("programs")
    sources = sorted((_ROOT / "tests/bindings/java").glob("*.java"))
    with locked(packed.with_name("lock")):
        if _is_stale(classes / "Runner.class", [packed, *sources]):
            shutil.rmtree(classes, ignore_errors=True)
            # Of two releases the later counts. These programs run on Java 8 too.
            run_tool(*JAVAC, "--release", "8", "-cp", packed, "-d", classes, *sources)
    return f"{packed}:{classes}"


def _is_stale(output: Path, inputs: Iterable[Path]) -> bool:
    return not output.exists() or any(it.stat().st_mtime > output.stat().st_mtime for it in inputs)
