"""Apache's Python clients, unchanged, on the drop-in librocketmq and a real cluster."""

import platform
import sys
from functools import partial

import pytest

from harness import librocketmq

pytestmark = pytest.mark.release
needs_official = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="PyPI has the official library only for x86-64"
)


@pytest.fixture(scope="module")
def library(built, tmp_path_factory):
    """With the core inside, as it ships."""
    directory = tmp_path_factory.mktemp("librocketmq")
    variables = "ULLAGE_PROFILE=dev", f"CARGO_TARGET_DIR={built.directory.parent}"
    return librocketmq.install(directory, *variables)


@pytest.fixture
def user_on(library, built, processes, topic, group, tmp_path):
    """Starts a task of tests/librocketmq/user.py."""

    def start(cluster, task, *flags, official=False, topic=topic, **variables):
        environment = {"HOME": str(tmp_path), "NAMESRV_ADDR": cluster.name_servers, **variables}
        if official:
            environment["PYTHONPATH"] = str(librocketmq.bundling_client())
        else:
            environment.setdefault("PYTHONPATH", str(librocketmq.python_client()))
            environment |= {"LD_LIBRARY_PATH": str(library.parent), "ULLAGE_CLIENT_IP": "127.0.0.1"}
        program = built.root / "tests/librocketmq/user.py"
        return processes.start(
            sys.executable, program, task, topic, group, *flags, environment=environment
        )

    return start


@pytest.fixture
def user(user_on, cluster):
    return partial(user_on, cluster)


def lines_of(consumer, count):
    """All that it has printed, after it has printed `count` lines and shut down."""
    consumer.wait_until(lambda: len(consumer.json_lines()) >= count, f"{count} lines")
    consumer.close_input()
    assert consumer.wait() == 0
    return consumer.json_lines()


def test_it_creates_a_topic_and_a_later_group_gets_all_with_a_retry(user):
    producer = user("send", "hello", "raise")
    assert producer.wait() == 0
    hello, failing = (line["id"] for line in producer.json_lines())
    lines = lines_of(user("consume"), 4)
    deliveries = sorted((line["body"], line["retries"]) for line in lines)
    assert deliveries == [("hello", 0), ("one-way", 0), ("raise", 0), ("raise", 1)]
    assert {line["id"] for line in lines if line["body"] != "one-way"} == {hello, failing}
    assert all(line["marks"] == ["paid", "order-1", "red"] for line in lines)


def test_a_one_way_send_creates_its_topic_though_the_process_exits_at_once(user):
    assert user("send").wait() == 0
    assert [line["body"] for line in lines_of(user("consume"), 1)] == ["one-way"]


def test_it_keeps_the_order_of_each_key_through_a_failure(user, cluster, topic):
    cluster.admin.create_topic(topic, 2)
    assert user("send_in_order").wait() == 0
    bodies = [line["body"].split() for line in lines_of(user("consume", "orderly"), 101)]
    for key in "abcde":
        retried = [7] if key == "c" else []
        assert [int(step) for of, step in bodies if of == key] == sorted([*range(20), *retried])


def test_transactions_deliver_what_commits_and_a_restart_answers_checks(user, cluster, topic):
    first = user("transact", "commit", "rollback", "raise", "later")
    lines_of(first, 0)
    second = user("transact")

    def checked():
        return {line["checked"] for child in (first, second) for line in child.json_lines()}

    def delivered():
        return {record.body for record in cluster.admin.records(topic)}

    second.wait_until(lambda: {"raise", "later"} <= checked(), "the checks")
    second.wait_until(lambda: len(delivered()) >= 2, "the commits")
    assert delivered() == {b"commit", b"later"}


def test_credentials_and_tls(user_on, secured_cluster, topic, group, tmp_path):
    secured_cluster.admin.create_topic(topic, 1)
    secured_cluster.grant(topic, group)
    tls, plain = secured_cluster.state.tls, secured_cluster.state.users["plain"]
    properties = tmp_path / "tls.properties"
    properties.write_text(
        f"tls.server.mode=enforcing\r\ntls.client.trustCertPath={tls.ca}\r\n"
        f"tls.client.certPath={tls.client_certificate}\r\ntls.client.keyPath={tls.client_key}\r\n"
    )
    user = partial(
        user_on, secured_cluster, USER_TLS_FILE=str(properties), USER_NAME=plain.access_key
    )
    stranger = user("send", "forged", USER_SECRET="not-the-secret")
    assert stranger.wait() == 1 and "ProducerSendSyncFailed" in stranger.stderr
    assert user("send", "hello", USER_SECRET=plain.secret_key).wait() == 0
    lines = lines_of(user("consume", USER_SECRET=plain.secret_key), 2)
    assert {line["body"] for line in lines} == {"hello", "one-way"}


@needs_official
def test_1000_keys_go_to_the_official_queues(user, cluster, unique):
    def queues_by_key(official):
        topic = unique("topic")
        queues = cluster.admin.create_topic(topic, 7)
        assert user("keys", official=official, topic=topic).wait(600) == 0
        return {record.body: at for at in queues for record in cluster.admin.pull(topic, at)}

    theirs = queues_by_key(official=True)
    assert len(theirs) == 1000 and len(set(theirs.values())) == 14
    assert queues_by_key(official=False) == theirs


@needs_official
def test_pulls_give_what_the_official_ones_give(user, library, cluster, topic, tmp_path):
    for queue in cluster.admin.create_topic(topic, 2, brokers=["broker-a"]):
        for number in range(20):
            tag = "other" if number % 7 else "paid"
            properties = {"TAGS": tag, "UNIQ_KEY": f"{queue.id}-{number}"}
            cluster.admin.send(topic, queue, str(number).encode(), properties)
    package = librocketmq.bundling_client_on(library, tmp_path / "package")
    for tags, count in ("*", 40), ("paid", 6):
        ours, theirs = (
            user("pull", tags, PYTHONPATH=str(package)),
            user("pull", tags, official=True),
        )
        assert lines_of(ours, count) == lines_of(theirs, count)
        assert len(ours.json_lines()) == count


@needs_official
@pytest.mark.parametrize("model", ["broadcast", "filtered"])
def test_a_consumer_goes_on_where_the_official_one_stopped(model, user, cluster, topic):
    queues = cluster.admin.create_topic(topic, 2)

    def send_round(name):
        for number, queue in enumerate(queues):
            cluster.admin.send(topic, queue, f"{name} {number}".encode(), {"TAGS": "paid"})
        return {f"{name} {number}" for number in range(len(queues))}

    def bodies(consumer):
        return {line["body"] for line in consumer.json_lines()}

    official = user("consume", model, official=True)
    # In broadcast it begins at the end, at a moment that it does not tell.
    official.wait_until(lambda: send_round("before") <= bodies(official), "a message of each queue")
    lines_of(official, 0)
    between = send_round("between")
    ours = user("consume", model)
    ours.wait_until(lambda: between <= bodies(ours), "what was sent between the two")
    lines = lines_of(ours, 0)
    assert len(lines) < len(cluster.admin.records(topic))
