"""The clients that are compared, and how each is launched."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from . import ROOT
from .builds import SOURCES, Programs, compile_c

Program = Literal["c", "sampled", "jni", "python", "java", "go", "pypi", "bare"]


@dataclass(frozen=True)
class Client:
    name: str
    program: Program
    settings: Mapping[str, object] = field(default_factory=dict, compare=False)
    jvm_options: tuple[str, ...] = ()
    # For ullage from C: an earlier commit whose library it runs on.
    commit: str | None = None

    @property
    def is_ours(self) -> bool:
        return self.program in ("c", "sampled", "jni", "python")

    @property
    def is_jvm(self) -> bool:
        return self.program in ("jni", "java")

    @property
    def is_popping(self) -> bool:
        return self.settings.get("model") == "pop"

    def variant(self, label: str, *jvm_options: str, **settings: object) -> "Client":
        name = f"{self.name}, {label}"
        return replace(self, name=name, settings=settings, jvm_options=jvm_options)

    def at(self, commit: str) -> "Client":
        return replace(self, name=f"{self.name}, at {commit}", commit=commit)

    def launch(self, programs: Programs, home: Path) -> tuple[list[str], dict[str, str]]:
        """The command and its environment. Whatever the client logs goes under `home`."""
        environment = {"HOME": str(home)}
        java = ["java", *self.jvm_options, "-XX:+DisplayVMOutputToStderr", f"-Duser.home={home}"]
        match self.program:
            case "c":
                command = [str(programs.c(self.commit))]
            case "sampled":
                command = [str(programs.sampled_c())]
            case "jni":
                command = [*java, "-cp", programs.our_class_path, "Ours"]
            case "python":
                command = [sys.executable, str(SOURCES / "client.py"), "ullage"]
                environment["PYTHONPATH"] = str(ROOT / "bindings" / "python")
                environment["ULLAGE_LIBRARY"] = str(programs.library / "libullage.so")
            case "java":
                quiet = "-Drocketmq.log.level=WARN"
                command = [*java, quiet, "-cp", programs.official_class_path, "Official"]
            case "go":
                command = [str(programs.go)]
                environment["ROCKETMQ_GO_LOG_LEVEL"] = "warn"
            case "pypi":
                command = [sys.executable, str(SOURCES / "client.py"), "rocketmq"]
                environment["PYTHONPATH"] = str(programs.pypi)
            case "bare":
                command = [str(compile_c("bare", "bare"))]
        return command, environment


C = Client("ullage from C", "c")
SAMPLED = Client("ullage from C", "sampled")
JNI = Client("ullage from Java", "jni")
PYTHON = Client("ullage from Python", "python")
JAVA = Client("Java client", "java")
GO = Client("Go client", "go")
PYPI = Client("PyPI rocketmq", "pypi")
BARE = Client("Bare loop", "bare")

# JVM options for the variants that the parts tune.
THROUGHPUT_GC = "-XX:+UseParallelGC"
TUNED_JAVA = (THROUGHPUT_GC, "-Drocketmq.serialize.type=ROCKETMQ")
