"""The admin's look-ups, groups, resets and skips."""

from datetime import datetime, timedelta, timezone

import pytest
from support import GROUP, QUEUE, TIMEOUTS, TOPIC, committed, fill, wait_until

import ullage
from ullage import Outcome


@pytest.fixture
def admin(address):
    with ullage.Admin(name_servers=address, **TIMEOUTS) as admin:
        yield admin


def test_messages_are_found_by_key_and_by_either_id(admin, producer):
    def found(**lookup):
        return [message["body"] for message in admin.find_messages(TOPIC, **lookup)]

    first = producer.send(TOPIC, "first", keys="order-1")
    second = producer.send(TOPIC, "second", keys=["order-1", "order-2"])
    assert found(key="order-1") == ["first", "second"]
    assert found(key="order-1", limit=1) == found(offset_id=second.offset_id) == ["second"]
    assert found(id=first.id) == ["first"]
    now, hour = datetime.now(timezone.utc), timedelta(hours=1)
    assert found(key="order-2", since=now - hour, until=now + hour) == ["second"]
    assert found(key="order-2", since=now + hour) == found(key="order-2", until=now - hour) == []
    for lookup in {}, {"key": "order-1", "id": first.id}:
        with pytest.raises(ullage.InvalidError):
            found(**lookup)


def test_a_group_is_made_listed_described_and_deleted(admin):
    with pytest.raises(ullage.NotFoundError):
        admin.describe_group(GROUP)
    assert (admin.topics(), admin.groups()) == ([TOPIC], [])
    admin.create_group(GROUP)
    assert admin.groups() == [GROUP]
    assert set(admin.groups(all=True)) > {GROUP}
    assert [broker["name"] for broker in admin.describe_group(GROUP)["brokers"]] == ["broker-a"]
    admin.delete_group(GROUP)
    assert admin.groups() == []


def test_a_queue_is_reset_after_a_preview_and_restored(cluster, address, admin):
    fill(address, 10)
    admin.reset_queues(GROUP, {QUEUE: 3})
    preview = admin.preview_reset(GROUP, TOPIC, "last")
    assert (preview, committed(cluster)) == (admin.preview_reset(GROUP, QUEUE, 10), 3)
    [move] = admin.reset_queues(GROUP, {QUEUE: "last"})
    assert ([move], committed(cluster)) == (preview, 10)
    admin.reset_queues(GROUP, {QUEUE: move["previous"]})
    assert committed(cluster) == 3
    with pytest.raises(TypeError, match="Queue"):
        admin.reset_queues(GROUP, {TOPIC: 0})


def test_a_poison_message_is_skipped_and_replayed(cluster, admin, producer, consume):
    def handle(message):
        if message.body == b"poison" and not is_mended:
            return Outcome.RETRY
        handled.append(message.body)
        return None

    def state(key):
        [message] = admin.find_messages(TOPIC, key=key, group=GROUP)
        return message["state"]

    poison = producer.send(TOPIC, "poison", keys="bad")
    producer.send(TOPIC, "order", keys="good")
    consumer, handled, is_mended = consume(ordering="queue", retry_pause_ms=20), [], False
    consumer.start(handle)
    wait_until(lambda: consumer.stats()["totals"]["retried"])
    assert state("good") == "waiting"
    assert admin.skip_message(GROUP, QUEUE, poison.offset)
    wait_until(lambda: committed(cluster) == 2)
    assert (state("bad"), state("good")) == ("dead", "consumed")
    assert not admin.skip_message(GROUP, QUEUE, 1)
    is_mended = True
    assert [admin.replay_dead_letter(GROUP, poison.id) for _ in range(2)] == [1, 0]
    wait_until(lambda: handled == [b"order", b"poison"])
