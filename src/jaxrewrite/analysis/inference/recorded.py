"""The values that a run has shown, as the analysis knows values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jaxrewrite.analysis.values import ARRAY, UNKNOWN, Kind, Stage, Value, revised
from jaxrewrite.assumptions import Assumption, Predicate
from jaxrewrite.language.library import Dtype, dtype_named
from jaxrewrite.model import Sample, Seen
from jaxrewrite.project.program import Scope

_WHOLES: tuple[Kind, ...] = ("list", "tuple", "dict", "str", "callable")


def recorded(path: str, samples: Sequence[Sample], function: str) -> Value:
    """What all the recorded values of a path have in common."""
    seen = [sample[path] for sample in samples if path in sample]
    seen = [one for one in seen if one.kind != "none"]
    kinds = {one.kind for one in seen}
    if not seen or kinds == {"object"}:
        return UNKNOWN
    for kind in _WHOLES:
        if kind in kinds:
            return Value(Stage.STATIC if kind in ("str", "callable") else Stage.OPEN, kind)
    dtypes: set[Dtype | None] = {dtype_named(one.dtype or one.kind) for one in seen}
    ranks = {len(one.shape) for one in seen}
    dtype, rank = dtypes.pop() if len(dtypes) == 1 else None, ranks.pop() if len(ranks) == 1 else None
    basis = set()
    if dtype in ("float", "bool"):
        holds = Predicate.FLOAT if dtype == "float" else Predicate.BOOLEAN
        basis.add(Assumption.that(holds, path, function=function, source="recording"))
    if dtype == "int" and kinds != {"int"}:
        basis.add(Assumption.that(Predicate.INTEGERS, path, function=function, source="recording"))
    if rank is not None:
        basis.add(Assumption.that(Predicate.RANK, path, function=function, value=rank, source="recording"))
    value = ARRAY if kinds <= {"jax", "torch"} else Value(kind="numpy") if "numpy" in kinds else Value(kind="number")
    stage = Stage.STATIC if kinds == {"bool"} else Stage.TRACED if "jax" in kinds else value.stage
    # A Python int is often passed where a float is meant.
    dtype = None if kinds == {"int"} else dtype
    value = revised(value, doubtful=stage == Stage.TRACED and not any(one.traced for one in seen))
    return revised(
        value, stage=stage, dtype=dtype, shape=None if rank is None else (None,) * rank, basis=frozenset(basis)
    )


def seen_as(known: Value, path: str, samples: Sequence[Sample], *, keeps_stage: bool = False) -> Value:
    """A local value, with what the text leaves open filled in. `known` itself if that is nothing."""
    if known.kind != "unknown" and not (known.kind == "array" and known.rank is None):
        return known
    # No function is named, since an assertion on its entry could not vouch for this rank or dtype.
    seen = recorded(path, samples, "")
    if seen.kind == "array":
        dtype = known.dtype or seen.dtype
        basis = known.basis | (seen.settled().basis if known.dtype else seen.basis)
        doubtful = seen.doubtful and not known.surely_traced
        return revised(seen, dtype=dtype, basis=basis, doubtful=doubtful, ragged=known.ragged, like=known.like)
    if seen.kind in ("unknown", "callable") or known.kind == "array" or known.surely_traced or keeps_stage:
        return known
    if seen.possible_container:
        return revised(known, kind=seen.kind, poly=None)
    return revised(seen, stage=min(known.stage, Stage.OPEN), wide=known.wide)


def witnessed(value: Value, seen: Seen) -> Value:
    """With what the analysis left open filled in from a frame in which tracing failed."""
    if not seen.traced:
        is_table = value.kind == "unknown" and seen.kind in ("numpy", "list", "tuple", "dict")
        return (
            revised(value, kind=seen.kind, stage=Stage.OPEN if seen.kind == "numpy" else value.stage)
            if is_table
            else value
        )
    if value.stage == Stage.STATIC or not (value.numeric or value.kind == "unknown"):
        return value
    shape = (None,) * len(seen.shape) if value.shape is None else value.shape
    dtype = value.dtype or dtype_named(seen.dtype)
    return revised(value, stage=Stage.TRACED, doubtful=False, kind="array", host=False, dtype=dtype, shape=shape)


def contradiction(told: Assumption, seen: Sequence[Seen]) -> Seen | None:
    """A recorded value of its subject of which an assumption is false."""
    return next((one for one in seen if one.kind != "none" and _is_false(told, one)), None)


def _is_false(told: Assumption, seen: Seen) -> bool:
    is_array, dtype = seen.kind in ("jax", "numpy"), dtype_named(seen.dtype)
    match told.predicate:
        case Predicate.RANK | Predicate.ASSERTED_RANK | Predicate.SCALAR_OPERAND:
            return is_array and len(seen.shape) != (told.value or 0)
        case Predicate.BOOLEAN | Predicate.ASSERTED_BOOLEAN:
            return is_array and dtype != "bool"
        case Predicate.FLOAT | Predicate.FLOAT_VALUES:
            return is_array and dtype in ("int", "bool")
        case Predicate.INTEGERS | Predicate.POSITIONS:
            return is_array and dtype in ("float", "bool")
        case Predicate.WIDE:
            return is_array and (dtype == "bool" or seen.dtype.endswith(("t8", "t16")))
        case Predicate.ARRAY:
            return seen.kind in ("list", "tuple", "dict")
        case Predicate.POSITIVE | Predicate.NOT_NEGATIVE:
            least = told.predicate is Predicate.POSITIVE
            return isinstance(seen.scalar, int) and seen.scalar < least
        case Predicate.NOT_EMPTY:
            return is_array and seen.shape[:1] == (0,)
    return False


def witnessed_in(scope: Scope) -> Mapping[str, Seen]:
    """The variables of its top-level function, where JAX was seen to refuse that."""
    observed = scope.unit.observed if scope.module.observations else None
    return observed.witnessed if observed and scope.parent else {}


def as_witnessed(scope: Scope, path: str, value: Value) -> Value:
    return witnessed(value, seen) if (seen := witnessed_in(scope).get(path)) else value
