"""The project's classes: their bases, their subclasses in any file, and their members."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jaxrewrite.language.library import LAYER_LIBRARIES, PYTREE_BASES
from jaxrewrite.language.syntax import text
from jaxrewrite.project.mentions import modules_defining, modules_naming
from jaxrewrite.project.program import Module, Project, Scope


class Classes:
    def __init__(self, project: Project) -> None:
        self._project = project
        self.homes = project.homes
        self._bases: dict[ast.ClassDef, list[ast.ClassDef]] = {}
        self._subclasses: dict[ast.ClassDef, list[ast.ClassDef]] = {}
        self._named: dict[tuple[Module, str], list[Scope]] = {}

    def bases(self, cls: ast.ClassDef) -> list[ast.ClassDef]:
        """Those that the project defines."""
        if cls not in self._bases:
            self._bases[cls] = []
            home = self.homes[cls]
            for base in (base.value if isinstance(base, ast.Subscript) else base for base in cls.bases):
                found = self._project.resolve(home, home.scope.dotted(base) or "")
                parent = found[0].classes.get(found[1]) if found else home.classes.get(text(base))
                self._bases[cls] += [parent] if parent and parent is not cls else []
        return self._bases[cls]

    def lineage(self, cls: ast.ClassDef) -> list[ast.ClassDef]:
        """A class and all its bases, nearest first."""
        found = [cls]
        for known in found:
            found += [base for base in self.bases(known) if base not in found]
        return found

    def subclasses(self, cls: ast.ClassDef) -> list[ast.ClassDef]:
        if cls not in self._subclasses:
            self._subclasses[cls] = []
            modules = modules_naming(self.homes[cls], cls.name)
            direct = [one for module in modules for one in module.classes.values() if cls in self.bases(one)]
            self._subclasses[cls] = list(dict.fromkeys(c for one in direct for c in (one, *self.subclasses(one))))
        return self._subclasses[cls]

    def member(self, cls: ast.ClassDef, name: str) -> Scope | None:
        """The method, or the getter of the property, that an instance of exactly this class has."""
        owned = (self.homes[one].members.get((one, name)) for one in self.lineage(cls))
        return next(filter(None, owned), None)

    def overrides(self, method: Scope) -> list[Scope]:
        """What subclasses of its class have in its place."""
        found = (self.member(cls, method.word) for cls in self.subclasses(method.owner)) if method.owner else ()
        return [one for one in dict.fromkeys(found) if one and one is not method]

    def named(self, module: Module, name: str) -> list[Scope]:
        if (module, name) not in self._named:
            modules = modules_defining(module, name)
            self._named[module, name] = [f for other in modules for f in other.methods.get(name, ())]
        return self._named[module, name]

    def fields(self, cls: ast.ClassDef) -> Iterator[tuple[str, ast.AnnAssign, Module]]:
        """The annotated attributes, in the order of a dataclass's constructor."""
        for one in reversed(self.lineage(cls)):
            for statement in one.body:
                if isinstance(statement, ast.AnnAssign) and "ClassVar" not in text(statement.annotation):
                    yield text(statement.target), statement, self.homes[one]

    def field_arguments(self, cls: ast.ClassDef, call: ast.Call) -> dict[str, ast.expr]:
        """What a call of a class without `__init__` gives each field."""
        order = dict.fromkeys(name for name, _, _ in self.fields(cls))
        return dict(zip(order, call.args, strict=False)) | {item.arg: item.value for item in call.keywords if item.arg}

    def is_abstract(self, cls: ast.ClassDef) -> bool:
        """Whether Python refuses to make an object of exactly this class."""
        words = {getattr(one, "name", "") for base in self.lineage(cls) for one in base.body}
        members = filter(None, (self.member(cls, word) for word in words))
        is_checked = "abc.ABC" in ancestry(self.homes[cls], cls)
        return is_checked and any("abc.abstractmethod" in member.decorators for member in members)

    def is_tree(self, cls: ast.ClassDef) -> bool:
        """Whether its objects may be pytrees."""
        home = self.homes[cls]
        imported, is_registered = ancestry(home, cls), any("register_" in line for line in home.lines)
        has_foreign_base = any(name and not name.startswith(("dataclasses.", "abc.", "object")) for name in imported)
        return is_registered or has_foreign_base or any(mark in name for name in imported for mark in PYTREE_BASES)


def classes_of(project: Project) -> Classes:
    return project.part(Classes)


def members_named(module: Module, name: str) -> list[Scope]:
    """The methods and properties of this name in any class whose instances could reach the module."""
    return classes_of(module.project).named(module, name)


def method_of(module: Module, owner: object, name: str) -> Scope | None:
    member = classes_of(module.project).member(owner, name) if isinstance(owner, ast.ClassDef) else None
    return None if member is None or member.is_property else member


def lineage(module: Module, owner: object) -> list[ast.ClassDef]:
    """A class and those of its bases that the project defines."""
    return classes_of(module.project).lineage(owner) if isinstance(owner, ast.ClassDef) else []


def ancestry(module: Module, owner: object) -> list[str]:
    """The dotted names of the imported bases and decorators of a class."""
    return [
        module.project.homes[cls].scope.dotted(part.func if isinstance(part, ast.Call) else part) or ""
        for cls in lineage(module, owner)
        for part in (*cls.bases, *cls.decorator_list)
    ]


def is_layer(module: Module, owner: object) -> bool:
    return bool(layer_base(module, owner))


def layer_base(module: Module, owner: object) -> str:
    """The library's `Module` that a class derives from, if any."""
    bases = (name for name in ancestry(module, owner) if name.startswith(LAYER_LIBRARIES) and name.endswith("Module"))
    return next(bases, "")
