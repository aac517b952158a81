"""A command's profile, summed up by line and by function."""

from __future__ import annotations

import ast
import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from jaxrewrite.language.parsing import parse, split_lines
from jaxrewrite.language.syntax import function_at
from jaxrewrite.model import Costs, SourceError
from jaxrewrite.runner.messages import SLOT_SECONDS, Kind, Profile, Spent
from jaxrewrite.runner.watching import MODULE
from jaxrewrite.source import load, read_document, shown_path
from jaxrewrite.verify.causes import CAUSES, Loss

Place = tuple[str, int]
"""A real path and a line."""
_Way = tuple[tuple[int, ...], Spent]


@dataclass(frozen=True, kw_only=True)
class Line:
    path: str
    line: int
    function: str
    kind: Loss
    seconds: float
    cause: str = ""
    advice: str = ""
    """What a person would do."""


class File(NamedTuple):
    lines: list[str]
    body: list[ast.stmt]


def main_cause(spent: Iterable[Spent]) -> tuple[Kind, str]:
    """The kind that most of this time is of, and why: the largest part of the largest loss."""
    losses, kinds, whys = (defaultdict[object, float](float) for _ in range(3))
    for one in (spent := list(spent)):
        losses[CAUSES[one.kind].loss] += one.seconds
        kinds[one.kind] += one.seconds
        whys[one.kind, one.why] += one.seconds
    first = max(spent, key=lambda one: (losses[CAUSES[one.kind].loss], kinds[one.kind], whys[one.kind, one.why]))
    return first.kind, first.why or CAUSES[first.kind].why


class Ledger:
    """It reads the files when it is made, since they may be rewritten afterwards. The run saw `sources` instead."""

    def __init__(self, profiles: Sequence[Profile], sources: Mapping[str, bytes | None]) -> None:
        shares = _shares_of_the_clock(profiles)
        self.spent = [replace(one, seconds=one.seconds * share) for profile, share in shares for one in profile.spent]
        """Processes that ran at once share the time, so all that is not idle adds up to no more than the run."""
        self._spent = [spent for spent in self.spent if spent.stack and spent.kind != "import"]
        self._lost = [spent for spent in self._spent if CAUSES[spent.kind].loss]
        self.overhead = sum(profile.overhead * share for profile, share in shares)
        self.cpu_seconds = sum(profile.cpu_seconds for profile in profiles if profile.uses_jax)
        self.megabytes = max((profile.megabytes for profile in profiles if profile.uses_jax), default=0.0)
        self.in_jax = sum(spent.seconds for spent in self._lost)
        places = {place for spent in self.spent for place in spent.stack}
        self.files = {path: _read(path, sources.get(path)) for path in {path for path, _ in places}}
        self._functions = {(path, line): function_at(self.files[path].body, line) or MODULE for path, line in places}

    def lines(self) -> list[Line]:
        """Costliest first."""
        return [line for line, _ in self.lines_with_their_time()]

    def lines_with_their_time(self) -> list[tuple[Line, list[Spent]]]:
        groups = defaultdict[tuple[Place, Loss], list[Spent]](list)
        for spent in self._lost:
            groups[spent.stack[-1], CAUSES[spent.kind].loss or "eager"].append(spent)
        lines = ((self._line(place, loss, own), own) for (place, loss), own in groups.items())
        return sorted(lines, key=lambda pair: -pair[0].seconds)

    def _line(self, place: Place, loss: Loss, own: list[Spent]) -> Line:
        kind, why = main_cause(own)
        return Line(
            path=shown_path(place[0]),
            line=place[1],
            function=self._functions[place],
            kind=loss,
            seconds=round(sum(spent.seconds for spent in own), 4),
            cause=why,
            advice=CAUSES[kind].advice,
        )

    def by_function(self) -> dict[str, float]:
        """All the time in each `path:function`, in what it calls too."""
        found: dict[str, float] = defaultdict(float)
        for spent in self._spent:
            for name in {f"{shown_path(path)}:{self._functions[path, line]}" for path, line in spent.stack}:
                found[name] += spent.seconds
        return dict(found)

    @functools.cached_property
    def costs(self) -> dict[str, dict[str, Costs]]:
        """By real path and qualified name."""
        found: dict[str, dict[str, list[_Way]]] = defaultdict(lambda: defaultdict(list))
        for spent in self._lost:
            ways = defaultdict[tuple[str, str], dict[int, None]](dict)
            for path, line in spent.stack:
                ways[path, self._functions[path, line]][line] = None
            for (path, function), lines in ways.items():
                found[path][function].append((tuple(lines), spent))
        return {path: {name: self._by_way(own) for name, own in names.items()} for path, names in found.items()}

    def _by_way(self, own: list[_Way]) -> Costs:
        """Lines are kept apart by those that led to them, so that a closure or a recursion is not counted twice."""
        after = defaultdict[tuple[int, ...], list[tuple[int, Spent]]](list)
        for lines, spent in own:
            for depth, line in enumerate(lines):
                after[lines[:depth]].append((line, spent))
        costs = {way: self._summed(those) for way, those in after.items()}
        return replace(costs.pop(()), in_local_functions=costs)

    def _summed(self, own: list[tuple[int, Spent]]) -> Costs:
        in_jax, avoidable, reshaped = (defaultdict[int, float](float) for _ in range(3))
        for line, spent in own:
            in_jax[line] += spent.seconds
            avoidable[line] += spent.seconds * CAUSES[spent.kind].is_avoidable
            reshaped[line] += spent.seconds * (spent.kind == "reshaped")
        reshaping = frozenset(line for line, seconds in reshaped.items() if seconds > in_jax[line] / 10)
        return Costs(self.in_jax, dict(in_jax), dict(avoidable), reshaping)


def _shares_of_the_clock(profiles: Sequence[Profile]) -> list[tuple[Profile, float]]:
    together = defaultdict[int, float](float)
    for slot, seconds in (item for profile in profiles for item in (profile.busy or {}).items()):
        together[slot] += seconds

    def share(busy: Mapping[int, float]) -> float:
        own = sum(seconds / max(1.0, together[slot] / SLOT_SECONDS) for slot, seconds in busy.items())
        return own / sum(busy.values()) if own else 1.0

    return [(profile, share(profile.busy or {})) for profile in profiles]


def _read(path: str, content: bytes | None) -> File:
    try:
        text = (read_document(path) if content is None else load(content, path)).text
        return File(split_lines(text), parse(text, path).body)
    except SourceError:
        return File([], [])
