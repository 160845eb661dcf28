"""The operator's commands on a POP group, on both of the broker's engines."""

import pytest

from harness.backlog import fill
from harness.cluster import Cluster
from harness.command_line import CommandLine
from harness.groups import PATIENT, Group
from harness.member import start_member
from harness.pop import ENGINES, cluster_options

pytestmark = [pytest.mark.release, pytest.mark.needs_5]


@pytest.fixture(scope="module")
def cluster(rocketmq, tmp_path_factory):
    with Cluster.start(tmp_path_factory.mktemp("pop"), rocketmq, **cluster_options()) as started:
        yield started


@pytest.fixture
def ullage(built, processes, cluster):
    return CommandLine(built.command, processes, cluster.name_servers)


@pytest.fixture
def findings(ullage, group):
    def kinds(status):
        flags = "--watch", 1, "--slow-pull-ms", 60_000
        found = ullage.json("doctor", "-g", group, *flags, status=status)["findings"]
        return [it["kind"] for it in found]

    return kinds


@pytest.mark.parametrize("engine", ENGINES)
def test_a_pop_group_is_watched_and_reset(
    ullage, findings, cluster, processes, topic, group, wait_until, engine
):
    def figures():
        status = ullage.json("lag", "-g", group)
        return status["pop"], status["lag"], status["in_flight"]

    def states():
        found = ullage.json_lines("find", "-t", topic, "--key", "k", "-g", group)
        return [it["state"] for it in found]

    (queue,) = cluster.admin.create_topic(topic, 1, brokers=[ENGINES[engine]])
    orders = [{"KEYS": "k", "UNIQ_KEY": f"{number:032X}"} for number in range(100)]
    fill(cluster.admin, topic, queue, b"x", orders)
    options = {"model": "pop", "concurrency": 2, "blocked": True, **PATIENT}
    members = Group([queue], lambda: start_member(processes, cluster, topic, group, **options))
    for _ in range(3):
        members.join()
    wait_until(lambda: cluster.admin.members(group, queue.broker), "the members")

    wait_until(lambda: figures() == (True, 94, 6), "two messages in each member")
    assert findings(3) == ["stuck_offset"]
    assert states().count("waiting") == 94
    ullage.run("peek", "-t", topic)
    ullage.run("reset", "-g", group, "-t", topic, "--to", "first", "--dry-run")
    place = "-g", group, "-t", topic, "--queue", f"{queue.broker}:0"
    assert "POP" in ullage.error("skip", *place, "--offset", 0)
    for member in members.running:
        member.command("blocked=false")
    wait_until(lambda: figures() == (True, 0, 0), "the backlog to be gone")
    assert sorted(it["offset"] for it in members.messages()) == list(range(100))
    assert findings(0) == []
    (view,) = ullage.json_lines("top", "-g", group, "--count", 1, "--interval", 0.2)
    assert (view["forecast"]["members_max"], view["forecast"]["members_needed"]) == (None, 3)

    for flags, count in [((*place, "--to", 90), 110), ((*place[:4], "--to", "first"), 210)]:
        ullage.run("reset", *flags)
        wait_until(lambda count=count: len(members.messages()) >= count, "the repeats")
        wait_until(lambda: figures() == (True, 0, 0), "the backlog to be gone again")
        assert len(members.messages()) == count
    members.close_all()

    # A reset of the stopped group holds too.
    ullage.run("reset", *place, "--to", 95)
    read = ullage.read(group, topic, "-X", "model=pop")
    assert sorted(it["offset"] for it in read) == list(range(95, 100))


def test_what_javas_pop_member_holds_and_leaves_behind_is_shown_and_deleted_with_the_group(
    ullage, findings, cluster, java, topic, group, wait_until
):
    def lag():
        return ullage.json("lag", "-g", group)

    def retries():
        return [(it["pop_retries_of"], it["lag"]) for it in lag()["queues"] if it["pop_retries_of"]]

    (queue,) = cluster.admin.create_topic(topic, 1, brokers=["broker-a"])
    orders = [{"KEYS": "k", "UNIQ_KEY": f"{number:032X}"} for number in range(2)]
    fill(cluster.admin, topic, queue, b"x", orders)
    popper = java.consumer(topic, group, pop=True, blocked=True, invisible_ms=5000)
    wait_until(lambda: cluster.admin.members(group), "Java's POP member")
    wait_until(lambda: lag()["in_flight"] >= 2, "both messages to be in flight")
    assert lag()["pop"] and findings(0) == []
    popper.kill()
    wait_until(lambda: retries() == [(topic, 2)], "the messages to return")
    found = ullage.json_lines("find", "-t", topic, "--key", "k", "-g", group)
    assert [it["state"] for it in found] == ["retrying"] * 2

    puller = java.consumer(topic, group)
    puller.wait_until(puller.owned, "the queue")
    assert retries() == [(topic, 2)]
    assert findings(3) == ["unread_pop_retries"]
    puller.kill()
    wait_until(lambda: not cluster.admin.members(group), "the member to be gone")

    ullage.run("group", "delete", "-g", group)
    assert group not in ullage.run("topic", "list", "--all").stdout.decode()
