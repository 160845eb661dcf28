"""C programs under the thread sanitizer, with the library and Rust's own built for it."""

import platform
import subprocess
from pathlib import Path

from .native import WARNINGS
from .processes import run_tool

_ROOT = Path(__file__).resolve().parents[2]
_BUILD = _ROOT / "target" / "sanitized"
_TARGET = f"{platform.machine()}-unknown-linux-gnu"


def compile_sanitized(source: str, directory: Path) -> Path:
    """Needs what `tests/run release` fetches: the source of Rust's library, and its crates."""
    settings = "RUSTC_BOOTSTRAP=1", "RUSTFLAGS=-Zsanitizer=thread"
    build = "cargo", "rustc", "--lib", "--crate-type=staticlib", "-Zbuild-std"
    options = "--no-default-features", "--features=mock", f"--target={_TARGET}"
    places = f"--target-dir={_BUILD}", f"--manifest-path={_ROOT / 'Cargo.toml'}"
    run_tool("env", *settings, *build, *options, *places)

    program = directory / Path(source).stem
    code = program.with_suffix(".o")
    compiler = "cc", "-std=c11", *WARNINGS, "-g", "-fsanitize=thread", f"-I{_ROOT / 'include'}"
    run_tool(*compiler, "-c", _ROOT / source, "-o", code)
    # The compiler's own runtime may be older than the one that Rust's code was made for.
    libraries = subprocess.check_output(["rustc", "--print", "target-libdir"], text=True).strip()
    (runtime,) = Path(libraries).glob("librustc*_rt.tsan.a")
    whole = "-Wl,--whole-archive", runtime, "-Wl,--no-whole-archive"
    library = _BUILD / _TARGET / "debug" / "libullage.a"
    run_tool("cc", code, library, *whole, "-pthread", "-lm", "-o", program)
    return program
