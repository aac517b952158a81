"""IPython syntax in a cell, masked line for line so that the rest parses as Python."""

from __future__ import annotations

import ast
import re
import warnings
from typing import NamedTuple

_TRANSPARENT = re.compile(r"%%(time|capture|prun)\b")
_MAGIC = re.compile(r"(\s*)(?:([\w.,\s()\[\]]+?)\s*=\s*(?=[%!]))?(?:[%!?]|[\w.*]+\?\??\s*$)")
_AUTOMAGIC = re.compile(r"()()(?:pip|conda|cd|ls|cat|pwd|run|time|timeit|matplotlib|env|load_ext) +\S")


class Masked(NamedTuple):
    skipped: int
    """Lines at the top of the cell that `lines` leaves out: a cell magic has to stay first."""
    lines: list[str]
    hidden: frozenset[int]
    """Indices into `lines` of the stand-ins."""


def mask(lines: list[str]) -> Masked | None:
    """The Python of a cell whose lines all end in a newline; None if it is in another language.

    Raises `SyntaxError` if the cell is meant as Python and does not parse.
    """
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    skipped = 0
    if lines and lines[first].lstrip().startswith("%%"):
        if not _TRANSPARENT.match(lines[first].lstrip()):
            return None
        skipped = first + 1
    lines, hidden = lines[skipped:], set[int]()
    # The parser says which lines are magics: a `%` may also open a continued line or sit in a string.
    while (error := _syntax_error(lines)) is not None:
        index = min(error.lineno or 1, len(lines)) - 1
        match = _MAGIC.match(lines[index]) or _AUTOMAGIC.match(lines[index])
        if match is None or index in hidden:
            raise SyntaxError(error.msg, ("", index + 1 + skipped, 0, ""))
        indent, target = match[1], match[2]
        # Inside a block the stand-in is an unknown call, so that no rewrite moves or drops it.
        call = f"{target} = get_ipython()" if target else "get_ipython()" if indent else "pass"
        stand_in = f"{indent}{call}\n"
        while True:
            continued = lines[index].rstrip("\r\n").endswith("\\") and index + 1 < len(lines)
            lines[index] = stand_in
            hidden.add(index)
            if not continued:
                break
            index, stand_in = index + 1, "\n"
    return Masked(skipped, lines, frozenset(hidden))


def _syntax_error(lines: list[str]) -> SyntaxError | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse("".join(lines))
    except SyntaxError as error:
        return error
    except (RecursionError, MemoryError, ValueError):
        return SyntaxError("it is nested too deeply or holds characters that Python refuses")
    return None
