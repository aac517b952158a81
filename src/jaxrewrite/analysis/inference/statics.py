"""Needs flow up: which arguments of a `jit` set a shape or a trip count below it, and can be made static."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jaxrewrite.analysis.inference.declarations import declared_or_used
from jaxrewrite.analysis.inference.facts import Facts, Inference
from jaxrewrite.analysis.inference.mutation import attribute_may_change
from jaxrewrite.analysis.inference.points import facts_at
from jaxrewrite.analysis.inference.steering import Steers, steering
from jaxrewrite.analysis.values import Stage, Value
from jaxrewrite.language.library import DIFFERENTIATORS, JITS, MAPS, METADATA, OPS
from jaxrewrite.language.names import Comprehension, binds, children, parameters, reads, walk, walk_scope
from jaxrewrite.language.syntax import appended, definitions_in, integer, is_constant, root_of, text
from jaxrewrite.project.calls import Call
from jaxrewrite.project.classes import ancestry, classes_of
from jaxrewrite.project.graph import callees_of, callers_of, origins_of
from jaxrewrite.project.places import places_of
from jaxrewrite.project.program import Scope
from jaxrewrite.project.roots import Root, roots_of
from jaxrewrite.project.wrappers import APPLY, ENTRY, Wrapper, bound_by

_OF_NUMBERS = ("int", "float", "tuple", "range", "item", "astype", "get", "divmod")


@dataclass(frozen=True)
class Need:
    """Parameters whose values together give something that Python wants at trace time."""

    names: frozenset[str]
    is_hard: bool
    """Whether there is no way but to know them. A slice can also become a mask, and a loop a `fori_loop`."""
    is_flag: bool = False


def needs_of(scope: Scope, inference: Inference) -> tuple[Need, ...]:
    """Its own, and those of its callees."""
    return scope.project.memo.get((scope, "needs"), lambda: tuple(dict.fromkeys(_needs(scope, inference))), ())


def _needs(scope: Scope, inference: Inference) -> Iterator[Need]:
    definitions: dict[str, list[ast.expr]] = {}
    for statement in (node for node in scope.nodes if isinstance(node, ast.stmt)):
        pairs = definitions_in(statement)
        if not pairs and isinstance(statement, ast.Assign):
            pairs = [(name, statement.value) for name in binds(statement.targets)]
        for name, value in pairs:
            definitions.setdefault(name, []).append(value)

    def sources(names: frozenset[str]) -> frozenset[str]:
        found, pending = set(names), list(names)
        while pending:
            fresh = {name for value in definitions.get(pending.pop(), ()) for name in _values_in(value)} - found
            found |= fresh
            pending += fresh
        return frozenset(found.intersection(scope.parameters))

    for need in (*_own_needs(scope, inference), *_needs_of_callees(scope, inference)):
        if names := sources(need.names):
            yield Need(names, need.is_hard, need.is_flag)


def _own_needs(scope: Scope, inference: Inference) -> Iterator[Need]:
    facts = Facts(inference, scope, {})
    collecting = {node.iter for node in scope.nodes if isinstance(node, ast.comprehension) or _appends(node)}  # type: ignore[attr-defined]
    for node in scope.nodes:
        for part in steering(node, facts, Steers.SIZE | Steers.SLICE | Steers.FLAG):
            if isinstance(part, ast.Slice):
                yield Need(_values_in(part), is_hard=False)
                if part.lower and part.upper:
                    yield Need(_values_in(part.upper) - _values_in(part.lower), is_hard=False)
                yield from [Need(_values_in(part.step), is_hard=True)] if part.step else ()
            elif not (call := facts.call(node)):
                yield Need(_values_in(part), is_hard=False, is_flag=True)
            elif not call.is_private:
                yield Need(_values_in(part), is_hard=call.qualified != "range" or node in collecting)


def _appends(node: ast.AST) -> bool:
    return isinstance(node, ast.For) and any(map(appended, walk_scope(node.body)))


def _needs_of_callees(scope: Scope, inference: Inference) -> Iterator[Need]:
    for call in callees_of(scope):
        given = {name: _values_in(node) for name, (node, _) in call.arguments.items()}
        if call.callee.receiver and isinstance(call.node.func, ast.Attribute):
            given[call.callee.receiver] = _values_in(call.node.func.value)
        for need in needs_of(call.callee, inference) if given else ():
            yield Need(frozenset().union(*(given.get(name, ()) for name in need.names)), need.is_hard, need.is_flag)


def _values_in(node: ast.AST) -> frozenset[str]:
    """The names whose values it uses, and not just their shapes."""
    if isinstance(node, ast.Name | ast.Lambda | Comprehension):
        return reads(node)
    if getattr(node, "attr", "") in METADATA:
        return frozenset()
    if isinstance(node, ast.Call):
        word = text(node.func).rpartition(".")[2]
        is_arithmetic = word in _OF_NUMBERS or (word in OPS and OPS[word].role in ("elementwise", "reduction"))
        return frozenset().union(*map(_values_in, (node.func, *node.args))) if is_arithmetic else frozenset()
    return frozenset().union(*map(_values_in, children(node)))


def made_static(root: Root, inference: Inference) -> tuple[str, ...]:
    """The parameters that it traces, and that have to be static for it to work at all."""
    if not root.transform.compiles or root.transform.name == "filter_jit":
        return ()
    memo = root.function.project.memo
    return memo.get((root, "statics"), lambda: tuple(_made_static(root.function, root.wrappers, inference)), ())


def static_parameters_of(scope: Scope, inference: Inference) -> list[str]:
    return [name for root in roots_of(scope) for name in made_static(root, inference)]


def stages_of(root: Root, inference: Inference) -> dict[str, Stage]:
    """As they are once `made_static` is."""
    return stages_under(root.function, root.wrappers) | dict.fromkeys(made_static(root, inference), Stage.STATIC)


def stages_under(function: Scope, wrappers: Sequence[Wrapper]) -> dict[str, Stage]:
    """What the last of the wrappers makes of each parameter that is still open. The others stay as they are passed."""
    *inner, wrapper = wrappers
    bound, free = bound_by(function, inner)
    left = [name for name in function.parameters if name not in bound and name != function.receiver]
    if wrapper.is_decorator and function.receiver:
        free, left = [function.receiver, *free], [function.receiver, *left]
    if wrapper.name in ("partial", APPLY, "filter_jit"):
        return {}
    if wrapper.name in JITS or wrapper.name == ENTRY:
        static = wrapper.picked(free, left)
        return {name: Stage.STATIC if name in static else Stage.TRACED for name in left}
    if wrapper.name in MAPS:
        free = [name for name in free if name not in wrapper.unmapped(free)]
    elif wrapper.name in DIFFERENTIATORS and wrapper.name not in ("jvp", "vjp"):
        chosen = wrapper.option("argnums", 1) or ast.Constant(0)
        numbers = [integer(item) for item in getattr(chosen, "elts", [chosen])]
        free = [name for position, name in enumerate(free) if position in numbers]
    return dict.fromkeys(filter(None, free), Stage.TRACED)


def _made_static(function: Scope, wrappers: tuple[Wrapper, ...], inference: Inference) -> Iterator[str]:
    jit = wrappers[-1]
    is_own = jit.is_decorator or jit.name == ENTRY
    calls = [c for c in callers_of(function) if not c.is_handed and (is_own or jit in c.wrappers)]
    mapped = {
        n for k in range(1, len(wrappers)) for n in stages_under(function, wrappers[:k]) if not wrappers[k - 1].compiles
    }
    traced = [n for n, stage in stages_under(function, wrappers).items() if stage == Stage.TRACED and n not in mapped]
    witnessed = function.observed.needs_static if function.observed else ()
    needs = (*needs_of(function, inference), *(Need(frozenset([name]), is_hard=False) for name in witnessed))
    needed = {name for need in needs for name in need.names}
    traced_or_odd = [name for name in traced if name in needed or _may_be_no_array(function, name, calls)]
    passed = {name: list(_passed(function, name, calls, inference)) for name in traced_or_odd}
    is_left_out = {name for name in passed if name in function.defaults and not passed[name] and (calls or is_own)}
    possible = {name for name in passed if _may_be_static(function, name, passed[name], inference)} - is_left_out
    wanted = {name for name in possible if any(_cannot_be_traced(value, function) for _, value in passed[name])}
    if function.receiver in possible and function.owner and not classes_of(function.project).is_tree(function.owner):
        wanted.add(str(function.receiver))
    for need in needs if possible else ():
        names = need.names.intersection(traced) - is_left_out
        if names <= possible and (need.is_hard or all(_suits(need, passed[name], jit) for name in names)):
            wanted |= names
    return (name for name in function.parameters if name in wanted)


def _may_be_no_array(function: Scope, name: str, calls: list[Call]) -> bool:
    given = (call.arguments[name] for call in calls if name in call.arguments)
    made = (origin.what for pair in given for origin in origins_of(*pair))
    return name == function.receiver or any(
        isinstance(what, Scope | ast.ClassDef) or isinstance(getattr(what, "value", 0), str) for what in made
    )


def _passed(
    function: Scope, name: str, calls: list[Call], inference: Inference
) -> Iterator[tuple[ast.expr | None, Value]]:
    """What each call gives it, and the expression if that changes from one step of a loop to the next."""
    for node, scope in (call.arguments[name] for call in calls if name in call.arguments):
        loops = (loop for loop in places_of(scope).above(node) if isinstance(loop, ast.For | ast.While))
        varying = {name for loop in loops if not _is_written_out(loop) for name in binds(loop)}
        if not is_constant(node, None):
            yield node if varying & _values_in(node) else None, facts_at(node, scope, inference).value(node)


def _is_written_out(loop: ast.For | ast.While) -> bool:
    return isinstance(getattr(loop, "iter", None), ast.Tuple | ast.List)


def _may_be_static(
    function: Scope, name: str, passed: list[tuple[ast.expr | None, Value]], inference: Inference
) -> bool:
    if name == function.receiver:
        return function.owner is not None and _is_constant_object(function.owner, function, inference)
    is_array = any(
        one.kind in ("jax", "numpy") and one.shape for path, one in function.run.passed(name) if path == name
    )
    assert not isinstance(function.node, ast.Module)
    is_array |= name in (getattr(arg, "arg", "") for arg in (function.node.args.vararg, function.node.args.kwarg))
    hint = next(arg.annotation for arg in parameters(function.node) if arg.arg == name)
    is_array |= not passed and hint is not None and "Array" in text(hint)
    is_array |= not passed and any(
        path == name and value.kind == "array" for path, value in declared_or_used(function, inference)
    )
    return not is_array and all(_is_hashable(value, function, inference) for _, value in passed)


def _is_hashable(value: Value, scope: Scope, inference: Inference) -> bool:
    if value.traced or value.kind in ("array", "numpy") or value.possible_container in ("list", "dict"):
        return False
    if value.kind == "object" and isinstance(value.definition, ast.ClassDef):
        return _is_constant_object(value.definition, scope, inference)
    return all(_is_hashable(item, scope, inference) for item in value.items or ())


def _is_constant_object(cls: ast.ClassDef, scope: Scope, inference: Inference) -> bool:
    """Whether it can be hashed, and nothing sets an attribute of it afterwards, which jit would not notice."""
    classes, bases = classes_of(scope.project), ancestry(scope.module, cls)
    if any(name.endswith("NamedTuple") for name in bases):
        return True
    if any(name.endswith("dataclass") for name in bases):
        if not any("frozen=True" in text(decorator) for decorator in cls.decorator_list):
            return False
    elif classes_of(scope.project).is_tree(cls) or classes.member(cls, "__eq__"):
        return False
    nodes = (node for one in (*classes.lineage(cls), *classes.subclasses(cls)) for node in walk(one))
    fields = {node.attr for node in nodes if isinstance(node, ast.Attribute) and root_of(node.value) in ("self", "cls")}
    return not any(attribute_may_change(classes.homes[cls], field, inference) for field in sorted(fields))


def _cannot_be_traced(value: Value, scope: Scope) -> bool:
    is_plain_object = value.kind == "object" and isinstance(value.definition, ast.ClassDef)
    is_function = value.kind == "callable" and value.definition is not None
    return (
        value.kind == "str"
        or is_function
        or (is_plain_object and not classes_of(scope.project).is_tree(value.definition))
    )


def _suits(need: Need, passed: list[tuple[ast.expr | None, Value]], jit: Wrapper) -> bool:
    """Where a traced form would also do, a static one is for what is seen to take few values."""
    if not passed:
        return jit.name == ENTRY and not need.is_flag
    if need.is_flag:
        return all(value.kind == "object" or (value.dtype == "bool" and value.numeric) for _, value in passed)
    return all(varying is None for varying, _ in passed)
