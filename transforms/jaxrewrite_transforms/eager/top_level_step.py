"""A jitted function beside the user's own. It lasts as long as the program, so it is given all that could change."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

from jaxrewrite.api import (
    Block,
    Blocked,
    Facts,
    Scope,
    attribute_may_change,
    callee_of,
    classes_of,
    members_of,
    names,
    pack,
    quoted,
    syntax,
)
from jaxrewrite_transforms.eager.rebuilt_objects import Rebuilt, is_plain_object, rebuilt_for
from jaxrewrite_transforms.eager.step_call import Passing
from jaxrewrite_transforms.eager.step_function import (
    Helper,
    Span,
    as_variable,
    body_of,
    finished,
    is_stored,
    parameter_for,
)
from jaxrewrite_transforms.shared.jitting.region import Region


def helper_for(span: Span) -> Helper:
    """It is given the fields that the statements themselves read."""
    return _with_fields(span, _fields(span), Rebuilt())


def objects_in(span: Span) -> list[str]:
    """The variables that hold objects of the project's own classes."""
    region, scope = span.region(span.block, span.facts), span.facts.scope
    read = (names.live_before(span.block) & scope.locals).difference(names.binds(span.block))
    return sorted(name for name in read if is_plain_object(region.recorded(name)))


def helper_with_objects(span: Span) -> Helper:
    """It builds objects of its own, so that it can call their methods."""
    roots = objects_in(span)
    rebuilt = rebuilt_for(span.region(span.block, span.facts), roots)
    return _with_fields(replace(span, is_hot=True), _fields(span, but=roots), rebuilt)


def _with_fields(span: Span, fields: dict[str, str], rebuilt: Rebuilt) -> Helper:
    scope = span.facts.scope
    if scope.top.owner and not (scope.top.receiver and scope.owner_of(scope.top.receiver) is scope.top):
        raise Blocked(span.block, "a static method cannot reach a helper of its class")
    if any(slot.is_set for slot in rebuilt.slots) and isinstance(span.block[-1], ast.Return):
        raise Blocked(span.block[-1], "it sets an attribute and then returns, and a jitted function cannot do both")
    body, inside, targets = body_of(span, fields)
    inputs = [name for name in _inputs(body, inside, fields, is_hot=span.is_hot) if name not in rebuilt.roots]
    attributes: dict[str, str] = {}
    for slot in (slot for slot in rebuilt.slots if slot.is_read):
        attributes[slot.path] = parameter_for(slot.path, span, {*fields.values(), *attributes.values()})
    inside = inside.binding({name: span.facts.value(pack([path])) for path, name in attributes.items()})
    paths = {name: path for path, name in (fields | attributes).items()}
    changing = span.varying.union(name for name, path in paths.items() if not _is_constant(path, span))
    region = span.region(body, inside, [*attributes.values(), *inputs], paths=paths, varying=changing)
    region = replace(region, slots=tuple(rebuilt.slots), given=rebuilt.given)
    settings = [attributes[slot.path] for slot in rebuilt.slots if slot.kind == "setting"]
    return replace(finished(region, targets, settings), objects=tuple(rebuilt.objects))


def written(helper: Helper, what: str, padding: str) -> tuple[Block, Block]:
    """Its definition, and its call."""
    passing, scope = Passing(helper, padding), helper.region.scope.top
    stem = helper.region.scope.word.strip("_")
    if scope.owner and _has_namesakes(scope.original, scope.owner):
        stem = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", scope.owner.name).lower().strip("_") + f"_{stem}"
    what = "padded" if helper.padded else what
    first, last = helper.region.block[0], helper.region.block[-1]
    subjects = [*helper.targets] or [*filter(_says_what_it_does, names.walk([last, first]))]
    results = [re.findall(r"\w+", syntax.text(subject))[-1].strip("_") for subject in subjects]
    called = syntax.path_of(getattr(getattr(last, "value", last), "func", last))
    what = called if called in helper.static and len(helper.region.block) == 1 else what
    words = (what, *(word for word in results if word in helper.region.scope.top.words), "result")
    name = helper.region.site.fresh(*(f"_{stem}_{word}" if scope.parent else f"compiled_{word}" for word in words))
    definition = passing.definition(name, *[syntax.load("staticmethod")] * bool(scope.owner))
    return [definition], passing.calling(f"{scope.receiver}.{name}" if scope.owner else name)


def _says_what_it_does(node: ast.AST) -> TypeGuard[ast.expr]:
    return isinstance(node, ast.Name | ast.Attribute) and syntax.root_of(node) not in ("jax", "jnp", "np")


def _has_namesakes(method: Scope, cls: ast.ClassDef) -> bool:
    """A method that it overrides, or that overrides it, may get a helper too. That must not take this one's place."""
    classes = classes_of(method.project)
    return bool(classes.overrides(method)) or any(classes.member(base, method.word) for base in classes.bases(cls))


def _inputs(body: Block, facts: Facts, fields: dict[str, str], *, is_hot: bool) -> tuple[str, ...]:
    scope, needed = facts.scope, names.live_before(body)
    variables = [*scope.parameters, *names.binds(scope.body)]
    if scope.parent is None:
        variables = [name for name in variables if name in scope.module.rebound or name in _guarded(scope)]
    if scope.parent and needed & {*scope.imports, *scope.top.imports}:
        raise Blocked(body, "the function has imports of its own, which a jitted helper beside it would not see")
    made = [name for name in facts.bound if name.isidentifier() and name not in scope.locals]
    made += sorted(name for name in needed if scope.home_of(name).parent)
    inputs = tuple(name for name in dict.fromkeys([*variables, *made, *fields.values()]) if name in needed)
    for name in inputs:
        kind = facts.value(syntax.load(name)).kind
        is_fresh = kind == "callable" and name not in scope.parameters and not is_hot
        if not facts.is_bound(name) or is_fresh or kind == "range":
            raise Blocked(body, f"`{name}` cannot be passed to a jitted function")
    return inputs


def _fields(span: Span, but: Sequence[str] = ()) -> dict[str, str]:
    """A parameter for each field of an object or a dict of settings, so that a later change to it is seen."""
    block = span.block
    called = {node.func for node in names.walk(block) if isinstance(node, ast.Call)}
    own, found = names.bound_anywhere(block).union(but), dict[str, str]()
    for node in names.walk(block):
        base, path = getattr(node, "value", None), syntax.path_of(node)
        if not (path and isinstance(base, ast.Name) and base.id not in own and _is_holder(base, span)):
            continue
        is_method = isinstance(node, ast.Attribute) and _is_method(node, span, is_called=node in called)
        if not is_method and isinstance(node, ast.Attribute):
            _require_plain_field(node, span)
        if path not in found and not is_method:
            found[path] = parameter_for(path, span, set(found.values()))
    if any(is_stored(path, block) for path in found) and _uses_whole(block, found):
        raise Blocked(block, "it sets an attribute and calls a method, which under jit would not see the new value")
    return found


def _is_method(node: ast.Attribute, span: Span, *, is_called: bool) -> bool:
    """What is called or handed to `jax.grad`, and was not seen among the object's own attributes, is its class's."""
    scope = span.facts.scope
    held = dict(span.region(span.block, span.facts).recorded_parts(syntax.text(node.value)))
    if callee := callee_of(node, span.facts) if is_called else None:
        return bool(callee.receiver)
    members = members_of(node.value, node.attr, scope.original)
    is_defined = any(member.receiver and not member.is_property for member in members)
    return syntax.text(node) not in held and (is_defined or bool(is_called and held))


def _require_plain_field(node: ast.Attribute, span: Span) -> None:
    """A property is read once, before the block, where it may have been read again and again inside."""
    scope = span.facts.scope
    if any(member.is_property for member in members_of(node.value, node.attr, scope.original)):
        if syntax.root_of(node) in names.changes(span.block):
            raise Blocked(
                node,
                f"{quoted(node)} may read an attribute that this code sets, and would get its old value once traced",
                "keep that state in variables",
            )
        span.site.require_pure([ast.Return(node)], span.facts)


def _is_holder(base: ast.Name, span: Span) -> bool:
    """Whether it is an object or a dict that jit cannot take whole, or that the block stores to."""
    block, facts, scope = span.block, span.facts, span.facts.scope
    if facts.qualified(base) or (scope.parent and scope.owner_of(base.id) is not scope):
        return False
    stores = (n for n in names.walk(block) if isinstance(getattr(n, "ctx", None), ast.Store) and n is not base)
    if base.id == scope.receiver or any(syntax.root_of(n) == base.id and syntax.path_of(n) for n in stores):
        return True
    parts = [seen for _, seen in Region(span.site, block, facts, ()).recorded_parts(base.id)]
    is_settings = parts and parts[0].kind == "dict" and any(seen.kind in ("str", "int", "bool") for seen in parts)
    return bool(is_settings or (parts and parts[0].kind == "object" and parts[0].role != "tree"))


def _uses_whole(block: Block, fields: dict[str, str]) -> bool:
    stored = {re.split(r"[.\[]", path)[0] for path in fields if is_stored(path, block)}
    return not stored.isdisjoint(names.reads(syntax.replace(block, lambda node: as_variable(node, fields))))


def _is_constant(path: str, span: Span) -> bool:
    node, scope = pack([path]), span.facts.scope
    if isinstance(node, ast.Attribute):
        return not attribute_may_change(scope.module, node.attr)
    return syntax.root_of(node) not in span.varying


def _guarded(module: Scope) -> list[str]:
    """The globals that are set under an `if`, and so are not there when the module is imported."""
    return names.binds([statement for statement in module.body if isinstance(statement, ast.If | ast.With)])
