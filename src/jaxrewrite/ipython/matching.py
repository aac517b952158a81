"""Whether some source would make the very thing that a kernel holds. None of the user's own code is run for that."""

from __future__ import annotations
import __future__

import ast
import contextlib
import dataclasses
import functools
import inspect
import warnings
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from jaxrewrite.language import names, syntax
from jaxrewrite.language.library import WRAPPERS
from jaxrewrite.runner.capture import library_of
from jaxrewrite.source.lines import first_line

_WRAPPING_LIBRARIES = ("jax", "flax", "equinox", "functools")
_DECORATING_LIBRARIES = (*_WRAPPING_LIBRARIES, "jaxtyping", "chex", "beartype")
_PLAIN = ast.Constant | ast.Name | ast.Attribute | ast.Tuple | ast.List | ast.Dict | ast.UnaryOp | ast.BinOp | ast.Call
_HELD_AS = ("__wrapped__", "__func__", "func", "fget")
_ADDED_BY_FLAX = {"parent", "name"}
_HELD = "_jaxrewrite_held_"
_MOST_DEPTH = 24


class Matcher:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace

    def functions_in(self, value: object, depth: int = 0) -> Iterator[FunctionType]:
        """Those of the notebook that a callable is or wraps, outermost first."""
        held = [vars(value).get(name) for name in _HELD_AS] if hasattr(value, "__dict__") else []
        if isinstance(value, functools.partial | staticmethod | classmethod | property | functools.cached_property):
            held += [getattr(value, name, None) for name in _HELD_AS]
        if isinstance(value, FunctionType) and value.__globals__ is self._namespace:
            yield value
            held += _closure(value)
        for inner in {id(one): one for one in held if callable(one)}.values() if depth < 6 else ():
            yield from self.functions_in(inner, depth + 1)

    def is_class(self, value: object) -> bool:
        return isinstance(value, type) and value.__module__ == self._namespace.get("__name__")

    def defines(self, node: ast.AST, function: FunctionType, cell: list[ast.stmt]) -> bool:
        """Apart from its decorators. `cell` has the statements around it, which can bear on how it is compiled."""
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            return False
        alone = node if isinstance(node, ast.stmt) else ast.copy_location(ast.Expr(node), node)
        holder = next((one for one in cell if node in names.walk(one)), alone)
        first = first_line(node)
        made = (code for block in ([holder], cell) for code in _compiled(block, function.__code__))
        if not any(code.co_firstlineno == first and _essence(code) == _essence(function.__code__) for code in made):
            return False
        parameters = inspect.signature(function, follow_wrapped=False).parameters
        return all(self._gives(default, parameters[name].default) for name, default in names.defaults(node).items())

    def decorated(self, node: ast.FunctionDef, function: FunctionType, live: object) -> object:
        """What a library's decorators make of the function. For one of the notebook's own, `live` if that made it."""
        made: Any = function
        try:
            decorators = [self._value(_callee(one)) for one in node.decorator_list]
            if own := next(self.functions_in(decorators[0]), None) if decorators else None:
                return live if live is function or getattr(live, "__code__", None) in [*_within(own.__code__)] else None
            if any(_library(one) not in _DECORATING_LIBRARIES for one in decorators):
                return None
            for decorator in reversed(node.decorator_list):
                made = self._value(decorator, may_call=_DECORATING_LIBRARIES)(made)
        except Exception:
            return None
        return made

    def wraps(self, value: ast.expr, live: object, cell: list[ast.stmt], own: Mapping[str, object]) -> bool:
        """For `jax.jit(f)`, a lambda and their kin. `own` stands in for variables."""
        lambdas = [node for node in names.walk(value, ast.Lambda) if isinstance(node, ast.Lambda)]
        if lambdas:
            function = next((one for one in self.functions_in(live) if self.defines(lambdas[0], one, cell)), None)
            value = syntax.replace(value, lambda node: syntax.load(_HELD) if node is lambdas[0] else None)
            own = {**own, _HELD: function}
        return self._gives(value, live, own)

    def makes_class(self, node: ast.ClassDef, live: type, cell: list[ast.stmt]) -> bool:
        methods = [one for one in node.body if isinstance(one, ast.FunctionDef)]
        functions = {name: list(self.functions_in(member)) for name, member in vars(live).items()}
        last = {one.name: one for one in reversed(methods)}
        values = {name: value for one in node.body for name, value in _attributes(one)}
        annotated = {syntax.text(one.target) for one in node.body if isinstance(one, ast.AnnAssign)}
        bases = vars(live).get("__orig_bases__", live.__bases__)
        written = {name for name, own in functions.items() if any(f.__code__.co_filename != "<string>" for f in own)}
        return (
            all(any(self.defines(one, f, cell) for f in functions.get(name, ())) for name, one in last.items())
            and written <= {*last, *values}
            and annotated - _ADDED_BY_FLAX == set(inspect.get_annotations(live)) - _ADDED_BY_FLAX
            and all(self._is_attribute(value, live, name) for name, value in values.items())
            and len(bases) == max(len(node.bases), 1)
            and all(self._gives(base, real) for base, real in zip(node.bases, bases, strict=False))
        )

    def _is_attribute(self, value: ast.expr, cls: type, name: str) -> bool:
        if isinstance(value, ast.Call) and syntax.text(value.func).endswith("field"):
            return dataclasses.is_dataclass(cls)
        fields = {one.name: one.default for one in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else {}
        return self._gives(value, {**vars(cls), **fields, **getattr(cls, "_field_defaults", {})}.get(name))

    def _gives(self, expression: ast.expr, live: object, own: Mapping[str, object] | None = None) -> bool:
        try:
            return is_alike(self._value(expression, own), live)
        except Exception:
            return False

    def _value(
        self, expression: ast.expr, own: Mapping[str, object] | None = None, may_call: tuple[str, ...] = ()
    ) -> Any:
        """Raises `ValueError` for what would compute anything but a wrapper, or a JAX array of constants."""
        for node in names.walk(expression):
            if isinstance(node, ast.expr) and not isinstance(node, _PLAIN):
                raise ValueError
            if isinstance(node, ast.Call):
                function = self._value(node.func, own) if syntax.path_of(node.func) else None
                library, name = _library(function), getattr(function, "__name__", "")
                is_constant = library == "jax" and not names.reads(node.args)
                if not (is_constant or library in may_call or (library in _WRAPPING_LIBRARIES and name in WRAPPERS)):
                    raise ValueError
        return eval(ast.unparse(expression), dict(self._namespace), dict(own or {}))


def is_alike(a: object, b: object) -> bool:
    """Whether two objects were made in the same way, of the very same functions."""
    try:
        return _is_alike(a, b, 0)
    except Exception:
        return False


def _is_alike(a: Any, b: Any, depth: int) -> bool:
    if a is b or type(a) is not type(b) or depth > _MOST_DEPTH:
        return a is b
    if library_of(a) not in (None, "python"):
        return bool((a.dtype, a.shape) == (b.dtype, b.shape) and (a == b).all())
    if isinstance(a, dict):
        a, b = list(a.items()), list(b.items())
    elif isinstance(a, FunctionType):
        if a.__code__ is not b.__code__:
            return False
        a, b = ([*_closure(one), one.__defaults__, one.__kwdefaults__] for one in (a, b))
    elif not isinstance(a, list | tuple):
        if (a == b) is True or isinstance(a, str | bytes | int | float | type):
            return (a == b) is True
        a, b = a.__reduce_ex__(4), b.__reduce_ex__(4)
    return len(a) == len(b) and all(_is_alike(x, y, depth + 1) for x, y in zip(a, b, strict=True))


def _closure(function: FunctionType) -> list[object]:
    contents = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It is empty.
            contents.append(cell.cell_contents)
    return contents


def _library(value: object) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


def _callee(decorator: ast.expr) -> ast.expr:
    return decorator.func if isinstance(decorator, ast.Call) else decorator


def _attributes(statement: ast.stmt) -> list[tuple[str, ast.expr]]:
    if isinstance(statement, ast.AnnAssign) and statement.value:
        return [(syntax.text(statement.target), statement.value)]
    return syntax.definitions_in(statement)


def _within(code: CodeType) -> Iterator[CodeType]:
    for inner in (one for one in code.co_consts if isinstance(one, CodeType)):
        yield inner
        yield from _within(inner)


def _compiled(block: list[ast.stmt], like: CodeType) -> Iterator[CodeType]:
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | (like.co_flags & __future__.annotations.compiler_flag)
    try:
        with warnings.catch_warnings(action="ignore"):
            return _within(compile(ast.Module(block, []), "", "exec", flags, dont_inherit=True))
    except SyntaxError:
        return iter(())


def _essence(code: CodeType) -> object:
    """All but where it stands."""
    constants = [_essence(one) if isinstance(one, CodeType) else repr(one) for one in code.co_consts]
    return code.co_name, code.co_code, constants, code.co_names, code.co_varnames, code.co_freevars, code.co_argcount
