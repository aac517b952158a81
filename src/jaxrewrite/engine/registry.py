"""Loads the rules that are installed, ours and others'."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points

from jaxrewrite.api import Rule
from jaxrewrite.model import Options


@cache
def installed_rules() -> tuple[Rule, ...]:
    found = {rule.name: rule for entry in entry_points(group="jaxrewrite.rules") for rule in entry.load()}
    return tuple(sorted(found.values(), key=lambda rule: rule.priority))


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
        from jaxrewrite.engine import apply, propose

        options = Options(unsafe=True, jit=self.needs == "jit", port=self.needs == "port")
        return apply(self.before, [next(change.candidates()) for change in propose(self.before, options).changes])


def rules() -> Mapping[str, RuleDescription]:
    return {
        rule.name: RuleDescription(
            rule.name, rule.summary, rule.explanation, textwrap.dedent(rule.example).lstrip(), rule.needs
        )
        for rule in sorted(installed_rules(), key=lambda rule: rule.name)
    }
