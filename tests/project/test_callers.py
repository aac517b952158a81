"""Rewrites that are right for a function alone and wrong for its callers. No numerical check is there to catch them."""

import jax
import pytest
from programs import Program

from jaxrewrite.assumptions import Predicate

pytestmark = pytest.mark.usefixtures("folder")

MAPPED = """
    def mapped(thing, xs):
        out = jnp.zeros(xs.shape[0])
        for i in range(xs.shape[0]):
            out = out.at[i].set({item})
        return out
    """
COUNTING = """
    from lib import mapped
    class Counting{base}:
        calls = 0
        {decorator}
        def {name}(self{more}):
            self.calls += 1
            return self.calls
    print(mapped(Counting(), jnp.arange(12.0)))
    """
SEARCH = """
    def any_over(xs, limit):
        for i in range(xs.shape[0]):
            if xs[i] > limit:
                return True
        return False
    def count_over(xs, limit):
        count = 0
        for i in range(xs.shape[0]):
            if xs[i] > limit:
                count += 1
        return count
    """


def rewritten_and_the_same(program):
    before = program.printed()
    candidates = program.rewrite()
    assert program.printed() == before
    return candidates


@pytest.mark.parametrize(
    ("item", "member"),
    [
        ("xs[i] * thing.gain", {"base": "", "decorator": "@property", "name": "gain", "more": ""}),
        ("thing(xs[i])", {"base": "", "decorator": "", "name": "__call__", "more": ", x"}),
        ("thing.scaled(xs[i])", {"base": "", "decorator": "", "name": "scaled", "more": ", x"}),
    ],
)
def test_an_effect_behind_what_a_caller_passes(item, member):
    program = Program(lib=MAPPED.format(item=item), main=COUNTING.format(**member))
    assert "self.calls" in program.reasons()
    assert not rewritten_and_the_same(program)


def test_an_effect_in_an_override_in_another_file():
    base = """
        class Base:
            def one(self, x):
                return 2 * x
            def all(self, xs):
                return jnp.stack([self.one(xs[i]) for i in range(xs.shape[0])])
        """
    main = """
        from lib import Base
        class Drifting(Base):
            drift = 0.0
            def one(self, x):
                self.drift += 1
                return x + self.drift
        print(Drifting().all(jnp.arange(12.0)))
        """
    assert Program(lib=base).rewrite()
    assert not rewritten_and_the_same(Program(lib=base, main=main))


def test_a_layer_that_keeps_batch_statistics():
    main = """
        from flax import nnx
        from lib import rows
        layer = nnx.BatchNorm(3, rngs=nnx.Rngs(0))
        rows(layer, jnp.ones((12, 2, 3)))
        """
    lib = "def rows(f, xs):\n    return jnp.stack([f(xs[i]) for i in range(xs.shape[0])])\n"
    assert not Program(lib=lib, main=main).rewrite()
    assert Program(lib=lib, main=main.replace("BatchNorm(3,", "Linear(3, 3,")).rewrite()


@pytest.mark.parametrize(
    "use",
    [
        "any_over(xs, 3) is True",
        "{True: 'yes', False: 'no'}[any_over(xs, 3)]",
        "json.dumps({'hits': count_over(xs, 3)})",
        "count_over(xs, 3) * 1_000_000_007",
        "repr(count_over(xs, 3))",
    ],
)
def test_a_result_that_a_caller_uses_as_a_python_value_is_converted_back(use):
    program = Program(lib=SEARCH, main=f"from lib import *\nxs = jnp.arange(12.0)\nprint({use})\n")
    [candidate] = rewritten_and_the_same(program)
    assert {patch.path for patch in candidate.patches} == {"lib.py", "main.py"}


def test_a_counter_times_a_large_argument_stays_exact():
    lib = MAPPED.format(item="xs[i] + i * thing % 1000")
    main = "from lib import mapped\nprint(mapped(900_000_007, jnp.zeros(12)))\n"
    assert rewritten_and_the_same(Program(lib=lib, main=main))


def test_a_counter_times_an_unknown_integer_is_an_assumption():
    [candidate] = Program(lib=MAPPED.format(item="xs[i] + i * thing")).rewrite()
    assert Predicate.SMALL_FACTOR in {told.predicate for told in candidate.assumptions}


def test_a_cast_stays_though_one_caller_has_no_need_of_it():
    lib = MAPPED.format(item="float(xs[i]) - float(xs[0])")
    main = "from lib import mapped\nprint(mapped(None, jnp.arange(12.0)))\n"
    program = Program(lib=lib, main=main)
    assert program.rewrite()
    bytes_ = main.replace("jnp.arange(12.0)", "jnp.array([9, 4], 'uint8')")
    assert Program(main=bytes_).printed() == "[ 0. -5.]\n"


def test_a_closing_stack_still_copies():
    lib = "def rest(rows):\n    return jnp.stack([rows[i] for i in range(1, rows.shape[0])])\n"
    main = """
        from lib import rest
        buffer = np.ones((12, 2), np.float32)
        kept = rest(buffer).block_until_ready()
        buffer[:] = 0
        print(kept.sum())
        """
    assert rewritten_and_the_same(Program(lib=lib, main=main))


def test_a_list_that_a_caller_takes_out_of_a_dict_is_not_scanned():
    lib = "def total(rows):\n    t = 0.0\n    for row in rows:\n        t = 0.9 * t + jnp.sum(row)\n    return t\n"
    main = """
        from lib import total
        cases = {"ragged": ([jnp.ones(2), jnp.ones(3)], 1), "even": (jnp.ones((2, 2)), 2)}
        for name, (rows, _) in cases.items():
            print(total(rows))
        """
    assert not rewritten_and_the_same(Program(lib=lib, main=main))


def test_rbg_keys_are_not_batched():
    lib = MAPPED.format(item="xs[i] + jax.random.normal(jax.random.fold_in(thing, i))")
    main = "from lib import mapped\nprint(mapped(jax.random.key(0, impl='rbg'), jnp.zeros(12)).round(4))\n"
    [default] = Program(lib=lib).rewrite()
    assert (default.form, Predicate.DEFAULT_KEYS in {told.predicate for told in default.assumptions}) == ("vmap", True)
    assert rewritten_and_the_same(Program(lib=lib, main=main))
    assert jax.config.jax_default_prng_impl == "threefry2x32"


def test_a_pure_function_is_followed_through_a_star_import():
    program = Program(
        shop__tax="def taxed(x):\n    return 1.2 * x\n",
        shop__api="from .tax import *\n",
        lib="from shop import api\n" + MAPPED.format(item="api.taxed(xs[i])").replace("\n    ", "\n"),
        main="from lib import mapped\nprint(mapped(None, jnp.arange(12.0)))\n",
    )
    assert rewritten_and_the_same(program)


@pytest.mark.parametrize("jitted", ["pass", "jax.jit(count)(jnp.ones(3))"])
def test_a_count_that_a_caller_scales_past_32_bits(jitted):
    program = Program(
        core="def count(xs):\n    xs = jnp.asarray(xs)\n    return len(xs[xs > 0])\n",
        main=f"from core import count\nprint(count(jnp.ones(3)) * 3_000_000_000)\ndef later():\n    {jitted}\n",
    )
    program.rewrite()
    assert program.printed() == "9000000000\n"


FINDS = """
def finds(xs, k):
    for i in range(len(xs)):
        if xs[i] > k:
            return True
    return False

def relay(xs, k):
    return finds(xs, k)

def elsewhere(xs):
    return jax.jit(relay)(xs, 0)
"""


@pytest.mark.parametrize("call", ["relay(jnp.ones(3), 0)", "partial(finds, k=0)(jnp.ones(3))"])
def test_a_flag_reaches_a_plain_caller_though_another_call_is_traced(call):
    program = Program(core=FINDS, main=f"from core import *\nprint({call} is True)")
    program.rewrite()
    assert program.printed() == "True\n"


def test_bytes_that_a_caller_has_scaled_still_wrap():
    program = Program(
        core="def ramp(xs):\n    return jnp.array([x * (i * 9) for i, x in enumerate(xs)])",
        main="from core import ramp\nprint(ramp(jnp.ones(12).astype('int8') * 40)[1])",
    )
    program.rewrite()
    assert program.printed() == "104\n"


def test_a_method_of_an_argument_sees_what_the_loop_stores():
    program = Program(
        core="def follow(xs, g):\n    for x in xs:\n        g.level = g.level + g.gap(x)\n    return g.level",
        main="""
        from core import follow
        class Gauge:
            level = 0.0
            def gap(self, v):
                return v - self.level
        print(follow(jnp.arange(12.0), Gauge()))
        """,
    )
    program.rewrite()
    assert program.printed() == "11.0\n"


def test_a_numpy_array_from_a_plain_caller_can_be_indexed_in_the_loop():
    program = Program(
        core="def run(xs):\n    i = 0\n    while i < len(xs) and jnp.cos(xs[i]) < 0.9:\n        i += 1\n    return i",
        main="from core import run\nprint(jax.jit(run)(np.ones(3)), int(run(np.ones(3, 'float32'))))",
    )
    program.rewrite()
    assert program.printed() == "3 3\n"


def test_a_result_is_followed_into_the_default_of_a_function():
    main = """
        from lib import any_over
        SEEN = any_over(jnp.arange(12.0), 3)
        def show(seen=SEEN):
            print(seen is True)
        show()
        """
    rewritten_and_the_same(Program(lib=SEARCH, main=main))


def test_a_global_in_an_annotation_is_no_obstacle_to_jit():
    main = """
        SCALE = 2
        def scaled(x) -> SCALE:
            return jnp.tanh(x * SCALE) + jnp.sin(x) * jnp.cos(x)
        print(scaled(jnp.arange(3.0)).shape)
        """
    program = Program(main=main)
    assert "internal error" not in program.reasons(jit=True)
    assert program.rewrite(jit=True)
