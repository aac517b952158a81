"""The values of the names that a function does not bind: globals and imports."""

from __future__ import annotations

from jaxrewrite.analysis.inference.facts import Inference
from jaxrewrite.analysis.values import UNKNOWN, Stage, Value, revised
from jaxrewrite.project.program import Module, Scope


def outer_value(scope: Scope, name: str, inference: Inference) -> Value:
    if qualified := scope.qualified(name):
        known = imported_value(scope.module, qualified, inference)
        return Value(Stage.STATIC) if known is UNKNOWN else known
    if scope.parent is None:
        return _global_value(scope.module, name, inference)
    return UNKNOWN if name in scope.locals else outer_value(scope.parent, name, inference)


def imported_value(module: Module, qualified: str, inference: Inference) -> Value:
    """What a dotted name stands for, if the project defines it."""
    found = module.project.resolve(module, qualified)
    return _global_value(*found, inference) if found else UNKNOWN


def _global_value(module: Module, name: str, inference: Inference) -> Value:
    known: dict[str, Value] = module.scope.kept.setdefault(_global_value, {})
    if name not in known:
        known[name] = UNKNOWN
        known[name] = _evaluated(module, name, inference).labelled(f"global {name}")
    return known[name]


def _evaluated(module: Module, name: str, inference: Inference) -> Value:
    if name in module.rebound:
        return Value(Stage.STATIC)
    if defined := module.by_name.get(name) or module.classes.get(name):
        return Value(Stage.STATIC, "callable", definition=defined)
    if (definition := module.constants.get(name)) is None:
        return Value(Stage.STATIC)
    facts = inference.entry(module.scope)
    call = facts.call(definition)
    if call and call.qualified == "jax.jit" and call.args:
        return facts.value(call.args[0])
    value = facts.value(definition)
    # Any function may add to a global list. An array that was made at import is concrete until it is computed with.
    value = Value(value.stage, "list") if value.kind == "list" else value
    return revised(value, doubtful=value.traced)
