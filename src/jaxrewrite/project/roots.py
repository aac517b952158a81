"""Where tracing starts, and which functions it reaches."""

from __future__ import annotations

from dataclasses import dataclass

from jaxrewrite.analysis.scope import Scope
from jaxrewrite.analysis.syntax import line_of
from jaxrewrite.analysis.values import Stage
from jaxrewrite.project.statics import made_static
from jaxrewrite.project.wrappers import ENTRY, Wrapper, bound_by, stages_under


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
        """As they are once `made_static` is."""
        return stages_under(self.function, self.wrappers) | dict.fromkeys(self.made_static, Stage.STATIC)

    @property
    def made_static(self) -> tuple[str, ...]:
        """The parameters that it traces, and that have to be static."""
        return made_static(self.function, self.wrappers)

    def position(self, name: str) -> int | None:
        """Of a parameter among those that the transformation is given."""
        free = bound_by(self.function, self.wrappers)[1]
        free = [self.function.receiver, *free] if self.transform.is_decorator and self.function.receiver else free
        return free.index(name) if name in free else None

    @property
    def line(self) -> int:
        """Where the transformation is spelt, in the module of its own scope."""
        return line_of(self.function.node if self.transform.name == ENTRY else self.transform.node)
