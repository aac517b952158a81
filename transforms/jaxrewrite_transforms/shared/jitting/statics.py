"""Which arguments `jit` must treat as static, and whether they can be.

Only what the original already needs at trace time is made static, since a caller may trace the rest.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from jaxrewrite.api import (
    Assumption,
    Blocked,
    Facts,
    Predicate,
    Scope,
    Site,
    Stage,
    Steers,
    Value,
    callee_of,
    calls_with_facts,
    flags_in,
    is_traced,
    names,
    obstacles,
    pack,
    places_of,
    steering,
    syntax,
    value_paths,
)
from jaxrewrite_transforms.shared.jitting.region import Region

HASHABLE = frozenset({"bool", "int", "float", "str", "none", "tuple", "callable"})
PASS_A_PYTHON_VALUE = "if it is always a Python number, annotate it as one"


def static_inputs(region: Region, known: Collection[str] = (), code: Collection[str] = ()) -> list[str]:
    """Raises `Blocked` if the region cannot be traced, whichever inputs are static. Those in `code` hold functions."""
    arrays = [name for name in region.inputs if name not in (*known, *code) and _is_array(region, name)]
    if obstacle := _first_obstacle(region, arrays):
        raise obstacle
    steers = set(_steering(region))
    known = [*known, *_loop_bounds(region)]
    static = []
    for name in region.inputs:
        if name in arrays:
            continue
        if name in code:
            static.append(name)
            continue
        obstacle = _first_obstacle(region, [*arrays, name])
        if obstacle or name in known or _is_label(region, name):
            _require_hashable(region, name, name in steers or name in known, obstacle)
            static.append(name)
    for found in obstacles(region.block, traced_facts(region, set(region.inputs).difference(static))):
        if not isinstance(found, Assumption):
            raise found if isinstance(found, Blocked) else found.obstacle
    return static


def traced_facts(region: Region, traced: Collection[str]) -> Facts:
    """What holds at the start of the region if just these inputs are traced."""

    def staged(path: str, value: Value) -> Value:
        root = path.partition(".")[0].partition("[")[0]
        if root in traced or path in traced:
            return value.as_traced()
        return replace(value, stage=Stage.STATIC) if root in region.inputs else value

    return replace(region.facts, bound={path: staged(path, v) for path, v in region.facts.bound.items()})


def _first_obstacle(region: Region, traced: Collection[str]) -> Blocked | None:
    for found in obstacles(region.block, traced_facts(region, traced)):
        if not isinstance(found, Assumption):
            return found if isinstance(found, Blocked) else found.obstacle
    return None


def _loop_bounds(region: Region) -> Iterator[str]:
    """What a `range` needed before it became a `fori_loop`. Traced, it would cost the loop its gradient."""
    for node, facts in region.points:
        if (
            isinstance(node, ast.Call)
            and syntax.is_generated(node)
            and facts.qualified(node.func) == "jax.lax.fori_loop"
        ):
            bounds = [bound for bound in node.args[:2] if not facts.traced(bound)]
            yield from (path for bound in bounds for path in value_paths(bound, facts))


def _is_array(region: Region, name: str) -> bool:
    value = region.facts.value(syntax.load(name))
    is_scalar = bool(seen := region.recorded(name)) and all(one.kind in HASHABLE - {"tuple"} for one in seen)
    return value.kind in ("array", "numpy") or (value.traced and not is_scalar)


def _is_label(region: Region, name: str) -> bool:
    """Whether it is something that cannot be traced, or is told apart in a way that a tracer would fail."""
    if region.facts.value(syntax.load(name)).kind == "str" or any(seen.kind == "str" for seen in region.recorded(name)):
        return True
    default = region.scope.defaults.get(name)
    if default is not None and (region.facts.qualified(default) or "").rpartition(".")[2].startswith(
        ("float", "int", "uint", "bfloat", "bool", "complex")
    ):
        return True
    return name in _labels(region)


def _labels(region: Region) -> Iterator[str]:
    for node, facts in region.points:
        found: list[ast.expr] = []
        match node:
            case ast.Compare(left, [ast.Is() | ast.IsNot()], [right]):
                found = [] if syntax.is_constant(right, None) else [left]
            case ast.Compare(left, _, [right]) if _holds_text(right) or _holds_text(left):
                found = [left, right] if not _is_membership(node) else [left]
            case ast.Subscript(base, index) if facts.value(base).kind == "dict":
                found = [index]
            case ast.Call(_, _, keywords) if facts.qualified(node.func):
                words = ("dtype", "mode", "method", "padding", "precision", "indexing", "side", "order")
                found = [item.value for item in keywords if item.arg in words]
        yield from (name for part in found if isinstance(part, ast.Name) for name in _origin(region, part, facts))


def _is_membership(node: ast.Compare) -> bool:
    return isinstance(node.ops[0], ast.In | ast.NotIn)


def _holds_text(node: ast.expr) -> bool:
    return any(isinstance(getattr(part, "value", 0), str) for part in getattr(node, "elts", [node]))


def _origin(region: Region, node: ast.Name, facts: Facts) -> list[str]:
    """The input that a name stands for, in the region itself or in a callee that it was passed to."""
    if facts.scope.top is region.scope.top:
        return [node.id] if node.id in region.inputs else []
    passed = [
        (facts.scope.arguments(call) or {}).get(node.id)
        for call, here in region.points
        if isinstance(call, ast.Call) and callee_of(call.func, here) is facts.scope
    ]
    return [name.id for name in passed if isinstance(name, ast.Name) and name.id in region.inputs]


def _steering(region: Region) -> Iterator[str]:
    """The inputs that are used as a size, a bound, an axis or a flag, which are plainly Python values."""
    needed: set[tuple[ast.AST, str]] = set()
    for node, facts in reversed(region.points):
        found = steering(node, facts, Steers.SIZE | Steers.SLICE) + _named_flags(node, facts)
        if (call := facts.call(node)) and call.name == "arange" and len(call.args) > 2:
            continue  # With a step, its bounds are often floats.
        if isinstance(node, ast.Assign) and any((facts.scope.top.node, n) in needed for n in names.binds(node.targets)):
            found = [node.value]
        for path in (path for part in found for path in value_paths(part, facts)):
            needed.add((facts.scope.top.node, path))
            yield from _origin(region, syntax.load(path), facts)


def _named_flags(node: ast.AST, facts: Facts) -> list[ast.expr]:
    return [flag for flag in steering(node, facts, Steers.FLAG) if isinstance(flag, ast.Name)]


def _require_hashable(region: Region, name: str, steers: bool, obstacle: Blocked | None) -> None:
    seen, value = region.recorded(name), region.facts.value(syntax.load(name))
    default = region.scope.defaults.get(name)
    where = region.block[0]
    if value.kind == "number" and (value.sure_dtype == "bool" or (value.poly and value.poly.constant is not None)):
        return  # However often it is set, it compiles at most twice.
    if name in region.varying:
        raise obstacle or Blocked(where, f"`{name}` would have to be static, and it changes at each step")
    if value.kind in ("list", "dict") or isinstance(default, ast.List | ast.Dict):
        raise obstacle or Blocked(where, f"`{name}` would have to be static, and cannot be hashed")
    if odd := next((one.kind for one in seen if one.kind not in HASHABLE), None):
        if obstacle:
            raise obstacle
        if not all(one.made_by.startswith(("numpy.", "jax.")) for one in seen if one.kind == odd):  # Such as a dtype.
            raise Blocked(where, f"`{name}` would have to be static, and a recorded call passes a {odd} value")
    declared = value.kind in ("number", "str") or (default is not None and not syntax.is_constant(default, None))
    if obstacle and not (seen or declared or steers):
        obstacle.advice = f"`{name}` could be static: {PASS_A_PYTHON_VALUE}"
        raise obstacle
    if len({one.scalar for one in seen if one.kind == "float"}) > 1:
        reason = f"`{name}` would have to be static, and each new float would compile the function again"
        raise Blocked(where, reason, "use it only in jax.numpy arithmetic, so that it can be traced")
    is_choice = bool(seen) and all(one.kind in ("str", "bool", "none") for one in seen) and _is_compared(region, name)
    if not is_choice and (changing := next(_changing_sources(region, name), None)):
        reason = (
            f"`{name}` would have to be static, and `{changing}` changes from call to call: each would compile anew"
        )
        raise Blocked(where, reason, "keep that test or size in Python, and jit the rest")
    if value.kind not in ("str", "callable"):
        region.site.rely_on(Predicate.STATIC_ARGUMENT, name)


def _is_compared(region: Region, name: str) -> bool:
    """With words that are written out, or as a flag. It then picks one of a few cases, even in a loop."""
    flags = (flag for node, _ in region.points if hasattr(node, "test") for flag in flags_in(node.test))
    return name in _labels(region) or name in map(syntax.path_of, flags)


def _changing_sources(region: Region, name: str) -> Iterator[str]:
    """The parameters that it is computed from, and that a recording or a caller's loop shows to keep changing."""
    scope, sources = region.scope, {name}
    statements = [node for node in scope.own_nodes if isinstance(node, ast.stmt)]
    for target, value in reversed([pair for statement in statements for pair in syntax.definitions_in(statement)]):
        sources.update(value_paths(value, region.facts) if target in sources else ())
    for source in (one for one in scope.parameters if one in sources):
        values = [seen.scalar for path, seen in scope.run.passed(source) if path == source]
        if scope.run.eager_calls > len(values) == len(set(values)) >= 3:
            yield source
        is_steady = len(values) > 1 and len(set(values)) == 1
        for call, facts in calls_with_facts(scope):
            argument = (scope.arguments(call) or {}).get(source)
            varying = (_following_the_steps if is_steady else varying_around)(call, facts.scope)
            if argument and not varying.isdisjoint(value_paths(argument, facts)):
                yield source


def _following_the_steps(call: ast.Call, caller: Scope) -> set[str]:
    """As `varying_around`, without what each step only works out again from what the loops leave alone."""
    found, loops = varying_around(call, caller), list(places_of(caller).above(call))
    outermost = [loop for loop in loops if isinstance(loop, ast.For | ast.While)][-1:]
    for statement in (statement for loop in outermost for statement in loop.body):
        others = [other for other in names.walk(outermost) if isinstance(other, ast.Name)]
        name, value = syntax.assigned(statement) or ("", None)
        is_set_once = sum(other.id == name and isinstance(other.ctx, ast.Store) for other in others) == 1
        if value and is_set_once and found.isdisjoint(names.reads(value)):
            found.discard(name)
    return found


def is_called_in_a_loop(scope: Scope) -> bool:
    """Outside jit, by the text. A recording knows better."""
    eager = ((call, facts) for call, facts in calls_with_facts(scope) if not is_traced(facts.scope))
    return not scope.run and any(varying_around(call, facts.scope) for call, facts in eager)


def varying_around(call: ast.Call, caller: Scope) -> set[str]:
    """What the loops around a call change, but for one that walks a few values that are written out."""
    found: set[str] = set()
    for loop in places_of(caller).above(call):
        if isinstance(loop, names.Comprehension):
            found.update(names.binds([generator.target for generator in loop.generators]))
        elif isinstance(loop, ast.For | ast.While) and not isinstance(getattr(loop, "iter", 0), ast.Tuple | ast.List):
            found.update(names.binds(loop))
    return found


def jit_decorator(site: Site, static: Sequence[str], donated: Sequence[str] = ()) -> ast.expr:
    options = {"static_argnames": static, "donate_argnames": donated}
    given = [ast.keyword(option, pack([*map(ast.Constant, words)])) for option, words in options.items() if words]
    return ast.Call(site.expr("partial"), [site.expr("jax.jit")], given) if given else site.expr("jax.jit")
