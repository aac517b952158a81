"""What the steps of the simplifier know: which code is the user's, and which names are ours."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from functools import cached_property

from jaxrewrite.language.names import walk
from jaxrewrite.project.program import Scope
from jaxrewrite.rewriting.session import Name, Session


@dataclass
class Context:
    session: Session

    @property
    def function(self) -> Scope:
        return self.session.scope

    @cached_property
    def written(self) -> frozenset[ast.AST]:
        """The nodes that are as the user wrote them."""
        return frozenset(walk(self.function.node))

    @property
    def made(self) -> set[str]:
        """The names that rules have made up."""
        return {entry.name for entry in self.session.ledger if isinstance(entry, Name)}
