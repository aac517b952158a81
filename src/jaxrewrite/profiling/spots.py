"""The places to work on: the time of a profile, gathered by what would mend it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from jaxrewrite.pipeline.remedies import Remedies, Remedy
from jaxrewrite.profiling.tree import Statement, Tree
from jaxrewrite.runner.messages import Kind, Spent
from jaxrewrite.verify.causes import CAUSES
from jaxrewrite.verify.costs import main_cause

_LEAST_SHARE, _LEAST_SECONDS, _MOST_SPOTS = 0.04, 0.2, 8
_LEAST_USUAL_SHARE = 0.1
"""Of the kinds of time that every program has."""
_SECOND_CAUSE_SHARE, _MOST = 0.2, 0.75
_Key = tuple[Remedy, Statement | None, str]


@dataclass(frozen=True)
class Spot:
    statement: Statement
    seconds: float
    kind: Kind
    causes: list[str]
    remedy: Remedy

    @property
    def advice(self) -> str:
        """What a person would do, where no rule does it for them."""
        return "" if self.remedy.rules else self.remedy.advice or CAUSES[self.kind].advice


def spots_in(tree: Tree, remedies: Remedies) -> list[Spot]:
    """Costliest first."""
    groups = defaultdict[_Key, list[Spent]](list)
    for spent in (spent for spent in tree.ledger.spent if spent.stack and CAUSES[spent.kind].advice):
        remedy, way = remedies.of(spent), tree.way_to(spent.stack)
        loops = [statement for statement in way if statement.is_loop and spent.kind in ("dispatch", "retrace")]
        place = None if remedy.lines else (loops or way)[-1]
        groups[remedy, place, "" if CAUSES[spent.kind].loss else spent.kind].append(spent)
    spots = sorted((_spot(tree, key, own) for key, own in groups.items()), key=lambda spot: -spot.seconds)

    def matters(spot: Spot) -> bool:
        is_usual = spot.kind in ("first use", "compiled", "other") and not spot.remedy.rules
        return spot.seconds >= max(
            _LEAST_SECONDS, tree.root.seconds * (_LEAST_USUAL_SHARE if is_usual else _LEAST_SHARE)
        )

    return list(filter(matters, spots))[:_MOST_SPOTS]


def _spot(tree: Tree, key: _Key, own: list[Spent]) -> Spot:
    remedy, place, _ = key
    seconds, (kind, why) = sum(spent.seconds for spent in own), main_cause(own)
    causes = [why or CAUSES[kind].label]
    rest = [spent for spent in own if CAUSES[spent.kind].label != CAUSES[kind].label]
    second, because = main_cause(rest) if rest else (kind, "")
    if because and sum(spent.seconds for spent in rest if spent.kind == second) >= seconds * _SECOND_CAUSE_SHARE:
        causes.append(because)
    return Spot(place or _costliest_of(remedy, tree, own), seconds, kind, causes, remedy)


def _costliest_of(remedy: Remedy, tree: Tree, own: list[Spent]) -> Statement:
    """Of the statements that it speaks of: the innermost loop that holds most of the time, or else the costliest."""
    seconds = defaultdict[Statement, float](float)
    for spent in own:
        for statement in tree.way_to(spent.stack):
            lines = range(statement.line, statement.end_line + 1)
            first = lines[:1] if statement.is_loop else lines
            seconds[statement] += spent.seconds * any((statement.path, line) in remedy.lines for line in first)
    loops = [one for one in seconds if one.is_loop and seconds[one] >= max(seconds.values()) * _MOST]
    return loops[-1] if loops else max(seconds, key=seconds.__getitem__)
