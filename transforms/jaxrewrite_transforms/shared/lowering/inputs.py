"""Turns reads such as `x[i]` into inputs that the loop walks, so that it needs no counter and no gather."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field
from typing import Any

from jaxrewrite.api import Block, Facts, Predicate, Role, assign, names, singular, syntax
from jaxrewrite_transforms.shared.iteration.steps import Input
from jaxrewrite_transforms.shared.iteration.summary import Loop
from jaxrewrite_transforms.shared.lowering.windows import Window, moving_part, window


@dataclass
class Extraction:
    loop: Loop
    frozen: frozenset[str]
    """Arrays that the loop writes, but whose reads all see the values from before it."""
    inputs: dict[str, Input] = field(default_factory=dict)

    def run(self, body: Block) -> Block:
        result: Block = syntax.replace(body, lambda node: self._choose(node, self.loop.varying | _all_binds(body)))
        return result

    def _choose(self, node: ast.AST, varying: frozenset[str]) -> Any:
        if isinstance(node, names.Function | names.Comprehension) and self.loop.steps.index not in names.reads(node):
            return node
        if not isinstance(node, ast.Subscript) or not isinstance(node.ctx, ast.Load) or syntax.is_at(node):
            return None
        array, facts = node.value, self.loop.inside
        wrapped = facts.call(array)
        source = (
            wrapped.args[0]
            if wrapped and wrapped.qualified == "jax.numpy.asarray" and len(wrapped.args) == 1
            else array
        )
        position = moving_part(node.slice, self.loop)
        if position is None or not syntax.path_of(source) or syntax.root_of(source) in varying - self.frozen:
            return None
        parts = syntax.index_parts(node.slice)
        found, rest = window(source, parts, self.loop, facts, varying), []
        if found is None and not any(isinstance(part, ast.Slice | ast.Constant) for part in parts[:position]):
            found, rest = (window(source, parts[: position + 1], self.loop, facts, varying), parts[position + 1 :])
            # Between other array indices, an integer decides where their axes go.
            if (
                len(rest) > 1
                and isinstance(rest[0], ast.Slice)
                and not all(isinstance(part, ast.Slice) for part in rest)
            ):
                return None
        if found is None:
            return None
        name = self._input(found, source, facts)
        return syntax.subscript(
            ast.copy_location(syntax.load(name), node), syntax.replace(rest, lambda part: self._choose(part, varying))
        )

    def _input(self, found: Window, source: ast.expr, facts: Facts) -> str:
        site, array = self.loop.site, found.read(self.loop)
        kind = facts.value(source).kind
        if self._is_list_of_records(source):
            array = site.expr("jax.tree.map(lambda *leaves: jnp.stack(leaves), *items)", items=array)
        elif kind != "array":
            # `scan` would take a list for a pytree, and walk inside its items.
            array = syntax.replace(array, {source: site.expr("jnp.asarray(x)", x=source)}.get)
        if kind == "unknown":
            site.rely_on(Predicate.ARRAY_OR_ROWS, source)
        key = f"{syntax.text(array)} {found.axis}"
        if key not in self.inputs:
            offset = None if syntax.same(found.read(self.loop), source) else found.offset.constant
            name = _name_for(source, offset, self.loop)
            self.inputs[key] = Input(ast.Name(name, ast.Store()), array, found.axis, found.exact)
        return syntax.text(self.inputs[key].target)

    def _is_list_of_records(self, source: ast.expr) -> bool:
        """Of what a function returned, which a step unpacks. The parts may differ in shape."""
        statements = [node for node in self.loop.site.scope.own_nodes if isinstance(node, ast.Assign)]
        made = (one.value for one in statements if syntax.text(source) in names.binds(one))
        items = (one.value for one in statements if isinstance(one.targets[0], ast.Tuple))
        return any(isinstance(one, ast.ListComp) and isinstance(one.elt, ast.Call) for one in made) and any(
            isinstance(item, ast.Subscript) and syntax.same(item.value, source) for item in items
        )


def _all_binds(body: Block) -> frozenset[str]:
    """Those of nested functions too."""
    stored = (node.id for node in names.walk(body) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    return frozenset([*stored, *(node.arg for node in names.walk(body) if isinstance(node, ast.arg))])


def _name_for(array: ast.expr, offset: int | None, loop: Loop) -> str:
    word = re.findall(r"[^\W\d]\w*", syntax.text(array))[-1].lstrip("_") or "item"
    if offset in (-1, 1):
        return loop.site.fresh(f"{'next' if offset == 1 else 'previous'}_{singular(word) or word}")
    return loop.site.fresh(f"{word}_{loop.steps.index}", role=Role.ROW, source=word)


def with_user_names(body: Block, inputs: list[Input], carries: list[str]) -> tuple[Block, list[Input]]:
    """Where the body only copies an input to a variable of its own, the input takes that variable's name."""
    body = [part for statement in body for part in _copies_apart(statement)]
    for position, one in enumerate(inputs):
        old = syntax.path_of(one.target)
        for statement in body if old and syntax.is_generated(one.target) else ():
            pair = syntax.assigned(statement)
            if pair and syntax.path_of(pair[1]) == old and pair[0] not in (*names.live_before(body), *carries):
                rest = [other for other in body if other is not statement]
                is_first = pair[0] not in names.mentions(body[: body.index(statement)]) and old not in names.reads(rest)
                if is_first or pair[0] not in _all_binds(rest):
                    body = syntax.substitute(rest, {str(old): pair[0]})
                    inputs = [
                        *inputs[:position],
                        Input(syntax.load(pair[0]), one.array, one.axis, one.exact),
                        *inputs[position + 1 :],
                    ]
                    break
    return body, inputs


def _copies_apart(statement: ast.stmt) -> Block:
    """Of `a, b = x, y`, where a rule has put its inputs on the right."""
    pairs = syntax.definitions_in(statement) if isinstance(statement, ast.Assign) else []
    is_copy = len(pairs) > 1 and all(isinstance(value, ast.Name) for _, value in pairs)
    if not is_copy or names.reads(statement) & set(names.binds(statement)):
        return [statement]
    return [
        ast.copy_location(assign(*pair), statement) if hasattr(statement, "lineno") else assign(*pair) for pair in pairs
    ]
