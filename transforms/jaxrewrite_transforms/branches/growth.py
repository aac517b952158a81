"""A branch cannot be traced if it decides how long an array is."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import chain

from jaxrewrite.api import Blocked, Facts, Site, fresh_containers, names, syntax
from jaxrewrite_transforms.shared.iteration import lists


def require_fixed_lengths(statement: ast.If, site: Site) -> None:
    own = fresh_containers([statement], site.facts)
    appends = ((node, found[0]) for node in names.walk_scope(statement) if (found := syntax.appended(node)))
    for node, name in chain((one for one in appends if one[1] not in own), _unequal_growth(statement, site)):
        advice = "fill an array of fixed size, and keep a mask or a count beside it"
        raise Blocked(node, f"the length of `{name}` depends on the data", advice)


def _unequal_growth(statement: ast.If, site: Site) -> Iterator[tuple[ast.AST, str]]:
    """An array that one arm only lengthens, and that both hand on, never has one shape."""
    facts, outputs = site.facts, site.live
    arms = [
        [one for one in names.walk_scope(arm) if isinstance(one, ast.stmt) and not syntax.blocks_of(one)]
        for arm in (statement.body, statement.orelse)
    ]
    growing = [{one: found[0] for one in arm if (found := lists.grown(one, facts))} for arm in arms]
    rebound = names.binds([one for arm, grows in zip(arms, growing, strict=True) for one in arm if one not in grows])
    handed = [{pair for one in arm for pair in _copies(one, facts) if pair[0] in outputs} for arm in arms]
    shared = {*outputs, *(source for _, source in handed[0] & handed[1])}.difference(rebound)
    for own, other in (growing, growing[::-1]):
        yield from ((growth, name) for growth, name in own.items() if name in shared and name not in other.values())


def _copies(statement: ast.stmt, facts: Facts) -> Iterator[tuple[str, str]]:
    for name, value in syntax.definitions_in(statement):
        call = facts.call(value)
        if source := syntax.path_of(call.args[0] if call and call.name in lists.CONVERSIONS and call.args else value):
            yield name, source
