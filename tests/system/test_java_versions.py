"""The jar on the oldest Java and the newest, as a module, and shaded."""

import zipfile

import pytest
from test_bindings import SCENARIOS
from test_java import GUEST_CASES, assert_done, run

from harness import java_package, java_projects, jdks

pytestmark = pytest.mark.release

NATIVE_ACCESS = {jdks.OLDEST: [], jdks.NEWEST: ["--enable-native-access=ALL-UNNAMED"]}
# Java 8 says this of its own launcher, once for each argument of any program.
LAUNCHERS_WARNING = (
    "WARNING in native method: JNI call made without checking exceptions when required to"
    " from CallStaticObjectMethod\n"
)


@pytest.fixture(params=jdks.VERSIONS)
def jvm(request):
    """Runs one Java with these arguments."""

    def launch(*arguments):
        options = [*java_package.CHECKED_JAVA[1:], *NATIVE_ACCESS[request.param]]
        result = run(jdks.java(request.param), *options, *arguments)
        while request.param == jdks.OLDEST and result.stdout.startswith(LAUNCHERS_WARNING):
            result.stdout = result.stdout.removeprefix(LAUNCHERS_WARNING)
        return result

    return launch


@pytest.fixture(scope="module")
def path(built):
    return java_package.program_path(built.static_library)


def test_the_scenarios_hold(jvm, path, cluster, topic, wait_until):
    for scenario, (prepare, _) in SCENARIOS.items():
        prepare(cluster.admin, f"{topic}-{scenario}")
    played = jvm("-cp", path, "Runner", cluster.name_servers, topic, *SCENARIOS)
    verdicts = sorted(played.stdout.splitlines())
    assert verdicts == sorted(f"ok {name}" for name in SCENARIOS), played.stderr
    for scenario, (_, check) in SCENARIOS.items():
        if check:
            check(cluster.admin, f"{topic}-{scenario}", wait_until)


@pytest.mark.parametrize("case", GUEST_CASES)
def test_it_is_a_good_guest(jvm, path, case):
    assert_done(jvm("-cp", path, "Guest", case))


def test_logs_reach_slf4j(jvm, path):
    result = jvm("-cp", ":".join([path, *java_projects.logging_jars()]), "Guest", "failInAListener")
    assert "WARN org.ullage - the listener failed" in result.stdout
    assert "IllegalStateException: a careless listener" in result.stdout
    assert (result.stderr, result.returncode) == ("", 0)


@pytest.mark.parametrize("has_api", [False, True], ids=["no-slf4j", "no-provider"])
def test_logs_otherwise_reach_the_jdk(jvm, path, has_api):
    layout = "-Djava.util.logging.SimpleFormatter.format=%3$s %4$s %5$s%6$s%n"
    full_path = ":".join([path, *java_projects.logging_jars()[:has_api]])
    result = jvm(layout, "-cp", full_path, "Guest", "failInAListener")
    assert "org.ullage WARNING the listener failed" in result.stderr
    assert "IllegalStateException: a careless listener" in result.stderr


def test_it_is_a_module_that_needs_only_java_base(path):
    jar, classes = path.split(":")
    result = run(
        *[jdks.java(jdks.NEWEST), "--module-path", jar, "--add-modules", "org.ullage"],
        *["--limit-modules", "java.base,org.ullage", "--enable-native-access=org.ullage"],
        *["--illegal-native-access=deny", "-cp", classes, "Guest", "failInAListener"],
    )
    assert (result.stdout, result.returncode) == ("done\n", 0), result.stderr
    assert "the listener failed" in result.stderr


@pytest.fixture(scope="module")
def shaded(built):
    return java_projects.shaded(built.static_library)


@pytest.mark.parametrize("case", ["roundTrip", "twoClassLoaders"])
def test_it_works_in_another_package(jvm, shaded, case):
    with zipfile.ZipFile(shaded) as packed:
        assert not [name for name in packed.namelist() if name.startswith("org/ullage/")]
    assert_done(jvm("-cp", shaded, "Guest", case))


def test_shading_that_drops_the_library_is_told_what_to_keep(shaded, tmp_path):
    with zipfile.ZipFile(shaded) as packed:
        packed.extractall(tmp_path, [name for name in packed.namelist() if name.endswith(".class")])
    result = run("java", "-cp", tmp_path, "Guest", "roundTrip")
    assert "libullage_jni.so beside shop.third_party.mq.Library" in result.stderr
