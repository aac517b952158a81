"""`np.` becomes `jnp.`, with what it takes to keep NumPy's dtypes. Arithmetic on sizes stays on the host."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jaxrewrite.api import (
    Block,
    Blocked,
    Facts,
    LibraryCall,
    Named,
    Predicate,
    Site,
    Stage,
    library,
    names,
    quoted,
    syntax,
)
from jaxrewrite_transforms.port import differences
from jaxrewrite_transforms.port.code import HOST_LIBRARIES, dependents, facts_at, flows, sources, values_read

HOST_ONLY = ("flat", "flags", "strides", "view", "resize", "tofile", "tobytes", "itemset", "setflags", "base")
RENAMED_KEYWORDS = {"a_min": "min", "a_max": "max", "newshape": "shape"}
LAYOUT_FUNCTIONS = ("zeros", "ones", "empty", "full", "array", "asarray", "copy", "zeros_like", "empty_like")
SORTED_ARGUMENT = {"interp": 1, "searchsorted": 0, "digitize": 1}
"""On anything else, NumPy's search and JAX's end in different places."""
WIDENING = ("cumsum", "cumprod", "nancumsum", "nancumprod", "numpy.add.accumulate", "numpy.multiply.accumulate")
SORT_FUNCTIONS = ("sort", "argsort")
NARROW_TYPES = ("bool", "bool_", "int8", "int16", "int32", "uint8", "uint16", "uint32")


def translated(site: Site, block: Block, facts: Facts) -> Block:
    result: Block = syntax.replace(block, _Translator(site, block, facts).choose)
    return result


@dataclass
class _Translator:
    site: Site
    block: Block
    entry: Facts

    @cached_property
    def facts(self) -> dict[ast.AST, Facts]:
        return facts_at(self.block, self.entry)

    @cached_property
    def looped(self) -> set[ast.AST]:
        loops = [n for n in names.walk(self.block) if isinstance(n, ast.For | ast.While | names.Comprehension)]
        return {node for loop in loops for node in names.walk(getattr(loop, "body", loop))}

    @cached_property
    def varying(self) -> set[str]:
        """The names that are Python values now, and may be traced once the loops are rewritten."""
        loops = [n for n in names.walk(self.block) if isinstance(n, ast.For | ast.While | ast.comprehension)]
        return dependents(set(names.binds(loops)), self.block)

    @cached_property
    def narrow(self) -> set[str]:
        """The names that may hold integers of fewer than 64 bits, which JAX would turn into float32."""
        given = {path for path, seen in self.entry.scope.run.passed() if seen.dtype in NARROW_TYPES}
        made = {name for name, value in flows(self.block) if _names_narrow_type(value)}
        return dependents(given | made, self.block)

    @cached_property
    def stepped(self) -> set[ast.AST]:
        """The expressions whose values reach a rounding to whole numbers."""
        operands = []
        for node, facts in self.facts.items():
            call = facts.call(node)
            if call and call.args and (call.name in ("floor", "ceil", "trunc", "int", "astype", "fix")):
                operands += [call.args[0]] if call.name != "astype" or facts.value(call.node).dtype == "int" else []
        reaching = sources({name for operand in operands for name in values_read(operand)}, self.block)
        return set(names.walk([*operands, *(value for name, value in flows(self.block) if name in reaching)]))

    def choose(self, node: ast.AST) -> Any:
        if isinstance(node, ast.arg) or (facts := self.facts.get(node)) is None:
            return node if isinstance(node, ast.arg) else None
        if isinstance(node, ast.AnnAssign):
            return syntax.changed(node, value=node.value and self._done(node.value))
        if isinstance(node, ast.Call) and (call := facts.call(node)):
            return self._call(call, facts)
        if isinstance(node, ast.Name | ast.Attribute):
            return self._name(node, facts)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            return self._quotient(node, facts)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            for mask, other in ((node.left, node.right), (node.right, node.left)):
                if facts.value(mask).dtype == "bool" and facts.value(other).stage != Stage.STATIC:
                    return self._times_a_mask(mask, other, facts)
        if isinstance(node, ast.Subscript):
            return self._subscript(node, facts)
        return None

    def _times_a_mask(self, mask: ast.expr, other: ast.expr, facts: Facts) -> ast.expr | None:
        """Times False, XLA makes 0 of a NaN or an infinity, and NumPy does not."""
        if facts.value(other).dtype in ("int", "bool"):
            return None
        template = "jnp.where(mask, x, 0 * x)"
        return self.site.expr(template, mask=self._done(mask), x=self._done(other))

    def _done(self, node: ast.expr) -> Any:
        return syntax.replace(node, self.choose)

    def _all(self, nodes: Iterable[ast.AST]) -> Any:
        return syntax.replace(list(nodes), self.choose)

    def _name(self, node: ast.Name | ast.Attribute, facts: Facts) -> ast.expr | None:
        dotted = facts.qualified(node) or ""
        if isinstance(node, ast.Attribute) and node.attr in HOST_ONLY and facts.value(node.value).numeric:
            raise Blocked(node, f"{quoted(node)} is about an array's memory, which JAX does not expose")
        if dotted.partition(".")[0] not in HOST_LIBRARIES:
            return None
        if dotted.startswith("numpy.random"):
            advice = "draw the numbers in the caller and pass them in, or use jax.random with a key"
            raise Blocked(node, f"{quoted(node)} has hidden state, and JAX would draw other numbers", advice)
        if (twin := library.twin_of(dotted)) is None:
            raise Blocked(node, f"{quoted(node)} has no counterpart in JAX", "move that step out of the function")
        return self.site.expr(twin)

    def _call(self, call: LibraryCall, facts: Facts) -> ast.expr | None:
        if call.qualified == "numpy.ndarray" and len(call.args) <= 2 and _only_has(call, "shape", "dtype"):
            return syntax.changed(
                call.node,
                func=self.site.expr("jnp.zeros"),
                args=self._all(call.args),
                keywords=self._all(call.node.keywords),
            )
        is_ours = call.qualified.partition(".")[0] in ("numpy", "scipy")
        if call.qualified == "complex" and len(call.args) == 2 and not self._is_fixed(call, facts):
            return self.site.expr("x + 1j * y", x=self._done(call.args[0]), y=self._done(call.args[1]))
        if not is_ours and call.library != "method":
            return None
        if is_ours and self._stays_on_host(call, facts):
            return call.node
        for grid in call.args[SORTED_ARGUMENT[call.name] :][:1] if call.name in SORTED_ARGUMENT else ():
            self.site.rely_on(Predicate.SORTED, grid)
        self._require_width(call, facts)
        args = [self._argument(call, position, facts) for position in range(len(call.args))]
        keywords = [
            syntax.changed(item, arg=RENAMED_KEYWORDS.get(item.arg or "", item.arg), value=self._setting(item.value))
            for item in call.node.keywords
            if not self._is_idle(call, item)
        ]
        if call.name in library.WIDEST and len(args) == 1:
            return self.site.expr("jnp.asarray(x, dtype=wide)", x=args[0], wide=library.WIDEST[call.name])
        if dtype := self._missing_dtype(call, facts):
            keywords.append(ast.keyword("dtype", syntax.load(dtype)))
        elif (
            (call.name in WIDENING or call.qualified in WIDENING)
            and call.args
            and not call.dtype_argument()
            and len(call.args) < 3
        ):
            if facts.value(call.args[0]).sure_dtype != "float" and facts.value(call.args[0]).kind != "list":
                # NumPy widens narrow integers here as it does in a sum, and JAX only in a sum.
                keywords.append(ast.keyword("dtype", self.site.expr("jnp.sum(x).dtype", x=args[0])))
        if call.library == "method":
            function = syntax.changed(call.node.func, value=args[0])
            return syntax.changed(call.node, func=function, args=args[1:], keywords=keywords)
        twin = syntax.changed(call.node, func=self._done(call.node.func), args=args, keywords=keywords)
        return differences.made_up_for(self.site, call, twin, facts)

    def _require_width(self, call: LibraryCall, facts: Facts) -> None:
        values = [facts.value(operand) for operand in call.args[:2]]
        is_given_a_number = any(value.kind == "number" for value in values[1:])
        if not values or not library.differs_on_short_integers(call.qualified, is_given_a_number=is_given_a_number):
            return
        if values[0].kind == "number" or any(value.sure_dtype == "float" for value in values):
            return
        if self._is_narrow(call.args[0], facts):
            reason = f"on narrow integers, {quoted(call.node.func)} and JAX's version wrap around in different places"
            raise Blocked(call.node, reason, f"widen {quoted(call.args[0])} with astype first")
        for name in self._untyped_arrays_behind(call.args[0]):
            self.site.rely_on(Predicate.WIDE, name)

    def _untyped_arrays_behind(self, node: ast.expr) -> list[str]:
        """The parameters that it is computed from."""
        behind = sources(set(values_read(node)), self.block)
        given = ((name, self.entry.bound[name]) for name in self.entry.scope.parameters if name in behind)
        arrays = ((name, value) for name, value in given if value.kind in ("array", "numpy", "unknown"))
        return [name for name, value in arrays if value.rank != 0 and not value.sure_dtype]

    def _is_fixed(self, call: LibraryCall, facts: Facts) -> bool:
        parts = (*call.args, *(item.value for item in call.node.keywords))
        known = all(facts.value(part).stage == Stage.STATIC for part in parts)
        return known and self.varying.isdisjoint(values_read(call.node))

    def _stays_on_host(self, call: LibraryCall, facts: Facts) -> bool:
        values = [facts.value(part) for part in call.args]
        if not self._is_fixed(call, facts):
            return False
        if call.op.role == "reduction":
            return bool(values) and values[0].kind == "tuple"
        scalar = call.op.role == "elementwise" or call.name in ("around", "gcd", "lcm", *library.WIDEST)
        return scalar and all(value.kind != "list" and not value.rank for value in values)

    def _argument(self, call: LibraryCall, position: int, facts: Facts) -> ast.expr:
        given = call.args[position]
        new: ast.expr = self._setting(given)
        is_data = given not in call.concrete_arguments() and not (position == 0 and call.name in library.TAKE_SEQUENCES)
        kinds = ("list", "range") if position or call.library == "other" else ("list", "tuple", "range")
        if is_data and facts.value(given).kind in kinds and not isinstance(given, ast.Starred):
            return self.site.expr("jnp.array(x)", x=new)
        if position == 0 and call.op.result == "float" and is_data and self._is_narrow(given, facts):
            return self.site.expr("jnp.asarray(x, dtype=float)", x=new)
        if position == 0 and call.op.result == "float" and is_data and self._may_be_narrow(given, facts):
            return self.site.expr("x * 1.0", x=new)
        return new

    def _setting(self, node: ast.expr) -> ast.expr:
        word = (
            library.WIDEST.get(node.value) if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
        )
        return syntax.load(word) if word else self._done(node)

    def _is_idle(self, call: LibraryCall, item: ast.keyword) -> bool:
        if item.arg == "order" and call.name in LAYOUT_FUNCTIONS:
            if not syntax.same(item.value, ast.Constant("C")) and {"ravel", "reshape"} & self.entry.scope.words:
                raise Blocked(call.node, "its layout decides whether reshaping it gives a view or a copy")
            return True
        if item.arg and item.arg.startswith("overwrite") and not syntax.is_constant(item.value, False):
            raise Blocked(call.node, f"`{item.arg}` lets SciPy change its argument", "leave it out")
        return item.arg == "kind" and call.name in SORT_FUNCTIONS

    def _missing_dtype(self, call: LibraryCall, facts: Facts) -> str:
        if syntax.keyword(call.node, "dtype") or len(call.args) > 2 or not call.args:
            return ""
        if call.name == "full" and len(call.args) == 2:
            # Else the array would be weakly typed, and take the dtype of whatever it meets first.
            fill = facts.value(call.args[1])
            return fill.dtype if fill.kind == "number" and fill.dtype in ("float", "int") else ""
        return ""

    def _is_narrow(self, node: ast.expr, facts: Facts) -> bool:
        value = facts.value(node)
        if value.kind == "number" or value.dtype not in ("int", "bool"):
            return False
        return value.dtype == "bool" or _names_narrow_type(node) or not self.narrow.isdisjoint(values_read(node))

    def _may_be_narrow(self, node: ast.expr, facts: Facts) -> bool:
        """Whether to widen a value of unknown dtype, which is done only on a hint that it holds integers."""
        if facts.value(node).dtype is not None:
            return False
        given = ((name, self.entry.bound[name]) for name in self._untyped_arrays_behind(node))
        unknown = [name for name, value in given if value.kind == "array" and not value.dtype]
        if any(Named.SHORT_INTEGERS.fits(name) for name in unknown):
            return True
        if unknown:
            self.site.rely_on(Predicate.NO_SHORT_INTEGERS)
        return False

    def _quotient(self, node: ast.BinOp, facts: Facts) -> ast.expr:
        top, bottom = self._done(node.left), self._done(node.right)
        sides = (node.left, node.right)
        if all(facts.value(side).dtype != "float" for side in sides) and any(self._is_narrow(s, facts) for s in sides):
            top = self.site.expr("jnp.asarray(x, dtype=float)", x=top)
        elif facts.value(node.right).dtype != "float" and self._may_be_narrow(node.left, facts):
            whole = syntax.integer(node.right)
            bottom = self.site.expr("1.0 * x", x=bottom) if whole is None else ast.Constant(float(whole))
        divisor = syntax.literal(node.right) or 0
        exact = divisor > 0 and float(divisor).hex().startswith("0x1.0000000000000p")
        if node in self.stepped and node not in self.looped and not exact and facts.value(node.left).rank != 0:
            # XLA divides an array by a scalar through its reciprocal, after which 49 / 49 rounds down to 0.
            self.site.note(f"{quoted(node)} is rounded to whole numbers, so its divisor is kept from the compiler")
            bottom = self.site.expr("jnp.where(jnp.isnan(x), jnp.nan, divisor)", x=top, divisor=bottom)
        return syntax.changed(node, left=top, right=bottom)

    def _subscript(self, node: ast.Subscript, facts: Facts) -> ast.expr | None:
        """JAX takes no list as an index."""
        parts = syntax.index_parts(node.slice)
        lists = [part for part in parts if facts.value(part).kind in ("list", "range")]
        if not lists or facts.value(node.value).kind == "dict":
            return self._lookup(node, facts) if isinstance(node.ctx, ast.Load) else None
        new = [self.site.expr("jnp.array(x)", x=self._done(p)) if p in lists else self._done(p) for p in parts]
        return syntax.changed(node, value=self._done(node.value), slice=syntax.join_index(new))

    def _lookup(self, node: ast.Subscript, facts: Facts) -> ast.expr | None:
        """An array that an object or a dict holds is not converted on entry, so it is where it is indexed."""
        path = syntax.path_of(node.value) or "_"
        if (
            path.isidentifier()
            or facts.qualified(node.value)
            or getattr(node.value, "attr", "") in ("shape", "T", "at")
        ):
            return None
        if facts.value(node.value).kind in ("dict", "tuple", "str") or not self.varying & names.reads(node.slice):
            return None
        return syntax.changed(node, value=self.site.expr("jnp.asarray(x)", x=node.value), slice=self._done(node.slice))


def _only_has(call: LibraryCall, *keywords: str) -> bool:
    return all(item.arg in keywords for item in call.node.keywords)


def _names_narrow_type(node: ast.AST) -> bool:
    words = (getattr(part, "attr", getattr(part, "id", getattr(part, "value", ""))) for part in names.walk(node))
    return any(isinstance(word, str) and word in NARROW_TYPES for word in words)
