"""The packages of a release, each used as docs/install.md says, on the oldest system that it names."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from harness import packages, readme, windows
from harness.java_package import JAVAC
from harness.native import WARNINGS, output_of, symbols
from harness.processes import run_tool

pytestmark = pytest.mark.release

# For each platform: zig's name for it, its wheel's tag, and its library in the jar.
PLATFORMS = {
    "linux-x86_64": ("x86_64-linux-gnu.2.17", "manylinux_2_17_x86_64", "libullage_jni.so"),
    "linux-aarch64": ("aarch64-linux-gnu.2.17", "manylinux_2_17_aarch64", "libullage_jni.so"),
    "linux-musl-x86_64": ("x86_64-linux-musl", "musllinux_1_2_x86_64", "libullage_jni.so"),
    "macos-aarch64": ("aarch64-macos.11.0", "macosx_11_0_arm64", "libullage_jni.dylib"),
    "macos-x86_64": ("x86_64-macos.11.0", "macosx_11_0_x86_64", "libullage_jni.dylib"),
    "windows-x86_64": ("x86_64-windows-gnu", "win_amd64", "ullage_jni.dll"),
}
WITH_GLIBC = ["linux-x86_64", "linux-aarch64"]
LINUX = [*WITH_GLIBC, "linux-musl-x86_64"]
WINDOWS = "windows-x86_64"
LICENSES = {"LICENSE", "THIRD-PARTY-LICENSES"}
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "--no-cache-dir"]
CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.16)
project(example C)
find_package(ullage REQUIRED)
add_executable(example example.c)
target_link_libraries(example ullage::ullage)
"""
LOAD_LIBRARY = """
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char **arguments) {
    void *library = dlopen(arguments[count - 1], RTLD_NOW);
    puts(library && dlsym(library, arguments[1]) ? "found" : dlerror());
}
"""


def on_linux(platform, program):
    if platform in WITH_GLIBC:
        return packages.on_old_glibc(platform.removeprefix("linux-"), program)
    assert "ld-linux" not in output_of("readelf", "--program-headers", program)
    return [program]


def compile_for(platform, text, directory, *flags):
    source, program = directory / "program.c", directory / "program"
    source.write_text(text)
    compiler = [packages.ZIG, "cc", "-target", PLATFORMS[platform][0], "-O1", "-dynamic"]
    run_tool(*compiler, *WARNINGS, source, "-o", program, *flags)
    return program


def pkg_config(tree, name):
    search = f"PKG_CONFIG_PATH={tree / 'lib/pkgconfig'}"
    return shlex.split(output_of("env", search, "pkg-config", "--cflags", "--libs", name))


def install_wheel(platform, directory):
    """pip chooses it from the release's folder."""
    choice = [f"--platform={PLATFORMS[platform][1]}", "--only-binary=:all:", "--no-index"]
    places = [f"--find-links={packages.folder()}", f"--target={directory / 'site'}"]
    run_tool(*PIP, "install", *choice, *places, "ullage")
    return directory / "site"


def library_of_jar(platform, directory):
    with zipfile.ZipFile(packages.file("*.jar")) as jar:
        return Path(
            jar.extract(f"org/ullage/native/{platform}/{PLATFORMS[platform][2]}", directory)
        )


def binaries(platform, directory):
    """The command, and the shared libraries of the C archive, the wheel and the jar."""
    names = "libullage.so.1", "libullage.dylib", "ullage.dll"
    tree, site = packages.unpack("c", platform, directory), install_wheel(platform, directory)
    (command,) = packages.unpack("cli", platform, directory).glob("ullage*")
    (for_c,) = (file for file in tree.rglob("*") if file.name in names)
    (for_python,) = site.glob("ullage/*ullage.*")
    return command, for_c, for_python, library_of_jar(platform, directory)


def check_example(cluster, *command):
    readme.prepare(cluster.admin)
    before = sum(cluster.admin.max_offsets(readme.TOPIC).values())
    # Python under Wine may not start with the streams that it would inherit.
    pipes = {"input": "", "capture_output": True, "text": True}
    done = subprocess.run([*command, cluster.name_servers], **pipes, timeout=600, check=False)
    assert (done.returncode, done.stdout) == (0, "hello\n"), done.stderr
    assert sum(cluster.admin.group_offsets(readme.GROUP, readme.TOPIC).values()) == before + 1


def check_command(cluster, topic, *command):
    output_of(*command, "topic", "create", "-n", cluster.name_servers, "-t", topic)
    assert cluster.admin.max_offsets(topic)


def test_the_release_is_complete_and_its_checksums_hold(built):
    version = tomllib.loads((built.root / "Cargo.toml").read_text())["package"]["version"]
    expected = {f"ullage-{version}.jar", f"ullage-{version}.tar.gz", *LICENSES}
    for platform, (_, tag, _) in PLATFORMS.items():
        suffix = "zip" if "windows" in platform else "tar.gz"
        expected |= {f"ullage-{kind}-{version}-{platform}.{suffix}" for kind in ("c", "cli")}
        expected.add(f"ullage-{version}-py3-none-{tag}.whl")
    assert {file.name for file in packages.folder().iterdir()} == {*expected, "SHA256SUMS"}
    report = output_of("env", "-C", packages.folder(), "sha256sum", "--check", "SHA256SUMS")
    assert set(report.splitlines()) == {f"{name}: OK" for name in expected}


@pytest.mark.parametrize("platform", PLATFORMS)
def test_each_package_carries_the_licences(platform, tmp_path):
    (in_wheel,) = install_wheel(platform, tmp_path).glob("*.dist-info/licenses")
    places = [packages.unpack(kind, platform, tmp_path) for kind in ("c", "cli")]
    places += [in_wheel, zipfile.Path(packages.file("*.jar"), "META-INF/")]
    for name in LICENSES:
        assert {(it / name).read_bytes() for it in places} == {packages.file(name).read_bytes()}
    notices = packages.file("THIRD-PARTY-LICENSES").read_text()
    assert all(part in notices for part in ("\nring v", "For Zstandard software", "MinGW-w64"))


@pytest.mark.parametrize("platform", LINUX)
def test_linux_binaries_are_stripped_and_need_only_an_old_c_library(platform, tmp_path):
    for binary in binaries(platform, tmp_path):
        facts = output_of("readelf", "--wide", "--sections", "--dynamic", "-V", binary)
        assert ".symtab" not in facts and ".debug_info" not in facts, binary
        needed = set(re.findall(r"Shared library: \[(.*?)\.so", facts))
        minors = [int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", facts)]
        if platform in WITH_GLIBC:
            assert max(minors) <= 17, binary
            assert all(re.fullmatch("lib(c|dl|m|pthread|rt|util)|ld-linux.*", it) for it in needed)
        else:
            assert needed <= {"libc"} and not minors, binary


@pytest.mark.parametrize("name", ["ullage", "ullage-static"])
@pytest.mark.parametrize("platform", LINUX)
def test_the_c_example_runs_on_linux(platform, name, cluster, tmp_path):
    tree = packages.unpack("c", platform, tmp_path)
    # Other compilers link an unwinder unasked.
    more = f"-Wl,-rpath,{tree}/lib" if name == "ullage" else "-lunwind"
    program = compile_for(platform, readme.example("c"), tmp_path, *pkg_config(tree, name), more)
    assert ("libullage.so.1" in output_of("readelf", "--dynamic", program)) == (name == "ullage")
    check_example(cluster, *on_linux(platform, program))


@pytest.mark.parametrize("platform", LINUX)
def test_the_command_runs_on_linux(platform, cluster, topic, tmp_path):
    command = packages.unpack("cli", platform, tmp_path) / "ullage"
    check_command(cluster, topic, *on_linux(platform, command))


@pytest.mark.parametrize("platform", WITH_GLIBC)
def test_the_readmes_example_runs_on_the_oldest_glibc(platform, cluster, tmp_path):
    python = packages.old_python(platform.removeprefix("linux-"))
    python = ["env", "-i", f"PATH={os.environ['PATH']}", *python, "-c"]
    assert (
        output_of(*python, "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))") == "glibc 2.17\n"
    )
    site = f"import sys; sys.path.insert(0, {str(install_wheel(platform, tmp_path))!r})\n"
    check_example(cluster, *python, site + readme.example("python"))


@pytest.mark.parametrize("platform", LINUX)
def test_the_libraries_of_the_wheel_and_the_jar_load_on_linux(platform, tmp_path):
    """No JVM for these systems is at hand, and no Python for musl."""
    *_, for_python, for_java = binaries(platform, tmp_path)
    loader = on_linux(platform, compile_for(platform, LOAD_LIBRARY, tmp_path, "-ldl"))
    assert output_of(*loader, "ullage_mock_new", for_python) == "found\n"
    assert output_of(*loader, "JNI_OnLoad", for_java) == "found\n"
    assert symbols("defined", for_java) == {"JNI_OnLoad"}


def test_the_c_example_runs_under_wine(cluster, tmp_path):
    tree, build = packages.unpack("c", WINDOWS, tmp_path), tmp_path / "build"
    (tmp_path / "example.c").write_text(readme.example("c"))
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_LISTS)
    cross = "-DCMAKE_SYSTEM_NAME=Windows", f"-DCMAKE_C_COMPILER={windows.COMPILER}"
    run_tool("cmake", "-S", tmp_path, "-B", build, *cross, f"-DCMAKE_PREFIX_PATH={tree}")
    run_tool("cmake", "--build", build)
    search = windows.path(tree / "bin")
    check_example(cluster, *windows.command(build / "example.exe", WINEPATH=search))


def test_the_command_runs_under_wine(cluster, topic, tmp_path):
    command = packages.unpack("cli", WINDOWS, tmp_path) / "ullage.exe"
    check_command(cluster, topic, *windows.command(command))


def test_the_readmes_example_runs_under_wine(cluster, tmp_path):
    (tmp_path / "hello.py").write_text(readme.example("python"))
    python = windows.command(
        windows.packages() / "python.exe",
        windows.path(tmp_path / "hello.py"),
        ULLAGE_LIBRARY="",
        PYTHONPATH=windows.path(install_wheel(WINDOWS, tmp_path)),
        WINEPATH=windows.path(windows.packages() / "Library/bin"),
    )
    check_example(cluster, *python)


def test_the_java_example_runs_under_wine(cluster, tmp_path):
    jar, source = packages.file("*.jar"), tmp_path / "Example.java"
    source.write_text(readme.example("java"))
    run_tool(*JAVAC, "-cp", jar, source)
    java = windows.packages() / "Library/lib/jvm/bin/java.exe"
    class_path = f"{windows.path(jar)};{windows.path(tmp_path)}"
    check_example(cluster, *windows.command(java, "-cp", class_path, "Example"))


@pytest.mark.parametrize("platform", ["macos-aarch64", "macos-x86_64"])
def test_the_c_example_links_for_macos_and_nothing_needs_a_framework(platform, tmp_path):
    command, for_c, *others = binaries(platform, tmp_path)
    flags = pkg_config(for_c.parents[1], "ullage")
    program = compile_for(platform, readme.example("c"), tmp_path, *flags)
    assert b"@rpath/libullage.dylib\0" in program.read_bytes()
    for binary in (command, for_c, *others):
        content = binary.read_bytes()
        assert content.startswith(b"\xcf\xfa\xed\xfe"), binary
        load_commands = content[32:][: int.from_bytes(content[20:24], "little")]
        assert b"/usr/lib/libSystem" in load_commands and b".framework/" not in load_commands, (
            binary
        )
        # On Arm, macOS runs nothing that lacks a signature.
        assert platform == "macos-x86_64" or b"\xfa\xde\x0c\xc0" in content, binary


def test_the_workflows_trial_passes_here(built):
    trial = built.root / "tests/bindings/try_release.py"
    report = subprocess.check_output([sys.executable, trial, packages.folder(), "linux-x86_64"])
    assert report == b"the wheel works\nthe jar works\n"


def test_pip_builds_the_source_archive(built, cluster, tmp_path):
    clean = ["env", "-u", "ULLAGE_LIBRARY"]
    variables = ["ULLAGE_PROFILE=quick", f"CARGO_TARGET_DIR={built.directory.parent}"]
    options = ["--no-index", "--no-build-isolation", f"--target={tmp_path}"]
    run_tool(*clean, *variables, *PIP, "install", *options, packages.file("ullage-[0-9]*.tar.gz"))
    python = [*clean, f"PYTHONPATH={tmp_path}", sys.executable]
    check_example(cluster, *python, "-c", readme.example("python"))


def test_a_folder_in_use_is_refused_and_left_alone(tmp_path):
    (tmp_path / "mine").write_text("kept")
    command = [packages.MAKE_RELEASE, f"--output={tmp_path}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 1 and "is in use" in done.stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["kept"]


def test_the_workflow_passes_actionlint(built):
    workflows = [*built.root.glob(".github/workflows/*.yml")]
    assert workflows and output_of(packages.actionlint(), *workflows) == ""


def test_the_oldest_rust_that_the_readme_names_compiles_the_crate(built):
    manifest, oldest = built.root / "Cargo.toml", packages.oldest_rust()
    assert tomllib.loads(manifest.read_text())["package"]["rust-version"] == oldest
    places = f"--manifest-path={manifest}", f"--target-dir={built.directory.parent / 'oldest-rust'}"
    run_tool("rustup", "run", oldest, "cargo", "check", "--locked", "--profile=quick", *places)
