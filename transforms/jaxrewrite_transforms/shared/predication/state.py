"""Keeps dict entries and attributes in local variables while a loop or a branch changes them."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass

from jaxrewrite.api import (
    Block,
    Blocked,
    Site,
    assign,
    fresh_containers,
    is_layer,
    members_of,
    names,
    origins_of,
    quoted,
    syntax,
)


@dataclass(frozen=True)
class Promotion:
    loads: Block
    statement: ast.stmt
    stores: Block


def promote(site: Site) -> Promotion | None:
    """The statement with a variable for each `state["key"]` or `self.field` that it stores to, if it has any."""
    statement, facts = site.statement, site.facts
    local = fresh_containers([statement], facts) | set(names.binds(statement))
    places = {
        path: syntax.changed(node, ctx=ast.Load())
        for node in names.walk_scope(statement)
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
        if (path := syntax.path_of(node)) and syntax.root_of(node) not in local
    }
    if not places:
        return None
    if syntax.loop_exits([statement]) or is_layer(site.scope.module, site.scope.top.owner):
        raise Blocked(
            next(iter(places.values())),
            f"it stores to {quoted(next(iter(places.values())))}, a side effect that traced code would have only once",
        )
    if plain := next((place for place in places.values() if _holds_a_plain_object(site, place)), None):
        raise Blocked(
            plain, f"{quoted(plain)} is a plain object, which JAX cannot carry", "make its class a NamedTuple"
        )
    variables = {path: _variable(site, path) for path in places}
    for holder in {syntax.text(place.value): place.value for place in places.values()}.values():
        _refuse_aliases(site, holder)

    def choose(node: ast.AST) -> ast.AST | None:
        path = syntax.path_of(node)
        if path is None:
            return None
        if path in variables:
            return ast.copy_location(ast.Name(variables[path], getattr(node, "ctx", ast.Load())), node)
        held = [place for other, place in places.items() if re.match(re.escape(path) + r"[.\[]", other)]
        if held and all(isinstance(p, ast.Subscript) and syntax.path_of(p.value) == path for p in held):
            entries = {
                place.slice: syntax.load(variables[syntax.text(place)])
                for place in held
                if isinstance(place, ast.Subscript)
            }
            return ast.Dict([None, *entries], [node, *entries.values()])  # type: ignore[list-item]
        if held or _may_see_state(node, places, site):
            raise Blocked(
                node,
                f"{quoted(node)} may read an attribute that this code sets, and would get its old value once traced",
                "keep that state in variables",
            )
        return None if any(other != path and path.startswith(other) for other in places) else node

    rewritten = syntax.replace(statement, choose)
    needed = names.live_before([rewritten], variables.values())
    first_use = names.live_before(syntax.blocks_of(rewritten)[0]) | names.reads(syntax.header_of(rewritten))
    for path, name in variables.items():
        if name in needed and name not in first_use and path not in facts.bound and not _is_read(site, path):
            raise Blocked(places[path], f"{quoted(places[path])} may not exist before this", "give it a starting value")
    loads = [assign(name, _first_value(site, places[path])) for path, name in variables.items() if name in needed]
    return Promotion(loads, rewritten, [assign(places[path], name) for path, name in variables.items()])


def _first_value(site: Site, place: ast.Attribute | ast.Subscript) -> ast.expr:
    """The entry, or the number that it was just written out as, which shows that a carry starts as a scalar."""
    made = site.definition(syntax.text(place.value))
    if made and isinstance(table := made[1], ast.Dict) and isinstance(place, ast.Subscript) and all(table.keys):
        for key, value in reversed(list(zip(table.keys, table.values, strict=True))):
            if not isinstance(key, ast.Constant):
                break
            if syntax.same(key, place.slice):
                is_fixed = names.reads(value).isdisjoint(site.scope.locals) and site.scope.parent
                return value if is_fixed and site.facts.value(value).kind == "number" else place
    return place


def _holds_a_plain_object(site: Site, place: ast.expr) -> bool:
    """A container stands for all its items among the origins, so only an attribute can be told."""
    origins = origins_of(place, site.scope.original) if isinstance(place, ast.Attribute) else ()
    classes = [one.what for one in origins if one.is_instance and isinstance(one.what, ast.ClassDef)]
    return any(not (cls.bases or cls.decorator_list) for cls in classes)


def _variable(site: Site, path: str) -> str:
    words = re.findall(r"[^\W\d]\w*", path)
    return site.fresh(words[-1].lstrip("_") or "value", "_".join(words))


def _is_read(site: Site, path: str) -> bool:
    return any(
        syntax.path_of(node) == path and isinstance(getattr(node, "ctx", None), ast.Load)
        for node in names.walk(site.statement)
    )


def _may_see_state(node: ast.AST, places: dict[str, ast.Attribute | ast.Subscript], site: Site) -> bool:
    """Whether it is a method of the object that is stored to, or a function that can reach that object."""
    roots = {syntax.root_of(place) for place in places.values()}
    if isinstance(node, ast.Attribute) and syntax.root_of(node) in roots:
        return node.attr in ("get", "items", "values", "copy") or _may_run_code_on(node, places, site)
    function = site.facts.value(node).definition if isinstance(node, ast.Name) else None
    return isinstance(getattr(function, "node", None), names.Function) and bool(roots & names.captures(function.node))  # type: ignore[union-attr]


def _may_run_code_on(node: ast.Attribute, places: dict[str, ast.Attribute | ast.Subscript], site: Site) -> bool:
    """Whether it is a method or a property that may read the places, in any class that its object may have."""
    scope = site.scope
    members = members_of(node.value, node.attr, scope.original)
    fields = {getattr(place, "attr", "") for place in places.values()}
    if members:
        return any(member.words & (fields | {f.word for f in member.module.functions}) for member in members)
    is_holder = any(syntax.same(place.value, node.value) for place in places.values())
    is_called = any(getattr(part, "func", None) is node for part in names.walk(site.statement))
    return is_holder and is_called and not origins_of(node, scope.original)


def _refuse_aliases(site: Site, holder: ast.expr) -> None:
    for node in names.walk_scope(site.statement):
        if isinstance(node, ast.Assign) and syntax.same(node.value, holder):
            raise Blocked(node, f"this is another name for {quoted(holder)}, which is changed in place")
    label = site.facts.value(holder).like
    for name in names.reads(site.statement) - {syntax.root_of(holder)}:
        if label and name in site.facts.bound and site.facts.bound[name].like == label:
            raise Blocked(holder, f"`{name}` is another name for {quoted(holder)}, which is changed in place")
