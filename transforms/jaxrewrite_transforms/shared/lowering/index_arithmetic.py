"""Arithmetic that tracing would change.

Python computes on a loop's counter with exact integers and 64-bit floats, and JAX with 32 bits. Where that could show,
the expression stays in Python, as a table with a row for each step.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator

from jaxrewrite.api import (
    Block,
    Blocked,
    Facts,
    Named,
    Poly,
    Predicate,
    Site,
    at_entry,
    call,
    callee_of,
    integers_of,
    is_given_integers,
    is_jitted,
    limits,
    names,
    precision,
    quoted,
    syntax,
    values_given,
    widths,
)
from jaxrewrite_transforms.shared.iteration.steps import Input
from jaxrewrite_transforms.shared.iteration.summary import Loop, steered, unconditional

_CUTS = ast.FloorDiv | ast.Mod | ast.RShift | ast.BitAnd


def tabulated(loop: Loop) -> tuple[Block, Block, list[Input]]:
    """The body with a variable for each risky expression, the statements that make their tables, and the tables."""
    site, index, body = loop.site, loop.steps.index, loop.node.body
    definitions = _definitions(loop)
    always, follow_data = set(unconditional(body)), steered(body, loop.inside)
    chosen: dict[ast.AST, ast.expr] = {}
    covered: set[ast.AST] = set()
    indices = _index_arithmetic(body)
    prelude: Block = []
    inputs: dict[str, Input] = {}
    for written, facts in loop.inside.visit(body):
        node = precision.as_expression(written)
        if (
            node in covered
            or not isinstance(node, ast.expr)
            or isinstance(node, ast.Name | ast.Slice | ast.Tuple | ast.List)
        ):
            continue
        if not (facts.value(node).host and facts.traced(node)) or isinstance(getattr(node, "ctx", None), ast.Store):
            continue
        whole = syntax.substitute(node, definitions)
        if not (risk := _risk(whole, facts, follow_data) or _scaling_risk(whole, facts, node in indices)):
            if node not in indices and (factor := _integer_factor(node, facts)) and not _is_real(factor, facts):
                if facts.value(factor).dtype == "int" or is_given_integers(factor, facts.scope):
                    _require_no_overflow(site, node, [node], facts)
                else:
                    site.rely_on(Predicate.SMALL_FACTOR, node)
            continue
        alone = _is_of_the_counter(whole, loop, facts)
        if risk == "overflow" and not alone and _is_safe_with_tables(whole, loop, facts):
            continue  # The risk is in a part that can have a table.
        covered.update(names.walk(node))
        # A row of a table has 32 bits, and would widen what a Python number leaves at 16.
        if alone and (node in always or not _may_raise(whole, str(index))) and not widths.has_short_floats(site.scope):
            key = syntax.text(whole)
            if key not in inputs:
                name = site.fresh(*_names_for(node, body), "factor")
                table = site.fresh(f"{name}_table")
                # The dtype lets the rules for masks know a row of the table as one.
                is_mask = facts.value(node).dtype == "bool" and facts.value(node).rank != 0
                prelude += site.code(
                    f"table = jnp.array([value for i in steps]{', dtype=bool' if is_mask else ''})",
                    table=table,
                    value=whole,
                    i=str(index),
                    steps=call("range", loop.steps.bounds),
                )
                inputs[key] = Input(ast.Name(name, ast.Store()), syntax.load(table))
            chosen[node] = syntax.load(syntax.text(inputs[key].target))
        elif risk == "overflow" and not _grows_with_steps(whole, loop):
            is_cut = any(isinstance(part, _CUTS) for part in ast.walk(whole))
            if facts.value(node).dtype == "float" and not is_cut and syntax.same(node, whole):
                chosen[node] = syntax.replace(node, {one: _in_floats(one) for one in _products_in(node, facts)}.get)
            elif node not in indices or any(isinstance(part, ast.Mod) for part in ast.walk(whole)):
                _require_no_overflow(site, node, _products_in(whole, facts), facts)
        elif not site.marked("ported") or _tests_the_counter(whole, loop, facts):
            raise precision.too_precise(node)
    return syntax.replace(body, chosen.get), prelude, list(inputs.values())


def _is_of_the_counter(node: ast.expr, loop: Loop, facts: Facts) -> bool:
    """And of nothing else that changes or is traced."""
    others = names.reads(node) - {loop.steps.index}
    is_fixed = loop.varying.isdisjoint(others) and not any(facts.traced(syntax.load(name)) for name in others)
    return bool(loop.steps.index) and is_fixed


def _tests_the_counter(whole: ast.expr, loop: Loop, facts: Facts) -> bool:
    """A port may round its data to 32 bits, but not change which steps pass a test."""
    tests = (part for part in names.walk(whole) if isinstance(part, ast.Compare))
    return any(
        _is_of_the_counter(test, loop, facts) and _risk(test, facts, frozenset()) == "precision" for test in tests
    )


def _is_safe_with_tables(whole: ast.expr, loop: Loop, facts: Facts) -> bool:
    def choose(part: ast.AST) -> ast.expr | None:
        if isinstance(part, ast.BinOp) and facts.value(part).dtype == "float" and _is_of_the_counter(part, loop, facts):
            return ast.Constant(1.0)
        return None

    rest = syntax.replace(whole, choose)
    return rest is not whole and not _risk(rest, facts, frozenset()) and not _scaling_risk(rest, facts, False)


def _in_floats(product: ast.expr) -> ast.expr:
    """For a product that Python goes on to make a float of."""
    if isinstance(product, ast.BinOp):
        right = _in_floats(product.right) if isinstance(product.right, ast.BinOp) else product.right
        return ast.BinOp(
            _in_floats(product.left), product.op, product.right if isinstance(product.op, ast.Pow) else right
        )
    return ast.BinOp(ast.Constant(1.0), ast.Mult(), product)


def _products_in(expression: ast.expr, facts: Facts) -> list[ast.expr]:
    """The outermost that may overflow."""
    if precision.risk_of(expression, facts) == "overflow" or _integer_factor(expression, facts):
        return [expression]
    parts = (part for part in names.children(expression) if isinstance(part, ast.expr))
    return [product for part in parts for product in _products_in(part, facts)]


def _require_no_overflow(site: Site, node: ast.expr, products: list[ast.expr], facts: Facts) -> None:
    """By an assertion on the bounds of the loops, where those limit each product."""
    bounds = [_greatest_size(product, facts) for product in products]
    if site.marked("ported"):
        return  # It computes with the width that the project has chosen for JAX.
    if None in bounds:
        site.rely_on(Predicate.FITS_32_BITS, node)
    for bound in filter(None, bounds):
        if names.reads(bound):
            site.rely_on(Predicate.BELOW_LIMIT, bound)
        elif not (size := facts.poly(bound)) or size.offset > limits.LARGEST_INT32:
            raise precision.too_precise(node)


def _greatest_size(node: ast.expr, facts: Facts) -> ast.expr | None:
    """An expression of trace-time values that is no less than the magnitude of an integer."""
    if not facts.traced(node):
        is_plain = facts.ranges.proves(facts.poly(node))
        return node if is_plain else call("abs", node)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub | ast.Mult | ast.Pow):
        left, right = _greatest_size(node.left, facts), _greatest_size(node.right, facts)
        return left and right and ast.BinOp(left, ast.Add() if isinstance(node.op, ast.Sub) else node.op, right)
    value = facts.poly(node)
    top, bottom = (facts.ranges.greatest(value), facts.ranges.least(value)) if value else (None, None)
    ends = [end and facts.spell(end) for end in (top and top + 1, *([] if facts.ranges.proves(value) else [bottom]))]
    if not all(ends):
        return None
    nodes = [end.node() for end in ends if end]
    return nodes[0] if len(nodes) == 1 else call("max", nodes[0], call("abs", nodes[1]))


def require_no_host_arithmetic(site: Site, block: Block, start: Facts) -> None:
    """For a loop with no counter to make a table from."""
    follow_data = steered(block, start)
    for written, facts in start.visit(block) if not site.marked("ported") else ():
        node = precision.as_expression(written)
        if not isinstance(node, ast.expr) or not (facts.traced(node) and facts.value(node).host):
            continue
        risk = "" if _may_flip(node, follow_data) else precision.risk_of(node, facts)
        if risk and _is_geometric_limit(node, block):
            site.rely_on(Predicate.NO_TIE, node)
            continue
        if risk == "overflow" and not all(facts.traced(p) for p in names.children(node) if isinstance(p, ast.expr)):
            site.rely_on(Predicate.FITS_32_BITS, node)
        elif risk:
            raise precision.too_precise(node)


def _is_geometric_limit(node: ast.expr, block: Block) -> bool:
    """`step > 1e-3` with `step *= 0.5`. Such a product meets a round limit only if its factor is a power of ten."""
    varying = names.reads(node).intersection(names.binds(block))
    if len(varying) != 1 or not _may_flip(node, varying):
        return False
    statements = [s for s in names.walk_scope(block) if isinstance(s, ast.stmt) and not syntax.blocks_of(s)]
    for statement in (s for s in statements if not varying.isdisjoint(names.binds(s))):
        match syntax.assigned(statement):
            case name, ast.BinOp(left, ast.Mult() | ast.Div(), right) if name in map(syntax.path_of, (left, right)):
                factor = syntax.literal(right if syntax.path_of(left) == name else left)
                if factor is not None and (factor <= 0 or math.log10(factor).is_integer()):
                    return False
            case _:
                return False
    return True


def _may_flip(node: ast.expr, follow_data: frozenset[str]) -> bool:
    """Whether it orders values that follow the data, so that they meet a boundary only by chance."""
    orders = isinstance(node, ast.Compare) and not any(isinstance(op, ast.Eq | ast.NotEq) for op in node.ops)
    return orders and not follow_data.isdisjoint(names.reads(node))


def _definitions(loop: Loop) -> dict[str, ast.expr]:
    """The body's variables that are functions of the counter alone."""
    found: dict[str, ast.expr] = {}
    body = loop.node.body
    for statement in body:
        if (pair := syntax.assigned(statement)) and pair[0] not in names.live_before(body):
            value = syntax.substitute(pair[1], found)
            once = sum(pair[0] in names.binds(other) for other in body) == 1
            if (
                once
                and loop.varying.isdisjoint(names.reads(value) - {loop.steps.index})
                and loop.inside.value(value).host
            ):
                found[pair[0]] = value
    return found


def _names_for(node: ast.expr, body: Block) -> list[str]:
    if isinstance(node, ast.Compare | ast.BoolOp):
        return ["active"]
    return [f"{pair[0]}_now" for statement in body if (pair := syntax.assigned(statement)) and pair[1] is node]


def _risk(expression: ast.expr, facts: Facts, follow_data: frozenset[str]) -> str:
    traced = [node for node in names.walk(expression) if isinstance(node, ast.expr) and facts.traced(node)]
    on_host = [node for node in traced if facts.value(node).host and not _may_flip(node, follow_data)]
    risks = {precision.risk_of(node, facts) for node in on_host}
    return "precision" if "precision" in risks else "overflow" if "overflow" in risks else ""


def _integer_factor(node: ast.AST, facts: Facts) -> ast.expr | None:
    """What the counter is multiplied by, if that may be a Python integer of any size."""
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)):
        return None
    for counter, factor in ((node.left, node.right), (node.right, node.left)):
        mine, theirs = facts.value(counter), facts.value(factor)
        is_open = theirs.dtype in ("int", None) and theirs.kind in ("unknown", "number") and not theirs.traced
        size = theirs.poly
        is_small = size and (size.plainly_nonnegative if size.atoms else abs(size.constant or 0) <= limits.LARGE_FACTOR)
        if mine.traced and mine.host and mine.dtype == "int" and is_open and not is_small:
            return factor
    return None


def _is_real(factor: ast.expr, facts: Facts) -> bool:
    return facts.value(factor).dtype is None and Named.REAL.fits(syntax.text(factor))


def _scaling_risk(expression: ast.expr, facts: Facts, is_index: bool) -> str:
    """A product that is cut down again, as a clock's or a hash's is, is meant to grow past 32 bits."""
    scope = facts.scope.original
    for node in names.walk(expression):
        if (factor := _integer_factor(node, facts)) and syntax.path_of(factor):
            known = [*integers_of(factor, scope), (facts.poly(factor) or Poly()).constant or 0]
            if max(map(abs, known)) > limits.LARGE_FACTOR:
                return "precision"
    cuts = (n for n in names.walk(expression) if isinstance(n, ast.BinOp) and isinstance(n.op, _CUTS) and not is_index)
    return "overflow" if any(_integer_factor(part, facts) for cut in cuts for part in names.walk(cut.left)) else ""


def _index_arithmetic(body: Block) -> set[ast.AST]:
    """What goes into a subscript, and so is no larger than an array is long."""
    found = {part for node in names.walk(body) if isinstance(node, ast.Subscript) for part in names.walk(node.slice)}
    for name, value in reversed([pair for s in body for pair in syntax.definitions_in(s)]):
        if any(isinstance(node, ast.Name) and node.id == name for node in found):
            found.update(names.walk(value))
    return found


def _grows_with_steps(expression: ast.expr, loop: Loop) -> bool:
    carried = names.live_before(loop.node.body).intersection(names.binds(loop.node.body))
    return not carried.isdisjoint(names.reads(expression))


def _may_raise(expression: ast.expr, index: str) -> bool:
    """Whether it could fail on a step where the original does not evaluate it."""
    for node in names.walk(expression):
        if (
            isinstance(node, ast.BinOp)
            and isinstance(node.op, ast.Div | ast.FloorDiv | ast.Mod)
            and not syntax.literal(node.right)
        ):
            return True
        if isinstance(node, ast.Subscript) and index in names.reads(node):
            return True
        if (
            isinstance(node, ast.Call)
            and index in names.reads(node)
            and syntax.text(node.func) not in ("int", "round", "abs", "min", "max")
        ):
            return True
    return False


def with_exact_division(loop: Loop, body: Block) -> Block:
    """XLA turns division by a constant into multiplication by its reciprocal, so that `floor(41 / 41)` can be 0.

    Where such a quotient reaches a rounding or an `==`, a barrier hides the divisor from the compiler.
    """
    if is_jitted(loop.site.scope):
        return body
    barriers: dict[ast.AST, ast.expr] = {}
    for division, _ in _rounded_divisions(body, loop.inside):
        if loop.is_invariant(division.right) and "optimization_barrier" not in syntax.text(division.right):
            barriers[division.right] = loop.site.expr("lax.optimization_barrier(divisor)", divisor=division.right)
    for node, facts in loop.inside.visit(body):
        if isinstance(node, ast.Call) and (callee := callee_of(node.func, facts)) and not is_jitted(callee):
            for division, inner in _rounded_divisions(
                callee.body, at_entry(callee, facts, values_given(callee, node, facts))
            ):
                if not inner.traced(division.right):
                    reason = f"once compiled, {quoted(division)} can fall on the other side of a whole number"
                    raise Blocked(division, reason, "use `//`").within(node, callee.module is facts.scope.module)
    result: Block = syntax.replace(body, barriers.get)
    return result


def _rounded_divisions(block: Block, start: Facts) -> Iterator[tuple[ast.BinOp, Facts]]:
    values = {
        pair[0]: pair[1]
        for node in names.walk_scope(block)
        if isinstance(node, ast.stmt) and (pair := syntax.assigned(node))
    }
    everywhere = dict(start.visit(block))
    for node, facts in everywhere.items():
        found = facts.call(node)
        to_integer = (
            found
            and (found.qualified in ("int", "round") or found.name in ("astype", "int32", "int64"))
            and facts.value(found.node).dtype == "int"
        )
        if found and (found.op.jumps or to_integer):
            pending: list[ast.AST] = list(found.args[:1])
        elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq):
            pending = [node]
        else:
            continue
        seen: set[str] = set()
        while pending:
            for part in names.walk(pending.pop(), (ast.Subscript,)):
                if isinstance(part, ast.Name) and part.id in values and part.id not in seen:
                    seen.add(part.id)
                    pending.append(values[part.id])
                if isinstance(part, ast.BinOp) and isinstance(part.op, ast.Div) and (here := everywhere.get(part)):
                    divisor = syntax.literal(part.right)
                    if here.traced(part.left) and not (divisor and abs(math.frexp(divisor)[0]) == 0.5):
                        yield part, here
