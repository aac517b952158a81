"""Why a piece of code has to stay as it is."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Literal

from jaxrewrite.assumptions import excerpt
from jaxrewrite.language.names import Code
from jaxrewrite.language.syntax import line_of, text


class Blocked(Exception):
    """A rewrite would be wrong, or cannot be shown to be right. `at` is the code that blocks it."""

    def __init__(self, at: Code, reason: str, advice: str = "") -> None:
        super().__init__(reason)
        self.line, self.reason, self.advice = line_of(at), reason, advice

    def within(self, call: ast.Call, same_file: bool) -> Blocked:
        """The same obstacle, as seen from a call of the function that holds it."""
        place = f" (line {self.line})" if self.line and same_file else ""
        return Blocked(call, f"in {quoted(call.func)}{place}, {self.reason}", self.advice)


class PassedOver(Blocked):
    """The code is fine as it is. Only `--verbose` mentions it."""


class LayerUse(Blocked):
    """A call that builds or runs a layer. JAX's own loops would lose its variables, and its library's need not."""

    def __init__(self, call: ast.Call, dotted: str, *, builds: bool = False) -> None:
        reason = f"{quoted(call.func)} builds or updates a layer, and a traced body would share one among all steps"
        super().__init__(call, reason, "use the library's own scan or vmap, such as flax.linen.scan or flax.nnx.scan")
        self.call, self.builds = call, builds
        self.dotted = dotted
        """The library's class or function that is reached in the end. Empty if nothing shows it."""

    def within(self, call: ast.Call, same_file: bool) -> LayerUse:
        return LayerUse(call, self.dotted, builds=self.builds)


class Printing(Blocked):
    """A `jax.debug.print`. It prints at every step of a scan, but would in both arms of a `where`."""

    def __init__(self, call: ast.Call, *, is_ordered: bool) -> None:
        super().__init__(call, "`jax.debug.print` has to run once for each step, in turn", "print after the loop")
        self.is_ordered = is_ordered

    def within(self, call: ast.Call, same_file: bool) -> Printing:
        return Printing(call, is_ordered=self.is_ordered)


class Storing(Blocked):
    """A store to an attribute or an item. A step may make it, if it is given what was there and returns what is."""

    def __init__(self, at: Code, reason: str, target: ast.expr) -> None:
        super().__init__(at, reason, "keep the value in a variable")
        self.target = target

    def within(self, call: ast.Call, same_file: bool) -> Storing:
        return Storing(call, super().within(call, same_file).reason, self.target)


def require_in_order(prints: Sequence[Printing]) -> None:
    if len(prints) > 1 and (loose := next((one for one in prints if not one.is_ordered), None)):
        loose.reason, loose.advice = "compiled code may reorder its calls of `jax.debug.print`", "pass `ordered=True`"
        raise loose


Need = Literal["truth", "size", "mask", "host", "table", "store", "text"]


class Obstacle(Blocked):
    """Code that needs the value of `operand`, which tracing does not give it."""

    def __init__(self, at: ast.AST, need: Need, operand: ast.expr, is_sure: bool, reason: str, advice: str) -> None:
        super().__init__(at, reason, advice)
        self.node, self.need, self.operand = at, need, operand
        self.is_sure = is_sure
        """Whether the operand is known to be a tracer, and not only taken for one."""


def quoted(node: ast.AST) -> str:
    """A short excerpt for a message."""
    return excerpt(text(node))
