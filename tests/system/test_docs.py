"""The manual's examples that no other tests run, its links, translations and API references."""

import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from itertools import takewhile
from urllib.request import urlopen

import pytest

from harness import readme
from harness.cache import free_port
from harness.command_line import CommandLine
from harness.processes import run_tool


def compile_rust(built, directory, text):
    source, program = directory / "example.rs", directory / "example"
    source.write_text(text)
    library = [f"--extern=ullage={built.directory}/libullage.rlib", f"-L{built.directory}/deps"]
    run_tool("rustc", "--edition=2024", "-Dwarnings", *library, source, "-o", program)
    return program


def test_the_first_rust_example_runs(built, cluster, tmp_path):
    readme.prepare(cluster.admin)
    program = compile_rust(built, tmp_path, readme.example("rust"))
    assert subprocess.check_output([program, cluster.name_servers], timeout=90) == b"hello\n"


def test_the_other_rust_examples_pass_their_own_assertions(built, tmp_path):
    _, *others = readme.examples("rust", built.root / "docs/rust.md")
    assert others
    # For a busy machine.
    patient = '.set("request_timeout_ms", "30s")?.set("send_timeout_ms", "40s")?.set("name_servers"'
    others = [text.replace('.set("name_servers"', patient) for text in others]
    # One program, since linking is what takes the time.
    modules = [
        f"mod example_{number} {{\n{text.replace('fn main', 'pub fn main')}}}\n"
        for number, text in enumerate(others)
    ]
    calls = [f"example_{number}::main().unwrap();" for number in range(len(others))]
    program = compile_rust(built, tmp_path, f"{''.join(modules)}fn main() {{ {''.join(calls)} }}")
    subprocess.run([program], check=True, timeout=120)


def test_the_program_for_kubernetes_gets_ready_consumes_and_closes(built, processes, mock):
    address, port = mock.stdout.strip(), free_port()
    program = readme.example("python", built.root / "docs/kubernetes.md")
    program = program.replace('("", 8080)', f'("127.0.0.1", {port})')
    variables = {"NAMESRV_ADDR": address, "ULLAGE_GROUP": "billing", "ULLAGE_FROM": "first"}
    variables |= {"PYTHONPATH": str(built.root / "bindings/python")}
    variables |= {"ULLAGE_LIBRARY": str(built.shared_library)}
    pod = processes.start(sys.executable, "-uc", program, environment=variables)

    def passes(probe):
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/{probe}") as answer:
            return answer.status == 200

    pod.wait_until(lambda: passes("live"), "its liveness")
    assert not passes("ready")
    command = CommandLine(built.command, processes, address)
    command.run("topic", "create", "-t", "orders")
    command.run("produce", "-t", "orders", input=b"hello\n")
    pod.wait_until(lambda: passes("ready") and "hello" in pod.stdout, "the message")
    assert pod.stop() == 0


def test_the_first_python_example_prints_what_was_sent(built, processes, mock):
    address = mock.stdout.strip()
    command = CommandLine(built.command, processes, address)
    command.run("topic", "create", "-t", "orders")
    command.run("produce", "-t", "orders", input=b"hello\n")
    program = readme.example("python", built.root / "docs/python.md")
    variables = {"PYTHONPATH": str(built.root / "bindings/python")}
    variables |= {"ULLAGE_LIBRARY": str(built.shared_library)}
    printer = processes.start(
        sys.executable, "-uc", program.replace("127.0.0.1:9876", address), environment=variables
    )
    printer.wait_until(lambda: printer.stdout == "hello\n", "the message")


def test_every_command_in_the_manual_has_flags_that_exist(built):
    pages = [readme.README, *built.root.glob("docs/*.md")]
    scripts = "".join(text for page in pages for text in readme.examples("sh", page))
    commands = re.findall(r"(?m)(?:^|\| )ullage (.*)", scripts.replace("\\\n", ""))
    assert commands
    refused = []
    for command in commands:
        words = takewhile(lambda word: word[:1] not in "|&<>", shlex.split(command, comments=True))
        # The parser reads all that comes before `--help`, and then nothing is run.
        result = subprocess.run([built.command, *words, "--help"], capture_output=True, check=False)
        if b"unexpected argument" in result.stderr or b"unrecognized subcommand" in result.stderr:
            refused.append(command)
    assert refused == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_lists_every_page(built):
    pages = sorted(built.root.glob("docs/*.md"))
    broken = []
    for page in [*built.root.glob("*.md"), *pages]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
    listed = readme.README.read_text() + (built.root / "README.zh-CN.md").read_text()
    assert [page.name for page in pages if f"(docs/{page.name})" not in listed] == []


def facts(page):
    """What a translation shares with its original: all but the words, and the examples' comments."""
    prose = re.sub(r"(?ms)^```.*?^```$", "", page.read_text())
    links = re.findall(r"\]\((.*?)\)", prose)
    prose = re.sub(r"\]\(.*?\)", "", prose)
    figure = r"\d+(?:[.,]\d+)*(?: (?:[KMG]i)?B\b| [mµ]s\b)?"
    return {
        "examples": [(kind, re.sub(r" +# .*", "", text)) for kind, text in readme.blocks(page)],
        "code": Counter(re.findall(r"`(.*?)`", prose)),
        "links": Counter(link.replace(".zh-CN", "") for link in links),
        # By cell, so that no figure can stand in another's place.
        "figures in tables": [
            [sorted(re.findall(figure, cell)) for cell in row.split("|")]
            for row in re.findall(r"(?m)^\|.*", prose)
        ],
        "figures": Counter(re.findall(figure, prose)),
    }


@pytest.mark.parametrize("name", ["README", "docs/tutorial"])
def test_the_chinese_page_has_the_examples_figures_and_links_of_the_english(built, name):
    english, chinese = facts(built.root / f"{name}.md"), facts(built.root / f"{name}.zh-CN.md")
    for kind, found in english.items():
        assert found and chinese[kind] == found, kind


@pytest.mark.release
def test_the_api_references_build_with_no_warning(built):
    environment = {**os.environ, "ULLAGE_LIBRARY": str(built.shared_library)}
    subprocess.run([built.root / "docs/build-api"], env=environment, check=True, timeout=1200)
    pages = ["rust/ullage/struct.Consumer.html", "python/ullage.html"]
    for page in [*pages, "java/org/ullage/Consumer.html"]:
        assert "rejoin" in (built.directory.parent / "api" / page).read_text(), page
