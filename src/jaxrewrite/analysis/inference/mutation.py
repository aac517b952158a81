"""Whether any code in the project may change a value that `jit` would read only once.

It does not, only if every use of the value is one that is known to read it.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from jaxrewrite.analysis.inference.facts import Inference
from jaxrewrite.analysis.inference.points import facts_at
from jaxrewrite.analysis.values import Value
from jaxrewrite.language.library import (
    ARRAY_METHODS,
    VIEWS,
    follows_a_file,
    has_pure_methods,
    may_change_an_argument,
)
from jaxrewrite.language.library.purity import HOST_MODULES, IN_PLACE_FUNCTIONS, IN_PLACE_METHODS, MUTATORS
from jaxrewrite.language.syntax import path_of, text
from jaxrewrite.project.destinations import Held
from jaxrewrite.project.graph import calls_at, origins_of, uses_of
from jaxrewrite.project.makers import makers
from jaxrewrite.project.mentions import modules_reading
from jaxrewrite.project.places import places_of
from jaxrewrite.project.program import Module, Scope
from jaxrewrite.project.reads import reads_of_attribute, reads_of_variable

CONSTRUCTORS = ("__init__", "__post_init__", "setup")
_READING_METHODS = ARRAY_METHODS | {"get", "items", "keys", "values", "index", "count", "apply", "init", "_replace"}
_SETTERS = ("setattr", "delattr", "__setattr__", "object")
"""`object` is `mock.patch.object`."""
_BY_NAME = re.compile(r"setattr|delattr|__dict__|\bvars\(|\bglobals\(|\bexec\(|patch\.object|\breload\(")
_ANYTHING: frozenset[tuple[bool, str | None]] = frozenset({(True, None), (False, None)})
_STORES = ("h5py.", "zarr.", "netCDF4.", "shelve.", "multiprocessing.", "os.")


def variable_may_change(owner: Scope, name: str, inference: Inference) -> bool:
    """A global, or a variable that a closure reads."""
    return owner.project.memo.get((owner, name, "changes"), lambda: _variable_may_change(owner, name, inference), True)


def _variable_may_change(owner: Scope, name: str, inference: Inference) -> bool:
    module = owner.module
    reads = list(reads_of_variable(owner, name))
    if owner.parent is None:
        is_rebound = name in module.rebound or any(isinstance(getattr(n, "ctx", None), ast.Store) for n, _ in reads)
        is_rebound = is_rebound or _is_set_by_name(module, name, inference, of_module=True)
    else:
        mentions = places_of(owner).names.get(name, ())
        stores = [node for node in mentions if not isinstance(node.ctx, ast.Load)]
        repeats = any(isinstance(up, ast.For | ast.While) for n in stores for up in places_of(owner).above(n))
        is_rebound = repeats or len(stores) + (name in owner.parameters) > 1
    return is_rebound or _is_changed_in_place(reads, inference)


def attribute_may_change(module: Module, name: str, inference: Inference) -> bool:
    """Of any object, once its constructor has run."""
    return module.project.memo.get(
        (module, name, "changes"), lambda: _attribute_may_change(module, name, inference), True
    )


def _attribute_may_change(module: Module, name: str, inference: Inference) -> bool:
    mentions = list(mentions_of_attribute(module, name))
    is_stored = any(not isinstance(node.ctx, ast.Load) for node, _ in mentions)
    is_stored = is_stored or _is_set_by_name(module, name, inference, of_module=False)
    return is_stored or _is_changed_in_place(mentions, inference)


def attribute_is_stored(module: Module, name: str) -> bool:
    return any(not isinstance(node.ctx, ast.Load) for node, _ in mentions_of_attribute(module, name))


def mentions_of_attribute(module: Module, name: str) -> Iterator[tuple[ast.Attribute, Scope]]:
    """All but those by which a constructor fills its own object."""
    for user in (user for other in modules_reading(module, name) for user in other.users_of(name)):
        places = places_of(user)
        for node in places.attributes.get(name, ()):
            if not (user.word in CONSTRUCTORS and path_of(node.value) == user.receiver):
                yield node, places.scope_of(node)


def is_written_in_place(node: ast.expr, scope: Scope, inference: Inference) -> bool:
    """Whether code is seen to store into an array, here or where it comes from. A doubtful call does not count."""
    reads = list[tuple[ast.expr, Scope]]()
    if isinstance(node, ast.Attribute):
        reads += reads_of_attribute(scope.module, node.attr)
    elif isinstance(node, ast.Name):
        reads += reads_of_variable(scope.owner_of(node.id) or scope, node.id)
        reads += [made for made in makers(node, scope) if hasattr(made[0], "lineno")]
    for write, where in writes_in_place(reads, inference):
        call = facts_at(write, where, inference).call(write) if isinstance(write, ast.Call) else None
        is_in_place = getattr(write, "attr", "") in IN_PLACE_METHODS or (call and call.name in IN_PLACE_FUNCTIONS)
        if is_in_place or isinstance(write, ast.Subscript | ast.AugAssign | ast.keyword):
            return True
    return False


def _is_changed_in_place(reads: Sequence[tuple[ast.expr, Scope]], inference: Inference) -> bool:
    return lives_elsewhere(reads) or any(writes_in_place(reads, inference))


def lives_elsewhere(reads: Sequence[tuple[ast.expr, Scope]]) -> bool:
    """Whether what these expressions read can change with no code of the project's running."""
    return any(_lives_elsewhere(*made) for read in reads[:1] for made in makers(*read))


def writes_in_place(reads: Sequence[tuple[ast.expr, Scope]], inference: Inference) -> Iterator[tuple[ast.AST, Scope]]:
    """The code that may change what these expressions read, under whatever name it has there."""
    if not all(_is_immutable(*made, inference) for read in reads[:1] for made in makers(*read)):
        uses = uses_of([Held(*read) for read in reads], _parts)
        yield from ((parent, held.scope) for held, parent in uses if _may_write(held, parent, inference))


def _is_immutable(maker: ast.expr, scope: Scope, inference: Inference) -> bool:
    def is_plain(value: Value) -> bool:
        if value.kind == "tuple":
            return value.items is not None and all(map(is_plain, value.items))
        return value.kind in ("number", "str", "none", "callable", "range") or (
            value.kind == "array" and not value.host
        )

    if isinstance(maker, ast.Call) and has_pure_methods(scope.dotted(maker.func) or ""):
        return True
    return hasattr(maker, "lineno") and is_plain(facts_at(maker, scope, inference).value(maker))


def _lives_elsewhere(maker: ast.expr, scope: Scope) -> bool:
    """Whether it shows a file, the environment or shared memory as those are when it is read."""
    origins = origins_of(maker, scope) if not isinstance(maker, ast.Subscript) else ()
    return any(
        one.dotted.startswith(_STORES) or (isinstance(one.what, ast.Call) and follows_a_file(one.dotted, one.what))
        for one in origins
        if not one.dotted.startswith(("os.path.", "os.getenv", "os.environ.get", "os.cpu_count"))
    )


def _parts(held: Held, parent: ast.AST) -> Iterator[Held]:
    """The expressions that give a part of it, or a view. An attribute of an object is judged by its own name."""
    match parent:
        case ast.Subscript(base, ctx=ast.Load()) if base is held.node:
            yield held.at(parent)
        case ast.Attribute(_, "T" | "flat" | "real" | "imag", ast.Load()):
            yield held.at(parent)
        case ast.Attribute(_, method) if method in VIEWS or method in ("get", "values", "items", "view"):
            call = places_of(held.scope).parents[parent]
            yield from [held.at(call)] if isinstance(call, ast.Call) and call.func is parent else ()
        case ast.Call(function) if (held.scope.dotted(function) or "").removeprefix("numpy.") in _PASSING_ON:
            yield held.at(parent)
        case ast.For(target, source) | ast.comprehension(target, source) if source is held.node:
            for name in (node.id for node in ast.walk(target) if isinstance(node, ast.Name)):
                reads = reads_of_variable(held.scope.owner_of(name) or held.scope, name)
                yield from (held.at(*read) for read in reads)


_PASSING_ON = VIEWS | {"zip", "enumerate", "iter", "next", "vars", "getattr"}


def _may_write(held: Held, parent: ast.AST, inference: Inference) -> bool:
    scope = held.scope
    above = places_of(scope).parents.get(parent)
    match parent:
        case ast.Subscript(base, ctx=ast.Store() | ast.Del()) if base is held.node:
            return not held.inside
        case ast.AugAssign(target) if target is held.node:
            return not held.inside and facts_at(parent, scope, inference).value(held.node).kind != "number"
        case ast.Attribute(_, method, ast.Load()) if isinstance(above, ast.Call) and above.func is parent:
            if method == "update":  # An optimiser's takes two arguments, and changes nothing.
                return len(above.args) < 2 and not held.inside
            is_known = method in _READING_METHODS or bool(calls_at(above, scope))
            return not held.inside and (method in (*MUTATORS, *IN_PLACE_METHODS) or not is_known)
        case ast.keyword(word) if isinstance(above, ast.Call):
            return word in ("out", "namespace") or _may_write_to_arguments(above, scope, inference)
        case ast.Call(function) if function is not held.node:
            return _may_write_to_arguments(parent, scope, inference)
    return False


def _may_write_to_arguments(call: ast.Call, scope: Scope, inference: Inference) -> bool:
    if found := facts_at(call, scope, inference).call(call):
        return may_change_an_argument(found)
    if text(call.func).partition("(")[0].count(".at[") or isinstance(call.func, ast.Call):
        return False
    origins = origins_of(call.func, scope)
    readers = (*HOST_MODULES, "flax.")
    return not origins or not all(
        one.wrappers
        or isinstance(one.what, Scope | ast.ClassDef)
        or one.dotted.startswith(readers)
        or has_pure_methods(one.dotted)
        for one in origins
    )


def _is_set_by_name(module: Module, name: str, inference: Inference, *, of_module: bool) -> bool:
    """Whether the program may reach it through a string, as `setattr` and `vars` do."""

    def find() -> frozenset[tuple[bool, str | None]]:
        files = (module.file, *module.project.files.neighbours(module.file))
        others = (module.project.module(path) for path in files[1:] if _BY_NAME.search(module.project.text(path)))
        scopes = (scope for one in (module, *others) if one for scope in (one.scope, *one.functions))
        return frozenset(found for scope in scopes for found in set_by_name(scope, inference))

    found = module.project.memo.get((module, "set by name"), find, _ANYTHING)
    return not found.isdisjoint({(of_module, name), (of_module, None)})


def set_by_name(scope: Scope, inference: Inference) -> Iterator[tuple[bool, str | None]]:
    """Whether each is a module's, and its name if that is written out."""
    if not _BY_NAME.search(scope.module.source_of(scope)):
        return
    parents = places_of(scope).parents
    for node in scope.nodes:
        word = text(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""
        if isinstance(node, ast.Call) and word in _SETTERS and node.args:
            owner, named = [*node.args, None][:2] if len(node.args) > 2 or word == "delattr" else (None, node.args[0])
            spelt = named.value if isinstance(named, ast.Constant) and isinstance(named.value, str) else None
            if not (scope.word in CONSTRUCTORS and (owner is None or path_of(owner) == scope.receiver)):
                yield _is_module(owner, scope), spelt and spelt.rpartition(".")[2]
        elif word in ("exec", "reload"):
            yield True, None
        elif word in ("vars", "globals") or (isinstance(node, ast.Attribute) and node.attr == "__dict__"):
            owner = node.value if isinstance(node, ast.Attribute) else next(iter(getattr(node, "args", ())), None)
            is_own = scope.word in CONSTRUCTORS and owner is not None and path_of(owner) == scope.receiver
            assert isinstance(node, ast.expr)
            if not is_own and node in parents:
                uses = uses_of([Held(node, places_of(scope).scope_of(node))], _parts)
                yield from (
                    [(_is_module(owner, scope), None)] if any(_may_write(*use, inference) for use in uses) else ()
                )


def _is_module(owner: ast.expr | None, scope: Scope) -> bool:
    if owner is None:
        return True
    root = owner.value if isinstance(owner, ast.Subscript) else owner.func if isinstance(owner, ast.Call) else owner
    dotted = scope.dotted(root) or ""
    is_object = scope.project.resolve(scope.module, dotted) is not None and origins_of(owner, scope)
    return bool(dotted) and dotted not in ("type", "super") and not is_object
