"""An array that grows at each step has a new shape at each step. Where zeros in front change nothing, it keeps one."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from jaxrewrite.api import Block, Facts, Predicate, Scope, Site, assign, at_entry, callee_of, names, syntax
from jaxrewrite_transforms.shared.iteration.steps import iteration_of


def padded_to_its_last_length(site: Site, loop: ast.For) -> tuple[Block, ast.stmt] | None:
    """An array that gains an entry at each step, of which only the end and the sum are read, can start with zeros."""
    for statement in loop.body:
        if not (pair := syntax.assigned(statement)) or sum(pair[0] in names.binds(s) for s in loop.body) > 1:
            continue
        name, start = pair[0], site.facts.value(syntax.load(pair[0]))
        length = size.constant if start.sure_rank == 1 and (size := start.size()) else None
        reader, inside = _TailReader(length or 0), site.facts.inside(loop)
        others = [other for other in loop.body if other is not statement]
        if not (length and reader.grows(pair[1], name, inside) and reader.only_reads(others, name, inside)):
            continue
        if not reader.is_beyond_plain_lists or start.kind != "array" or name in names.reads(loop.iter):
            continue
        site.rely_on(Predicate.SCALAR_ITEMS, name)
        count = iteration_of(site, loop).count(site.facts)
        shifted = assign(name, site.expr("GROWN[1:]", GROWN=pair[1]))
        new = syntax.changed(loop, body=[shifted if other is statement else other for other in loop.body])
        return site.replacing([*site.code("H = jnp.pad(H, (N, 0))", H=name, N=count), new]), new
    return None


@dataclass
class _TailReader:
    """Follows an array into the functions that it is passed to."""

    length: int
    """That it has before the first step."""
    is_beyond_plain_lists: bool = False
    """Whether it is summed or passed on, which a few variables for its last entries would not cover."""

    def grows(self, value: ast.expr, name: str, facts: Facts) -> bool:
        call = facts.call(value)
        if call and call.qualified == "jax.numpy.append" and len(call.args) == 2 and not call.node.keywords:
            is_scalar = facts.value(call.args[1]).rank in (0, None)
            return syntax.path_of(call.args[0]) == name and is_scalar and self.only_reads(call.args[1], name, facts)
        if call and call.qualified == "jax.numpy.concatenate" and len(call.node.args) == 1 and not call.node.keywords:
            match getattr(call.args[0], "elts", ()):
                case [ast.Name(first), entry] if first == name and _is_one_entry(entry, facts):
                    return self.only_reads(entry, name, facts)
        entered = self._entered(value, name, facts)
        if entered is None:
            return False
        callee, parameter, inside = entered
        *body, last = callee.body
        is_plain = isinstance(last, ast.Return) and not syntax.loop_exits(body) and parameter not in names.binds(body)
        if not (is_plain and (grown := getattr(last, "value", None))):
            return False
        return self.only_reads(body, parameter, inside) and self.grows(grown, parameter, inside.after(body))

    def only_reads(self, code: names.Code, name: str, facts: Facts) -> bool:
        known: set[ast.AST] = set()
        for node in names.walk(code):
            call = facts.call(node)
            if isinstance(node, ast.Subscript) and -self.length <= (syntax.integer(node.slice) or 0) < 0:
                known.add(node.value)
            elif call and call.name == "sum" and call.library in ("jax", "method") and len(call.args) == 1:
                self.is_beyond_plain_lists |= syntax.path_of(call.args[0]) == name
                known.update(call.args[:1] if not call.node.keywords else ())
            elif isinstance(node, ast.Call) and (entered := self._entered(node, name, facts)):
                callee, parameter, inside = entered
                if self.only_reads(callee.body, parameter, inside):
                    known.update(names.children(node), (item.value for item in node.keywords))
        return all(node in known for node in names.walk(code) if isinstance(node, ast.Name) and node.id == name)

    def _entered(self, node: ast.expr, name: str, facts: Facts) -> tuple[Scope, str, Facts] | None:
        """The function of the project that is given the array as one argument, and its name there."""
        callee = callee_of(node.func, facts) if isinstance(node, ast.Call) and facts.depth < 4 else None
        arguments = (callee.arguments(node) or {}) if callee and isinstance(node, ast.Call) else {}
        given = [word for word, value in arguments.items() if syntax.path_of(value) == name]
        others = [value for word, value in arguments.items() if word not in given]
        if not (callee and len(given) == 1 and callee.parent is callee.module.scope and not callee.decorators):
            return None
        self.is_beyond_plain_lists = True
        return (callee, given[0], at_entry(callee, facts)) if self.only_reads(others, name, facts) else None


def _is_one_entry(node: ast.expr, facts: Facts) -> bool:
    call = facts.call(node)
    is_listed = call is not None and call.name in ("array", "asarray") and len(getattr(call.args[0], "elts", ())) == 1
    return is_listed or (isinstance(node, ast.Subscript) and syntax.is_constant(node.slice, None))
