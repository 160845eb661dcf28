"""Fixtures of the system tests.

A test that uses `rocketmq`, itself or through another fixture, runs once for each version.
"""

import importlib
import os
import re
import uuid
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import release, waiting
from harness.cache import OLD_VERSIONS, VERSIONS
from harness.children import Children
from harness.cluster import Cluster
from harness.member import PROGRAM_VARIABLE
from harness.peers import JavaPeers
from harness.site import SETTINGS, Site
from harness.story import Story
from harness.trial import Trial

ROOT = Path(__file__).resolve().parents[2]
MARKERS = {"rocketmq": "real", "replicated_cluster": "replicated", "secured_cluster": "secured"}


def pytest_addoption(parser):
    parser.addoption(
        "--rocketmq", choices=OLD_VERSIONS + VERSIONS, help="the version to start clusters of"
    )
    parser.addoption(
        "--proxy", action="store_true", help="reach the shared cluster through a proxy"
    )
    parser.addoption("--cluster-dir", help="share this running two-master cluster")
    parser.addoption("--replicated-dir", help="share this running cluster of masters with slaves")
    parser.addoption(
        "--of-release", action="store_true", help="use the last release's member and command"
    )


def version_under_test(config):
    if directory := config.getoption("--cluster-dir") or config.getoption("--replicated-dir"):
        return Cluster(directory).version
    return config.getoption("--rocketmq")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for fixture, marker in MARKERS.items():
        config.addinivalue_line("markers", f"{marker}: uses the fixture {fixture}")
        for item in items:
            if fixture in item.fixturenames:
                item.add_marker(marker)
    is_4 = (version_under_test(config) or "").startswith("4.")
    for marker, is_unmet in {"needs_5": is_4, "proxied": not config.getoption("--proxy")}.items():
        if is_unmet:
            config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


@pytest.fixture(scope="session", autouse=True)
def _member_of_release(pytestconfig):
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("--of-release"):
            patch.setenv(PROGRAM_VARIABLE, str(release.build().member))
        yield


@pytest.fixture(scope="session")
def rocketmq(pytestconfig):
    """The version of RocketMQ under test."""
    return version_under_test(pytestconfig) or pytest.fail(
        "this test needs a real cluster: pass --rocketmq=VERSION or --cluster-dir=DIRECTORY"
    )


@pytest.fixture(scope="session")
def cluster(rocketmq, pytestconfig, tmp_path_factory):
    """Two masters that all tests share. A test that harms a node uses `start_cluster`."""
    if directory := pytestconfig.getoption("--cluster-dir"):
        yield Cluster(directory)
    else:
        directory, proxy = tmp_path_factory.mktemp("cluster"), pytestconfig.getoption("--proxy")
        # It has to outlast the whole release step, on a busy machine too.
        with Cluster.start(
            directory, rocketmq, proxy=proxy, settings=SETTINGS, lifetime_minutes=90
        ) as started:
            yield started


@pytest.fixture(scope="session")
def replicated_cluster(rocketmq, pytestconfig, tmp_path_factory):
    """Two masters with synchronous double write, and the TLS of a stock server.

    A test may harm it, and leaves it in order.
    """
    if directory := pytestconfig.getoption("--replicated-dir"):
        yield Cluster(directory)
        return
    with Cluster.start(
        tmp_path_factory.mktemp("replicated"),
        rocketmq,
        "masters-with-slaves",
        java_properties={"tls.server.mode": "permissive"},
    ) as started:
        yield started


@pytest.fixture(scope="session")
def secured_cluster(rocketmq, tmp_path_factory):
    """One master that enforces ACL, TLS and client certificates.

    It has timers too, which saves starting a cluster for them.
    """
    directory = tmp_path_factory.mktemp("secured")
    settings = {"timerWheelEnable": "true", "reviveQueueNum": "1", "reviveInterval": "600000"}
    settings |= {"recallMessageEnable": "true", **SETTINGS}
    with Cluster.start(
        directory, rocketmq, "one", acl=True, client_auth=True, settings=settings
    ) as started:
        yield started


@pytest.fixture
def start_cluster(rocketmq, tmp_path_factory):
    """Starts a cluster for this test alone. Takes the layout and options of `Cluster.start`."""
    with ExitStack() as stack:
        yield lambda *layout, **options: stack.enter_context(
            Cluster.start(tmp_path_factory.mktemp("cluster"), rocketmq, *layout, **options)
        )


@pytest.fixture
def unique(request):
    """Makes a name that no other test uses, such as `unique("topic")`."""
    test = re.sub(r"\W+", "_", request.node.name.removeprefix("test_"), flags=re.ASCII)[:30]
    return lambda kind: f"{kind}-{test}-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def topic(unique):
    """A name only: `cluster.admin.create_topic(topic, queues)` creates it."""
    return unique("topic")


@pytest.fixture
def group(unique):
    return unique("group")


@pytest.fixture
def wait_until():
    return waiting.wait_until


@pytest.fixture
def processes(tmp_path):
    """Starts processes, and kills those that are left at the end of the test."""
    with Children(tmp_path / "processes") as children:
        yield children
    for child in children.started:
        # pytest shows this only for a test that failed.
        print(f"--- {child.stderr_path}\n{child.stderr[-2000:]}")


@pytest.fixture
def trial(cluster, processes, built, topic, group):
    return Trial(cluster, processes, built.command, topic, group)


@pytest.fixture(scope="session")
def ullage(built):
    """The Python package, in this process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ULLAGE_LIBRARY", str(built.shared_library))
        patch.syspath_prepend(built.root / "bindings/python")
        return importlib.import_module("ullage")


@pytest.fixture
def open_site(ullage, cluster, processes, topic, group):
    with Site(ullage, cluster, processes, topic, group) as site:
        yield site


@pytest.fixture
def secured_site(ullage, secured_cluster, processes, topic, group):
    with Site(ullage, secured_cluster, processes, topic, group) as site:
        yield site


@pytest.fixture(scope="module")
def play(request, built, tmp_path_factory):
    """Plays a story with those of `cases` that were selected, as a test's parameter `case`."""
    tests = [item for item in request.session.items if hasattr(item, "callspec")]
    selected = [test.callspec.params.get("case") for test in tests]

    def play(cluster, cases, steps):
        chosen = [case for case in cases if case in selected]
        story = Story(cluster, tmp_path_factory.mktemp("story"), built.command, chosen)
        story.play(steps)
        return story

    return play


@pytest.fixture
def mock(built, processes):
    """`ullage mock`, which has printed its address."""
    child = processes.start(built.command, "mock", "--brokers", 2)
    child.wait_until(lambda: child.stdout.endswith("\n"), "its address")
    return child


@pytest.fixture
def java(cluster, processes):
    """Starts Java producers and consumers on the shared cluster."""
    return JavaPeers(cluster, processes)


@pytest.fixture(scope="session")
def built(pytestconfig):
    """Where `cargo build` leaves its results."""
    debug = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"
    of_release = pytestconfig.getoption("--of-release")
    return SimpleNamespace(
        root=ROOT,
        include=ROOT / "include",
        directory=debug,
        command=release.build().command if of_release else debug / "ullage",
        shared_library=debug / "libullage.so",
        static_library=debug / "libullage.a",
    )
