"""Writes the Python reference with pdoc, for docs/build-api: python_api.py DIRECTORY"""

import inspect
import re
import sys
import typing
import warnings
from pathlib import Path

import pdoc

import ullage


def send_classes_home() -> None:
    """The package renames its classes' modules, but pdoc needs their sources and imports."""
    for _, module in inspect.getmembers(ullage, inspect.ismodule):
        for name in re.findall(r"(?m)^class (\w+)", inspect.getsource(module)):
            if name in ullage.__all__:
                kind = getattr(module, name)
                kind.__module__ = module.__name__
                if issubclass(kind, tuple):
                    # A named tuple's constructor belongs to no module.
                    kind.__new__.__annotations__ = typing.get_type_hints(kind)


if __name__ == "__main__":
    send_classes_home()
    pdoc.render.configure(show_source=False)
    modules = "ullage", "ullage.testing", "ullage.opentelemetry", "ullage.prometheus"
    with warnings.catch_warnings(record=True, action="always") as caught:
        pdoc.pdoc(*modules, output_directory=Path(sys.argv[1]))
    sys.exit("\n".join(str(warning.message) for warning in caught) or None)
