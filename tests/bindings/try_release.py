"""Tries this machine's packages of a release on the mock cluster: try_release.py FOLDER PLATFORM

It needs only Python and a JDK, so that it runs on macOS and Windows too.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, timeout=300, **options)


def example(page, language):
    fence = rf"^```{language}\n(.*?)^```$"
    return re.search(fence, (ROOT / page).read_text("utf-8"), re.MULTILINE | re.DOTALL)[1]


def try_example(name, command, *program, **options):
    with subprocess.Popen([command, "mock"], stdout=subprocess.PIPE, text=True) as mock:
        try:
            address = mock.stdout.readline().strip()
            output_of(command, "topic", "create", "-n", address, "-t", "orders")
            printed = output_of(*program, address, **options)
        finally:
            mock.kill()
    if printed != "hello\n":
        sys.exit(f"{name} printed {printed!r}")
    print(f"{name} works")


def try_release(release, platform, scratch):
    (archive,) = release.glob(f"ullage-cli-*[0-9]-{platform}.*")
    shutil.unpack_archive(archive, scratch)
    (command,) = scratch.glob("ullage-cli-*/ullage*")

    pip = sys.executable, "-m", "pip", "install", "--no-index", "--only-binary=:all:"
    output_of(*pip, f"--find-links={release}", f"--target={scratch / 'site'}", "ullage")
    variables = {name: value for name, value in os.environ.items() if not name.startswith("ULLAGE")}
    variables["PYTHONPATH"] = str(scratch / "site")
    python = sys.executable, "-c", example("README.md", "python")
    try_example("the wheel", command, *python, env=variables, cwd=scratch)

    (jar,) = release.glob("ullage-*.jar")
    source = scratch / "Example.java"
    source.write_text(example("docs/java.md", "java"))
    try_example("the jar", command, "java", "-cp", jar, source)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        try_release(Path(sys.argv[1]).resolve(), sys.argv[2], Path(directory))
