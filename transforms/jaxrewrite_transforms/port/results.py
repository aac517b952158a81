"""What the pure form of a function returns, and the wrapper that writes it back to the caller's arrays."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jaxrewrite.api import Block, Blocked, Scope, Site, assign, names, pack, syntax
from jaxrewrite_transforms.port.code import in_place_of, whole

SPELT_OUT_PAIRS = 3


@dataclass(frozen=True)
class Interface:
    scope: Scope
    written: tuple[str, ...]
    """The parameters that it writes to."""
    slots: tuple[str, ...]
    """For each item that the pure form returns, the parameter whose new contents it is, if any."""
    results: int
    """How many of them, from the first, the original returns."""
    as_tuple: bool

    @property
    def pure_name(self) -> str:
        return f"{self.scope.name}_pure"

    @property
    def fallback_name(self) -> str:
        return f"_{self.scope.name.lstrip('_')}_numpy"

    def result_from(self, items: Sequence[ast.expr]) -> ast.expr:
        own = list(items[: self.results])
        return ast.Tuple(own, ast.Load()) if self.as_tuple else pack(own)


def returning_writes(scope: Scope, body: Block, written: Mapping[str, ast.expr]) -> tuple[Block, Interface]:
    """The body with the final contents of each written parameter added to what it returns."""
    body = body if names.always_leaves(body) else [*body, ast.Return(None)]
    returns = [node for node in names.walk_scope(body) if isinstance(node, ast.Return)]
    values = [None if syntax.is_constant(leave.value, None) else leave.value for leave in returns]
    if any(values) and not all(values):
        raise Blocked(scope.node, "it returns a value on some paths and None on others")
    lengths = {len(value.elts) if isinstance(value, ast.Tuple) else -1 for value in values}
    starred = any(isinstance(part, ast.Starred) for value in values for part in getattr(value, "elts", ()))
    as_tuple = len(lengths) == 1 and lengths != {-1} and not starred
    rows = [list(getattr(value, "elts", ())) if as_tuple else [value] if value else [] for value in values]
    slots: list[str] = []
    for column in zip(*rows, strict=True):
        name = syntax.path_of(column[0]) or ""
        is_itself = name in written and all(syntax.same(item, written[name]) for item in column)
        slots.append(name if is_itself else "")
    extra = [name for name in written if name not in slots]
    new = {
        leave: in_place_of(leave, ast.Return(pack([*row, *(written[name] for name in extra)])))
        for leave, row in zip(returns, rows, strict=True)
    }
    interface = Interface(scope, tuple(written), (*slots, *extra), len(slots), as_tuple)
    return syntax.replace(body, new.get), interface


def forwarded(function: ast.FunctionDef, name: str) -> ast.Call:
    """A call that passes on all the function's arguments."""
    args = function.args
    positional: list[ast.expr] = [syntax.load(arg.arg) for arg in (*args.posonlyargs, *args.args)]
    named = [ast.keyword(arg.arg, syntax.load(arg.arg)) for arg in args.kwonlyargs]
    return ast.Call(syntax.load(name), positional, named)


def wrapper_body(site: Site, interface: Interface, others: Sequence[str]) -> Block:
    """`others` are the arrays that it only reads, and that might overlap one that it writes."""
    function, written = site.statement, interface.written
    assert isinstance(function, ast.FunctionDef)
    pure = forwarded(function, interface.pure_name)
    if not written:
        return site.code("return jax.block_until_ready(result)", result=pure)
    body: Block = []
    if len(interface.slots) == interface.results and interface.as_tuple == (interface.results > 1):
        # A JAX array cannot be written to, but the caller gets all that changed as the result.
        tests = [site.expr("isinstance(x, jax.Array)", x=name) for name in written]
        test = tests[0] if len(tests) == 1 else ast.BoolOp(ast.And(), tests)
        body.append(ast.If(test, [ast.Return(pure)], []))
    if overlap := _overlap(site, written, others):
        body.append(ast.If(overlap, [ast.Return(forwarded(function, interface.fallback_name))], []))
    returned = next((n.value for n in names.walk_scope(function.body) if isinstance(n, ast.Return)), None)
    spelt = getattr(returned, "elts", []) if interface.as_tuple else [returned]
    items: list[ast.Name] = []
    targets = []
    for position, slot in enumerate(interface.slots):
        own = getattr(spelt[position], "id", "") if position < len(spelt) else ""
        taken = not own or own in site.session.scope.parameters or any(item.id == own for item in items)
        items.append(syntax.load(slot or (site.fresh("result") if taken else own)))
        targets.append(whole(items[-1]) if slot else items[-1])
    body.append(assign(pack(targets), pure))
    return body + [ast.Return(interface.result_from(items))] * bool(interface.results or interface.as_tuple)


def _overlap(site: Site, written: Sequence[str], others: Sequence[str]) -> ast.expr | None:
    arrays = [*written, *others]
    pairs = [(name, other) for position, name in enumerate(written) for other in arrays[position + 1 :]]
    if len(pairs) <= SPELT_OUT_PAIRS:
        tests = [site.expr("np.may_share_memory(a, b)", a=a, b=b) for a, b in pairs]
        return ast.BoolOp(ast.Or(), tests) if len(tests) > 1 else tests[0] if tests else None
    parts = {"a": site.fresh("written"), "b": site.fresh("other"), "k": site.fresh("k", "position")}
    if len(written) == 1:
        template = "any(np.may_share_memory(x, b) for b in rest)"
        return site.expr(template, x=written[0], b=parts["b"], rest=pack(others))
    template = "any(np.may_share_memory(a, b) for k, a in enumerate(first, 1) for b in every[k:])"
    return site.expr(template, first=pack(written), every=pack(arrays), **parts)
