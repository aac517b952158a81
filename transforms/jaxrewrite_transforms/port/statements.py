"""Reduces NumPy's many ways of writing to an array to two: `a[index] = value` and `a += value`."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxrewrite.api import Block, Blocked, Facts, Site, Update, assign, call, names, pack, quoted, syntax
from jaxrewrite_transforms.port.code import array_of, each_statement, in_place_of, loaded, stored, values_read, whole
from jaxrewrite_transforms.port.named_slices import without_named_slices
from jaxrewrite_transforms.port.results import Interface

SCATTERS = {"add": "add", "subtract": "subtract", "multiply": "multiply", "maximum": "max", "minimum": "min"}
UNARY = "sqrt exp log abs absolute negative sin cos tanh square reciprocal floor ceil sign"
BINARY = "add subtract multiply divide true_divide power maximum minimum dot matmul mod"
OUT_POSITION = dict.fromkeys(UNARY.split(), 1) | dict.fromkeys(BINARY.split(), 2) | {"clip": 3}


@dataclass
class Simplifier:
    site: Site
    facts: Facts
    """At the function's entry. It is asked only what names stand for."""
    callees: Mapping[ast.AST, Interface]
    """For each call of a function that writes to its arguments, by the node that names the function."""
    new_values: set[str] = field(default_factory=set)
    """The temporaries that hold the new contents of an array, with its shape and dtype."""
    temporaries: set[str] = field(default_factory=set)

    def block(self, block: Block) -> Block:
        block = each_statement(without_named_slices(block, self.facts), self._statement)
        for node in names.walk(block):
            if isinstance(node, ast.Call) and (node.func in self.callees or self._out(node)):
                reason = f"{quoted(node.func)} writes to an argument in the middle of an expression"
                raise Blocked(node, reason, "give the call a statement of its own")
        return block

    def _statement(self, statement: ast.stmt) -> Block:
        new = self._step(statement)
        if new is None:
            return [statement]
        placed = [in_place_of(statement, part) if syntax.is_generated(part) else part for part in new]
        return [done for part in placed for done in self._statement(part)]

    def _step(self, statement: ast.stmt) -> Block | None:
        match statement:
            case ast.With([item], body) if self._name_of(item.context_expr) == "numpy.errstate":
                return body
            case ast.For():
                return self._loop(statement)
            case ast.AnnAssign(target, _, ast.expr() as value) if isinstance(target, ast.Subscript):
                return [ast.Assign([target], value)]
            case ast.Assign([ast.Name(name)], ast.Name(same)) if name == same:
                return []
            case ast.Assign([ast.Name(name)], ast.Call(_, [ast.Name(same)], []) as value) if name == same:
                return [] if self._name_of(value) in ("numpy.asarray", "numpy.asanyarray") else self._call(statement)
            case ast.Assign([_, _, *_] as targets, value):
                held, before = self._held(value, "value")
                return [*before, *(ast.Assign([target], held) for target in targets)]
            case ast.Assign([ast.Tuple(targets)], value) if any(isinstance(t, ast.Subscript) for t in targets):
                return self._unpacked(targets, value)
        return self._call(statement)

    def _name_of(self, node: ast.AST) -> str:
        return (self.facts.qualified(node.func) or "") if isinstance(node, ast.Call) else ""

    def _held(self, value: ast.expr, *wishes: str) -> tuple[ast.expr, Block]:
        if isinstance(value, ast.Constant) or syntax.literal(value) is not None:
            return value, []
        name = self.site.fresh(*wishes)
        self.temporaries.add(name)
        return syntax.load(name), [assign(name, value)]

    def _unpacked(self, targets: list[ast.expr], value: ast.expr) -> Block:
        """Python takes all the values first, and then stores them from left to right."""
        if any(isinstance(target, ast.Starred) for target in targets):
            raise Blocked(targets, "it unpacks into array elements with `*`")
        wishes = [f"new_{'_'.join(dict.fromkeys(values_read(target)))}" for target in targets]
        if isinstance(value, ast.Tuple) and len(value.elts) == len(targets):
            pairs = [self._held(part, wish) for part, wish in zip(value.elts, wishes, strict=True)]
            parts, before = [part for part, _ in pairs], [s for _, made in pairs for s in made]
        else:
            parts = [syntax.load(self.site.fresh(wish)) for wish in wishes]
            before = [assign(ast.Tuple(parts, ast.Load()), value)]
        return [*before, *(ast.Assign([t], part) for t, part in zip(targets, parts, strict=True))]

    def _loop(self, loop: ast.For) -> Block | None:
        name, args = self._name_of(loop.iter), getattr(loop.iter, "args", [])
        if name == "numpy.arange" and not getattr(loop.iter, "keywords", ()) and all(map(self._counts, args)):
            return [syntax.changed(loop, iter=call("range", *args))]
        if name in ("numpy.ndindex", "numpy.ndenumerate"):
            return self._grid(loop, name, args)
        # A row that is written to, or an array that changes while it is walked, is read by position.
        index, target, source = None, loop.target, loop.iter
        if name == "enumerate" and len(args) == 1 and isinstance(target, ast.Tuple) and len(target.elts) == 2:
            (index, target), source = target.elts, args[0]
        pairs = [(target, source)]
        if isinstance(source, ast.Call) and self._name_of(source) == "zip" and isinstance(target, ast.Tuple):
            pairs = list(zip(target.elts, source.args, strict=False))
        roots = [syntax.root_of(array) for _, array in pairs]
        touched = {*roots, *names.binds(target)} & self._written_in(loop.body)
        rebound = [node for node in names.walk(loop.body) if isinstance(node, ast.Assign | ast.For)]
        if not touched or None in roots or set(roots).intersection(names.binds(rebound)) - touched:
            return None
        index = index or ast.Name(self.site.fresh("i", "k", "position"), ast.Store())
        lengths = [call("len", array) for _, array in pairs]
        count = lengths[0] if len(lengths) == 1 else call("min", *lengths)
        items = [ast.Assign([part], ast.Subscript(array, loaded(index), ast.Load())) for part, array in pairs]
        return [syntax.changed(loop, target=index, iter=call("range", count), body=[*items, *loop.body])]

    def _counts(self, bound: ast.expr) -> bool:
        """Whether a bound of `np.arange` is plainly a whole number."""
        return not any(
            isinstance(node, ast.Div) or (isinstance(node, ast.expr) and self.facts.value(node).dtype == "float")
            for node in names.walk(bound, ast.Attribute | ast.Call)
        )

    def _written_in(self, block: Block) -> set[str | None]:
        inner = Simplifier(self.site, self.facts, self.callees)
        mark = len(self.site.session.ledger)
        simple = each_statement(block, inner._statement)
        del self.site.session.ledger[mark:]
        return {syntax.root_of(target) for node in names.walk(simple) if (target := stored(node))}

    def _grid(self, loop: ast.For, name: str, args: list[ast.expr]) -> Block:
        target, body = loop.target, loop.body
        if name == "numpy.ndenumerate" and isinstance(target, ast.Tuple) and len(target.elts) == 2:
            target, item = target.elts
            index = pack([syntax.load(part) for part in names.binds(target)])
            body = [ast.Assign([item], ast.Subscript(args[0], index, ast.Load())), *body]
            args = [self.site.expr("x.shape", x=args[0])]
        leaves = any(isinstance(leave, ast.Break) for leave in syntax.loop_exits(body))
        if not isinstance(target, ast.Tuple) or loop.orelse or leaves:
            raise Blocked(loop.iter, f"{quoted(loop.iter)} cannot be split by axis", "write one loop for each axis")
        if len(args) == 1:
            shape = args[0].value if isinstance(args[0], ast.Starred) else args[0]
            axes = range(len(target.elts))
            args = getattr(shape, "elts", None) or [self.site.expr("s[k]", s=shape, k=k) for k in axes]
        for part, size in reversed(list(zip(target.elts, args, strict=False))):
            body = [in_place_of(loop, ast.For(part, call("range", size), body, []))]
        return body

    def _call(self, statement: ast.stmt) -> Block | None:
        node = getattr(statement, "value", None)
        if not isinstance(node, ast.Call):
            return None
        if node.func in self.callees:
            block, result = self._writing_call(node, self.callees[node.func])
        elif out := self._out(node):
            result, block = (out, []) if array_of(out) else self._held(out, "out")
            block += self._with_out(syntax.replace(node, {out: result}.get), result)
        elif isinstance(statement, ast.Expr):
            return self._procedure(node)
        else:
            return None
        return block if isinstance(statement, ast.Expr) else [*block, syntax.changed(statement, value=result)]

    def _out(self, node: ast.Call) -> ast.expr | None:
        name = self._name_of(node)
        position = OUT_POSITION.get(name.removeprefix("numpy."), -1) if name.startswith("numpy.") else -1
        given = node.args[position] if len(node.args) == position + 1 > 0 else None
        if name.startswith(("numpy.", "scipy.special.")) or self.facts.call(node):
            given = syntax.keyword(node, "out") or given
        return None if syntax.is_constant(given, None) else given

    def _with_out(self, node: ast.Call, out: ast.expr) -> Block:
        where = syntax.keyword(node, "where")
        keywords = [item for item in node.keywords if item.arg not in ("out", "where", "casting")]
        value: ast.expr = syntax.changed(node, args=[a for a in node.args if a is not out], keywords=keywords)
        if where:
            value = self.site.expr("np.where(mask, new, old)", mask=where, new=value, old=out)
        return [ast.Assign([whole(out)], value)]

    def _procedure(self, node: ast.Call) -> Block | None:
        name, args, site = self._name_of(node), node.args, self.site
        value: ast.expr
        match node.func, args:
            case _, [array, index, change] if name.startswith("numpy.") and name.endswith(".at"):
                if (method := SCATTERS.get(name.split(".")[1])) is None:
                    raise Blocked(node, f"{quoted(node.func)} has no counterpart among the methods of JAX's `.at`")
                value = Update(array, index, method, change).node()
            case _, [array, fill] if name == "numpy.fill_diagonal" and not node.keywords:
                value = site.expr("jnp.fill_diagonal(x, fill, inplace=False)", x=array, fill=fill)
            case _, [array, value] if name == "numpy.copyto":
                if where := syntax.keyword(node, "where"):
                    value = site.expr("np.where(mask, new, old)", mask=where, new=value, old=array)
            case ast.Attribute(array, "fill"), [value] if not name:
                pass
            case ast.Attribute(array, "sort"), _ if not name and self.facts.value(array).kind != "list":
                value = ast.Call(site.expr("np.sort"), [array, *args], node.keywords)
            case _:
                return None
        return [ast.Assign([whole(array)], value)]

    def _writing_call(self, node: ast.Call, callee: Interface) -> tuple[Block, ast.expr]:
        """A call of the pure twin, and stores of what it returns."""
        arguments = callee.scope.arguments(node)
        if arguments is None or not arguments.keys() >= set(callee.written):
            raise Blocked(node, f"it is not plain which arrays {quoted(node.func)} writes to")
        held: list[ast.expr] = []
        stores: Block = []
        results: list[ast.expr] = []
        for slot in callee.slots:
            array = arguments[slot] if slot else None
            name = self.site.fresh(f"new_{syntax.root_of(array) or slot}" if array else "result")
            self.temporaries.add(name)
            held.append(syntax.load(name))
            results.append(array or held[-1])
            if array and syntax.root_of(array):
                self.new_values.add(name)
                stores.append(ast.Assign([whole(array)], held[-1]))
            elif array:
                results[-1] = held[-1]
        pure: Any = syntax.changed(node, func=syntax.load(callee.pure_name))
        return [assign(pack(held), pure), *stores], callee.result_from(results)
