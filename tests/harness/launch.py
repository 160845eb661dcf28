"""The files and the command line of a name server, broker or proxy."""

import json
from pathlib import Path

from .cache import class_path, proxy_class_path
from .state import Node, State, replace_file

# Short-lived JVMs that share a few cores: start quickly and stay quiet when idle.
LIGHT_JVM = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Xshare:auto"]
# The JVM's full compilers, so that a benchmark's broker holds no client back more than it must.
FULL_JVM = ["-Xms2g", "-Xmx2g", "-Xmn1g", "-XX:+UseParallelGC"]

LOGBACK = """<configuration>
  <appender name="console" class="{package}ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%d %p %c %m%n</pattern></encoder>
  </appender>
  <root level="WARN"><appender-ref ref="console"/></root>
</configuration>
"""

_BROKER_DEFAULTS = {
    "brokerIP1": "127.0.0.1",
    "brokerIP2": "127.0.0.1",
    "mappedFileSizeCommitLog": "67108864",
    "mappedFileSizeConsumeQueue": "600000",
    "maxHashSlotNum": "10000",
    "maxIndexNum": "400000",
    "diskMaxUsedSpaceRatio": "95",
    # 5.5.0 spins on a core until its first flush, which is 10 s away by default.
    "transactionMetricFlushInterval": "500",
    # These differ from a stock broker in ways that a client can see.
    "messageDelayLevel": " ".join(["1s"] * 18),
    "enablePropertyFilter": "true",
    "waitTimeMillsInSendQueue": "30000",
    "waitTimeMillsInAdminBrokerQueue": "30000",
    "osPageCacheBusyTimeOutMills": "60000",
    "timerWheelEnable": "false",
    "registerNameServerPeriod": "10000",
    # Fewer threads, yet several in each pool, so that requests can still overtake each other.
    "pullMessageThreadPoolNums": "4",
    "adminBrokerThreadPoolNums": "4",
    "clientManageThreadPoolNums": "4",
    "consumerManageThreadPoolNums": "4",
}


def prepare(state: State, node: Node, home: Path) -> list[str]:
    """Writes the node's configuration into `home`, and returns the command that starts it."""
    conf = home / "conf"
    conf.mkdir(parents=True, exist_ok=True)
    is_broker = node.role != "name-server"
    logback = conf / ("logback_broker.xml" if is_broker else "logback_namesrv.xml")
    logback.write_text(LOGBACK.format(package="" if state.is_4 else "org.apache.rocketmq.logging."))

    properties = {
        "user.home": str(home),
        "rocketmq.home.dir": str(home),
        "java.io.tmpdir": str(home),
        "rmq.logback.configurationFile": str(logback),
        **_tls_properties(state),
        **state.java_properties,
    }
    light = ["-Xms128m", "-Xmx768m", *LIGHT_JVM]
    java = [
        *["java", *(state.broker_jvm if is_broker and state.broker_jvm else light)],
        # Without these 4.9 cannot close its store.
        "--add-opens=java.base/java.nio=ALL-UNNAMED",
        "--add-opens=java.base/jdk.internal.ref=ALL-UNNAMED",
        *(f"-D{name}={value}" for name, value in properties.items()),
    ]
    if node.role == "proxy":
        return [*java, *_prepare_proxy(state, node, conf)]

    settings = {
        "listenPort": str(node.port),
        "bindAddress": "127.0.0.1",
        "serverWorkerThreads": "2",
        "serverSelectorThreads": "1",
    }
    if is_broker:
        settings |= _broker_settings(state, node) | state.settings
        settings |= state.broker_settings.get(node.broker_name, {})
        if state.users and state.is_4:
            write_accounts(state, home)
    else:
        settings |= _name_server_settings(state, node)
    (conf / "node.properties").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))

    main = "broker.BrokerStartup" if is_broker else "namesrv.NamesrvStartup"
    return [
        *java,
        *["-cp", class_path(state.version), f"org.apache.rocketmq.{main}"],
        *["-c", str(conf / "node.properties")],
    ]


def _prepare_proxy(state: State, node: Node, conf: Path) -> list[str]:
    """Both of its ports listen on every interface."""
    settings = {
        "proxyMode": "CLUSTER",
        "rocketMQClusterName": "DefaultCluster",
        "namesrvAddr": state.name_servers,
        "remotingListenPort": node.port,
        "grpcServerPort": node.port + 1,
        "localServeAddr": "127.0.0.1",
        "remotingAccessAddr": "127.0.0.1",
    }
    if "transactionCheckInterval" in state.settings:
        # Quick brokers would give up on a half message within the 20 s that it takes by default.
        settings["transactionHeartbeatPeriodSecond"] = 1
    (conf / "proxy.json").write_text(json.dumps(settings))
    main = "org.apache.rocketmq.proxy.ProxyStartup"
    return ["-cp", proxy_class_path(state.version), main, "-pc", str(conf / "proxy.json")]


def write_accounts(state: State, home: Path) -> None:
    """Writes the ACL file of a 4.9 broker, which reloads it by itself. JSON is valid YAML."""
    admin, plain = state.users["admin"], state.users["plain"]
    accounts = [
        {"accessKey": admin.access_key, "secretKey": admin.secret_key, "admin": True},
        {
            "accessKey": plain.access_key,
            "secretKey": plain.secret_key,
            "defaultTopicPerm": "DENY",
            "defaultGroupPerm": "DENY",
            "topicPerms": [f"{grant['topic']}=PUB|SUB" for grant in state.grants],
            "groupPerms": [f"{grant['group']}=PUB|SUB" for grant in state.grants],
        },
    ]
    replace_file(home / "conf" / "plain_acl.yml", json.dumps({"accounts": accounts}))


def _name_server_settings(state: State, node: Node) -> dict[str, str]:
    if state.layout == "acting-master":
        return {"supportActingMaster": "true"}
    if state.layout == "controller" and node == state.nodes[0]:
        return {
            "enableControllerInNamesrv": "true",
            "controllerDLegerGroup": "controllers",
            "controllerDLegerPeers": f"n0-{state.controller}",
            "controllerDLegerSelfId": "n0",
            "mappedFileSize": "16777216",
            "scanNotActiveBrokerInterval": "1000",
        }
    return {}


def _broker_settings(state: State, node: Node) -> dict[str, str]:
    settings = _BROKER_DEFAULTS | {
        "brokerName": node.broker_name,
        "haListenPort": str(node.port + 1),
        "namesrvAddr": state.name_servers,
    }
    if state.settings.get("timerWheelEnable") != "true":
        # POP cannot work without the timer wheel, yet 5.x would keep eight threads busy with it.
        settings |= {"reviveQueueNum": "1", "reviveInterval": "600000"}
    if state.layout == "acting-master":
        # A 5.5.0 master that returns first reads its slave's state, and tries for ever if that
        # slave has no timers or has served a pull.
        settings |= {"enableSlaveActingMaster": "true", "skipPreOnline": "true"}
    if state.layout == "controller":
        settings |= {
            "enableControllerMode": "true",
            "controllerAddr": state.controller,
            "brokerId": "-1",
            "brokerRole": "SLAVE",
            "slaveReadEnable": "true",
            "allAckInSyncStateSet": "true",
            "syncBrokerMetadataPeriod": "1000",
            "checkSyncStateSetPeriod": "1000",
            "syncControllerMetadataPeriod": "1000",
        }
    elif any(other.role == "slave" for other in state.nodes):
        settings |= {
            "brokerId": "1" if node.role == "slave" else "0",
            "brokerRole": "SLAVE" if node.role == "slave" else "SYNC_MASTER",
            "slaveReadEnable": "true",
            "totalReplicas": "2",
            "inSyncReplicas": "2",
        }
    if state.users and state.is_4:
        settings["aclEnable"] = "true"
    elif state.users:
        admin = state.users["admin"]
        package = "org.apache.rocketmq.auth"
        settings |= {
            "authenticationEnabled": "true",
            "authorizationEnabled": "true",
            "authenticationMetadataProvider": (
                f"{package}.authentication.provider.LocalAuthenticationMetadataProvider"
            ),
            "authorizationMetadataProvider": (
                f"{package}.authorization.provider.LocalAuthorizationMetadataProvider"
            ),
            "initAuthenticationUser": json.dumps(
                {"username": admin.access_key, "password": admin.secret_key}
            ),
            "innerClientAuthenticationCredentials": json.dumps(
                {"accessKey": admin.access_key, "secretKey": admin.secret_key}
            ),
        }
    return settings


def tls_client_properties(state: State) -> dict[str, str]:
    """What a Java client, or a broker calling its name server, needs on a TLS cluster."""
    if not state.tls:
        return {}
    return {
        "tls.enable": "true",
        "tls.test.mode.enable": "false",
        "tls.client.certPath": state.tls.client_certificate,
        "tls.client.keyPath": state.tls.client_key,
    }


def _tls_properties(state: State) -> dict[str, str]:
    if not state.tls:
        # The stock mode, `permissive`, spends start-up time on making a certificate.
        return {"tls.server.mode": "disabled"}
    properties = tls_client_properties(state) | {
        "tls.server.mode": "enforcing",
        "tls.server.certPath": state.tls.server_certificate,
        "tls.server.keyPath": state.tls.server_key,
    }
    if state.tls.client_auth:
        properties |= {
            "tls.server.need.client.auth": "require",
            "tls.server.authClient": "true",
            "tls.server.trustCertPath": state.tls.ca,
        }
    return properties
