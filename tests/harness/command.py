"""The command line of `tests/cluster`."""

import argparse
import signal
import sys

from . import pythons
from .cache import OLD_VERSIONS, VERSIONS, class_path, proxy_class_path
from .cluster import LAYOUTS, Cluster
from .processes import HarnessError
from .prometheus import promtool

_NODE_COMMANDS = {
    "kill": "end a node with SIGKILL",
    "stop": "end a node with SIGTERM",
    "restart": "stop a node if it runs, and start it on the same port and store",
    "promote": "make a slave the master in place of one that is down; the two trade names",
    "freeze": "suspend a node with SIGSTOP",
    "thaw": "resume a frozen node",
}


def main() -> int:
    arguments = _parser().parse_args()
    # So that a start which is cut short takes its nodes down.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        _run(arguments)
    except (HarnessError, OSError) as error:
        print(f"cluster: {error}", file=sys.stderr)
        return 1
    return 0


def _run(arguments: argparse.Namespace) -> None:
    match arguments.command:
        case "fetch":
            for version in VERSIONS + (OLD_VERSIONS if arguments.old else ()):
                class_path(version)
            proxy_class_path(VERSIONS[-1])
            promtool()
            for version in pythons.VERSIONS if arguments.old else ():
                pythons.python(version)
        case "start":
            cluster = Cluster.start(
                arguments.dir,
                arguments.version,
                arguments.layout,
                masters=arguments.masters,
                name_servers=arguments.name_servers,
                settings=dict(arguments.set),
                java_properties=dict(arguments.java_property),
                acl=arguments.acl,
                tls=arguments.tls,
                client_auth=arguments.client_auth,
                proxy=arguments.proxy,
                lifetime_minutes=arguments.lifetime,
            )
            print(cluster.name_servers)
        case "topic":
            Cluster(arguments.dir).admin.create_topic(arguments.topic, arguments.queues)
        case "grant":
            Cluster(arguments.dir).grant(arguments.topic, arguments.group)
        case "wait":
            Cluster(arguments.dir).wait_ready()
        case "down":
            Cluster(arguments.dir).down()
        case action:
            getattr(Cluster(arguments.dir), action)(arguments.node)


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key.strip(), value.strip()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Runs real RocketMQ clusters on loopback.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.add_argument("--dir", required=True, help="the cluster's directory")
        return added

    start = command("start", "start a cluster, wait for it, and print its name servers")
    start.add_argument("--version", required=True, choices=OLD_VERSIONS + VERSIONS)
    start.add_argument("--layout", choices=LAYOUTS, default="two-masters")
    start.add_argument("--masters", type=int, choices=range(1, 5), help="overrides the layout's")
    start.add_argument("--name-servers", type=int, choices=range(1, 5), default=1)
    for flag, summary in [("--set", "a broker setting"), ("--java-property", "a JVM property")]:
        start.add_argument(
            flag, type=_pair, action="append", default=[], metavar="KEY=VALUE", help=summary
        )
    start.add_argument("--acl", action="store_true", help="require signed requests")
    start.add_argument("--tls", action="store_true", help="require TLS")
    start.add_argument("--client-auth", action="store_true", help="require client certificates")
    start.add_argument("--proxy", action="store_true", help="add a proxy, and print its address")
    start.add_argument("--lifetime", type=float, default=30, metavar="MINUTES")

    for name, summary in _NODE_COMMANDS.items():
        command(name, summary).add_argument("node", help="such as broker-a or name-server-1")

    topic = command("topic", "create or resize a topic, and wait for its route")
    topic.add_argument("--topic", required=True)
    topic.add_argument("--queues", type=int, default=4, help="on each master")
    grant = command("grant", "let the plain user publish and subscribe on a topic and group")
    grant.add_argument("--topic", required=True)
    grant.add_argument("--group", required=True)
    command("wait", "wait until every broker is registered and replicates")
    command("down", "kill every node and delete the stores")
    fetch = commands.add_parser("fetch", help="fetch RocketMQ's jars, and promtool")
    fetch.add_argument(
        "--old", action="store_true", help="also the release step's jars and Pythons"
    )
    return parser
