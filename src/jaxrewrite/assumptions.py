"""What a rewrite relies on and analysis cannot prove. Code reads the predicate; the sentence is only printed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from string import Formatter
from typing import Literal

AssumptionKind = Literal[
    "array",  # `subject` is an array, not a list, a dict or a NumPy array of wider precision
    "boolean",  # `subject` is a boolean array
    "float",  # `subject` holds floats
    "wide",  # arrays that meet the loop index are not 8 or 16 bits wide
    "rank",  # `subject` has `value` axes
    "length",  # `subject` is long enough for the indices that the code uses on it
    "stable",  # `subject` has one shape and dtype, on every step or on both sides of a branch
    "pure",  # the callable `subject` has no effects and can be traced
    "concrete",  # `subject` is known at trace time
    "other",
]

Source = Literal["rule", "own words", "use", "name", "callers", "recording"]

Excluded = Literal[
    "negative", "zero", "non-finite", "empty", "unsorted", "other ranks", "other dtypes", "64-bit values"
]
"""A kind of input that a predicate rules out for its subjects, and that the checker therefore does not try."""

_LONGEST_EXCERPT = 48


class IfFalse(Enum):
    """What becomes of a call that breaks an assumption."""

    RAISES = auto()
    """The new code raises by itself, or the original gives no defined value either."""
    GUARDED = auto()
    """An `assert` raises. Where none can be placed, the rewrite is unsafe."""
    OUTSIDE = auto()
    """It is about what other code does, and none in the project breaks it."""
    ROUNDS = auto()
    """The numbers are the same up to rounding."""
    DIFFERS = auto()
    """Another number comes out, so the rewrite is unsafe."""


_RAISES, _GUARDED, _OUTSIDE, _ROUNDS, _DIFFERS = IfFalse


class Predicate(Enum):
    """Each has a kind, a sentence about its subjects and its number `n`, what happens where it is false, and the
    inputs that it rules out."""

    ARRAY = "array", "{0} is a JAX array", _RAISES
    ARRAY_OR_ROWS = "array", "{0} is an array, or a list of arrays of one shape", _RAISES
    ARRAY_OR_NARROW = "array", "{0} is a JAX array, or loses nothing in 32 bits", _OUTSIDE
    BOOLEAN = "boolean", "{0} is a boolean array", _GUARDED
    FLOAT = "float", "{0} holds floats", _GUARDED
    RANK = "rank", "{0} {axes}", _GUARDED
    ASSERTED_RANK = "rank", "{0} {axes}; the function asserts it", _RAISES
    SCALAR_OPERAND = "rank", "{0} is a scalar", _RAISES
    PURE = "pure", "{0} has no effects and can be traced", _DIFFERS
    PURE_AS_PASSED = "pure", "{0} has no effects and can be traced, like all that the project passes", _OUTSIDE
    PURE_AS_TRACED = "pure", "{0} has no effects, as is usual for code under jit", _OUTSIDE
    PURE_AS_TRIED = "pure", "{0} has no effects, as it had none in a trial trace", _OUTSIDE
    STATELESS = "pure", "{0} is a function whose result depends only on its arguments", _OUTSIDE
    STATIC_INTEGER = "concrete", "{0} is an integer known at trace time", _RAISES
    STATIC_ARGUMENT = (
        "concrete",
        "{0} is a hashable Python value that seldom changes: each new value compiles again",
        _RAISES,
    )
    STATIC_OBJECT = "other", "nothing changes {0} once it is made: each new object compiles again", _OUTSIDE

    LONG_ENOUGH = "length", "{0} is long enough for every step in the range of the loop", _RAISES
    INDICES_IN_RANGE = "length", "every index into {0} is in range", _RAISES
    SLICE_CHECKED = "length", "{1} lies inside the array; it raises otherwise", _RAISES
    SLICE_INSIDE = "length", "{1} lies inside the array", _DIFFERS
    AT_LEAST_AS_LONG = "length", "{0} has at least {1} entries", _DIFFERS
    HAS_ENTRIES = "length", "axis {n} of {0} has at least {1} entries", _GUARDED
    NOT_STRETCHED = "length", "axis {n} of {0} has length {1}, not 1", _GUARDED, "other ranks"

    STABLE_CARRY = "stable", "{0} keeps its shape and dtype from step to step", _RAISES
    ARMS_ALIKE = "stable", "{0} has one shape and dtype, whichever arm of a branch runs", _RAISES
    RESULTS_ALIKE = "stable", "the result has one shape and dtype, whichever arm of a branch runs", _RAISES
    ARMS_BROADCAST = "stable", "it does no harm that {0} gets the shape of the larger arm", _DIFFERS

    WIDE = "wide", "{0} has at least 32 bits", _GUARDED

    POSITIVE = "other", "{0} is positive", _GUARDED, "negative"
    SOME_STEPS = "other", "{0} is at least 1", _RAISES, "negative", "zero"
    NOT_NEGATIVE = "other", "{0} is not negative", _GUARDED, "negative"
    ASSERTED_BOOLEAN = "boolean", "{0} is a boolean array; the function asserts it", _RAISES
    NOT_EMPTY = "other", "{0} is not empty, even where a branch skips it", _RAISES, "empty"
    SORTED = "other", "{0} is sorted and holds no NaN", _RAISES, "unsorted", "non-finite"
    INTEGERS = "other", "{0} holds integers", _GUARDED, "other dtypes"
    POSITIONS = "other", "{0} holds integer positions", _RAISES, "other dtypes"
    FLOAT_VALUES = "other", "{0} holds floats", _GUARDED, "other dtypes"
    SIGNED = "other", "{0} holds no unsigned integers", _GUARDED, "other dtypes"
    REAL = "other", "{0} holds no complex numbers", _GUARDED
    BELOW_LIMIT = "other", "{0} stays below 2**31", _GUARDED, "64-bit values"
    SMALL_FACTOR = "other", "{0} fits in 32 bits, as with all that the project passes", _OUTSIDE, "64-bit values"
    SEED = "other", "the seed {0} fits in 32 bits", _RAISES, "64-bit values"
    FITS_32_BITS = "other", "{0} fits in 32 bits", _DIFFERS, "64-bit values"

    SAME_FOR_EACH_ENTRY = "other", "{0} is the same for every selected entry", _RAISES, "other ranks"
    ONE_FOR_EACH_ENTRY = "other", "{0} has an entry for each selected one", _RAISES, "other ranks"
    AS_LONG_AS_MASK = "other", "{0} is as long as {1} on the axes that they share", _RAISES, "other ranks"
    AXIS_AS_LONG_AS_MASK = "other", "axis {n} of {0} is as long as {1}", _RAISES, "other ranks"
    ASSERTED_SHAPES = "other", "{1}", _RAISES, "other ranks"
    SIDES_ALIKE = "other", "both sides of {0} have one shape", _RAISES, "other ranks"
    ITEMS_ALIKE = "other", "the items of {0} have one shape", _RAISES, "other ranks"
    SCALAR_ITEMS = "other", "the items of {0} are scalars", _RAISES, "other ranks"
    TENSORS_ALIKE = "other", "the tensors in {0} have the same number of axes, or are scalars", _DIFFERS, "other ranks"

    EQUAL_COUNTS = "other", "the masks that meet in {0} select equally many entries", _DIFFERS
    EQUAL_TAILS = "other", "the arrays that {0} slices from one start have one length", _RAISES
    WITHIN_ITS_ARRAY = "other", "{0} is no more than the length of what it slices", _DIFFERS
    NOT_DIFFERENTIATED = "other", "no gradient is taken where {0} has none at a value that is not used", _OUTSIDE
    FINITE_GRADIENT = "other", "{0} has a finite gradient at the values that are not used, too", _DIFFERS
    NO_TIE = "other", "the two sides of {0} never meet to within rounding", _ROUNDS
    PRODUCT_IN_RANGE = "other", "the product of the factors of {0} over a run of steps does not overflow", _DIFFERS
    NO_SHORT_INTEGERS = "other", "no argument holds integers of fewer than 64 bits", _ROUNDS
    FLOAT_WILL_DO = "other", "it does no harm that {0} is always a float", _ROUNDS
    DISTINCT_POSITIONS = "other", "{0} repeats no position: an accelerator may keep any of the writes", _DIFFERS
    ON_A_CPU = "other", "it runs on a CPU, or {0} repeats no position", _OUTSIDE
    ARGUMENTS_LEFT_ALONE = "other", "no caller changes an argument before it has used the result", _OUTSIDE
    GIVEN_UP = "other", "no caller uses the array that it passed as {0} afterwards: its memory is reused", _RAISES
    CONSTANT_ELSEWHERE = "other", "no code outside the project changes {0}", _OUTSIDE
    KEY_ORDER_UNUSED = "other", "no caller relies on the order of the keys in the result, which jit sorts", _OUTSIDE
    DEFAULT_KEYS = "other", "random keys are of JAX's default kind: under vmap, `rbg` keys draw other numbers", _GUARDED

    FREE_FORM = "other", "", _RAISES
    """Printed as its rule worded it. It excuses nothing, and that rule answers for it."""

    def __init__(self, kind: AssumptionKind, sentence: str, if_false: IfFalse, *excludes: Excluded) -> None:
        self.kind, self.sentence, self.if_false, self.excludes = kind, sentence, if_false, excludes


_OF_KIND = {predicate.kind: predicate for predicate in reversed(Predicate)} | {"other": Predicate.FREE_FORM}
_SOURCES: dict[Source, str] = {"callers": ", as its callers pass", "recording": ", as recorded"}


@dataclass(frozen=True)
class Assumption:
    """The checker stays inside it. `Assumption.that` makes one; one that is built field by field goes by its kind."""

    kind: AssumptionKind
    subject: str
    """A name or a path such as `self.w`, as spelt in `function`."""
    text: str
    function: str = ""
    value: int | None = None
    predicate: Predicate = Predicate.FREE_FORM
    others: tuple[str, ...] = ()
    """The expressions that it relates its subject to."""
    source: Source = "rule"
    path: str = ""
    """The file of `function`, once it is part of a candidate."""

    def __post_init__(self) -> None:
        if self.predicate is Predicate.FREE_FORM:
            object.__setattr__(self, "predicate", _OF_KIND.get(self.kind, Predicate.FREE_FORM))

    @classmethod
    def that(
        cls, predicate: Predicate, *subjects: str, function: str = "", value: int | None = None, source: Source = "rule"
    ) -> Assumption:
        axes = {0: "is a scalar", 1: "has 1 axis"}.get(value or 0, f"has {value} axes")
        text = predicate.sentence.format(*map(excerpt, subjects), n=value, axes=axes) + _SOURCES.get(source, "")
        subject, *others = subjects or ("",)
        return cls(predicate.kind, subject, text, function, value, predicate, tuple(others), source)

    @property
    def subjects(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.subject, *self.others)))

    @property
    def if_false(self) -> IfFalse:
        # Python takes the truth only of a single value, so the original raises for any more.
        is_tested = (self.predicate, self.source, self.value) == (Predicate.RANK, "use", 0)
        return IfFalse.RAISES if is_tested or self.source == "own words" else self.predicate.if_false

    @property
    def is_on_dtype(self) -> bool:
        return self.predicate in (Predicate.FLOAT, Predicate.BOOLEAN, Predicate.INTEGERS)


_TYPE_WORDS = {
    Predicate.ARRAY: "",
    Predicate.BOOLEAN: "bool",
    Predicate.FLOAT: "float",
    Predicate.FLOAT_VALUES: "float",
    Predicate.INTEGERS: "int",
}
_LONGEST_LINE = 100


def in_brief(assumptions: Iterable[Assumption], function: str) -> list[str]:
    """Types in one clause and each other condition in its own, on one line unless that would be long."""
    told = list(assumptions)
    typed = [one for one in told if one.predicate in _TYPE_WORDS or one.predicate is Predicate.RANK]
    of_subject: dict[tuple[str, str], list[Assumption]] = {}
    for one in typed:
        of_subject.setdefault((one.subject, "" if one.function in ("", function) else one.function), []).append(one)
    types = [
        f"{excerpt(subject)}{f' in {owner}' * bool(owner)} {_type_of(facts)}"
        for (subject, owner), facts in of_subject.items()
    ]
    sources = {one.source for one in typed}
    clauses = [", ".join(types) + (_SOURCES.get(sources.pop(), "") if len(sources) == 1 else "")] if types else []
    clauses += _conditions([one for one in told if one not in typed])
    line = "; ".join(clauses)
    return [line] if 0 < len(line) <= _LONGEST_LINE else clauses


def _conditions(told: list[Assumption]) -> Iterator[str]:
    """One that holds of several subjects is said once."""
    alike: dict[tuple[Predicate, Source] | str, dict[str, Assumption]] = {}
    for one in told:
        is_plain = len(one.subjects) == 1 and one.value is None and _fields(one.predicate) == {"0"}
        alike.setdefault((one.predicate, one.source) if is_plain else one.text, {})[one.subject] = one
    for key, group in alike.items():
        if isinstance(key, str) or len(group) == 1:
            yield next(iter(group.values())).text
        else:
            yield key[0].sentence.format(f"each of {', '.join(map(excerpt, group))}") + _SOURCES.get(key[1], "")


def _fields(predicate: Predicate) -> set[str]:
    return {field for _, field, _, _ in Formatter().parse(predicate.sentence) if field}


def _type_of(facts: list[Assumption]) -> str:
    """Such as `float[:, :]`."""
    dtype = " ".join(dict.fromkeys(filter(None, (_TYPE_WORDS.get(one.predicate) for one in facts))))
    rank = next((one.value or 0 for one in facts if one.predicate is Predicate.RANK), None)
    is_array = any(one.predicate in (Predicate.ARRAY, Predicate.BOOLEAN) for one in facts)
    if rank is None:
        return f"{dtype or 'JAX'} array" if is_array else dtype
    if rank == 0:
        return f"{dtype} {'0-d array' if is_array else 'scalar'}".lstrip()
    return f"{dtype or 'array'}[{', '.join(':' * rank)}]"


def excerpt(code: str) -> str:
    """The start of some code, quoted for a message."""
    line = code.partition("\n")[0]
    return f"`{line if len(line) <= _LONGEST_EXCERPT else line[: _LONGEST_EXCERPT - 3] + '...'}`"
