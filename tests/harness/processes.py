"""Starting processes that end by themselves, and signalling only those."""

import math
import signal
import subprocess
from contextlib import suppress
from os import close, pidfd_open
from pathlib import Path


class HarnessError(Exception):
    """The test equipment failed, or was asked for something it cannot do."""


def run_tool(*command: str | Path) -> None:
    """Runs a command quietly, and shows its output only if it fails."""
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
    if result.returncode:
        raise HarnessError(f"{command[0]} failed:\n{result.stdout}{result.stderr}")


def start_detached(command: list[str], log: Path, lifetime: float) -> tuple[int, int]:
    """Starts a process that outlives its caller, but not `lifetime` seconds.

    Returns its pid and its start time, which together tell it from a later user of that pid.
    """
    guard = ["setsid", "--fork", "timeout", "--signal=KILL", str(math.ceil(lifetime))]
    report = ["sh", "-c", 'cat /proc/$$/stat; exec "$@" >&2', "sh"]
    with (
        log.open("ab") as output,
        subprocess.Popen(
            guard + report + command,
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=output,
            text=True,
        ) as launcher,
    ):
        assert launcher.stdout
        stat = launcher.stdout.readline()
    if not stat:
        raise HarnessError(f"could not start {command[0]}; see {log}")
    return int(stat.split()[0]), _parse_stat(stat)[1]


def process_state(pid: int, start_ticks: int) -> str | None:
    """The kernel's state letter (`T` is frozen), or None if that process is gone."""
    try:
        state, started = _parse_stat(Path(f"/proc/{pid}/stat").read_text())
    except (FileNotFoundError, ProcessLookupError):
        return None
    return state if started == start_ticks else None


def send_signal(pid: int, start_ticks: int, number: signal.Signals) -> None:
    """Signals the process if it is still the one that was started."""
    with suppress(ProcessLookupError):
        handle = pidfd_open(pid)
        try:
            if process_state(pid, start_ticks):
                signal.pidfd_send_signal(handle, number)
        finally:
            close(handle)


def _parse_stat(stat: str) -> tuple[str, int]:
    fields = stat.rpartition(")")[2].split()
    return fields[0], int(fields[19])
