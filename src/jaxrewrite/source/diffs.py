"""Unified diffs: of bytes for `git apply`, and of text for people."""

from __future__ import annotations

import difflib
import io
import os
from collections.abc import Iterator, Sequence

from jaxrewrite.source.lines import split_lines

_CONTEXT = 3


def patch(name: str, old: bytes, new: bytes) -> bytes:
    """A diff that `git apply` and `patch -p1` take in the directory that `name` is relative to."""
    if old == new:
        return b""
    # Latin-1 maps bytes to characters one to one, so any encoding passes through unharmed.
    before, after = ([line.decode("latin-1") for line in io.BytesIO(side)] for side in (old, new))
    head = b"--- %s\n+++ %s\n" % (_quoted("a/", name), _quoted("b/", name))
    return head + "".join(_hunks(before, after)).encode("latin-1")


def readable_diff(old: str, new: str) -> str:
    """The hunks between two texts, with plain line ends and no file header."""
    before, after = ([line.rstrip("\r\n") + "\n" for line in split_lines(side)] for side in (old, new))
    return "".join(_hunks(before, after))


def _hunks(before: Sequence[str], after: Sequence[str]) -> Iterator[str]:
    matcher = difflib.SequenceMatcher(None, before, after, autojunk=len(before) > 2000)
    for group in matcher.get_grouped_opcodes(_CONTEXT):
        old, new = _range(group[0][1], group[-1][2]), _range(group[0][3], group[-1][4])
        yield f"@@ -{old} +{new} @@\n"
        for tag, old_start, old_stop, new_start, new_stop in group:
            yield from _marked(" " if tag == "equal" else "-", before[old_start:old_stop])
            if tag != "equal":
                yield from _marked("+", after[new_start:new_stop])


def _range(start: int, stop: int) -> str:
    return f"{start + (stop > start)},{stop - start}"


def _marked(sign: str, lines: Sequence[str]) -> Iterator[str]:
    for line in lines:
        yield sign + line if line.endswith("\n") else f"{sign}{line}\n\\ No newline at end of file\n"


def _quoted(prefix: str, name: str) -> bytes:
    raw = os.fsencode(prefix + name.replace(os.sep, "/").lstrip("/"))
    special = {byte for byte in raw if byte < 0x20 or byte in b'"\\\x7f'}
    if special:
        return b'"%s"' % b"".join(b"\\%03o" % byte if byte in special else bytes([byte]) for byte in raw)
    return raw + b"\t" * (b" " in raw)
