"""Loads the rules that are installed, ours and others'."""

from __future__ import annotations

from functools import cache
from importlib.metadata import entry_points

from jaxrewrite.rewriting.rule import Rule


@cache
def installed_rules() -> tuple[Rule, ...]:
    found = {rule.name: rule for entry in entry_points(group="jaxrewrite.rules") for rule in entry.load()}
    return tuple(sorted(found.values(), key=lambda rule: rule.priority))
