"""Spells library names as the file does, and works out which imports that takes."""

from __future__ import annotations

import ast

from jaxrewrite.analysis.poly import parse_expression
from jaxrewrite.language.imports import imported_names
from jaxrewrite.language.names import Code, binds, parameters, reads
from jaxrewrite.model import Import
from jaxrewrite.project.program import Scope

NEW_IMPORTS = {
    "jax.numpy": ("jnp", "jnp_"),
    "jax": ("jax", "jax_"),
    "numpy": ("np", "onp", "numpy"),
    "math": ("math", "math_"),
    "collections": ("collections", "collections_"),
    "flax": ("flax", "flax_"),
    "torch": ("torch", "torch_"),
    "functools.partial": ("partial", "partial_"),
}


class Aliases:
    """For the code of one top-level function, or of the module's own body."""

    def __init__(self, scope: Scope) -> None:
        self._scope, top = scope, scope.module.scope
        self._shadowed = set(scope.locals - scope.imports.keys()) if scope.parent else set()
        for node in scope.nodes:
            if isinstance(node, ast.FunctionDef | ast.Lambda) and scope.parent:
                self._shadowed.update(binds(node.body), (arg.arg for arg in parameters(node)))
        run_always = [s for s in top.body if not isinstance(s, ast.If)]
        spelt = {node.id for node in scope.nodes if isinstance(node, ast.Name)}
        undefined = {name: path for name, path in top.imports.items() if name not in top.locals and name in spelt}
        # A snippet may have no imports at all. In a file that has some, a missing one is only missing.
        is_snippet = not any(path.startswith("jax") for path in imported_names(top.body).values())
        known = (undefined if is_snippet else {}) | imported_names(run_always) | (scope.imports if scope.parent else {})
        self._names = {path: name for name, path in known.items() if name not in self._shadowed}
        self._added: dict[str, Import] = {}

    def spell(self, dotted: str) -> ast.expr:
        parts = dotted.split(".")
        for cut in range(len(parts), 0, -1):
            prefix = ".".join(parts[:cut])
            if prefix in self._names or (prefix in NEW_IMPORTS and not self._has_functools(prefix)):
                name = self._names.get(prefix) or self._add(prefix)
                return parse_expression(".".join([name, *parts[cut:]]))
        raise LookupError(f"no import is known for {dotted}")

    def _has_functools(self, prefix: str) -> bool:
        return prefix == "functools.partial" and "functools" in self._names

    def _add(self, path: str) -> str:
        top = self._scope.module.scope
        free = (n for n in NEW_IMPORTS[path] if n not in self._shadowed and top.imports.get(n, path) == path)
        name = next(n for n in free if n not in top.locals or n in top.imports)
        top.imports[name], self._names[path] = path, name
        module, _, member = path.partition(".") if path == "functools.partial" else (path, "", "")
        self._added[name] = Import(module, member, "" if name in (path, member) else name)
        return name

    def needed_by(self, code: Code) -> list[Import]:
        used = reads(code)
        return [added for name, added in self._added.items() if name in used]


def import_line(wanted: Import) -> str:
    line = f"from {wanted.module} import {wanted.name}" if wanted.name else f"import {wanted.module}"
    return f"{line} as {wanted.alias}" if wanted.alias else line
