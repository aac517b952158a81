"""What code does besides computing values. A traced body runs once, so it may do nothing else."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator, Sequence

from jaxrewrite.analysis.inference.callees import callee_of, values_given
from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.obstacles import Blocked, LayerUse, Printing, Storing, quoted
from jaxrewrite.analysis.ownership import fresh_containers, holds_a_result
from jaxrewrite.analysis.signs_of_jax import uses_jax, uses_torch
from jaxrewrite.analysis.summaries import at_entry
from jaxrewrite.analysis.unclear_effects import MOVE_IT, Doubt
from jaxrewrite.assumptions import Assumption, Predicate
from jaxrewrite.language.library import (
    HOST_RANDOM,
    LAYER_LIBRARIES,
    LINEN,
    MORE_METHODS,
    MUTATORS,
    OPS,
    LibraryCall,
    has_pure_methods,
    is_array_function,
    is_pure,
    is_stateless_layer,
    makes_an_iterator,
    transform_named,
    writes_to_an_argument,
)
from jaxrewrite.language.names import Function, binds, children, reads, walk
from jaxrewrite.language.naming import Named, last_word
from jaxrewrite.language.parsing import NEWER
from jaxrewrite.language.syntax import Update, is_constant, is_generated, keyword, path_of, root_of, text
from jaxrewrite.project.classes import classes_of, is_layer, layer_base, members_named, method_of
from jaxrewrite.project.graph import members_of, origins_of
from jaxrewrite.project.makers import may_be_iterator
from jaxrewrite.project.origins import function_in
from jaxrewrite.project.program import Scope
from jaxrewrite.project.roots import is_traced, is_under_jit

_READING_METHODS: tuple[str, ...] = ("_replace", "get", "items", "keys", "values", "copy", "bit_length", "conjugate")
_READING_METHODS += ("lower", "upper", "startswith", "endswith", "strip")
_CONSUMERS = ("all", "any", "dict", "enumerate", "filter", "list", "map", "max", "min", "sorted", "sum", "tuple", "zip")
_APPLYING = ("apply_along_axis", "apply_over_axes", "fromfunction", "vectorize")
_TENSOR_METHODS = ("size", "dim", "int", "long", "double", "bool", "to", "detach", "permute", "contiguous", "expand")
_QUEUES = ("queue.", "multiprocessing.", "asyncio.", "requests.", "redis.", "shelve.")
_TABULATED = (*sys.stdlib_module_names, "numpy", "scipy", "torch", "pandas")
"""The table of pure functions has spoken for these. A trial can miss what they read, such as the environment."""
Found = Blocked | Assumption | Doubt


def effects(
    block: Sequence[ast.stmt], facts: Facts, own: frozenset[str] = frozenset()
) -> Iterator[Blocked | Assumption]:
    """Each effect of the block, and each assumption that it has no others.

    The caller accounts for changes to the containers named in `own`.
    """
    doubts = []
    for found in _effects(block, facts, own | fresh_containers(block, facts), ()):
        if isinstance(found, Doubt):
            doubts.append(found)
        else:
            yield found
    # Last, since most callers stop at the first effect, and a trial takes time.
    yield from (doubt.settled(is_under_jit=is_under_jit(facts.scope)) for doubt in doubts)


def _effects(block: Sequence[ast.stmt], facts: Facts, own: frozenset[str], stack: tuple[Scope, ...]) -> Iterator[Found]:
    made, called, judged = frozenset(binds(block)), set[ast.AST](), set[ast.AST]()
    for node, here in facts.visit(block):
        called.update([node.func] if isinstance(node, ast.Call) else ())
        for source in _walked_by(node, here):
            if path_of(source) not in made and _may_be_used_up(source, here):
                reason = f"{quoted(source)} is an iterator, and a traced body would take from it only once"
                yield Blocked(source, reason, "take the items beforehand, and index them")
        match node:
            case _ if node in judged:
                pass
            case ast.Call(ast.Call(wrapper, [ast.Name(name) as function]) as jit) if (
                here.qualified(wrapper) == "jax.jit" and name not in made and is_under_jit(here.scope)
            ):
                yield from filter(_outlasts_a_jit, _of_targets(node, function, here, stack))
                judged.update([jit, function])
            case ast.Global() | ast.Nonlocal():
                yield Blocked(node, f"{quoted(node)} changes a variable of another scope", "return the new value")
            case ast.Yield() | ast.YieldFrom() | ast.Await():
                yield Blocked(node, "it has a `yield` or an `await`, which traced code cannot pause at")
            case ast.Match() | ast.NamedExpr() if stack:
                pass  # What they bind stays in the callee.
            case ast.Delete(targets) if all(isinstance(target, ast.Name) for target in targets) and stack:
                pass
            case ast.With(items) if "named_scope" in text(items[0]) or here.evaluates_at_once(node):
                pass
            case ast.With(items) if all(_only_sets_precision(item.context_expr, here) for item in items):
                pass
            case ast.Try() | ast.With() | ast.Delete() | ast.ClassDef() | ast.Match() | ast.NamedExpr():
                once = Blocked(node, f"{quoted(node)} would run once, at trace time", MOVE_IT)
                can_be_tried = isinstance(node, ast.With) or (isinstance(node, ast.Try) and bool(stack))
                yield Doubt(node, here, once) if can_be_tried and isinstance(node, ast.With | ast.Try) else once
            case ast.Subscript(base, ctx=ast.Store()) if root_of(node) not in own and _is_jax_array(base, here):
                yield Blocked(node, f"it assigns to {quoted(node)}, and a JAX array cannot be changed", "use `.at[]`")
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()) if root_of(node) not in own:
                yield Storing(
                    node, f"it stores to {quoted(node)}, a side effect that traced code would have only once", node
                )
            case ast.AugAssign(ast.Name(name)) if name not in own and here.value(node.target).kind in ("list", "numpy"):
                yield Blocked(node, f"it changes `{name}` in place", f"write `{name} = {name} + ...` if a copy will do")
            case ast.Expr(ast.Call(ast.Name("setattr"), [ast.Name(name), *_]) as call) if name in own:
                judged.add(call)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method)) as call) if (
                stack and method in MUTATORS and name not in own and holds_a_result(name, here.scope)
            ):
                yield Doubt(call, here, Blocked(node, f"{quoted(call.func)} is called for its effect", MOVE_IT))
                judged.add(call)
            case ast.Expr(ast.Call() as call) if root_of(call.func) not in own and not _is_check(call, here):
                yield from _of_call(call, here, own, stack)
                yield Blocked(node, f"{quoted(call.func)} is called for its effect", MOVE_IT)
            case ast.Call():
                yield from _of_call(node, here, own, stack)
            case ast.Attribute(base, name, ast.Load()) if not here.qualified(node):
                yield from _of_hidden_call(node, base, name, here, stack)
            case ast.Subscript(base, ctx=ast.Load()) if here.value(base).kind in ("unknown", "object"):
                yield from _of_hidden_call(node, base, "__getitem__", here, stack)
            case ast.FunctionDef():
                yield from _of_function(here.scope.nested(node), None, here, stack)
            case ast.Name(ctx=ast.Load()) if isinstance(function := here.value(node).definition, Scope):
                if node in called and callee_of(node, here):
                    continue  # It was judged with what that call gives it.
                yield from _of_function(function, ast.Call(node, [], []), here, stack)


def _is_jax_array(node: ast.expr, facts: Facts) -> bool:
    value = facts.value(node)
    return value.kind == "array" and value.surely_traced and not (value.host or uses_torch(facts.scope))


def _only_sets_precision(context: ast.expr, facts: Facts) -> bool:
    return isinstance(context, ast.Call) and facts.qualified(context.func) == "jax.default_matmul_precision"


def _walked_by(node: ast.AST, facts: Facts) -> list[ast.expr]:
    match node:
        case ast.For(_, source) | ast.comprehension(_, source) | ast.Starred(source, ast.Load()):
            return [source]
        case ast.Assign([ast.Tuple() | ast.List()], source) | ast.Compare(_, [ast.In() | ast.NotIn()], [source]):
            return [source]
        case ast.Call(function, args) if name := facts.qualified(function):
            consumes = name in _CONSUMERS or name.startswith("itertools.") or name in ("math.prod", "functools.reduce")
            return args if consumes else []
    return []


def _may_be_used_up(source: ast.expr, facts: Facts) -> bool:
    if not path_of(source) or is_generated(source) or facts.value(source).numeric:
        return False
    return may_be_iterator(source, facts.scope)


def _is_check(call: ast.Call, facts: Facts) -> bool:
    """A call made only to validate shapes, or one that is judged as a call: of the project's own, or JAX's print."""
    name = facts.qualified(call.func) or ""
    is_known = re.match(r"chex\.assert_(shape|rank|type|equal_shape)|jax\.debug\.print$", name)
    found = () if is_known else origins_of(call.func, facts.scope)
    return bool(is_known or callee_of(call.func, facts) or (found and all(map(function_in, found))))


def _of_hidden_call(
    node: ast.expr, base: ast.expr, name: str, facts: Facts, stack: tuple[Scope, ...]
) -> Iterator[Found]:
    """Reading a property, or an item of an object, runs a method."""
    scope, is_item = facts.scope, isinstance(node, ast.Subscript)
    named = members_named(scope.module, name)
    if not any(is_item or member.is_property for member in named):
        return
    if is_item and not origins_of(base, scope):
        return  # Nearly all that is indexed is an array.
    for member in members_of(base, name, scope):
        if any(word.endswith("cached_property") for word in member.decorators) and uses_jax(member):
            yield Blocked(node, f"{quoted(node)} would keep a tracer as its cached value", "read it once beforehand")
        elif is_item or member.is_property:
            yield from _of_function(member, ast.Call(node, [], []), facts, stack)


def _of_call(node: ast.Call, facts: Facts, own: frozenset[str], stack: tuple[Scope, ...]) -> Iterator[Found]:
    function, scope = node.func, facts.scope
    if Update.of(node) or isinstance(function, ast.Lambda):
        return
    if isinstance(function, ast.Call):
        yield from _of_targets(node, function, facts, stack)
        return
    if callee := callee_of(function, facts):
        yield from _of_function(callee, node, facts, stack)
        if root_of(function) in scope.top.parameters and root_of(function) != scope.top.receiver:
            yield Assumption.that(Predicate.PURE_AS_PASSED, text(function), function=scope.name)
        return
    module, made = scope.module, facts.value(function).definition
    if isinstance(made, ast.ClassDef) and facts.value(function).kind == "callable":
        if is_layer(module, made):
            yield LayerUse(node, layer_base(module, made), builds=True)
        elif initialiser := method_of(module, made, "__init__"):
            yield from _of_function(initialiser, node, facts, stack)
    elif call := facts.call(node):
        yield from _of_library(call, facts)
        for handed in _functions_given(call, facts):
            yield from _of_targets(node, handed, facts, stack)
    elif isinstance(function, ast.Attribute) and function.attr in MUTATORS and _is_container(function, facts):
        if root_of(function) not in own:
            yield Blocked(
                node,
                f"{quoted(function)} changes its object, a side effect that traced code would have only once",
                MOVE_IT,
            )
    elif not _only_reads(function, facts):
        yield from _of_targets(node, function, facts, stack)
        yield from filter(None, [_of_unknown(node, facts)])


def _functions_given(call: LibraryCall, facts: Facts) -> list[ast.expr]:
    """The names among its arguments that it may call."""
    takes_one = call.qualified in ("map", "filter", "functools.reduce", "itertools.starmap") or call.name in _APPLYING
    count = 3 if call.name in ("cond", "switch", "fori_loop", "while_loop") else 1
    given = call.args[:count] if takes_one or transform_named(call.qualified) else ()
    keys = [item.value for item in call.node.keywords if item.arg == "key" and call.library == "builtin"]
    return [one for one in (*given, *keys) if path_of(one) and not facts.value(one).numeric]


def _only_reads(method: ast.expr, facts: Facts) -> bool:
    """Whether it is a method of an array or of a plain container that changes nothing."""
    if not isinstance(method, ast.Attribute):
        return False
    owner = facts.value(method.value)
    if method.attr not in _READING_METHODS:
        # A JAX array cannot change. A tensor can, and can draw.
        return owner.kind == "array" and owner.surely_traced and not uses_torch(facts.scope)
    origins = () if owner.kind not in ("unknown", "object") else origins_of(method.value, facts.scope)
    is_taken = method.attr == "get" and any(one.dotted.startswith(_QUEUES) for one in origins)
    classes = [one.what for one in origins if isinstance(one.what, ast.ClassDef)]
    return not is_taken and not any(classes_of(facts.scope.project).member(cls, method.attr) for cls in classes)


def _of_targets(node: ast.Call, function: ast.expr, facts: Facts, stack: tuple[Scope, ...]) -> Iterator[Found]:
    """The effects of all that the project shows a called expression to be: overrides, and what callers pass."""
    scope = facts.scope
    found = origins_of(function, scope)
    call = (
        ast.copy_location(ast.Call(function, [], []), node) if hasattr(node, "lineno") else ast.Call(function, [], [])
    )
    # Most classes that have `replace` get it from a library, as a way to make a changed copy.
    if not found and isinstance(function, ast.Attribute) and not (function.attr == "replace" and node.keywords):
        for member in members_of(function.value, function.attr, scope):
            yield from (e for e in _of_function(member, call, facts, stack) if not isinstance(e, Assumption))
    for origin in found:
        if callee := function_in(origin):
            is_linen = any(wrapper.name == "apply" for wrapper in origin.wrappers)
            yield from () if is_linen else _of_function(callee, call, facts, stack)
        elif origin.is_instance and origin.dotted.startswith(LAYER_LIBRARIES):
            yield from () if is_stateless_layer(origin.dotted) else [_layer_call(call, origin.dotted, node)]
        elif makes_an_iterator(origin.dotted) and not isinstance(function, ast.Attribute):
            continue  # What is called is one of its items.
        elif origin.dotted and not _is_known_pure(origin.dotted, origin.is_instance):
            reason = f"{quoted(function)} may come from `{origin.dotted}`, which is not known to be free of effects"
            unknown, is_likely = Blocked(call, reason, MOVE_IT), Named.EFFECT.fits(last_word(origin.dotted))
            # A trial shows only the one that the run passed.
            doubt = Doubt(node, facts, unknown, is_likely=is_likely, can_be_tried=len(found) == 1)
            yield unknown if origin.dotted.partition(".")[0] in _TABULATED else doubt
        elif isinstance(origin.what, ast.Attribute) and origin.what.attr in MUTATORS - {"update", "add", "sort"}:
            yield Blocked(call, f"{quoted(function)} may be {quoted(origin.what)}, which has an effect", MOVE_IT)


def _is_known_pure(dotted: str, is_instance: bool) -> bool:
    """Of a library's function, or of what one has made."""
    if is_instance:
        return has_pure_methods(dotted)
    maker, _, method = dotted.rpartition(".")
    is_of_arrays = (is_pure(maker) and method in OPS and method not in MUTATORS) or is_array_function(dotted)
    return is_pure(dotted) or has_pure_methods(dotted) or is_of_arrays


def _is_container(method: ast.Attribute, facts: Facts) -> bool:
    # `optimiser.update(grads, state)` is pure, and tells itself apart by its two arguments and its result.
    return method.attr != "update" or facts.value(method.value).kind == "dict"


def _of_function(callee: Scope, call: ast.Call | None, facts: Facts, stack: tuple[Scope, ...]) -> Iterator[Found]:
    if callee in stack or not isinstance(callee.node, Function):
        return
    given = values_given(callee, call, facts) if call and (call.args or call.keywords) else {}
    off = {name: value for name, value in given.items() if value.is_off and _is_tested(name, callee)}
    is_shared = not off and callee.parent is callee.module.scope and not isinstance(callee.node, ast.Lambda)
    if (found := callee.kept.get(_of_function) if is_shared else None) is None:
        entry = at_entry(callee, facts, off)
        own = fresh_containers(callee.body, entry) | set(callee.parameters[:1] if callee.word == "__init__" else ())
        found = list(dict.fromkeys(_effects(callee.body, entry, own, (*stack, callee))))
        found = [one for one in found if type(one) is Blocked][:1] or found
        callee.kept |= {_of_function: found} if is_shared else {}
    base = layer_base(callee.module, callee.owner)
    if call and base.startswith(LINEN) and callee.owner is not facts.scope.top.owner:
        yield LayerUse(call, base)  # Its `setup` runs at its first call.
    is_once = is_under_jit(facts.scope) and "jax.jit" in callee.decorators
    for effect in filter(_outlasts_a_jit, found) if is_once else found:
        if isinstance(effect, LayerUse) and _is_compact(callee):
            # A compact method numbers its layers afresh on each call, and so finds those of the first.
            effect = LayerUse(effect.call, effect.dotted)
        same_file = callee.module is facts.scope.module
        yield effect.within(call, same_file) if call and not isinstance(effect, Assumption) else effect


def _outlasts_a_jit(effect: Found) -> bool:
    """A function under a jit of its own has Python's effects once for each trace, however often it is called."""
    return type(effect) is not Blocked and not isinstance(effect, Storing)


def _is_tested(name: str, function: Scope) -> bool:
    """Or handed on to a function that may test it."""
    tests = (node.test for node in function.nodes if isinstance(node, ast.If))
    handed = (arg for node in function.nodes if isinstance(node, ast.Call) for arg in children(node))
    return name in reads(list(tests)) or any(path_of(getattr(arg, "value", arg)) == name for arg in handed)


def _is_compact(function: Scope) -> bool:
    return any("compact" in name for name in function.decorators)


def _layer_call(call: ast.Call, dotted: str, as_written: ast.Call) -> LayerUse:
    # A stream of keys that comes from outside is no part of the layer.
    return LayerUse(call, "" if keyword(as_written, "rngs") else dotted)


def _of_library(call: LibraryCall, facts: Facts) -> Iterator[Found]:
    name, node = call.qualified, call.node
    if name.startswith(HOST_RANDOM):
        reason = f"{quoted(node.func)} draws on the host, so a traced body would repeat one draw"
        yield Blocked(node, reason, "use jax.random with a key for each step")
    elif name == "jax.debug.print":
        yield Printing(node, is_ordered=is_constant(keyword(node, "ordered"), True))
    elif name.startswith("numpyro.") and not name.startswith("numpyro.distributions"):
        reason = f"{quoted(node.func)} registers a NumPyro site each time it runs, and a traced body runs only once"
        yield Blocked(node, reason, "use numpyro.contrib.control_flow.scan or numpyro.plate")
    elif name.startswith(LAYER_LIBRARIES) and call.library != "jax":
        yield LayerUse(node, name, builds=True)
    elif writes_to_an_argument(call):
        yield Blocked(node, f"{quoted(node.func)} writes to one of its arguments", "use its result instead")
    elif call.library == "numpy" and any(getattr(part, "value", None) in ("now", "today") for part in walk(node)):
        yield Blocked(node, f"{quoted(node)} reads the clock", MOVE_IT)
    elif call.library == "builtin" and not is_pure(name):
        advice = "use jax.debug.print, or print after the loop" if name == "print" else MOVE_IT
        yield Blocked(node, f"`{name}` has an effect", advice)
    elif not (call.library == "method" or is_pure(name) or is_array_function(name)):
        unknown = Blocked(node, f"{quoted(node.func)} is not known to be free of effects", MOVE_IT)
        yield (
            unknown
            if name.partition(".")[0] in _TABULATED
            else Doubt(node, facts, unknown, is_likely=Named.EFFECT.fits(call.name))
        )


def _is_followed(function: ast.expr, scope: Scope) -> bool:
    """Whether `_of_targets` has seen all that it may be."""
    found = origins_of(function, scope)
    return bool(found) and all(
        function_in(one)
        or (one.dotted.startswith(LAYER_LIBRARIES) if one.is_instance else is_array_function(one.dotted))
        for one in found
    )


def _of_unknown(node: ast.Call, facts: Facts) -> Found | None:
    scope = facts.scope
    subject = path_of(node.func) or text(node.func)
    words = re.findall(r"\w+", subject)
    if subject == NEWER:
        return Blocked(node, "it holds syntax that is newer than this Python", "run jaxrewrite on a newer Python")
    if (is_layer(scope.module, scope.top.owner) or _is_compact(scope.top)) and words[-1] != "apply":
        if subject == f"{scope.top.receiver}.param":
            return LayerUse(node, f"{LINEN}Module", builds=True)
        return None if _is_followed(node.func, scope) else LayerUse(node, "")
    is_followed = _is_followed(node.func, scope)
    if not is_followed and (Named.EFFECT.fits(words[-1]) or any(map(Named.STATEFUL_OBJECT.fits, words[:-1]))):
        return Doubt(node, facts, Blocked(node, f"{quoted(node.func)} probably has an effect", MOVE_IT), is_likely=True)
    if uses_torch(scope) and isinstance(node.func, ast.Attribute) and facts.value(node.func.value).kind == "array":
        is_plain = is_pure(f"torch.{node.func.attr}") or node.func.attr in (*MORE_METHODS, *_TENSOR_METHODS)
        return None if is_plain else Blocked(node, f"{quoted(node.func)} is not known to be free of effects", MOVE_IT)
    known = Predicate.PURE_AS_PASSED if _is_shown(node.func, scope) or is_traced(scope) else Predicate.PURE
    assumed = Assumption.that(known, subject, function=scope.name)
    return assumed if is_followed else Doubt(node, facts, assumed)


def _is_shown(function: ast.expr, scope: Scope) -> bool:
    """Whether the project or a recording shows what it is. `_of_targets` has then judged all that it may be."""
    while isinstance(function, ast.Call):
        function = function.func
    found = origins_of(function, scope)
    if found:
        return all(one.dotted or isinstance(one.what, Scope | ast.ClassDef | ast.Constant) for one in found)
    if isinstance(function, ast.Attribute) and members_of(function.value, function.attr, scope):
        return True
    return any(scope.top.run.passed(path) for path in map(path_of, walk(function)) if path)
