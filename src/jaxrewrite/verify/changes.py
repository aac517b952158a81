"""What differs between two texts of a module, and what can be called to exercise it.

All of it is derived from the two syntax trees, so the check owes nothing to whoever made the change.
"""

from __future__ import annotations

import ast
import difflib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from jaxrewrite.language import names
from jaxrewrite.runner.messages import Region, Site
from jaxrewrite.runner.toplevel import Definition, TopLevel, bound_by, decorator_name, dotted, free_in
from jaxrewrite.runner.watching import MODULE
from jaxrewrite.verify.inputs.guessing import Signature

Goal = tuple[Site, str]
Block = Sequence[ast.stmt]
_KEEP_SIGNATURE = (
    *("jit", "njit", "script", "compile", "staticmethod", "classmethod", "property", "compact", "checkpoint", "remat"),
    *("custom_vjp", "custom_jvp", "no_grad", "inference_mode", "jaxtyped", "beartype", "typechecked", "named_call"),
    "filter_jit",
)


@dataclass(frozen=True, kw_only=True)
class Subject:
    """Code to call in both versions: a function, or a region made into one."""

    function: str
    """The qualified name of the scope, as recordings spell it."""
    definition: ast.FunctionDef
    old: str | Region
    new: str | Region
    signature: Signature
    owner: str | None = None
    statement: int | None = None
    """Names the first statement of a region."""


def site_of(node: ast.stmt | ast.expr) -> Site:
    return node.lineno, node.col_offset


def _functions(block: Block, prefix: str = "") -> dict[str, ast.FunctionDef]:
    found: dict[str, ast.FunctionDef] = {}
    for node in names.walk_scope(block):
        if isinstance(node, ast.FunctionDef):
            found[prefix + node.name] = node
        elif isinstance(node, ast.ClassDef):
            found |= _functions(node.body, f"{prefix}{node.name}.")
    return found


def differing(old: Block, new: Block) -> list[tuple[int, int, int, int]]:
    matcher = difflib.SequenceMatcher(None, [ast.dump(s) for s in old], [ast.dump(s) for s in new], autojunk=False)
    return [(i, j, k, m) for tag, i, j, k, m in matcher.get_opcodes() if tag != "equal"]


def inner_blocks(old: ast.stmt, new: ast.stmt) -> list[tuple[Block, Block]] | None:
    """The pairs of blocks that differ, if the two statements are the same in all else."""
    if type(old) is not type(new) or not hasattr(old, "body"):
        return None
    pairs: list[tuple[Block, Block]] = []
    for (field, a), (_, b) in zip(ast.iter_fields(old), ast.iter_fields(new), strict=True):
        if _dump(a) != _dump(b):
            if field not in ("body", "orelse", "finalbody") or not a or not b:
                return None
            pairs.append((a, b))
    return pairs


def _dump(part: object) -> object:
    return ast.dump(part) if isinstance(part, ast.AST) else list(map(_dump, part)) if isinstance(part, list) else part


def _replaced(old: Block, new: Block) -> Iterator[ast.stmt]:
    for i, j, k, m in differing(old, new):
        if i == j:
            yield from (old[i : i + 1] if not all(isinstance(s, ast.Import | ast.ImportFrom) for s in new[k:m]) else ())
        for statement in old[i:j]:
            pairs = next(filter(None, (inner_blocks(statement, other) for other in new[k:m])), None)
            yield from (inner for pair in pairs for inner in _replaced(*pair)) if pairs else [statement]


def _bindings(tree: ast.Module) -> set[tuple[str, str]]:
    """Each global that is no function or class, with what gives it a value. An import counts name by name."""
    found: set[tuple[str, str]] = set()
    for statement in tree.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            module = "." * getattr(statement, "level", 0) + (getattr(statement, "module", None) or "")
            found |= {(name, f"{module} {alias.name}") for alias in statement.names for name in bound_by(alias)}
        elif not isinstance(statement, Definition):
            found |= {(name, ast.dump(statement)) for name in names.binds([statement])}
    return found


def _mentions_in(code: ast.AST) -> set[str]:
    """Names, and attributes with their dot. A variable is never a method."""
    return {f".{node.attr}" if isinstance(node, ast.Attribute) else dotted(node) for node in ast.walk(code)}


def goals_in(code: Iterable[ast.AST]) -> set[Goal]:
    """What must have happened for the code to count as exercised."""
    goals: set[Goal] = set()
    for node in (inner for outer in code for inner in ast.walk(outer)):
        tests = [node.test] if isinstance(node, ast.If | ast.IfExp) else getattr(node, "ifs", [])
        goals.update(
            (site_of(test), arm) for test in tests if not isinstance(test, ast.Constant) for arm in ("true", "false")
        )
        if isinstance(node, ast.For | ast.comprehension | ast.While):
            goals.add((site_of(node.test if isinstance(node, ast.While) else node.iter), "loops"))
        prose = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if isinstance(node, ast.stmt) and not prose and not isinstance(node, ast.Global | ast.Nonlocal):
            goals.add((site_of(node), "ran"))
    return goals


class Changes:
    def __init__(self, old: ast.Module, new: ast.Module) -> None:
        self.old, self.new, self.top = old, new, TopLevel(old)
        self.before, self.after = _functions(old.body), _functions(new.body)
        self.functions = [
            n for n, f in self.before.items() if n in self.after and ast.dump(f) != ast.dump(self.after[n])
        ]
        self.loose = [[s for s in tree.body if not self.is_declaration(s)] for tree in (old, new)]
        self._mentions = {name: _mentions_in(function) for name, function in self.before.items()}

    @staticmethod
    def is_declaration(statement: ast.stmt) -> bool:
        prose = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        return prose or isinstance(statement, Definition | ast.Import | ast.ImportFrom)

    def replaced(self, function: str) -> list[ast.stmt]:
        if function == MODULE:
            statements = [s for s in _replaced(*self.loose) if not isinstance(s, Definition)]
            return statements if differing(*self.loose) else []
        old, new = self.before[function], self.after.get(function)
        return list(_replaced(old.body, new.body)) if new else old.body

    def goals(self, function: str) -> set[Goal]:
        """If only the decorators changed, the body is to be run but not each of its branches."""
        if replaced := self.replaced(function):
            return goals_in(replaced)
        body = self.before[function].body if function in self.before else []
        return set(sorted(goal for goal in goals_in(body) if goal[1] == "ran")[:1])

    def readers_of_changed_globals(self) -> list[str]:
        old, new = _bindings(self.old), _bindings(self.new)
        changed = {name for name, binding in old ^ new if name in self.top.names}
        return [name for name, f in self.before.items() if name in self.after and free_in(f) & changed]

    def is_port(self) -> bool:
        """Whether code that used only NumPy now uses JAX."""

        def uses_jax(top: TopLevel, functions: dict[str, ast.FunctionDef]) -> bool:
            read = set().union(*(free_in(functions[name]) for name in self.functions))
            return any(top.imports.get(name, "").startswith("jax") for name in read)

        jax_module = any(module.startswith("jax") for module in self.top.imports.values())
        return not jax_module and uses_jax(TopLevel(self.new), self.after)

    def calls(self, caller: str, callee: str) -> bool:
        *owner, last = callee.split(".")
        implicit = last in ("__init__", "__call__", "__post_init__", "forward", "setup") and bool(owner)
        spellings = {f".{last}", *([f".{owner[-1]}", owner[-1]] if implicit else [] if owner else [last])}
        return caller != callee and not spellings.isdisjoint(self._mentions[caller])

    def reachable(self, node: ast.AST) -> list[str]:
        """The functions of the module that the code may call."""
        self._mentions[""] = _mentions_in(node)
        found = [""]
        for caller in found:
            found += [name for name in self.before if name not in found and self.calls(caller, name)]
        return found[1:]

    def callers(self, functions: Sequence[str]) -> list[str]:
        found = list(functions)
        for callee in found:
            found += [
                n
                for n in self.before
                if n not in found and n in self.after and callee != MODULE and self.calls(n, callee)
            ]
        return found[len(functions) :]

    def globals_read(self, subject: Subject) -> set[str]:
        return free_in(subject.definition).union(
            *(free_in(self.before[name]) for name in self.reachable(subject.definition))
        )

    def obstacle(self, function: str) -> str | None:
        """Why a function cannot simply be called."""
        if function == MODULE:
            return "it is top-level code"
        node = self.before[function]
        if call := self.top.touches_world(node):
            return f"it calls `{call}`"
        for decorator in node.decorator_list:
            if decorator_name(decorator).rpartition(".")[2] not in _KEEP_SIGNATURE:
                return f"`@{decorator_name(decorator)}` may change how it is called"
        return None

    def whole(self, function: str) -> Subject:
        node = self.before[function]
        args = node.args
        skip = any(dotted(decorator) == "classmethod" for decorator in node.decorator_list)
        signature = Signature(
            positional=tuple(a.arg for a in args.posonlyargs + args.args)[skip:],
            keywords=tuple(a.arg for a in args.kwonlyargs),
            star=args.vararg.arg if args.vararg else None,
            double_star=args.kwarg.arg if args.kwarg else None,
        )
        owner = function.rpartition(".")[0] or None
        return Subject(function=function, definition=node, old=function, new=function, signature=signature, owner=owner)
