"""Picks the functions that are worth analysing, by their text first. Most of a repository is not."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from jaxrewrite.analysis.inference.recorded import witnessed_in
from jaxrewrite.analysis.signs_of_jax import may_use_jax, uses_jax, uses_torch
from jaxrewrite.analysis.summaries import made_static
from jaxrewrite.analysis.tracing import blockers_of
from jaxrewrite.language.imports import has_jax_sign
from jaxrewrite.language.names import walk
from jaxrewrite.project.program import Scope
from jaxrewrite.project.roots import is_jitted, is_traced, roots_of
from jaxrewrite.rewriting.rule import Rule
from jaxrewrite.rewriting.workspace import File

TORCH_SIGN = re.compile(r"\bimport torch\b")
TORCH_SEARCH = re.compile(r"\bfor\b.*\b(return|break)\b|\b(any|all|next)\(", re.DOTALL)


def may_hold_arrays(text: str, *, quiet: bool) -> bool:
    return bool(has_jax_sign(text) or ((not quiet or "jit.script" in text) and TORCH_SIGN.search(text)))


class Screen:
    def __init__(self, file: File) -> None:
        self._file, self._module, self._options = file, file.module, file.options
        self._rules = [rule for rule in file.rules if file.options.enables(rule.name)]

    def scopes(self, among: Sequence[Scope]) -> Iterator[tuple[Scope, set[Callable[[ast.AST], bool]]]]:
        """Each with the triggers of the rules that its text does not rule out."""
        for scope in among:
            if self._options.functions and scope.name not in self._options.functions:
                continue
            triggers = {
                rule.trigger for rule in self._rules if self._may_apply(rule, scope) and self._pays(rule, scope)
            }
            if triggers and any(any(map(trigger, _nodes(scope))) for trigger in triggers):
                in_jax = uses_jax(scope) if self._options.quiet or not self._module.mentions_jax else may_use_jax(scope)
                if self._options.port or in_jax or uses_torch(scope) or witnessed_in(scope):
                    yield scope, triggers

    def _pays(self, rule: Rule, scope: Scope) -> bool:
        options = self._file.options_for(scope)
        if not options.quiet or options.explains or options.port or scope.observed or rule.traced_only:
            return True
        sites = [node for node in _nodes(scope) if rule.trigger(node)]
        return any(map(rule.is_promising, sites)) or bool(sites and blockers_of(scope))

    def _may_apply(self, rule: Rule, scope: Scope) -> bool:
        source, options = self._module.source_of(scope), self._file.options_for(scope)
        if not (self._module.mentions_jax or options.port or is_traced(scope)):
            scripted = not options.quiet or "jit.script" in source
            return rule.name.startswith("search-") and scripted and bool(TORCH_SEARCH.search(source))
        if not options.quiet or scope.observed or (rule.needs and getattr(options, rule.needs, False)):
            return True
        return not rule.needs and _matches(rule.sign, source) and (not rule.traced_only or bool(blockers_of(scope)))


def _nodes(scope: Scope) -> list[ast.AST]:
    """With its decorators, if a `jit` among them has to change."""
    decorators = getattr(scope.node, "decorator_list", ())
    is_restaged = decorators and is_jitted(scope) and any(made_static(root) for root in roots_of(scope))
    return [scope.node, *scope.nodes, *(walk(decorators) if is_restaged else ())]


@lru_cache(maxsize=16)
def _matches(sign: str, source: str) -> bool:
    """Several rules have one sign."""
    return bool(re.search(sign, source))
