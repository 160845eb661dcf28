"""The installed library, used from outside the checkout as docs/c.md says."""

import os
import shlex
import subprocess

import pytest

from harness import packages, readme
from harness.native import WARNINGS, output_of, symbols
from harness.processes import run_tool

CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.16)
project(example C)
find_package(ullage 0.1 REQUIRED)
foreach(target ullage static)
  add_executable(${target} example.c)
  target_link_libraries(${target} ullage::${target})
endforeach()
"""


def install(built, directory):
    """Stages the tree and then moves it, as a distribution's package does."""
    target = f"CARGO_TARGET_DIR={built.directory.parent}"
    make = ["make", "-C", built.root / "bindings/c", "install", target, "strip=--strip-unneeded"]
    staging = [f"DESTDIR={directory / 'stage'}", "PREFIX=/opt/my tools"]
    run_tool("env", "ULLAGE_PROFILE=dev", *make, *staging)
    return (directory / "stage/opt/my tools").rename(directory / "my prefix")


@pytest.fixture(scope="module", params=["dev", pytest.param("release", marks=pytest.mark.release)])
def prefix(request, built, tmp_path_factory):
    directory = tmp_path_factory.mktemp("installed")
    if request.param == "release":
        return packages.unpack("c", "linux-x86_64", directory)
    return install(built, directory)


def clean(*command):
    """With nothing in the environment that could lead back to the checkout."""
    return ["env", "-i", f"PATH={os.environ['PATH']}", *command]


def flags(prefix, *arguments):
    search = f"PKG_CONFIG_PATH={prefix / 'lib/pkgconfig'}"
    return shlex.split(output_of(*clean(search, "pkg-config", "--cflags", "--libs", *arguments)))


def by_pkg_config(prefix, directory):
    programs = directory / "shared", directory / "static"
    compile_example = clean("cc", *WARNINGS, directory / "example.c", "-o")
    output_of(*compile_example, programs[0], *flags(prefix, "ullage"), f"-Wl,-rpath,{prefix}/lib")
    output_of(*compile_example, programs[1], *flags(prefix, "ullage-static"))
    return programs


def by_cmake(prefix, directory):
    (directory / "CMakeLists.txt").write_text(CMAKE_LISTS)
    build = directory / "build"
    output_of(*clean("cmake", "-S", directory, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"))
    output_of(*clean("cmake", "--build", build))
    return build / "ullage", build / "static"


def check_example(cluster, shared, static):
    for program in (shared, static):
        is_shared = "libullage.so.1" in output_of("readelf", "--dynamic", program)
        assert is_shared == (program == shared)
        readme.prepare(cluster.admin)
        before = sum(cluster.admin.max_offsets(readme.TOPIC).values())
        assert output_of(*clean(program, cluster.name_servers)) == "hello\n"
        committed = cluster.admin.group_offsets(readme.GROUP, readme.TOPIC)
        assert sum(committed.values()) == before + 1


@pytest.mark.parametrize("build", [by_pkg_config, by_cmake])
def test_the_manuals_example_runs_shared_and_static(prefix, cluster, tmp_path, build):
    (tmp_path / "example.c").write_text(readme.example("c"))
    check_example(cluster, *build(prefix, tmp_path))


def test_the_manuals_example_says_what_went_wrong(prefix, tmp_path):
    (tmp_path / "example.c").write_text(readme.example("c"))
    _, static = by_pkg_config(prefix, tmp_path)
    result = subprocess.run([static], capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 1 and "name_servers" in result.stderr


def test_the_manuals_cpp_example_runs(prefix, cluster, tmp_path):
    source, program = tmp_path / "example.cpp", tmp_path / "example"
    source.write_text(readme.example("cpp"))
    linking = [*flags(prefix, "ullage"), f"-Wl,-rpath,{prefix}/lib"]
    output_of(*clean("c++", "-std=c++17", *WARNINGS, source, "-o", program, *linking))
    readme.prepare(cluster.admin)
    assert output_of(*clean(program, cluster.name_servers)) == "hello\n"


def test_the_cpp_headers_are_installed_whole(prefix):
    includes = [flag for flag in flags(prefix, "ullage") if flag.startswith("-I")]
    source = prefix.parent / "user.cpp"
    source.write_text("#include <ullage_mock.hpp>\n")
    checks = [*WARNINGS, "-Wshadow", "-Wconversion", "-fsyntax-only"]
    output_of(*clean("c++", "-std=c++20", *checks, *includes, source))


def test_the_static_library_defines_only_the_exports(prefix):
    listing = ["nm", "--extern-only", "--defined-only", "--format=just-symbols"]
    defined = set(output_of(*listing, prefix / "lib/libullage.a").split())
    assert defined == symbols("defined", prefix / "lib/libullage.so.1")
