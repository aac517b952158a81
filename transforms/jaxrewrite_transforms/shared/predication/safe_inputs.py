"""Harmless inputs for code that now runs where the original skipped it.

`jnp.where` discards the skipped value, but not a NaN in its gradient: a zero cotangent times an infinite or NaN
derivative is NaN. So whatever could be singular there, or could hold what the test was keeping out, is replaced first.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from jaxrewrite.api import (
    METADATA,
    OPS,
    UNLISTED,
    Block,
    Blocked,
    Facts,
    Named,
    Op,
    Stage,
    Update,
    assign,
    at_entry,
    callee_of,
    names,
    quoted,
    syntax,
    values_given,
)
from jaxrewrite_transforms.shared.predication.conditions import Side

LINEAR = Op(linear=True)
_NOT_FINITE = frozenset({"nan", "inf", "isnan", "isinf", "isfinite", "isposinf", "isneginf", "nan_to_num"})
_MOST_DEPTH = 3


@dataclass
class Gates:
    side: Side
    suspects: set[str] | None
    """The names that may hold NaN or infinity where the arm is skipped. None means all of them."""
    prelude: Block = field(default_factory=list)
    """Definitions that the last gated expression needs."""
    count: int = 0
    opaque: bool = False
    """Whether it met a call that it cannot see into."""
    hoists: bool = True
    _safe: dict[str, str] = field(default_factory=dict)
    _clean: set[str] = field(default_factory=set)

    @staticmethod
    def of(side: Side, test: ast.expr, passing: frozenset[str]) -> Gates:
        """`test` is the test as it was written. Only one of a mask, or for NaN or infinity, has suspects of its own.

        `passing` names what reaches the result where the arm is skipped. A NaN there spoils the result anyway,
        unless the test is there to catch it.
        """
        site, tested = side.site, side.site.place.varying | names.reads(test)
        if _tests_validity(test):
            return Gates(side, set(tested) if site.place.loops else None)
        expects_them = not site.scope.top.words.isdisjoint(_NOT_FINITE) or any(
            getattr(node, "value", None) in ("inf", "-inf", "nan")
            for node in site.scope.top.nodes
            if isinstance(node, ast.Constant)
        )
        return Gates(side, set(tested - passing) if expects_them or site.prefers("guarded") else set())

    def defined(self, name: str, value: ast.expr, facts: Facts) -> None:
        """Note that the arm has bound a name to an expression, as it was before gating."""
        self._safe.pop(name, None)
        if self._is_suspect(value) and self._is_linear(value, facts):
            self._clean.discard(name)
            self.suspects = None if self.suspects is None else self.suspects | {name}
        else:
            self._clean.add(name)

    def forget(self, bound: list[str]) -> None:
        self._safe = {name: safe for name, safe in self._safe.items() if name not in bound}

    def take_prelude(self) -> Block:
        prelude, self.prelude = self.prelude, []
        return prelude

    def gate(self, node: ast.expr, facts: Facts, exposed: bool = False) -> ast.expr:
        """`exposed` says that the node feeds something whose derivative depends on its value."""
        if self.side.site.marked("ported"):  # NumPy had no gradients to keep finite.
            return node
        value = facts.value(node)
        if isinstance(node, ast.Lambda | names.Comprehension) and is_singular(node, facts):
            raise Blocked(node, f"{quoted(node)} could make a gradient NaN where it is skipped", "use lax.cond")
        if isinstance(node, ast.Lambda | names.Comprehension | ast.Slice) or getattr(node, "attr", "") in METADATA:
            return node
        if value.stage == Stage.STATIC and not isinstance(node, ast.BinOp):
            return node
        if exposed and self._is_linear(node, facts) and not isinstance(node, ast.Tuple | ast.List | ast.Starred):
            return self._replaced(node, 1, facts) if self._is_suspect(node) and _may_be_float(node, facts) else node
        op, operands = _operation(node, facts)
        op = OPS["multiply"] if op is UNLISTED and _is_smooth_call(node, facts) else op
        self.opaque |= op is UNLISTED
        gated = {}
        for position, operand in enumerate(operands):
            if op is UNLISTED:
                gated[operand] = self._argument(operand, facts)
            elif position in op.singular and not _is_harmless(operand, op, facts) and _can_fail(node, facts):
                inner = self.gate(operand, facts, exposed=not self._is_linear(operand, facts))
                gated[operand] = self._replaced(inner, op.safe, facts)
            else:
                gated[operand] = self.gate(operand, facts, (exposed or not op.linear) and value.dtype != "bool")
        result: ast.expr = syntax.replace(node, gated.get)
        return result

    def _argument(self, node: ast.expr, facts: Facts) -> ast.expr:
        value, inner = facts.value(node), self.gate(node, facts)
        is_array = value.numeric or isinstance(node, ast.BinOp)
        return self._replaced(inner, 1, facts) if is_array and value.traced and _may_be_float(node, facts) else inner

    def _replaced(self, node: ast.expr, safe: float, facts: Facts) -> ast.expr:
        if isinstance(node, ast.Starred):
            return syntax.changed(node, value=self._replaced(node.value, safe, facts))
        if isinstance(node, ast.Name) and safe == 1 and node.id in self._safe:
            return syntax.load(self._safe[node.id])
        self.count += 1
        guarded = self.side.select(node, ast.Constant(safe), facts)
        if not (isinstance(node, ast.Name) and safe == 1 and self.hoists) or node.id.startswith("safe_"):
            return guarded
        name = self._safe[node.id] = self.side.site.fresh(f"safe_{node.id}")
        self._clean.add(name)
        self.prelude.append(assign(name, guarded))
        return syntax.load(name)

    def _is_suspect(self, node: ast.expr) -> bool:
        used = names.reads(node) - self._clean
        return bool(used if self.suspects is None else used & self.suspects)

    def _is_linear(self, node: ast.expr, facts: Facts) -> bool:
        op, operands = _operation(node, facts)
        return op.linear and all(self._is_linear(operand, facts) for operand in operands)


def _tests_validity(test: ast.expr) -> bool:
    compares = [node for node in names.walk(test) if isinstance(node, ast.Compare)]
    is_of_itself = any(syntax.same(node.left, node.comparators[0]) for node in compares)
    return not compares or is_of_itself or any(getattr(node, "attr", "") in _NOT_FINITE for node in names.walk(test))


def _is_smooth_call(node: ast.expr, facts: Facts, depth: int = 0) -> bool:
    """Whether it calls a function of the project in which no finite value makes a derivative infinite."""
    callee = callee_of(node.func, facts) if isinstance(node, ast.Call) and depth < _MOST_DEPTH else None
    if not isinstance(node, ast.Call) or callee is None:
        return False
    for inner, here in at_entry(callee, facts, values_given(callee, node, facts)).visit(callee.body):
        op, operands = _operation(inner, here) if isinstance(inner, ast.BinOp | ast.Call) else (LINEAR, [])
        if op is UNLISTED:
            if not (isinstance(inner, ast.Call) and _is_smooth_call(inner, here, depth + 1)):
                return False
        elif any(_is_risky(operands[k], op, here) for k in op.singular if k < len(operands)):
            return False
    return not any(isinstance(inner, ast.For | ast.While) for inner in callee.nodes)


def _is_risky(operand: ast.expr, op: Op, facts: Facts) -> bool:
    return _may_be_float(operand, facts) and not _is_harmless(operand, op, facts)


def _operation(node: ast.expr, facts: Facts) -> tuple[Op, list[ast.expr]]:
    """What the node does, and the operands through which a gradient can flow."""
    match node:
        case ast.BinOp(left, op, right):
            constant = [facts.value(side).stage == Stage.STATIC for side in (left, right)]
            if isinstance(op, ast.Div | ast.FloorDiv | ast.Mod):
                return (LINEAR if syntax.literal(right) or (constant[1] and facts.traced(left)) else OPS["divide"]), [
                    left,
                    right,
                ]
            if isinstance(op, ast.Pow):
                whole = (syntax.integer(right) or -1) > 0 or (syntax.literal(left) or 0) > 0
                return OPS["multiply" if whole else "power"], [left, right]
            return (OPS["multiply"] if isinstance(op, ast.Mult | ast.MatMult) and not any(constant) else LINEAR), [
                left,
                right,
            ]
        case ast.Call(_, args) if not Update.of(node):
            call = facts.call(node)
            return (
                (call.op, list(call.args))
                if call and call.qualified not in ("len", "min", "max")
                else (LINEAR if call else UNLISTED, list(args))
            )
        case ast.Call() if update := Update.of(node):
            return (LINEAR if update.method in ("set", "add") else OPS["multiply"]), [update.array, update.value]
        case ast.Subscript(base) | ast.Attribute(base):
            return LINEAR, [] if syntax.root_of(base) else [base]
    return LINEAR, [
        child for child in names.children(node) if isinstance(child, ast.expr) and not isinstance(node, ast.Lambda)
    ]


def is_singular(expression: ast.expr, facts: Facts) -> bool:
    """Whether a library function in it has an infinite derivative for some value of a traced operand."""
    for node, here in facts.visit_expression(expression):
        op, operands = _operation(node, here) if isinstance(node, ast.BinOp | ast.Call) else (LINEAR, [])
        risky = (operands[k] for k in op.singular if k < len(operands) and op is not UNLISTED and op is not OPS["exp"])
        if any(_is_risky(part, op, here) for part in risky):
            return True
    return False


def _may_be_float(node: ast.expr, facts: Facts) -> bool:
    value = facts.value(node)
    is_key = Named.RANDOM_KEY.fits(syntax.path_of(node) or "")
    plain = value.numeric or value.kind == "unknown"
    return plain and value.stage != Stage.STATIC and value.dtype in (None, "float") and not is_key


def _can_fail(node: ast.expr, facts: Facts) -> bool:
    """Integer arithmetic on arrays neither raises nor has a gradient."""
    return not (facts.traced(node) and facts.value(node).dtype in ("int", "bool"))


def _is_harmless(operand: ast.expr, op: Op, facts: Facts) -> bool:
    """Whether a singular function is finite on every value of the operand."""
    if syntax.literal(operand) is not None:
        return True
    if op is OPS["exp"]:
        return (
            isinstance(operand, ast.UnaryOp) and isinstance(operand.op, ast.USub) and _sign(operand.operand, facts) >= 0
        )
    return op.safe == 1 and _sign(operand, facts) > 0


def _sign(node: ast.expr, facts: Facts) -> int:
    """1 if it is always positive, 0 if it is never negative, else -1."""
    if (number := syntax.literal(node)) is not None:
        return (number > 0) - (number < 0)
    match node:
        case ast.BinOp(left, ast.Add(), right):
            signs = _sign(left, facts), _sign(right, facts)
            return max(signs) if min(signs) >= 0 else -1
        case ast.BinOp(left, ast.Mult(), right):
            return 0 if syntax.same(left, right) else min(_sign(left, facts), _sign(right, facts))
        case ast.BinOp(left, ast.Pow(), right):
            return max(_sign(left, facts), 0 if (syntax.integer(right) or 1) % 2 == 0 else -1)
    if (call := facts.call(node)) and call.args:
        if call.name in ("max", "maximum") and len(call.args) > 1 and call.library != "method":
            return max(_sign(arg, facts) for arg in call.args)
        if call.name == "where" and len(call.args) == 3:
            test, yes, no = call.args
            takes_greater = syntax.same(test, ast.Compare(yes, [ast.Gt()], [no]))
            return (max if takes_greater else min)(_sign(yes, facts), _sign(no, facts))
        if call.name in ("abs", "square", "exp", "norm"):
            return 0
        if call.name in ("sum", "mean", "sqrt"):
            return min(_sign(call.args[0], facts), int(call.name == "sqrt"))
    return -1
