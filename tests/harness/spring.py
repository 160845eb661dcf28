"""The Spring Boot starter, its tests and its example. Run as a module, it fetches what they need."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from . import java_package, jdks
from .java_projects import debug_library, library, maven

_ROOT = Path(__file__).resolve().parents[2]
_STARTER = _ROOT / "bindings/spring-boot"

# Each Boot that the starter is tested on, with the Java for it. None is the machine's own.
BOOTS = {"2.7.18": jdks.OLDEST, "3.5.16": None, "4.2.0": jdks.NEWEST}


def starter(static_library: Path, offline: bool = True) -> dict[Path, Path]:
    """Builds the starter. Its jar comes first, and then ullage's, as `maven` takes them."""
    build = java_package.build_directory(static_library) / "spring-boot"
    shutil.rmtree(build, ignore_errors=True)
    jars = library(static_library)
    options = [f"-Dullage.build.directory={build}", "-Dmaven.compiler.failOnWarning"]
    maven(_STARTER, *options, "package", installed=jars, offline=offline)
    return {next(build.glob("*.jar")): _STARTER / "pom.xml", **jars}


def run_tests(
    jars: dict[Path, Path], boot: str, build: Path, *options: str, offline: bool = True
) -> None:
    """Runs tests/bindings/java/spring on one release of Boot."""
    jdk = BOOTS[boot]
    maven(
        _ROOT / "tests/bindings/java/spring",
        *[f"-Dboot.version={boot}", f"-Dtests.directory={build}"],
        *([f"-Djvm={jdks.java(jdk)}"] if jdk else []),
        *[*options, "test"],
        installed=jars,
        offline=offline,
    )


def example(jars: dict[Path, Path], version: str, into: Path, offline: bool = True) -> Path:
    """Builds `before` or `after` from a copy outside the checkout."""
    project = into / version
    shutil.copytree(_ROOT / "examples/spring-shop" / version, project)
    maven(project, "package", installed=jars, offline=offline)
    return project / "target/shop.jar"


def _fetch() -> None:
    jars = starter(debug_library(), offline=False)
    with TemporaryDirectory() as directory:
        for boot in BOOTS:
            # Maven fetches part of its test runner only once a test runs. This one opens no socket.
            run_tests(jars, boot, Path(directory, boot), "-Dtest=DisabledTest", offline=False)
        for version in ("before", "after"):
            example(jars, version, Path(directory), offline=False)


if __name__ == "__main__":
    _fetch()
