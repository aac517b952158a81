"""Where tracing starts, and which functions it reaches."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from jaxrewrite.language.library import DIFFERENTIATORS
from jaxrewrite.language.library.purity import HOST_MODULES
from jaxrewrite.language.names import Function
from jaxrewrite.language.syntax import is_generated, line_of, text
from jaxrewrite.project.calls import Call
from jaxrewrite.project.graph import callers_of
from jaxrewrite.project.near_transforms import may_hold_traced_code
from jaxrewrite.project.places import places_of
from jaxrewrite.project.program import Scope, kept
from jaxrewrite.project.wrappers import ENTRY, Wrapper, bound_by, decorators_of


@dataclass(frozen=True)
class Root:
    """A function as one transformation gets it."""

    function: Scope
    wrappers: tuple[Wrapper, ...]
    """Innermost first. The last is the transformation."""

    @property
    def transform(self) -> Wrapper:
        return self.wrappers[-1]

    def position(self, name: str) -> int | None:
        """Of a parameter among those that the transformation is given."""
        free = bound_by(self.function, self.wrappers)[1]
        free = [self.function.receiver, *free] if self.transform.is_decorator and self.function.receiver else free
        return free.index(name) if name in free else None

    @property
    def line(self) -> int:
        """Where the transformation is spelt, in the module of its own scope."""
        return line_of(self.function.node if self.transform.name == ENTRY else self.transform.node)


@kept
def roots_of(scope: Scope) -> list[Root]:
    """The transformations that are applied to it."""
    decorators = decorators_of(scope)
    found = [Root(scope, tuple(decorators[: k + 1])) for k in range(len(decorators))]
    callers = callers_of(scope) if may_hold_traced_code(scope) else ()
    found += [Root(scope, call.wrappers) for call in callers if call.is_handed]
    if scope.project.is_entry(scope) and not any(wrapper.compiles for wrapper in decorators):
        found.append(Root(scope, (Wrapper(ENTRY, ast.Constant(None), scope),)))
    return [root for root in found if root.transform.name != "partial"]


def transforms_of(scope: Scope) -> list[tuple[str, ast.expr]]:
    """The name of each, such as `jit` or `scan`, with its call."""
    return [(root.transform.name, root.transform.node) for root in roots_of(scope)]


def roots_above(scope: Scope) -> tuple[Root, ...]:
    """Its own, and those of the functions that may call it or that it is nested in."""
    scope = scope.original

    def find() -> tuple[Root, ...]:
        above = dict.fromkeys([scope.parent, *(call.caller for call in callers_of(scope))])
        inherited = (root for other in above if other and other.parent for root in roots_above(other))
        return tuple(dict.fromkeys([*roots_of(scope), *inherited]))

    return scope.project.memo.get((scope, "roots"), find, ())


def is_jitted(scope: Scope) -> bool:
    """Whether it, or a function around it, has a `jit` of its own."""
    return any(root.transform.compiles for root in roots_of(scope)) or bool(scope.parent and is_jitted(scope.parent))


def is_under_jit(scope: Scope) -> bool:
    """Whether a `jit` above it traces it already, or `--entry` says that one will."""
    if scope.parent and scope.original is scope and (is_generated(scope.node) or isinstance(scope.node, ast.Lambda)):
        return is_under_jit(scope.parent)
    return bool(scope.parent) and any(root.transform.compiles for root in roots_above(scope))


def only_runs_jitted(scope: Scope) -> bool:
    """Whether each way to it in the project leads through a `jit`."""
    scope = scope.original

    def is_covered(call: Call) -> bool:
        return any(one.compiles for one in call.wrappers) or only_runs_jitted(call.caller)

    def find() -> bool:
        direct = [call for call in callers_of(scope) if not call.is_handed]
        if scope.parent is None or is_jitted(scope):
            return scope.parent is not None
        calls = direct or callers_of(scope)
        return all(map(is_covered, calls)) if calls else only_runs_jitted(scope.parent)

    return scope.project.memo.get((scope, "jitted"), find, False)


def is_differentiated(scope: Scope) -> bool:
    """Whether a reverse-mode gradient may be taken through it."""
    return any(root.transform.name in DIFFERENTIATORS - {"jvp", "jacfwd"} for root in roots_above(scope))


def is_traced(scope: Scope) -> bool:
    """Whether there is a sign that it runs under `jit`, `vmap`, `scan` or the like."""
    scope = scope.original

    def find() -> bool:
        if scope.parent is None:
            return False
        if is_generated(scope.node) or any(wrapper.traces for wrapper in decorators_of(scope)):
            return True
        if (seen := scope.observed) and (seen.traced_calls or any(one.traced for one in seen.witnessed.values())):
            return True
        if not may_hold_traced_code(scope):
            return False
        if is_traced(scope.parent) and not _is_callback(scope, scope.parent):
            return True
        return any(root.transform.traces for root in roots_of(scope)) or any(map(_traces, callers_of(scope)))

    return scope.project.memo.get((scope, "traced"), find, False)


def _traces(call: Call) -> bool:
    above = places_of(call.caller).above(call.at) if call.is_handed else ()
    is_callback = any(isinstance(node, ast.Call) and text(node.func).endswith("callback") for node in above)
    return is_traced(call.caller) and not is_callback


def _is_callback(scope: Scope, around: Scope) -> bool:
    """Whether the function around it hands it to JAX to be run on the host."""
    if not any(word.endswith("callback") for word in around.words):
        return False
    calls = (node for node in around.nodes if isinstance(node, ast.Call) and node.args)
    handed = [call.args[0] for call in calls if text(call.func).endswith("callback")]
    return any(node is scope.node or text(node) == scope.word for node in handed)


@kept
def holds_traced_code(scope: Scope) -> bool:
    """Whether it is traced, or a function inside it is."""
    inner = (node for node in scope.own_nodes if isinstance(node, Function) and node not in scope.module.by_node)
    return is_traced(scope) or any(holds_traced_code(scope.nested(node)) for node in inner)


@kept
def is_host_code(scope: Scope) -> bool:
    """Whether it reports or does input and output, so that no one means to trace it."""
    called = (scope.dotted(node.func) or "" for node in scope.own_nodes if isinstance(node, ast.Call))
    return not is_traced(scope) and any(name in ("print", "open") or name.startswith(HOST_MODULES) for name in called)
