"""Runs the `ullage` command against one cluster."""

import json
import os
import pty
import subprocess
import termios
from contextlib import suppress
from pathlib import Path
from typing import Any

from .children import Child, Children

# A busy machine meets none of these. A test that is about a timeout sets its own.
_PATIENT = "-X", "send_timeout_ms=40s", "-X", "request_timeout_ms=30s"
IMPATIENT = "-X", "send_timeout_ms=3s", "-X", "request_timeout_ms=3s"


class CommandLine:
    def __init__(self, program: Path, processes: Children, name_servers: str) -> None:
        self.program = program
        self.name_servers = name_servers
        self._processes = processes

    def arguments(self, *arguments: object) -> list[str]:
        parts = self.program, "-n", self.name_servers, *_PATIENT, *arguments
        return [str(part) for part in parts]

    def run(
        self, *arguments: object, input: bytes = b"", status: int = 0
    ) -> subprocess.CompletedProcess[bytes]:
        """Runs a command to its end, which must have this exit status."""
        command = self.arguments(*arguments)
        result = subprocess.run(command, input=input, capture_output=True, timeout=60, check=False)
        assert result.returncode == status, (result.returncode, result.stderr.decode())
        return result

    def error(self, *arguments: object, input: bytes = b"", status: int = 1) -> str:
        """The last line of a command that must fail."""
        return self.run(*arguments, input=input, status=status).stderr.decode().splitlines()[-1]

    def json(self, *arguments: object, status: int = 0) -> Any:
        """The one object that a command prints with `--json`."""
        (result,) = self.json_lines(*arguments, status=status)
        return result

    def json_lines(self, *arguments: object, status: int = 0) -> list[Any]:
        output = self.run(*arguments, "--json", status=status).stdout
        return [json.loads(line) for line in output.splitlines()]

    def on_terminal(self, *arguments: object, rows: int, columns: int) -> str:
        """All that a command writes to a terminal of this size."""
        screen, terminal = pty.openpty()
        termios.tcsetwinsize(terminal, (rows, columns))
        command, shown = self.arguments(*arguments), b""
        environment = {**os.environ, "TERM": "xterm", "CLICOLOR_FORCE": "1"}
        with subprocess.Popen(command, stdout=terminal, env=environment) as process:
            os.close(terminal)
            with suppress(OSError), open(screen, "rb", buffering=0) as file:
                while chunk := file.read(4096):
                    shown += chunk
        assert process.returncode == 0
        return shown.decode()

    def answering(self, answer: str, *arguments: object) -> tuple[int, str]:
        """The exit status and the output of a command on a terminal where `answer` is typed."""
        screen, terminal = pty.openpty()
        shown = b""
        with subprocess.Popen(
            self.arguments(*arguments), stdin=terminal, stdout=terminal, stderr=terminal
        ) as process:
            os.close(terminal)
            with suppress(OSError), open(screen, "r+b", buffering=0) as file:
                file.write(f"{answer}\n".encode())
                while chunk := file.read(4096):
                    shown += chunk
        return process.returncode, shown.decode()

    def start(self, *arguments: object) -> Child:
        return self._processes.start(*self.arguments(*arguments))

    def read(self, group: str, topic: str, *arguments: object) -> list[dict[str, Any]]:
        """What `consume --json` prints before it has caught up."""
        fixed = ("-X", "from=first", "--json", "--idle-exit", "0.05")
        result = self.run("consume", "-g", group, "-t", topic, *fixed, *arguments)
        return [json.loads(line) for line in result.stdout.decode().splitlines()]
