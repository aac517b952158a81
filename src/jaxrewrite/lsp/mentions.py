"""Which functions of a file bear on which, going by the names that they mention."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from jaxrewrite.lsp.outline import MODULE, Unit

_Links = Mapping[str, set[str]]
_CONSTRUCTORS = ("__init__", "__post_init__", "setup")


class Mentions:
    """Over several versions of a file, since a mention that an edit removed matters as much as a new one."""

    def __init__(self, *versions: Mapping[str, Unit]) -> None:
        self._names = {name for units in versions for name in units}
        self._uses: dict[str, set[str]] = defaultdict(set)
        self._users: dict[str, set[str]] = defaultdict(set)
        self._shares_state = {name for name in self._names if "." in name}
        by_word: dict[str, set[str]] = defaultdict(set)
        for name in self._names:
            owner, _, own = name.rpartition(".")
            by_word[owner.rpartition(".")[2] if owner and own.startswith("__") else own].add(name)
        words = frozenset(by_word)
        for name, unit in (item for units in versions for item in units.items()):
            owner, _, own = name.rpartition(".")
            used = {other for word in unit.words & words if word != own for other in by_word[word]}
            if name == MODULE:  # It mentions every class by defining it.
                used -= self._shares_state
            used |= {f"{owner}.{method}" for method in _CONSTRUCTORS} & self._names if owner else set()
            self._uses[name] |= used
            for other in used:
                self._users[other].add(name)
            if "global" in unit.words:
                self._shares_state.add(name)

    def affected_by(self, changed: set[str]) -> set[str]:
        """All that a change to these could affect: facts flow from callers, and from callees."""
        reached = _closure(changed, self._uses, self._users)
        if MODULE in reached or reached & self._shares_state:
            return set(self._names)
        # What a function reads keeps the module's variables alive.
        return reached | {MODULE} if reached else reached

    def near(self, names: Iterable[str]) -> set[str]:
        """What decides nearly all about these: callers, callees, and whatever makes their arguments."""
        own = set(names)
        callers = {user for name in own for user in self._users[name]}
        makers = {used for caller in callers for used in self._uses[caller]}
        return _closure(own, self._users) | _closure(own, self._uses) | makers


def _closure(start: set[str], *graphs: _Links) -> set[str]:
    reached, frontier = set(start), list(start)
    while frontier:
        name = frontier.pop()
        found = {other for graph in graphs for other in graph.get(name, ())} - reached
        reached |= found
        frontier += found
    return reached
