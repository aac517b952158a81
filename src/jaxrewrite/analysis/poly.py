"""Integer polynomials over named unknowns, for sizes, bounds and indices."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from jaxrewrite.language.parsing import expression_tree
from jaxrewrite.language.syntax import forget_places, integer, text

Monomial = tuple[str, ...]
SIZE = "#"
"""Starts the name of an unknown that is never negative, such as the length of an axis."""


@dataclass(frozen=True)
class Poly:
    terms: frozenset[tuple[Monomial, int]] = frozenset()

    @staticmethod
    def of(value: Poly | int | str) -> Poly:
        if isinstance(value, Poly):
            return value
        return Poly._summed([((value,), 1)] if isinstance(value, str) else [((), value)])

    @staticmethod
    def _summed(terms: Iterable[tuple[Monomial, int]]) -> Poly:
        totals: dict[Monomial, int] = {}
        for monomial, factor in terms:
            totals[monomial] = totals.get(monomial, 0) + factor
        return Poly(frozenset(term for term in totals.items() if term[1]))

    @staticmethod
    def parse(node: ast.expr) -> Poly:
        """The expression as written. Whatever is not `+`, `-` or `*` is an unknown, named by its text."""
        match node:
            case ast.BinOp(left, ast.Add(), right):
                return Poly.parse(left) + Poly.parse(right)
            case ast.BinOp(left, ast.Sub(), right):
                return Poly.parse(left) - Poly.parse(right)
            case ast.BinOp(left, ast.Mult(), right):
                return Poly.parse(left) * Poly.parse(right)
            case ast.UnaryOp(ast.USub(), operand):
                return -Poly.parse(operand)
        value = integer(node)
        return Poly.of(text(node) if value is None else value)

    def __add__(self, other: Poly | int) -> Poly:
        return Poly._summed([*self.terms, *Poly.of(other).terms])

    def __neg__(self) -> Poly:
        return self * -1

    def __sub__(self, other: Poly | int) -> Poly:
        return self + Poly.of(other) * -1

    def __mul__(self, other: Poly | int) -> Poly:
        pairs = ((mine, theirs) for mine in self.terms for theirs in Poly.of(other).terms)
        return Poly._summed((tuple(sorted(a + b)), x * y) for (a, x), (b, y) in pairs)

    def __str__(self) -> str:
        return " ".join(f"{factor:+}{'*'.join(monomial)}" for monomial, factor in sorted(self.terms)) or "0"

    @property
    def constant(self) -> int | None:
        return None if self.atoms else self.offset

    @property
    def offset(self) -> int:
        return dict(self.terms).get((), 0)

    @property
    def atoms(self) -> frozenset[str]:
        return frozenset(atom for monomial, _ in self.terms for atom in monomial)

    @property
    def plainly_nonnegative(self) -> bool:
        return all(factor > 0 and all(a.startswith(SIZE) for a in atoms) for atoms, factor in self.terms)

    def linear_in(self, atom: str) -> tuple[Poly, Poly] | None:
        """`(slope, rest)` with `self == slope * atom + rest`, or None if the atom has a higher power."""
        if any(monomial.count(atom) > 1 for monomial, _ in self.terms):
            return None
        slope = Poly._summed((tuple(a for a in m if a != atom), f) for m, f in self.terms if atom in m)
        return slope, self - slope * Poly.of(atom)

    def substitute(self, values: Mapping[str, Poly]) -> Poly:
        total = Poly()
        for monomial, factor in self.terms:
            term = Poly.of(factor)
            for atom in monomial:
                term *= values.get(atom, Poly.of(atom))
            total += term
        return total

    def node(self) -> ast.expr:
        """The inverse of `parse`, with positive terms first and the constant last."""
        result: ast.expr | None = None
        ordered = sorted(self.terms, key=lambda term: (not term[0], term[1] < 0, term[0]))
        if ordered and ordered[0][1] < 0 < self.offset:
            ordered.insert(0, ordered.pop())
        for monomial, factor in ordered:
            parts = [parse_expression(atom) for atom in monomial]
            if abs(factor) != 1 or not parts:
                parts.insert(0, ast.Constant(abs(factor)))
            if result is None and factor < 0:
                parts[0] = ast.UnaryOp(ast.USub(), parts[0])
            term = parts[0]
            for part in parts[1:]:
                term = ast.BinOp(term, ast.Mult(), part)
            result = term if result is None else ast.BinOp(result, ast.Sub() if factor < 0 else ast.Add(), term)
        return result or ast.Constant(0)


def parse_expression(source: str) -> ast.expr:
    """An expression with no place in the user's file."""
    tree = expression_tree(source)
    forget_places(tree)
    return tree
