"""Where things are, and how other programs are run."""

import os
import subprocess
import sysconfig
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VERSION: str = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
ZIG = Path(sysconfig.get_path("purelib"), "ziglang")


class ReleaseError(Exception):
    pass


def run(*command: str | Path, directory: Path = ROOT, **variables: str | Path) -> str:
    """Returns the command's standard output, and shows its standard error."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    try:
        done = subprocess.run(
            command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True, check=False
        )
    except FileNotFoundError:
        raise ReleaseError(f"{command[0]} is missing") from None
    if done.returncode:
        raise ReleaseError(f"this failed: {' '.join(map(str, command))}\n{done.stdout}")
    return done.stdout


def rust_path(name: str, *options: str) -> Path:
    """Such as `sysroot`."""
    return Path(run("rustc", "--print", name, *options).strip())
