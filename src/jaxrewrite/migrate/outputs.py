"""Whether two runs of a command printed the same, but for rounding and for what differs from run to run anyway."""

from __future__ import annotations

import itertools
import math
import re

from jaxrewrite.analysis.naming import Named

_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)")
_RELATIVE, _NEGLIGIBLE = 2e-3, 1e-5


def first_difference(before: str, after: str, again: str | None = None) -> tuple[str, str] | None:
    """A line of `before` and what it has become. `again` is a second run like the first."""
    rows = [text.splitlines() for text in (before, after, before if again is None else again)]
    if len(rows[0]) != len(rows[2]):
        return None  # Not even its length is the same each time.
    for old, new, other in itertools.zip_longest(*rows, fillvalue=""):
        if not Named.ELAPSED_TIME.fits(old) and _differs(*map(_parts, (old, new, other))):
            return old, new
    return None


def _parts(line: str) -> tuple[list[list[str]], list[str]]:
    """Its words and its numbers."""
    # JAX prints a weakly typed scalar with a remark that says nothing of its value.
    parts = _NUMBER.split(line.replace(", weak_type=True", ""))
    return [part.split() for part in parts[::2]], parts[1::2]


def _differs(*lines: tuple[list[list[str]], list[str]]) -> bool:
    """In anything that the two runs of the original have in common."""
    (words, old), (new_words, new), (other_words, other) = lines
    if words != other_words:
        return False
    steady = ((a, b) for a, b, c in zip(old, new, other, strict=False) if _are_close(a, c))
    return words != new_words or not all(_are_close(*pair) for pair in steady)


def _are_close(old: str, new: str) -> bool:
    if not re.search("[.e]", old + new):
        return int(old) == int(new)
    digits, _, exponent = old.partition("e")
    last_place = 10.0 ** (min(int(exponent or 0), 300) - len(digits.partition(".")[2]))
    return math.isclose(
        float(old), float(new), rel_tol=_RELATIVE, abs_tol=max(_NEGLIGIBLE, min(last_place, 0.1) * 1.01)
    )
