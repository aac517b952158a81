"""What annotations, defaults, call sites, docstrings and comments say of a function's inputs."""

from __future__ import annotations

import ast
import contextlib
import re

from jaxrewrite.language import names
from jaxrewrite.language.parsing import expression_tree
from jaxrewrite.runner.toplevel import TopLevel, dotted, free_in
from jaxrewrite.verify.inputs.usage.roles import SHAPE_POSITION, Role
from jaxrewrite.verify.inputs.usage.unknowns import Dim, Hole

_ROLES: dict[str, tuple[Role, ...]] = {
    r"int": ("integer", "scalar"),
    r"float|Scalar": ("float", "scalar"),
    r"bool": ("flag",),
    r"Callable": ("callable",),
    r"PRNGKey(Array)?|Key(Array)?": ("key",),
    r"Tensor": ("torch",),
    r"Array|ndarray|NDArray|DeviceArray": (),
    r"dict|Dict|Mapping": ("mapping",),
    r"list|List": ("list",),
    r"tuple|Tuple": ("tuple",),
    r"Bool": ("mask",),
    r"U?Int(eger)?\d*": ("integer",),
    r"B?Float\d*|Real|Inexact": ("float",),
}
_DTYPE = re.compile(r"\b(u?int(8|16|32|64)|b?float(16|32|64)|complex(64|128))\b", re.IGNORECASE)


class Hints:
    def __init__(self, source: str, tree: ast.Module, top: TopLevel) -> None:
        self.lines, self.tree, self.top = source.splitlines(), tree, top
        self._named: dict[str, Dim] = {}

    def apply(self, function: ast.FunctionDef, holes: dict[str, Hole]) -> None:
        defaults = names.defaults(function)
        passed = self._passed(function)
        prose = self._prose(function)
        for parameter in names.parameters(function):
            if hole := holes.get(parameter.arg):
                self._described(hole, prose)
                for example in filter(None, (passed.get(parameter.arg), defaults.get(parameter.arg))):
                    self.example(hole, example)
                self.annotation(hole, parameter.annotation)

    def _classes(self, name: str, depth: int = 0) -> list[ast.ClassDef]:
        found = [d for d in self.top.definitions.get(name.rpartition(".")[2], []) if isinstance(d, ast.ClassDef)][:1]
        return found + [
            c for d in found for base in d.bases if depth < 5 for c in self._classes(dotted(base), depth + 1)
        ]

    def class_in_use(self, cls: str, method: ast.FunctionDef) -> str:
        """The class itself, or a subclass that inherits the method and has what it leaves open."""
        heirs = (
            n.name for n in self.tree.body if isinstance(n, ast.ClassDef) and self.method(n.name, method.name) is method
        )
        return next((name for name in (cls, *heirs) if not self.left_open(name, method)), cls)

    def left_open(self, cls: str, method: ast.FunctionDef) -> set[str]:
        """What a method takes from `self` and the class lacks. Nothing, if a base from elsewhere may have it."""
        classes = self._classes(cls)
        bases = {dotted(base).rpartition(".")[2] for definition in classes for base in definition.bases}
        if not bases <= {"ABC", "object", *(definition.name for definition in classes)}:
            return set()
        stored = {n.attr for n in names.walk(classes) if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)}
        members = {name for definition in classes for name in names.binds(definition.body)}
        used = {n.attr for n in names.walk(method) if isinstance(n, ast.Attribute) and dotted(n.value) == "self"}
        return {name for name in used if name not in stored | members or _is_abstract(self.method(cls, name))}

    def method(self, cls: str, name: str) -> ast.FunctionDef | None:
        members = (member for definition in self._classes(cls) for member in definition.body)
        return next((m for m in members if isinstance(m, ast.FunctionDef) and m.name == name), None)

    def fields(self, cls: str) -> list[ast.AnnAssign]:
        members = (member for definition in reversed(self._classes(cls)) for member in definition.body)
        return [m for m in members if isinstance(m, ast.AnnAssign) and "ClassVar" not in ast.unparse(m.annotation)]

    def annotation(self, hole: Hole, node: ast.expr | None, depth: int = 0) -> None:
        match node:
            case ast.Constant(None):
                hole.roles.add("optional")
            case ast.Constant(str(text)):
                with contextlib.suppress(SyntaxError):
                    self.annotation(hole, expression_tree(text), depth)
            case ast.BinOp(left, ast.BitOr(), right):
                self.annotation(hole, left, depth)
                if isinstance(right, ast.Constant):
                    self.annotation(hole, right, depth)
            case ast.Subscript(head, inside):
                self._generic(hole, head, inside.elts if isinstance(inside, ast.Tuple) else [inside], depth)
            case ast.Name() | ast.Attribute():
                self._plain(hole, dotted(node), depth)

    def _plain(self, hole: Hole, name: str, depth: int) -> None:
        root, last = name.partition(".")[0], name.rpartition(".")[2]
        hole.roles.update(role for pattern, roles in _ROLES.items() if re.fullmatch(pattern, last) for role in roles)
        if last in ("ndarray", "NDArray") and self.top.imports.get(root, "").startswith("numpy"):
            hole.roles.add("numpy")
        if last in ("Array", "ndarray", "NDArray", "Tensor") and not hole.named("scalar"):
            hole.likely_rank = max(hole.likely_rank, int(hole.named("plural")))
        if last == "str":
            hole.strings.append("other")
        if found := _DTYPE.fullmatch(last):
            hole.dtype = found[1].lower()
        if depth < 3 and isinstance(cls := self.top.definitions.get(name, [None])[0], ast.ClassDef):
            hole.cls = cls.name
        elif depth < 3 and (alias := self._assigned(name, self.tree.body)):
            self.annotation(hole, alias, depth + 1)

    def _generic(self, hole: Hole, head: ast.expr, arguments: list[ast.expr], depth: int) -> None:
        last = dotted(head).rpartition(".")[2]
        self._plain(hole, dotted(head), depth)
        match last, arguments:
            case (("Optional" | "Union" | "Annotated"), [first, *_]):
                self.annotation(hole, first, depth)
                hole.roles.update(["optional"] if last == "Optional" else [])
            case "Literal", _:
                hole.strings += [a.value for a in arguments if isinstance(a, ast.Constant) and isinstance(a.value, str)]
            case (("list" | "List" | "dict" | "Dict" | "Mapping"), [*_, item]):
                self.annotation(hole.item(), item, depth + 1)
            case _, [kind, ast.Constant(str(shape))]:
                self.annotation(hole, kind, depth + 1)
                self._shape(hole, shape.split(), certain=True)
            case "NDArray", [dtype]:
                self._plain(hole, dotted(dtype), depth)

    def _shape(self, hole: Hole, axes: list[str], *, certain: bool) -> None:
        open_ended = next((i for i, axis in enumerate(axes) if axis.startswith(("*", "..."))), None)
        if open_ended is None and certain:
            hole.rank = len(axes)
        hole.likely_rank = len(axes)
        for position, axis in enumerate(axes):
            name = axis.lstrip("#*?").rpartition("=")[2]
            dim = Dim(int(name)) if name.isdigit() else self._named.setdefault(name, Dim())
            if position != open_ended and name != "_" and (dim.fixed or 0) < 64:
                hole.axis(position if open_ended is None or position < open_ended else position - len(axes)).join(dim)

    def example(self, hole: Hole, node: ast.expr) -> None:
        if isinstance(node, ast.Call):
            self._constructed(hole, node)
        elif isinstance(node, ast.Constant) and node.value is None:
            hole.roles.add("optional")
        elif not self.top.undefined(free_in(node)):
            literal = self._assigned(node.id, self.tree.body) if isinstance(node, ast.Name) else None
            hole.example = literal if isinstance(literal, ast.Constant) else node

    def _constructed(self, hole: Hole, call: ast.Call) -> None:
        last = dotted(call.func).rpartition(".")[2]
        given = [k.value for k in call.keywords if k.arg in ("shape", "size")] or call.args[
            SHAPE_POSITION.get(last, 99) :
        ]
        if last in ("PRNGKey", "key", "split", "fold_in") and "random" in dotted(call.func):
            hole.roles.add("key")
        elif last in ("arange", "linspace"):
            hole.likely_rank = 1
        elif last in ("array", "asarray", "tensor", "astype") and call.args and isinstance(call.args[0], ast.Call):
            self._constructed(hole, call.args[0])
        elif given and (isinstance(given[0], ast.Tuple) or SHAPE_POSITION.get(last) == 0):
            hole.likely_rank = len(getattr(given[0], "elts", [None]))
            hole.roles.update(["integer"] if last in ("randint", "integers") else [])
        if found := _DTYPE.search(" ".join(ast.unparse(k.value) for k in call.keywords if k.arg == "dtype")):
            hole.dtype = found[1]

    def _passed(self, function: ast.FunctionDef) -> dict[str, ast.expr]:
        """The arguments of calls in this module, where they are written out or plainly assigned."""
        found: dict[str, ast.expr] = {}
        positional = [a.arg for a in function.args.posonlyargs + function.args.args if a.arg not in ("self", "cls")]
        for scope in (self.tree, *(d for group in self.top.definitions.values() for d in group)):
            own = (
                set()
                if scope is self.tree
                else {*names.binds(scope.body), *(a.arg for a in ast.walk(scope) if isinstance(a, ast.arg))}
            )
            for call in names.walk_scope(scope.body):
                if isinstance(call, ast.Call) and dotted(call.func).rpartition(".")[2] == function.name:
                    for name, node in [
                        *zip(positional, call.args, strict=False),
                        *((k.arg, k.value) for k in call.keywords),
                    ]:
                        node = (isinstance(node, ast.Name) and self._assigned(node.id, scope.body)) or node
                        plain = (
                            isinstance(node, ast.Constant | ast.Call | ast.Lambda)
                            or dotted(node) in self.top.definitions
                        )
                        if name and plain and (isinstance(node, ast.Call) or not free_in(node) & own):
                            found.setdefault(name, node)
        return found

    @staticmethod
    def _assigned(name: str, block: list[ast.stmt]) -> ast.expr | None:
        for node in names.walk_scope(block):
            if isinstance(node, ast.Assign) and dotted(node.targets[0]) == name:
                return node.value
        return None

    def _prose(self, function: ast.FunctionDef) -> list[str]:
        lines = self.lines[function.lineno - 1 : function.end_lineno]
        return [*(ast.get_docstring(function) or "").splitlines(), *(line.partition("#")[2] for line in lines)]

    def _described(self, hole: Hole, prose: list[str]) -> None:
        """From lines such as `legs: (trips, 2) origin and destination`."""
        for line in prose:
            if said := re.search(rf"\b{re.escape(hole.name)}`?\s*(?::|is |has |--|\([\w.]+\):)([^;]*)", line):
                if shape := re.match(r"[\w\s.,`]{0,30}?[(\[]([\w\s.+*-]+(?:,[\w\s.+*-]*)+)[)\]](?!\))", said[1]):
                    self._shape(hole, [a.strip() for a in shape[1].split(",") if a.strip()], certain=False)
                if found := _DTYPE.search(said[1]):
                    hole.dtype = found[1].lower()
                for pattern, role in (
                    (r"\bnumpy\b", "numpy"),
                    (r"\bbool(ean)?\b", "mask"),
                    (r"\bint(eger)?s?\b", "integer"),
                ):
                    if re.search(pattern, said[1][:30], re.IGNORECASE):
                        hole.roles.add(role)  # type: ignore[arg-type]


def _is_abstract(method: ast.FunctionDef | None) -> bool:
    if method is None:
        return False
    is_marked = any(dotted(decorator).endswith("abstractmethod") for decorator in method.decorator_list)
    return is_marked or isinstance(method.body[-1], ast.Raise)
