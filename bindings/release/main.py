"""The command line of `make-release`."""

import argparse
import hashlib
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import licenses
from packages import Packer, compile_for
from platforms import PLATFORMS, Platform
from tools import ROOT, ReleaseError, run, rust_path


def main() -> None:
    arguments = _parser().parse_args()
    platforms = [it for it in PLATFORMS if not arguments.platform or it.name in arguments.platform]
    try:
        output = arguments.output.resolve()
        if not arguments.fetch and output.exists() and (output.is_file() or any(output.iterdir())):
            raise ReleaseError(f"{output} is in use; remove it, or name another with --output")
        fetch(platforms)
        if not arguments.fetch:
            make(platforms, arguments.profile, output)
            print(f"The release is in {output}")
    except (ReleaseError, OSError) as error:
        sys.exit(f"make-release: {error}")


def fetch(platforms: Sequence[Platform]) -> None:
    for platform in platforms:
        if not rust_path("target-libdir", f"--target={platform.rust}").exists():
            run("rustup", "target", "add", platform.rust)
    run("cargo", "fetch", "--locked")


def make(platforms: Sequence[Platform], profile: str, output: Path) -> None:
    """Nothing reaches `output` before all is made."""
    for program in ("make", "nm", "mvn", "javac", *(it.compiler.split()[0] for it in platforms)):
        if not shutil.which(program):
            raise ReleaseError(f"{program} is missing; docs/install.md lists what is needed")
    crates = licenses.linked_crates(platforms)
    licenses.check(crates)
    with tempfile.TemporaryDirectory(prefix="ullage-release-") as name:
        scratch = Path(name)
        texts, packed = scratch / "licenses", scratch / "packed"
        texts.mkdir()
        shutil.copyfile(ROOT / "LICENSE", texts / "LICENSE")
        (texts / "THIRD-PARTY-LICENSES").write_text(licenses.notices(crates), "utf-8")
        shutil.copytree(texts, packed)

        packer = Packer(packed, scratch, texts)
        builds = {platform: compile_for(platform, profile) for platform in platforms}
        for platform, built in builds.items():
            packer.command(platform, built)
            packer.c_library(platform, built)
            packer.wheel(platform, built)
        packer.jar(builds)
        packer.source_archive()
        write_checksums(packed)
        shutil.copytree(packed, output, dirs_exist_ok=True)


def write_checksums(directory: Path) -> None:
    files = sorted(directory.iterdir())
    lines = [f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files]
    (directory / "SHA256SUMS").write_text("".join(lines))


def _parser() -> argparse.ArgumentParser:
    summary = "Makes the wheels, the archives and the jar of a release. Publishes nothing."
    parser = argparse.ArgumentParser("make-release", description=summary)
    names = [platform.name for platform in PLATFORMS]
    add = parser.add_argument
    add("--output", type=Path, default=ROOT / "target/dist", help="a new folder; target/dist")
    add("--platform", action="append", choices=names, help="only this one; may be repeated")
    add("--profile", default="release", help="cargo's profile; `quick` optimizes nothing")
    add("--fetch", action="store_true", help="only fetch the tools, Rust's targets and the crates")
    return parser


if __name__ == "__main__":
    main()
