"""C and C++ programs, built against the shared library in the build directory."""

import os
import subprocess
from pathlib import Path

from .processes import HarnessError, run_tool

_ROOT = Path(__file__).resolve().parents[2]
_LIBRARIES = _ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"
_COMPILERS = {".c": ("cc", "-std=c11"), ".cpp": ("c++", "-std=c++17")}

WARNINGS = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")
VALGRIND = (
    *["valgrind", "--quiet", "--error-exitcode=99", "--fair-sched=yes", "--read-inline-info=no"],
    *["--leak-check=full", "--errors-for-leak-kinds=definite,indirect,possible"],
    *["--num-callers=40", f"--suppressions={_ROOT / 'tests/c/valgrind.supp'}"],
)


def compile_program(source: str, directory: Path) -> Path:
    """Builds a source, named from the top of the repository, and returns the program."""
    program = directory / Path(source).stem
    compiler = [*_COMPILERS[Path(source).suffix], *WARNINGS, "-g", "-pthread"]
    link = [f"-L{_LIBRARIES}", "-lullage", f"-Wl,-rpath,{_LIBRARIES}"]
    run_tool(*compiler, f"-I{_ROOT / 'include'}", _ROOT / source, "-o", program, *link)
    return program


def output_of(*command: str | Path) -> str:
    """Runs a command, which must succeed and write nothing to standard error."""
    result = subprocess.run(command, capture_output=True, text=True, timeout=1800, check=False)
    if result.returncode or result.stderr:
        raise HarnessError(f"exit status {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout


def symbols(kind: str, binary: Path) -> set[str]:
    """The dynamic symbols that are `defined` or `undefined`."""
    names = output_of("nm", "--dynamic", "--format=just-symbols", f"--{kind}-only", binary)
    return set(names.split())
