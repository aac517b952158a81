"""A command's profile, summed up by line and by function."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from jaxrewrite.analysis.parsing import parse
from jaxrewrite.analysis.syntax import function_at
from jaxrewrite.model import Costs, SourceError
from jaxrewrite.runner.messages import Profile, Spent
from jaxrewrite.runner.watching import MODULE
from jaxrewrite.source import load, read_document, shown_path

Kind = Literal["eager", "compile", "recompile"]
_KINDS: dict[str, Kind] = {"dispatch": "eager", "first use": "eager", "compile": "compile"}
_KINDS |= {"recompile": "recompile", "reshaped": "recompile"}
_RESHAPED = "its operations keep meeting new shapes, and each is compiled anew"
_FIRST_USE = "each of its operations is compiled when it first runs"
_Way = tuple[tuple[int, ...], Spent]


@dataclass(frozen=True, kw_only=True)
class Line:
    path: str
    line: int
    function: str
    kind: Kind
    seconds: float
    cause: str = ""
    """Of a recompilation, or of eager time that does not go on dispatch."""


class Ledger:
    """It reads the files when it is made, since they may be rewritten afterwards. The run saw `sources` instead."""

    def __init__(self, profiles: Sequence[Profile], sources: Mapping[str, bytes]) -> None:
        self._spent = [spent for profile in profiles for spent in profile.spent]
        self.overhead = sum(profile.overhead for profile in profiles)
        self.cpu_seconds = sum(profile.cpu_seconds for profile in profiles)
        self.megabytes = max((profile.megabytes for profile in profiles), default=0.0)
        self.in_jax = sum(spent.seconds for spent in self._spent if spent.kind in _KINDS)
        name_of = functools.cache(lambda path: _namer(path, sources.get(path)))
        places = {place for spent in self._spent for place in spent.stack}
        self._functions = {(path, line): name_of(path)(line) for path, line in places}

    def lines(self) -> list[Line]:
        """Costliest first."""
        seconds = defaultdict[tuple[tuple[str, int], Kind], float](float)
        causes: dict[tuple[tuple[str, int], Kind], dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for spent in (spent for spent in self._spent if spent.kind in _KINDS):
            seconds[spent.stack[-1], _KINDS[spent.kind]] += spent.seconds
            why = spent.why or {"reshaped": _RESHAPED, "first use": _FIRST_USE}.get(spent.kind, "")
            causes[spent.stack[-1], _KINDS[spent.kind]][why] += spent.seconds
        return [
            Line(
                path=shown_path(place[0]),
                line=place[1],
                function=self._functions[place],
                kind=kind,
                seconds=round(total, 4),
                cause=max(causes[place, kind], key=causes[place, kind].__getitem__),
            )
            for (place, kind), total in sorted(seconds.items(), key=lambda item: -item[1])
        ]

    def callers_of(self, path: str, line: int) -> Counter[tuple[str, str]]:
        """The files and functions on the way to a line, with the seconds that went through each."""
        found: Counter[tuple[str, str]] = Counter()
        for spent in (spent for spent in self._spent if spent.stack[-1] == (path, line)):
            found.update(dict.fromkeys({(file, self._functions[file, at]) for file, at in spent.stack}, spent.seconds))
        return found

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
        for spent in (spent for spent in self._spent if spent.kind in _KINDS):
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
            avoidable[line] += spent.seconds * (spent.kind in ("dispatch", "recompile"))
            reshaped[line] += spent.seconds * (spent.kind == "reshaped")
        reshaping = frozenset(line for line, seconds in reshaped.items() if seconds > in_jax[line] / 10)
        return Costs(self.in_jax, dict(in_jax), dict(avoidable), reshaping)


def _namer(path: str, content: bytes | None) -> Callable[[int], str]:
    try:
        body = parse((read_document(path) if content is None else load(content, path)).text, path).body
    except SourceError:
        body = []
    return lambda line: function_at(body, line) or MODULE
