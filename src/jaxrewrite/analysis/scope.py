"""One function, lambda or module body: its names, who calls it, and what holds on entry."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from jaxrewrite.analysis import evidence
from jaxrewrite.analysis.facts import Facts
from jaxrewrite.analysis.imports import imported_names
from jaxrewrite.analysis.library import TRANSFORMS, WRAPPERS
from jaxrewrite.analysis.names import Definition, Function, binds, defaults, parameters, walk, walk_scope
from jaxrewrite.analysis.obstacles import Blocked
from jaxrewrite.analysis.returns import result_of
from jaxrewrite.analysis.syntax import blocks_of, header_of, is_generated, keyword, text
from jaxrewrite.analysis.values import UNKNOWN, Stage, Value, derived, label_for
from jaxrewrite.assumptions import Assumption
from jaxrewrite.model import Observed

if TYPE_CHECKING:
    from jaxrewrite.analysis.module import Module

MAX_CALL_DEPTH = 4
MAX_CALLERS = 6
NOT_INLINED = frozenset({"jax", "numpy", "math", "torch", "scipy", "flax", "functools", "itertools"})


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
        self.body: list[ast.stmt] = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
        self.parameters = [] if isinstance(node, ast.Module) else [arg.arg for arg in parameters(node)]
        self.defaults = {} if isinstance(node, ast.Module) else defaults(node)
        self.effects: list[Blocked | Assumption] | None = None
        """Kept here by the analysis of effects."""
        self._nested: dict[ast.AST, Scope] = {}
        self._on_entry: Facts | None = None
        self._results: dict[tuple[Value, ...], Value] = {}
        self._evidence: dict[bool, Mapping[str, Value]] = {}

    @cached_property
    def imports(self) -> dict[str, str]:
        return imported_names(self.body)

    @cached_property
    def locals(self) -> frozenset[str]:
        return frozenset([*self.parameters, *binds(self.body)])

    @cached_property
    def nodes(self) -> list[ast.AST]:
        """Those of nested functions too, unless this is the module."""
        return list(walk(self.body) if self.parent else walk_scope(self.body))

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
    def observed(self) -> Observed | None:
        return self.module.observations.get(self.name)

    def qualified(self, name: str) -> str | None:
        if name in self.imports:
            return self.imports[name]
        if name in self.locals:
            return None
        if self.parent:
            return self.parent.qualified(name)
        return name if hasattr(builtins, name) else None

    def outer_value(self, name: str) -> Value:
        """The value of a name that no statement of this function has bound."""
        if qualified := self.qualified(name):
            known = UNKNOWN if qualified.partition(".")[0] in NOT_INLINED else self.module.imported(qualified)
            return Value(Stage.STATIC) if known is UNKNOWN else known
        if self.parent is None:
            return self.module.value_of(name)
        return UNKNOWN if name in self.locals else self.parent.outer_value(name)

    def nested(self, node: Function) -> Scope:
        if node not in self._nested:
            known = next((f for f in self.module.functions if f.node is node), None) if not self.parent else None
            prefix = f"{self.name}." if self.parent else ""
            self._nested[node] = known or Scope(self.module, node, self, prefix + getattr(node, "name", "<lambda>"))
        return self._nested[node]

    def adopt(self, node: Function, original: Scope) -> None:
        """Let a rewritten top-level function keep the name and class of the one that it came from."""
        if node is not original.node:
            self._nested[node] = Scope(self.module, node, self, original.name, original.owner)
            self._nested[node].calls = original.calls

    @cached_property
    def uses_torch(self) -> bool:
        if not any(path.startswith("torch") for path in (*self.module.scope.imports.values(), *self.imports.values())):
            return False
        seen = self.observed.entries if self.observed else ()
        spelt = (node.id for node in walk(self.node) if isinstance(node, ast.Name))
        return any((self.qualified(name) or "").startswith("torch") for name in spelt) or any(
            v.kind == "torch" for entry in seen for v in entry.values()
        )

    @property
    def only_runs_jitted(self) -> bool:
        """Whether each call of it in its module is from a function with a `jit` of its own."""
        return bool(self.calls) and all(facts.scope.is_jitted for _, facts in self.calls)

    @cached_property
    def decorators(self) -> dict[str, ast.expr]:
        """By dotted name, looking through `functools.partial`."""
        found = {}
        for decorator in getattr(self.node, "decorator_list", ()):
            facts, function = self.module.scope.entry(), decorator
            if isinstance(decorator, ast.Call):
                partial = facts.qualified(decorator.func) == "functools.partial" and decorator.args
                function = decorator.args[0] if partial else decorator.func
            found[facts.qualified(function) or text(function)] = decorator
        return found

    @cached_property
    def transforms(self) -> list[tuple[str, ast.expr]]:
        """The transformations, such as `jit` or `scan`, that are applied to it, each with its call."""
        found = [(name.rpartition(".")[2], node) for name, node in self.decorators.items() if _is_transform(name)]
        for user in self._users():
            for node in user.nodes:
                if isinstance(node, ast.Call) and any(self._is_named_by(arg) for arg in node.args):
                    name = Facts(user, {}).qualified(node.func) or ""
                    if _is_transform(name) or name.startswith("jax.tree"):
                        found.append(("tree" if name.startswith("jax.tree") else name.rpartition(".")[2], node))
        return found

    def _is_named_by(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call) and text(node.func).endswith("partial") and node.args:
            return False
        spelt = node.attr if isinstance(node, ast.Attribute) and self.owner else getattr(node, "id", None)
        return node is self.node or spelt == self.name.rpartition(".")[2]

    def _users(self) -> Sequence[Scope]:
        if self.parent is None:
            return ()
        if self.parent.parent or isinstance(self.node, ast.Lambda):
            return [self.parent]
        return [user for user in self.module.users.get(self.name.rpartition(".")[2], ()) if user is not self]

    @cached_property
    def calls(self) -> list[tuple[ast.Call, Facts]]:
        """Where its own module calls it."""
        self.calls = []  # What a caller that it calls in turn will see.
        word, found = self.name.rpartition(".")[2], []
        for user in self._users()[:MAX_CALLERS]:
            for node, facts in user._calls_made(word):
                callee = facts.scope.callee(node.func, facts)
                found += [(node, facts)] if callee and callee.node is self.node else []
        return found

    def _calls_made(self, word: str) -> list[tuple[ast.Call, Facts]]:
        """Its calls of anything by that name. Only what leads up to them is analysed."""
        route = self._routes.get(word)
        if not route:
            return []
        if self._on_entry is None:
            self._on_entry = self.entry()
        found = self._on_entry.visit_along(self.body, route)
        return [(node, facts) for node, facts in found if isinstance(node, ast.Call) and _called_word(node) == word]

    @cached_property
    def _routes(self) -> dict[str, set[ast.stmt]]:
        """For each name that it calls, the statements that hold such a call, at any depth."""
        found: dict[str, set[ast.stmt]] = {}
        pending: list[tuple[ast.stmt, ...]] = [(statement,) for statement in self.body]
        while pending:
            statement = (route := pending.pop())[-1]
            if isinstance(statement, ast.FunctionDef) and self.parent:
                pending += [(*route, inner) for inner in statement.body]
            elif not isinstance(statement, Definition):
                pending += [(*route, inner) for block in blocks_of(statement) for inner in block]
                for node in walk(header_of(statement)):
                    if isinstance(node, ast.Call):
                        found.setdefault(_called_word(node), set()).update(route)
        return found

    @cached_property
    def watching_handler(self) -> ast.ExceptHandler | None:
        """An `except` clause around one of its calls that could catch an error of shapes or indices."""
        for call, facts in self.calls:
            for node in facts.scope.nodes:
                if isinstance(node, ast.Try) and call in walk(node.body):
                    for handler in node.handlers:
                        if handler.type is None or re.search(
                            r"\b(Value|Index|Type|ZeroDivision)Error", text(handler.type)
                        ):
                            return handler
        return None

    @cached_property
    def is_traced(self) -> bool:
        """Whether there is a sign that it runs under `jit`, `vmap`, `scan` or the like."""
        self.is_traced = False
        if self.parent is None:
            return False
        if any(name not in ("grad", "value_and_grad", "tree") for name, _ in self.transforms) or is_generated(
            self.node
        ):
            return True
        seen = bool(self.observed and self.observed.traced_calls)
        return seen or self.parent.is_traced or any(facts.scope.is_traced for _, facts in self.calls)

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
        return any(name.endswith("jit") for name, _ in self.transforms) or bool(self.parent and self.parent.is_jitted)

    @property
    def updates_with_at(self) -> bool:
        """Whether it has `x.at[...]`, as opposed to NumPy's `np.add.at(...)`."""
        return "at" in self.words and any(
            isinstance(node, ast.Subscript) and getattr(node.value, "attr", "") == "at" for node in self.nodes
        )

    @property
    def names_jax(self) -> bool:
        return any((self.qualified(word) or "").partition(".")[0] == "jax" for word in self.words)

    @cached_property
    def uses_jax(self) -> bool:
        """Whether there is a sign that it works on JAX arrays."""
        self.uses_jax = False
        if not self.module.mentions_jax:
            return False
        if self.updates_with_at or self.names_jax:
            return True
        if self.parent is None:
            return False
        if (self.parent.parent and self.parent.uses_jax) or self.transforms or evidence.names_jax_arrays(self):
            return True
        outer = [self.outer_value(word) for word in self.words if word.isidentifier()]
        if any(value.kind == "array" and not value.host for value in outer):
            return True
        helpers = [value.definition for value in outer]
        helpers.append(self.module.method(self.owner, "__init__"))
        # The methods that it may call, on itself or on an object that it makes.
        classes = [cls for cls in (self.owner, *helpers) if isinstance(cls, ast.ClassDef)]
        helpers += [f for f in self.module.functions if f.owner in classes and f.name.rpartition(".")[2] in self.words]
        if any(isinstance(helper, Scope) and helper.uses_jax for helper in helpers):
            return True
        if not any(user.uses_jax for user in self._users()[:MAX_CALLERS]):
            return False
        return any(
            facts.scope.is_traced or any(_brings_jax(facts.value(arg)) for arg in call.args)
            for call, facts in self.calls
        )

    @cached_property
    def may_use_jax(self) -> bool:
        """A weaker sign: JAX is the only array library of its file, and nothing says that it gets anything else."""
        top, module = self.top, self.module.scope
        libraries = {path.partition(".")[0] for path in imported_names(module.body).values()}
        if self.uses_jax or not self.parent or libraries & {"jax", "numpy", "torch", "pandas"} != {"jax"}:
            return self.uses_jax
        kinds = {top.entry().bound[name].kind for name in top.parameters}
        # An import that no code names can only be there for the sake of the arguments.
        idle = not any(scope.names_jax for scope in (module, *self.module.functions))
        return "array" in kinds or (idle and kinds <= {"unknown", "number", "callable", "object"})

    def entry(
        self, outer: Facts | None = None, given: Mapping[str, Value] | None = None, with_callers: bool = True
    ) -> Facts:
        """What holds at its first statement. `given` is what one call passes; `outer` is what it closes over."""
        with_callers = with_callers and given is None
        if with_callers not in self._evidence:
            self._evidence[with_callers] = {}
            self._evidence[with_callers] = evidence.gather(self, with_callers)
        own = dict(self._evidence[with_callers])
        for name, value in (given or {}).items():
            own[name] = evidence.merged(own.get(name, UNKNOWN), value).labelled(label_for(name, self.node))
        own |= {name: UNKNOWN.labelled(label_for(name, self.node)) for name in self.parameters if name not in own}
        if outer is None:
            return Facts(self, own)
        if self.parent is self.module.scope and not isinstance(self.node, ast.Lambda):
            return Facts(self, own, depth=outer.depth + 1)
        hidden = outer.binding(dict.fromkeys(self.locals, UNKNOWN)).bound
        visible = {path: value for path, value in hidden.items() if path not in self.locals}
        return Facts(self, visible | own, outer.unsure - self.locals, outer.ranges, outer.depth + 1)

    @cached_property
    def at_end(self) -> Facts:
        self.at_end = Facts(self, {})  # What a method that it calls in turn will see.
        return self.entry(with_callers=False).after(self.body)

    def callee(self, function: ast.expr, facts: Facts) -> Scope | None:
        """The function of the project that an expression stands for."""
        qualified = facts.qualified(function)
        if qualified and (qualified.partition(".")[0] in NOT_INLINED or "." not in qualified):
            return None
        value = self.module.imported(qualified) if qualified else facts.value(function)
        if value.kind == "object":
            return self.module.method(value.definition, "__call__")
        return value.definition if isinstance(value.definition, Scope) else None

    @property
    def positional(self) -> list[str]:
        """The parameters that a call can fill by position, without `self`."""
        if isinstance(self.node, ast.Module):
            return []
        names = [arg.arg for arg in (*self.node.args.posonlyargs, *self.node.args.args)]
        return names[1:] if self.owner and "staticmethod" not in self.decorators else names

    def arguments(self, call: ast.Call) -> dict[str, ast.expr] | None:
        """What a call passes for each parameter, defaults aside, or None if `*` or `**` hides that."""
        hidden = any(isinstance(arg, ast.Starred) for arg in call.args) or any(not item.arg for item in call.keywords)
        if hidden or len(call.args) > len(self.positional):
            return None
        return dict(zip(self.positional, call.args, strict=False)) | {str(k.arg): k.value for k in call.keywords}

    def given_by(self, call: ast.Call, facts: Facts) -> dict[str, Value]:
        arguments = self.arguments(call)
        if arguments is None:
            mixed = Value(derived(map(facts.value, call.args)).stage)
            return dict.fromkeys(self.positional, mixed)
        at_definition = self.module.scope.entry()
        left_out = {name: at_definition.value(node) for name, node in self.defaults.items() if name not in arguments}
        return left_out | {name: facts.value(node) for name, node in arguments.items()}

    def result(self, call: ast.Call, facts: Facts) -> Value:
        return self._result(self.given_by(call, facts), facts)

    def result_for(self, values: Sequence[Value], facts: Facts) -> Value:
        return self._result(dict(zip(self.positional, values, strict=False)), facts)

    def _result(self, given: Mapping[str, Value], facts: Facts) -> Value:
        if facts.depth >= MAX_CALL_DEPTH - 1 and not is_generated(self.node):
            return derived([*given.values(), UNKNOWN])
        key = tuple(given.get(name, UNKNOWN) for name in self.parameters)
        if key not in self._results or self.parent is not self.module.scope:
            self._results[key] = derived([*given.values(), UNKNOWN])
            self._results[key] = result_of(self.body, self.entry(facts, given), given)
        return self._results[key]

    def static_parameters(self, transform: ast.expr) -> set[str]:
        """The parameters that a `jit` call or decorator marks as static."""
        if not isinstance(transform, ast.Call):
            return set()
        names, numbers = keyword(transform, "static_argnames"), keyword(transform, "static_argnums")
        spelt = [
            node.value for part in (names, numbers) if part for node in walk(part) if isinstance(node, ast.Constant)
        ]
        if (names or numbers) and not spelt:
            return set(self.parameters)
        return {name for k, name in enumerate(self.parameters) if name in spelt or k in spelt}


def _called_word(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")


def _may_hold_function(value: ast.expr) -> bool:
    if isinstance(value, ast.Call):
        word = text(value.func).rpartition(".")[2]
        return word in WRAPPERS
    return isinstance(value, ast.List | ast.Tuple | ast.Dict)


def _brings_jax(value: Value) -> bool:
    function = value.definition
    return value.traced or (isinstance(function, Scope) and function.names_jax)


def _is_transform(name: str) -> bool:
    family = name.startswith(("jax.", "flax.", "equinox.")) and not name.startswith("jax.tree")
    return family and name.rpartition(".")[2] in TRANSFORMS
