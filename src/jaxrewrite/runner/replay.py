"""Runs a notebook that was made from a kernel, under the recorder and the guard."""

from __future__ import annotations

import ast
import builtins
import contextlib
import importlib
import json
import os
import sys
import traceback
from typing import Any, NamedTuple

from .guard import Guard, Scratch
from .kernel_values import nothing
from .loading import one_line
from .toplevel import Definition
from .watching import NAME
from .witness import has_no_truth_value

PLAN, STOP = "plan.json", "stop.json"


class Plan(NamedTuple):
    path: str
    text: str
    steps: list[tuple[int, int, bool]]
    """The first and last line of each part to run, and whether it is work, which is watched and may not fail."""
    jax_settings: dict[str, Any]
    search_path: list[str]


class Stop(NamedTuple):
    """The error at which the work ended."""

    error: str
    line: int
    is_of_truth: bool


def main(folder: str) -> None:
    with open(os.path.join(folder, PLAN), encoding="utf-8") as file:
        plan = Plan(*json.load(file))
    sys.path[:] = plan.search_path
    for name, value in plan.jax_settings.items():
        importlib.import_module("jax").config.update(name, value)
    root = os.getcwd()
    guard = Guard(lambda path: path.startswith(root + os.sep), Scratch(os.path.join(folder, "scratch")))
    guard.scratch.enter(root)
    try:
        with guard.on():
            _run(plan)
    except Exception as error:
        lines = [
            frame.lineno or 0 for frame in traceback.extract_tb(error.__traceback__) if frame.filename == plan.path
        ]
        with open(os.path.join(folder, STOP), "w", encoding="utf-8") as file:
            json.dump(Stop(one_line(error), lines[-1] if lines else 0, has_no_truth_value(error)), file)
        raise


def _run(plan: Plan) -> None:
    recorder, namespace = getattr(builtins, NAME), vars(sys.modules["__main__"])
    namespace["__file__"] = plan.path
    vars(builtins).update(get_ipython=nothing, display=nothing)
    whole, statements = ast.parse(plan.text), ast.parse(plan.text).body
    for first, last, is_work in plan.steps:
        own = [one for one in statements if first <= one.lineno <= last]
        for block in [own] if is_work else ([one] for one in own):
            part = ast.Module(block, [])
            if is_work or isinstance(block[0], Definition):
                part = recorder.watched(part, plan.path, whole)
            flags = getattr(namespace.get("annotations"), "compiler_flag", 0)
            # What cannot be made is missed only if the work needs it.
            with contextlib.nullcontext() if is_work else contextlib.suppress(Exception):
                exec(compile(part, plan.path, "exec", flags, dont_inherit=True), namespace)
