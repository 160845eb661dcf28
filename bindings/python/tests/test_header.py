"""The declarations of the package against the C headers."""

import ctypes
import re
import runpy
import struct
import subprocess
from pathlib import Path

import pytest

import ullage
from ullage import _abi, _results

GENERATOR = runpy.run_path(str(Path(__file__).resolve().parents[1] / "generate_abi.py"))
HEADERS = GENERATOR["read_headers"]()
CODE = re.sub(r"//.*", "", HEADERS)
DECLARED = {**_abi.BLOCKING, **_abi.QUICK}

# What Python reaches in another way: by tables, by name, and by threads of its own.
REPLACED = re.compile(
    r"batch_(?!pack|count|free|new).*|results_(?!pack|count|free).*|consumer_set_.*|config_get"
    r"|consumer_settle_each|consumer_start|consumer_on_event|producer_on_results"
    r"|producer_readiness_descriptor|producer_on_event|event_report_failure"
    r"|producer_on_check|producer_reply|producer_around_send|consumer_around_handler|sending_.*"
)


def test_the_generated_files_are_current() -> None:
    for file, text in GENERATOR["generate"](HEADERS).items():
        present = (GENERATOR["PACKAGE"] / file).read_text()
        assert present == text, f"{file} is stale: run bindings/python/generate_abi.py"


@pytest.mark.parametrize(
    "addition", ["#define ULLAGE_NOVEL 1\n", "/// Any thread.\nvoid ullage_novel(float novel);\n"]
)
def test_the_generator_refuses_what_it_cannot_translate(addition: str) -> None:
    with pytest.raises(ValueError, match="(?i)novel"):
        GENERATOR["generate"](HEADERS + addition)


def test_every_function_is_declared() -> None:
    assert set(re.findall(r"\bullage_(\w+)\(", CODE)) == set(DECLARED)


def test_every_function_is_used_or_replaced():
    source = "".join(path.read_text() for path in Path(ullage.__file__).parent.rglob("*.py"))
    used = set(re.findall(r"lib\.(\w+)", source))
    assert [name for name in DECLARED if name not in used and not REPLACED.fullmatch(name)] == []


def test_every_function_that_blocks_releases_the_gil():
    documented = re.findall(r"((?:^///.*\n)+).*?ullage_(\w+)\(", HEADERS, re.MULTILINE)
    blocking = {name for comment, name in documented if "; blocks" in comment}
    assert "consumer_poll" in blocking
    assert blocking - set(_abi.BLOCKING) == set()


def test_the_version_agrees() -> None:
    assert f'#define ULLAGE_VERSION "{ullage.__version__}"' in CODE


def test_the_layouts_agree(tmp_path):
    claims = []
    for name in re.findall(r"typedef struct (\w+) \{", CODE):
        ours = getattr(_abi, GENERATOR["class_name"](name))
        claims.append(f"sizeof({name}) == {ctypes.sizeof(ours)}")
        for field, _ in ours._fields_:
            claims.append(f"offsetof({name}, {field}) == {getattr(ours, field).offset}")
    source = tmp_path / "layouts.c"
    lines = [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    source.write_text("\n".join(['#include "ullage_mock.h"', *lines]))
    subprocess.run(["cc", "-fsyntax-only", "-I", GENERATOR["INCLUDE"], source], check=True)


def test_the_format_of_a_result_is_its_row():
    kinds = [kind for _, kind in _abi.ResultsRow._fields_]
    row = struct.Struct("".join("II" if kind is _abi.Span else kind._type_ for kind in kinds))
    sample = bytes(range(128, 128 + row.size))
    assert _results.RESULTS_ROW.unpack(sample) == row.unpack(sample)
