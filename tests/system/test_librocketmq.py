"""The drop-in librocketmq on the mock, installed and used as the official one would be."""

import re
import sys

import pytest

from harness import librocketmq
from harness.command_line import CommandLine
from harness.native import WARNINGS, output_of, symbols
from harness.processes import run_tool


@pytest.fixture(scope="module")
def library(built, tmp_path_factory):
    """On the shared core, which links quickly and has the mock for the tests."""
    directory = tmp_path_factory.mktemp("librocketmq")
    core = f"CORE={built.shared_library}", f"LDFLAGS=-Wl,-rpath,{built.directory}"
    flags = f"BUILD={directory / 'build'}", f"CXXFLAGS=-O0 {' '.join(WARNINGS)}"
    return librocketmq.install(directory / "my prefix", *core, *flags)


@pytest.fixture
def variables(tmp_path):
    patience = {"ULLAGE_REQUEST_TIMEOUT_MS": "30s", "ULLAGE_RETRY_PAUSE_MS": "10"}
    return {"HOME": str(tmp_path), "ULLAGE_CLIENT_IP": "127.0.0.1", **patience}


def test_it_exports_its_header_and_nothing_else(library):
    header = (library.parents[1] / "include/rocketmq/librocketmq.h").read_text()
    declared = set(re.findall(r"^(?!typedef)\w[\w ]* \*?([A-Z]\w+)\(", header, re.MULTILINE))
    assert len(declared) == 116
    assert symbols("defined", library) == declared


@pytest.mark.parametrize("name", ["producer", "consumers"])
def test_the_c_interface(name, library, built, variables, tmp_path):
    program, source = tmp_path / name, built.root / f"tests/librocketmq/test_{name}.c"
    includes = f"-I{built.include}", f"-I{library.parents[1]}/include/rocketmq"
    libraries = library, built.shared_library, "-lstdc++"
    search = f"-Wl,-rpath,{library.parent}:{built.directory}"
    run_tool("cc", "-std=c11", *WARNINGS, *includes, source, "-o", program, *libraries, search)
    output_of("env", "-i", *map("=".join, variables.items()), program)


def test_python_may_raise_in_a_callback_and_exit_without_a_shutdown(
    library, built, variables, mock, processes
):
    address = mock.stdout.strip()
    CommandLine(built.command, processes, address).run("topic", "create", "-t", "orders")

    def run(*task):
        program = built.root / "tests/librocketmq/careless.py"
        environment = {**variables, "NAMESRV_ADDR": address}
        child = processes.start(sys.executable, program, library, *task, environment=environment)
        assert child.wait() == 0
        return child.stdout

    run("send", "good")
    run("send", "bad")
    assert run("consume") == "bad\n"
