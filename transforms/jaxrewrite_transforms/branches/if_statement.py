"""Turn an `if` on a traced value into `jnp.where`, or into `lax.cond` where running both arms would cost too much."""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import (
    Block,
    Blocked,
    Facts,
    PassedOver,
    Predicate,
    Rewrite,
    Rule,
    Site,
    Value,
    assign,
    is_traced,
    names,
    quoted,
    syntax,
    tidy,
)
from jaxrewrite_transforms.branches import cond, sinking
from jaxrewrite_transforms.branches.growth import require_fixed_lengths
from jaxrewrite_transforms.shared.costs import is_costly
from jaxrewrite_transforms.shared.lowering.memory import is_copied_at_each_step
from jaxrewrite_transforms.shared.predication import arm_shapes
from jaxrewrite_transforms.shared.predication.arms import is_update, predicated
from jaxrewrite_transforms.shared.predication.conditions import name_for, truth
from jaxrewrite_transforms.shared.predication.data_tests import keeps_python_values, on_data
from jaxrewrite_transforms.shared.predication.earlier_values import reads_for_value, risky_definitions, tested_values
from jaxrewrite_transforms.shared.predication.exits import folded
from jaxrewrite_transforms.shared.predication.plain_tests import as_plain_if, with_plain_ifs
from jaxrewrite_transforms.shared.predication.state import promote

NO_COND = "no lax.cond"
_WIDEST = 160
MAX_GATES = 2
"""Beyond this many replaced inputs, `lax.cond` reads better than `jnp.where`."""


def rewrite_if(site: Site) -> Rewrite | None:
    statement = site.statement
    if not site.wants_tracing:
        return None
    if plain := as_plain_if(statement):
        return rewrite_if(site.moved(site.replacing(plain), plain[-1]))
    if not isinstance(statement, ast.If) or not on_data(site, statement.test, site.facts):
        return None
    statement = with_plain_ifs([statement])[0]
    assert isinstance(statement, ast.If)
    try:
        return _in_either_way(site.moved(site.replacing([statement]), statement), statement)
    except Blocked as obstacle:
        if site.facts.traced(statement.test) and (
            site.required or is_traced(site.scope) or not _only_reports(statement)
        ):
            raise
        raise PassedOver(statement, obstacle.reason) from None


def _in_either_way(site: Site, statement: ast.If) -> Rewrite:
    """A `lax.cond` inside an arm cannot be given harmless inputs, so the second try does without."""
    try:
        with site.tentatively():
            return _rewrite(site, statement)
    except Blocked:
        if NO_COND in site.place.hints or sum(isinstance(node, ast.If) for node in names.walk_scope(statement)) < 2:
            raise
        return _rewrite(site.hinting(NO_COND), statement)


def _only_reports(statement: ast.If) -> bool:
    """A check that raises, warns or prints is meant to run eagerly."""
    return all(isinstance(inner, ast.Raise | ast.Expr | ast.Assert) for inner in statement.body)


def _rewrite(site: Site, statement: ast.If) -> Rewrite:
    for node in names.walk_scope([*statement.body, *statement.orelse]):
        if isinstance(node, ast.Raise | ast.Assert):
            advice = "check it outside traced code, or use jax.experimental.checkify"
            raise Blocked(
                node, f"it raises if {quoted(statement.test)} says so, and traced code cannot raise on data", advice
            )
    if exits := syntax.loop_exits([statement]):
        if not site.place.falls_through or not all(isinstance(leave, ast.Return) for leave in exits):
            raise PassedOver(exits[0], "it leaves a loop that stays in Python")
        return _with_one_return(site)
    if (
        isinstance(statement.test, ast.UnaryOp)
        and isinstance(statement.test.op, ast.Not)
        and syntax.path_of(statement.test.operand)
    ):
        statement = syntax.changed(statement, test=statement.test.operand, body=statement.orelse, orelse=statement.body)
        site = site.moved(site.replacing([statement]), statement)
    if promotion := promote(site):
        return site.delegate(
            site.replacing([*promotion.loads, promotion.statement, *promotion.stores]), promotion.statement
        )
    if sunk := sinking.sunk(site, statement):
        rewrite = site.delegate(site.replacing(sunk), sunk[0])
        return replace(
            rewrite,
            block=tidy.inline(rewrite.block, set(names.binds(sunk[0])) - set(names.binds(statement)), site.place.live),
        )
    return _converted(site, statement)


def _with_one_return(site: Site) -> Rewrite:
    rest = [site.statement, *site.following, *site.place.later]
    returned: list[ast.expr] = []

    def note(leave: ast.stmt | None) -> Block:
        value = leave.value if isinstance(leave, ast.Return) else None
        if value is None or syntax.is_constant(value, None):
            reason = "one path returns None, and a traced result has one structure on every path"
            raise Blocked(leave or site.statement, reason, "return a sentinel, or a flag beside the value")
        returned.append(value)
        return []

    rest = _without_inner_returns(site, rest)
    folded(rest, note)
    lengths = {len(value.elts) if isinstance(value, ast.Tuple) else 0 for value in returned}
    spread = len(lengths) == 1 and not any(isinstance(node, ast.Starred) for node in names.walk(returned))
    columns = list(
        zip(
            *(getattr(value, "elts", [value]) if spread and 0 not in lengths else [value] for value in returned),
            strict=True,
        )
    )
    results = [
        site.fresh(*(f"final_{n.id}" for n in column if isinstance(n, ast.Name) and len(columns) > 1), "result")
        for column in columns
    ]

    def store(leave: ast.stmt | None) -> Block:
        assert isinstance(leave, ast.Return) and leave.value
        parts = getattr(leave.value, "elts", []) if spread and 0 not in lengths else [leave.value]
        return [assign(name, part) for name, part in zip(results, parts, strict=True)]

    branch = folded(rest, store)[0]
    value = (
        ast.Tuple([syntax.load(name) for name in results], ast.Load())
        if spread and 0 not in lengths
        else syntax.load(results[0])
    )
    rewrite = site.delegate([*site.before, branch, ast.Return(value)], branch)
    return replace(rewrite, block=tidy.inline(rewrite.block, results, width=_WIDEST))


def _without_inner_returns(site: Site, block: Block) -> Block:
    """With the loops that return rewritten, since only a branch can be folded."""
    facts = site.facts
    for position, statement in enumerate(block):
        if isinstance(statement, ast.For | ast.While) and syntax.loop_exits([statement]):
            return [*block[:position], *site.lower(block[position:], facts, ())]
        facts = facts.after([statement])
    return block


def _converted(site: Site, statement: ast.If) -> Rewrite:
    facts = site.facts
    require_fixed_lengths(statement, site)
    site.require_pure([statement])
    outputs = [name for name in names.binds(statement) if name in site.live]
    if not outputs:
        raise PassedOver(statement, "nothing that it computes is used")
    holder = name_for(site, statement.test)
    head = site.lower(
        [assign(holder, truth(site, statement.test, facts))], facts, site.live | names.reads(statement) | {holder}
    )
    test: ast.expr = syntax.load(holder)
    if (
        len(head) == 1
        and (pair := syntax.assigned(head[0]))
        and syntax.path_of(pair[1])
        and names.reads(pair[1]).isdisjoint(names.binds(statement))
    ):
        head, test = [], pair[1]
    facts = facts.after(head)
    _note_skipped_elements(site, statement)
    body, orelse = _with_own_values(site, statement)
    arms = site.lower(body, facts, outputs), site.lower(orelse, facts, outputs)
    ends = [facts.after(arm) for arm in arms]
    if (
        not facts.traced(test)
        and not any(end.traced(syntax.load(name)) for end in ends for name in outputs)
        and keeps_python_values(site)
    ):
        raise PassedOver(statement, "it works on Python values")
    for name in outputs:
        _check_alike(site, name, [end.bound[name] for end in ends if name in end.bound])
    block, form = _best_form(site, statement, facts, test, arms, outputs)
    block = arm_shapes.kept_apart(site, block, facts, test, arms, outputs) if form == "where" else block
    block = tidy.inline([*head, *block], [holder], site.live)
    remedy = "lax.cond" if form == "cond" else "jnp.where"
    message = f"`if` on the traced value {quoted(statement.test)} fails under jit; use {remedy}"
    starts = [made for name in outputs if (made := site.definition(name)) and syntax.literal(made[1]) is not None]
    unread = [start for start, _ in starts if names.live_before(block, site.live).isdisjoint(names.binds(start))]
    return Rewrite([s for s in site.replacing(block) if s not in unread], message, f"branch-to-{form}", form, gain=3)


def _note_skipped_elements(site: Site, statement: ast.If) -> None:
    """Both arms are traced, so an argument that only they index has to have an item even if they never run."""
    if site.place.loops:
        return
    in_arms = set(names.walk([*statement.body, *statement.orelse]))
    indexed = [node for node in site.scope.nodes if isinstance(node, ast.Subscript)]
    always = set(names.walk([part for one in site.scope.body for part in syntax.header_of(one)]))
    elsewhere = {syntax.path_of(node.value) for node in indexed if node in always and node not in in_arms}
    for node in (node for node in indexed if node in in_arms):
        name = syntax.path_of(node.value)
        if name in site.scope.parameters and name not in elsewhere and syntax.integer(node.slice) is not None:
            site.rely_on(Predicate.NOT_EMPTY, name)


def _with_own_values(site: Site, statement: ast.If) -> list[Block]:
    tests = [node.test for node in names.walk_scope(statement) if isinstance(node, ast.If | ast.IfExp)]
    risky = risky_definitions(site, tested_values(tests))
    # What both arms use, or hand on, has that gradient in the original too.
    used = [reads_for_value(arm) | (site.live - set(names.binds(arm))) for arm in (statement.body, statement.orelse)]
    risky = {
        name: value for name, value in risky.items() if name not in used[0] & used[1] & set(names.binds(statement))
    }
    arms = []
    for arm in (statement.body, statement.orelse):
        needed = reads_for_value(arm) & names.live_before(arm) - set(names.binds(arm))
        own = {name: site.fresh(f"safe_{name}") for name in risky if name in needed}
        for name in own.keys() & names.reads(statement.test):
            site.mark(f"rebuilt {own[name]}")
        # The value that an arm leaves alone is one that it computes, too.
        passed = [n for n in risky if n in names.binds(statement) and n in site.live and n not in names.binds(arm)]
        rebuilt = [*(assign(new, risky[name]) for name, new in own.items()), *(assign(n, risky[n]) for n in passed)]
        arms.append([*rebuilt, *syntax.substitute(arm, own)])
    return arms


def _check_alike(site: Site, name: str, values: list[Value]) -> None:
    ranks, dtypes = {value.rank for value in values}, {value.dtype for value in values}
    settled = [value for value in values if value.kind != "number" and not value.weak]
    returned = any(
        isinstance(later, ast.Return) and syntax.path_of(later.value or later) == name for later in site.following
    )
    if len(ranks - {None}) > 1 and (len(settled) > 1 or returned):
        raise Blocked(site.statement, f"the shape of `{name}` depends on which branch runs")
    if len({value.dtype for value in settled} - {None}) > 1:
        raise Blocked(site.statement, f"the dtype of `{name}` depends on which branch runs", "cast both to one dtype")
    sizes = [value.size() for value in values]
    if len(sizes) == 2 and sizes[0] and sizes[1] and (sizes[0] - sizes[1]).constant:
        raise Blocked(site.statement, f"the length of `{name}` depends on which branch runs")
    same_shape = ranks == {0} or (len({value.like for value in values}) == 1 and values[0].like)
    same_dtype = len(dtypes) == 1 and not (None in dtypes and len(settled) < len(values))
    if len(values) > 1 and not (same_shape and same_dtype):
        site.rely_on(Predicate.ARMS_ALIKE if name in site.scope.locals else Predicate.RESULTS_ALIKE, name)


def _best_form(
    site: Site, statement: ast.If, facts: Facts, test: ast.expr, arms: tuple[Block, Block], outputs: list[str]
) -> tuple[Block, str]:
    ends = [facts.after(arm) for arm in arms]
    can_cond = all(
        all(end.is_bound(name) for end in ends) and cond.takes_both(site, *(end.bound[name] for end in ends))
        for name in outputs
    )
    # Outside jit, each `lax.cond` that Python reaches is compiled afresh.
    can_cond &= (not site.place.in_python_loop or is_traced(site.scope)) and NO_COND not in site.place.hints
    can_cond = can_cond and cond.survives_staging([*arms[0], *arms[1]], facts)
    if any(getattr(node, "attr", "") == "while_loop" for node in names.walk([*arms[0], *arms[1]])):
        if not can_cond:
            raise Blocked(statement, "a loop inside it might not end if it ran where the original skips it")
        return cond.as_cond(site, facts, test, arms, outputs), "cond"
    try:
        with site.tentatively():
            block, gates = predicated(site, facts, test, statement.test, arms, frozenset(outputs))
            costly = any(gate.opaque for gate in gates) or sum(gate.count for gate in gates) > MAX_GATES
            costly = costly or is_costly([*arms[0], *arms[1]], facts)
            # An update that stays in sight can still become a reduction or a scatter.
            lifts = site.place.loops and any(
                isinstance(s, ast.stmt) and is_update(s) for s in names.walk_scope([*arms[0], *arms[1]])
            )
            # An arm that skips the rest of a loop is there to save the work.
            skips = syntax.is_generated(statement.test) and not statement.body
            skips = skips and any(gate.count for gate in gates)
            computes = any(not isinstance(getattr(s, "value", s), ast.Constant | ast.Pass) for arm in arms for s in arm)
            # `where` broadcasts and promotes, so it is the more general.
            suits = (skips or (costly and (not lifts or not statement.body))) and not (
                site.place.loops and site.prefers("general")
            )
            suits = suits or is_copied_at_each_step(site, statement.test, statement.body)
            if can_cond and computes and (not site.prefers("where") if suits else site.prefers("cond")):
                raise PassedOver(statement, "lax.cond suits it better")
            return block, "where"
    except Blocked:
        if not can_cond:
            raise
        site.prefers("where")
        return cond.as_cond(site, facts, test, arms, outputs), "cond"


def _rule(name: str, summary: str, explanation: str, example: str) -> Rule:
    return Rule(
        name=name,
        summary=summary,
        explanation=explanation,
        example=example,
        statements=(ast.If, ast.Match),
        apply=rewrite_if,
        traced_only=True,
        trigger=lambda node: isinstance(node, ast.If | ast.Match),
        priority=30,
    )


RULES = (
    _rule(
        "branch-to-where",
        "An `if` on a traced value becomes `jnp.where`.",
        "Under jit Python cannot know which arm to take. Both arms are computed and one result is kept. Where the "
        "skipped arm could make a value or a gradient NaN, it gets a harmless input. Tests that are known at trace "
        "time stay in Python.",
        """
        import jax
        import jax.numpy as jnp


        @jax.jit
        def huber(error, delta):
            if jnp.abs(error) < delta:
                return 0.5 * error**2
            return delta * (jnp.abs(error) - 0.5 * delta)
        """,
    ),
    _rule(
        "branch-to-cond",
        "An `if` on a traced value with costly arms becomes `lax.cond`.",
        "Only the arm that is taken runs, so it needs no harmless inputs. Both must give the same shapes and dtypes.",
        """
        import jax
        import jax.numpy as jnp


        @jax.jit
        def newton_direction(hessian, slope):
            if jnp.linalg.det(hessian) > 1e-6:
                slope = jnp.linalg.solve(hessian, slope)
            return -slope
        """,
    ),
)
