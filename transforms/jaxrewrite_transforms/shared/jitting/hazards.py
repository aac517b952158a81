"""What must hold before code goes under `jit`, where it runs once and gets copies of its arguments."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from jaxrewrite.api import (
    ARRAY_ATTRIBUTES,
    METADATA,
    Blocked,
    Facts,
    Named,
    Predicate,
    Printing,
    Seen,
    Storing,
    Value,
    ancestry,
    at_entry,
    calls_with_facts,
    effects,
    library,
    names,
    quoted,
    require_in_order,
    syntax,
)
from jaxrewrite_transforms.shared.iteration.worth_rewriting import is_over_own_parts
from jaxrewrite_transforms.shared.jitting import key_order, objects
from jaxrewrite_transforms.shared.jitting.closures import require_unchanged_meanwhile
from jaxrewrite_transforms.shared.jitting.constant_globals import require_constant_globals
from jaxrewrite_transforms.shared.jitting.host_numbers import require_same_numbers
from jaxrewrite_transforms.shared.jitting.region import Region
from jaxrewrite_transforms.shared.jitting.rounding import require_stable_steps
from jaxrewrite_transforms.shared.jitting.statics import static_inputs, traced_facts

SHORT_LOOP = 8
ARRAY_PARTS = METADATA | {"T", "mT", "at", "real", "imag"}


def check(region: Region, known_static: Sequence[str] = ()) -> list[str]:
    """The inputs that must be static. Raises `Blocked` at the first hazard."""
    with region.with_callees_rewritten():
        return _check(region, known_static)


def _check(region: Region, known_static: Sequence[str]) -> list[str]:
    ported = region.site.marked("ported")
    functions = [name for name in region.inputs if region.is_hot and objects.holds_code(region, name)]
    for name in functions:
        objects.require_lasting(region, name)
    tried: set[str] = set()
    called = _require_no_effects(region, tried)
    for name in called:
        objects.require_immutable(region, name)
    functions += called
    if region.lifetime:
        require_unchanged_meanwhile(region, region.lifetime)
    else:
        require_constant_globals(region, tried)
    if not (ported or region.lifetime):
        objects.require_constant_fields(region, set(functions))
    static = static_inputs(region, known_static, functions)
    traced = [name for name in region.inputs if name not in static]
    for name in traced:
        _require_tree_of_arrays(region, name)
    _require_traceable_uses(region, traced)
    if not ported:  # There the user has asked for JAX's arithmetic, and each array is converted on entry anyway.
        _require_arguments_unchanged(region)
        _require_short_loops(region)
        _require_integer_indices(region)
        require_stable_steps(region)
        require_same_numbers(region, traced)
    for node, facts in region.points:
        if isinstance(node, ast.Return) and node.value and facts.scope is region.scope:
            _require_array_result(region, node.value, facts, static)
    return static


def require_same_each_time(region: Region) -> None:
    """For code that is traced already, and will from now on be traced only once."""
    tried: set[str] = set()
    _require_no_effects(region, tried)
    require_constant_globals(region, tried)


def _require_no_effects(region: Region, tried: set[str]) -> list[str]:
    """Returns the inputs that are functions, which have to be static. Adds to `tried` what a trial has cleared."""
    functions, prints = [], []
    threaded = {store.node for slot in region.slots for store in slot.stores}
    for found in effects(region.block, region.facts):
        if isinstance(found, Storing) and found.target in threaded:
            continue
        if isinstance(found, Printing):
            prints.append(found)
            require_in_order(prints)
            continue
        if isinstance(found, Blocked):
            blocked = Blocked(
                [], f"under jit the body runs only once, and {found.reason}", "jit the part that only computes"
            )
            blocked.line = found.line
            raise blocked
        if region.is_hot and objects.is_known_code(region, found.subject):
            continue
        if region.lifetime and found.predicate is not Predicate.PURE:
            region.site.session.ledger.append(found)  # It is traced once for each run of the loop, as a scan is.
            continue
        if found.predicate is Predicate.PURE_AS_TRIED and not objects.is_held(region, found.subject):
            region.site.session.ledger.append(found)
            tried.add(found.subject)
            continue
        # A traced loop has to take the function to be pure as it is, so then jit adds little to the risk.
        traced_already = region.site.marked("recompiles") or region.site.marked("ported")
        if not (traced_already and found.subject in region.inputs and _is_lasting(region, found.subject)):
            raise Blocked(region.block, f"`{found.subject}` may have effects or state, which jit would freeze")
        region.site.rely_on(Predicate.STATELESS, found.subject)
        functions.append(found.subject)
    return functions


def _is_lasting(region: Region, name: str) -> bool:
    """Whether the callers at hand pass top-level functions, which are the same objects on each call."""
    scope = region.scope
    passed = [((scope.arguments(call) or {}).get(name), facts) for call, facts in calls_with_facts(scope)]
    plain = all(seen.kind in ("callable", "none") for seen in region.recorded(name))
    return plain and all(
        value is None or facts.qualified(value) or syntax.path_of(value) in scope.module.by_name
        for value, facts in passed
    )


def _require_arguments_unchanged(region: Region) -> None:
    shared = {name for name in region.inputs if not _is_immutable(region, name)}
    for node, facts in region.points:
        if isinstance(node, ast.AugAssign) and syntax.root_of(node.target) in shared:
            reason = (
                f"{quoted(node)} changes the caller's array if that is a NumPy array, and under jit it" " would not"
            )
            raise Blocked(node, reason, "write it as a plain assignment")
        if isinstance(node, ast.Assign) and facts.scope is region.scope:
            if syntax.root_of(node.value) in shared:
                shared.update(names.binds(node.targets))
            elif node in region.block:
                shared.difference_update(names.binds(node.targets))


def _is_immutable(region: Region, name: str) -> bool:
    if region.facts.value(syntax.load(name)).kind == "number":
        return True
    if name not in region.scope.parameters and name not in region.paths:
        return True
    seen, hint = region.recorded(name), region.annotation(name)
    declared = hint is not None and (region.facts.qualified(hint) or "").startswith("jax")
    return declared or (bool(seen) and all(one.kind in ("jax", "int", "float") for one in seen))


def _require_short_loops(region: Region) -> None:
    for loop, _ in long_loops(region):
        raise Blocked(loop, "jit would unroll this Python loop, however long it is", "rewrite it first")


def _walks_a_tree(region: Region, iterable: ast.expr, facts: Facts) -> bool:
    """A model's parameters come in a short list, which is meant to be unrolled."""
    written = region.source_of(iterable) if facts.scope.top is region.scope.top else iterable
    if region.is_hot and is_over_own_parts(written, facts.scope):
        return True
    paths = {path for node in names.walk(written) if (path := syntax.path_of(node))} if region.is_hot else ()
    walked = [seen for path in paths for seen in facts.scope.run.at(syntax.line_of(iterable), path)]
    walked = [seen for seen in walked if seen.kind not in ("object", "callable")]
    if walked and all(_is_few(seen) for seen in walked):
        return True
    for name in names.reads(iterable).intersection(region.inputs):
        if seen := region.recorded(name):
            if all(one.kind in ("list", "tuple") and one.shape[0] <= 4 * SHORT_LOOP for one in seen):
                return True
        elif Named.MODEL_PARAMETERS.fits(name):
            return True
    return False


def _is_few(seen: Seen) -> bool:
    count = seen.scalar if seen.kind == "int" else seen.shape[0] if seen.kind in ("list", "tuple", "dict") else None
    return isinstance(count, int) and count <= (SHORT_LOOP if seen.kind == "int" else 4 * SHORT_LOOP)


def long_loops(region: Region) -> Iterator[tuple[ast.AST, Facts]]:
    # A table that a rule has made is computed by Python, once for each trace.
    tables = {
        one for n, _ in region.points if isinstance(n, ast.ListComp) and syntax.is_generated(n) for one in n.generators
    }
    for node, facts in (point for point in region.points if point[0] not in tables):
        if isinstance(node, ast.While | ast.For | ast.comprehension) and not is_short_loop(node, facts):
            if isinstance(node, ast.While) or not _walks_a_tree(region, node.iter, facts):
                yield node.iter if isinstance(node, ast.comprehension) else node, facts


def is_short_loop(loop: ast.While | ast.For | ast.comprehension, facts: Facts) -> bool:
    steps = None if isinstance(loop, ast.While) else _steps(loop.iter, facts)
    return steps is not None and steps <= SHORT_LOOP


def _steps(iterable: ast.expr, facts: Facts) -> int | None:
    call = facts.call(iterable)
    if call and call.qualified in ("enumerate", "reversed", "zip") and call.args:
        return _steps(call.args[0], facts)
    if call and call.qualified == "range":
        if any(getattr(part, "attr", "") == "ndim" for part in names.walk(iterable)):
            return SHORT_LOOP
        bounds = [poly.constant if (poly := facts.poly(arg)) else None for arg in call.args]
        ends = [poly for poly in map(facts.poly, call.args) if poly is not None]
        if None in bounds and len(ends) == 2 and (ends[0] + ends[1]).constant == 1:
            return SHORT_LOOP  # `range(-r, r + 1)`: a window, which the loop rules leave unrolled on purpose.
        known = [bound for bound in bounds if bound is not None]
        return len(range(*known)) if known == bounds and known[2:] != [0] else None
    size = facts.value(iterable).size()
    return size.constant if size else None


def _require_tree_of_arrays(region: Region, name: str) -> None:
    is_tree = _is_declared_tree(region, region.facts.value(syntax.load(name)))
    if (recorded := region.recorded(name)) and all(seen.role == "tree" for seen in recorded):
        return
    for path, seen in region.recorded_parts(name):
        if seen.kind in ("str", "callable", "torch") or (seen.kind == "object" and not is_tree):
            raise Blocked(region.block, f"`{path}` is not an array, so jit cannot take `{name}` as an argument")
    default = region.scope.defaults.get(name)
    if (
        default is not None
        and not isinstance(default, ast.Constant)
        and at_entry(region.scope.module.scope).value(default).kind in ("callable", "object")
    ):
        raise Blocked(default, f"the default of `{name}` is not an array, so jit cannot take it")
    is_tree |= any(seen.kind == "tuple" for seen in region.recorded(name))
    for node, facts in region.points:
        if isinstance(node, ast.Attribute) and syntax.path_of(node.value) == name and not is_tree:
            value = facts.value(node.value)
            if not value.numeric and value.kind != "dict" and node.attr not in (*ARRAY_PARTS, *ARRAY_ATTRIBUTES):
                reason = f"`{name}` may be a plain object, which jit cannot take as an argument"
                raise Blocked(node, reason, "annotate it with a NamedTuple or another pytree class")


def _is_declared_tree(region: Region, value: Value) -> bool:
    bases = ancestry(region.scope.module, value.definition)
    return any(mark in base for base in bases for mark in library.PYTREE_BASES)


def _require_traceable_uses(region: Region, traced: Sequence[str]) -> None:
    """Uses that raise no error under `jit`, but mean something else there."""
    for node, facts in traced_facts(region, traced).visit(region.block):
        call = facts.call(node)
        if (
            call
            and call.qualified in ("isinstance", "type", "hasattr", "jax.numpy.isscalar")
            and call.args
            and facts.traced(call.args[0])
        ):
            raise Blocked(node, f"{quoted(node)} would see a tracer")
        if isinstance(node, ast.Subscript) and facts.traced(node.slice) and (path := syntax.path_of(node.value)):
            kinds = {seen.kind for seen in facts.scope.run.at(syntax.line_of(node), path)}
            if facts.value(node.value).kind == "unknown" and kinds & {"list", "tuple", "dict"}:
                raise Blocked(
                    node, f"`{path}` is no array, and so a traced value cannot index it", "make it a JAX array"
                )
        if call and call.qualified == "jax.lax.fori_loop":
            for bound in call.args[:2]:
                if facts.traced(bound) and not region.facts.traced(bound) and not region.site.marked("ported"):
                    reason = f"{quoted(bound)} would be traced, and such a loop has no reverse-mode gradient"
                    raise Blocked(bound, reason, "jit it yourself, with that argument static")
    key_order.require_unordered_inputs(region, traced)


def _require_integer_indices(region: Region) -> None:
    for node, facts in region.points:
        if not isinstance(node, ast.Subscript) or facts.value(node.value).kind in ("dict", "list", "tuple"):
            continue
        for part in syntax.index_parts(node.slice):
            value = facts.value(part)
            if syntax.is_generated(facts.scope.node):
                continue  # It is in the body of a lax loop, and so is traced with or without jit.
            if value.stage == 0 or value.rank == 0 or isinstance(part, ast.Slice):
                continue
            # What a few recorded calls passed does not show that no caller passes a mask.
            given = syntax.root_of(part) in facts.scope.parameters
            computed = isinstance(part, ast.BinOp) and not isinstance(part.op, ast.BitAnd | ast.BitOr | ast.BitXor)
            if computed or (value.dtype == "int" and not given) or syntax.is_generated(part):
                continue
            # Where the command itself is run again afterwards, a mask would show at once.
            if value.dtype == "bool" or not (region.is_hot or Named.INTEGERS.fits(syntax.root_of(part) or "")):
                reason = f"{quoted(part)} may be a boolean mask, and jit cannot index with one"
                raise Blocked(node, reason, "use jnp.where for a mask, or name it as indices")
            region.site.rely_on(Predicate.POSITIONS, part)


def _require_array_result(region: Region, result: ast.expr, facts: Facts, static: Sequence[str]) -> None:
    value = facts.value(result)
    if isinstance(result, ast.Tuple | ast.List):
        parts = result.elts
    elif isinstance(result, ast.Dict):
        parts = result.values
    elif isinstance(result, ast.Call) and value.kind == "object" and _is_declared_tree(region, value):
        parts = [*result.args, *(item.value for item in result.keywords)]
    else:
        parts = []
        if syntax.path_of(result) in static or not _holds_only_arrays(region, value):
            raise Blocked(result, f"{quoted(result)} is not a JAX array, and jit returns nothing else")
    for part in parts:
        _require_array_result(region, part, facts, static)
    if value.kind == "dict":
        key_order.require_unordered_result(region, result)


def _holds_only_arrays(region: Region, value: Value) -> bool:
    if value.items is not None:
        return all(_holds_only_arrays(region, item) for item in value.items)
    if value.kind == "object":
        return _is_declared_tree(region, value)
    if value.kind == "number":
        return region.site.marked("ported")
    return value.kind == "none" or (value.kind in ("array", "unknown", "list", "tuple", "dict") and value.stage > 0)
