"""Whether two runs of a command gave the same results: what they printed, and the files that they wrote."""

from __future__ import annotations

import functools
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from jaxrewrite.migrate import arrays, outputs
from jaxrewrite.verify.running import MOST_PRINTED
from jaxrewrite.verify.written_files import Written

_MOST_TEXT = 32 << 20
_MOST_NAMED, _MOST_QUOTED = 5, 80
_NO_TABLES = (".svg", ".pdf", ".ps", ".eps", ".html", ".ipynb", ".py", ".diff", ".patch")
"""Text that rounding, or the rewrite itself, changes in more than its last digits: figures, and copies of code."""


class Results(NamedTuple):
    printed: str
    files: Mapping[str, Written]


class _Finding(NamedTuple):
    kind: Literal["equal", "close", "different", "not compared"]
    change: tuple[str, str] = ("", "")


@dataclass(frozen=True)
class Likeness:
    difference: str
    """The first, in words that follow "it broke". Empty if there is none."""
    summary: str
    """Just what was found to be the same, if there is no difference."""
    is_telling: bool = False
    """Whether anything was compared."""


def compare(before: Results, after: Results, again: Results | None) -> Likeness:
    """`again` is from a second run of the same code as `before`."""
    printed = _of_texts(before.printed, after.printed, again and again.printed)
    files = dict(_of_files(before.files, after.files, again and again.files))
    for name, (kind, (old, new)) in {"the command's output": printed, **files}.items():
        if kind == "different":
            return Likeness(f"{name}, where {old} became {new}", "")
    skipped = [name for name, finding in files.items() if finding.kind == "not compared"]
    same = [name for name in files if name not in skipped]
    if printed.kind == "not compared":
        skipped.insert(0, "what it prints, which varies from run to run")
    elif len(before.printed.encode()) >= MOST_PRINTED:
        skipped.insert(0, f"what it prints after the first {MOST_PRINTED >> 20} MB")
    has_printed = printed.kind != "not compared" and bool(before.printed.strip())
    where = f" ({'printed, and ' * has_printed}in {_named(same)})" if same else ""
    is_close = any(finding.kind == "close" for finding in (printed, *files.values()))
    summary = f"same output{where}" + " but for rounding, times and what varies from run to run" * is_close
    summary = summary if has_printed or same else "no output to compare"
    return Likeness("", summary + (f"; not compared: {_named(skipped)}" if skipped else ""), has_printed or bool(same))


def _named(names: Sequence[str]) -> str:
    """Each of a few, and of many each kind."""
    if len(names) <= _MOST_NAMED:
        return ", ".join(names)
    kinds: dict[str, list[str]] = {}
    for name in names:
        kinds.setdefault(os.path.splitext(name)[1], []).append(name)
    return ", ".join(first + (f" and {len(rest):,} like it" if rest else "") for first, *rest in kinds.values())


def _of_texts(before: str, after: str, again: str | None) -> _Finding:
    if before == after:
        return _Finding("equal")
    if again is not None and not outputs.is_repeatable(before, again):
        return _Finding("not compared")
    if not (lines := outputs.first_difference(before, after, again)):
        return _Finding("close")
    parting = next((index for index, (a, b) in enumerate(zip(*lines, strict=False)) if a != b), 0)
    start = max(parting - _MOST_QUOTED // 2, 0) if len(lines[0]) > _MOST_QUOTED else 0
    old, new = (repr(line[start : start + _MOST_QUOTED]) for line in lines)
    return _Finding("different", (old, new))


def _of_files(
    before: Mapping[str, Written], after: Mapping[str, Written], again: Mapping[str, Written] | None
) -> Iterator[tuple[str, _Finding]]:
    old, new, other = (_by_place(files) for files in (before, after, before if again is None else again))
    for place, name in (new | old).items():
        if old.get(place) == other.get(place) == name != new.get(place, name):
            yield name, _Finding("different", ("its name", new[place]))
        elif place in old and place in new and place in other:
            yield name, _of_file(name, before[name], after[new[place]], again[other[place]] if again else None)
        elif old.keys() != other.keys() and not (place in old and place in other):
            yield name, _Finding("not compared")  # Its name is random.
        else:
            yield name, _Finding("different", ("a file", "none") if place in old else ("no file", "one"))


def _by_place(files: Mapping[str, Written]) -> dict[tuple[str, int], str]:
    """Each name by its words and its rank among those with the same, since a name often holds the date."""
    found, seen = {}, Counter[str]()
    for name in sorted(files):
        words = re.sub(r"\d+", "0", name)
        found[words, seen[words]] = name
        seen[words] += 1
    return found


@functools.lru_cache(maxsize=4096)
def _of_file(name: str, before: Written, after: Written, again: Written | None) -> _Finding:
    if before.digest == after.digest:
        return _Finding("equal")
    paths = [one.copy for one in (before, after, again or before)]
    if not all(paths) or name.lower().endswith(_NO_TABLES):
        return _Finding("not compared")
    old, new, other = map(arrays.read, paths)
    if old is not None and new is not None and other is not None:
        if not arrays.is_repeatable(old, other):
            return _Finding("not compared")
        change = arrays.first_difference(old, new, other)
        return _Finding("different", change) if change else _Finding("close")
    texts = [text for text in map(_text_in, paths) if text is not None]
    if len(texts) < len(paths):
        return _Finding("not compared")
    return _of_texts(texts[0], texts[1], texts[2] if again else None)


def _text_in(path: str) -> str | None:
    try:
        text = Path(path).read_bytes().decode() if os.path.getsize(path) <= _MOST_TEXT else None
    except (OSError, UnicodeDecodeError):
        return None
    return None if text is None or "\0" in text else text
