import ast

from hypothesis import given
from hypothesis import strategies as st

from jaxrewrite.analysis.poly import Poly
from jaxrewrite.analysis.ranges import Ranges, quotient

expressions = st.recursive(
    st.sampled_from(["a", "b", "a // 2", "1", "3"]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner) | st.builds("-{}".format, inner),
    max_leaves=8,
)
N, K, INDEX = Poly.of("#n"), Poly.of("#k"), Poly.of("i")


@given(expressions, st.integers(-5, 5), st.integers(-5, 5))
def test_a_polynomial_keeps_the_value_of_its_expression(source, a, b):
    spelt = ast.unparse(Poly.parse(ast.parse(source, mode="eval").body).node())
    assert eval(spelt, {"a": a, "b": b}) == eval(source, {"a": a, "b": b})


@given(*[st.integers(-3, 3)] * 5)
def test_what_is_proved_holds(first, margin, slope, sizes, offset):
    ranges = Ranges().with_index("i", Poly.of(first), N - margin)
    if ranges.proves(INDEX * slope + N * sizes + offset):
        assert all(i * slope + n * sizes + offset >= 0 for n in range(12) for i in range(first, n - margin + 1))


def test_a_neighbour_is_inside_only_away_from_the_border():
    inner, whole = (Ranges().with_index("i", Poly.of(edge), N - 1 - edge) for edge in (1, 0))
    assert inner.proves(INDEX - 1) and inner.proves(N - 1 - (INDEX + 1))
    assert not whole.proves(INDEX - 1) and not whole.proves(N - 1 - (INDEX + 1))


def test_whole_tiles_fit_their_axis():
    ranges = Ranges().with_index("i", Poly(), quotient(N, K) - 1)
    assert ranges.proves(N - (INDEX + 1) * K)
    assert not ranges.proves(N - (INDEX + 2) * K)
