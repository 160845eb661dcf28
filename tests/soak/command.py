"""The command line of tests/fault-run."""

import argparse
import os
import random
import signal
import sys
from pathlib import Path

from harness import pop
from harness.cache import VERSIONS
from harness.cluster import Cluster

from . import checker, journal, logs, report
from .clients import Setup
from .run import play
from .schedule import MASTERS, NAME_SERVERS, long_schedule

_ROOT = Path(__file__).resolve().parents[2]
_BUILT = _ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"
# For the start, the last fault and the end.
_SPARE_MINUTES = 20
# The brokers that run the second engine of POP.
_KV_BROKERS = {"both": MASTERS[1:], "default": (), "kv": MASTERS}


def main() -> int:
    """Exits with 1 if the checker has findings."""
    parser = argparse.ArgumentParser(description="The fault run. See docs/faults.md.")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="start a cluster, play a schedule, and check the logs")
    run.add_argument("--rocketmq", choices=VERSIONS, default=VERSIONS[-1])
    run.add_argument("--minutes", type=float, default=30)
    run.add_argument("--seed", type=int, default=random.randrange(10**6))
    run.add_argument("--rate", type=int, default=Setup.rate, help="messages a second")
    run.add_argument(
        "--pop-engine",
        choices=_KV_BROKERS,
        default="both",
        help="on 5.x; `both` is one on each master",
    )
    run.add_argument("--controller", action="store_true", help="on 5.x: slaves take over")
    check = commands.add_parser("check", help="check the logs of an earlier run")
    for command in run, check:
        command.add_argument("directory", type=Path, help="where the logs are kept")
    arguments = parser.parse_args()
    directory = arguments.directory.resolve()

    if arguments.command == "run":
        if arguments.rate < 4 or not 0 < arguments.minutes <= 24 * 60:
            parser.error("--rate must be at least 4, and --minutes above 0 and at most 1440")
        if arguments.controller and arguments.rocketmq.startswith("4."):
            parser.error("--controller needs RocketMQ 5")
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            parser.error(f"{directory} must be a new or empty directory")
        if not (_BUILT / "examples/sender").exists():
            parser.error("run `cargo build --lib --examples` first")
        _run(arguments, directory)
    elif not (directory / journal.FILE).exists():
        parser.error(f"{directory} has no {journal.FILE}, so it holds no run")
    logged = logs.read(directory)
    judgement = checker.judge(logged)
    print(report.render(logged, judgement))
    return int(bool(judgement.findings))


def _run(arguments: argparse.Namespace, directory: Path) -> None:
    # So that the cluster and the clients end with the run.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    lifetime_minutes = arguments.minutes + _SPARE_MINUTES
    has_pop = not arguments.rocketmq.startswith("4.")
    setup = Setup(
        rate=arguments.rate, pop=has_pop, orders=True, lifetime_s=int(lifetime_minutes * 60)
    )
    kv_nodes = [it + role for it in _KV_BROKERS[arguments.pop_engine] for role in ("", "-slave")]
    with Cluster.start(
        directory / "cluster",
        arguments.rocketmq,
        "controller" if arguments.controller else "masters-with-slaves",
        masters=len(MASTERS),
        name_servers=len(NAME_SERVERS),
        lifetime_minutes=lifetime_minutes,
        **(pop.cluster_options(kv_nodes) if has_pop else {}),
    ) as cluster:
        seconds = arguments.minutes * 60
        play(cluster, _BUILT, directory, long_schedule, arguments.seed, setup, seconds)
