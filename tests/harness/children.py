"""Child processes that end with the test or benchmark that started them."""

import json
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from .processes import HarnessError
from .waiting import wait_until

T = TypeVar("T")


class Child:
    """A process whose output goes to files, so that it never blocks on a full pipe."""

    def __init__(
        self, command: Sequence[object], files: Path, environment: Mapping[str, str] | None = None
    ) -> None:
        self.name = files.name
        self.stdout_path = files.with_name(f"{self.name}.out")
        self.stderr_path = files.with_name(f"{self.name}.err")
        self._lines: list[dict[str, Any]] = []
        self._parsed_bytes = 0
        with self.stdout_path.open("wb") as stdout, self.stderr_path.open("wb") as stderr:
            self.process = subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                env={**os.environ, **(environment or {})},
            )

    @property
    def stdout(self) -> str:
        return self.stdout_path.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_path.read_text(errors="replace")

    def json_lines(self) -> list[dict[str, Any]]:
        """The complete lines of output so far. Each is parsed once, so polling is cheap."""
        with self.stdout_path.open("rb") as file:
            file.seek(self._parsed_bytes)
            complete, newline, _ = file.read().rpartition(b"\n")
        self._lines += map(json.loads, complete.splitlines())
        self._parsed_bytes += len(complete) + len(newline)
        return list(self._lines)

    def write(self, text: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(text.encode())
        self.process.stdin.flush()

    def close_input(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def wait_until(self, condition: Callable[[], T | None], what: str, timeout: float = 120) -> T:
        """Like the plain `wait_until`, but fails at once if this process exits first."""

        def check() -> T | None:
            status = self.process.poll()
            value = condition()
            if not value and status is not None:
                raise HarnessError(f"{self.name} exited with {status} before {what}: {self.stderr}")
            return value

        return wait_until(check, f"{what} ({self.name})", timeout)

    def wait(self, timeout: float = 120) -> int:
        return self.process.wait(timeout)

    def stop(self, number: signal.Signals = signal.SIGTERM, timeout: float = 90) -> int:
        """Signals the process, and returns its exit status."""
        self.process.send_signal(number)
        return self.wait(timeout)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)
        self.close_input()


class Children:
    """Starts processes, and kills those that still run when its `with` block ends."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.started: list[Child] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for child in self.started:
            child.kill()

    def start(self, *command: object, environment: Mapping[str, str] | None = None) -> Child:
        files = self.new_files(Path(str(command[0])).name)
        return self.adopt(Child(command, files, environment))

    def new_files(self, program: str) -> Path:
        return self.directory / f"{len(self.started) + 1}-{program}"

    def adopt(self, child: Child) -> Child:
        self.started.append(child)
        return child
