"""Keep generated inputs inside a rewrite's assumptions, and hold recorded ones against them."""

from __future__ import annotations

import re
from collections.abc import Iterable

from jaxrewrite.model import Assumption, AssumptionKind
from jaxrewrite.runner.messages import Items, Overrun, Table
from jaxrewrite.verify.inputs.drafts import Draft
from jaxrewrite.verify.inputs.facts import Facts, Hole, View
from jaxrewrite.verify.inputs.slots import Slot


class Limits:
    def __init__(self, assumptions: Iterable[Assumption] | None, facts: Facts, function: str) -> None:
        self.declared = assumptions is not None
        """Whether all that is assumed is listed, so that anything else may be varied."""
        self._direct: list[tuple[Assumption, View]] = []
        self._reached: dict[AssumptionKind, set[Hole]] = {}
        self._everywhere: set[AssumptionKind] = set()
        self.within_bounds = False
        for assumption in assumptions or ():
            scope = (assumption.function or function).rpartition(".")[2].strip("<>")
            taint, view = facts.spelt.get((scope, assumption.subject), (None, None))
            if taint is None:
                mentioned = (
                    facts.spelt.get((scope, name)) for name in re.findall(r"\w+", assumption.subject)
                )
                taint = frozenset(hole for found in mentioned if found for hole in found[0])
            if assumption.kind == "wide" or not assumption.subject:
                self._everywhere.add(assumption.kind)
            self._reached.setdefault(assumption.kind, set()).update(
                part for hole in taint for part in hole.family()
            )
            self.within_bounds |= assumption.kind == "length"
            if view:
                self._direct.append((assumption, view))
                _take_for_granted(assumption, view)

    def forbids(self, slot: Slot, *kinds: AssumptionKind) -> bool:
        """Whether an assumption of one of these kinds, or a free-form one, bears on the slot."""
        return any(
            kind in self._everywhere or slot.hole in self._reached.get(kind, ()) for kind in (*kinds, "other")
        )

    def pins(self, slot: Slot, *kinds: AssumptionKind) -> bool:
        return any(view.hole is slot.hole and assumption.kind in kinds for assumption, view in self._direct)

    def concrete(self, draft: Draft) -> tuple[str, ...]:
        return tuple(slot.path for slot in draft.live() if slot.hole in self._reached.get("concrete", ()))

    def broken_by(self, draft: Draft, *, ported: bool = False) -> Assumption | None:
        nodes = dict((*draft.positional, *draft.keywords))
        for assumption, view in self._direct:
            if (
                assumption.kind == "array"
                and not view.dropped
                and isinstance(nodes.get(view.hole.path), Items | Table)
            ):
                return assumption
            for slot in (slot for slot in draft.live() if slot.hole is view.hole):
                narrowed = slot.library == "numpy" and slot.dtype == "float64" and not (draft.wide or ported)
                broken = {
                    "array": narrowed,
                    "boolean": slot.kind != "bool",
                    "float": slot.kind != "float" and slot.library != "python",
                    "rank": len(slot.dims) - len(view.dropped) != assumption.value
                    and assumption.value is not None,
                    "wide": slot.dtype.endswith(("8", "16")),
                }
                if broken.get(assumption.kind):
                    return assumption
        return None

    def overrun_by(self, overruns: Iterable[Overrun]) -> Assumption | None:
        paths = {overrun.path for overrun in overruns}
        return next((a for a, view in self._direct if a.kind == "length" and view.hole.path in paths), None)


def _take_for_granted(assumption: Assumption, view: View) -> None:
    hole = view.hole
    match assumption.kind:
        case "boolean":
            hole.roles -= {"integer", "discrete", "float"}
            hole.roles.add("mask")
        case "float" if not hole.has("count", "slice", "index"):
            hole.roles.add("float")
        case "rank" if assumption.value is not None:
            view.exactly(assumption.value)
        case "array" if not hole.keys and not hole.attributes:
            hole.roles -= {"list", "numpy"}
            hole.roles.update(["array"] if hole.parts or hole.element else [])
