"""Where tracing starts, and which functions it reaches."""

from __future__ import annotations

from dataclasses import dataclass

from jaxrewrite.analysis.scope import Scope
from jaxrewrite.analysis.syntax import line_of
from jaxrewrite.analysis.values import Stage
from jaxrewrite.project.wrappers import ENTRY, Wrapper, stages_under


@dataclass(frozen=True)
class Root:
    """A function as one transformation gets it."""

    function: Scope
    wrappers: tuple[Wrapper, ...]
    """Innermost first. The last is the transformation."""

    @property
    def transform(self) -> Wrapper:
        return self.wrappers[-1]

    @property
    def stages(self) -> dict[str, Stage]:
        return stages_under(self.function, self.wrappers)

    @property
    def line(self) -> int:
        """Where the transformation is spelt, in the module of its own scope."""
        return line_of(self.function.node if self.transform.name == ENTRY else self.transform.node)
