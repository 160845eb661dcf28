"""The jar as a user gets it. JUnit tests its classes, and test_bindings.py plays the scenarios."""

import os
import re
import shutil
import subprocess
import zipfile

import pytest

from harness import java_package, native, readme

# The functions that the glue does not call, by the one that gives Java the same feature.
SERVED_BY = {
    # Native threads never enter the JVM, and Java cannot wait on a descriptor.
    "consumer_poll": """consumer_start consumer_readiness_descriptor batch_report_failure
        consumer_poll_several""",
    "consumer_poll_event": "consumer_on_event event_report_failure",
    "producer_poll": "producer_on_results producer_readiness_descriptor results_report_failure",
    "producer_poll_event": "producer_on_event",
    "producer_poll_check": "producer_on_check",
    "reader_poll": "reader_readiness_descriptor",
    "consumer_settle_each": "batch_set_outcome batch_outcome",
    # Java's hooks run on Java's own threads, around these.
    "producer_send": """producer_around_send sending_topic sending_body sending_tags sending_keys
        sending_set_property""",
    "consumer_settle": "consumer_around_handler",
    "producer_reply_to": "producer_reply",
    # The tables hold every field.
    "batch_pack": """batch_token batch_body batch_topic batch_tags batch_keys batch_id batch_offset
        batch_queue_topic batch_broker batch_queue_id batch_attempt batch_flag batch_born_ms
        batch_stored_ms batch_property batch_property_at batch_sharding_key batch_offset_id
        batch_born_host batch_store_host batch_stored_size batch_copy_to""",
    "results_pack": """results_tag results_status results_error results_id results_offset_id
        results_topic results_broker results_queue_id results_offset results_attempts
        results_recall_handle results_reply""",
}

GUEST_CASES = [
    "returnWithoutClose",
    "exitWithoutClose",
    "closeFromAShutdownHook",
    "collectAPolledConsumer",
    "collectAroundAListener",
    "collectAProducerWithASendInFlight",
    "closeFromListeners",
    "closeDuringABlockedPoll",
    "closeAmidCalls",
    "useAMessageAfterItsConsumer",
    "twoClusters",
    "twoClassLoaders",
]


def found(pattern, paths):
    code = re.sub(r"//.*", "", "\n".join(path.read_text() for path in paths))
    return set(re.findall(pattern, code))


def test_the_glue_uses_every_function_of_the_headers(built):
    declared = found(r"\bullage_(\w+)\(", built.include.glob("*.h"))
    used = found(r"\bullage_(\w+)[(,]", (built.root / "bindings/java/src/main/c").glob("*.[ch]"))
    assert declared - used == set(" ".join(SERVED_BY.values()).split())
    assert SERVED_BY.keys() <= used


def test_java_calls_every_method_of_the_glue_and_no_other(built):
    sources = built.root / "bindings/java/src/main"
    defined = found(r"\bMETHOD\(\w+, (\w+)", sources.rglob("*.c"))
    assert defined
    assert defined == found(r"\bNative(?:\.|::)(?!class\b)(\w+)", sources.rglob("*.java"))


def run(*command, **options):
    return subprocess.run(
        command, capture_output=True, text=True, timeout=180, check=False, **options
    )


@pytest.fixture
def guest(built, tmp_path):
    def play(case, *options, **environment):
        command = java_package.program(built.static_library, "Guest", *options)
        return run(*command, case, cwd=tmp_path, env={**os.environ, **environment})

    return play


def assert_done(result):
    assert (result.stdout, result.returncode) == ("done\n", 0), result.stderr
    assert "\tat " not in result.stderr


@pytest.mark.parametrize("case", GUEST_CASES)
def test_it_is_a_good_guest(guest, case):
    assert_done(guest(case))


def test_a_message_that_the_heap_has_no_room_for_comes_again(guest):
    assert_done(guest("pollWithAFullHeap", "-Xmx32m", "-Xmn2m"))


def test_a_fork_inherits_no_socket_and_disturbs_nothing(guest):
    assert_done(guest("forkWithLiveHandles", "-Djdk.lang.Process.launchMechanism=FORK"))


@pytest.mark.parametrize("exists", [False, True], ids=["missing", "read-only"])
def test_it_needs_no_home_and_leaves_no_file(guest, tmp_path, exists):
    home = tmp_path / "home"
    if exists:
        home.mkdir(0o555)
    options = [f"-Duser.home={home}", f"-Djava.io.tmpdir={tmp_path}"]
    assert_done(guest("roundTrip", *options, HOME=str(home)))
    assert list(tmp_path.rglob("*")) == ([home] if exists else [])


def test_a_broadcast_member_names_the_home_that_it_cannot_write_to(guest, tmp_path):
    (tmp_path / "file").touch()
    assert_done(guest("broadcastWithoutAHome", HOME=str(tmp_path / "file")))


def test_without_a_temporary_directory_the_error_names_two_cures_that_work(guest, built, tmp_path):
    missing = f"-Djava.io.tmpdir={tmp_path / 'missing'}"
    failed = guest("roundTrip", missing)
    assert re.search(r"UnsatisfiedLinkError.*ullage\.tmpdir.*ullage\.library", failed.stderr)
    assert_done(guest("roundTrip", missing, f"-Dullage.tmpdir={tmp_path}"))
    library = java_package.extract_library(java_package.jar(built.static_library), tmp_path)
    assert_done(guest("roundTrip", missing, f"-Dullage.library={library}"))


def test_the_jar_holds_only_ullage_for_java_8_and_exports_only_its_entry(built, tmp_path):
    jar = java_package.jar(built.static_library)
    with zipfile.ZipFile(jar) as packed:
        files = [name for name in packed.namelist() if not name.endswith("/")]
        assert all(name.startswith(("org/ullage/", "META-INF/")) for name in files)
        assert {packed.read(name)[7] for name in files if name.endswith(".class")} == {52}
    library = java_package.extract_library(jar, tmp_path)
    assert set(native.symbols("defined", library)) == {"JNI_OnLoad"}


def test_the_manuals_example_runs_from_the_jar_alone(built, cluster, tmp_path):
    readme.prepare(cluster.admin)
    shutil.copy(java_package.jar(built.static_library), tmp_path / "ullage.jar")
    (tmp_path / "Example.java").write_text(readme.example("java"))
    result = run(
        *[*java_package.CHECKED_JAVA, "-cp", "ullage.jar", "Example.java", cluster.name_servers],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"]},
    )
    assert (result.stdout, result.returncode) == ("hello\n", 0), result.stderr
    offsets = cluster.admin.group_offsets(readme.GROUP, readme.TOPIC)
    assert cluster.admin.max_offsets(readme.TOPIC).items() <= offsets.items()
