"""Checks the licences of what is linked in, and gathers their texts."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from platforms import Platform
from tools import ZIG, ReleaseError, run, rust_path

# From category A of https://www.apache.org/legal/resolved.html: what an Apache-2.0 work may include.
COMPATIBLE = {
    *["0BSD", "Apache-2.0", "Apache-2.0 WITH LLVM-exception", "BSD-2-Clause", "BSD-3-Clause"],
    *["BSL-1.0", "ISC", "MIT", "MIT-0", "Unicode-3.0", "Unlicense", "Zlib"],
}
_FILE_NAME = re.compile(r"((UN)?LICEN[CS]E|COPYRIGHT|NOTICE)(?!.*\.rs$)", re.IGNORECASE)
_ZIG_RUNTIME = {
    "Zig's compiler runtime": "LICENSE",
    "LLVM's libunwind": "lib/libunwind/LICENSE.TXT",
    "musl's start-up code, in the builds for musl": "lib/libc/musl/COPYRIGHT",
    "MinGW-w64's runtime, in the builds for Windows": "lib/libc/mingw/COPYING",
}


class Crate(NamedTuple):
    name: str
    license: str
    directory: Path


def is_compatible(expression: str) -> bool:
    """Whether an SPDX expression leaves a choice of compatible licences alone."""
    if inner := re.search(r"\(([^()]*)\)", expression):
        verdict = "Apache-2.0" if is_compatible(inner[1]) else "incompatible"
        return is_compatible(expression.replace(inner[0], verdict))
    # Old crates write a slash for OR.
    choices = re.split(r"/| OR ", expression)
    return any({part.strip() for part in it.split(" AND ")} <= COMPATIBLE for it in choices)


def linked_crates(platforms: Iterable[Platform]) -> list[Crate]:
    """Those of the library and the command line, without what only runs during the build."""
    targets = [f"--target={platform.rust}" for platform in platforms]
    tree = run(
        "cargo", "tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none", *targets
    )
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    packages = json.loads(run("cargo", "metadata", "--locked", "--format-version=1"))["packages"]
    return sorted(
        Crate(name, package["license"] or "no licence", Path(package["manifest_path"]).parent)
        for package in packages
        if (name := f"{package['name']} v{package['version']}") in linked and package["source"]
    )


def check(crates: Iterable[Crate]) -> None:
    if refused := [f"{it.name} ({it.license})" for it in crates if not is_compatible(it.license)]:
        raise ReleaseError(f"not known to be compatible with Apache-2.0: {', '.join(refused)}")


def notices(crates: Sequence[Crate]) -> str:
    """Each text once, under the names of all that it covers."""
    standard = rust_path("sysroot") / "share/doc/rust/licenses"
    files = {f"{it.name} ({it.license})": _files_of(it, standard) for it in crates}
    files["Rust's standard library (Apache-2.0 AND Unicode-3.0)"] = [
        standard / "Apache-2.0.txt",
        standard / "Unicode-3.0.txt",
    ]
    files["libgcc, in the builds for Windows, under an exception that allows any licence"] = [
        standard / "GCC-exception-3.1.txt"
    ]
    files |= {name: [ZIG / file] for name, file in _ZIG_RUNTIME.items()}
    covered: dict[str, list[str]] = defaultdict(list)
    for name, paths in files.items():
        for text in sorted({path.read_text("utf-8").strip() for path in paths}):
            covered[text].append(name)
    rule = "=" * 100
    sections = ("\n".join([rule, *names, rule, "", text]) for text, names in covered.items())
    return "\n\n".join(["ullage's binaries include the following software.", *sections]) + "\n"


def _files_of(crate: Crate, standard: Path) -> list[Path]:
    """With those of what it bundles, such as zstd's C. A crate with none gets the standard text."""
    own = [it for it in crate.directory.rglob("*") if _FILE_NAME.match(it.name) and it.is_file()]
    named = [standard / f"{name}.txt" for name in re.findall(r"[\w.-]+", crate.license)]
    if found := own or [path for path in named if path.exists()]:
        return found
    raise ReleaseError(f"{crate.name} comes with no text of its licence")
