"""The run's own log: what was started, each fault, and samples of what processes use."""

import json
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import TimeoutExpired
from typing import Self

from harness.children import Child
from harness.groups import now_us

FILE = "journal.jsonl"
_SAMPLE_INTERVAL_S = 5


class Journal:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._file = (directory / FILE).open("xb", buffering=0)
        self._watched: list[Child] = []
        self._ending = threading.Event()
        self._sampler = threading.Thread(target=self._sample, name="sampler")

    def __enter__(self) -> Self:
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_sampling()
        self._file.close()

    def log(self, event: str, **line: object) -> None:
        self._file.write(f"{json.dumps({'event': event, 'time_us': now_us(), **line})}\n".encode())

    def name(self, child: Child) -> str:
        """A process is known by the path of its log."""
        return str(child.stdout_path.relative_to(self._directory))

    def close(self, children: Sequence[Child]) -> None:
        """Asks them to end, and logs how they did."""
        for child in children:
            child.close_input()
        for child in children:
            with suppress(TimeoutExpired):
                child.wait()
            child.kill()
            self.log_exit(child)

    def log_exit(self, child: Child) -> None:
        self.log("exit", process=self.name(child), status=child.process.returncode)

    def watch(self, child: Child) -> None:
        self._watched.append(child)

    def stop_sampling(self) -> None:
        self._ending.set()
        self._sampler.join()

    def _sample(self) -> None:
        while not self._ending.wait(_SAMPLE_INTERVAL_S):
            self.log("load", average=os.getloadavg()[0])
            for child in self._watched:
                # A process that has died is reported by its exit status.
                with suppress(OSError, KeyError):
                    self.log("sample", process=self.name(child), **_usage(child.process.pid))


def _usage(pid: int) -> dict[str, int]:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = dict(line.split(":", 1) for line in lines)
    return {
        "memory_kib": int(status["RssAnon"].split()[0]),
        "threads": int(status["Threads"]),
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
    }
