"""The manual's examples that no package's tests run, and its links."""

import re
import subprocess
import sys
from contextlib import suppress
from urllib.request import urlopen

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


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_lists_every_page(built):
    pages = sorted(built.root.glob("docs/*.md"))
    broken = []
    for page in [readme.README, *pages]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
    assert [p.name for p in pages if f"(docs/{p.name})" not in readme.README.read_text()] == []
