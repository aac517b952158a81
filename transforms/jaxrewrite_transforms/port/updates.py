"""Turns writes into assignments of new arrays, which keep the shape and dtype of the array written to."""

from __future__ import annotations

import ast
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jaxrewrite.api import (
    Block,
    Blocked,
    Facts,
    LibraryCall,
    Predicate,
    Site,
    Update,
    assign,
    is_mask,
    names,
    quoted,
    syntax,
)
from jaxrewrite_transforms.port.code import (
    array_of,
    facts_at,
    in_place_of,
    is_basic,
    is_scalar,
    is_whole,
    loaded,
    stored,
)
from jaxrewrite_transforms.port.views import is_view

METHODS = {ast.Add: "add", ast.Sub: "add", ast.Mult: "multiply"}
CONVERSIONS = ("array", "asarray", "astype")
FLOAT_BY_DEFAULT = ("zeros", "ones", "eye", "identity", "linspace")


def functional(site: Site, body: Block, entry: Facts, new_values: Collection[str]) -> Block:
    """`new_values` are names that hold an array's next contents, with its shape and dtype."""
    result: Block = syntax.replace(body, _Updater(site, body, entry, new_values).choose)
    return result


@dataclass
class _Updater:
    site: Site
    body: Block
    entry: Facts
    new_values: Collection[str]

    @cached_property
    def facts(self) -> dict[ast.AST, Facts]:
        return facts_at(self.body, self.entry)

    @cached_property
    def written(self) -> set[str | None]:
        targets = [target for node in names.walk(self.body) if (target := stored(node))]
        return {array_of(target) for target in targets if isinstance(target, ast.Subscript)}

    @cached_property
    def definitions(self) -> dict[str, list[ast.expr]]:
        found: dict[str, list[ast.expr]] = {}
        for node in names.walk(self.body):
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.For):
                pairs = dict(syntax.definitions_in(node))
                for name in names.binds(node.target if isinstance(node, ast.For) else node):
                    found.setdefault(name, []).append(pairs.get(name, ast.Constant(None)))
        return found

    @cached_property
    def counters(self) -> set[str]:
        loops = [node for node in names.walk(self.body) if isinstance(node, ast.For | ast.While)]
        return set(names.binds(loops))

    def choose(self, node: ast.AST) -> Any:
        if (facts := self.facts.get(node)) is None:
            return None
        if isinstance(node, ast.Assign | ast.AugAssign) and (target := stored(node)):
            return self._write(node, target, facts)
        if (
            isinstance(node, ast.Assign)
            and (pair := syntax.assigned(node))
            and pair[0] in self.written
            and facts.value(node.value).kind in ("unknown", "numpy")
        ):
            return syntax.changed(node, value=self.site.expr("jnp.asarray(x)", x=self._done(node.value)))
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
            joined = _joined(node, facts)
            return None if joined is node else syntax.map_children(joined, self._done)
        call = facts.call(node)
        if call and call.name == "copy" and len(call.args) == 1 and facts.value(call.args[0]).kind == "array":
            return self._done(call.args[0])
        return None

    def _done(self, node: ast.AST) -> Any:
        return syntax.replace(node, self.choose)

    def _write(self, statement: ast.Assign | ast.AugAssign, target: ast.expr, facts: Facts) -> Any:
        name = array_of(target)
        kind = facts.value(syntax.load(name)).kind if name else "object"
        if isinstance(target, ast.Name):
            assert isinstance(statement, ast.AugAssign)
            return self._augmented(statement, target, facts) if self._is_array(target, facts) else None
        if kind in ("list", "dict") and isinstance(getattr(target, "value", None), ast.Name):
            return None
        if name is None or kind not in ("array", "numpy", "unknown") or not isinstance(target, ast.Subscript):
            reason = f"it writes to {quoted(target)}, which another object holds"
            raise Blocked(target, reason, "pass the array itself as an argument")
        place = _joined(target, facts)
        if isinstance(statement, ast.AugAssign):
            new = self._combined(name, place, statement.op, statement.value, facts)
        else:
            new = self._stored(name, place, statement.value, facts)
        return in_place_of(statement, assign(name, self._put_back(place.value, new, facts)))

    def _is_array(self, name: ast.Name, facts: Facts) -> bool:
        value = facts.value(name)
        given = name.id in self.entry.scope.parameters and self.entry.value(name).kind == "array"
        certain = bool(value.rank) or name.id in self.written or given or self._constructor(name.id) is not None
        return certain and value.kind == "array" and value.rank != 0 and not value.weak

    def _augmented(self, statement: ast.AugAssign, name: ast.Name, facts: Facts) -> ast.stmt | None:
        """NumPy keeps the dtype of the left side. It raises rather than cut a float to an integer."""
        change, dtype = facts.value(statement.value), self._dtype(name.id)
        own = names.reads(statement.value) <= {name.id} or "result_type" in syntax.text(dtype)
        if self._is_widest(name.id) or change.kind == "number" or own or facts.value(name).dtype == "bool":
            return None
        value = self._done(statement.value)
        if type(statement.op) in METHODS:
            return syntax.changed(statement, value=self._cast(value, dtype, statement.value, facts))
        result = self.site.expr("x.astype(kept)", x=ast.BinOp(loaded(name), statement.op, value), kept=dtype)
        return in_place_of(statement, assign(name.id, result))

    def _combined(self, name: str, place: ast.Subscript, op: ast.operator, value: ast.expr, facts: Facts) -> ast.expr:
        parts = syntax.index_parts(place.slice)
        distinct = all(is_basic(part, facts) or is_mask(part, facts) for part in parts)
        cuts = facts.value(place.value).dtype in ("int", "bool") and facts.value(value).dtype not in ("int", "bool")
        unsigned = isinstance(op, ast.Sub) and "uint" in syntax.text(self._dtype(name))
        # On a CPU, setting a fixed region is an update in place, and adding to it is a far slower scatter.
        region = all(isinstance(part, ast.Slice) and self.counters.isdisjoint(names.reads(part)) for part in parts)
        if region or not distinct or cuts or unsigned or type(op) not in METHODS or is_whole(place.slice):
            # With a repeated index NumPy applies the change once, where `.add` would apply it each time.
            return self._stored(name, place, ast.BinOp(loaded(place), op, value), facts)
        change = self._fitted(name, value, facts)
        change = ast.UnaryOp(ast.USub(), change) if isinstance(op, ast.Sub) else change
        return Update(self._done(place.value), self._done(place.slice), METHODS[type(op)], change).node()

    def _stored(self, name: str, place: ast.Subscript, value: ast.expr, facts: Facts) -> ast.expr:
        array = self._done(place.value)
        if not is_whole(place.slice):
            if any(facts.value(part).rank and not is_mask(part, facts) for part in syntax.index_parts(place.slice)):
                is_on_cpu = self.site.session.scope.run.is_on_cpu
                if facts.value(value).rank != 0:
                    self.site.rely_on(Predicate.ON_A_CPU if is_on_cpu else Predicate.DISTINCT_POSITIONS, place.slice)
            return Update(array, self._index(place.slice), "set", self._fitted(name, value, facts)).node()
        update, call = Update.of(value), facts.call(value)
        source = update.array if update else call.args[0] if call and call.name in ("sort", "fill_diagonal") else None
        if syntax.path_of(value) in self.new_values or (source and syntax.same(source, place.value)):
            if update:
                value = Update(
                    update.array, update.index, update.method, self._fitted(name, update.value, facts)
                ).node()
            return self._done(value)  # type: ignore[no-any-return]
        if _covers(value, place.value, facts):
            exact = self._is_widest(name) and facts.value(value).dtype == "float"
            done: ast.expr = self._done(value)
            return done if exact else self.site.expr("x.astype(kept)", x=done, kept=self._dtype(name))
        return self._filled(name, array, self._done(value))

    def _index(self, index: ast.expr) -> ast.expr:
        parts = [self._done(part) for part in syntax.index_parts(index)]
        return syntax.changed(index, elts=parts) if isinstance(index, ast.Tuple) else parts[0]

    def _filled(self, name: str, array: ast.expr, value: ast.expr) -> ast.expr:
        """A scratch array that is made anew from its recipe is not carried from step to step of a loop."""
        made = self._constructor(name) if isinstance(array, ast.Name) else None
        fixed = made and all(
            len(self.definitions.get(read, ())) <= self._is_local(read) for read in names.reads(made.node)
        )
        if made and fixed and made.name in ("zeros", "zeros_like") and syntax.keyword(made.node, "shape") is None:
            if made.name == "zeros":
                template = "jnp.full(shape, x, dtype=kept)"
                return self.site.expr(template, shape=made.args[0], x=value, kept=self._dtype(name))
            if len(made.args) == 1 and not made.node.keywords and isinstance(made.args[0], ast.Name):
                array = made.args[0]
        return self.site.expr("jnp.full_like(array, x)", array=array, x=value)

    def _is_local(self, name: str) -> bool:
        counted = any(
            isinstance(node, ast.AugAssign) and syntax.path_of(node.target) == name for node in names.walk(self.body)
        )
        return name not in self.entry.scope.parameters and not counted

    def _put_back(self, view: ast.expr, new: ast.expr, facts: Facts) -> ast.expr:
        """The new value of the array that `view` is a view of."""
        if isinstance(view, ast.Name):
            return new
        if not is_view(view, facts, self.body) and not (
            isinstance(view, ast.Subscript) and all(is_basic(p, facts) for p in syntax.index_parts(view.slice))
        ):
            reason = f"{quoted(view)} may be a copy, in which case the write is lost"
            raise Blocked(view, reason, "index the array once, with all the indices in one pair of brackets")
        if isinstance(view, ast.Subscript):
            return self._put_back(view.value, Update(view.value, view.slice, "set", new).node(), facts)
        if isinstance(view, ast.Attribute):
            return self._put_back(view.value, self.site.expr("x.T", x=new), facts)
        return self.site.expr("x.reshape(array.shape)", x=new, array=str(array_of(view)))

    def _fitted(self, name: str, value: ast.expr, facts: Facts) -> ast.expr:
        """The value, cast where `.at` would warn, or would take the whole array through another dtype."""
        target, given, done = facts.value(syntax.load(name)).dtype, facts.value(value), self._done(value)
        if given.kind in ("list", "tuple"):
            return self.site.expr("jnp.array(x, dtype=kept)", x=done, kept=self._dtype(name))
        stated = not syntax.text(self._dtype(name)).endswith(".dtype") and not self._is_widest(name)
        wide_integers = syntax.text(self._dtype(name)) == "int" or (target == "int" and not stated)
        if target in ("int", "bool") and given.dtype != target and given.dtype != "bool":
            needed = True
        else:
            own = syntax.root_of(value) == name
            needed = stated and not wide_integers and target != "bool" and syntax.literal(value) is None and not own
        return self._cast(done, self._dtype(name), value, facts) if needed else done

    def _cast(self, done: ast.expr, dtype: ast.expr, original: ast.expr, facts: Facts) -> ast.expr:
        value = facts.value(original)
        template = "x.astype(kept)" if value.kind == "array" and value.rank else "jnp.astype(x, kept)"
        return self.site.expr(template, x=done, kept=dtype)

    def _constructor(self, name: str) -> LibraryCall | None:
        """The one call that makes the array, if there is only one."""
        made = self.definitions.get(name, [])
        if len(made) != 1 or name in self.entry.scope.parameters or made[0] not in self.facts:
            return None
        call = self.facts[made[0]].call(made[0])
        return (
            call
            if call
            and (call.op.role in ("constructor", "like") or call.name in (*CONVERSIONS, *FLOAT_BY_DEFAULT))
            and call.args
            else None
        )

    def _dtype(self, name: str) -> ast.expr:
        made = self._constructor(name)
        stated = made.dtype_argument() if made else None
        if stated is not None and names.reads(stated).isdisjoint(self.definitions):
            return stated
        if made and stated is None and made.name in FLOAT_BY_DEFAULT:
            return syntax.load("float")
        return self.site.expr("x.dtype", x=name)

    def _is_widest(self, name: str) -> bool:
        return syntax.text(self._dtype(name)) in ("float", "complex")


def _covers(value: ast.expr, array: ast.expr, facts: Facts) -> bool:
    """Whether the value is elementwise in the array, and so, if NumPy can store it there, has its shape."""
    if isinstance(value, ast.BinOp) and not isinstance(value.op, ast.MatMult):
        return _covers(value.left, array, facts) or _covers(value.right, array, facts)
    if (call := facts.call(value)) and call.op.role == "elementwise":
        return any(_covers(operand, array, facts) for operand in call.args)
    return syntax.same(value, array)


def _joined(node: ast.Subscript, facts: Facts) -> ast.Subscript:
    """`a[i][j]` as `a[i, j]`, and `a[i][...]` as `a[i]`."""
    if not isinstance(node.value, ast.Subscript) or facts.value(node.value.value).kind != "array":
        return node
    inner = _joined(node.value, facts)
    outer_parts, inner_parts = syntax.index_parts(node.slice), syntax.index_parts(inner.slice)
    if not all(is_basic(part, facts) for part in inner_parts):
        return node
    if is_whole(node.slice):
        return syntax.changed(inner, ctx=node.ctx)
    points = all(is_scalar(part, facts) or isinstance(part, ast.Slice) for part in outer_parts)
    if not points or not all(is_scalar(part, facts) or syntax.is_full_slice(part) for part in inner_parts):
        return node
    pending = list(outer_parts)
    parts = [pending.pop(0) if syntax.is_full_slice(part) and pending else part for part in inner_parts]
    return syntax.changed(node, value=inner.value, slice=syntax.join_index([*parts, *pending]))
