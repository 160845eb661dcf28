"""The README's Rust example, and the links of the manual."""

import re
import subprocess

from harness import readme
from harness.processes import run_tool


def test_the_rust_example_of_the_readme_runs(built, cluster, tmp_path):
    readme.prepare(cluster.admin)
    source, program = tmp_path / "example.rs", tmp_path / "example"
    source.write_text(readme.example("rust"))
    library = [f"--extern=ullage={built.directory}/libullage.rlib", f"-L{built.directory}/deps"]
    run_tool("rustc", "--edition=2024", "-Dwarnings", *library, source, "-o", program)
    assert subprocess.check_output([program, cluster.name_servers], timeout=90) == b"hello\n"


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
