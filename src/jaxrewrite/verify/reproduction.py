"""Write a counterexample out as Python."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from jaxrewrite.runner.messages import (
    Case,
    FlaxVariables,
    Instance,
    Items,
    Leaf,
    Node,
    Pickled,
    Source,
    Stage,
    StandIn,
    Table,
    Value,
)
from jaxrewrite.verify.changes import Subject

_MOST_ELEMENTS = 400
_IMPORTS = {
    r"\bjax\.": "import jax",
    r"\bjnp\.": "import jax.numpy as jnp",
    r"\bnp\.": "import numpy as np",
    r"\btorch\.": "import torch",
    r"\bSimpleNamespace\(": "from types import SimpleNamespace",
    r"\b(nan|inf)\b": "from math import inf, nan",
}


def summary(value: Value) -> str:
    if value.library == "python" and value.data is not None:
        return repr(value.data.item())
    return f"{value.dtype}[{','.join(map(str, value.shape))}]"


def _literal(value: Value) -> str:
    assert value.data is not None
    if value.library == "python":
        return repr(value.data.item())
    if value.data.size > _MOST_ELEMENTS:
        return f"...  # {summary(value)}, too large to show"

    def nested(data: Any) -> str:
        return f"[{', '.join(map(nested, data))}]" if data.ndim else str(data)

    reshape = "" if value.data.size else f".reshape({value.shape})"
    if value.library == "torch":
        return f"torch.tensor({nested(value.data)}, dtype=torch.{value.dtype}){reshape}"
    array = f'{"np" if value.library == "numpy" else "jnp"}.array({nested(value.data)}, dtype="{value.dtype}"){reshape}'
    return f"jax.random.wrap_key_data({array})" if value.library == "key" else array


def _member(module: str, name: str) -> str:
    """A notebook has no name to import it by."""
    return f"{module}.{name}" if module else name


def _expression(node: Node, values: Mapping[str, Value], module: str, named: dict[str, str]) -> str:
    def inner(item: Node) -> str:
        return _expression(item, values, module, named)

    match node:
        case Leaf(path):
            return named.get(path) or _literal(values[path])
        case Source(text):
            return _member(module, text) if text.isidentifier() and text not in ("None", "True", "False") else text
        case Items(kind, items):
            listed = ", ".join(map(inner, items))
            return f"[{listed}]" if kind == "list" else f"({listed}{',' * (len(items) == 1)})"
        case Table(items):
            return "{" + ", ".join(f"{key!r}: {inner(item)}" for key, item in items) + "}"
        case Instance(cls, fields):
            listed = ", ".join(f"{name}={inner(item)}" for name, item in fields)
            return f"{_member(module, cls)}({listed})" if cls else f"SimpleNamespace({listed})"
        case StandIn():
            return "...  # any smooth function of its arguments"
        case FlaxVariables():
            return "...  # the variables from the Flax module's init"
        case Pickled(_, label, paths):
            return f"...  # the recorded {label}" + "".join(
                f"\n# with {path} = {_literal(values[path])}" for path in paths[:6]
            )


def example(case: Case, module: str) -> str:
    lines, named = [], dict[str, str]()
    for prefix, group in (("", case.positional + case.keywords), (_member(module, ""), case.globals)):
        for name, node in group:
            lines.append(f"{prefix}{_variable(name)} = {_expression(node, case.values, module, named)}")
            if isinstance(node, Leaf):
                named.setdefault(node.path, prefix + _variable(name))
    return "\n".join(lines)


def _variable(name: str) -> str:
    return re.sub(r"\W", "_", name).rstrip("_") or name


def script(case: Case, subject: Subject, module: str, stage: Stage) -> str:
    """To be run once with each version."""
    lines = [example(case, module)]
    passed = [*(_variable(name) for name, _ in case.positional), *(f"{name}={name}" for name, _ in case.keywords)]
    call = f"{_member(module, subject.function)}({', '.join(passed)})"
    arrays = [
        name
        for name, node in case.positional
        if isinstance(node, Leaf | Table)
        and not (isinstance(node, Leaf) and case.values[node.path].library == "python")
    ]
    floats = [
        name
        for name, node in case.positional
        if isinstance(node, Table) or (isinstance(node, Leaf) and "float" in case.values[node.path].dtype)
    ]
    if not isinstance(subject.old, str):
        lines.append(f"# Then run lines {subject.definition.lineno} to {subject.definition.end_lineno}.")
    elif stage == "gradient":
        listed = ", ".join(floats)
        lines.append(f"def floats({listed}):")
        lines.append(f"    return [x for x in jax.tree.leaves({call}) if jnp.result_type(x).kind == 'f']")
        lines.append(f"print(jax.jacrev(floats, {tuple(range(len(floats)))})({listed}))")
    elif stage in ("jit", "traceable"):
        listed = ", ".join(
            arrays if stage == "jit" else [name for name, node in case.positional if isinstance(node, Leaf | Table)]
        )
        lines.append(f"print(jax.jit(lambda {listed}: {call})({listed}))")
    else:
        lines += [call] * (stage == "repeat") + [f"print({call})"]
    body = "\n".join(filter(None, lines))
    imports = [line for pattern, line in _IMPORTS.items() if re.search(pattern, body)]
    return "\n".join([*imports, *[f"import {module}"] * bool(module and f"{module}." in body), body])
