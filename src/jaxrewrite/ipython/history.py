"""What a kernel has run, as one notebook: a cell for each earlier statement, and last the cell in question."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from jaxrewrite.model import SourceError
from jaxrewrite.runner.toplevel import Definition, bound_by, free_in, own_nodes
from jaxrewrite.source import Document, split_lines
from jaxrewrite.source.magics import mask

MOST_CELLS = 1000
_SILENCE = "# jaxrewrite: ignore\n"
_TIMED = re.compile(r"^([ \t]*(?:[\w, ]+= *)?)%(?:time|timeit)(?: +-[nrp] *\d+| +-[qo])* +", re.MULTILINE)
_Import = ast.Import | ast.ImportFrom


@dataclass(frozen=True)
class _Statement:
    node: ast.stmt
    source: str


def statements_of(cell: str) -> Iterator[_Statement]:
    """Without its magics, but for what `%time` and `%timeit` run. Raises `SyntaxError`."""
    masked = mask([line.rstrip("\r\n") + "\n" for line in split_lines(_TIMED.sub(r"\1", cell))])
    text = "".join(masked.lines) if masked else ""
    lines = split_lines(text)
    for node in (node for node in ast.parse(text).body if not isinstance(node, ast.Pass)):
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        whole_lines = "".join(lines[first - 1 : node.end_lineno]).rstrip()
        yield _Statement(node, whole_lines if hasattr(node, "body") else ast.get_source_segment(text, node) or "")


def _still_in_force(cells: Sequence[str], later: Sequence[_Statement]) -> list[_Statement]:
    """Each statement where it last ran, and no definition that was made again."""
    seen = {one.source for one in later if not isinstance(one.node, _Import)}
    defined = {one.node.name for one in later if isinstance(one.node, Definition)}
    kept = []
    for cell in reversed(cells[-MOST_CELLS:]):
        try:
            statements = list(statements_of(cell))
        except SyntaxError:
            continue
        for one in reversed(statements):
            name = one.node.name if isinstance(one.node, Definition) else None
            if one.source not in seen and name not in defined:
                kept.append(one)
                seen.add(one.source)
                defined |= {name} if name else set()
    kept.reverse()
    return sorted(kept, key=lambda one: not isinstance(one.node, _Import))


def _reach(names: Iterable[str], statements: Sequence[_Statement]) -> set[str]:
    """These names, and those that their definitions use, in turn."""
    found = set(names)
    while more := {name for one in statements if _makes_code(one, found) for name in free_in(one.node)} - found:
        found |= more
    return found


def _makes_code(statement: _Statement, names: Collection[str]) -> bool:
    return isinstance(statement.node, Definition | ast.Assign) and not bound_by(statement.node).isdisjoint(names)


class History:
    def __init__(self, path: str, cells: Sequence[str], cell: str, live: Collection[str]) -> None:
        """`live` are the kernel's variables. Raises `SourceError` if the cell is not Python."""
        try:
            self._own = list(statements_of(cell))
        except SyntaxError as error:
            raise SourceError("the cell", f"syntax error: {error.msg}", error.lineno) from None
        self._earlier = _still_in_force(cells, self._own)
        self._live = live
        used = _reach((name for one in self._own for name in free_in(one.node)), self._earlier)
        self._cells = [
            one.source if isinstance(one.node, _Import) or _defines(one, used) else _SILENCE + one.source
            for one in self._earlier
        ]
        self._cells.append(cell)
        self.document = Document.of_cells(path, self._cells)

    @cached_property
    def replayed(self) -> tuple[str, list[ast.stmt], list[ast.stmt]]:
        """The text to replay, with its imports and definitions, and the statements that put the cell's code to use."""
        lines = split_lines(self.document.text)
        first = self.document.notebook.cells[-1].first if self.document.notebook else 1
        earlier = [node for node in ast.parse(self.document.text).body if node.lineno < first]
        own = [node for node in ast.parse(self.document.text).body if node.lineno >= first]
        timed = [one.source for one in self._own if ast.dump(one.node) not in map(ast.dump, own)]
        added = timed + self._calls_by_name(earlier, own)
        text = "".join([*lines, *(f"{source}\n" for source in added)])
        body = ast.parse(text).body
        work = [node for node in body if node.lineno >= first and not isinstance(node, Definition | _Import | ast.Pass)]
        uses = [node for node in body if node.lineno in self._last_uses(earlier, own)]
        return text, [node for node in body if isinstance(node, Definition | _Import)], [*work, *uses]

    def _unused(self, own: Sequence[ast.stmt]) -> list[Definition]:
        """What the cell defines and does not use itself."""
        used = {name for one in self._own for name in free_in(one.node) - bound_by(one.node)}
        return [node for node in own if isinstance(node, Definition) and node.name not in used]

    def _last_uses(self, earlier: Sequence[ast.stmt], own: Sequence[ast.stmt]) -> set[int]:
        return {use.lineno for one in self._unused(own) if (use := self._last_use(one.name, earlier))}

    def _last_use(self, name: str, earlier: Sequence[ast.stmt]) -> ast.stmt | None:
        for node in reversed(earlier):
            calls = (part for part in own_nodes(node) if isinstance(part, ast.Call))
            called = _reach((word for call in calls for word in free_in(call.func)), self._earlier)
            if name in called and not isinstance(node, Definition):
                return node
        return None

    def _calls_by_name(self, earlier: Sequence[ast.stmt], own: Sequence[ast.stmt]) -> list[str]:
        """A function that was never called gets the variables that have its parameters' names."""
        calls = []
        for one in self._unused(own):
            if isinstance(one, ast.FunctionDef) and not self._last_use(one.name, earlier):
                parameters = [arg.arg for arg in (*one.args.posonlyargs, *one.args.args)]
                needed = parameters[: len(parameters) - len(one.args.defaults)]
                if needed and all(name in self._live for name in needed):
                    calls.append(f"{one.name}({', '.join(needed)})")
        return calls

    def needed_by(self, statements: Iterable[ast.stmt]) -> set[str]:
        used = (name for node in statements for name in free_in(node))
        return _reach(used, [one for one in (*self._earlier, *self._own) if isinstance(one.node, Definition)])

    def offer(self, content: bytes) -> str:
        """The cell that brings a kernel to the rewritten notebook: what changed, and what was built from that."""
        cells = [cell["source"] for cell in json.loads(content)["cells"]]
        pieces, stale = [], set[str]()
        for one, old, new in zip(self._earlier, self._cells, cells, strict=False):
            if isinstance(one.node, _Import):
                pieces += [line for line in new.splitlines() if line.strip() and line not in old.splitlines()]
            elif new != old or _holds_on_to(one.node, _reach_up(stale, self._earlier)):
                pieces.append("\n\n" + new.replace(_SILENCE, "") + "\n\n" * isinstance(one.node, Definition))
                stale |= bound_by(one.node)
        pieces.append("\n\n" + cells[-1])
        return re.sub(r"\n{4,}", "\n\n\n", "\n".join(pieces)).strip("\n")


def _defines(statement: _Statement, names: Collection[str]) -> bool:
    return isinstance(statement.node, Definition) and statement.node.name in names


def _reach_up(names: Collection[str], statements: Sequence[_Statement]) -> set[str]:
    """These names, and the definitions that use them, in turn."""
    found = set(names)
    definitions = [one.node for one in statements if isinstance(one.node, Definition)]
    while more := {node.name for node in definitions if free_in(node) & found} - found:
        found |= more
    return found


def _holds_on_to(node: ast.stmt, functions: Collection[str]) -> bool:
    """As `fast = jax.jit(f)` keeps the old `f`, and a jitted function keeps the trace of its old callees."""
    if isinstance(node, Definition):
        return node.name in functions and bool(node.decorator_list)
    if not isinstance(node, ast.Assign):
        return False
    called = {part.func for part in ast.walk(node) if isinstance(part, ast.Call)}
    is_applied = isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Call)
    handed = (part for part in ast.walk(node.value) if isinstance(part, ast.Name) and part not in called)
    return not is_applied and any(part.id in functions for part in handed)
