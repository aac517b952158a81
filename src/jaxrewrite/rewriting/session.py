"""The state of one attempt to rewrite one function: what was done, what it relies on and what it costs."""

from __future__ import annotations

import ast
import builtins
import copy
import keyword
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count

from jaxrewrite.analysis.result_uses import Conversion
from jaxrewrite.analysis.values import Value
from jaxrewrite.assumptions import Assumption
from jaxrewrite.emit.aliases import Aliases
from jaxrewrite.language.names import mentions
from jaxrewrite.language.syntax import Block
from jaxrewrite.model import Finding, Options, Refusal
from jaxrewrite.project.program import Scope
from jaxrewrite.project.roots import Root


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Cost:
    """What a rewrite gives up."""

    text: str
    unsafe: bool
    of_gradients: bool = True


@dataclass(frozen=True)
class Mark:
    """A fact about the whole rewrite, such as `recompiles` or `ported`, or a form that it could also take."""

    name: str


@dataclass(frozen=True)
class Demand:
    """A callee that must be rewritten too, so that it can be traced with these arguments."""

    callee: Scope
    given: Mapping[str, Value]
    bodies: Mapping[Scope, Block] = field(default_factory=dict, compare=False)
    """What it becomes, and the callees that it needs in turn."""


@dataclass(frozen=True)
class Compiled:
    """Code that now runs once, in a trace, and no longer at each call or step."""

    code: tuple[ast.AST, ...]


@dataclass(frozen=True)
class Restaged:
    """A `jit` that has been given the static arguments that it lacked."""

    root: Root


@dataclass(frozen=True)
class Settled:
    """An assumption that has its `assert`, or that has made the rewrite unsafe."""

    assumption: Assumption


class Role(Enum):
    STEP_OF_A_MAP = auto()
    """A function that computes one result from a counter."""
    ROW = auto()
    """What one step takes of an array."""
    TEST = auto()
    ARM_IF_TRUE = auto()
    ARM_IF_FALSE = auto()
    VALUE_OF_AN_ARM = auto()
    VALUE = auto()
    """One that a step gives off, or that Python is handed."""


@dataclass(frozen=True)
class Name:
    """One that a rule has made up. With a role, it only holds the place of the name that the last pass gives."""

    name: str
    role: Role | None = None
    source: str = ""
    """The user's word for what it comes from, or the text of a test."""


Entry = Assumption | Note | Cost | Mark | Demand | Compiled | Conversion | Restaged | Settled | Name


@dataclass
class Session:
    scope: Scope
    options: Options
    is_silenced: Callable[[Scope, ast.stmt, str], bool]
    """Whether a statement of a function must be left alone by a rule."""
    form: str = ""
    """The form to prefer where there is a choice. Empty leaves it to the rules."""
    triggers: Collection[Callable[[ast.AST], bool]] | None = None
    """Those of the rules that screening has left for this function. None stands for all."""
    may_recompile: bool = True
    """If not, a loop becomes one of lax's only in code that is about to go under `jit`."""
    demanded: frozenset[str] = frozenset()
    """The parameters for which a caller that is being rewritten passes traced values."""
    is_preparing: bool = False
    ledger: list[Entry] = field(default_factory=list)
    """Undone when the rule that added to it gives up."""
    fixed: list[tuple[Finding, str]] = field(default_factory=list)
    """Each site that was rewritten, with its form."""
    remarks: list[Finding] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    passed_over: list[Refusal] = field(default_factory=list)
    effort: int = 0
    """How many statements have been rewritten, counting attempts that were undone."""

    def __post_init__(self) -> None:
        self.aliases = Aliases(self.scope)
        self._taken: set[str] | None = None

    def for_function(self, scope: Scope) -> Session:
        """A new one, with the same choices."""
        return Session(scope, self.options, self.is_silenced, self.form)

    def silenced(self, statement: ast.stmt, rule: str) -> bool:
        return self.is_silenced(self.scope, statement, rule)

    def copy(self) -> Session:
        twin = copy.copy(self)
        twin.ledger = list(self.ledger)
        return twin

    def fresh(self, *wishes: str, role: Role | None = None, source: str = "") -> str:
        if self._taken is None:
            self._taken = mentions(self.scope.node) | {
                *keyword.kwlist,
                *dir(builtins),
                *self.scope.module.scope.imports,
            }
            self._taken |= self.scope.module.scope.locals
        taken = self._taken | {entry.name for entry in self.ledger if isinstance(entry, Name)}
        numbered = (f"{wishes[0]}_{number}" for number in count(2))
        name = next((wish for wish in wishes if wish not in taken), None) or next(n for n in numbered if n not in taken)
        self.ledger.append(Name(name, role, source))
        return name

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """Undo what the body adds to the ledger if it raises."""
        mark = len(self.ledger)
        try:
            yield
        except Exception:
            del self.ledger[mark:]
            raise
