"""The variables that pass from step to step, and whether `scan` can take them as they start."""

from __future__ import annotations

import ast

from jaxrewrite.api import (
    Block,
    Blocked,
    Facts,
    Predicate,
    Site,
    Value,
    ancestry,
    is_under_jit,
    library,
    names,
    passed_to,
    run,
    syntax,
    values,
)
from jaxrewrite_transforms.shared.iteration import dicts

_FILL = "fill an array of fixed size"


def carried(body: Block, live: frozenset[str]) -> list[str]:
    """Those that a step reads before it sets them, and those that outlive the loop and that a step may leave alone."""
    needed = names.live_before(body, live)
    return [name for name in names.binds(body) if name in needed]


def changes_type(site: Site, name: str, first: Value, later: Value) -> bool:
    """Whether the first step may give a carry another structure, shape or dtype. Raises if no loop could carry it."""
    _require_pytree(site, name, first, later)
    if _was_seen_to_settle(site, name):
        return True
    if first.kind == "none" or (first.kind == "unknown" and syntax.is_constant(site.scope.defaults.get(name), None)):
        return True
    if first.dtype == later.dtype == "bool" and first.kind == "number" and not later.rank:
        return False
    if (first.rank == 0 and later.rank is None and _stayed_a_scalar(site, name, first)) or _stayed_a_key(
        site, name, later
    ):
        site.rely_on(Predicate.STABLE_CARRY, name)
        return site.prefers("general")
    # A weak value may still be the scalar that it started as, on an outer loop's first step or past a branch.
    if (first.rank == 0 or first.weak) and later.rank != 0:
        return True
    if first.rank is not None and later.rank is not None and first.rank != later.rank:
        return True
    promotes = first.kind == "number" and first.dtype != "bool"
    if first.dtype in ("bool", "int") and later.dtype != first.dtype and not promotes:
        return True
    if first.kind != "number" and first.sure_dtype is None and later.dtype != "int" and _is_given_integers(site, name):
        return True
    if first.items is not None and any(item.rank == 0 or item.kind == "none" for item in first.items):
        return True
    if not (first.rank == 0 and (promotes or first.dtype == later.dtype)) and not (
        first.like and first.like == later.like and first.dtype == "float"
    ):
        site.rely_on(Predicate.STABLE_CARRY, name)
        return site.prefers("general")
    return False


def _is_given_integers(site: Site, name: str) -> bool:
    """Whether some call in the project passes an array of integers that the carry starts from."""
    scope, sources = site.scope.top.original, {name}
    for statement in reversed([node for node in scope.nodes if isinstance(node, ast.Assign)]):
        if syntax.line_of(statement) < syntax.line_of(site.statement) and sources.intersection(names.binds(statement)):
            sources |= names.reads(statement)
    passed = (given[one] for _, given in passed_to(scope) for one in sources if one in given)
    return any(value.kind != "number" and value.dtype in ("int", "bool") for value in passed)


def _stayed_a_key(site: Site, name: str, later: Value) -> bool:
    """A run shows what `PRNGKey` makes as two integers, which the text would expect a step to promote."""
    types = {(seen.dtype, seen.shape) for one in _steps(site, name) for step in one for _, seen in step}
    return types == {("uint32", (2,))} and later.dtype in ("key", None)


def _stayed_a_scalar(site: Site, name: str, first: Value) -> bool:
    steps = [step for one in _steps(site, name) for step in one]
    is_promoted = first.kind == "number" and first.dtype != "bool"
    return is_promoted and bool(steps) and all(len(step) == 1 and not step[0][1].shape for step in steps)


def _was_seen_to_settle(site: Site, name: str) -> bool:
    """Whether the first step gave an array another shape or dtype. Raises if a later step resized it."""
    stores = [s for s in names.walk_scope(site.statement) if isinstance(s, ast.Assign) and name in names.binds(s)]
    if not set(stores) <= set(site.scope.top.original.nodes):
        return False  # A rule has changed what it holds.
    # A skipped step can put off the broadcast that gives it its shape.
    full = ([step for step in one[1:] if all(seen.shape for _, seen in step)] for one in _steps(site, name))
    _require_steady([one for one in full if one], site.statement, "shape")
    pairs = (pair for first, second, *_ in _steps(site, name) for pair in zip(first, second, strict=False))
    return any(old.kind == "jax" and (old.dtype, old.shape) != (new.dtype, new.shape) for (_, old), (_, new) in pairs)


def _steps(site: Site, name: str) -> list[list[run.Parts]]:
    return site.scope.run.steps(syntax.line_of(site.statement), name)


def _require_seen_steady(site: Site, name: str, at: ast.stmt, what: str) -> None:
    """For a carry that the text gives reason to doubt. If a later run makes it grow, `scan` raises."""
    if not (runs := _steps(site, name)):
        raise Blocked(at, f"the {what} of `{name}` may change from step to step", f"{_FILL}, or pass --run")
    _require_steady(runs, at, what)


def _require_steady(runs: list[list[run.Parts]], at: ast.stmt, what: str) -> None:
    for first, *later in runs:
        for (path, old), (_, new) in (pair for step in later for pair in zip(first, step, strict=False)):
            if old.shape != new.shape:
                sizes = " to ".join(str(one.shape[0] if len(one.shape) == 1 else one.shape) for one in (old, new))
                raise Blocked(at, f"the {what} of `{path}` changes from step to step: {sizes} in the run", _FILL)


def _require_pytree(site: Site, name: str, first: Value, later: Value) -> None:
    for value in (first, later):
        if value.kind in ("str", "callable", "range"):
            raise Blocked(
                site.statement, f"`{name}` is a {value.kind} that changes from step to step, and only arrays can"
            )
        if value.kind == "object" and isinstance(value.definition, ast.ClassDef):
            bases = " ".join(ancestry(site.scope.module, value.definition))
            if not any(word in bases for word in library.PYTREE_BASES) and "register_" not in " ".join(
                site.scope.module.scope.words
            ):
                advice = "make it a NamedTuple, or register it with jax.tree_util"
                raise Blocked(site.statement, f"`{name}` is a `{value.definition.name}`, which is not a pytree", advice)
    sizes = first.size(), later.size()
    if sizes[0] and sizes[1] and (sizes[0] - sizes[1]).constant:
        raise Blocked(site.statement, f"the length of `{name}` changes from step to step", _FILL)
    if first.kind == later.kind == "list" and later.items is None:
        if _steps(site, name) or not is_under_jit(site.scope) or _is_lengthened(name, site.statement):
            _require_seen_steady(site, name, site.statement, "length")
    if first.kind == "dict" and first.definition != values.ORDERED:
        if walked := dicts.walk_of(name, site):
            raise Blocked(walked, f"JAX would sort the keys of `{name}`, and this depends on their order")


def _is_lengthened(name: str, loop: ast.stmt) -> bool:
    """In sight. If only a callee may do that, `scan` raises."""
    stores = [one for one in names.walk_scope(loop) if isinstance(one, ast.Assign) and name in names.binds(one)]
    return not stores or not all(isinstance(one.value, ast.Call) for one in stores)


def require_fixed_shapes(site: Site, body: Block, carries: list[str], facts: Facts) -> None:
    """Refuse the usual ways in which an array gets longer or shorter at each step."""
    for statement in body:
        pair = syntax.assigned(statement)
        if not pair or pair[0] not in carries:
            continue
        name, value = pair
        call = facts.call(value)
        parts = [part for arg in call.args for part in getattr(arg, "elts", [arg])] if call else []
        grows = (
            call
            and call.name in ("concatenate", "append", "vstack", "hstack", "kron", "convolve", "pad", "diff")
            and name in map(syntax.path_of, parts)
        )
        cuts = (
            [part for part in syntax.index_parts(value.slice) if isinstance(part, ast.Slice)]
            if isinstance(value, ast.Subscript) and syntax.path_of(value.value) == name
            else []
        )
        shrinks = any(cut.lower or cut.upper or syntax.integer(cut.step) not in (None, -1) for cut in cuts)
        if (grows or shrinks) and sum(name in names.binds(other) for other in body) == 1:
            _require_seen_steady(site, name, statement, "shape")
