"""Tell the definitions at the top of a module from the work that it does when it is run."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterable, Iterator

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

_WORLD_MODULES = {"subprocess", "shutil", "socket", "requests", "urllib", "matplotlib", "wandb", "mlflow"}
_WORLD_CALL = re.compile(
    r"open|input|exit|quit|_exit|sleep|system|popen|fork|kill|urlopen|parse_(known_)?args|show|imread|imsave|imwrite"
    r"|(save|dump|write|download|upload)(?!s$)\w*|load(?!s$)\w*|read_\w+|genfromtxt|fromfile|tofile"
    r"|to_(csv|parquet|pickle|netcdf|hdf)|mkdir|makedirs|unlink|rmdir|rmtree|touch"
)
_STREAMS = ("stdout.write", "stderr.write", "tqdm.write")
"""What these print is collected and compared."""
_EXITS = ("exit", "quit", "sys.exit", "os._exit", "os.abort")
_LONG_CALL = re.compile(r"main|fit|(train|run|benchmark|optimi[sz]e)(_\w+)?")
_CALM_MODULES = {
    *("jax", "jaxlib", "numpy", "scipy", "torch", "flax", "optax", "equinox", "chex", "jaxtyping", "numba"),
    *("math", "cmath", "functools", "itertools", "operator", "collections", "typing", "typing_extensions"),
    *("dataclasses", "enum", "re", "string", "logging", "pathlib", "os", "sys", "random", "fractions"),
    *("warnings", "types", "copy", "contextlib", "contextvars", "threading", "importlib", "numbers"),
}
_SET_UP = re.compile(
    r"config\.update|sys\.path\.\w+|environ\b|\bseed$|manual_seed$|set_default_dtype$|enable_x64$|\bregister\w*$"
)


def dotted(node: ast.AST) -> str:
    """`a.b.c` for a chain of attributes. What is not a name is left out, as in `.sum` for `f(x).sum`."""
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def decorator_name(node: ast.expr) -> str:
    """`jax.jit` for each of `@jax.jit`, `@jax.jit(...)` and `@partial(jax.jit, ...)`."""
    if isinstance(node, ast.Call):
        return dotted(node.args[0] if dotted(node.func).endswith("partial") and node.args else node.func)
    return dotted(node)


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run when this one does: not the bodies of the functions that it defines."""
    yield node
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        children: Iterable[ast.AST] = [*node.decorator_list, node.args]
    else:
        children = [] if isinstance(node, ast.Lambda) else ast.iter_child_nodes(node)
    for child in children:
        yield from own_nodes(child)


def bound_by(node: ast.AST) -> set[str]:
    if isinstance(node, Definition):
        return {node.name}
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Load) else {node.id}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.Lambda | ast.comprehension):
        return set()
    caught = {node.name} if isinstance(node, ast.ExceptHandler | ast.MatchAs) and node.name else set()
    return caught.union(*map(bound_by, ast.iter_child_nodes(node)))


def free_in(node: ast.AST) -> set[str]:
    """The names that the node, or a function in it, takes from outside."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        body = node.body if isinstance(node.body, list) else [node.body]
        local = {a.arg for a in ast.walk(node.args) if isinstance(a, ast.arg)}.union(*map(bound_by, body))
        shared = {name for inner in ast.walk(node) if isinstance(inner, ast.Global) for name in inner.names}
        around = [node.args, *getattr(node, "decorator_list", ()), getattr(node, "returns", None)]
        inside = set().union(*map(free_in, body)) - local
        return inside.union(shared, *(free_in(part) for part in around if part))
    found: set[str] = set().union(*map(free_in, ast.iter_child_nodes(node)))
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        found.add(node.target.id)
    for generator in getattr(node, "generators", ()):
        found -= bound_by(generator.target) - free_in(generator.iter)
    return found


def sounds_long(name: str) -> bool:
    """Whether a function's name suggests a whole program or a training run."""
    return bool(_LONG_CALL.fullmatch(name.rpartition(".")[2]))


def is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and "__name__" in free_in(node.test)


class TopLevel:
    """The statements of a module, and what running each would involve."""

    def __init__(self, tree: ast.Module) -> None:
        self.statements = tree.body
        self.imports: dict[str, str] = {}
        self.definitions: dict[str, list[Definition]] = {}
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                self.imports |= {a.asname or a.name.partition(".")[0]: a.name for a in node.names}
            elif isinstance(node, ast.ImportFrom):
                self.imports |= {a.asname or a.name: "." * node.level + (node.module or "") for a in node.names}
            elif isinstance(node, Definition):
                self.definitions.setdefault(node.name, []).append(node)
        self.binds = [bound_by(statement) for statement in tree.body]
        self.names: set[str] = set().union(*self.binds)
        self.rebound = {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}
        """The globals that functions assign to."""
        self._changes = [bound | self._mutated(s) for s, bound in zip(tree.body, self.binds, strict=True)]

    def touches_world(self, node: ast.AST, seen: set[str] | None = None) -> str | None:
        """A call in the node, or in what it calls in this module, that reads or writes files or the like."""
        seen = set() if seen is None else seen
        for call in ast.walk(node):
            if not isinstance(call, ast.Call):
                continue
            name = dotted(call.func)
            root, last = name.partition(".")[0], name.rpartition(".")[2]
            if last in self.definitions and root not in self.imports:
                if last not in seen:
                    seen.add(last)
                    if found := next(filter(None, (self.touches_world(d, seen) for d in self.definitions[last])), None):
                        return found
            elif name.endswith(_STREAMS):
                continue
            elif _WORLD_CALL.fullmatch(last) or self._module_of(root) in _WORLD_MODULES or name == "os.remove":
                return name.lstrip(".")
        return None

    def is_work(self, statement: ast.stmt, *, wary: bool = True) -> bool:
        """Whether it does more than define something. If `wary`, any call to strange code does."""
        if isinstance(statement, Definition | ast.Import | ast.ImportFrom) or self.sets_up(statement):
            return False
        if is_main_guard(statement):
            return True
        for node in own_nodes(statement):
            if isinstance(node, ast.While):
                return True
            if isinstance(node, ast.Call):
                name = dotted(node.func)
                root, last = name.partition(".")[0], name.rpartition(".")[2]
                strange = root in self.imports and self._module_of(root) not in _CALM_MODULES
                if sounds_long(last) or self.touches_world(node):
                    return True
                if wary and strange and not last[:1].isupper():
                    return True
        return False

    def sets_up(self, statement: ast.stmt) -> bool:
        """Whether it configures the interpreter or a library, so that everything may depend on it."""
        match statement:
            case ast.ImportFrom(module="__future__") | ast.ImportFrom(names=[ast.alias("*")]):
                return True
            case ast.Expr(ast.Call(function)) | ast.Assign([ast.Subscript(function)]):
                return bool(_SET_UP.search(dotted(function)))
        return False

    def needed_for(self, names: Iterable[str], before: int | None = None) -> list[int]:
        """The statements that give these names their values. Past line `before`, only definitions count."""
        wanted, chosen = set(names), set[int]()
        while True:
            count = len(chosen)
            for index, statement in enumerate(self.statements):
                late = before is not None and (statement.end_lineno or 0) >= before
                if index in chosen or (late and not isinstance(statement, Definition | ast.Import | ast.ImportFrom)):
                    continue
                if self._changes[index] & wanted or self.sets_up(statement):
                    chosen.add(index)
                    if not self.is_work(statement):
                        wanted |= free_in(statement)
            if len(chosen) == count:
                return sorted(chosen)

    def changed_by(self, index: int) -> set[str]:
        return self._changes[index]

    def undefined(self, names: Iterable[str]) -> list[str]:
        if "*" in self.names:
            return []
        return sorted(n for n in names if n not in self.names and not hasattr(builtins, n) and n[:2] != "__")

    def fatal(self) -> str | None:
        """Why no program could ever import this module, if that is plain."""
        for statement in self.statements:
            match statement:
                case ast.Raise():
                    return f"line {statement.lineno} raises when the module is imported"
                case ast.Expr(ast.Call(function, args)) | ast.Assign(value=ast.Call(function, args)) if (
                    dotted(function) in _EXITS
                ):
                    if all(isinstance(arg, ast.Constant) for arg in args):
                        return f"line {statement.lineno} exits when the module is imported"
                case ast.While(ast.Constant(test)) if test:
                    if not any(isinstance(node, ast.Break) for node in ast.walk(statement)):
                        return f"the loop at line {statement.lineno} never ends, so importing the module hangs"
        return None

    def _module_of(self, name: str) -> str:
        return self.imports.get(name, "").partition(".")[0]

    def _mutated(self, statement: ast.stmt) -> set[str]:
        """The globals that it changes in place, as `TABLE.append(x)` and `@f.defjvp` do."""
        found = set()
        for node in own_nodes(statement):
            holders: list[ast.expr] = list(getattr(node, "decorator_list", ()))
            if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
                holders.append(node.value)
            elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                holders += [node.value.func] if isinstance(node.value.func, ast.Attribute) else []
            for holder in holders:
                while isinstance(holder, ast.Subscript | ast.Attribute | ast.Call):
                    holder = holder.func if isinstance(holder, ast.Call) else holder.value
                found.add(dotted(holder))
        return set() if is_main_guard(statement) else (found & self.names) - set(self.imports)
