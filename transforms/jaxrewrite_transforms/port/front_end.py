"""From a NumPy function to a pure one in jax.numpy, whose loops and branches are still Python's."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from jaxrewrite.api import (
    Block,
    Blocked,
    Facts,
    Module,
    PassedOver,
    Predicate,
    Scope,
    Site,
    at_entry,
    callee_of,
    names,
    quoted,
    syntax,
    tidy,
    updates_with_at,
    uses_jax,
    watching_handler,
)
from jaxrewrite_transforms.port.aliases import Conflict, Sharing
from jaxrewrite_transforms.port.buffers import separated
from jaxrewrite_transforms.port.code import HOST_LIBRARIES, facts_at, stored
from jaxrewrite_transforms.port.parameters import Parameters, classify
from jaxrewrite_transforms.port.results import Interface, returning_writes
from jaxrewrite_transforms.port.segments import Segments
from jaxrewrite_transforms.port.statements import Simplifier
from jaxrewrite_transforms.port.translation import translated
from jaxrewrite_transforms.port.updates import functional

NUMBA = ("numba.njit", "numba.jit")


@dataclass(frozen=True)
class Pure:
    scope: Scope
    """Of the original."""
    parameters: Parameters
    interface: Interface
    body: Block
    presumed: tuple[str, ...]
    callees: tuple[Scope, ...]
    """Those that are ported with it."""

    def definition(self, body: Block, name: str = "") -> ast.FunctionDef:
        function = self.scope.node
        assert isinstance(function, ast.FunctionDef)
        kept = [node for word, node in self.scope.decorators.items() if word not in NUMBA]
        if name or self.interface.written:
            name = name or self.interface.pure_name
            return syntax.changed(function, name=name, body=body, decorator_list=kept, returns=None)
        return syntax.changed(function, body=body, decorator_list=kept)


def is_numpy(scope: Scope, seen: tuple[Scope, ...] = ()) -> bool:
    """Whether it is a function that `--port` is meant for."""
    libraries = {(scope.qualified(word) or "").partition(".")[0] for word in scope.words}
    word = scope.name.rpartition(".")[2]
    if not isinstance(scope.node, ast.FunctionDef) or scope in seen or scope.parent is not scope.module.scope:
        return False
    is_fallback = word.endswith("_numpy") and any("may_share_memory" in u.words for u in scope.module.users[word])
    if libraries & {"jax", "torch"} or updates_with_at(scope) or f"{word}_pure" in scope.words or is_fallback:
        return False
    if libraries.intersection(HOST_LIBRARIES) or any(name.startswith("numba.") for name in scope.decorators):
        return True
    if any(is_numpy(callee, (*seen, scope)) for _, callee in calls_in(scope)):
        return True
    return _works_on_arrays(scope)


def _works_on_arrays(scope: Scope) -> bool:
    """Whether a function that names no library loops over, or writes to, what can only be NumPy arrays."""
    facts = at_entry(scope)
    kinds = {facts.bound[name].kind for name in scope.parameters}
    indexed = [node for node in scope.nodes if isinstance(node, ast.Subscript) and not syntax.path_of(node)]
    writes = any(isinstance(node.ctx, ast.Store) for node in indexed)
    loops = any(isinstance(node, ast.For | ast.While) for node in scope.nodes)
    changes = any(isinstance(node, ast.AugAssign) for node in scope.nodes)
    imported = "numpy" in {scope.module.scope.imports.get(name) for name in scope.module.scope.locals}
    # Only NumPy takes a list as an index.
    if imported and any(isinstance(node.slice, ast.List) for node in indexed):
        kinds.add("numpy")
    # Nor does anything else take a comparison, once JAX and PyTorch are ruled out.
    values = dict(pair for node in scope.nodes if isinstance(node, ast.stmt) for pair in syntax.definitions_in(node))
    stores = [node.slice for node in indexed if isinstance(node.ctx, ast.Store)]
    masks = any(isinstance(values.get(syntax.text(index), index), ast.Compare) for index in stores)
    if masks and "torch" not in scope.module.scope.imports.values() and "dict" not in kinds:
        kinds.add("numpy")
    builds = any(isinstance(node, ast.List | ast.Dict | ast.ListComp | ast.JoinedStr) for node in scope.nodes)
    likely = imported and not builds and not kinds & {"list", "dict", "str"}
    if uses_jax(scope) or not (likely or kinds & {"numpy", "array"}):
        return False
    return writes or (loops and bool(indexed or changes)) or (changes and bool(kinds & {"numpy", "array"}))


def calls_in(scope: Scope) -> Iterator[tuple[ast.expr, Scope]]:
    """Each mention of a top-level function or method of the same file."""
    facts = at_entry(scope, with_callers=False)
    for node in scope.nodes:
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            is_local = isinstance(node, ast.Name) and node.id in scope.locals
            callee = None if is_local else callee_of(node, facts)
            if callee and callee.parent is scope.module.scope:
                yield node, callee


@dataclass
class FrontEnd:
    """Keeps the pure form of each function that one port needs."""

    site: Site
    guesses_ranks: bool = False
    """Whether to take every array to have as many axes as the code indexes, and assert that."""
    spared: frozenset[tuple[Scope, str]] = frozenset()
    """The parameters whose ranks stay open even so."""
    done: dict[Scope, Pure] = field(default_factory=dict)
    entered: list[Scope] = field(default_factory=list)

    def pure(self, scope: Scope) -> Pure:
        if scope not in self.done:
            if scope in self.entered:
                raise Blocked(scope.node, f"`{scope.name}` calls itself", "write it as a loop")
            self.entered.append(scope)
            try:
                own = scope is self.site.session.scope
                self.done[scope] = self._make(self.site if own else self.site.trial(scope), scope)
            finally:
                self.entered.pop()
        return self.done[scope]

    def reached(self, scopes: tuple[Scope, ...]) -> list[Pure]:
        """These callees, and theirs in turn."""
        found = {scope: self.done[scope] for scope in scopes}
        for scope in scopes:
            found |= {pure.scope: pure for pure in self.reached(self.done[scope].callees)}
        return list(found.values())

    def module_with(self, new: Mapping[Scope, ast.FunctionDef]) -> Module:
        """The file as it would be with these definitions, and with JAX arrays where NumPy's were recorded."""
        module = self.site.session.scope.module
        observations = dict(module.observations)
        for scope, function in new.items():
            if scope.run:
                observations[_name_of(scope, function)] = scope.run.as_ported()
        return module.with_functions({s.node: [function] for s, function in new.items()}, observations)

    def scope_with(self, scope: Scope, function: ast.FunctionDef, others: Mapping[Scope, ast.FunctionDef]) -> Scope:
        return self.module_with({**others, scope: function}).by_name[_name_of(scope, function)]

    def _make(self, site: Site, scope: Scope) -> Pure:
        function = scope.node
        assert isinstance(function, ast.FunctionDef)
        _require_plain(scope, function)
        callees: dict[ast.AST, Pure] = {}
        for node, callee in calls_in(scope):
            if is_numpy(callee):
                try:
                    callees[node] = self.pure(callee)
                except Blocked as obstacle:
                    raise obstacle.within(ast.Call(node, [], []), same_file=True) from None
        called = {node.func for node in scope.nodes if isinstance(node, ast.Call)}
        writers = {node: pure.interface for node, pure in callees.items() if pure.interface.written}
        for writer in writers.keys() - called:
            raise Blocked(writer, f"{quoted(writer)} writes to its arguments, and is passed on as a value")
        scopes = tuple(dict.fromkeys(pure.scope for pure in callees.values()))
        others = {pure.scope: pure.definition(pure.body) for pure in self.reached(scopes)}

        simplifier = Simplifier(site, at_entry(scope), writers)
        body = simplifier.block(function.body[bool(ast.get_docstring(function)) :])
        parameters = classify(scope, body, {pure.scope: pure.parameters for pure in callees.values()})
        inner = self.scope_with(scope, syntax.changed(function, body=body), others)
        body = translated(site, body, parameters.facts(inner))
        _require_pure_closures(body, parameters.facts(inner))
        segments = Segments(site, body, parameters.facts(inner))
        body = segments.as_loops()
        parameters = replace(parameters, ranks={**parameters.ranks, **dict.fromkeys(segments.vectors, 1)})
        guessed = [name for name in parameters.arrays if name in parameters.ranks and self.guesses_ranks]
        guessed = [name for name in guessed if (scope, name) not in self.spared]
        pure_callees = {one.pure_name: one for one in writers.values()}
        apart = separated(site, inner, body, parameters, pure_callees, guessed)
        presumed = tuple(name for name in scope.parameters if name in (*apart.presumed, *segments.vectors))
        facts = parameters.facts(inner, presumed)
        body = functional(site, apart.body, facts, simplifier.new_values)
        interface = Interface(scope, (), (), 0, False)
        if apart.written:
            _require_wrappable(scope, apart.written)
            body, interface = returning_writes(scope, body, apart.written)
        body = _tidied(body, simplifier.temporaries, frozenset())
        start = [*_conversions(site, scope, parameters, body), *_guards(site, parameters, presumed)]
        if any(map(stored, names.walk(apart.body))):
            for name in scope.parameters:
                site.rank(at_entry(scope).bound[name])
        for name in parameters.strides:
            site.rely_on(Predicate.POSITIVE, name)
        return Pure(scope, parameters, interface, [*start, *body], presumed, scopes)


def _name_of(scope: Scope, function: ast.FunctionDef) -> str:
    return "".join(scope.name.rpartition(".")[:2]) + function.name


def _require_plain(scope: Scope, function: ast.FunctionDef) -> None:
    for name, decorator in scope.decorators.items():
        if name not in (*NUMBA, "staticmethod"):
            raise Blocked(decorator, f"it is not known what {quoted(decorator)} does with the function")
    if function.name.startswith(("__", "test")) or function.name == "main":
        raise PassedOver(function, "it is a special method, a test or a driver")
    if function.args.vararg or function.args.kwarg:
        raise Blocked(function, "it takes `*` or `**` arguments, which may hold anything", "name them")
    if handler := watching_handler(scope):
        raise Blocked(handler, "an `except` clause may rely on an error that JAX would not raise")
    for node in scope.nodes:
        if isinstance(node, ast.Try):
            raise Blocked(node, "an `except` clause may rely on an error that JAX would not raise")


def _require_wrappable(scope: Scope, written: Mapping[str, ast.expr]) -> None:
    name = next(iter(written))
    if scope.owner:
        raise Blocked(scope.node, f"it is a method that writes to `{name}`", "make it a function")
    interface = Interface(scope, (), (), 0, False)
    for taken in {interface.pure_name, interface.fallback_name} & scope.module.scope.locals:
        raise Blocked(scope.node, f"the port needs the name `{taken}`, which is in use", "rename that")
    for name in written:
        if at_entry(scope).bound[name].kind == "list":
            raise Blocked(scope.node, f"it writes to `{name}`, and a caller passes a list", "pass an array")


def _require_pure_closures(body: Block, entry: Facts) -> None:
    for node, facts in facts_at(body, entry).items():
        if isinstance(node, ast.FunctionDef):
            sharing = Sharing(node.body, at_entry(facts.scope.nested(node), facts, with_callers=False), {})
            try:
                sharing.run()
            except Conflict as conflict:
                sharing.written[conflict.written] = conflict.statement
            for name, statement in sharing.written.items():
                reason = f"the local function `{node.name}` writes to `{name}`, which it shares"
                raise Blocked(statement, reason, "make it a top-level function")


def _conversions(site: Site, scope: Scope, parameters: Parameters, body: Block) -> Block:
    """So that callers can go on passing NumPy arrays, with or without `jit`."""
    result: Block = []
    for name in scope.parameters:
        first = next((statement for statement in body if name in names.reads(statement)), None)
        if name not in parameters.arrays or first is None or _converts(first, name, site, body):
            continue
        line = site.code("x = jnp.asarray(x)", x=name)
        optional = syntax.is_constant(scope.defaults.get(name), None)
        result += tidy.guarded(site.expr("x is not None", x=name) if optional else None, line)
    return result


def _converts(statement: ast.stmt, name: str, site: Site, body: Block) -> bool:
    """Whether the function's own first use of a parameter converts it."""
    pair = syntax.assigned(statement)
    spelt = [syntax.text(site.expr(f"jnp.{word}")) + f"({name}" for word in ("array", "asarray")]
    return bool(pair and pair[0] == name and syntax.text(pair[1]).startswith(tuple(spelt)))


def _guards(site: Site, parameters: Parameters, presumed: tuple[str, ...]) -> Block:
    tests: Block = []
    for name in presumed:
        rank = parameters.ranks[name]
        site.rely_on(Predicate.ASSERTED_RANK, name, value=rank)
        template = "assert x.ndim == rank" if rank else "assert jnp.ndim(x) == rank"
        tests += site.code(template, x=name, rank=rank)
    return tests


def _tidied(block: Block, temporaries: set[str], live: frozenset[str]) -> Block:
    """With a call's results going straight to their arrays, and without the temporaries left over."""
    result: Block = []
    for position, statement in enumerate(block):
        after = names.live_before(block[position + 1 :], live)
        if isinstance(statement, ast.If | ast.For | ast.While):
            again = after | names.live_before([statement], after)
            parts = {part: _tidied(getattr(statement, part), temporaries, again) for part in ("body", "orelse")}
            statement = syntax.changed(statement, **parts)
        match statement, result[-1:]:
            case ast.Assign([ast.Name(name)], ast.Name(held)), [ast.Assign([target]) as previous] if (
                held in temporaries and held in names.binds(previous) and held not in after
            ) and name not in names.binds(previous):
                result[-1] = syntax.changed(previous, targets=[syntax.substitute(target, {held: name})])
            case _:
                result.append(statement)
    return tidy.inline(result, temporaries, live)
