"""The `ullage` command, against real clusters."""

from harness.command_line import IMPATIENT, CommandLine

ALL_TOPIC_CONFIGS = 21


def test_a_round_trip_from_create_to_delete(built, processes, cluster, topic, group, wait_until):
    ullage = CommandLine(built.command, processes, cluster.name_servers)
    ullage.run("topic", "create", "-t", topic, "--queues", 3)
    assert len(cluster.admin.queues(topic)) == 6
    lines = [f"订单 {number}" for number in range(500)]
    ullage.run("produce", "-t", topic, "--tags", "paid", input="\r\n".join(lines).encode())
    wait_until(lambda: sum(cluster.admin.max_offsets(topic).values()) == 500, "the index")
    assert sorted(record.body.decode() for record in cluster.admin.records(topic)) == sorted(lines)

    first = ullage.read(group, topic, "--count", 123, "--filter", "paid")
    assert (
        len(first) == sum(filter(None, cluster.admin.group_offsets(group, topic).values())) == 123
    )
    assert sorted(message["body"] for message in first + ullage.read(group, topic)) == sorted(lines)

    ullage.run("topic", "delete", "-t", topic)
    assert cluster.admin.queues(topic) == []
    for broker in ("broker-a", "broker-b"):
        assert topic.encode() not in cluster.admin.call(broker, ALL_TOPIC_CONFIGS).checked().body


def test_a_refused_start_names_the_broker(built, processes, cluster, topic, group):
    ullage = CommandLine(built.command, processes, cluster.name_servers)
    cluster.admin.create_topic(topic, 1, brokers=["broker-a"])
    address = next(
        node.address for node in cluster.admin.serving("master") if node.name == "broker-a"
    )
    assert address in ullage.error("consume", "-g", group, "-t", topic, "--sql", "a >", status=2)
    cluster.admin.create_topic(topic, 1, brokers=["broker-a"], permission=2)
    assert "permits no reading" in ullage.error("consume", "-g", group, "-t", topic)


def test_refusing_or_silent_brokers_end_the_start_but_one_that_works_is_enough(
    built, processes, start_cluster, topic, group, unique
):
    cluster = start_cluster(acl=True)
    first, second = (node.address for node in cluster.admin.serving("master"))
    forbidden = unique("topic")
    cluster.admin.create_topic(topic, 1)
    cluster.admin.create_topic(forbidden, 1, brokers=["broker-a"])
    cluster.grant(topic, group)
    ullage = CommandLine(built.command, processes, cluster.name_servers)
    user = cluster.state.users["plain"]
    access = ("-X", f"credentials={user.access_key} {user.secret_key}")
    produce = (*access, "produce", "--count", 4)
    consume = (*access, "consume", "-g", group, "-X", "from=first", "--quiet")

    for command in (produce, (*consume, "--idle-exit", 0), (*access, "topic", "delete")):
        error = ullage.error(*command, "-t", forbidden)
        assert first in error
        assert "permission" in error.lower()
        assert user.secret_key not in error

    ullage.run(*produce, "-t", topic)
    assert ullage.run(*consume, "-t", topic, "--count", 1).stdout == b"1\n"
    admin = cluster.state.users["admin"]
    operator = ("-X", f"credentials={admin.access_key} {admin.secret_key}", "-g", group)
    assert ullage.json("lag", *operator)["lag"] == 3
    assert ullage.json_lines("dead-letters", "list", *operator) == []
    ullage.run("reset", *operator, "-t", topic, "--to", "first")
    cluster.freeze("broker-a")
    assert ullage.run(*consume, *IMPATIENT, "-t", topic, "--count", 1).stdout == b"1\n"
    cluster.freeze("broker-b")
    for command in (produce, consume):
        error = ullage.error(*command, *IMPATIENT, "-t", topic)
        assert first in error or second in error
