"""Run code that fails as it is written, the way that its author meant it: with nothing traced.

`jax.disable_jit` does most of it. Here is the rest: `vmap` as a loop, and assignment to an item of a JAX array.
"""

from __future__ import annotations

import ast
import copy
import functools
from collections.abc import Callable
from typing import Any

from .toplevel import bound_by
from .witness import needs_concrete_values

_METHODS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power"}
AS_WRITTEN = "_jaxrewrite_as_written_"
"""While a module has this global, its assignments to items fail as they really would."""
_ARRAY = "getattr(__import__('sys').modules.get('jax'), 'Array', ())"
_IS_JAX_ARRAY = f"isinstance(_, () if {AS_WRITTEN!r} in globals() else {_ARRAY})"


def soften_transformations(jax: Any) -> None:
    """While jit is disabled, `vmap` and `checkpoint` let Python look at their values if it has to."""
    for name, plainly in (("vmap", _looped), ("checkpoint", _called)):
        setattr(jax, name, _softened(jax, getattr(jax, name), plainly))


def _softened(jax: Any, transform: Callable[..., Any], plainly: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(transform)
    def softened(fun: Any = None, *options: Any, **named: Any) -> Any:
        if fun is None:
            return functools.partial(softened, **named)
        real = transform(fun, *options, **named)

        @functools.wraps(real)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return real(*args, **kwargs)
            except Exception as error:
                if not (jax.config.jax_disable_jit and needs_concrete_values(error)):
                    raise
            return plainly(jax, fun, args, kwargs, *options, **named)

        return call

    return softened


def _called(jax: Any, function: Callable[..., Any], args: Any, kwargs: Any, **_: Any) -> Any:
    return function(*args, **kwargs)


def _looped(
    jax: Any, function: Callable[..., Any], args: Any, kwargs: Any, in_axes: Any = 0, out_axes: Any = 0, **options: Any
) -> Any:
    def over(action: Callable[[Any, int], Any], axes: Any, tree: Any) -> Any:
        def part(axis: int | None, subtree: Any) -> Any:
            return subtree if axis is None else jax.tree.map(lambda leaf: action(leaf, axis), subtree)

        return jax.tree.map(part, axes, tree, is_leaf=lambda axis: axis is None)

    axes, lengths = (tuple(in_axes) if isinstance(in_axes, list) else in_axes, 0), list[int]()
    over(lambda leaf, axis: lengths.append(jax.numpy.shape(leaf)[axis]), axes, (args, kwargs))
    results = []
    for k in range(options.get("axis_size") or lengths[0]):
        row, named = over(lambda leaf, axis: jax.numpy.moveaxis(leaf, axis, 0)[k], axes, (args, kwargs))  # noqa: B023
        results.append(function(*row, **named))
    stacked = jax.tree.map(lambda *leaves: jax.numpy.array(leaves), *results)
    return over(lambda leaf, axis: jax.numpy.moveaxis(leaf, 0, axis), out_axes, stacked)


def with_item_assignment(tree: ast.Module) -> ast.Module:
    """The tree, changed so that `x[i] = v` is `x = x.at[i].set(v)` whenever `x` turns out to be a JAX array."""
    changed: ast.Module = _Stores(None).visit(tree)
    return ast.fix_missing_locations(changed)


class _Stores(ast.NodeTransformer):
    def __init__(self, own: set[str] | None) -> None:
        self.own = own
        """The variables of the function, which can be given a new value without changing whose they are."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        own = {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}.union(*map(bound_by, node.body))
        return _Stores(own).generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> Any:
        match node.targets:
            case [ast.Subscript() as slot]:
                return self._either(node, slot, "set", node.value)
            case [ast.Tuple(targets)] if self.own and any(isinstance(target, ast.Subscript) for target in targets):
                held = [f"_jaxrewrite_item_{k}_" for k in range(len(targets))]
                steps = [ast.Assign([ast.Tuple([ast.Name(n, ast.Store()) for n in held], ast.Store())], node.value)]
                steps += [
                    ast.Assign([target], ast.Name(n, ast.Load())) for target, n in zip(targets, held, strict=True)
                ]
                first, *stores = (ast.copy_location(step, node) for step in steps)
                return node if any(isinstance(t, ast.Starred) for t in targets) else [first, *map(self.visit, stores)]
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        if not isinstance(node.target, ast.Subscript):
            return node
        if type(node.op) in _METHODS:
            return self._either(node, node.target, _METHODS[type(node.op)], node.value)
        return self._either(node, node.target, "set", ast.BinOp(_as(node.target, ast.Load()), node.op, node.value))

    def _either(self, statement: ast.stmt, slot: ast.Subscript, method: str, value: ast.expr) -> ast.stmt:
        array = slot.value
        is_own = isinstance(array, ast.Name) and (self.own is None or array.id in self.own)
        is_repeatable = not any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(array))
        if not (is_own or (isinstance(array, ast.Attribute | ast.Subscript) and is_repeatable)):
            return statement
        test: Any = ast.parse(_IS_JAX_ARRAY, mode="eval").body
        for part in ast.walk(test):
            ast.copy_location(part, statement)
        test.args[0] = _as(array, ast.Load())
        place = ast.Subscript(
            ast.Attribute(_as(array, ast.Load()), "at", ast.Load()), copy.deepcopy(slot.slice), ast.Load()
        )
        update = ast.Call(ast.Attribute(ast.copy_location(place, slot), method, ast.Load()), [copy.deepcopy(value)], [])
        store = self.visit(ast.copy_location(ast.Assign([_as(array, ast.Store())], update), statement))
        return ast.copy_location(ast.If(test, [store], [statement]), statement)


def _as(node: ast.expr, context: ast.expr_context) -> ast.expr:
    twin = copy.deepcopy(node)
    vars(twin)["ctx"] = context
    return twin
