#!/usr/bin/env python3
"""Puts one of two masters out of service under our producer and Java's, and prints how each fared.

All producers send at once, synchronously, 200 messages a second on four threads.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from harness.cache import VERSIONS
from harness.children import Children
from harness.cluster import Cluster
from harness.faults import FAULTS, harm, heal
from harness.peers import JavaPeers
from harness.sender import start_sender

RATE = 200
THREADS = 4
WARM_UP_S = 5
RECOVERY_S = 15
VICTIM = "broker-a"
# A broker has its share again once it takes 40% of this many sends in a row.
SHARE_WINDOW = 100

Send = dict[str, Any]


def now_us() -> int:
    return time.time_ns() // 1000


def share_back(sends: list[Send], healed_us: int) -> str:
    after = sorted((s for s in sends if s["start_us"] >= healed_us), key=lambda s: s["end_us"])
    for end in range(SHARE_WINDOW, len(after) + 1):
        window = after[end - SHARE_WINDOW : end]
        if sum(send.get("broker") == VICTIM for send in window) >= 0.4 * SHARE_WINDOW:
            return f"{(window[-1]['end_us'] - healed_us) / 1e6:.1f} s"
    return f"not in {RECOVERY_S} s"


def run(cluster: Cluster, directory: Path, fault: str, outage_s: float) -> None:
    topic = f"failover-{fault}"
    cluster.admin.create_topic(topic, 4)
    with Children(directory / fault) as children:
        java = JavaPeers(cluster, children)
        load: dict[str, Any] = {"size": 100, "rate": RATE, "threads": THREADS}
        producers = {
            "ullage": start_sender(children, cluster, topic, "sync", **load),
            "Java, defaults": java.producer(topic, **load),
            "Java, fault avoidance": java.producer(topic, fault_avoidance=True, **load),
        }
        time.sleep(WARM_UP_S)
        harm(cluster, VICTIM, fault)
        harmed_us = now_us()
        time.sleep(outage_s)
        healing_us = now_us()
        heal(cluster, VICTIM, fault)
        healed_us = now_us()
        time.sleep(RECOVERY_S)
        for producer in producers.values():
            producer.close_input()
        for name, producer in producers.items():
            sends = producer.finish()
            during = [s for s in sends if s["end_us"] >= harmed_us and s["start_us"] < healing_us]
            failed = sum(send["result"] == "FAILED" for send in during)
            rate = (len(during) - failed) * 1e6 / (healing_us - harmed_us)
            slowest_ms = max(send["end_us"] - send["start_us"] for send in during) / 1000
            cells = [fault, name, f"{failed} of {len(during)}", f"{rate:.0f}"]
            cells += [f"{slowest_ms:.0f} ms", share_back(sends, healed_us)]
            print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rocketmq", choices=VERSIONS, default=VERSIONS[-1])
    parser.add_argument("--fault", choices=FAULTS, action="append", help="by default, each")
    parser.add_argument("--outage-seconds", type=float, default=20)
    arguments = parser.parse_args()
    subprocess.run(["cargo", "build", "--quiet", "--example", "sender"], cwd=ROOT, check=True)
    with (
        tempfile.TemporaryDirectory() as name,
        Cluster.start(Path(name) / "cluster", arguments.rocketmq) as cluster,
    ):
        print("| Master | Producer | Failed | Stored/s | Slowest send | Share back after |")
        print("|---|---|---|---|---|---|")
        for fault in arguments.fault or FAULTS:
            run(cluster, Path(name), fault, arguments.outage_seconds)


if __name__ == "__main__":
    main()
