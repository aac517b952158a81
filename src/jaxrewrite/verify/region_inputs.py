"""What the statements above a region fix about its inputs. The check varies only the rest."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.poly import Poly
from jaxrewrite.analysis.summaries import at_entry
from jaxrewrite.analysis.values import UNKNOWN
from jaxrewrite.language import names, syntax
from jaxrewrite.language.parsing import expression_tree, module_tree, split_lines
from jaxrewrite.project.program import Module
from jaxrewrite.runner.messages import Site
from jaxrewrite.verify.changes import Block, Subject, site_of
from jaxrewrite.verify.inputs import moves
from jaxrewrite.verify.inputs.drafts import Draft
from jaxrewrite.verify.inputs.guessing import SIZE
from jaxrewrite.verify.inputs.slots import FILLED, Slot
from jaxrewrite.verify.inputs.ties import Ties, solved

_SMALL = 8
"""A size up to this that the code spells out stays as it is. A larger one may be cut down, with all that share it."""
_GAP = 2
_LITERAL = "_jaxrewrite_literal_"


class LeadUp:
    def __init__(self, text: str, region: Subject) -> None:
        block = region.definition.body
        tree = _with_open_literals(module_tree(text), _large_literals(block))
        module, start = Module(tree, split_lines(text)), site_of(block[0])
        scope = next((one for one in module.functions if _holds(one.node, start)), module.scope)
        self._facts = _facts_at(start, at_entry(scope, with_callers=False), scope.body)
        above = next(_statements_above(start, tree), ())
        self._starts = {name: self._start_of(name, above) for name in names.changes(block)}

    def _start_of(self, name: str, above: Block) -> float | None:
        """The number that a variable was last filled with, as by `out = jnp.zeros(n)` or `total = 0.0`."""
        last = next((statement for statement in reversed(above) if name in names.changes(statement)), None)
        value = dict(syntax.definitions_in(last)).get(name) if last else None
        call = self._facts.call(value) if self._facts and value else None
        if call is None or call.op.role not in ("constructor", "like"):
            return syntax.literal(value)
        return {"zeros": 0, "empty": 0, "ones": 1}.get(
            call.name.removesuffix("_like"), syntax.literal(call.argument(1, "fill_value"))
        )

    def imposed_on(self, draft: Draft) -> Draft:
        """What a real value contradicts is not imposed, so a fault of the analysis excuses no rewrite."""
        members: dict[str, Poly] = {}
        now: dict[str, int] = {}
        real = {slot.path for slot in draft.live() if slot.recorded is not None}
        for slot, axis, size in sorted(_related(list(self._sizes(draft))), key=lambda one: one.slot.path not in real):
            value = int(moves.scalar(draft, slot)) if axis is None else draft.shape(slot)[axis]
            if axis is not None and members.get(slot.dims[axis], size) != size:
                draft = draft.with_own_axis(slot, axis, value)
            member = slot.path if axis is None else draft.slots[slot.path].dims[axis]
            members[member], now[member] = size, value
            real |= {member} if slot.path in real else set()
        unknowns = solved(members, now)
        members = {member: size for member, size in members.items() if size.atoms <= unknowns.keys()}
        due = Ties(members, unknowns).sizes
        members = {m: size for m, size in members.items() if due[m] == now[m] or (m not in real and due[m] >= 0)}
        fixed = {m: replace(draft.axes[m], fixed=True) for m in members if m in draft.axes and not members[m].atoms}
        ties = Ties(members, unknowns, {atom: SIZE for atom in unknowns if _LITERAL in atom})
        for slot in (slot for slot in draft.live() if self._starts.get(slot.path) is not None):
            draft = draft.with_slots([slot], style=FILLED, centre=self._starts[slot.path])
        return replace(draft, ties=ties, axes={**draft.axes, **fixed}).with_sizes({})

    def _sizes(self, draft: Draft) -> Iterator[_Size]:
        """It also notes the ranks that are fixed."""
        for slot in (slot for slot in draft.live() if slot.path.isidentifier() and slot.kind != "key"):
            value = self._facts.value(syntax.load(slot.path)) if self._facts else UNKNOWN
            if value.sure_rank == len(slot.dims):
                slot.hole.rank = value.sure_rank
            if value.poly and moves.counts([slot]):
                yield _Size(slot, None, value.poly)
            yield from (_Size(slot, axis, size) for axis in range(len(slot.dims)) if (size := value.size(axis)))


class _Size(NamedTuple):
    slot: Slot
    axis: int | None
    """None for the value of an integer."""
    poly: Poly


def _related(sizes: list[_Size]) -> list[_Size]:
    """Without those that are free after all. A constant integer stays only beside a constant size, which it may set."""
    users = Counter(atom for one in sizes for atom in one.poly.atoms)
    has_constant_axis = any(one.axis is not None and not one.poly.atoms for one in sizes)

    def is_related(axis: int | None, poly: Poly) -> bool:
        if not poly.atoms:
            return axis is not None or (has_constant_axis and poly.offset > 1)
        return any(users[atom] > 1 or (axis is not None and _LITERAL in atom) for atom in poly.atoms)

    return [one for one in sizes if is_related(one.axis, one.poly)]


def _large_literals(code: names.Code) -> set[int]:
    constants = (node.value for node in names.walk(code) if isinstance(node, ast.Constant))
    return {value for value in constants if type(value) is int and value > _SMALL}


def _with_open_literals(tree: ast.Module, kept: Collection[int]) -> ast.Module:
    """Each large integer as an unknown, which those that lie close share. Not those that lie close to `kept`."""
    bases: dict[int, int] = {}
    for value in sorted(_large_literals(tree)):
        bases[value] = next((bases[value - gap] for gap in range(1, _GAP + 1) if value - gap in bases), value)
    closed = {bases[value] for value in kept}

    def opened(node: ast.AST) -> ast.AST | None:
        if not (isinstance(node, ast.Constant) and type(node.value) is int and node.value in bases):
            return None
        base = bases[node.value]
        unknown = expression_tree(f"len({_LITERAL}{base}) + {node.value - base}")
        syntax.forget_places(unknown)
        return node if base in closed else ast.copy_location(unknown, node)

    changed: ast.Module = syntax.replace(tree, opened)
    return changed


def _holds(node: ast.AST, start: Site) -> bool:
    return isinstance(node, ast.FunctionDef) and node.lineno < start[0] <= (node.end_lineno or 0)


def _facts_at(start: Site, entry: Facts, block: Block) -> Facts | None:
    for node, facts in entry.visit(block):
        if isinstance(node, ast.stmt) and site_of(node) == start:
            return facts
        if isinstance(node, ast.FunctionDef) and _holds(node, start):
            return _facts_at(start, facts.in_function(node), node.body)
    return None


def _statements_above(start: Site, tree: ast.Module) -> Iterator[Block]:
    """Those in the same block."""
    inner = (
        block for node in names.walk(tree, ast.expr) if isinstance(node, ast.stmt) for block in syntax.blocks_of(node)
    )
    for block in (tree.body, *inner):
        yield from (block[:index] for index, statement in enumerate(block) if site_of(statement) == start)
