"""RocketMQ's own `mqadmin`, with every command in one JVM."""

from .children import Children
from .cluster import Cluster
from .launch import LIGHT_JVM
from .peers import peer_class_path
from .processes import HarnessError


class MqAdmin:
    def __init__(self, cluster: Cluster, children: Children) -> None:
        self._name_servers = cluster.state.name_servers
        self.home = children.directory / "mqadmin"
        (self.home / "conf").mkdir(parents=True)
        (self.home / "conf" / "logback_tools.xml").write_text("<configuration/>")
        properties = {
            "user.home": self.home,
            "rocketmq.home.dir": self.home,
            "rocketmq.namesrv.addr": cluster.state.name_servers,
            "rocketmq.client.logLevel": "WARN",
            "rocketmq.log.level": "WARN",
        }
        self._child = children.start(
            *["env", "-C", self.home, "java", *LIGHT_JVM, "-XX:+DisplayVMOutputToStderr"],
            *(f"-D{name}={value}" for name, value in properties.items()),
            *["-cp", peer_class_path(cluster.version), "MqAdmin"],
        )

    def __call__(self, *arguments: object) -> str:
        """What the command printed. It reports failure only by printing an exception."""
        output = self._run(*arguments)
        # Its timeouts are fixed, and a cold JVM on a busy machine can use one up in connecting.
        if "RemotingTimeoutException" in output and str(arguments[0]).startswith("query"):
            output = self._run(*arguments)
        if "Exception" in output:
            raise HarnessError(f"mqadmin {arguments[0]} failed: {output}")
        return output

    def _run(self, *arguments: object) -> str:
        before = len(self._child.json_lines())
        self._child.write("\t".join(map(str, [*arguments, "-n", self._name_servers])) + "\n")
        answers = self._child.wait_until(lambda: self._child.json_lines()[before:], "its answer")
        return str(answers[0]["output"])
