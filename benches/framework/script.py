"""A benchmark from its command line to its exit status."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harness.cache import VERSIONS, class_path
from harness.cluster import Cluster

from . import ROOT
from .bench import Bench
from .builds import TARGET, build_drivers
from .tables import FAILURES, Table

# tests/run sets it too, in the network namespace that it makes.
_ISOLATED = "ULLAGE_TESTS_ISOLATED"


class Script(argparse.ArgumentParser):
    """Has the options that all benchmarks share. Its parts find any others in `Bench.options`."""

    def __init__(
        self,
        description: str | None,
        parts: Mapping[str, Callable[[Bench], Table]],
        versions: Sequence[str] = VERSIONS[-1:],
        *,
        page: str = "measurements.md",
        profile: str = "release",
        after_writing: Callable[[Path, str], None] | None = None,
    ) -> None:
        super().__init__(description=description)
        self._parts, self._versions, self._profile = parts, versions, profile
        self._page, self._after_writing = ROOT / "docs" / page, after_writing
        self.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
        where = self.add_mutually_exclusive_group()
        where.add_argument("--rocketmq", choices=VERSIONS, help=f"by default {', '.join(versions)}")
        where.add_argument("--cluster-dir", help="use this running two-master cluster")
        self.add_argument("--write", action="store_true", help=f"put the tables in docs/{page}")
        self.add_argument("--logs", type=Path, help="keep the processes' output in this directory")
        self.add_argument("--prepare", action="store_true", help="only fetch and build")
        self.add_argument(
            "--library",
            type=_build_directory,
            metavar="DIRECTORY",
            help="build no Rust, and use what cargo has built there, as in target/release",
        )

    def run(self, build: Callable[[], None] | None = None, **cluster_options: Any) -> None:
        """Exits with 1 if a part fails or misses a target. By default it builds the drivers."""
        options = self.parse_args()
        if unknown := set(options.parts) - set(self._parts):
            self.error(f"{min(unknown)} is none of {', '.join(self._parts)}")
        running = Cluster(options.cluster_dir) if options.cluster_dir else None
        chosen = running.version if running else options.rocketmq
        versions = [chosen] if chosen else self._versions
        if _ISOLATED not in os.environ:
            for version in versions:
                class_path(version)
            if build:
                build()
            elif not options.library:
                build_drivers(self._profile)
            if not options.prepare and not running:
                _restart_on_loopback()
        if options.prepare:
            return
        tables: list[Table | None] = []
        for version in versions:
            with ExitStack() as stack:
                scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                cluster = running or stack.enter_context(
                    Cluster.start(scratch / "cluster", version, **cluster_options)
                )
                built = options.library or TARGET / self._profile
                bench = Bench(cluster, options.logs or scratch, built, options)
                stack.enter_context(bench.tasks.children)
                tables += [self._run_part(name, bench) for name in options.parts or self._parts]
        missed, failed = sum(table.missed for table in tables if table), tables.count(None)
        sys.exit(f"Targets missed: {missed}; parts failed: {failed}" if missed or failed else 0)

    def _run_part(self, name: str, bench: Bench) -> Table | None:
        began, version = time.monotonic(), bench.cluster.version
        try:
            table = self._parts[name](bench)
        except FAILURES:
            traceback.print_exc()
            return None
        seconds = time.monotonic() - began
        print(
            f"\n## {name} ({seconds:.0f} s)\n\n{table.report(version, bench.built)}\n", flush=True
        )
        if bench.options.write:
            table.write(self._page, name, version, bench.built)
            if self._after_writing:
                self._after_writing(self._page, version)
        return table


def _build_directory(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is no directory")
    return Path(text).resolve()


def _restart_on_loopback() -> None:
    """RocketMQ 4.9 listens on every interface, and two of the peers cannot be given an address."""
    loopback_up = ["sh", "-c", 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"', "sh"]
    for as_root in [], ["--map-root-user"]:
        prefix = ["unshare", "--net", *as_root, *loopback_up]
        if not subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode:
            environment = {**os.environ, _ISOLATED: "1", "GOPROXY": "off"}
            os.execvpe("unshare", [*prefix, sys.executable, *sys.argv], environment)
    print("No network namespace is allowed here; going on without one.", file=sys.stderr)
