"""The shared library's shape, and the C tests, which bring their own mock cluster."""

import json
import re
from pathlib import Path

import pytest

from harness import release
from harness.native import VALGRIND, WARNINGS, compile_program, output_of, symbols
from harness.processes import HarnessError
from harness.sanitizer import compile_sanitized

SUITES = sorted(path.name for path in (Path(__file__).parents[1] / "c").glob("test_*"))
# Without glibc's caches, what is freed is counted as free.
EXACT_HEAP = "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1:glibc.pthread.stack_cache_size=0"
# It refuses new threads in a forked child, and sets signal handlers of its own.
NOT_FOR_THE_SANITIZER = re.compile("fork|exit_without_close|signals_and_descriptors")
# The last release's tests play a newer header, with made-up fields where real ones are now.
MADE_UP_FIELDS = {
    "test_producer.c": ("int64_t newer;", "int64_t added_since[32], newer;"),
    "test_consumer.c": ("at = sizeof row; at < row_size", "at = row_size; at < row_size"),
}


def cases_of(suite):
    return re.findall(r"RUN\((\w+)\);", suite.read_text())


def test_the_library_exports_what_the_headers_declare_and_nothing_else(built):
    headers = "".join(path.read_text() for path in built.include.glob("*.h"))
    declared = set(re.findall(r"^\w[^(\n]*\b(ullage_\w+)\(", headers, re.MULTILINE))
    assert symbols("defined", built.shared_library) == declared
    assert "[libullage.so.1]" in output_of("readelf", "--dynamic", built.shared_library)


def test_the_headers_suit_c99_and_cpp_and_their_structs_have_no_padding(built):
    checks = [*WARNINGS, "-Wpadded", "-fsyntax-only"]
    output_of("cc", *checks, "-xc", "-std=c99", built.include / "ullage_mock.h")
    output_of("c++", *checks, "-xc++", "-std=c++11", built.include / "ullage_mock.h")


def test_the_cpp_headers_reach_every_export_that_is_not_another_form_of_the_same(built):
    headers = "".join(path.read_text() for path in built.include.rglob("*.hpp"))
    unused = symbols("defined", built.shared_library) - set(re.findall(r"ullage_\w+", headers))
    for_costly_calls = {"ullage_batch_pack", "ullage_results_pack", "ullage_consumer_poll_several"}
    assert unused == {*for_costly_calls, "ullage_producer_reply_to"}


@pytest.mark.parametrize("suite", SUITES)
def test_a_suite_passes_under_valgrind(built, tmp_path, suite):
    source = f"tests/c/{suite}"
    cases = cases_of(built.root / source)
    assert output_of(*VALGRIND, compile_program(source, tmp_path)).split() == cases


@pytest.mark.parametrize("suite", MADE_UP_FIELDS)
def test_a_program_of_the_last_release_runs_on_this_library(built, tmp_path, suite):
    """The program and its headers both come from that release."""
    archive = tmp_path / "release.tar"
    output_of(
        "git", "-C", built.root, "archive", "-o", archive, release.COMMIT, "include", "tests/c"
    )
    output_of("tar", "--extract", "--directory", tmp_path, "--file", archive)
    source, program = tmp_path / "tests/c" / suite, tmp_path / "program"
    source.write_text(source.read_text().replace(*MADE_UP_FIELDS[suite]))
    libraries = built.shared_library.parent
    link = [f"-L{libraries}", "-lullage", f"-Wl,-rpath,{libraries}"]
    output_of(
        "cc", "-std=c11", "-pthread", f"-I{tmp_path / 'include'}", source, "-o", program, *link
    )
    assert output_of(program).split() == cases_of(source)


@pytest.mark.parametrize("suite", ["test_nulls.c", "test_races.c"])
def test_a_suite_of_misuse_calls_every_export(built, tmp_path, suite):
    used = symbols("undefined", compile_program(f"tests/c/{suite}", tmp_path))
    assert symbols("defined", built.shared_library) - used == set()


def test_the_races_hold_on_threads_that_really_run_at_once(tmp_path):
    program = compile_program("tests/c/test_races.c", tmp_path)
    for _ in range(5):
        assert "every_export" in output_of(program)


@pytest.mark.release
@pytest.mark.parametrize("suite", [suite for suite in SUITES if suite.endswith(".c")])
def test_a_suite_passes_under_the_thread_sanitizer(built, tmp_path, suite):
    source = f"tests/c/{suite}"
    program = compile_sanitized(source, tmp_path)
    for case in cases_of(built.root / source):
        if not NOT_FOR_THE_SANITIZER.search(case):
            assert case in output_of(program, case)


@pytest.mark.release
def test_the_thread_sanitizer_sees_a_race_inside_the_library(tmp_path):
    with pytest.raises(HarnessError, match=r"(?s)data race.*ullage_config_set"):
        output_of(compile_sanitized("tests/c/planted_race.c", tmp_path))


@pytest.mark.parametrize("cycles", [200, pytest.param(10_000, marks=pytest.mark.release)])
def test_cycles_of_create_and_close_leak_nothing(tmp_path, cycles):
    program = compile_program("tests/c/cycles.c", tmp_path)
    lines = output_of("env", f"GLIBC_TUNABLES={EXACT_HEAP}", program, str(cycles)).splitlines()
    before, after = map(json.loads, lines)
    print(before, after)
    assert after["descriptors"] == before["descriptors"]
    # The smallest block takes 32 bytes, and the smallest mapping a page.
    assert after["heap_bytes"] - before["heap_bytes"] < 2048
    assert after["mapped_bytes"] - before["mapped_bytes"] < cycles * 4096 / 2


def test_the_callback_path_allocates_nothing_for_a_message(tmp_path):
    counts = json.loads(output_of(compile_program("tests/c/allocations.c", tmp_path)))
    assert counts["allocations"] < counts["messages"] / 100, counts
