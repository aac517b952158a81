"""Functions as values: one that is handed to code that calls it again and again, and a `jit` that is made anew."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress

from jaxrewrite.api import (
    Blocked,
    Compiled,
    Facts,
    Lifetime,
    PassedOver,
    Rewrite,
    Rule,
    Scope,
    Site,
    at_entry,
    callee_of,
    compiled_by,
    is_jitted,
    is_traced,
    library,
    names,
    quoted,
    syntax,
)
from jaxrewrite_transforms.shared.iteration.worth_rewriting import OFTEN
from jaxrewrite_transforms.shared.jitting import hazards, objects
from jaxrewrite_transforms.shared.jitting.region import Region
from jaxrewrite_transforms.shared.jitting.statics import is_called_in_a_loop
from jaxrewrite_transforms.shared.subexpressions import STATEMENTS, Occurrence, occurrences

_SOLVERS = ("scipy.optimize.", "scipy.integrate.")
"""Each of their functions is done with what it is given when it returns."""
_TRANSFORMATIONS = library.WRAPPERS - library.JITS - {"partial"}


def jit_what_is_handed(site: Site) -> Rewrite | None:
    if site.required or is_traced(site.scope) or not site.heat.is_hot(syntax.header_of(site.statement)):
        return None
    if not site.heat.pays_for_compiling(syntax.header_of(site.statement), site.heat.repeats(site.statement) or OFTEN):
        return None
    wrapped, obstacles = {}, []
    for found, argument, lifetime in _handed(site):
        for during in dict.fromkeys([None, lifetime]):
            try:
                with site.tentatively():
                    _require_jittable(site, argument, found.facts, during)
            except Blocked as obstacle:
                obstacles.append(obstacle)
                continue
            # jit would find what it has compiled for the same function before, when it read other values.
            is_kept = during and syntax.path_of(argument)
            wrapped[argument] = site.expr("jax.jit(lambda *args: F(*args))" if is_kept else "jax.jit(F)", F=argument)
            break
    if not wrapped:
        if obstacles:
            raise obstacles[-1]
        return None
    message = f"{quoted(next(iter(wrapped)))} is called again and again, one operation at a time; jit compiles it once"
    return Rewrite(site.replacing([syntax.replace(site.statement, wrapped.get)]), message, form="jit", gain=6)


def _handed(site: Site) -> Iterator[tuple[Occurrence, ast.expr, Lifetime | None]]:
    """What a solver is given, and what a transformation has made for a function of the project."""
    for found in occurrences(site):
        if not (isinstance(call := found.node, ast.Call) and found.hoistable):
            continue
        dotted = found.facts.qualified(call.func) or ""
        is_solver = dotted.startswith(_SOLVERS) and dotted.rpartition(".")[2].islower()
        callee = callee_of(call.func, found.facts)
        if not (is_solver or (callee and not is_traced(callee) and not compiled_by(callee))):
            continue
        for argument in (*call.args, *(item.value for item in call.keywords if item.arg != "callback")):
            inner = _transformed(argument, site)
            if (
                (is_solver or inner is not argument)
                and "args" not in names.reads(argument)
                and _function(inner, found.facts)
            ):
                yield found, argument, Lifetime(site.statement, site.scope.original) if is_solver else None


def _transformed(node: ast.expr, site: Site) -> ast.expr:
    """The function inside `jax.grad(jax.vmap(f))`, or inside a variable that was just given that."""
    made = site.definition(node.id) if isinstance(node, ast.Name) else None
    call = site.facts.call(made[1] if made else node)
    is_made = call and call.library == "jax" and call.name in _TRANSFORMATIONS and call.args
    return _transformed(call.args[0], site) if call and is_made else node


def _function(node: ast.expr, facts: Facts) -> Scope | None:
    return facts.scope.nested(node) if isinstance(node, ast.Lambda) else callee_of(node, facts)


def _require_jittable(site: Site, argument: ast.expr, facts: Facts, lifetime: Lifetime | None) -> None:
    inner = _transformed(argument, site)
    function = _function(inner, facts)
    assert function
    if is_jitted(function) or function.decorators:
        raise PassedOver(argument, "it has a `jit`, or another decorator")
    if function.receiver and not lifetime:
        raise Blocked(argument, f"jit would keep what {quoted(inner)} first reads in its object", "pass that to it")
    if inner is argument and function.parent is function.module.scope and not isinstance(inner, ast.Lambda):
        raise PassedOver(argument, "it is judged where it is defined")
    start = at_entry(function, facts)
    # A transformation converts what it differentiates or maps, as jit would.
    inputs = tuple(function.positional[inner is not argument :])
    start = start.binding({name: start.bound[name].as_traced() for name in function.positional[:1]})
    region = Region(site, function.body, start, inputs, is_hot=True, lifetime=lifetime)
    if static := hazards.check(region):
        raise Blocked(argument, f"`{static[0]}` of {quoted(inner)} would have to be static", "jit it yourself")
    site.session.ledger.append(Compiled(tuple(function.body)))


def lift_inner_jit(site: Site) -> Rewrite | None:
    function = site.statement
    assert isinstance(function, ast.FunctionDef)
    scope = site.scope.nested(function)
    if (
        site.scope.parent
        or scope.owner
        or site.required
        or is_traced(scope)
        or not (site.heat.calls > 1 or is_called_in_a_loop(scope))
    ):
        return None
    lifted = {}
    for statement in liftable(scope):
        with suppress(Blocked), site.tentatively():
            _require_lasting(site, statement, scope)
            lifted[statement] = names.binds(statement)[0]
    if not lifted:
        return None
    taken = site.scope.locals.union(*(other.locals for other in scope.module.functions if other is not scope.original))
    renamed = {name: site.fresh(f"_{scope.word}_{name}") for name in lifted.values() if name in taken}
    body = syntax.substitute([statement for statement in function.body if statement not in lifted], renamed)
    site.mark("jitted")
    message = (
        f"`{next(iter(lifted.values()))}` is jitted anew, and compiled again, in each call: define it once, outside"
    )
    block = site.replacing([*syntax.substitute(list(lifted), renamed), syntax.changed(function, body=body)])
    return Rewrite(block, message, form="lifted", gain=6)


def liftable(scope: Scope) -> Iterator[ast.stmt]:
    """The statements of a function that make a jitted function out of nothing of its own."""
    module = scope.module.scope
    for statement in scope.body:
        made = pair[1] if (pair := syntax.assigned(statement)) else None
        if isinstance(statement, ast.FunctionDef):
            is_fresh = "jax.jit" in scope.nested(statement).decorators
        else:
            is_jit = isinstance(made, ast.Call) and scope.dotted(made.func) == "jax.jit" and made.args
            is_fresh = bool(is_jit) and isinstance(getattr(made, "args", [None])[0], ast.Lambda | ast.Call)
        if not is_fresh or sum(names.binds(statement)[0] in names.binds(other) for other in scope.body) > 1:
            continue
        earlier = names.binds([one for one in module.body if (one.end_lineno or 0) < syntax.line_of(scope.node)])
        at_once = names.reads([part for part in names.children(statement) if not isinstance(part, ast.stmt)])
        is_ready = at_once.intersection(module.locals) <= set(earlier)
        if (
            is_ready
            and names.reads(statement).isdisjoint(scope.locals)
            and names.binds(statement)[0] not in scope.parameters
        ):
            yield statement


def _require_lasting(site: Site, statement: ast.stmt, scope: Scope) -> None:
    """It has traced all along, but afresh in each call, with the globals of the time and with any effects."""
    region = Region(site, [statement], at_entry(scope), (), is_hot=site.heat.is_measured)
    hazards.require_same_each_time(region)
    objects.require_constant_fields(region, set())


RULES = (
    Rule(
        name="eager-jit-handed",
        summary="A function that is handed to code that keeps calling it gets `jax.jit`. The fix takes `--run`.",
        explanation=(
            "`jax.grad(f)` traces `f` again on every call, and a closure that SciPy calls runs one operation at a time."
            " It applies where `--run` measures the cost, and under the conditions of `eager-jit`."
        ),
        example="""
            import jax
            import jax.numpy as jnp
            from scipy.optimize import minimize


            def fit(xs, ys):
                def misfit(line):
                    return jnp.mean((line[0] * xs + line[1] - ys) ** 2)

                return minimize(misfit, jnp.zeros(2), jac=jax.grad(misfit)).x
            """,
        statements=STATEMENTS,
        apply=jit_what_is_handed,
        trigger=lambda node: isinstance(node, ast.Call),
        priority=85,
        needs="run",
    ),
    Rule(
        name="eager-jit-per-call",
        summary="A jitted function that is defined inside a function that is called often moves out of it.",
        explanation=(
            "jit keeps compiled code by the identity of the function, and each call makes a new one. It moves if it"
            " reads no variable of the function around it, and no global that changes."
        ),
        example="""
            import jax
            import jax.numpy as jnp


            def energy(state):
                @jax.jit
                def kinetic(velocity):
                    return 0.5 * jnp.sum(velocity**2)

                return kinetic(state)


            def energies(states):
                return [energy(state) for state in states]
            """,
        statements=(ast.FunctionDef,),
        apply=lift_inner_jit,
        sign=r"\bjit\b",
        trigger=lambda node: getattr(node, "attr", getattr(node, "id", "")) == "jit",
        priority=85,
    ),
)
