"""The clients that are compared, each with its defaults and with its best settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from parts.bench import ROOT

from .builds import Programs

Program = Literal["c", "jni", "python", "java", "go", "pypi"]


@dataclass(frozen=True)
class Client:
    name: str
    program: Program
    settings: Mapping[str, object] = field(default_factory=dict, compare=False)
    jvm_options: tuple[str, ...] = ()

    @property
    def is_ours(self) -> bool:
        return self.program in ("c", "jni", "python")

    @property
    def is_jvm(self) -> bool:
        return self.program in ("jni", "java")

    def variant(self, label: str, *jvm_options: str, **settings: object) -> "Client":
        name = f"{self.name}, {label}"
        return replace(self, name=name, settings=settings, jvm_options=jvm_options)

    def launch(self, programs: Programs, home: Path) -> tuple[list[str], dict[str, str]]:
        """The command and its environment. Whatever the client logs goes under `home`."""
        environment = {"HOME": str(home)}
        java = ["java", *self.jvm_options, "-XX:+DisplayVMOutputToStderr", f"-Duser.home={home}"]
        match self.program:
            case "c":
                command = [str(programs.c)]
            case "jni":
                command = [*java, "-cp", programs.our_class_path, "Ours"]
            case "python":
                command = [*programs.python, "ullage"]
                environment["PYTHONPATH"] = str(ROOT / "bindings" / "python")
                environment["ULLAGE_LIBRARY"] = str(programs.library / "libullage.so")
            case "java":
                quiet = "-Drocketmq.log.level=WARN"
                command = [*java, quiet, "-cp", programs.official_class_path, "Official"]
            case "go":
                command = [str(programs.go)]
                environment["ROCKETMQ_GO_LOG_LEVEL"] = "warn"
            case "pypi":
                command = [*programs.python, "rocketmq"]
                environment["PYTHONPATH"] = str(programs.pypi)
        return command, environment


C = Client("ullage from C", "c")
JNI = Client("ullage from Java", "jni")
PYTHON = Client("ullage from Python", "python")
JAVA = Client("Java client", "java")
GO = Client("Go client", "go")
PYPI = Client("PyPI rocketmq", "pypi")

_THROUGHPUT_GC = "-XX:+UseParallelGC"
_TUNED_JAVA = (_THROUGHPUT_GC, "-Drocketmq.serialize.type=ROCKETMQ")
_BATCH_BYTES = 128 << 10

C_32 = C.variant("batches of 32", batch_size=32)
JNI_TUNED = JNI.variant("tuned", _THROUGHPUT_GC, batch_size=32, concurrency=2)
JAVA_TUNED = JAVA.variant("tuned", *_TUNED_JAVA, batch_size=32, threads=2)
GO_TUNED = GO.variant("tuned", batch_size=32)
PYPI_TUNED = PYPI.variant("tuned", batch_size=32, threads=1)
PYPI_PULL = PYPI.variant("pull iterator", pull="true")

C_BATCHING = C.variant("batching", send_linger_ms=10)
JNI_BATCHING = JNI.variant("batching", _THROUGHPUT_GC, send_linger_ms=10)
JAVA_BINARY = JAVA.variant("tuned", *_TUNED_JAVA)
JAVA_BATCHING = JAVA.variant("batching", *_TUNED_JAVA, batch_bytes=_BATCH_BYTES, window=16_384)
