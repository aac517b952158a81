"""Which functions are near a transformation, going by their text alone. The call graph is built only for those."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jaxrewrite.language.library import TRANSFORMS, transform_named
from jaxrewrite.language.syntax import load, root_of, text
from jaxrewrite.project.mentions import modules_naming, modules_reading
from jaxrewrite.project.program import Project, Scope, kept
from jaxrewrite.project.wrappers import wrapper_of

_TRANSFORM = re.compile(rf"((?:\w+\.)*)\b({'|'.join(sorted(TRANSFORMS))})\b")


def may_hold_traced_code(scope: Scope) -> bool:
    """False only if no chain of mentions leads to it from a transformation, a recorded trace or an entry."""
    return scope.project.part(_Nearness).may_hold_traced_code(scope.unit.original)


@kept
def _wrapper_aliases(top: Scope) -> frozenset[str]:
    """The globals that stand for a transformation, as after `compiled = partial(jax.jit, inline=True)`."""
    spelt = (name for name, value in top.module.constants.items() if isinstance(value, ast.Attribute | ast.Call))
    return frozenset(name for name in spelt if wrapper_of(load(name), load(name), top))


class _Nearness:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._transforms: dict[Scope, bool] = {}
        self._is_near: dict[Scope, bool] = {}

    def may_hold_traced_code(self, scope: Scope) -> bool:
        if scope not in self._is_near:
            found, seen = [scope], {scope}
            for one in found:
                if self._is_near.get(one) or self._starts_tracing(one):
                    self._is_near[scope] = True
                    return True
                fresh = [user for user in self._users(one) if user not in seen and self._is_near.get(user) is not False]
                seen.update(fresh)
                found += fresh
            self._is_near |= dict.fromkeys(found, False)
        return self._is_near[scope]

    def _starts_tracing(self, scope: Scope) -> bool:
        if self._spells_a_transform(scope) or scope.observed or self._project.is_entry(scope):
            return True
        # It may hand a function to a helper that traces it.
        words, module = scope.module.identifiers(scope), scope.module
        helpers = [module.by_name[word] for word in words & module.by_name.keys()]
        helpers += [method for word in words & module.methods.keys() for method in module.methods[word]]
        names = (self._project.resolve(module, module.scope.imports[w]) for w in words & module.scope.imports.keys())
        imported = (home.by_name.get(name) for home, name in filter(None, names))
        return any(one and self._traces_a_parameter(one) for one in (*helpers, *imported))

    def _traces_a_parameter(self, scope: Scope) -> bool:
        if not self._spells_a_transform(scope):
            return False
        calls = [node for node in scope.nodes if isinstance(node, ast.Call)]
        handed = (call.args[0] for call in calls if call.args and _TRANSFORM.search(text(call.func)))
        return any(
            root_of(node) in scope.parameters
            for node in (*handed, *(c.func for c in calls if isinstance(c.func, ast.Name)))
        )

    def _spells_a_transform(self, scope: Scope) -> bool:
        if scope not in self._transforms:
            module, source = scope.module, scope.module.source_of(scope)
            imports = module.scope.imports | scope.imports
            spelt = ((found[1] + found[2]).partition(".") for found in _TRANSFORM.finditer(source))
            dotted = (imports.get(head, head) + dot + rest for head, dot, rest in spelt)
            self._transforms[scope] = any(transform_named(name) not in (None, "tree") for name in dotted) or (
                bool(aliases := _wrapper_aliases(module.scope)) and not aliases.isdisjoint(module.identifiers(scope))
            )
        return self._transforms[scope]

    def _users(self, scope: Scope) -> Iterator[Scope]:
        if scope.parent is None:
            return
        home = scope.module
        word = scope.owner.name if scope.owner and scope.word.startswith("__") else scope.word
        modules = modules_reading(home, word) if word == scope.word and scope.owner else modules_naming(home, word)
        for module in modules:
            yield from (user for user in module.users_of(word) if word in module.identifiers(user))
