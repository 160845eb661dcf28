"""Installs the Python package as a user would, and runs the README's example with it."""

import os
import re
import subprocess
import sys
import venv

import pytest

from harness import pythons, readme

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "--no-cache-dir"]
# The tests have no network, so the build uses the hatchling of their own environment.
OFFLINE = ["--no-index", "--no-build-isolation"]
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith("ULLAGE")}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def build():
    return lambda *arguments, **variables: run(*PIP, *arguments, *OFFLINE, env=CLEAN | variables)


@pytest.fixture
def python(tmp_path):
    """Runs the interpreter of an empty environment, outside the checkout."""
    venv.create(tmp_path / "venv", symlinks=True)
    return lambda *arguments: run(
        tmp_path / "venv/bin/python", "-I", *arguments, cwd=tmp_path, env=CLEAN, timeout=120
    )


def run_example(python, cluster):
    readme.prepare(cluster.admin)
    assert python("-c", readme.example("python"), cluster.name_servers) == "hello\n"
    ends = {queue: end for queue, end in cluster.admin.max_offsets(readme.TOPIC).items() if end}
    assert ends.items() <= cluster.admin.group_offsets(readme.GROUP, readme.TOPIC).items()


def test_the_wheel_runs_the_readmes_example(build, python, built, cluster, tmp_path):
    source, library = built.root / "bindings/python", str(built.shared_library)
    build("wheel", f"--wheel-dir={tmp_path}", source, ULLAGE_LIBRARY=library)
    [wheel] = tmp_path.glob("*.whl")
    run(*PIP, f"--python={tmp_path}/venv/bin/python", "install", "--no-index", wheel)
    run_example(python, cluster)

    [package] = tmp_path.glob("venv/lib/*/site-packages/ullage")
    needs = run("readelf", "--version-info", "--wide", package / "libullage.so")
    glibc = max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs)))
    version = python("-c", "import ullage.testing; print(ullage.__version__)").strip()
    assert wheel.name == f"ullage-{version}-py3-none-manylinux_2_{glibc}_{os.uname().machine}.whl"
    assert (package / "py.typed").exists()

    (tmp_path / "test_user.py").write_text(
        "def test(ullage_cluster): assert ullage_cluster.name_servers.startswith('127.0.0.1:')"
    )
    environment = {**CLEAN, "PYTHONPATH": str(package.parent)}
    assert "1 passed" in run(
        sys.executable, "-m", "pytest", "test_user.py", cwd=tmp_path, env=environment
    )


@pytest.mark.release
def test_the_git_url_runs_the_readmes_example(build, python, built, cluster, tmp_path):
    """It installs what is committed."""
    url = f"git+{built.root.as_uri()}#subdirectory=bindings/python"
    prefix, target = f"--prefix={tmp_path / 'venv'}", str(built.directory.parent)
    build("install", "--ignore-installed", prefix, url, CARGO_TARGET_DIR=target)
    run_example(python, cluster)


@pytest.mark.release
@pytest.mark.parametrize("version", pythons.VERSIONS)
def test_tasks_forks_and_signals_work_on_other_pythons(built, version):
    environment = {**CLEAN, "ULLAGE_LIBRARY": str(built.shared_library)}
    names = "arun", "awaiting", "guests", "loops"
    tests = [built.root / f"bindings/python/tests/test_{name}.py" for name in names]
    run(pythons.python(version), "-m", "pytest", "--quiet", *tests, env=environment)
