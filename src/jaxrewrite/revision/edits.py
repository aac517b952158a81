"""What was done to each function of a module between two versions, as far as their texts show."""

from __future__ import annotations

import ast
import difflib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from jaxrewrite.language.names import defaults
from jaxrewrite.language.parsing import parse
from jaxrewrite.language.syntax import function_at
from jaxrewrite.model import SourceError
from jaxrewrite.runner.toplevel import Definition
from jaxrewrite.runner.watching import MODULE
from jaxrewrite.source import load, read_document, shown_path
from jaxrewrite.verify.changes import Changes, goals_in

Kind = Literal["changed", "new signature", "new defaults", "new globals", "added", "removed", "renamed"]
_ALIKE = 0.8


class Function(NamedTuple):
    path: str
    """The real one."""
    name: str


@dataclass(frozen=True)
class Edit:
    function: Function
    kind: Kind
    line: int
    """In the working tree, unless it is gone from there."""
    new_lines: frozenset[int] = frozenset()
    """Where its new statements start."""
    old_lines: frozenset[int] = frozenset()
    """And those that they replace."""
    old_name: str = ""

    @property
    def keeps_its_call(self) -> bool:
        """Whether a call of the old version is also one of the new."""
        return self.function.name != MODULE and self.kind in ("changed", "new defaults", "new globals")


class Module:
    """Two versions of one file. One that does not exist is empty."""

    def __init__(self, path: str, old: bytes | None, revision: str) -> None:
        """Raises `SourceError` if either cannot be parsed."""
        self.path, name = path, shown_path(path)
        self.is_added, self.is_deleted = old is None, not os.path.exists(path)
        self.new_text = "" if self.is_deleted else read_document(name).text
        new = parse(self.new_text, name)
        try:
            self.old_text = load(old or b"", name).text
            self.changes = Changes(_without_prose(parse(self.old_text, name)), _without_prose(new))
        except SourceError as error:
            raise SourceError(f"{revision}:{name}", error.cause, error.line) from None

    def function_at(self, line: int, *, is_old: bool) -> Function:
        return Function(self.path, function_at((self.changes.old if is_old else self.changes.new).body, line) or MODULE)

    def names(self) -> tuple[str, ...]:
        """Of the functions of both versions and those nested in them, as a recording spells them."""
        return tuple(dict.fromkeys(name for tree in (self.changes.old, self.changes.new) for name in _names_in(tree)))

    def edits(self) -> list[Edit]:
        changes, backwards = self.changes, Changes(self.changes.new, self.changes.old)
        before, after = changes.before, changes.after
        renamed = _renamed(
            {n: f for n, f in before.items() if n not in after}, {n: f for n, f in after.items() if n not in before}
        )
        kinds: dict[str, Kind] = dict.fromkeys(changes.readers_of_changed_globals(), "new globals")
        kinds |= {name: _kind_of(before[name], after[name]) for name in changes.functions}
        kinds |= {name: "renamed" if name in renamed else "added" for name in after if name not in before}

        def edit(name: str, kind: Kind, line: int) -> Edit:
            replaced = changes.replaced(name) if name in before or name == MODULE else []
            lines = _starts(backwards.replaced(name)), _starts(replaced)
            return Edit(Function(self.path, name), kind, line, *lines, renamed.get(name, ""))

        found = [edit(name, kind, after[name].lineno) for name, kind in kinds.items()]
        gone = (name for name in before if name not in after and name not in renamed.values())
        found += [Edit(Function(self.path, name), "removed", before[name].lineno) for name in gone]
        old, new = ([_outline(one) for one in _own_statements(tree.body)] for tree in (changes.old, changes.new))
        if old != new and not (self.is_added or self.is_deleted):
            line = next((one.lineno for one in _own_statements(changes.new.body) if _outline(one) not in old), 1)
            found.append(edit(MODULE, "changed", line))
        return sorted(found, key=lambda edit: edit.line)

    def derives_other_keys(self, name: str) -> bool:
        def derivations(function: ast.FunctionDef) -> list[str]:
            calls = (ast.unparse(node) for node in ast.walk(function) if isinstance(node, ast.Call))
            return sorted(call for call in calls if call.partition("(")[0].endswith(("random.split", "fold_in")))

        return derivations(self.changes.before[name]) != derivations(self.changes.after[name])


def _without_prose(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        if isinstance(node, Definition) and len(node.body) > 1 and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree


def _names_in(node: ast.AST, prefix: str = "") -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        yield from [prefix + child.name] if isinstance(child, ast.FunctionDef) else ()
        yield from _names_in(child, f"{prefix}{child.name}." if isinstance(child, Definition) else prefix)


def _own_statements(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    """What is in no function, such as a class's fields."""
    for statement in block:
        if isinstance(statement, ast.ClassDef):
            yield from (statement, *_own_statements(statement.body))
        elif isinstance(statement, ast.AsyncFunctionDef) or not Changes.is_declaration(statement):
            yield statement


def _outline(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.ClassDef):
        return [statement.name, *map(ast.dump, (*statement.decorator_list, *statement.bases, *statement.keywords))]
    return [ast.dump(statement)]


def _starts(statements: list[ast.stmt]) -> frozenset[int]:
    """A run that works reaches no `raise`."""
    raises = {node.lineno for one in statements for node in ast.walk(one) if isinstance(node, ast.Raise)}
    return frozenset(line for (line, _), tag in goals_in(statements) if tag == "ran") - raises


def _kind_of(old_function: ast.FunctionDef, new_function: ast.FunctionDef) -> Kind:
    old, new = old_function.args, new_function.args
    before, after = ([one.arg for one in (*args.posonlyargs, *args.args)] for args in (old, new))
    old_keywords, new_keywords = ({one.arg for one in args.kwonlyargs} for args in (old, new))
    old_defaults, new_defaults = _defaults(old_function), _defaults(new_function)
    is_kept = (
        len(after) >= len(before)
        and all(a == b or (a not in after and b not in before) for a, b in zip(before, after, strict=False))
        and old_keywords <= new_keywords
        and {*after[len(before) :], *(new_keywords - old_keywords)} <= new_defaults.keys()
        and (bool(old.vararg), bool(old.kwarg)) == (bool(new.vararg), bool(new.kwarg))
    )
    if not is_kept:
        return "new signature"
    now = dict(zip(before, after, strict=False))
    is_same = all(new_defaults.get(now.get(name, name)) == value for name, value in old_defaults.items())
    return "changed" if is_same else "new defaults"


def _defaults(function: ast.FunctionDef) -> dict[str, str]:
    return {name: ast.dump(value) for name, value in defaults(function).items()}


def _renamed(removed: dict[str, ast.FunctionDef], added: dict[str, ast.FunctionDef]) -> dict[str, str]:
    """For each added function whose body is nearly that of a removed one, the old name."""
    left, found = {name: ast.unparse(ast.Module(one.body, [])) for name, one in removed.items()}, {}
    for name, function in added.items():
        for body in difflib.get_close_matches(ast.unparse(ast.Module(function.body, [])), left.values(), 1, _ALIKE):
            found[name] = next(old for old in left if left[old] == body)
            del left[found[name]]
    return found
