"""Runs some statements of a notebook on copies of a kernel's values, under the recorder and the guard."""

from __future__ import annotations

import ast
import builtins
import contextlib
import copy
import importlib
import io
import os
import pickle
import sys
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from . import boot
from .guard import Guard, Scratch
from .toplevel import Definition
from .watching import NAME


class Plan(NamedTuple):
    path: str
    text: str
    definitions: tuple[int, ...]
    """The first lines of the imports and definitions to make, and below of the statements to run."""
    statements: tuple[int, ...]
    values: dict[str, bytes]
    jax_settings: dict[str, Any]
    search_path: list[str]


def dumped(value: object, namespace: Mapping[str, object], defined: Collection[str]) -> bytes:
    """What the notebook defines is stored by name, so that the copy uses the version that is watched."""
    stream, by_identity = io.BytesIO(), {id(namespace[name]): name for name in defined if name in namespace}

    class Pickler(boot.cloudpickle().Pickler):  # type: ignore[misc]
        def persistent_id(self, item: object) -> str | None:
            return by_identity.get(id(item))

    Pickler(stream).dump(value)
    return stream.getvalue()


def _restore(values: dict[str, bytes], namespace: dict[str, Any]) -> None:
    """Those that need a definition which is not made yet stay in `values`."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> Any:
            return namespace[name]

    for name in list(values):
        with contextlib.suppress(Exception):
            namespace[name] = Unpickler(io.BytesIO(values[name])).load()
            del values[name]


def main(folder: str) -> None:
    with open(os.path.join(folder, "plan"), "rb") as file:
        plan = Plan(*pickle.load(file))
    sys.path[:] = plan.search_path
    for name, value in plan.jax_settings.items():
        importlib.import_module("jax").config.update(name, value)
    recorder, namespace, whole = getattr(builtins, NAME), vars(sys.modules["__main__"]), ast.parse(plan.text)
    by_line = {statement.lineno: statement for statement in ast.parse(plan.text).body}
    namespace["get_ipython"] = namespace["display"] = lambda *_, **__: None

    def run(line: int) -> None:
        part = recorder.watched(ast.Module([copy.deepcopy(by_line[line])], []), plan.path, whole)
        exec(compile(part, plan.path, "exec"), namespace)

    root = os.getcwd()
    guard = Guard(lambda path: path.startswith(root + os.sep), Scratch(os.path.join(folder, "scratch")))
    guard.scratch.enter(root)
    unmade = list(plan.definitions)
    with guard.on():
        for line in plan.statements:
            # A definition may need a value of the kernel, or one that the statements before it compute.
            for definition in list(unmade):
                if isinstance(by_line[definition], Definition):
                    _restore(plan.values, namespace)
                with contextlib.suppress(Exception):
                    run(definition)
                    unmade.remove(definition)
            _restore(plan.values, namespace)
            run(line)
