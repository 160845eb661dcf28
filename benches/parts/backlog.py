"""The one deep backlog of small messages that several parts read, each in groups of its own."""

from itertools import repeat

from harness.backlog import fill

from .bench import Bench, unique

QUEUES = 16
MESSAGES = 1_000_000


def million(bench: Bench) -> str:
    if "million" not in bench.backlogs:
        topic, admin = unique("million"), bench.cluster.admin
        for queue in admin.create_topic(topic, QUEUES // 2):
            fill(admin, topic, queue, bytes(100), repeat({}, MESSAGES // QUEUES))
        bench.backlogs["million"] = topic
    return bench.backlogs["million"]
