"""A night on call, with the commands of the manual's page and no others."""

import re
import shlex
import subprocess
from collections import Counter

from harness.admin import Queue
from harness.command_line import CommandLine
from harness.groups import PATIENT, Group
from harness.member import start_member

POISON = Queue("broker-a", 1), 4


def page(built):
    return (built.root / "docs/on-call.md").read_text()


def test_a_missing_order_is_found_behind_a_poison_message_which_is_skipped_and_replayed(
    built, processes, cluster, topic, group, wait_until
):
    def run(line, *flags, status=0):
        words = [names.get(word, word) for word in shlex.split(line)[1:]]
        return ullage.run(*words, *flags, status=status).stdout.decode()

    def successes():
        return Counter(it["keys"] for it in members.messages() if it["outcome"] == "Ack")

    ullage = CommandLine(built.command, processes, cluster.name_servers)
    names = {"orders": topic, "billing": group}
    lines = re.findall(r"(?m)^ullage .*", page(built))
    find, doctor, peek, skip, find_again, list_letters, replay = lines

    queues, orders = cluster.admin.create_topic(topic, 2), Counter()
    for number, queue in enumerate(queues * 12, 1013):
        properties = {"KEYS": f"order-{number}", "UNIQ_KEY": f"{number:032X}"}
        if (queue, orders.total() // len(queues)) == POISON:
            properties["fail"], poison = "1", properties["KEYS"]
        cluster.admin.send(topic, queue, f"order {number}".encode(), properties)
        orders[properties["KEYS"]] += 1
    options = {"ordering": "queue", "failing": True, **PATIENT}
    members = Group(queues, lambda: start_member(processes, cluster, topic, group, **options))
    members.join()
    members.join()
    wait_until(lambda: members.is_balanced() and len(successes()) == 40, "all that can be billed")

    wait_until(lambda: "waiting behind offset 4" in run(find), "the order to be found")
    assert "broker-a:1" in run(find)
    findings = run(doctor, "--watch", 2, status=3)
    offered = re.findall(r"ullage skip .*", findings)
    assert offered == [skip.replace("orders", topic).replace("billing", group)]
    assert poison in run(peek)
    run(skip)
    wait_until(lambda: "consumed" in run(find_again), "the order to be billed")
    wait_until(lambda: successes() == orders - Counter([poison]), "the rest of the queue")

    members.restart_each(lambda: options.update(failing=False))
    wait_until(lambda: poison in run(list_letters), "the dead letter")
    _, letter = run(list_letters).splitlines()
    names["ID"] = letter.split()[2]
    run(replay)
    wait_until(lambda: poison in successes(), "the replay")
    members.close_all()
    assert successes() == orders
    assert {it["keys"] for it in members.messages() if it["outcome"] != "Ack"} == {poison}
    assert len(run(list_letters).splitlines()) == 1


def test_every_command_in_the_table_for_mqadmin_is_one_of_ours(built):
    rows = page(built).partition("| To | `mqadmin` |")[2].splitlines()[2:]
    cells = [row.split("|")[-2] for row in rows if row.startswith("|")]
    commands = [command for cell in cells for command in re.findall(r"`(.*?)`", cell)]
    assert len(commands) > 20
    for command in commands:
        # Flags are checked before anything else, and a cluster is asked for next.
        result = subprocess.run(
            [built.command, *command.split()], capture_output=True, env={}, text=True, check=False
        )
        assert "no name server is given" in result.stderr, command
