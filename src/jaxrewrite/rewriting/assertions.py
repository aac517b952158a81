"""The `assert` that makes a call raise where it breaks an assumption, and would otherwise get another number.

Each tests shapes, dtypes or Python numbers, and so costs nothing once the function is compiled.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Iterator, Sequence

from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.summaries import at_entry
from jaxrewrite.assumptions import Assumption, IfFalse, Predicate
from jaxrewrite.emit.aliases import Aliases
from jaxrewrite.emit.templates import expand
from jaxrewrite.language.names import binds, reads, walk
from jaxrewrite.language.parsing import expression_tree
from jaxrewrite.language.syntax import (
    BLOCK_FIELDS,
    Block,
    changed,
    conjuncts,
    forget_places,
    header_of,
    is_constant,
    is_generated,
    path_of,
    text,
)
from jaxrewrite.project.program import Scope
from jaxrewrite.rewriting.session import Session, Settled

_TESTS = {
    Predicate.RANK: "array.ndim == n",
    Predicate.BOOLEAN: "array.dtype == bool",
    Predicate.FLOAT: "jnp.issubdtype(array.dtype, jnp.inexact)",
    Predicate.FLOAT_VALUES: "jnp.issubdtype(array.dtype, jnp.inexact)",
    Predicate.INTEGERS: "jnp.issubdtype(array.dtype, jnp.integer)",
    Predicate.SIGNED: "array.dtype.kind != 'u'",
    Predicate.REAL: "not jnp.iscomplexobj(value)",
    Predicate.WIDE: "array.dtype.itemsize >= 4",
    Predicate.HAS_ENTRIES: "array.shape[n] >= other",
    Predicate.NOT_STRETCHED: "array.shape[n] == other",
    Predicate.POSITIVE: "value > 0",
    Predicate.NOT_NEGATIVE: "value >= 0",
    Predicate.BELOW_LIMIT: "value < 2**31",
    Predicate.DEFAULT_KEYS: "'rbg' not in jax.config.jax_default_prng_impl",
}


def subjects_of(told: Assumption) -> list[ast.expr]:
    found = [expression_tree(subject) for subject in told.subjects]
    forget_places(found)
    return found


def can_assert_on_entry(told: Assumption, unit: Scope) -> bool:
    """Whether it needs no `assert`, or is about the arguments of this function, or of one in it, as they are passed."""
    if told.if_false is not IfFalse.GUARDED:
        return True
    owner = _owner(told, unit)
    if owner is None or owner.parent is None:
        return False
    used = {name for name in reads(subjects_of(told)) if not owner.qualified(name)}
    if told.source == "rule":
        return bool(used) and used <= set(owner.parameters) and used.isdisjoint(binds(owner.body))
    return used <= set(owner.parameters)


def _owner(told: Assumption, unit: Scope) -> Scope | None:
    if told.function == unit.name:
        return unit
    inner = (node for node in unit.own_nodes if isinstance(node, ast.FunctionDef)) if unit.parent else ()
    return next(filter(None, (_owner(told, unit.nested(node)) for node in inner)), None)


def with_assertions(block: Block, session: Session) -> Block:
    """A rewritten function, with its helpers, and with the assertions about its arguments."""
    told = dict.fromkeys(entry for entry in session.ledger if isinstance(entry, Assumption))
    due = [one for one in told if one.if_false is IfFalse.GUARDED and Settled(one) not in session.ledger]
    owners = {one: owner for one in due if (owner := _owner(one, session.scope)) and not _is_enforced(one, owner)}
    written = frozenset(walk(session.scope.node))

    def visit(statement: ast.stmt) -> ast.stmt:
        if statement in written:
            return statement
        inner = {name: list(map(visit, getattr(statement, name))) for name in BLOCK_FIELDS if hasattr(statement, name)}
        for owner in set(owners.values()):
            if isinstance(statement, ast.FunctionDef) and statement.name == owner.word:
                own = [one for one in owners if owners[one] is owner]
                inner["body"] = _placed(inner["body"], own, owner, session.aliases, written)
        return changed(statement, **inner)

    return list(map(visit, block)) if owners else block


def _is_enforced(told: Assumption, owner: Scope) -> bool:
    """Whether the user's own first statements raise unless it holds: only a scalar can end a range."""
    if told.predicate is not Predicate.RANK or told.value or told.subject in binds(owner.body):
        return False
    plain = itertools.takewhile(lambda statement: isinstance(statement, ast.Assign | ast.For | ast.Expr), owner.body)
    nodes = walk([part for statement in plain for part in header_of(statement)], (ast.Lambda, ast.IfExp, ast.BoolOp))
    bounds = (node for node in nodes if isinstance(node, ast.Call) and owner.dotted(node.func) == "range")
    return any(told.subject in map(path_of, node.args) for node in bounds)


def _placed(block: Block, told: list[Assumption], owner: Scope, aliases: Aliases, written: frozenset[ast.AST]) -> Block:
    """As late as they can stand: a path that does not reach the new code may have no use for those arguments."""
    used = reads([node for one in told for node in subjects_of(one)])
    new = [k for k, statement in enumerate(block) if statement not in written]
    first = min([*new[:1], *(k for k, s in enumerate(block) if used.intersection(binds(s)))], default=0)
    statement = block[first]
    if new == [first] and isinstance(statement, ast.If) and written.issuperset(header_of(statement)):
        arms = {name: getattr(statement, name) for name in ("body", "orelse")}
        arms = {name: arm for name, arm in arms.items() if not written.issuperset(arm)}
        inner = {name: _placed(arm, told, owner, aliases, written) for name, arm in arms.items()}
        return [*block[:first], changed(statement, **inner), *block[first + 1 :]]
    is_documented = isinstance(getattr(getattr(statement, "value", None), "value", None), str)
    first += not first and is_documented and not is_generated(statement)
    return [*block[:first], *assertions(told, at_entry(owner), aliases, block), *block[first:]]


def assertions(told: Sequence[Assumption], facts: Facts, aliases: Aliases, nearby: Block) -> Block:
    """One statement for them all, without what a statement nearby asserts."""
    present = {text(part) for one in nearby if isinstance(one, ast.Assert) for part in conjuncts(one.test)}
    tests: dict[str, ast.expr] = {}
    for one in sorted(
        told, key=lambda one: (one.predicate is not Predicate.RANK, -(one.value or 0), _order(one, facts))
    ):
        test = _test(one, facts, aliases)
        if text(test) not in present:
            tests.setdefault(text(test), test)
    joined = list(_chained(tests.values()))
    return [ast.Assert(ast.BoolOp(ast.And(), joined) if joined[1:] else joined[0], None)] if joined else []


def _order(told: Assumption, facts: Facts) -> int:
    parameters = facts.scope.parameters
    return parameters.index(told.subject) if told.subject in parameters else len(parameters)


def _test(told: Assumption, facts: Facts, aliases: Aliases) -> ast.expr:
    value, other = [*subjects_of(told), ast.Constant(None), ast.Constant(None)][:2]
    known, template = facts.value(value), _TESTS[told.predicate]
    # A Python number or a list may do as well as the array that was seen.
    if told.predicate is Predicate.RANK and not told.value:
        template = "jnp.ndim(value) == n"
    elif known.kind not in ("array", "numpy") or known.rank == 0:
        template = template.replace("array", "jnp.asarray(value)")
    if _may_be_none(told.subject, facts.scope):
        template = f"value is None or {template}"
    parts = {"array": value, "value": value, "other": other, "n": ast.Constant(told.value)}
    statement = expand(template, parts, aliases)[0]
    assert isinstance(statement, ast.Expr)
    return statement.value


def _may_be_none(subject: str, scope: Scope) -> bool:
    compared = (node for node in scope.nodes if isinstance(node, ast.Compare) and path_of(node.left) == subject)
    return is_constant(scope.defaults.get(subject), None) or any(is_constant(n.comparators[0], None) for n in compared)


def _chained(tests: Iterable[ast.expr]) -> Iterator[ast.expr]:
    """`a.ndim == b.ndim == 1`."""
    groups: dict[str, list[ast.Compare]] = {}
    others = []
    for test in tests:
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq) and "ndim" in text(test.left):
            groups.setdefault(text(test.comparators[0]), []).append(test)
        else:
            others.append(test)
    for first, *rest in groups.values():
        yield ast.Compare(first.left, [ast.Eq()] * (len(rest) + 1), [*(one.left for one in rest), *first.comparators])
    yield from others
