"""A nest that visits each pair once and adds to both of its ends can visit each pair twice, and add to one.

That is twice the arithmetic, but the rows are then independent and nothing is scattered.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass

from jaxrewrite.api import Block, Facts, Poly, Predicate, Site, Update, names, syntax
from jaxrewrite_transforms.shared.devices import Fast
from jaxrewrite_transforms.shared.subexpressions import factors_of, signed

_EVEN = ("abs", "absolute", "square", "norm", "cos", "cosh")
_ODD = ("sum", "mean", "sign", "sin", "tanh", "sinh", "round", "rint")
_MOST_NODES = 600


def with_both_orders(site: Site) -> Site:
    """The same site, unless exchanging the two counters provably gives what the other end gets."""
    match site.statement:
        case ast.For(ast.Name(i), rows, [ast.For(ast.Name(j), partners, body, []) as inner], []) as outer:
            pass
        case _:
            return site
    own = set(names.binds(outer))
    if not _is_triangle(rows, partners, i, site.facts) or not names.reads(rows).isdisjoint(own):
        return site
    sums = {syntax.text(u.array) for s in names.walk(body) if isinstance(s, ast.stmt) and (u := Update.in_place(s))}
    if not own.intersection(site.live | (names.live_before(body) - {i, j})) <= sums:
        return site
    new = _Mirror(i, j, sums, site.facts.inside(outer).inside(inner)).one_sided(body, {})
    if not sums or new is None or not Fast.BOTH_ORDERS.is_chosen(site):
        return site
    # A difference of unsigned integers wraps around, and so is not the negative of its mirror image.
    differences = (node for node in names.walk(body) if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub))
    for array in dict.fromkeys(node.left.value for node in differences if isinstance(node.left, ast.Subscript)):
        if syntax.path_of(array) and site.facts.value(array).sure_dtype != "float":
            site.rely_on(Predicate.SIGNED, array)
    others = site.code("if j != i:\n    body", i=i, j=j, body=new)
    nest = syntax.changed(outer, body=[syntax.changed(inner, iter=rows, body=others)])
    return site.moved(site.replacing([nest]), nest)


def _is_triangle(rows: ast.expr, partners: ast.expr, i: str, facts: Facts) -> bool:
    outer, inner = facts.call(rows), facts.call(partners)
    if not (outer and inner and outer.qualified == inner.qualified == "range" and len(outer.args) == 1):
        return False
    bounds = list(map(Poly.parse, inner.args))
    return not facts.traced(rows) and bounds in ([Poly.of(i)], [Poly.of(i) + 1, Poly.parse(outer.args[0])])


@dataclass(frozen=True)
class _Mirror:
    i: str
    j: str
    sums: set[str]
    facts: Facts

    def one_sided(self, block: Block, known: dict[str, ast.expr]) -> Block | None:
        """Without the updates at `j`. `known` spells out the variables that the step has set so far."""
        result: Block = []
        ends: dict[str, dict[str, tuple[int, ast.expr]]] = {}
        for statement in block:
            if update := Update.in_place(statement):
                sign, term = signed(syntax.substitute(update.value, known))
                sign *= {"add": 1, "subtract": -1}.get(update.method, 0)
                own, end = ends.setdefault(syntax.text(update.array), {}), syntax.text(update.index)
                if not sign or update.keywords or end in own or end not in (self.i, self.j):
                    return None
                own[end] = sign, term
                result += [statement] * (end == self.i)
            elif (pair := syntax.assigned(statement)) and pair[0] not in (*self.sums, self.i, self.j):
                known = known | {pair[0]: syntax.substitute(pair[1], known)}
                if sum(1 for _ in names.walk(known[pair[0]])) > _MOST_NODES:
                    return None
                result.append(statement)
            elif isinstance(statement, ast.If) and not statement.orelse and statement is block[-1]:
                body = self.one_sided(statement.body, known)
                test = syntax.substitute(statement.test, known)
                if body is None or self.parity(test) != 1 or not self.sums.isdisjoint(names.reads(test)):
                    return None
                result.append(syntax.changed(statement, body=body))
            else:
                return None
        return result if all(map(self._are_mirrored, ends.values())) else None

    def _are_mirrored(self, ends: dict[str, tuple[int, ast.expr]]) -> bool:
        if len(ends) != 2:
            return False
        (sign, term), (other_sign, other) = ends[self.i], ends[self.j]
        if not self.sums.isdisjoint(names.reads([term, other])):
            return False
        return self._relation(term, other) == sign * other_sign

    def _swapped(self, node: ast.expr) -> ast.expr:
        swapped: ast.expr = syntax.substitute(node, {self.i: self.j, self.j: self.i})
        return swapped

    def _relation(self, left: ast.expr, right: ast.expr) -> int:
        """1 if exchanging the counters turns `left` into `right`, -1 if into its negative, and else 0."""
        sign, rest = 1, factors_of(right)
        for power, factor in factors_of(left):
            swapped = self._swapped(factor)
            match = next((one for one in rest if one[0] == power and syntax.same(one[1], swapped)), None)
            if match is None:
                match = next((one for one in rest if one[0] == power and syntax.same(one[1], factor)), None)
                sign *= self.parity(factor) if match else 0
            rest = [one for one in rest if one is not match]
        return 0 if rest else sign

    def parity(self, node: ast.expr) -> int:
        """1 if exchanging the counters leaves it as it is, -1 if that negates it, and else 0."""
        if names.reads(node).isdisjoint((self.i, self.j)):
            return int(self.sums.isdisjoint(names.reads(node)))
        match node:
            case ast.BinOp(_, ast.Mult() | ast.Div(), _):
                return self._relation(node, node)
            case ast.BinOp(left, ast.Add() | ast.Sub() as op, right):
                if syntax.same(self._swapped(left), right):
                    return 1 if isinstance(op, ast.Add) else -1
                return self.parity(left) * (self.parity(left) == self.parity(right))
            case ast.BinOp(left, ast.MatMult(), right):
                return self.parity(left) * self.parity(right)
            case ast.BinOp(base, ast.Pow(), power) if self.parity(power) == 1:
                whole = syntax.integer(power)
                return int(self.parity(base) == 1) if whole is None else self.parity(base) ** (2 - whole % 2)
            case ast.UnaryOp(ast.USub(), operand):
                return self.parity(operand)
            case ast.Subscript(array, index) if names.reads(index).isdisjoint((self.i, self.j)):
                return self.parity(array)
            case ast.Compare(left, _, others):
                return int(all(self.parity(part) == 1 for part in (left, *others)))
        return self._of_a_call(node)

    def _of_a_call(self, node: ast.expr) -> int:
        call = self.facts.call(node)
        if not call or call.library not in ("jax", "method", "builtin") or not call.args:
            return 0
        first, *others = map(self.parity, (*call.args, *(item.value for item in call.node.keywords)))
        if call.name == "dot" and len(others) == 1:
            return first * others[0]
        if any(other != 1 for other in others):
            return 0
        return abs(first) if call.name in _EVEN else first if call.name in _ODD else int(first == 1)
