"""Turn `while` into a `for` loop where a counter bounds it, and into `lax.while_loop` where nothing does."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from jaxrewrite.api import (
    Block,
    Blocked,
    PassedOver,
    Poly,
    Predicate,
    Rewrite,
    Rule,
    Site,
    Stage,
    assign,
    call,
    define,
    names,
    pack,
    signature,
    syntax,
    tidy,
)
from jaxrewrite_transforms.shared.iteration.flags import completed, flagged, placeholders, require_fixed_lists
from jaxrewrite_transforms.shared.iteration.steps import iteration_of
from jaxrewrite_transforms.shared.iteration.summary import with_carries
from jaxrewrite_transforms.shared.iteration.worth_rewriting import is_expected, may_compute
from jaxrewrite_transforms.shared.lowering.carries import carried, changes_type, require_fixed_shapes
from jaxrewrite_transforms.shared.lowering.index_arithmetic import require_no_host_arithmetic
from jaxrewrite_transforms.shared.lowering.legality import require_no_stale_closures
from jaxrewrite_transforms.shared.predication.conditions import truth
from jaxrewrite_transforms.shared.predication.data_tests import on_data
from jaxrewrite_transforms.shared.predication.state import promote
from jaxrewrite_transforms.whiles.early_exit import bounded_scan


def rewrite_while(site: Site) -> Rewrite | None:
    loop = site.statement
    assert isinstance(loop, ast.While)
    if not site.in_jax:
        return None
    try:
        return _rewrite(site, loop)
    except Blocked as obstacle:
        raise PassedOver(loop, obstacle.reason) if is_expected(site, obstacle) else obstacle from None


def _rewrite(site: Site, loop: ast.While) -> Rewrite:
    if counted := _as_for(site, loop):
        return site.delegate(*counted)
    if peeled := _after_first_step(site, loop):
        return site.delegate(*peeled)
    facts = site.facts.inside(loop)
    tests = [(loop.test, facts)] + [
        (n.test, f) for n, f in facts.visit(loop.body) if isinstance(n, ast.If) and syntax.loop_exits([n])
    ]
    carries = [site.facts.value(syntax.load(name)) for name in names.binds(loop.body) if site.facts.is_bound(name)]
    from_arguments = any(value.stage == Stage.OPEN for value in carries) and not site.options.quiet
    if (
        not any(
            on_data(site, test, here) or (from_arguments and here.value(test).stage == Stage.OPEN)
            for test, here in tests
        )
        or not site.wants_tracing
    ):
        raise PassedOver(loop, "when it stops is known at trace time")
    require_fixed_lists(loop)
    if promotion := promote(site):
        return site.delegate(
            site.replacing([*promotion.loads, promotion.statement, *promotion.stores]), promotion.statement
        )
    message = "`while` on a traced test fails under jit: use "
    capped = _capped(site, loop)
    if capped and _takes_scan(site, capped[0], is_static=capped[1]):
        if not capped[1]:
            site.rely_on(Predicate.STATIC_INTEGER, capped[2])
        block = site.replacing([capped[0]])
        return Rewrite(
            bounded_scan(site.moved(block, capped[0]), capped[0]),
            message + "a bounded scan",
            "while-bounded",
            "scan",
            7,
        )
    indexes = any(isinstance(node, ast.Subscript) for node in names.walk(loop))
    # A limit of zero may come with arrays that are too short to trace the body on.
    guard = iteration_of(site, capped[0]).has_steps(site.facts) if capped and capped[1] and indexes else None
    return Rewrite(_while_loop(site, loop, guard), message + "lax.while_loop", form="while_loop", gain=6)


def _takes_scan(site: Site, bounded: ast.For, *, is_static: bool) -> bool:
    if not is_static:
        return not site.options.unsafe or site.prefers("scan")
    # Only the range of a `for` shows whether a window stays inside its array.
    return not site.prefers("while_loop") or _bounds_a_slice(syntax.text(bounded.target), bounded.body)


def _bounds_a_slice(name: str, code: Sequence[ast.AST]) -> bool:
    return any(isinstance(node, ast.Slice) and name in names.reads(node) for node in names.walk(code))


def _counter(site: Site, loop: ast.While, test: ast.expr) -> tuple[ast.stmt, str, list[Poly], ast.expr] | None:
    """For a test such as `i < n`: the statement that steps `i`, its name, the arguments of its range, and `n`."""
    if not isinstance(test, ast.Compare) or len(test.ops) != 1 or not isinstance(test.left, ast.Name):
        return None
    name, limit = test.left.id, test.comparators[0]
    stepping = [statement for statement in loop.body if name in names.binds(statement)]
    pair = syntax.assigned(stepping[0]) if len(stepping) == 1 else None
    stride = (Poly.parse(pair[1]) - Poly.of(name)).constant if pair else None
    start, end = site.facts.value(test.left), site.facts.value(limit)
    slack = {ast.Lt: 0, ast.LtE: 1} if (stride or 0) > 0 else {ast.Gt: 0, ast.GtE: -1}
    if (
        not stride
        or type(test.ops[0]) not in slack
        or start.dtype != "int"
        or start.traced
        or end.traced
        or end.dtype == "float"
    ):
        return None
    if isinstance(syntax.literal(site.scope.defaults.get(syntax.text(limit))), float):
        return None
    if not names.reads(limit).isdisjoint(names.binds(loop)) or any(
        isinstance(leave, ast.Continue) for leave in syntax.loop_exits(loop.body)
    ):
        return None
    made = site.definition(name)
    first = Poly.parse(made[1]) if made and syntax.integer(made[1]) is not None else Poly.of(name)
    bounds = [first, Poly.parse(limit) + slack[type(test.ops[0])], Poly.of(stride)]
    return stepping[0], name, bounds[: 2 if stride == 1 else 3][first == Poly() and stride == 1 :], limit


def _as_for(site: Site, loop: ast.While) -> tuple[Block, ast.stmt] | None:
    """`while i < n: ...; i += 1`."""
    found = _counter(site, loop, loop.test)
    if not found or found[0] is not loop.body[-1] or found[1] in site.live or len(loop.body) == 1:
        return None
    if site.facts.value(found[3]).dtype != "int":
        site.rely_on(Predicate.STATIC_INTEGER, found[3])
    new = ast.copy_location(
        ast.For(ast.Name(found[1], ast.Store()), call("range", found[2]), loop.body[:-1], loop.orelse), loop
    )
    made = site.definition(found[1])
    unused = made[0] if made and found[1] not in names.reads(new.iter) else None
    return [statement for statement in site.replacing([new]) if statement is not unused], new


def _after_first_step(site: Site, loop: ast.While) -> tuple[Block, ast.stmt] | None:
    """`while last is None or ...` is sure of its first step, which gives `last` a value."""
    match loop.test:
        case ast.BoolOp(ast.Or(), [ast.Compare(ast.Name(name), [ast.Is()], [ast.Constant(None)]), *others]):
            once = site.facts.after(loop.body)
        case _:
            return None
    if site.facts.value(syntax.load(name)).kind != "none" or syntax.loop_exits(loop.body):
        return None
    if not all(facts.value(syntax.load(name)).numeric for facts in (once, once.after(loop.body))):
        return None
    rest = syntax.changed(loop, test=others[0] if len(others) == 1 else ast.BoolOp(ast.Or(), others))
    return site.replacing([*syntax.as_generated(loop.body), rest]), rest


def _capped(site: Site, loop: ast.While) -> tuple[ast.For, bool, ast.expr] | None:
    """The loop as a `for` over the most steps that it can take, whether that limit is surely static, and the limit."""
    tests = loop.test.values if isinstance(loop.test, ast.BoolOp) and isinstance(loop.test.op, ast.And) else [loop.test]
    for test in tests if not loop.orelse else ():
        if found := _counter(site, loop, test):
            counter, (others, body) = _with_own_counter(site, found, [t for t in tests if t is not test], loop.body)
            stop = (
                site.code(
                    "if not test:\n    break", test=ast.BoolOp(ast.And(), others) if len(others) > 1 else others[0]
                )
                if others
                else []
            )
            new = ast.For(ast.Name(counter, ast.Store()), call("range", found[2]), [*stop, *body], [])
            return ast.copy_location(new, loop), site.facts.value(found[3]).stage == Stage.STATIC, found[3]
    return None


def _with_own_counter(
    site: Site, found: tuple[ast.stmt, str, list[Poly], ast.expr], tests: list[ast.expr], body: Block
) -> tuple[str, tuple[list[ast.expr], Block]]:
    """Arithmetic and slices read the `for`'s own counter, which keeps Python's precision and has a known range."""
    stepping, name, bounds, _ = found
    others = [*tests, *(statement for statement in body if statement is not stepping)]
    arithmetic = [node for node in names.walk(others, (ast.Subscript,)) if isinstance(node, ast.BinOp)]
    computes = any(syntax.path_of(side) == name for node in arithmetic for side in (node.left, node.right))
    if not computes and not _bounds_a_slice(name, others):
        return site.fresh("_", "_step"), (tests, body)
    counter, position = site.fresh(f"this_{name}"), body.index(stepping)
    stepped = (Poly.of(counter) + (bounds[2] if len(bounds) == 3 else 1)).node()
    before = syntax.substitute(body[:position], {name: counter})
    after = syntax.substitute(body[position + 1 :], {name: stepped})
    return counter, (syntax.substitute(tests, {name: counter}), [*before, stepping, *after])


def _while_loop(site: Site, loop: ast.While, guard: ast.expr | None) -> Block:
    site.require_pure([loop])
    require_no_stale_closures(site, loop)
    before: Block = []
    body, test, after = loop.body, loop.test, loop.orelse
    if syntax.loop_exits(loop.body):
        flags = flagged(site, loop)
        before, body, after = flags.before, flags.body, flags.after
        leaves = syntax.loop_exits(loop.body)
        if syntax.literal(test) and not loop.orelse and not any(isinstance(leave, ast.Break) for leave in leaves):
            # Only a return ends it, so the last one needs no test.
            after = [*after[:-1], *getattr(after[-1], "body", [])] if after else after
        running = site.expr("not done", done=flags.done)
        test = running if syntax.literal(test) else ast.BoolOp(ast.And(), [running, test])
    live = site.with_captures(names.live_before(after, site.live)) | names.reads(test)
    before = [*before, *placeholders(site, body, live, [])]
    outside = site.facts.after(before)
    plain = syntax.changed(loop, test=test, body=body, orelse=[])
    inside = with_carries(outside, plain)
    require_no_host_arithmetic(site, [ast.Expr(test), *body], inside)
    body = site.lower(body, inside, names.live_before(body, live) | live, names.binds(body))
    carries = [name for name in names.binds(body) if name in live or name in carried(body, live)]
    end = inside.after(body)
    for name in carries:
        if not outside.is_bound(name):
            raise Blocked(loop, f"`{name}` may have no value when a step reads it", "give it a starting value")
        if changes_type(site, name, outside.bound[name], end.bound[name]):
            # No step can run on its own to settle the type, since there may be none.
            if outside.bound[name].kind == "none":
                raise Blocked(
                    loop,
                    f"`{name}` starts as None, and a traced loop needs an array of the final shape",
                    "start it as an array of its later shape",
                )
            site.rely_on(Predicate.STABLE_CARRY, name)
    require_fixed_shapes(site, body, carries, inside)
    holds = truth(site, test, inside)
    condition = site.lower(
        [ast.Return(holds if inside.value(holds).dtype == "bool" else site.expr("x != 0", x=holds))], inside, ()
    )
    site.give_up(
        "reverse-mode gradients, which lax.while_loop does not have",
        unsafe=not (site.may_lose_gradients or site.marked("ported")),
    )
    site.mark("recompiles")
    *functions, run = _as_call(site, carries, condition, tidy.drop_dead(body, carries))
    return completed(site, [*before, *functions, ast.If(guard, [run], []) if guard else run, *after])


def _as_call(site: Site, carries: list[str], condition: Block, body: Block) -> Block:
    state = pack(carries)
    parameter = carries[0] if len(carries) == 1 else site.parameter("carry")
    unpack = [] if len(carries) == 1 else [assign(state, parameter)]
    block: Block = []
    functions: list[ast.expr] = []
    for wishes, statements in (
        (("keep_going", "goes_on"), condition),
        (("step", "advance"), [*body, ast.Return(state)]),
    ):
        statements = [*unpack, *tidy.inline(statements, carries if len(carries) == 1 else ())]
        if len(statements) == 1 and isinstance(statements[0], ast.Return) and statements[0].value:
            functions.append(ast.Lambda(signature([parameter]), statements[0].value))
        else:
            functions.append(syntax.load(name := site.fresh(*wishes)))
            block.append(define(name, [parameter], statements))
    return [*block, assign(state, call(site.expr("lax.while_loop"), functions, state))]


RULES = (
    Rule(
        name="while-to-lax",
        summary="A `while` on a traced test becomes `lax.while_loop`.",
        explanation="This gives up reverse-mode gradients, so it is applied only with --unsafe, or where the original "
        "already fails under its own jit. "
        "With a counter and a limit, the loop becomes a bounded scan instead, which keeps them.",
        example="""
        import jax.numpy as jnp


        def square_root(value):
            guess = jnp.maximum(value, 1.0)
            while jnp.abs(guess * guess - value) > 1e-4 * value:
                guess = 0.5 * (guess + value / guess)
            return guess
        """,
        statements=(ast.While,),
        apply=rewrite_while,
        sign=r"\bwhile\b",
        trigger=lambda node: isinstance(node, ast.While),
        is_promising=may_compute,
        priority=14,
    ),
)
