"""The rules as `explain` and the manual show them."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass

from jaxrewrite.emit.patch import apply
from jaxrewrite.model import Options
from jaxrewrite.rewriting.engine import propose
from jaxrewrite.rewriting.registry import installed_rules


@dataclass(frozen=True)
class RuleDescription:
    name: str
    summary: str
    explanation: str
    before: str
    needs: str

    @property
    def after(self) -> str:
        """What the engine makes of the example."""
        options = Options(unsafe=True, jit=self.needs == "jit", port=self.needs == "port")
        return apply(self.before, [next(change.candidates()) for change in propose(self.before, options).changes])


def rules() -> Mapping[str, RuleDescription]:
    return {
        rule.name: RuleDescription(
            rule.name, rule.summary, rule.explanation, textwrap.dedent(rule.example).lstrip(), rule.needs
        )
        for rule in sorted(installed_rules(), key=lambda rule: rule.name)
    }
