"""Mistakes that are worth a word, and whose cure only the author can choose."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from jaxrewrite.api import (
    Assumption,
    Facts,
    Rule,
    Scope,
    Site,
    at_entry,
    callee_of,
    is_jitted,
    is_traced,
    library,
    names,
    obstacles,
    quoted,
    syntax,
    uses_jax,
)
from jaxrewrite_transforms.shared.iteration.worth_rewriting import is_short

CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "default_timer", "time_ns", "perf_counter_ns")
WAITS = frozenset({"block_until_ready", "device_get", "effects_barrier", "item", "tolist", "print"})
FRESH_WRAPPERS = library.WRAPPERS - {"jit", "pjit", "filter_jit"}


def unblocked_timing(site: Site) -> None:
    if site.required or not isinstance(site.statement, ast.Assign):
        return
    started = names.binds(site.statement)
    if not _is_clock(site.statement.value, site.facts) or len(started) != 1:
        return
    for position, statement in enumerate(site.following):
        if started[0] in names.binds(statement):
            return
        if any(_is_clock(node, site.facts) for node in names.walk_scope(statement)):
            timed = site.following[:position]
            if not syntax.blocks_of(statement) and (work := _unawaited(timed, site.facts)):
                message = (
                    f"{quoted(work)} returns before its result is ready, so this times only its dispatch: "
                    "call jax.block_until_ready on the result before reading the clock"
                )
                site.remark("eager-unblocked-timing", message, gain=0.5)
            return


def _is_clock(node: ast.AST, facts: Facts) -> bool:
    name = (facts.qualified(node.func) or "") if isinstance(node, ast.Call) else ""
    return name.startswith(("time.", "timeit.")) and name.rpartition(".")[2] in CLOCKS


def _unawaited(block: Sequence[ast.stmt], facts: Facts) -> ast.Call | None:
    """The last call that starts work on the device, if nothing in the block could wait for it."""
    if not all(isinstance(found, Assumption) for found in obstacles(block, facts)):
        return None  # What cannot be traced needs a value on the host, and so waits for it.
    work = None
    for node, here in facts.visit(block):
        if getattr(node, "attr", getattr(node, "id", "")) in WAITS:
            return None
        if not isinstance(node, ast.Call) or syntax.Update.of(node):
            continue
        callee, call = callee_of(node.func, here), here.call(node)
        if (
            (callee and not is_jitted(callee) and not _only_dispatches(callee)) or not (callee or call)
        ) and not _is_jitted_value(node.func, here):
            return None
        if callee or not call or (call.library == "jax" and here.traced(node)):
            work = node
    return work


def _only_dispatches(callee: Scope) -> bool:
    facts = at_entry(callee, with_callers=False)
    calls = [facts.call(node) for node in callee.nodes if isinstance(node, ast.Call)]
    plain = all(call and call.library in ("jax", "method") for call in calls)
    return uses_jax(callee) and plain and WAITS.isdisjoint(callee.words)


def _is_jitted_value(function: ast.expr, facts: Facts) -> bool:
    definitions = [
        pair[1]
        for node in facts.scope.nodes
        if isinstance(node, ast.stmt) and (pair := syntax.assigned(node)) and pair[0] == syntax.path_of(function)
    ]
    return bool(definitions) and all(_is_jit(definition, facts) for definition in definitions)


def _is_jit(node: ast.AST, facts: Facts) -> bool:
    return isinstance(node, ast.Call) and facts.qualified(node.func) == "jax.jit"


def jit_in_loop(site: Site) -> None:
    loop = site.statement
    assert isinstance(loop, ast.For | ast.While)
    # A loop over a few written-out settings means to compile once for each.
    if site.required or isinstance(getattr(loop, "iter", None), ast.Tuple | ast.List):
        return
    # What an `if` guards may be compiled only once and kept.
    nodes = list(names.walk(loop.body, (ast.FunctionDef, ast.Lambda, ast.If, ast.For, ast.While)))
    local = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    called = [node.func for node in names.walk(loop.body) if isinstance(node, ast.Call)]
    used = {function.id for function in called if isinstance(function, ast.Name)}
    kept = {node.value for node in nodes if isinstance(node, ast.Assign) and used.intersection(names.binds(node))}
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            fresh = node.name in used and "jax.jit" in site.scope.nested(node).decorators
        else:
            fresh = (node in called or node in kept) and _wraps_fresh_function(node, local, site.start)
        if fresh:
            message = (
                "jit gets a new function on each step of the loop, so each step compiles again: "
                "jit it once before the loop, and pass what changes as arguments"
            )
            site.remark("eager-jit-in-loop", message, at=node, gain=2)


def _wraps_fresh_function(node: ast.AST, local: set[str], facts: Facts) -> bool:
    if not (isinstance(node, ast.Call) and _is_jit(node, facts) and node.args):
        return False
    function = node.args[0]
    if isinstance(function, ast.Call):
        return (facts.qualified(function.func) or "").rpartition(".")[2] in FRESH_WRAPPERS
    return isinstance(function, ast.Lambda) or syntax.path_of(function) in local


def gradient_in_loop(site: Site) -> None:
    loop = site.statement
    assert isinstance(loop, ast.For | ast.While)
    if (
        site.required
        or is_traced(site.scope)
        or site.heat.is_measured
        or (isinstance(loop, ast.For) and is_short(site, loop))
    ):
        return
    made = (
        syntax.assigned(s) for s in (*site.scope.own_nodes, *site.scope.module.tree.body) if isinstance(s, ast.stmt)
    )
    values = dict(filter(None, made))
    for node in names.walk(loop.body, (ast.FunctionDef, ast.Lambda, ast.For, ast.While)):
        function = values.get(syntax.text(node.func), node.func) if isinstance(node, ast.Call) else node
        call = site.facts.call(function) if isinstance(node, ast.Call) else None
        if call and call.qualified in ("jax.grad", "jax.value_and_grad") and call.args:
            inner = callee_of(call.args[0], site.facts)
            if not (inner and is_jitted(inner)):
                message = (
                    f"{quoted(node)} traces and differentiates afresh on each step of the loop: "
                    "put the step in a function under jit, as `--run` does where it measures the cost"
                )
                site.remark("eager-gradient-in-loop", message, gain=3)
                return


RULES = (
    Rule(
        name="eager-unblocked-timing",
        summary="A clock is read before JAX has finished the work that it is meant to time. There is no fix.",
        explanation=(
            "JAX returns as soon as an operation is queued. Call `jax.block_until_ready` on the result before"
            " reading the clock, and run a jitted function once first, so that compiling is not counted."
        ),
        example="""
            import time

            import jax.numpy as jnp


            def seconds_to_invert(matrix):
                start = time.perf_counter()
                inverse = jnp.linalg.inv(matrix)
                return inverse, time.perf_counter() - start
            """,
        statements=(ast.Assign,),
        apply=unblocked_timing,
        sign="|".join(CLOCKS),
        trigger=lambda node: isinstance(node, ast.Call)
        and getattr(node.func, "attr", getattr(node.func, "id", "")) in CLOCKS,
        priority=5,
    ),
    Rule(
        name="eager-jit-in-loop",
        summary="`jit` gets a new function on each step of a loop, so each step compiles. The fix takes `--run`.",
        explanation=(
            "jit keeps compiled code by the identity of the function. A lambda, a `partial` or a `def` inside"
            " the loop is a new one each time. With `--run`, `eager-jit` moves the step into a function that is"
            " compiled once, since it sees what the step is given."
        ),
        example="""
            import jax


            def report(loss, weights, batches):
                for batch in batches:
                    print(jax.jit(lambda w: loss(w, batch))(weights))
            """,
        statements=(ast.For, ast.While),
        apply=jit_in_loop,
        sign=r"jit\(",
        trigger=lambda node: isinstance(node, ast.For | ast.While),
        priority=5,
    ),
    Rule(
        name="eager-gradient-in-loop",
        summary="A gradient is taken outside `jit` on each step of a Python loop. The fix takes `--run`.",
        explanation=(
            "Each step then traces the function and runs it one operation at a time, forwards and backwards. With"
            " `--run`, `eager-jit` moves the step into a jitted function, since it sees what the step is given."
        ),
        example="""
            import jax


            def descend(loss, weights, steps):
                for _ in range(steps):
                    weights = weights - 0.1 * jax.grad(loss)(weights)
                    print(loss(weights))
                return weights
            """,
        statements=(ast.For, ast.While),
        apply=gradient_in_loop,
        sign=r"grad\b",
        trigger=lambda node: isinstance(node, ast.For | ast.While),
        priority=95,
    ),
)
