"""Builds the members, beside copies of all they need, so that a rebuild does not disturb a run.

A member logs `started`, then a `message` line at the end of each call of its handler. A call takes
5 ms, and fails the first attempt at a message whose keys end in `00`. Events go to standard error.
The end of the input closes the consumer.
"""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from harness import java_package
from harness.launch import LIGHT_JVM
from harness.processes import run_tool

# Linux may share the processor by session. In a single one, a JVM that starts holds up the relays.
OWN_SESSION = "setsid"
_MEMBERS = Path(__file__).with_name("members")
_ROOT = Path(__file__).resolve().parents[2]
# The whole heap is resident from the start, so that only a leak makes the process grow.
_FIXED_HEAP = ("-Xms32m", "-Xmx32m", "-XX:+AlwaysPreTouch")


@dataclass
class Programs:
    sender: Path
    shop: list[object]
    members: dict[str, list[object]]  # by language


def prepare(built: Path, into: Path) -> Programs:
    """`built` is where cargo left the libraries and `examples/sender`."""
    into.mkdir(parents=True)
    library = shutil.copy(built / "libullage.so", into / "libullage.so.1")
    jar = shutil.copy(java_package.jar(built / "libullage.a"), into)
    shutil.copytree(_ROOT / "bindings/python/ullage", into / "ullage")
    python = ["env", f"ULLAGE_LIBRARY={library}", sys.executable]
    run_tool(*java_package.JAVAC, "-cp", jar, "-d", into, _MEMBERS / "Member.java")
    run_tool(
        *["cc", "-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{_ROOT / 'include'}"],
        *[_MEMBERS / "member.c", library, f"-Wl,-rpath,{into}", "-o", into / "member"],
    )
    members: dict[str, list[object]] = {
        "C": [into / "member"],
        "Python": [*python, shutil.copy(_MEMBERS / "member.py", into)],
        "Java": ["java", *LIGHT_JVM, *_FIXED_HEAP, "-cp", f"{jar}:{into}", "Member"],
    }
    sender = Path(shutil.copy(built / "examples/sender", into))
    return Programs(sender, [*python, shutil.copy(_MEMBERS / "shop.py", into)], members)
