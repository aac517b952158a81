"""Spell a comprehension, or a builtin `sum`, `min` or `max` over one, as the loop that it is, for the loop rules."""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import Block, Blocked, LibraryCall, Rewrite, Rule, Site, assign, names, syntax, tidy
from jaxrewrite_transforms.shared.iteration.lists import CONVERSIONS, STACKS
from jaxrewrite_transforms.shared.iteration.nesting import Listing, nest
from jaxrewrite_transforms.shared.iteration.steps import iteration_of
from jaxrewrite_transforms.shared.predication.safe_inputs import is_singular
from jaxrewrite_transforms.shared.subexpressions import Occurrence, occurrences

FOLDS = ("sum", "math.prod", "functools.reduce")
# A NaN wins only if it comes first, and so does a tie.
_WINNER = "items = jnp.stack(items)\nk = jnp.arg{}(jnp.where(jnp.isnan(items), items[0], items))"
OPERATORS = {
    "operator.add": "+",
    "operator.mul": "*",
    "operator.matmul": "@",
    "operator.and_": "&",
    "operator.or_": "|",
}


def rewrite_comprehension(site: Site) -> Rewrite | None:
    if not site.in_jax:
        return None
    if inlined := _with_generator_in_place(site):
        return site.delegate(*inlined)
    for found in occurrences(site):
        # A table that a rule has made is there to keep its arithmetic in Python.
        if any(isinstance(node, ast.ListComp) and syntax.is_generated(node) for node in names.walk(found.node)):
            continue
        if found.hoistable and (spelt := _as_loop(site, found)):
            name, statements = spelt
            found.prelude += statements
            block = found.replaced_by(
                _by_key(found, name, statements[-1]) or _at_winner(found, name, statements[-1]) or _use(found, name)
            )
            rewrite = site.delegate([statement for statement in block if not tidy.is_idle(statement)], statements[-1])
            return replace(
                rewrite,
                block=tidy.inline(
                    rewrite.block,
                    {name, *names.binds(getattr(statements[-1], "target", []))} - site.scope.locals,
                    site.place.live,
                ),
            )
    return None


def _with_generator_in_place(site: Site) -> tuple[Block, ast.stmt] | None:
    """A generator that the statement before has named, and that only this one reads, where it is read."""
    pair = syntax.assigned(site.before[-1]) if site.before else None
    if not pair or not isinstance(pair[1], ast.GeneratorExp) or pair[0] in site.live:
        return None
    uses = [found for found in occurrences(site) if syntax.path_of(found.node) == pair[0]]
    if len(uses) != 1 or not uses[0].hoistable:
        return None
    new = syntax.replace(site.statement, {uses[0].node: pair[1]}.get)
    return [*site.before[:-1], new, *site.following], new


def _mapping(found: Occurrence, source: ast.expr) -> ast.expr:
    """`list(map(f, items))` as a comprehension."""
    call = found.facts.call(source)
    if call and call.qualified in ("list", "tuple") and len(call.args) == 1:
        inner = _mapping(found, call.args[0])
        return inner if isinstance(inner, Listing) else source
    if (
        not call
        or call.qualified != "map"
        or len(call.args) < 2
        or not (applied := _applied(found, call.args[0], len(call.args) - 1))
    ):
        return source
    items = call.args[1] if len(call.args) == 2 else ast.Call(syntax.load("zip"), list(call.args[1:]), [])
    return ast.ListComp(applied[1], [ast.comprehension(_target(applied[0]), items, [], 0)])


def _target(variables: list[str]) -> ast.expr:
    parts: list[ast.expr] = [ast.Name(name, ast.Store()) for name in variables]
    return parts[0] if len(parts) == 1 else ast.Tuple(parts, ast.Store())


def _applied(found: Occurrence, function: ast.expr, count: int) -> tuple[list[str], ast.expr] | None:
    """Names for so many arguments of a function, and its result for them."""
    if isinstance(function, ast.Lambda):
        own = names.parameters(function)
        return ([arg.arg for arg in own], function.body) if len(own) == len(function.args.args) == count else None
    call = found.facts.call(function)
    if call and call.qualified == "functools.partial" and call.args:
        function, fixed, options = call.args[0], list(call.args[1:]), call.node.keywords
    else:
        fixed, options = [], []
    if not syntax.path_of(function) or not all(map(tidy.is_trivial, [*fixed, *(item.value for item in options)])):
        return None
    variables = [found.site.fresh("item", "other") for _ in range(count)]
    return variables, ast.Call(function, [*fixed, *map(syntax.load, variables)], options)


def _use(found: Occurrence, name: str) -> ast.expr:
    call = found.facts.call(found.node)
    if call and call.qualified == "zip":
        return found.site.expr("zip(*items)", items=name)
    if call and call.qualified not in FOLDS and call.name != "list":
        return syntax.changed(call.node, args=[syntax.load(name), *call.args[1:]])
    return syntax.load(name)


def _by_key(found: Occurrence, name: str, loop: ast.stmt) -> ast.expr | None:
    """The item of `min(items, key=f)`, once the loop has listed the keys."""
    site, call = found.site, found.facts.call(found.node)
    if not call or call.qualified not in ("min", "max") or not call.node.keywords or not isinstance(loop, ast.For):
        return None
    steps, winner = iteration_of(site, loop), site.fresh("winner", "best_index")
    if steps.reverse:
        raise Blocked(loop.iter, "it runs backwards, so the last of equal items would win")
    found.prelude += [*site.code(_WINNER.format(call.name), items=name, k=winner), *steps.prelude]
    found.prelude += steps.at(site, syntax.load(winner))
    return syntax.load(syntax.text(loop.target))


def _at_winner(found: Occurrence, name: str, loop: ast.stmt) -> ast.expr | None:
    """The extreme item, computed once more. A loser's zero cotangent would become NaN where the item is singular."""
    site, call = found.site, found.facts.call(found.node)
    added = syntax.appended(loop.body[0]) if isinstance(loop, ast.For) else None
    if not call or call.qualified not in ("min", "max") or not added or not isinstance(loop, ast.For):
        return None
    if not is_singular(added[2], found.facts.in_step(loop, traced=True)):
        return None
    steps = iteration_of(site, loop)
    if steps.reverse:
        return None
    winner = site.fresh("winner", "best_index")
    template = _WINNER.format(call.name)
    found.prelude += [*site.code(template, items=name, k=winner), *steps.prelude, *steps.at(site, syntax.load(winner))]
    return added[2]


def _as_loop(site: Site, found: Occurrence) -> tuple[str, Block] | None:
    node, call = found.node, found.facts.call(found.node)
    pair = syntax.assigned(site.statement)
    source = _mapping(found, call.args[0]) if call and call.args else None
    if call and source and call.qualified == "sum" and not call.node.keywords:
        value = found.facts.value(source)
        if not isinstance(source, Listing):
            # What an unknown function made of traced values is more often a list, such as one of flags to count.
            seen, maker = site.seen(syntax.text(source)), found.facts.call(source)
            may_guess = not site.options.quiet or syntax.root_of(source) in site.scope.parameters
            may_guess = all(one.kind == "jax" for one in seen) if seen else may_guess
            may_guess &= not (maker and maker.qualified.startswith("jax.tree"))
            if not (value.traced and (value.kind == "array" or (value.kind == "unknown" and may_guess))):
                return None
            item = site.fresh("item")
            source = ast.GeneratorExp(
                syntax.load(item), [ast.comprehension(ast.Name(item, ast.Store()), source, [], 0)]
            )
        direct = pair and pair[1] is node and pair[0] not in names.mentions(node)
        total = pair[0] if pair and direct else site.fresh("total", "summed")
        start = assign(total, call.args[1] if len(call.args) > 1 else 0)
        return total, [start, *nest(site, source, lambda item: site.code("total += item", total=total, item=item))]
    if call and call.qualified in FOLDS[1:] and not call.node.keywords:
        return _folded(found, call)
    if call and call.qualified in ("min", "max") and len(call.args) == len(call.node.keywords) == 1:
        key = syntax.keyword(call.node, "key")
        applied = _applied(found, key, 1) if key else None
        keys = applied and ast.ListComp(applied[1], [ast.comprehension(_target(applied[0]), call.args[0], [], 0)])
        return _listed(site, keys, site.fresh("keys", "scores")) if keys else None
    if call and call.qualified == "zip" and len(call.args) == 1 and isinstance(call.args[0], ast.Starred):
        rows = _mapping(found, call.args[0].value)
        return _listed(site, rows, site.fresh("rows", "results")) if isinstance(rows, Listing) else None
    stacks = call and call.library == "jax" and call.name in STACKS | CONVERSIONS
    if (
        isinstance(source, Listing)
        and call
        and (stacks or (call.qualified in ("min", "max") and len(call.args) == 1 and not call.node.keywords))
    ):
        return _listed(site, source, site.fresh("rows", "values", "items"))
    listing = _mapping(found, node) if call and call.qualified == "list" else node
    if isinstance(listing, ast.ListComp) and pair and pair[1] is node:
        return _listed(site, listing, site.fresh(f"{pair[0]}_items") if pair[0] in names.reads(node) else pair[0])
    return None


def _folded(found: Occurrence, call: LibraryCall) -> tuple[str, Block] | None:
    """`math.prod(items)`, or `reduce(f, items)` with or without a start."""
    site, total = found.site, found.site.fresh("total", "folded")
    if call.name == "reduce" and (len(call.args) == 3 or (len(call.args) == 2 and syntax.path_of(call.args[1]))):
        function, source, start = (*call.args, site.expr("x[0]", x=call.args[1]))[:3]
        source = source if len(call.args) == 3 else site.expr("x[1:]", x=source)
        operator = OPERATORS.get(found.facts.qualified(function) or "")
    elif call.name == "prod" and len(call.args) == 1 and isinstance(call.args[0], Listing):
        function, source, start, operator = call.node.func, call.args[0], ast.Constant(1), "*"
    else:
        return None
    source = _mapping(found, source)
    if isinstance(source, Listing):
        over_arrays = found.facts.in_comprehension(source).traced(source.elt) or call.name == "reduce"
    else:
        # `reduce` mostly folds a Python list of separate things.
        over_arrays = found.facts.value(source).kind == "array"
    applied = None if operator else _applied(found, function, 2)
    if not over_arrays or not (operator or applied):
        return None
    if not isinstance(source, Listing):
        item = site.fresh("item", "other")
        source = ast.GeneratorExp(syntax.load(item), [ast.comprehension(_target([item]), source, [], 0)])

    def step(value: ast.expr) -> Block:
        if not applied:
            return site.code(f"total = total {operator} item", total=total, item=value)
        held = site.fresh("operand")
        new = syntax.substitute(applied[1], dict(zip(applied[0], map(syntax.load, (total, held)), strict=True)))
        return tidy.inline([assign(held, value), assign(total, new)], [held])

    return total, [assign(total, start), *nest(site, source, step)]


def _listed(site: Site, source: Listing, name: str) -> tuple[str, Block]:
    def append(item: ast.expr) -> Block:
        return site.code(
            "items.append(jnp.array(item))" if isinstance(item, ast.ListComp) else "items.append(item)",
            items=name,
            item=item,
        )

    return name, [assign(name, "[]"), *nest(site, source, append)]


def _may_iterate(node: ast.AST) -> bool:
    word = getattr(node, "id", None) or getattr(node, "attr", None)
    by_key = isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("min", "max") and bool(node.keywords)
    return (
        isinstance(node, Listing)
        or by_key
        or word == "reduce"
        or (isinstance(node, ast.Name) and word in ("sum", "map"))
    )


RULE = Rule(
    name="loop-comprehension",
    summary="A comprehension that is stacked, summed or searched for its extreme is rewritten like any loop.",
    explanation="It is reported under the rule for the form that it takes, such as loop-to-vmap.",
    example="""
        import jax.numpy as jnp


        def kernel_matrix(points, scale):
            return jnp.stack([jnp.exp(-jnp.sum((points - point) ** 2, axis=1) / scale) for point in points])
        """,
    statements=(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.Expr),
    apply=rewrite_comprehension,
    sign=r"(?s)\A(?=.*(stack|array|concat\w*|sum|prod|min|max|reduce)\()(?=.*(\b(for|map)\b|[^.\w]sum\(|reduce\(|key=))",
    trigger=_may_iterate,
    priority=40,
)
