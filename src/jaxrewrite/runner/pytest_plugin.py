"""Tells the recorder how each test ends, and lets it see the modules that pytest would load by itself.

It is imported before pytest starts, which pytest warns of unless it reads this: PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

_VARIABLE = "PYTEST_PLUGINS"
_recorders: list[Any] = []


def enlist(recorder: Any) -> None:
    _recorders.append(recorder)
    os.environ[_VARIABLE] = ",".join([*_others(), __name__])


def _others() -> list[str]:
    return [name for name in os.environ.get(_VARIABLE, "").split(",") if name not in ("", __name__)]


def pytest_configure(config: Any) -> None:
    # A process that the tests start may have no way to import this module.
    os.environ[_VARIABLE] = ",".join(_others())
    sys.meta_path.insert(0, _Watched())


def pytest_runtest_logreport(report: Any) -> None:
    if report.failed or (report.passed and report.when == "call"):
        _note(report)


def pytest_collectreport(report: Any) -> None:
    if report.failed:
        _note(report)


def _note(report: Any) -> None:
    address, bracket, parameters = str(report.nodeid).partition("[")
    file, *inner = address.split("::")
    *owners, name = [file.removesuffix(".py").replace("/", "."), *inner]
    spelt = "::".join(filter(None, (".".join(owners), name))) + bracket + parameters
    _recorders[0].safely(lambda: _recorders[0].write("test", spelt, report.passed))


class _Watched:
    """pytest compiles a file that is named on its command line, as for doctests, where no loader sees it."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        recorder = _recorders[0]
        return spec if spec and spec.origin and recorder.watches(recorder.real_path(spec.origin)) else None
