"""Sizes that can only change together, as `n` and the length of `jnp.zeros(n + 1)` can."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from jaxrewrite.analysis.poly import Poly


@dataclass(frozen=True)
class Ties:
    """A member is an axis of an input, or the path of an integer input."""

    members: Mapping[str, Poly] = field(default_factory=dict)
    unknowns: Mapping[str, int] = field(default_factory=dict)
    """The present value of each atom of those polynomials."""
    least: Mapping[str, int] = field(default_factory=dict)
    """Below which some of the unknowns may not go."""

    @property
    def sizes(self) -> dict[str, int]:
        known = {atom: Poly.of(value) for atom, value in self.unknowns.items()}
        return {member: poly.substitute(known).offset for member, poly in self.members.items()}

    def towards(self, wanted: Mapping[str, int]) -> Ties:
        """With the unknowns that give members the wanted sizes, or the nearest that the code could produce."""
        found = solved({member: self.members[member] for member in wanted if member in self.members}, wanted)
        found = {atom: max(value, self.least.get(atom, value)) for atom, value in found.items()}
        moved = replace(self, unknowns={**self.unknowns, **found})
        return moved if all(size >= min(0, self.sizes[member]) for member, size in moved.sizes.items()) else self


def solved(members: Mapping[str, Poly], sizes: Mapping[str, int]) -> dict[str, int]:
    """Each unknown by the first member that depends on it alone, and linearly."""
    found: dict[str, int] = {}
    for member, poly in members.items():
        if len(poly.atoms) == 1 and (line := poly.linear_in(atom := min(poly.atoms))):
            found.setdefault(atom, (sizes[member] - line[1].offset) // line[0].offset)
    return found
