"""The producer and the admin on a broker that enforces ACL, TLS and client certificates."""

import json
import socket
import ssl
import struct
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.certificates import make_certificates
from harness.sender import answered_requests, start_sender

TOPIC = "granted"


@pytest.fixture(scope="module")
def cluster(secured_cluster):
    secured_cluster.admin.create_topic(TOPIC, 2)
    secured_cluster.grant(TOPIC, "granted-group")
    return secured_cluster


@pytest.fixture
def sender(processes, cluster):
    tls = cluster.state.tls

    def start(mode="sync", *, topic=TOPIC, user="plain", **options):
        access = {
            **vars(cluster.state.users[user]),
            "tls": True,
            "tls_ca_file": tls.ca,
            "tls_certificate_file": tls.client_certificate,
            "tls_key_file": tls.client_key,
            "send_timeout_ms": "30s",
            "request_timeout_ms": "30s",
        }
        return start_sender(processes, cluster, topic, mode, **access | options)

    return start


def test_a_user_who_may_only_publish_can_send_in_every_way(cluster, sender, wait_until):
    ids = set()
    for mode, options in [
        ("sync", {}),
        ("sync", {"json_headers": True, "security_token": "令牌"}),
        ("sync", {"delay_level": 1}),
        ("async", {"size": 300_000, "compression": "none"}),
        ("async", {"send_linger_ms": 5}),
        ("batch", {}),
    ]:
        sends = sender(mode, count=20, **options).finish()
        assert [send["result"] for send in sends] == ["Ok"] * 20
        ids |= {send["id"] for send in sends}
    assert sender("one_way", count=20, size=77).finish() == []

    def all_stored():
        records = cluster.admin.records(TOPIC)
        stored = {record.properties["UNIQ_KEY"] for record in records}
        return ids <= stored and sum(len(record.body) == 77 for record in records) == 20

    wait_until(all_stored, "every message")


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ({"secret_key": "hushhush"}, "PermissionDenied", "the secret key is wrong"),
        ({"access_key": "hushhush"}, "PermissionDenied", "the access key is unknown"),
        ({"access_key": "", "secret_key": ""}, "PermissionDenied", "requires access_key"),
        ({"tls_server_name": "other.test"}, "Tls", "untrusted certificate"),
        ({"tls_certificate_file": "", "tls_key_file": ""}, "Tls", "client certificate"),
        (
            {"tls": False, "tls_ca_file": "", "tls_certificate_file": "", "tls_key_file": ""},
            "NameServerUnreachable",
            "does it require TLS?",
        ),
    ],
)
def test_a_refusal_names_its_cause(sender, options, code, words):
    [send] = sender(count=1, **options).finish()
    assert (send["code"], send["possibly_stored"]) == (code, False), send
    assert words in send["error"]
    assert "hushhush" not in send["error"]


def test_a_certificate_of_another_authority_is_untrusted(sender, tmp_path):
    other = make_certificates(tmp_path)
    [send] = sender(count=1, tls_ca_file=other.ca).finish()
    admin = sender("route", tls_ca_file=other.ca)
    assert admin.wait() == 1
    for failure in (send, *admin.events("error")):
        assert (failure["code"], failure["retriable"]) == ("Tls", False)
        assert "untrusted certificate" in failure["error"]


def test_pem_files_as_windows_saves_them_work(cluster, sender, tmp_path):
    tls, options = cluster.state.tls, {}
    for option, parts in [
        ("tls_ca_file", [tls.ca]),
        ("tls_certificate_file", [tls.client_key, tls.client_certificate]),
    ]:
        options[option] = tmp_path / f"{option} 证书.pem"
        text = "".join(Path(part).read_text() for part in parts)
        options[option].write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert [s["result"] for s in sender(count=1, tls_key_file="", **options).finish()] == ["Ok"]


def test_credentials_are_replaced_while_sending_and_no_send_fails(cluster, sender, topic):
    plain, admin = (
        "{access_key} {secret_key}".format(**vars(cluster.state.users[name]))
        for name in ("plain", "admin")
    )
    sender("create", topic=topic, user="admin").finish()
    ours = sender(topic=topic, rate=200)
    [denied, *_] = ours.wait_until(lambda: ours.events("send"), "a send")
    assert denied["code"] == "PermissionDenied"
    assert topic in denied["error"]
    [told, *_] = ours.wait_until(
        lambda: [n for n in ours.events("notice") if n["code"]], "an event"
    )
    assert (told["code"], told["health"]["ready"]) == ("PermissionDenied", False)
    ours.write(f"credentials={admin}\n")
    ours.wait_until(lambda: ours.events("send")[-1]["result"] == "Ok", "the new user")
    ours.close_input()
    ours.finish()

    ours = sender("async", rate=500)
    for turn in range(10):
        ours.write(f"credentials={[admin, plain][turn % 2]}\n")
        ours.wait_until(lambda turn=turn: len(ours.events("send")) > 30 * turn, "more sends")
    ours.close_input()
    assert {send["result"] for send in ours.finish()} == {"Ok"}


@pytest.mark.parametrize("options", [{}, {"send_linger_ms": 0}], ids=["shared", "lingering"])
def test_no_message_gets_past_a_permission_in_the_company_of_others(
    cluster, sender, topic, wait_until, options
):
    cluster.admin.create_topic(topic, 1)
    options = options | {"send_in_flight_max": 1, "send_buffer_bytes": "64KiB", "size": 10}
    ours = sender("async", topic=topic, user="admin", count=0, **options)

    def stored():
        return [send for send in ours.events("send") if send["result"] == "Ok"]

    # From here on it shares requests, and would go on doing so if none of those were refused.
    ours.wait_until(lambda: len(stored()) >= 200, "sends to be stored")
    ours.write(
        "credentials={access_key} {secret_key}\n".format(**vars(cluster.state.users["plain"]))
    )
    ours.wait_until(lambda: len(ours.events("send")) > len(stored()), "a refusal")
    ours.close_input()
    results = [send.get("code", "Ok") for send in ours.finish()]
    allowed = results.index("PermissionDenied")
    assert results == ["Ok"] * allowed + ["PermissionDenied"] * (len(results) - allowed)
    assert answered_requests(ours) < len(results)
    wait_until(lambda: sum(cluster.admin.max_offsets(topic).values()) == allowed, "dispatch")


@pytest.mark.parametrize("mode", ["create", "delete"])
def test_managing_topics_names_the_permission_that_it_needs(sender, topic, mode):
    admin = sender(mode, topic=topic)
    assert admin.wait() == 1
    [failure] = admin.events("error")
    assert failure["code"] == "PermissionDenied"
    assert f"admin account on 4.9, or the action {mode.title()}" in failure["error"]
    sender(mode, topic=topic, user="admin").finish()


def test_a_timed_message_comes_at_its_time_or_is_refused(cluster, sender, wait_until):
    starts = cluster.admin.max_offsets(TOPIC)
    [send] = sender(count=1, size=78, delay_ms=3000).finish()
    if cluster.state.is_4:
        assert send["code"] == "Unsupported"
        return
    wait_until(
        lambda: any(
            record.properties["UNIQ_KEY"] == send["id"]
            for queue, start in starts.items()
            for record in cluster.admin.pull(TOPIC, queue, start)
        ),
        "the timed message",
    )
    # The broker's timer may run up to a second early.
    assert time.time() - send["start_us"] / 1e6 >= 1.9


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_reply_of_many_tls_records_arrives_whole_though_the_server_then_closes(
    processes, tmp_path, version
):
    tls = make_certificates(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls.server_certificate, tls.server_key)
    context.maximum_version = version
    names = [f"broker-{n:05}" for n in range(10_000)]
    route = {
        "brokerDatas": [{"brokerName": name} for name in names],
        "queueDatas": [{"brokerName": name} for name in names],
    }
    header, body = b'{"code":0,"opaque":1,"flag":1}', json.dumps(route).encode()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        server = SimpleNamespace(name_servers=f"127.0.0.1:{listener.getsockname()[1]}")
        options = {"tls": True, "tls_ca_file": tls.ca, "request_timeout_ms": "30s"}
        admin = start_sender(processes, server, TOPIC, "route", **options)
        with context.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.recv(4096)
            lengths = struct.pack(">II", 4 + len(header) + len(body), len(header))
            connection.sendall(lengths + header + body)
    admin.finish()
    assert [broker["name"] for broker in admin.events("broker")] == names
