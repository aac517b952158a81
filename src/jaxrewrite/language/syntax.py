"""Reading and rebuilding syntax trees. Trees are never changed in place, so an untouched node keeps its identity."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from jaxrewrite.language.names import Code, Comprehension, Function, binds, captures, walk

Node = TypeVar("Node", bound=ast.AST)
Block = list[ast.stmt]
BLOCK_FIELDS = ("body", "orelse", "finalbody")
UPDATE_METHODS = ("set", "add", "subtract", "multiply", "mul", "divide", "power", "min", "max")


def text(node: ast.AST) -> str:
    if isinstance(node, ast.Name):
        return node.id
    return ast.unparse(ast.fix_missing_locations(copy.deepcopy(node)) if isinstance(node, ast.stmt) else node)


def same(left: ast.AST, right: ast.AST) -> bool:
    return left is right or text(left) == text(right)


def line_of(code: Code) -> int:
    """The first line of the user's code that is part of this, or 0 if all of it is generated."""
    return next((int(node.lineno) for node in walk(code) if hasattr(node, "lineno")), 0)


def is_generated(node: ast.AST) -> bool:
    return not hasattr(node, "lineno")


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def integer(node: ast.AST | None) -> int | None:
    value = literal(node)
    return value if type(value) is int else None


def literal(node: ast.AST | None) -> float | None:
    """The value of a number written out, with or without a sign."""
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return node.value
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        value = literal(node.operand)
        return None if value is None else -value
    return None


def is_constant(node: ast.AST | None, value: object) -> bool:
    return isinstance(node, ast.Constant) and node.value is value


def path_of(node: ast.AST) -> str | None:
    """The text of a name, or of a chain of attributes and string keys on one."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(base, attribute) if path := path_of(base):
            return f"{path}.{attribute}"
        case ast.Subscript(base, ast.Constant(str(key))) if path := path_of(base):
            return f"{path}[{key!r}]"
    return None


def root_of(node: ast.AST) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((item.value for item in call.keywords if item.arg == name), None)


def index_parts(index: ast.expr) -> list[ast.expr]:
    return list(index.elts) if isinstance(index, ast.Tuple) else [index]


def join_index(parts: Sequence[ast.expr]) -> ast.expr:
    return parts[0] if len(parts) == 1 else ast.Tuple(list(parts), ast.Load())


def is_full_slice(node: ast.AST) -> bool:
    return isinstance(node, ast.Slice) and not (node.lower or node.upper or node.step)


def subscript(array: ast.expr, parts: Sequence[ast.expr]) -> ast.expr:
    """`array[parts]`, without trailing `:`."""
    kept = list(parts)
    while kept and is_full_slice(kept[-1]) and not any(is_constant(part, ...) for part in kept):
        kept.pop()
    is_whole = all(is_full_slice(part) or is_constant(part, ...) for part in kept)
    return array if is_whole else ast.Subscript(array, join_index(kept), ast.Load())


def assigned(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    """The name and new value of `name = value` or `name += value`."""
    match statement:
        case ast.Assign([ast.Name(name)], value):
            return name, value
        case ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            return name, value
        case ast.AugAssign(ast.Name(name), op, value):
            return name, ast.BinOp(load(name), op, value)
    return None


def definitions_in(statement: ast.stmt) -> list[tuple[str, ast.expr]]:
    """Like `assigned`, and for `a, b = x, y` too."""
    match statement:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            return [(t.id, value) for t, value in zip(targets, values, strict=True) if isinstance(t, ast.Name)]
    return [pair] if (pair := assigned(statement)) else []


def appended(statement: ast.AST) -> tuple[str, str, ast.expr] | None:
    """The list, method and argument of `name.append(value)` or `name.extend(values)`."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append" | "extend" as method), [value], [])):
            return name, method, value
    return None


def is_at(node: ast.AST) -> bool:
    """Whether it is `x.at[...]`."""
    return isinstance(node, ast.Subscript) and getattr(node.value, "attr", "") == "at"


def indexed(node: ast.Subscript) -> ast.expr:
    """The `x` of `x[...]` or `x.at[...]`."""
    return node.value.value if isinstance(node.value, ast.Attribute) and is_at(node) else node.value


@dataclass(frozen=True)
class Update:
    """`array.at[index].method(value)`."""

    array: ast.expr
    index: ast.expr
    method: str
    value: ast.expr
    keywords: tuple[ast.keyword, ...] = ()

    @staticmethod
    def of(node: ast.AST) -> Update | None:
        match node:
            case ast.Call(ast.Attribute(ast.Subscript(ast.Attribute(array, "at"), index), method), [value], options):
                if method in UPDATE_METHODS:
                    return Update(array, index, method, value, tuple(options))
        return None

    @staticmethod
    def in_place(statement: ast.stmt) -> Update | None:
        """The update of `x = x.at[index].method(value)`."""
        if (pair := assigned(statement)) and (update := Update.of(pair[1])) and path_of(update.array) == pair[0]:
            return update
        return None

    @property
    def slot(self) -> ast.expr:
        return ast.Subscript(self.array, self.index, ast.Load())

    def node(self) -> ast.expr:
        place = ast.Subscript(ast.Attribute(self.array, "at", ast.Load()), self.index, ast.Load())
        return ast.Call(ast.Attribute(place, self.method, ast.Load()), [self.value], list(self.keywords))


def changed(node: Node, **fields: Any) -> Node:
    """A copy with other fields, at the same place in the source; the node itself if nothing differs."""
    if all(_identical(getattr(node, name), value) for name, value in fields.items()):
        return node
    twin = copy.copy(node)
    for name, value in fields.items():
        setattr(twin, name, value)
    return twin


def as_generated(block: Block) -> Block:
    """A second copy of the user's statements, with no place in the source, and so with none of their comments."""
    twin = copy.deepcopy(block)
    forget_places(twin)
    return twin


def forget_places(code: Code) -> None:
    """Make a tree that nothing else holds yet count as generated."""
    for node in walk(code):
        for name in node._attributes:
            vars(node).pop(name, None)


def _identical(old: Any, new: Any) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(a is b for a, b in zip(old, new, strict=True))
    return old is new


def map_children(node: Node, visit: Callable[[Any], Any]) -> Node:
    """Rebuild a node from what `visit` makes of its children. A statement may become a list of them."""
    fields: dict[str, Any] = {}
    for name in node._fields:
        value = getattr(node, name, None)
        if isinstance(value, list):
            fields[name] = []
            for item in value:
                result = visit(item) if isinstance(item, ast.AST) else item
                fields[name] += result if isinstance(result, list) else [result]
        elif isinstance(value, ast.AST) and name != "ctx":
            fields[name] = visit(value)
    return changed(node, **fields)


def replace(code: Any, choose: Callable[[Any], Any]) -> Any:
    """Top down, put `choose(node)` for each node where that is not None. Takes a node or a block."""
    if isinstance(code, list):
        results = [replace(statement, choose) for statement in code]
        return [item for result in results for item in (result if isinstance(result, list) else [result])]
    chosen = choose(code)
    return map_children(code, lambda child: replace(child, choose)) if chosen is None else chosen


def substitute(code: Any, values: Mapping[str, ast.expr | str]) -> Any:
    """Put expressions for the reads of names. A string renames, bindings too. Inner scopes shadow."""

    def choose(node: ast.AST) -> Any:
        if isinstance(node, ast.Name) and (value := values.get(node.id)) is not None:
            if isinstance(value, str):
                return changed(node, id=value)
            return value if isinstance(node.ctx, ast.Load) else node
        if isinstance(node, Function):
            free = captures(node)
            inner = {name: value for name, value in values.items() if name in free}
            body = substitute(node.body, inner) if inner else node.body
            rebuilt = changed(node, body=body, args=substitute(node.args, values))
            new_name = values.get(getattr(node, "name", ""))
            return changed(rebuilt, name=new_name) if isinstance(new_name, str) else rebuilt
        if isinstance(node, Comprehension):
            own = binds([generator.target for generator in node.generators])
            inner = {name: value for name, value in values.items() if name not in own}
            result = map_children(node, lambda child: substitute(child, inner))
            first = changed(result.generators[0], iter=substitute(node.generators[0].iter, values))
            return changed(result, generators=[first, *result.generators[1:]])
        return None

    return replace(code, choose)


def blocks_of(statement: ast.stmt) -> list[Block]:
    """The blocks directly inside a compound statement."""
    parts = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    return [getattr(statement, name) for name in BLOCK_FIELDS if hasattr(statement, name)] + [p.body for p in parts]


def header_of(statement: ast.stmt) -> list[ast.expr]:
    """The expressions of a statement, without those of its blocks."""
    if isinstance(statement, ast.With):
        return [item.context_expr for item in statement.items]
    return [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr)]


def conjuncts(test: ast.expr) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]


def loop_exits(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    """The `break`, `continue` and `return` statements that leave this loop body."""
    found: list[ast.stmt] = []
    for statement in body:
        if isinstance(statement, ast.Break | ast.Continue | ast.Return):
            found.append(statement)
        elif isinstance(statement, ast.For | ast.While):
            found += [inner for inner in loop_exits(statement.body) if isinstance(inner, ast.Return)]
            found += loop_exits(statement.orelse)
        elif not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            found += [inner for block in blocks_of(statement) for inner in loop_exits(block)]
    return found


def function_at(block: Sequence[ast.stmt], line: int) -> str:
    """The qualified name of the top-level function or method that holds a line."""
    for statement in (one for one in block if one.lineno <= line <= (one.end_lineno or 0)):
        if isinstance(statement, ast.FunctionDef):
            return statement.name
        inner = function_at([*getattr(statement, "body", ()), *getattr(statement, "orelse", ())], line)
        return f"{statement.name}.{inner}" if inner and isinstance(statement, ast.ClassDef) else inner
    return ""
