"""Maven projects that depend on the jar, as users' do. Run as a module, it fetches what they need.

They get a local repository of their own, so that no debug build ends up in the user's.
"""

import os
import shutil
from pathlib import Path

from . import java_package, jdks
from .cache import CACHE, cached, locked
from .processes import run_tool

_ROOT = Path(__file__).resolve().parents[2]
_REPOSITORY = CACHE / "maven-repository"
_LIGHT_JVM = "MAVEN_OPTS=-XX:TieredStopAtLevel=1 -Xshare:auto -XX:+UseSerialGC"


def maven(project: Path, *arguments: str, installed: dict[Path, Path], offline: bool) -> None:
    """Runs Maven on a project, with each jar of `installed` in the repository under its pom."""
    with locked(_REPOSITORY / "lock"):
        for jar, pom in installed.items():
            artifact, version = jar.stem.rsplit("-", 1)
            directory = _REPOSITORY / "org/ullage" / artifact / version
            directory.mkdir(parents=True, exist_ok=True)
            shutil.copy(jar, directory)
            shutil.copy(pom, directory / f"{jar.stem}.pom")
        run_tool(
            *["env", _LIGHT_JVM, "mvn", "-B", "-q", *["--offline"] * offline, "-f", str(project)],
            *[f"-Dmaven.repo.local={_REPOSITORY}", *arguments],
        )


def library(static_library: Path) -> dict[Path, Path]:
    """The jar, as `maven` takes it."""
    return {java_package.jar(static_library): _ROOT / "bindings/java/pom.xml"}


def shaded(static_library: Path, offline: bool = True) -> Path:
    """One jar with Guest and with ullage, which is moved to `shop.third_party.mq`."""
    build = java_package.build_directory(static_library) / "shaded"
    shutil.rmtree(build, ignore_errors=True)
    maven(
        _ROOT / "tests/bindings/java/shaded",
        *[f"-Dullage.build.directory={build}", "package"],
        installed=library(static_library),
        offline=offline,
    )
    return build / "shaded.jar"


def logging_jars() -> list[str]:
    """SLF4J's API, and then a provider. All run on Java 8."""
    artifacts = [
        ("org.slf4j", "slf4j-api", "1.7.36"),
        ("ch.qos.logback", "logback-core", "1.2.13"),
        ("ch.qos.logback", "logback-classic", "1.2.13"),
    ]

    def fetch(into: Path) -> None:
        for artifact in artifacts:
            options = [f"-Dartifact={':'.join(artifact)}", f"-DoutputDirectory={into}"]
            run_tool("mvn", "-B", "-q", *options, "dependency:copy")

    directory = cached("logback-1.2.13", fetch)
    return [str(directory / f"{name}-{version}.jar") for _, name, version in artifacts]


def debug_library() -> Path:
    return _ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/libullage.a"


if __name__ == "__main__":
    for release in jdks.VERSIONS:
        jdks.java(release)
    logging_jars()
    shaded(debug_library(), offline=False)
