"""What flows down from callers: which parameters are traced, and their kinds, ranks and dtypes."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from jaxrewrite.analysis.inference.callees import receiver_in
from jaxrewrite.analysis.inference.facts import Facts, Inference
from jaxrewrite.analysis.inference.points import facts_at
from jaxrewrite.analysis.inference.statics import needs_of, stages_of, static_parameters_of
from jaxrewrite.analysis.values import ARRAY, UNKNOWN, Stage, Value, derived, element, number, revised, sequence
from jaxrewrite.assumptions import Assumption, Predicate
from jaxrewrite.language.library import MAPS
from jaxrewrite.language.syntax import is_constant, root_of, text
from jaxrewrite.project.callers import MAX_CALLS, knows_all_calls
from jaxrewrite.project.calls import Call
from jaxrewrite.project.graph import callers_of
from jaxrewrite.project.makers import makers
from jaxrewrite.project.program import Scope, kept
from jaxrewrite.project.roots import Root, is_traced

_HOLDS = {"float": Predicate.FLOAT, "bool": Predicate.BOOLEAN, "int": Predicate.INTEGERS}


def given_by(call: Call, facts: Facts) -> dict[str, Value]:
    """The parameters' values in one call. `facts` are those at the call."""
    callee, inference = call.callee, facts.inference
    given = {
        name: (facts if scope is call.caller else facts_at(node, scope, inference)).value(node)
        for name, (node, scope) in call.arguments.items()
    }
    for name in (name for name in callee.parameters if name not in given and name != callee.receiver):
        if call.hides_arguments and not call.is_handed:
            given[name] = revised(
                derived([*map(facts.value, call.node.args), UNKNOWN]), doubtful=True, basis=frozenset()
            )
        elif name in callee.defaults:
            given[name] = inference.entry(callee.module.scope).value(callee.defaults[name])
        else:
            given[name] = UNKNOWN
    for count in range(len(call.wrappers), 0, -1):
        wrapper = call.wrappers[count - 1]
        for name, stage in stages_of(Root(callee, call.wrappers[:count]), inference).items():
            is_passed = name in call.arguments or name not in callee.defaults
            if stage == Stage.TRACED and is_passed and name in given:
                is_leaf = wrapper.name == "tree" and any(
                    facts.value(tree).surely_traced for tree in call.node.args[1:2]
                )
                given[name] = _traced(given[name], is_mapped=wrapper.name in MAPS, is_sure=wrapper.traces or is_leaf)
    return given | receiver_in(callee, call.node, facts)


@kept
def passed_to(scope: Scope, inference: Inference) -> list[tuple[Call, dict[str, Value]]]:
    """What each call gives the parameters."""
    # Handing it over only binds what `partial` gives. If that is called in sight, the call says it all.
    calls = [call for call in callers_of(scope) if not call.is_handed or call.wrappers[-1].name != "partial"]
    return [(call, given_by(call, facts_at(call.at, call.caller, inference))) for call in calls[:MAX_CALLS]]


def _traced(value: Value, *, is_mapped: bool, is_sure: bool) -> Value:
    if value.kind in ("none", "str", "callable"):
        return value
    traced = revised(value.as_traced(), host=False, poly=None, doubtful=not (is_sure or value.surely_traced))
    return revised(traced, shape=None, like="", items=None) if is_mapped else traced


def from_callers(scope: Scope, inference: Inference) -> Iterator[tuple[str, Value]]:
    """What the project's calls have in common. Others may call too, so a rank or a dtype is an assumption."""
    calls = [
        (call, given) for call, given in passed_to(scope, inference) if not _is_called_in_sight(call, callers_of(scope))
    ]
    under_trace = [given for call, given in calls if is_traced(call.caller) or any(w.traces for w in call.wrappers)]
    for name in scope.parameters:
        values = [given[name] for _, given in calls if name in given and given[name].kind != "none"]
        if not values:
            continue
        common = element(sequence("tuple", values))
        telling = [given[name] for given in under_trace if name in given] or values
        doubtful = not any(value.surely_traced for value in telling)
        if name == scope.receiver:
            yield from [] if doubtful else [(name, Value(Stage.TRACED, host=False))]
            continue
        is_static = common.stage == Stage.STATIC and knows_all_calls(scope) and len(under_trace) == len(calls)
        stage = Stage.STATIC if is_static else max(common.stage, Stage.OPEN)
        if container := next(filter(None, (value.possible_container for value in values)), None):
            found = Value(stage, container, host=common.host)
        elif any(value.may_be_numpy for value in values):
            found = Value(Stage.TRACED if under_trace and not doubtful else Stage.OPEN, "numpy")
            found = revised(ARRAY, wide=True) if found.traced and all(value.traced for value in telling) else found
        elif common.traced:
            found = ARRAY if common.numeric else Value(Stage.TRACED, host=False)
        else:
            found = Value(stage)
        if (
            common.kind == "number"
            and common.dtype == "int"
            and (is_static or name in static_parameters_of(scope, inference))
        ):
            told = Assumption.that(Predicate.INTEGERS, name, function=scope.name, source="callers")
            found = revised(number("int"), basis=frozenset([told])) if name in _sizes(scope, inference) else found
        elif common.dtype == "bool" or (common.numeric and knows_all_calls(scope)):
            found = _with_type(found, common, name, scope)
        yield name, revised(found, doubtful=found.traced and doubtful)


def _is_called_in_sight(call: Call, calls: Sequence[Call]) -> bool:
    """Whether a call of what the wrappers return says more than the place where they are applied."""
    count = len(call.wrappers)
    others = (other for other in calls if other is not call and other.wrappers[:count] == call.wrappers)
    return call.is_handed and any(not other.is_handed or len(other.wrappers) > count for other in others)


def _with_type(found: Value, common: Value, name: str, scope: Scope) -> Value:
    def told(predicate: Predicate, value: int | None = None) -> Assumption:
        return Assumption.that(predicate, name, function=scope.name, value=value, source="callers")

    if common.dtype == "bool" and common.rank != 0 and name in _used_as_index(scope):
        found = ARRAY
    if common.kind == "number" or common.weak or not found.numeric:
        return found  # A Python number is often passed where an array of any type will do.
    if common.rank is not None and not common.ragged:
        found = revised(found, shape=(None,) * common.rank, basis=frozenset([told(Predicate.RANK, common.rank)]))
    if common.dtype in _HOLDS:
        found = revised(found, dtype=common.dtype, basis=found.basis | {told(_HOLDS[common.dtype])})
    return found


def _sizes(scope: Scope, inference: Inference) -> set[str]:
    return {name for need in needs_of(scope, inference) if not need.is_flag for name in need.names}


def _used_as_index(scope: Scope) -> set[str]:
    return {
        text(node.slice) for node in scope.nodes if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Name)
    }


def breaking_call(assumption: Assumption, scope: Scope, inference: Inference) -> Call | None:
    """A call in the project that plainly passes what the assumption rules out."""
    if assumption.subject not in scope.parameters:
        return None
    passed = ((call, given.get(assumption.subject, UNKNOWN)) for call, given in passed_to(scope, inference))
    return next(
        (call for call, value in passed if _breaks(value, assumption) or _doubts(call, value, assumption, inference)),
        None,
    )


def _doubts(call: Call, value: Value, assumption: Assumption, inference: Inference) -> bool:
    """A name is no ground against an argument that the project computes, and of which nothing else is known."""
    if assumption.source != "name" or value.dtype or assumption.subject not in call.arguments:
        return False
    made = makers(*call.arguments[assumption.subject])
    return any(
        root_of(node) not in scope.top.parameters and facts_at(node, scope, inference).value(node).dtype != "bool"
        for node, scope in made
        if not is_constant(node, None)
    )


def _breaks(value: Value, assumption: Assumption) -> bool:
    constant = value.poly.constant if value.poly else None
    match assumption.predicate:
        case Predicate.RANK | Predicate.ASSERTED_RANK | Predicate.SCALAR_OPERAND:
            return value.numeric and value.rank not in (None, assumption.value)
        case Predicate.BOOLEAN | Predicate.ASSERTED_BOOLEAN:
            return value.dtype not in (None, "bool")
        case Predicate.FLOAT | Predicate.FLOAT_VALUES:
            return value.kind != "number" and not value.weak and value.dtype in ("int", "bool")
        case Predicate.INTEGERS | Predicate.POSITIONS:
            return value.dtype in ("float", "bool")
        case Predicate.ARRAY:
            return value.possible_container is not None
        case Predicate.STATIC_INTEGER:
            return value.dtype == "float"
        case Predicate.POSITIVE | Predicate.NOT_NEGATIVE:
            return constant is not None and constant < (assumption.predicate is Predicate.POSITIVE)
        case Predicate.NOT_EMPTY:
            size = value.size()
            return size is not None and size.constant == 0
    return False
