"""What the package gives to its users' tests."""

from datetime import datetime, timezone

import pytest
from support import TOPIC

import ullage
from ullage import Outcome, Queue
from ullage.testing import make_message


def test_a_hand_made_message_has_its_fields():
    queue, born = Queue(TOPIC, "broker-b", 3), datetime.fromtimestamp(1_700_000_000, timezone.utc)
    fields = {"tags": "paid", "keys": ["a", "b"], "sharding_key": "k", "flag": -7, "id": "ID"}
    fields |= {"queue": queue, "offset": 41, "attempt": 3}
    body = b"\0\xff" * 1000
    message = make_message(TOPIC, body, properties={"città": "Köln"}, born=born, **fields)
    assert isinstance(message, ullage.Message)
    assert {name: getattr(message, name) for name in fields} == fields
    assert (message.body, message.user_properties) == (body, {"città": "Köln"})
    assert (message.topic, message.born_ms) == (TOPIC, 1_700_000_000_000)


def test_its_defaults_are_those_of_a_first_delivery():
    bare, other = make_message(TOPIC), make_message(TOPIC, "grüß")
    assert (bare.body, bare.attempt, bare.queue) == (b"", 1, Queue(TOPIC, "broker-a", 0))
    assert (other.body.decode(), bare.id == other.id) == ("grüß", False)
    with pytest.raises(ullage.InvalidError):
        make_message("no spaces")


def test_it_notes_its_first_outcome(consume):
    retried, ended, raised = (make_message(TOPIC) for _ in range(3))
    with pytest.raises(ullage.InvalidError, match="another consumer"):
        consume().settle([retried])
    assert retried.outcome is None
    with retried:
        assert (retried.retry(5), retried.dead_letter()) == (True, False)
    with ended:
        pass
    with pytest.raises(KeyError), raised:
        raise KeyError
    assert (retried.outcome, retried.retry_delay) == (Outcome.RETRY, 5)
    assert (ended.outcome, raised.outcome) == (Outcome.ACK, Outcome.RETRY)


def test_the_mock_tells_what_was_sent(cluster, producer):
    assert cluster.sent(TOPIC) == []
    large = b"x" * 100_000
    first = producer.send(make_message("other", "copied", tags="paid").copy_to(TOPIC))
    producer.send(TOPIC, large)
    sent = cluster.sent(TOPIC)
    assert [(it.body, it.tags) for it in sent] == [(b"copied", "paid"), (large, "")]
    assert sent[0].id == first.id
    producer.close()
    cluster.close()
    with pytest.raises(ullage.ClosedError):
        cluster.sent(TOPIC)
