"""`jnp.where` gives the shape of its larger arm whichever is taken, and a sum or a caller would see that."""

from __future__ import annotations

import ast
from collections import Counter
from dataclasses import replace
from enum import Enum, auto

from jaxrewrite.api import Block, Blocked, Facts, Predicate, Site, Value, elementwise_operands, names, syntax, widths
from jaxrewrite_transforms.shared.predication.conditions import is_boolean


class Remedy(Enum):
    NONE = auto()
    SELECT = auto()
    """`lax.select`, which raises unless both have one shape."""
    ASSERT_SCALAR = auto()
    """One is a Python number, which `lax.select` would not convert."""
    NONE_EXISTS = auto()


def kept_apart(
    site: Site, block: Block, facts: Facts, test: ast.expr, arms: tuple[Block, Block], outputs: list[str]
) -> Block:
    """The statements that choose between the arms, made to raise if those differ in shape."""
    ends = [with_tested_scalars(site, facts).after(arm) for arm in arms]
    for name in outputs:
        block = _kept_apart(site, block, facts, test, name, [end.bound[name] for end in ends if name in end.bound])
    return block


def _kept_apart(site: Site, block: Block, facts: Facts, test: ast.expr, name: str, values: list[Value]) -> Block:
    pairs = [(one, pair[1]) for one in block if (pair := syntax.assigned(one)) and pair[0] == name]
    choices = [(one, value) for one, value in pairs if _is_choice(value, facts)]
    # What a branch only adds to starts as an empty sum, which may gain axes.
    remedy = remedy_for(site, values, name) if choices and len(values) > 1 else Remedy.NONE
    if remedy is Remedy.NONE_EXISTS:
        site.rely_on(Predicate.ARMS_BROADCAST, name)
    if remedy is Remedy.SELECT:
        new = {value: as_select(site, value, test, facts.after(block[: block.index(one)])) for one, value in choices}
        block = syntax.replace(block, new.get)
    return [*block, *scalar_assertion(site, name)] if remedy is Remedy.ASSERT_SCALAR else block


def may_outgrow(site: Site, name: str, term: ast.expr, facts: Facts) -> bool:
    """Whether adding zeros in the shape of a skipped term could enlarge an array that the function was given."""
    known = with_tested_scalars(site, facts)
    old, new = known.value(syntax.load(name)), known.value(term)
    is_given = name in site.scope.parameters and old.kind in ("array", "unknown") and not site.place.loops
    return is_given and remedy_for(site, [old, new], name) is Remedy.SELECT and site.asserted_rank(new) != 0


def with_tested_scalars(site: Site, facts: Facts) -> Facts:
    """Python takes the truth of one value only, so all that a test of the function is computed from is one value."""
    scope = site.scope
    stores = Counter(n.id for n in scope.own_nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    definitions = dict(p for s in scope.own_nodes if isinstance(s, ast.stmt) for p in syntax.definitions_in(s))
    line = syntax.line_of(site.statement) or 1 << 30
    branches = (n for n in scope.own_nodes if isinstance(n, ast.If | ast.IfExp) and syntax.line_of(n) <= line)
    pending, found = [branch.test for branch in branches if not _asks_for_a_setting(branch.test)], {}
    for test in pending:
        for name in (one.id for one in elementwise_operands(test, facts) if isinstance(one, ast.Name)):
            if name not in found and name in facts.bound and stores[name] + (name in scope.parameters) == 1:
                found[name] = facts.bound[name]
                pending += [definitions[name]] if name in definitions else []
    unsure = {name: value for name, value in found.items() if value.sure_rank is None}
    scalars = {name: value for name, value in unsure.items() if value.kind in ("array", "unknown")}
    return facts.binding({name: replace(value, shape=(), basis=frozenset()) for name, value in scalars.items()})


def _asks_for_a_setting(test: ast.expr) -> bool:
    return not isinstance(test, ast.Compare) or isinstance(test.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn)


def _is_choice(node: ast.expr, facts: Facts) -> bool:
    call = facts.call(node)
    return bool(call and call.qualified == "jax.numpy.where" and syntax.is_generated(node))


def remedy_for(site: Site, values: list[Value], name: str | None = None) -> Remedy:
    """`name` is the variable that gets one of the values."""
    ranks = {site.asserted_rank(value) for value in values}
    is_alike = ranks == {0} or (len({value.like for value in values}) == 1 and values[0].like)
    if is_alike or any(value.kind in ("list", "tuple", "dict", "object") for value in values):
        return Remedy.NONE
    # A loop stacks, stores or adds up the value, which raises or broadcasts just as the original does.
    if site.place.loops and not _is_reduced(site, name):
        return Remedy.NONE
    if site.fails_today or len({value.rank for value in values} - {None}) > 1:
        return Remedy.NONE_EXISTS
    if any(value.kind == "number" or value.weak for value in values):
        return Remedy.ASSERT_SCALAR
    dtypes = {value.dtype for value in values}
    if dtypes == {"float", "int"} or (dtypes == {"float", None} and widths.given_integer_arrays(site.scope)):
        reason = "one arm gives floats and the other may give integers, and traced code cannot choose a dtype by data"
        raise Blocked(site.statement, reason, "give both arms one dtype")
    if widths.has_short_numbers(site.scope):
        reason = "one arm may give fewer bits than the other, and traced code cannot choose a dtype by data"
        raise Blocked(site.statement, reason, "use `jnp.where` if both may have the wider dtype")
    return Remedy.SELECT


def _is_reduced(site: Site, name: str | None) -> bool:
    code = site.following if name else [site.statement, *site.following]
    held = {name} if name else set(names.binds(site.statement))
    calls = (call for node in names.walk(code) if (call := site.facts.call(node)) and call.op.role == "reduction")
    return any(
        not held.isdisjoint(names.reads(call.args[:1])) or any(isinstance(n, ast.IfExp) for n in names.walk(call.args))
        for call in calls
    )


def as_select(site: Site, choice: ast.expr, test: ast.expr, facts: Facts) -> ast.expr:
    """A `jnp.where` that a rule has made on `test`. Anything else stays.

    One that has taken in an inner choice may hold a mask, which needs broadcasting. That choice had its own remedy.
    """
    if not (isinstance(choice, ast.Call) and _is_choice(choice, facts) and syntax.same(choice.args[0], test)):
        return choice
    _, yes, no = choice.args
    test = test if is_boolean(test, facts) else site.expr("x != 0", x=test)
    return site.expr("lax.select(test, yes, no)", test=test, yes=yes, no=no)


def scalar_assertion(site: Site, value: ast.expr | str) -> list[ast.stmt]:
    return site.code("assert jnp.size(x) == 1", x=value)
