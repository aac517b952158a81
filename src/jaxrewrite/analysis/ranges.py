"""Proofs about integers: which values a loop index takes, and whether an index stays inside an axis."""

from __future__ import annotations

from dataclasses import dataclass, replace

from jaxrewrite.analysis.poly import SIZE, Poly

_QUOTIENTS: dict[str, tuple[Poly, Poly]] = {}


def quotient(top: Poly, bottom: Poly) -> Poly:
    """`top // bottom`, as an unknown that proofs can see through."""
    if top.constant is not None and bottom.constant:
        return Poly.of(top.constant // bottom.constant)
    name = f"{SIZE if top.plainly_nonnegative and bottom.plainly_nonnegative else ''}({top})//({bottom})"
    _QUOTIENTS[name] = top, bottom
    return Poly.of(name)


@dataclass(frozen=True)
class Ranges:
    """What is known to hold at a point of the program."""

    indices: tuple[tuple[str, Poly, Poly], ...] = ()
    """Each enclosing loop's index with its least and greatest value, outermost first."""
    given: tuple[Poly, ...] = ()
    """Each of these is at least 0."""

    def with_index(self, atom: str, least: Poly, greatest: Poly) -> Ranges:
        return Ranges((*self.indices, (atom, least, greatest)), (*self.given, greatest - least))

    def without(self, atom: str) -> Ranges:
        """What holds even if the loop with this index has no steps."""
        spans = [greatest - least for name, least, greatest in self.indices if name == atom]
        return Ranges(tuple(i for i in self.indices if i[0] != atom), tuple(g for g in self.given if g not in spans))

    def assuming(self, *nonnegative: Poly) -> Ranges:
        return replace(self, given=self.given + nonnegative)

    @staticmethod
    def quotients(poly: Poly) -> dict[str, tuple[Poly, Poly]]:
        """The unknowns of `poly` that stand for `top // bottom`."""
        return {atom: _QUOTIENTS[atom] for atom in poly.atoms & _QUOTIENTS.keys()}

    def least(self, poly: Poly, only: frozenset[str] | None = None) -> Poly | None:
        """A lower bound free of the loop indices (or of those in `only`), or None if there is none to be had."""
        for depth, (atom, least, greatest) in reversed(list(enumerate(self.indices))):
            if atom not in poly.atoms or (only is not None and atom not in only):
                continue
            outer = replace(self, indices=self.indices[:depth])
            if (linear := poly.linear_in(atom)) is None:
                return None
            slope, rest = linear
            if outer.proves(slope):
                poly = slope * least + rest
            elif outer.proves(-slope):
                poly = slope * greatest + rest
            else:
                return None
        return poly

    def greatest(self, poly: Poly, only: frozenset[str] | None = None) -> Poly | None:
        bound = self.least(-poly, only)
        return None if bound is None else -bound

    def proves(self, poly: Poly | None) -> bool:
        """Whether `poly >= 0` always holds here."""
        if poly is None or poly.constant is not None:
            return poly is not None and poly.offset >= 0
        bound = self.least(poly)
        return self._follows(poly, 1) or (bound is not None and self._follows(bound, 3))

    def _follows(self, poly: Poly, steps: int) -> bool:
        if poly.plainly_nonnegative:
            return True
        if not steps:
            return False
        known = list(self.given)
        for atom in poly.atoms & _QUOTIENTS.keys():
            top, bottom = _QUOTIENTS[atom]
            if bottom.plainly_nonnegative or bottom in self.given or bottom - 1 in self.given:
                remainder = top - bottom * Poly.of(atom)
                known += [remainder, bottom - 1 - remainder]
        return any(self._follows(poly - fact, steps - 1) for fact in known if fact.atoms & poly.atoms)
