"""A step that is compiled for one loop closes over what it reads. The loop must leave that as it is."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from jaxrewrite.api import ARRAY_ATTRIBUTES, Blocked, Facts, Lifetime, Scope, callee_of, names, quoted, syntax
from jaxrewrite_transforms.shared.jitting.constant_globals import PASS_IT, is_constant_of_a_library
from jaxrewrite_transforms.shared.jitting.region import MAX_CALLEES, Region
from jaxrewrite_transforms.shared.jitting.state import place_of


def require_unchanged_meanwhile(region: Region, lifetime: Lifetime) -> None:
    if len({facts.scope.top for _, facts in region.points}) > MAX_CALLEES:
        raise Blocked(region.block, f"it reaches more than {MAX_CALLEES} functions")
    if any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in names.walk_scope(lifetime.statement)):
        raise Blocked(
            lifetime.statement, "the loop has a `yield`, and its caller may change what the step reads in the meantime"
        )
    # What its own calls do has been judged with its effects.
    known = {place_of(node, facts.scope) for node, facts in region.points if not isinstance(node, ast.stmt | ast.Name)}
    known |= {place_of(store.node, store.scope) for slot in region.slots for store in slot.stores}
    for node, writes in _closed_over(region, lifetime):
        for write, scope in writes:
            if place_of(write, scope) not in known:
                where = f"line {syntax.line_of(write)}" + f" of {scope.module.path}" * (
                    scope.module is not region.scope.module
                )
                reason = f"{where} may change {quoted(node)} during the loop, and jit would keep its first value"
                raise Blocked(node, reason, PASS_IT)
    for call, _ in region.points:
        if isinstance(call, ast.Call) and syntax.path_of(call.func) in ("getattr", "vars", "globals"):
            raise Blocked(call, f"{quoted(call)} may read anything, and jit would keep its first value", PASS_IT)
    _require_no_meddling_callback(region, lifetime)


def _closed_over(region: Region, lifetime: Lifetime) -> Iterator[tuple[ast.expr, Iterable[tuple[ast.AST, Scope]]]]:
    """Each variable and attribute that it reads and is not given, once, with what may write to that."""
    asked: set[object] = set()
    entered = {facts.scope.original for _, facts in region.points} - {lifetime.scope}
    own = {*region.inputs, *names.bound_anywhere(region.block)}
    in_block, owners = set(names.walk(region.block)), {getattr(node, "value", None) for node, _ in region.points}
    for node, facts in region.points:
        if not (isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)):
            continue
        if facts.qualified(node):
            variable = _imported(node, facts, is_whole=node not in owners)
        elif isinstance(node, ast.Attribute):
            is_given = node in in_block and syntax.root_of(node) in own and node.attr in ARRAY_ATTRIBUTES
            if not (is_given or facts.value(node.value).numeric or node.attr in asked):
                asked.add(node.attr)
                yield node, lifetime.writes_to_attribute(facts.scope.module, node.attr)
            continue
        else:
            owner = facts.scope.home_of(node.id).original
            is_own = (node in in_block and node.id in own) or owner in entered or syntax.is_generated(owner.node)
            if owner.parent is None and facts.scope.unit.parent and node.id in facts.bound:
                continue  # It belongs to a comprehension.
            variable = None if is_own and (owner.parent or node in in_block) else (owner, node.id)
        if variable and variable not in asked:
            asked.add(variable)
            yield node, lifetime.writes_to_variable(*variable)


def _imported(node: ast.expr, facts: Facts, *, is_whole: bool) -> tuple[Scope, str] | None:
    """The global of the project that it names."""
    dotted, scope = facts.qualified(node) or "", facts.scope
    if home := scope.project.resolve(scope.module, dotted):
        return home[0].scope, home[1]
    inner = (part for part in names.walk(node) if isinstance(part, ast.expr))
    is_of_project = any(scope.project.resolve(scope.module, facts.qualified(part) or "") for part in inner)
    if is_whole and not (is_of_project or is_constant_of_a_library(dotted) or _is_called(node, facts)):
        raise Blocked(node, f"{quoted(node)} may change, and jit would keep its first value", PASS_IT)
    return None


def _is_called(node: ast.expr, facts: Facts) -> bool:
    return any(isinstance(call, ast.Call) and call.func is node for call in facts.scope.unit.nodes)


def _require_no_meddling_callback(region: Region, lifetime: Lifetime) -> None:
    """A function that the caller chooses, and that is given the object, can set anything in it next time."""
    scope, inside = lifetime.scope, set(names.walk(region.block))
    holders = {syntax.root_of(node) for node in inside if isinstance(node, ast.Attribute)} - set(region.inputs)
    for call in (node for node in names.walk(lifetime.statement) if isinstance(node, ast.Call)):
        given = [*call.args, *(item.value for item in call.keywords)]
        shared = next((one for one in given if syntax.path_of(one) in holders), None)
        is_own = any(place_of(call, scope) == place_of(node, scope) for node in inside if isinstance(node, ast.Call))
        if shared and not is_own and not scope.dotted(call.func) and not callee_of(call.func, region.facts):
            reason = f"{quoted(call.func)} may change {quoted(shared)}, and jit would keep what it first read there"
            raise Blocked(call, reason, PASS_IT)
