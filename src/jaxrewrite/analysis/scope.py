"""One function, lambda or module body: its names, what holds on entry, and what its calls stand for."""

from __future__ import annotations

import ast
import builtins
import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from jaxrewrite.analysis import parameter_values, recorded, signs_of_jax
from jaxrewrite.analysis.facts import Facts
from jaxrewrite.analysis.imports import imported_names
from jaxrewrite.analysis.library import DESCRIBED_LIBRARIES, WRAPPERS, is_array_api
from jaxrewrite.analysis.names import Definition, Function, binds, defaults, parameters, walk, walk_scope
from jaxrewrite.analysis.returns import result_of
from jaxrewrite.analysis.run import Run
from jaxrewrite.analysis.syntax import is_generated, path_of, text
from jaxrewrite.analysis.values import UNKNOWN, Stage, Value, derived, label_for, opaque, revised
from jaxrewrite.model import Observed, Seen

if TYPE_CHECKING:
    from jaxrewrite.project.modules import Module
    from jaxrewrite.project.summaries import Summary

MAX_CALL_DEPTH = 4
_MAX_CALLER_DEPTH = 10
_SHORT = 60
"""Nodes in a function that is worth following two calls down, though no JAX array is in sight."""


class Scope:
    def __init__(
        self,
        module: Module,
        node: Function | ast.Module,
        parent: Scope | None,
        name: str,
        owner: ast.ClassDef | None = None,
    ) -> None:
        self.module, self.node, self.parent, self.name, self.owner = module, node, parent, name, owner
        self.project, self.word = module.project, name.rpartition(".")[2]
        self.original = self
        """The function as the user wrote it, if this is a rewritten one."""
        self.body: list[ast.stmt] = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
        self.parameters = [] if isinstance(node, ast.Module) else [arg.arg for arg in parameters(node)]
        self.defaults = {} if isinstance(node, ast.Module) else defaults(node)
        self.effects: list[Any] | None = None
        """Kept here by the analysis of effects."""
        self._nested: dict[ast.AST, Scope] = {}
        self._results: dict[tuple[object, ...], Value] = {}
        self._evidence: dict[bool, Mapping[str, Value] | None] = {}
        self._entries: dict[bool, Facts] = {}

    @cached_property
    def summary(self) -> Summary:
        """What the project knows of it."""
        return self.project.summary(self) if self.original is self else self.original.summary

    @cached_property
    def imports(self) -> dict[str, str]:
        return imported_names(self.body)

    @cached_property
    def locals(self) -> frozenset[str]:
        return frozenset([*self.parameters, *binds(self.body)])

    @cached_property
    def nodes(self) -> list[ast.AST]:
        """Those of nested functions too. For the module, of its lambdas alone, which belong to no other."""
        return list(walk(self.body, () if self.parent else (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)))

    @property
    def is_short(self) -> bool:
        return len(self.nodes) <= _SHORT

    @property
    def own_nodes(self) -> Iterator[ast.AST]:
        return walk_scope(self.body)

    @cached_property
    def words(self) -> frozenset[str]:
        """The names and attributes that it mentions."""
        named = (node.id if isinstance(node, ast.Name) else getattr(node, "attr", "") for node in self.nodes)
        return frozenset(named)

    @cached_property
    def wrapped(self) -> dict[str, list[Function]]:
        """The local functions that a name holds indirectly, as `g` does after `g = jax.grad(loss)`."""
        found: dict[str, list[Function]] = {}
        for node in self.own_nodes if self.parent else ():
            if isinstance(node, ast.FunctionDef):
                found[node.name] = [node]
            elif isinstance(node, ast.Assign) and _may_hold_function(node.value):
                parts = list(walk(node.value, ast.Lambda))
                inside = [part for part in parts if isinstance(part, ast.Lambda)]
                named = [f for part in parts if isinstance(part, ast.Name) for f in found.get(part.id, ())]
                found |= {name: [*inside, *named] for name in binds(node) if inside or named}
        return {name: held for name, held in found.items() if getattr(held[0], "name", "") != name}

    @property
    def top(self) -> Scope:
        """The top-level function or method that this is part of."""
        return self.parent.top if self.parent and self.parent.parent else self

    @property
    def unit(self) -> Scope:
        """The same, or the module for what stands among its own statements."""
        top = self.top
        return top if top.original.node in self.module.by_node else self.module.scope

    @cached_property
    def receiver(self) -> str | None:
        """The parameter that holds a method's object or class."""
        return next(iter(self.parameters), None) if self.owner and "staticmethod" not in self.decorators else None

    @property
    def is_property(self) -> bool:
        return any(name.endswith("property") for name in self.decorators)

    @cached_property
    def _shared(self) -> frozenset[str]:
        declarations = (s for s in walk(self.body, ast.expr | Definition) if isinstance(s, ast.Global | ast.Nonlocal))
        return frozenset(name for statement in declarations for name in statement.names) if self.parent else frozenset()

    def owner_of(self, name: str) -> Scope | None:
        """The scope whose variable a name is here."""
        if name in self.locals and name not in self._shared:
            return self
        return self.parent.owner_of(name) if self.parent else None

    def home_of(self, name: str) -> Scope:
        """The same, with the module for a name that nothing binds."""
        return self.owner_of(name) or self.module.scope

    @property
    def observed(self) -> Observed | None:
        return self.module.observations.get(self.name)

    @cached_property
    def run(self) -> Run:
        """For a lambda, or a function that a rule has made, that of the function around it."""
        if self.parent and self.original is self and (is_generated(self.node) or isinstance(self.node, ast.Lambda)):
            return self.parent.run
        return Run(self.observed, self.parameters)

    @cached_property
    def witnessed(self) -> Mapping[str, Seen]:
        """The variables of its top-level function, where JAX was seen to refuse that."""
        observed = self.unit.observed
        return observed.witnessed if observed and self.parent else {}

    def as_witnessed(self, path: str, value: Value) -> Value:
        return recorded.witnessed(value, self.witnessed[path]) if path in self.witnessed else value

    def qualified(self, name: str) -> str | None:
        if name in self.imports:
            return self.imports[name]
        if name in self.locals:
            return None
        if self.parent:
            return self.parent.qualified(name)
        return name if hasattr(builtins, name) else self.module.starred(name)

    def dotted(self, node: ast.expr) -> str | None:
        """The dotted name of something imported, such as `jax.numpy.sum`, or the name of a builtin."""
        if isinstance(node, ast.Attribute):
            base = self.dotted(node.value)
            return f"{base}.{node.attr}" if base else None
        return self.qualified(node.id) if isinstance(node, ast.Name) else None

    def outer_value(self, name: str) -> Value:
        """The value of a name that no statement of this function has bound."""
        if qualified := self.qualified(name):
            known = self.module.imported(qualified)
            return Value(Stage.STATIC) if known is UNKNOWN else known
        if self.parent is None:
            return self.module.value_of(name)
        return UNKNOWN if name in self.locals else self.parent.outer_value(name)

    def nested(self, node: Function) -> Scope:
        if node not in self._nested:
            known = None if self.parent else self.module.by_node.get(node)
            prefix = f"{self.name}." if self.parent else ""
            self._nested[node] = known or Scope(self.module, node, self, prefix + getattr(node, "name", "<lambda>"))
        return self._nested[node]

    def adopt(self, node: Function, original: Scope) -> None:
        """Let a rewritten top-level function keep the name and class of the one that it came from."""
        if node is not original.node:
            self._nested[node] = Scope(self.module, node, self, original.name, original.owner)
            self._nested[node].original = original

    @cached_property
    def uses_torch(self) -> bool:
        if not any(path.startswith("torch") for path in (*self.module.scope.imports.values(), *self.imports.values())):
            return False
        spelt = (node.id for node in walk(self.node) if isinstance(node, ast.Name))
        is_passed = any(seen.kind == "torch" for _, seen in self.run.passed())
        return is_passed or any((self.qualified(name) or "").startswith("torch") for name in spelt)

    @property
    def is_under_jit(self) -> bool:
        """Whether a `jit` above it traces it already, or `--entry` says that one will."""
        if self.parent and self.original is self and (is_generated(self.node) or isinstance(self.node, ast.Lambda)):
            return self.parent.is_under_jit
        return bool(self.parent) and any(root.transform.compiles for root in self.summary.roots_above)

    @property
    def is_entry(self) -> bool:
        return bool(self.parent) and self.project.is_entry(self.top.original)

    @property
    def only_runs_jitted(self) -> bool:
        return self.summary.only_runs_jitted

    @cached_property
    def decorators(self) -> dict[str, ast.expr]:
        """By dotted name, looking through `functools.partial`."""
        found = {}
        for decorator in getattr(self.node, "decorator_list", ()):
            function = decorator
            if isinstance(decorator, ast.Call):
                partial = self.module.scope.dotted(decorator.func) == "functools.partial" and decorator.args
                function = decorator.args[0] if partial else decorator.func
            found[self.module.scope.dotted(function) or text(function)] = decorator
        return found

    @property
    def transforms(self) -> list[tuple[str, ast.expr]]:
        """The transformations, such as `jit` or `scan`, that are applied to it, each with its call."""
        return [(root.transform.name, root.transform.node) for root in self.summary.roots]

    @property
    def calls(self) -> list[tuple[ast.Call, Facts]]:
        """Where the project calls it, directly or through a `jit`."""
        return [(call.node, call.facts) for call in self.summary.plain_calls]

    @property
    def watching_handler(self) -> ast.AST | None:
        return self.summary.watching_handler

    @property
    def is_traced(self) -> bool:
        return self.summary.is_traced

    @cached_property
    def tests_arrays(self) -> bool:
        """Whether Python takes the truth of a traced value in it."""
        return any(
            isinstance(node, ast.If | ast.IfExp | ast.While)
            and (facts.at_loop_head(node) if isinstance(node, ast.While) else facts).traced(node.test)
            for node, facts in self.entry().visit(self.body)
        )

    @property
    def is_jitted(self) -> bool:
        """Whether it, or a function around it, has a `jit` of its own."""
        return any(root.transform.compiles for root in self.summary.roots) or bool(
            self.parent and self.parent.is_jitted
        )

    @property
    def updates_with_at(self) -> bool:
        """Whether it has `x.at[...]`, as opposed to NumPy's `np.add.at(...)`."""
        return "at" in self.words and any(
            isinstance(node, ast.Subscript) and getattr(node.value, "attr", "") == "at" for node in self.nodes
        )

    @cached_property
    def names_jax(self) -> bool:
        dotted = (self.qualified(word) or "" for word in self.words)
        return any(is_array_api(name) or name.partition(".")[0] == "numpyro" for name in dotted)

    @property
    def uses_jax(self) -> bool:
        """Whether there is a sign that it works on JAX arrays."""
        return self.project.signs_of_jax.get(self, lambda: signs_of_jax.shows_jax(self), False)

    @cached_property
    def may_use_jax(self) -> bool:
        return signs_of_jax.may_use_jax(self)

    def entry(
        self, outer: Facts | None = None, given: Mapping[str, Value] | None = None, with_callers: bool = True
    ) -> Facts:
        """What holds at its first statement. `given` is what one call passes; `outer` is what it closes over."""
        with_callers = with_callers and given is None and self._has_evidence(with_callers=True)
        is_plain = outer is None and given is None
        if is_plain and with_callers in self._entries:
            return self._entries[with_callers]
        is_known = self._has_evidence(with_callers)
        own = dict(self._evidence[with_callers] or {})
        for name, value in (given or {}).items():
            own[name] = parameter_values.merged(own.get(name, UNKNOWN), value).labelled(label_for(name, self.node))
        own |= {name: UNKNOWN.labelled(label_for(name, self.node)) for name in self.parameters if name not in own}
        if outer is None:
            return (
                self._entries.setdefault(with_callers, Facts(self, own)) if is_plain and is_known else Facts(self, own)
            )
        if self.parent is self.module.scope and not isinstance(self.node, ast.Lambda):
            return Facts(self, own, depth=outer.depth + 1)
        around = outer if self._sees(outer.scope) else self.summary.closure
        hidden = around.binding(dict.fromkeys(self.locals, UNKNOWN)).bound
        visible = {path: value for path, value in hidden.items() if path not in self.locals}
        if self.parent and self.is_traced and not is_generated(self.node) and not self.parent.is_traced:
            # What it closes over was computed before tracing began.
            visible |= {path: revised(value, doubtful=True) for path, value in visible.items() if value.traced}
        return Facts(self, visible | own, around.unsure - self.locals, around.ranges, outer.depth + 1)

    def _has_evidence(self, with_callers: bool) -> bool:
        """Gathers it if need be. There is none while that is going on, as in a function that calls itself."""
        if with_callers not in self._evidence:
            if with_callers and self.project.depth >= _MAX_CALLER_DEPTH:
                return False
            self._evidence[with_callers] = None
            self.project.depth += with_callers
            try:
                self._evidence[with_callers] = parameter_values.gather(self, with_callers)
            finally:
                self.project.depth -= with_callers
        return self._evidence[with_callers] is not None

    def _sees(self, user: Scope | None) -> bool:
        """Whether code in that scope has this function's closure variables in sight."""
        return user is not None and (user is self.parent or self._sees(user.parent if user is not user.top else None))

    @cached_property
    def at_end(self) -> Facts:
        self.at_end = Facts(self, {})  # What a method that it calls in turn will see.
        return self.entry().after(self.body)

    def callee(self, function: ast.expr, facts: Facts) -> Scope | None:
        """The function of the project that an expression stands for, if it can be only one."""
        qualified = facts.qualified(function)
        if qualified and (qualified.partition(".")[0] in DESCRIBED_LIBRARIES or "." not in qualified):
            return None
        value = facts.value(function)
        found = self.module.method(value.definition, "__call__") if value.kind == "object" else value.definition
        if isinstance(found, Scope) and not (found.owner and self.project.classes.overrides(found)):
            return found
        if qualified or isinstance(found, ast.ClassDef) or not self._may_be_method(function):
            return None
        origins = self.project.origins.of(function, facts.scope)
        methods = {None if origin.wrappers else self.project.origins.function_in(origin) for origin in origins}
        method = methods.pop() if len(methods) == 1 else None
        return method if method and method.receiver and method.word != "__init__" else None

    def _may_be_method(self, function: ast.expr) -> bool:
        named = self.project.classes.members_named
        if isinstance(function, ast.Attribute) and named(self.module, function.attr):
            return True
        return bool(path_of(function) and named(self.module, "__call__"))

    @property
    def positional(self) -> list[str]:
        """The parameters that a call can fill by position, without `self`."""
        if isinstance(self.node, ast.Module):
            return []
        names = [arg.arg for arg in (*self.node.args.posonlyargs, *self.node.args.args)]
        return names[1:] if self.receiver else names

    def arguments(self, call: ast.Call) -> dict[str, ast.expr] | None:
        """What a call passes for each parameter, defaults aside, or None if `*` or `**` hides that."""
        hidden = any(isinstance(arg, ast.Starred) for arg in call.args) or any(not item.arg for item in call.keywords)
        if hidden or len(call.args) > len(self.positional):
            return None
        return dict(zip(self.positional, call.args, strict=False)) | {str(k.arg): k.value for k in call.keywords}

    def given_by(self, call: ast.Call, facts: Facts) -> dict[str, Value]:
        arguments = self.arguments(call)
        if arguments is None:
            stage = derived(map(facts.value, call.args)).stage
            plain = itertools.takewhile(lambda arg: not isinstance(arg, ast.Starred), call.args)
            shown = dict(zip(self.positional, plain, strict=False)) | {k.arg: k.value for k in call.keywords if k.arg}
            hidden = dict.fromkeys(self.positional, Value(stage, doubtful=stage == Stage.TRACED))
            return hidden | {name: _as_given(node, facts) for name, node in shown.items()}
        at_definition = self.module.scope.entry()
        left_out = {
            name: _as_given(node, at_definition) for name, node in self.defaults.items() if name not in arguments
        }
        given = {name: _as_given(node, facts) for name, node in arguments.items()}
        return left_out | given | self.receiver_in(call, facts)

    def receiver_in(self, call: ast.Call, facts: Facts) -> dict[str, Value]:
        """A method's object, if all of it is traced, as a pytree is that has passed through `jit`."""
        owner = call.func.value if isinstance(call.func, ast.Attribute) and call.func.attr == self.word else call.func
        is_traced = self.receiver and self.word != "__init__" and facts.value(owner).surely_traced
        return {str(self.receiver): Value(Stage.TRACED, host=False)} if is_traced else {}

    def result(self, call: ast.Call, facts: Facts) -> Value:
        return self._result(self.given_by(call, facts), facts)

    def result_for(self, values: Sequence[Value], facts: Facts) -> Value:
        return self._result(dict(zip(self.positional, values, strict=False)), facts)

    def _result(self, given: Mapping[str, Value], facts: Facts) -> Value:
        if facts.depth >= MAX_CALL_DEPTH - 1 and not is_generated(self.node):
            return opaque(given.values())
        if facts.depth and not (
            self.names_jax or self.is_short or any(value.surely_traced for value in given.values())
        ):
            return opaque(given.values())
        key = (facts.depth, *(given.get(name, UNKNOWN) for name in self.parameters))
        if key not in self._results or self.parent is not self.module.scope:
            self._results[key] = opaque(given.values())
            self._results[key] = result_of(self.body, self.entry(facts, given), given)
        return self._results[key]


def _as_given(node: ast.expr, facts: Facts) -> Value:
    is_off = isinstance(node, ast.Constant) and not node.value
    return revised(facts.value(node), is_off=True) if is_off else facts.value(node)


def _may_hold_function(value: ast.expr) -> bool:
    if isinstance(value, ast.Call):
        word = text(value.func).rpartition(".")[2]
        return word in WRAPPERS
    return isinstance(value, ast.List | ast.Tuple | ast.Dict)
