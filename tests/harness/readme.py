"""The first example in each language, which the tests of each package run as a user would."""

import re
from pathlib import Path

from .admin import Admin
from .processes import HarnessError

README = Path(__file__).resolve().parents[2] / "README.md"
TOPIC = "orders"
GROUP = "billing"


def blocks(page: Path) -> list[tuple[str, str]]:
    """The language and the text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def examples(language: str, page: Path) -> list[str]:
    return [text for kind, text in blocks(page) if kind == language]


def example(language: str, page: Path | None = None) -> str:
    """A page's first block in that language: by default the README's Python, or the language's page."""
    page = page or (README if language == "python" else README.parent / f"docs/{language}.md")
    if found := examples(language, page):
        return found[0]
    raise HarnessError(f"{page} has no example in {language}")


def prepare(admin: Admin) -> None:
    """Creates the examples' topic, and moves their group past what earlier runs have sent."""
    admin.create_topic(TOPIC, 1, brokers=["broker-a"])
    for queue, end in admin.max_offsets(TOPIC).items():
        # A pull makes the group, without which 5.x takes no offset.
        admin.try_pull(TOPIC, queue, end, GROUP)
        admin.set_group_offset(GROUP, TOPIC, queue, end)
