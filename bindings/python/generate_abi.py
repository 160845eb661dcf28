"""Writes ullage/_abi.py and ullage/_constants.py from the C headers. Run it when those change."""

from __future__ import annotations

import re
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent / "ullage"
INCLUDE = PACKAGE.parents[2] / "include"
NOTICE = "Generated from the C headers by generate_abi.py; do not edit."

SCALARS = {
    "void": "None",
    "bool": "BOOL",
    "double": "DOUBLE",
    "size_t": "SIZE",
    "int32_t": "I32",
    "uint32_t": "U32",
    "int64_t": "I64",
    "uint64_t": "U64",
    "const char *": "TEXT",
}
# The C type alone does not say how Python fills or reads these.
FIELD_TYPES = {
    ("View", "data"): "PTR",
    ("Message", "body"): "TEXT",
    ("Message", "properties"): "ctypes.POINTER(TEXT)",
    ("MessageFields", "body"): "TEXT",
    ("MessageFields", "properties"): "ctypes.POINTER(TEXT)",
    ("MockOptions", "delay_levels_ms"): "ctypes.POINTER(I64)",
}
# The header says that these do not block, but they read files or join a thread.
SLOW = {"consumer_new", "producer_new", "reader_new", "admin_new", "admin_free", "mock_free"}
# Each class has its docstring, and a pattern for its constants whose group is the member's name.
ENUMS = {
    "ErrorCode": ("The exact cause of an `UllageError`. ullage.h describes each.", r"ERROR_(\w+)"),
    "Outcome": (
        "What becomes of a message. The methods of `Message` describe each.",
        r"(ACK|RETRY|DEAD_LETTER|RELEASE)",
    ),
    "EventKind": ("What happened to a consumer.", r"EVENT_(\w+)"),
    "SendStatus": (
        "How safely a message is stored. All but OK mean on the master, without a flush or a copy.",
        r"SEND_(?!\w+_STORED)(\w+)",
    ),
    "TransactionState": (
        "How the local work of a transaction ended. With UNKNOWN the broker asks again.",
        r"TRANSACTION_(\w+)",
    ),
    "Seek": ("Where a seek or a reset moves a queue to.", r"SEEK_(\w+)"),
    "SendFailure": ("Whether a send that failed may have been stored.", r"SEND_(\w+_STORED)"),
}

ABI_PREAMBLE = f'''"""The structs and functions of ullage.h and ullage_mock.h.

A function is named without `ullage_`, and has its result's type and then those of its arguments.

{NOTICE}
"""

from __future__ import annotations

import ctypes
from typing import Any

BOOL, DOUBLE, SIZE = ctypes.c_bool, ctypes.c_double, ctypes.c_size_t
I32, U32, I64, U64 = ctypes.c_int32, ctypes.c_uint32, ctypes.c_int64, ctypes.c_uint64
PTR, TEXT = ctypes.c_void_p, ctypes.c_char_p
'''
CONSTANTS_PREAMBLE = f'''"""The numbers of ullage.h.

{NOTICE}
"""

from enum import IntEnum
'''


def read_headers() -> str:
    return (INCLUDE / "ullage.h").read_text() + (INCLUDE / "ullage_mock.h").read_text()


def generate(headers: str) -> dict[str, str]:
    """The text of each file, by its name."""
    return {
        "_abi.py": "\n\n".join([ABI_PREAMBLE, *structs(headers), functions(headers)]),
        "_constants.py": "\n\n".join([CONSTANTS_PREAMBLE, *enums(headers)]),
    }


def class_name(struct: str) -> str:
    """`ullage_batch_row_t` is `BatchRow`."""
    return struct.removeprefix("ullage_").removesuffix("_t").title().replace("_", "")


def parse(declaration: str) -> tuple[str, str]:
    """The ctypes type and the name of a field, an argument or a function."""
    name = re.findall(r"\w+", declaration)[-1]
    c_type = declaration.strip().removesuffix(name).strip()
    if c_type in SCALARS:
        return SCALARS[c_type], name
    if c_type.startswith("struct ") and "*" not in c_type:
        return class_name(c_type.removeprefix("struct ")), name
    # A type of the library's that is no struct is a pointer to a function.
    if "*" in c_type or c_type.startswith("ullage_"):
        return "PTR", name
    raise ValueError(f"no ctypes type is known for {declaration!r}")


def structs(headers: str) -> list[str]:
    code = re.sub(r"//.*", "", headers)
    classes = []
    for struct, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", code, re.DOTALL):
        name = class_name(struct)
        lines = [f"class {name}(ctypes.Structure):", "    _fields_ = ["]
        for kind, field in map(parse, body.split(";")[:-1]):
            lines.append(f'        ("{field}", {FIELD_TYPES.get((name, field), kind)}),')
        classes.append("\n".join([*lines, "    ]\n"]))
    return classes


def functions(headers: str) -> str:
    blocking: list[str] = []
    quick: list[str] = []
    pattern = r"((?:^///.*\n)+)(\w[\w *]*ullage_\w+)\(([^)]*)\);"
    for comment, head, arguments in re.findall(pattern, headers, re.MULTILINE):
        result, name = parse(head)
        name = name.removeprefix("ullage_")
        types = [result, *(parse(each)[0] for each in arguments.split(",") if each != "void")]
        signature = f"{result}," if len(types) == 1 else ", ".join(types)
        table = blocking if "; blocks" in comment or name in SLOW else quick
        table.append(f'    "{name}": ({signature}),\n')
    return f"""\
# These wait, read files or join a thread, so they release the GIL.
BLOCKING: dict[str, tuple[Any, ...]] = {{
{"".join(blocking)}}}

# These keep the GIL: to win it back from a busy thread would take far longer than the call.
QUICK: dict[str, tuple[Any, ...]] = {{
{"".join(quick)}}}
"""


def enums(headers: str) -> list[str]:
    unplaced = dict(
        re.findall(r"^#define ULLAGE_(?!VERSION|OK\b)(\w+) (\S+)$", headers, re.MULTILINE)
    )
    classes = []
    for name, (docstring, pattern) in ENUMS.items():
        lines = [f"class {name}(IntEnum):", f'    """{docstring}"""', ""]
        for constant in list(unplaced):
            if match := re.fullmatch(pattern, constant):
                lines.append(f"    {match[1]} = {unplaced.pop(constant)}")
        classes.append("\n".join(lines) + "\n")
    if unplaced:
        raise ValueError(f"no class in ENUMS takes {', '.join(unplaced)}")
    return classes


if __name__ == "__main__":
    for file, text in generate(read_headers()).items():
        (PACKAGE / file).write_text(text)
