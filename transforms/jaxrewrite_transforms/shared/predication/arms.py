"""Runs both arms of a branch, and lets each take effect only where it would have run."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field, replace

from jaxrewrite.api import Block, Blocked, Facts, Role, Site, Update, assign, names, quoted, syntax, tidy
from jaxrewrite_transforms.shared.predication.arm_shapes import may_outgrow
from jaxrewrite_transforms.shared.predication.conditions import Side, truth_value
from jaxrewrite_transforms.shared.predication.earlier_values import reads_for_value
from jaxrewrite_transforms.shared.predication.safe_inputs import Gates

NEUTRAL_UPDATES = {"add": 0, "subtract": 0, "multiply": 1, "mul": 1, "divide": 1, "power": 1}
NEUTRAL_OPERANDS: dict[type[ast.operator], int] = {ast.Add: 0, ast.Sub: 0, ast.Mult: 1}


def accumulation(statement: ast.stmt) -> tuple[str, ast.operator, ast.expr] | None:
    """The name, operator and term of `total += term`, however it is spelt."""
    if (pair := syntax.assigned(statement)) is None or not isinstance(pair[1], ast.BinOp):
        return None
    name, value = pair[0], pair[1]
    if syntax.path_of(value.left) == name:
        return name, value.op, value.right
    if syntax.path_of(value.right) == name and isinstance(value.op, ast.Add | ast.Mult | ast.BitOr | ast.BitAnd):
        return name, value.op, value.left
    return None


def in_turn(statement: ast.stmt) -> Block:
    """`total = total + a + b` as one statement for each term. Added to each other first, narrow terms would wrap."""
    match syntax.assigned(statement):
        case name, ast.BinOp(ast.BinOp() as head, ast.Add() | ast.Sub() as op, last) if name not in names.reads(last):
            earlier = in_turn(assign(name, head))
            if all((found := accumulation(one)) and isinstance(found[1], ast.Add | ast.Sub) for one in earlier):
                return [*earlier, assign(name, ast.BinOp(syntax.load(name), op, last))]
    return [statement]


def is_update(statement: ast.stmt) -> bool:
    """Whether it can be made a no-op by changing its operand."""
    found = accumulation(in_turn(statement)[0])
    return bool(
        Update.in_place(statement)
        or (found and type(found[1]) in NEUTRAL_OPERANDS and found[0] not in names.reads(found[2]))
    )


def choose(side: Side, mine: ast.expr, otherwise: ast.expr, facts: Facts) -> ast.expr:
    """One of two values, which may be pytrees."""
    site, values = side.site, [facts.value(mine), facts.value(otherwise)]
    for node, value in zip((mine, otherwise), values, strict=True):
        if value.kind in ("none", "str", "callable", "range"):
            what = "None" if value.kind == "none" else f"a {value.kind}"
            raise Blocked(
                node,
                f"{quoted(node)} is {what}, which cannot be chosen on traced data",
                "use an array with a sentinel value",
            )
    if isinstance(mine, ast.Tuple) and isinstance(otherwise, ast.Tuple) and len(mine.elts) == len(otherwise.elts):
        return ast.Tuple(
            [choose(side, a, b, facts) for a, b in zip(mine.elts, otherwise.elts, strict=True)], ast.Load()
        )
    if syntax.same(mine, otherwise):
        return mine
    if any(value.kind in ("list", "tuple", "dict", "object") for value in values):
        if any(value.numeric for value in values) or (
            values[0].size() != values[1].size() and values[0].items and values[1].items
        ):
            raise Blocked(mine, f"{quoted(mine)} and {quoted(otherwise)} differ in structure")
    elif any(value.numeric for value in values) or any(_is_arithmetic(site, node) for node in (mine, otherwise)):
        return side.select(mine, otherwise, facts)
    yes, no = (mine, otherwise) if side.taken else (otherwise, mine)
    return site.expr("jax.tree.map(partial(jnp.where, test), yes, no)", test=side.test, yes=yes, no=no)


def _is_arithmetic(site: Site, node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare):
        return True
    operands = (
        part for n in site.scope.top.nodes if isinstance(n, ast.BinOp | ast.Compare) for part in names.children(n)
    )
    return isinstance(node, ast.Name) and any(getattr(part, "id", None) == node.id for part in operands)


@dataclass
class Predication:
    site: Site
    outputs: frozenset[str]
    """The names that are read after the branch."""
    facts: Facts
    """What holds after the statements that have been made so far."""
    temporaries: set[str] = field(default_factory=set)
    other_arm: dict[str, str] = field(default_factory=dict)
    """For an output that both arms set, the temporary that holds the first arm's value."""

    constants: dict[str, ast.expr] = field(default_factory=dict)
    untouched: frozenset[str] = frozenset()
    """The names that the arms read and neither sets."""

    def run(self, yes: Gates, body: Block, no: Gates, orelse: Block) -> Block:
        self.untouched = names.reads([*body, *orelse]).difference(names.binds([*body, *orelse]))
        set_by_both = {pair[0] for s in orelse if (pair := syntax.assigned(s)) and not is_update(s)}
        set_by_both &= {
            name for name in names.always_binds(body) if len([s for s in orelse if name in names.binds(s)]) == 1
        }
        needed_later = names.live_before(orelse) - self.outputs
        body, final = self._renamed(body, (set_by_both & self.outputs) | needed_later)
        first = self._arm(body, yes)
        self.other_arm = {name: temporary for name, temporary in final.items() if name in set_by_both}
        return first + self._arm(self._renamed(orelse, set())[0], no)

    def _renamed(self, arm: Block, entirely: set[str] | frozenset[str]) -> tuple[Block, dict[str, str]]:
        """With temporaries for the names in `entirely`, and for each value of an output but its last."""
        result: Block = []
        current: dict[str, str] = {}
        for position, statement in enumerate(arm):
            pair = syntax.assigned(statement)
            if pair is None:
                fresh = [name for name in names.binds(statement) if name in entirely and name not in current]
                current |= {name: self._temporary(name) for name in fresh}
                kept = [
                    name for name in fresh if name in names.live_before([statement], fresh) and name in self.facts.bound
                ]
                result += [*(assign(current[name], name) for name in kept), syntax.substitute(statement, current)]
                continue
            name, value = pair[0], syntax.substitute(pair[1], current)
            again = any(
                (later := syntax.assigned(s)) and later[0] == name and not is_update(s) for s in arm[position + 1 :]
            )
            if name in entirely or (again and name in self.outputs):
                current[name] = self._temporary(name)
                result.append(assign(current[name], value))
            else:
                result.append(assign(name, value) if current.pop(name, None) else syntax.substitute(statement, current))
        return result, current

    def _temporary(self, name: str) -> str:
        fresh = self.site.fresh(f"new_{name}", f"next_{name}", role=Role.VALUE_OF_AN_ARM, source=name)
        self.temporaries.add(fresh)
        return fresh

    def _arm(self, arm: Block, gates: Gates) -> Block:
        result: Block = []
        for statement in arm:
            result += self._statement(statement, gates)
        return result

    def _emit(self, gates: Gates, *statements: ast.stmt) -> Block:
        block = [*gates.take_prelude(), *statements]
        self.temporaries.update(names.binds(block[: len(block) - len(statements)]))
        self.facts = self.facts.after(block)
        return block

    def _statement(self, statement: ast.stmt, gates: Gates) -> Block:
        if pair := syntax.assigned(statement):
            return self._assignment(statement, *pair, gates)
        match statement:
            case ast.Assign([ast.Tuple(targets) | ast.List(targets)], value) if all(
                isinstance(t, ast.Name) for t in targets
            ):
                bound = names.binds(targets)
                spare = {name: self._temporary(name) for name in bound if name in self.outputs}
                if spare and isinstance(value, ast.Tuple) and len(value.elts) == len(bound):
                    spare = {name: spare.get(name) or self._temporary(name) for name in bound}
                    first = self._arm(
                        [assign(spare[name], item) for name, item in zip(bound, value.elts, strict=True)], gates
                    )
                else:
                    renamed = syntax.substitute(statement.targets, spare)
                    first = self._emit(
                        gates, syntax.changed(statement, targets=renamed, value=gates.gate(value, self.facts))
                    )
                    gates.forget(bound)
                return first + self._arm([assign(name, temporary) for name, temporary in spare.items()], gates)
            case ast.If() | ast.For():
                outer, blocks = self.facts, {}
                for name in ("body", "orelse"):
                    self.facts, inner = outer.inside(statement), replace(gates, _safe={}, prelude=[])
                    blocks[name] = self._arm(getattr(statement, name), inner)
                    gates.count, gates.opaque = inner.count, inner.opaque
                self.facts = outer
                gates.forget(names.binds(statement))
                self.constants = {n: v for n, v in self.constants.items() if n not in names.binds(statement)}
                return self._emit(gates, syntax.changed(statement, **blocks))
            case ast.Pass():
                return []
        stores = [n for n in names.walk([statement], (ast.FunctionDef,)) if isinstance(getattr(n, "ctx", 0), ast.Store)]
        touched = [*map(syntax.root_of, stores), *names.binds(statement), *(syntax.appended(statement) or [""])[:1]]
        if isinstance(statement, ast.While) or self.outputs.intersection(touched):
            raise Blocked(statement, f"{quoted(statement)} cannot be made to depend on traced data")
        return self._emit(gates, statement)

    def _old_value(self, name: str) -> ast.expr:
        """A flag or a default that was set just above reads better as the constant that it is."""
        found = self.site.definition(name)
        unchanged = self.facts.bound[name] is self.site.facts.bound.get(name)
        return found[1] if found and unchanged and syntax.literal(found[1]) is not None else syntax.load(name)

    def _assignment(self, statement: ast.stmt, name: str, value: ast.expr, gates: Gates) -> Block:
        side, update, total = gates.side, Update.in_place(statement), accumulation(statement)
        operand = update.value if update else total[2] if total and is_update(statement) else value
        if total and not update and may_outgrow(side.site, name, operand, self.facts):
            operand = value
        gated = gates.gate(operand if name in self.outputs and name not in self.other_arm else value, self.facts)
        facts = self.facts.after(gates.prelude)
        gates.defined(name, value, self.facts)
        self.constants.pop(name, None)
        is_fixed = syntax.literal(value) is not None or truth_value(value, facts) is not None
        if name not in self.outputs and (is_fixed or (isinstance(value, ast.Name) and value.id in self.untouched)):
            self.constants[name] = value
        if name in self.other_arm:
            first = self.other_arm[name]
            result = choose(side, gated, self.constants.get(first) or syntax.load(first), facts)
        elif name not in self.outputs or (name not in facts.bound and operand is value):
            result = gated
        elif not facts.is_bound(name):
            raise Blocked(statement, f"`{name}` may have no value before this", "give it a starting value")
        elif update:
            neutral = NEUTRAL_UPDATES.get(update.method)
            result = replace(
                update, value=side.select(gated, update.slot if neutral is None else ast.Constant(neutral), facts)
            ).node()
            if neutral is None and not _is_one_slot(update, facts, side.site.marked("ported")):
                # Where indices repeat, writing back an old value could undo a real write.
                result = side.select(replace(update, value=gated).node(), syntax.load(name), facts)
        elif total and operand is not value:
            identity, old = NEUTRAL_OPERANDS[type(total[1])], facts.value(syntax.load(name))
            is_logical = old.dtype == "bool" and old.kind != "number" and not old.weak
            term = side.select(gated, ast.Constant(bool(identity) if is_logical else identity), facts)
            result = ast.BinOp(syntax.load(name), total[1], term)
        else:
            result = choose(side, gated, self._old_value(name), facts)
        if (
            isinstance(statement, ast.AugAssign)
            and isinstance(result, ast.BinOp)
            and syntax.path_of(result.left) == name
        ):
            return self._emit(gates, syntax.changed(statement, op=result.op, value=result.right))
        return self._emit(gates, statement if result is value else _at(statement, assign(name, result)))


def _is_one_slot(update: Update, facts: Facts, unless_known: bool) -> bool:
    ranks = (0, None) if unless_known else (0,)
    values = [facts.value(p) for p in syntax.index_parts(update.index) if not isinstance(p, ast.Slice | ast.Constant)]
    return all(value.rank in ranks and (value.rank == 0 or value.dtype != "bool") for value in values)


def _at(old: ast.stmt, new: ast.stmt) -> ast.stmt:
    """`new`, with the comments of `old`."""
    if not syntax.is_generated(old):
        ast.copy_location(syntax.header_of(new)[0], old)
    return new


def predicated(
    site: Site, facts: Facts, test: ast.expr, written: ast.expr, arms: tuple[Block, Block], outputs: frozenset[str]
) -> tuple[Block, list[Gates]]:
    """Straight-line code for `if test: ... else: ...`, and the gates that it took."""
    passing = [reads_for_value(tidy.drop_dead(arm, outputs)) | (outputs - names.always_binds(arm)) for arm in arms]
    gates = [Gates.of(Side(site, test, taken), written, passing[taken]) for taken in (True, False)]
    work = Predication(site, outputs, facts)
    yes, no = ([part for one in arm for part in (in_turn(one) if is_update(one) else [one])] for arm in arms)
    block = tidy.drop_dead(work.run(gates[0], yes, gates[1], no), outputs)
    block = tidy.inline(block, {name for name in work.temporaries if not name.startswith("safe_")}, outputs, width=160)
    return syntax.replace(block, _without_idle_choice), gates


def _without_idle_choice(node: ast.AST) -> ast.expr | None:
    match node:
        case ast.Call(ast.Attribute(_, "where"), [_, ast.Name(yes) as same, ast.Name(no)]) if yes == no:
            return same if syntax.is_generated(node) else None
    return None
