"""Load the runner into an interpreter that does not have it installed. Run as a script, be a worker or replay cells."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from types import ModuleType

PACKAGE = "_jaxrewrite_runner"
CLOUDPICKLE_VARIABLE = "JAXREWRITE_CLOUDPICKLE"


def load_package(name: str, folder: str) -> ModuleType:
    """Import one package without putting its neighbours, our other dependencies, on the path."""
    if name not in sys.modules:
        file = os.path.join(folder, "__init__.py")
        spec = importlib.util.spec_from_file_location(name, file, submodule_search_locations=[folder])
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def load(module: str) -> ModuleType:
    load_package(PACKAGE, os.path.dirname(os.path.abspath(__file__)))
    return importlib.import_module(f"{PACKAGE}.{module}")


def cloudpickle() -> ModuleType:
    """The user's own if there is one, else ours."""
    try:
        return importlib.import_module("cloudpickle")
    except ImportError:
        return load_package("cloudpickle", os.environ[CLOUDPICKLE_VARIABLE])


if __name__ == "__main__":
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    if sys.version_info < (3, 10):  # noqa: UP036 (this is the user's interpreter)
        sys.exit("Python 3.10 or later is needed")
    if sys.argv[1:2] == ["--replay"]:
        load("replay").main(sys.argv[2])
    else:
        load("worker").main()
