"""Types the tutorial's commands into one shell, and expects the output that it shows."""

import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from harness import readme
from harness.cache import free_port
from harness.cluster import Cluster

# These change nothing, so a reader runs them again until the group has got that far.
LOOKS = "sort ", "tail ", "ullage top ", "ullage lag ", "ullage find "


def shows(output, expected):
    """Whether the expected lines come in this order. An ellipsis is any text; columns may shift."""
    lines = iter(" ".join(line.split()) for line in output.splitlines())
    wanted = [" ".join(line.split()) for line in expected.splitlines() if line != "…"]
    patterns = [".*".join(map(re.escape, line.split("…"))) for line in wanted]
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)


class Terminal:
    def __init__(self, shell, folder):
        self.shell, self.folder = shell, folder
        self.typed = 0

    def type(self, commands):
        """Returns where their output begins. One that fails ends the shell."""
        begin = len(self.shell.stdout)
        self.typed += 1
        prompt = f"--- {self.typed} ---"
        # `set -e` alone overlooks a failure before `&&`.
        lines = "".join(f"{line}\n(exit $?)\n" for line in commands.splitlines())
        self.shell.write(f"{lines}echo '{prompt}'\n")
        self.shell.wait_until(lambda: prompt in self.shell.stdout, commands, timeout=300)
        return begin

    def step(self, commands, expected):
        def has_shown(begin):
            return shows(self.shell.stdout[begin:], expected)

        if commands.startswith(LOOKS):
            look = f"{commands.strip()} || true"
            self.shell.wait_until(lambda: has_shown(self.type(look)), expected)
        else:
            begin = self.type(commands)
            self.shell.wait_until(lambda: has_shown(begin), expected)

    def follow(self, blocks):
        for (language, text), (next_language, next_text) in zip(
            blocks, [*blocks[1:], ("", "")], strict=True
        ):
            if language == "python":
                (self.folder / "billing.py").write_text(text)
            elif language == "sh":
                self.step(text, next_text if next_language == "text" else "")


@pytest.fixture
def blocks(built):
    """All but the first, which installs: the packages' own tests do that."""
    port = str(free_port())
    _, *rest = readme.blocks(built.root / "docs/tutorial.md")
    return [(language, text.replace("9876", port)) for language, text in rest]


@pytest.fixture
def terminal(built, processes, tmp_path):
    (tmp_path / "tests").symlink_to(built.root / "tests")
    path = built.directory, Path(sys.executable).parent, os.environ["PATH"]
    variables = {
        "PATH": os.pathsep.join(map(str, path)),
        "PYTHONPATH": str(built.root / "bindings/python"),
        "ULLAGE_LIBRARY": str(built.shared_library),
        # For a busy machine.
        "ULLAGE_REQUEST_TIMEOUT_MS": "30s",
        "ULLAGE_SEND_TIMEOUT_MS": "40s",
    }
    shell = processes.start("setsid", "bash", "-e", "-o", "pipefail", environment=variables)
    folder = tmp_path / "target/tutorial"
    shell.write(f"exec 2>&1; cd '{tmp_path}'\n")
    yield Terminal(shell, folder)
    print(shell.stdout[-4000:])
    with suppress(ProcessLookupError):
        os.killpg(shell.process.pid, signal.SIGKILL)
    if (folder / "cluster/cluster.json").exists():
        Cluster(folder / "cluster").down()


def test_the_steps_on_the_mock(terminal, blocks):
    real = next(n for n, (_, text) in enumerate(blocks) if "tests/cluster start" in text)
    terminal.follow(blocks[:real])
    assert "order-2 990" in terminal.shell.stdout


@pytest.mark.release
def test_every_step(terminal, blocks):
    terminal.follow(blocks)
    assert "order-6001 2500" in terminal.shell.stdout


def test_output_is_compared_line_by_line():
    assert shows("a  1\nother\nb 2 s\n", "a 1\n…\nb … s\n")
    assert not shows("6001\n6000\n", "6000\n6000\n")
    assert not shows("lag 05\n", "lag 0\n")
    assert not shows("b\na\n", "a\nb\n")
