"""Keep generated inputs inside a rewrite's assumptions, and hold recorded ones against them."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from jaxrewrite.assumptions import Assumption, AssumptionKind, Excluded, Predicate
from jaxrewrite.runner.messages import Items, Overrun, Site, Table
from jaxrewrite.verify.inputs.drafts import Draft
from jaxrewrite.verify.inputs.slots import Slot
from jaxrewrite.verify.inputs.usage.unknowns import Demands, Hole, View

_ON_VALUES: tuple[Excluded, ...] = ("negative", "zero", "non-finite", "empty", "unsorted")
_ON_ARMS = (Predicate.ARMS_ALIKE, Predicate.RESULTS_ALIKE, Predicate.ARMS_BROADCAST)
_ON_MASK_LENGTHS = (Predicate.AS_LONG_AS_MASK, Predicate.AXIS_AS_LONG_AS_MASK)


class Limits:
    def __init__(
        self, assumptions: Sequence[Assumption] | None, facts: Demands, function: str, tree: ast.Module
    ) -> None:
        self.declared = assumptions is not None
        """Whether all that is assumed is listed, so that anything else may be varied."""
        self.bounded: dict[Site, Assumption] = {}
        """The subscripts that are assumed to stay inside their arrays."""
        self.arms_alike = any(told.predicate in _ON_ARMS for told in assumptions or ())
        """Whether other sizes may give the arms of a branch unequal shapes, which the rewrite may then refuse."""
        self._direct: list[tuple[Assumption, View]] = []
        self._reached: dict[AssumptionKind | Excluded, set[Hole]] = {}
        for assumption in assumptions or ():
            scope = (assumption.function or function).rpartition(".")[2].strip("<>")
            view = facts.spelt.get((scope, assumption.subject), (None, None))[1]
            self._reached.setdefault(assumption.kind, set()).update(_inputs_of(assumption.subject, scope, facts))
            for excluded, subject in itertools.product(assumption.predicate.excludes, assumption.subjects):
                self._reached.setdefault(excluded, set()).update(_inputs_of(subject, scope, facts))
            if assumption.kind == "length":
                self.bounded |= dict.fromkeys(_subscripts(tree, assumption.subject), assumption)
            if view:
                self._direct.append((assumption, view))
                _take_for_granted(assumption, view)
            if assumption.predicate in _ON_MASK_LENGTHS:
                _join_axes(assumption, scope, facts)

    def forbids(self, slot: Slot, *topics: AssumptionKind | Excluded) -> bool:
        """Whether an assumption of one of these kinds, or that excludes one of these inputs, bears on the slot."""
        return any(slot.hole in self._reached.get(topic, ()) for topic in topics)

    def allows(self, draft: Draft) -> bool:
        for slot in draft.live():
            if self.forbids(slot, *_ON_VALUES) and (data := draft.value(slot).data) is not None:
                broken: dict[Excluded, bool] = {
                    "negative": slot.kind != "key"
                    and bool((data.real < 0).any())
                    and (slot.kind == "int" or not slot.dims),
                    "zero": slot.kind == "int" and not slot.dims and not data.any(),
                    "non-finite": not np.isfinite(data).all(),
                    "empty": not data.size,
                    "unsorted": data.ndim == 1 and bool((data.real[1:] < data.real[:-1]).any()),
                }
                if self.forbids(slot, *(topic for topic, is_broken in broken.items() if is_broken)):
                    return False
        return not self.broken_by(draft, ported=True)

    def concrete(self, draft: Draft) -> tuple[str, ...]:
        return tuple(slot.path for slot in draft.live() if self.forbids(slot, "concrete"))

    def broken_by(self, draft: Draft, *, ported: bool = False) -> Assumption | None:
        nodes = dict((*draft.positional, *draft.keywords))
        for assumption, view in self._direct:
            listed = isinstance(nodes.get(view.hole.path), Items | Table) and not view.dropped
            if assumption.kind == "array" and listed and assumption.predicate is not Predicate.ARRAY_OR_ROWS:
                return assumption
            for slot in (slot for slot in draft.live() if slot.hole is view.hole):
                narrowed = slot.library == "numpy" and slot.dtype == "float64" and not (draft.wide or ported)
                # How many axes an index drops is only a guess, which cannot overrule what was seen.
                is_direct = slot.library != "key" and not (view.dropped and assumption.source == "recording")
                broken = {
                    "array": narrowed and not _survives_32_bits(slot, assumption),
                    "boolean": slot.kind != "bool",
                    "float": slot.kind != "float" and slot.library != "python",
                    "rank": is_direct and assumption.value not in (None, len(slot.dims) - len(view.dropped)),
                    "wide": slot.dtype.endswith(("8", "16")),
                }
                if broken.get(assumption.kind):
                    return assumption
        return None

    def overrun_by(self, overruns: Iterable[Overrun]) -> Assumption | None:
        """A slice that is cut short may still be one that the rewrite handles, so the comparison decides."""
        return next((self.bounded[o.site] for o in overruns if o.site in self.bounded and not o.sliced), None)


def _inputs_of(expression: str, scope: str, facts: Demands) -> set[Hole]:
    """The inputs that reach an expression, with all their parts."""

    def reaching(spelling: str) -> frozenset[Hole]:
        return facts.spelt.get((scope, spelling), (frozenset(), None))[0]

    holes = reaching(expression) or frozenset().union(*map(reaching, re.findall(r"\w+", expression)))
    return {part for hole in holes for part in hole.family()}


def _survives_32_bits(slot: Slot, assumption: Assumption) -> bool:
    return (
        assumption.predicate is Predicate.ARRAY_OR_NARROW
        and slot.recorded is not None
        and bool((slot.recorded.astype("float32") == slot.recorded).all())
    )


def _subscripts(tree: ast.Module, subject: str) -> Iterator[Site]:
    """Those of one array, or all if it is not indexed under that name."""
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Subscript)]
    own = [node for node in nodes if ast.unparse(node.value).removesuffix(".at") == subject]
    return ((node.lineno, node.col_offset) for node in own or nodes)


def _take_for_granted(assumption: Assumption, view: View) -> None:
    hole = view.hole
    match assumption.kind:
        case "boolean":
            hole.roles -= {"integer", "discrete", "float"}
            hole.roles.add("mask")
        case "float" if not hole.has("count", "slice", "index"):
            hole.roles.add("float")
        case "concrete" if hole.parts:
            hole.roles.add("tuple")
        case "rank" if assumption.value is not None:
            view.exactly(assumption.value)
        case "array" if hole.element and hole.element.parts and not hole.has("list", "mapping"):
            hole.roles.add("array")
        case "array" if not hole.keys and not hole.attributes and assumption.predicate is not Predicate.ARRAY_OR_ROWS:
            hole.roles -= {"list", "numpy"}
            hole.roles.update(["array"] if hole.parts or hole.element else [])


def _join_axes(assumption: Assumption, scope: str, facts: Demands) -> None:
    array, mask = (facts.shapes.get((scope, subject)) for subject in assumption.subjects)
    if array and mask:
        array.axis(assumption.value or 0).join(mask.axis(0))
