"""Every form that is offered for a fixture behaves as the original does, not only the first."""

import jax
import jax.numpy as jnp
import pytest
from running import assert_same_behaviour, load, rewritten, with_some_traced
from snapshots import FIXTURES, each_fixture, name_of, options_of, snapshot_of

from jaxrewrite import rewriting
from jaxrewrite.model import Options


@pytest.mark.parametrize(
    ("name", "forms"),
    [
        ("loop-to-vmap/append_then_stack", {"vmap", "scan", "lax.map"}),
        ("loop-to-slices/periodic_difference", {"slices", "vmap", "scan"}),
        ("loop-to-scan/time_loop_around_a_stencil", {"fori_loop", "scan", "one buffer"}),
        ("branch-to-cond/costly_arm", {"cond", "where"}),
    ],
)
def test_the_forms_that_are_offered(name, forms):
    [source] = (before.read_text() for before in FIXTURES if name_of(before) == name)
    assert {candidate.form for candidate in rewriting.propose(source).changes[0].candidates()} >= forms


def other_forms(source):
    """The source with one change in a form other than its first, and the other changes in their first."""
    changes = [list(change.candidates()) for change in rewriting.propose(source, Options(**options_of(source))).changes]
    for candidates in changes:
        firsts = [others[0] for others in changes if others is not candidates]
        yield from ((candidate.form, rewriting.apply(source, [*firsts, candidate])) for candidate in candidates[1:])


@pytest.mark.slow
@each_fixture
def test_every_form_that_is_offered(before):
    source = before.read_text()
    if "import torch" in source:
        pytest.importorskip("torch")
    original, args = next(load(source, "before").calls())
    for form, text in other_forms(source):
        changed, _ = next(load(text, "after").calls())
        try:
            # A form that fixes only some sites, or that has a jit of its own, need not trace as a whole.
            assert_same_behaviour(original, getattr(changed, "__wrapped__", changed), args, gradients=False, jit=False)
        except Exception as error:
            error.add_note(f"as {form}:\n{text}")
            raise


def longer_axes(args, factor):
    """Only the longest axes grow, since short ones may have to match constants."""
    longest = max(size for arg in args if isinstance(arg, jax.Array) for size in arg.shape)
    return resized(args, lambda shape: [size * factor if size == longest else size for size in shape])


def more_steps(args, factor):
    counts = [arg * factor if type(arg) is int else arg for arg in args]
    return resized(counts, lambda shape: [*(size * factor for size in shape[:1]), *shape[1:]])


def resized(args, shape_of):
    return [jax.ShapeDtypeStruct(shape_of(a.shape), a.dtype) if isinstance(a, jax.Array) else a for a in args]


def equations(path, grown, factor):
    function, args = next(load(path.read_text()).calls())
    partial, specs = with_some_traced(function, grown(args, factor), lambda a: isinstance(a, jax.ShapeDtypeStruct))
    return str(jax.make_jaxpr(partial)(specs)).count(" = ")


@pytest.mark.parametrize("before", [path for path in FIXTURES if path.parent.name.startswith("loop-")], ids=name_of)
def test_the_trace_no_longer_grows_with_the_input(before):
    def shows_the_fault(grown):
        try:
            return equations(before, grown, 2) > equations(before, grown, 1)
        except (jax.errors.ConcretizationTypeError, jax.errors.NonConcreteBooleanIndexError):
            return True

    grown = next(filter(shows_the_fault, (longer_axes, more_steps)))
    for after in (snapshot_of(before, kind) for kind in ("after", "recorded")):
        assert not after.exists() or equations(after, grown, 128) <= equations(after, grown, 64) + 25


def test_the_general_form_keeps_the_gradient_of_a_share_of_nothing():
    source = (
        "import jax.numpy as jnp\n\n\ndef f(x, budget):\n    high = x > 5\n"
        "    return x.at[high].set(budget * x[high] / x[high].sum())\n"
    )
    [general] = (one for one in rewriting.propose(source).changes[0].candidates() if one.form == "general")
    old, new = load(source, "before").f, load(rewriting.apply(source, [general]), "after").f
    for x in ([1.0, 2.0], [6.0, 1.0, 7.0]):
        assert_same_behaviour(old, new, (jnp.array(x), jnp.array(3.0)))


@pytest.mark.parametrize(
    ("steps", "neighbour", "length"), [("reversed(range(n))", "i + 1", 3), ("range(n)", "i - 1", 1)]
)
def test_a_neighbour_past_the_end_may_be_the_row_just_written(steps, neighbour, length):
    if length > 1 and not jax.grad(lambda x: x[1])(jnp.ones(1)).any():
        pytest.skip("this JAX gives a read past the end a gradient only under jit")
    source = (
        "import jax.numpy as jnp\n\n\ndef f(x):\n    n = len(x)\n    out, total = jnp.zeros(n), 0.0\n"
        f"    for i in {steps}:\n        out = out.at[i].set(x[i])\n        total += out[{neighbour}]\n"
        "    return out, total\n"
    )
    result = rewritten(source)
    assert "for i in" not in result
    assert_same_behaviour(load(source, "before").f, load(result, "after").f, (jnp.arange(1.0, length + 1),))


def test_a_later_loop_may_reuse_the_counter_of_a_while_loop():
    source = (
        "import jax.numpy as jnp\n\n\ndef f(x):\n    i, total = 0, 0.0\n"
        "    while i < len(x) and total < 2:\n        total += jnp.abs(x[i])\n        i += 1\n"
        "    for i in range(len(x)):\n        total += jnp.sum(x[:i])\n    return total\n"
    )
    result = rewritten(source)
    assert "while" not in result
    assert_same_behaviour(load(source, "before").f, load(result, "after").f, (jnp.array([1.5, 1.0, 3.0]),))


def test_a_cond_does_not_trace_an_element_that_a_callee_tests_in_python():
    source = (
        "import jax.numpy as jnp\n\n\ndef fold(n):\n    return n if n > 1 else -n\n\n\n"
        "def f(x, y):\n    out = jnp.ones(2)\n    if jnp.sum(y) > 0:\n        out = out * fold(x[0])\n    return out\n"
    )
    result = rewritten(source, functions=("f",))
    assert "if jnp.sum" not in result
    args = jnp.array([2.0]), jnp.ones(2)
    assert_same_behaviour(load(source, "before").f, load(result, "after").f, args, jit=False, gradients=False)


def test_a_dict_of_numbered_rows_is_walked_as_arrays():
    source = (
        "import jax.numpy as jnp\n\n\ndef f(homes, depots: dict):\n    gaps = jnp.zeros((len(depots), len(homes)))\n"
        "    for d, spot in depots.items():\n        gaps = gaps.at[d].set(jnp.linalg.norm(homes - spot, axis=1))\n"
        "    return gaps\n"
    )
    result = rewritten(source)
    assert "for d" not in result
    for depots in ({1: jnp.ones(2), 0: jnp.zeros(2)}, {}):
        assert_same_behaviour(load(source, "before").f, load(result, "after").f, (jnp.eye(2), depots))


@pytest.mark.parametrize("row", ["points[i]", "points[i : i + 1, :]", "points[i][None]"])
def test_a_table_for_each_step_is_not_made_for_all_steps_at_once(row):
    source = (
        "import jax.numpy as jnp\ndef overlap(points):\n    points = jnp.asarray(points)\n    n, d = points.shape\n"
        f"    total = 0.0\n    for i in range(n):\n        corners = jnp.maximum({row}, points)\n"
        "        volumes = jnp.prod(1.0 - corners, axis=1)\n        total = total + jnp.sum(volumes)\n"
        "    return total\n"
    )
    old, new = load(source).overlap, load(rewritten(source)).overlap
    points = jax.random.uniform(jax.random.key(0), (2000, 3))
    assert_same_behaviour(old, new, (points[:70],))
    assert "2000,2000" not in str(jax.make_jaxpr(new)(points))
