from jaxrewrite.assumptions import Assumption, Predicate, in_brief


def recorded(predicate, subject, value=None, function="count"):
    return Assumption.that(predicate, subject, function=function, value=value, source="recording")


def test_types_and_a_short_condition_share_one_line():
    told = [
        recorded(Predicate.BOOLEAN, "valid"),
        recorded(Predicate.RANK, "valid", 1),
        recorded(Predicate.RANK, "grid", 2),
        recorded(Predicate.ARRAY, "grid"),
        Assumption.that(Predicate.POSITIVE, "n"),
    ]
    assert in_brief(told, "count") == ["`valid` bool[:], `grid` array[:, :], as recorded; `n` is positive"]


def test_a_helpers_variable_is_told_from_one_of_the_same_name():
    told = [recorded(Predicate.RANK, "x", 1), recorded(Predicate.RANK, "x", 0, function="helper")]
    assert in_brief(told, "count") == ["`x` array[:], `x` in helper scalar, as recorded"]


def test_long_conditions_keep_their_own_lines():
    told = [Assumption.that(predicate, "rows") for predicate in (Predicate.LONG_ENOUGH, Predicate.STABLE_CARRY)]
    assert in_brief(told, "count") == [one.text for one in told]
    assert in_brief([], "count") == []


def test_a_condition_on_several_names_is_said_once():
    told = [Assumption.that(Predicate.POSITIVE, name) for name in ("n", "k", "n")]
    assert in_brief(told, "count") == ["each of `n`, `k` is positive"]
