"""Whether two texts are the same, but for rounding, times, and what differs from run to run anyway."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections import Counter
from typing import NamedTuple

RELATIVE, NEGLIGIBLE = 2e-3, 1e-5
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
_UNIT = r"(?:[nuµμm]?s(?:ec(?:ond)?s?)?|milliseconds?|m(?:in(?:ute)?s?)?|h(?:ou)?r?s?)(?![a-z/])"
_SPAN = rf"(?:\d[\d.]*(?:e-\d+)?\s*{_UNIT}\s*)+"
_LABEL = r"(?<![a-z])(?:elapsed|took|eta|wall.?(?:time|clock)|run.?time)(?:.time)?"
_WALL_TIME = re.compile(
    "|".join(
        (
            rf"{_LABEL}[\s:=]*{_SPAN}",
            rf"{_LABEL}[\"']?\s*[:=]\s*\d+\.\d+",
            rf"{_LABEL}\s+\d+\.\d+(?![\d\s]*[a-z])",
            rf"(?<![\d.]){_SPAN}elapsed",
            r"(?<![\d.])[\d.]+\s*(?:it/s|s/it)\b",
            r"(?<![\d:])\d\d?:\d\d:\d\d(?:[.,]\d{3,6}(?![\d.]))?(?![\d:])",
            r"\b20\d\d-\d\d-\d\d",
        )
    ),
    re.IGNORECASE,
)
"""What says that it is a reading of the clock. "took 17 steps" does not, nor does "period 2.3 s"."""
_AFTER_A_TIME = re.compile(rf"{_UNIT}|\w+/s", re.IGNORECASE)


class _Line(NamedTuple):
    words: tuple[str, ...]
    """What stands before, between and after the numbers."""
    numbers: tuple[str, ...]

    @staticmethod
    def of(text: str) -> _Line:
        # JAX prints a weakly typed scalar with a remark that says nothing of its value.
        parts = _NUMBER.split(_WALL_TIME.sub(" <time> ", text.replace(", weak_type=True", "")))
        return _Line(tuple(" ".join(part.split()) for part in parts[::2]), tuple(parts[1::2]))

    def may_be_a_time(self, position: int) -> bool:
        return "time" in self.words[position][-12:].lower() or bool(_AFTER_A_TIME.match(self.words[position + 1]))


def first_difference(before: str, after: str, again: str | None = None) -> tuple[str, str] | None:
    """A line of `before` and what it has become. `again` is a second run like the first."""
    rows = [text.splitlines() for text in (before, after, before if again is None else again)]
    columns = functools.cache(lambda: _varying_columns(rows[0], rows[2]))
    for texts in itertools.zip_longest(*rows, fillvalue=""):
        if texts[0] == texts[1]:
            continue
        old, new, other = map(_Line.of, _without_varying_words(*texts))
        if old.words != other.words:
            continue
        if old.words != new.words:
            return texts[0], texts[1]
        for position, (a, b, c) in enumerate(zip(old.numbers, new.numbers, other.numbers, strict=True)):
            if not _are_close(a, b) and _are_close(a, c) and (again is None or (old.words, position) not in columns()):
                return texts[0], texts[1]
    return None


def is_repeatable(before: str, again: str) -> bool:
    """Whether two runs of the same code have enough in common for a third to be held against them."""
    rows = before.splitlines(), again.splitlines()
    if len(rows[0]) != len(rows[1]):
        return False
    has_numbers = False
    for text, second in zip(*rows, strict=True):
        old, _, other = map(_Line.of, _without_varying_words(text, text, second))
        if old.words == other.words and any(map(_are_close, old.numbers, other.numbers)):
            return True
        has_numbers |= bool(old.numbers)
    return not has_numbers


def _without_varying_words(old: str, new: str, other: str) -> tuple[str, ...]:
    """A random name must not excuse the numbers beside it."""
    rows = [text.split() for text in (old, new, other)]
    if old == other or len(set(map(len, rows))) > 1:
        return old, new, other
    steady = [_NUMBER.sub("", a) == _NUMBER.sub("", c) for a, _, c in zip(*rows, strict=True)]
    return tuple(" ".join(itertools.compress(row, steady)) for row in rows)


def _varying_columns(before: list[str], again: list[str]) -> set[tuple[tuple[str, ...], int]]:
    """By the words of their lines. Among many noisy numbers, a few repeat by chance."""
    lines, varying, times = Counter[tuple[str, ...]](), Counter[tuple[tuple[str, ...], int]](), set()
    for text, second in zip(before, again, strict=False):
        old, _, other = map(_Line.of, _without_varying_words(text, text, second))
        lines[old.words] += 1
        for position, (a, c) in enumerate(zip(old.numbers, other.numbers, strict=False)):
            varying[old.words, position] += not _are_close(a, c)
            if a != c and old.may_be_a_time(position):
                times.add((old.words, position))
    return times | {column for column, count in varying.items() if count > lines[column[0]] / 2}


def _are_close(old: str, new: str) -> bool:
    if not re.search("[.eE]", old + new):
        return old.lstrip("+0") == new.lstrip("+0") or not (old + new).strip("-+0")
    digits, _, exponent = old.lower().partition("e")
    last_place = 10.0 ** (min(float(exponent or 0), 300) - len(digits.partition(".")[2]))
    return math.isclose(float(old), float(new), rel_tol=RELATIVE, abs_tol=max(NEGLIGIBLE, min(last_place, 0.1) * 1.01))
