"""What is linked in may be shipped under Apache-2.0."""

import importlib
from pathlib import Path

import pytest


@pytest.fixture
def licenses(built, monkeypatch):
    monkeypatch.syspath_prepend(built.root / "bindings/release")
    return importlib.import_module("licenses")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("MIT", True),
        ("Apache-2.0 / MIT", True),
        ("GPL-2.0-only OR BSD-3-Clause", True),
        ("(MIT OR GPL-3.0-only) AND Unicode-3.0", True),
        ("MIT OR ISC AND GPL-3.0-only", True),
        ("(MIT OR ISC) AND GPL-3.0-only", False),
        ("MIT AND (MPL-2.0 OR (LGPL-2.1-only AND ISC))", False),
        ("MIT WITH Commons-Clause", False),
        ("", False),
    ],
)
def test_a_choice_needs_one_compatible_licence_and_a_conjunction_all(
    licenses, expression, expected
):
    assert licenses.is_compatible(expression) == expected


def test_every_platforms_crates_are_compatible_and_another_is_named(licenses):
    crates = licenses.linked_crates(importlib.import_module("platforms").PLATFORMS)
    names = {crate.name.split()[0] for crate in crates}
    assert {"ring", "zstd-sys", "clap", "windows-sys"} <= names and "cbindgen" not in names
    licenses.check(crates)
    with pytest.raises(licenses.ReleaseError, match=r"Apache-2.0: viral v1 \(GPL-3.0-only\)$"):
        licenses.check([*crates, licenses.Crate("viral v1", "GPL-3.0-only", Path())])
