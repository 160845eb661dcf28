"""The ABI only grows. ULLAGE_UPDATE=1 records additions in the snapshot, and removes nothing."""

import os
import shutil
from pathlib import Path

import pytest

from harness import abi
from harness.native import output_of, symbols

SNAPSHOT = Path(__file__).parents[1] / "c/abi.txt"


def promised():
    return set(SNAPSHOT.read_text().splitlines())


def present(built, include=None, library=None):
    options = built.root / "docs/options.md"
    return abi.describe(include or built.include, library or built.shared_library, options)


def broken_by(built, tmp_path, old, new):
    include = shutil.copytree(built.include, tmp_path / "include")
    header = (include / "ullage.h").read_text()
    assert old in header
    (include / "ullage.h").write_text(header.replace(old, new, 1))
    return "\n".join(promised() - present(built, include))


def test_every_line_of_the_snapshot_still_holds(built):
    now = present(built)
    if os.environ.get("ULLAGE_UPDATE"):
        SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(promised() | now)))
    assert sorted(promised() - now) == []


@pytest.mark.release
def test_the_snapshot_has_every_addition(built):
    assert sorted(present(built) - promised()) == []


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("int64_t ullage_batch_offset(", "int32_t ullage_batch_offset(", "ullage_batch_offset"),
        ("(*ullage_release_t)(void *user_data", "(*ullage_release_t)(int", "ullage_release_t"),
        ("ULLAGE_ERROR_CLOSED 8", "ULLAGE_ERROR_CLOSED 31", "ULLAGE_ERROR_CLOSED"),
        ("    const void *body;", "    int64_t first; const void *body;", "body_size"),
        ("    int32_t flag;", "    uint32_t flag;", "flag"),
        ("} ullage_view_t;", "size_t more; } ullage_view_t;", "size ullage_view_t"),
    ],
    ids=["signature", "callback", "number", "layout", "field", "size"],
)
def test_a_change_is_caught(built, tmp_path, old, new, named):
    assert named in broken_by(built, tmp_path, old, new)


def test_a_lost_symbol_is_caught(built, tmp_path):
    kept = symbols("defined", built.shared_library) - {"ullage_version"}
    (tmp_path / "less.c").write_text("".join(f"void {name}(void) {{}}" for name in kept))
    output_of("cc", "-shared", tmp_path / "less.c", "-o", tmp_path / "less.so")
    assert promised() - present(built, library=tmp_path / "less.so") == {"symbol ullage_version"}


def test_additions_pass(built, tmp_path):
    more = "int64_t more; } ullage_message_t;\n#define ULLAGE_MORE 1\nvoid ullage_more(void);"
    assert broken_by(built, tmp_path, "} ullage_message_t;", more) == ""
