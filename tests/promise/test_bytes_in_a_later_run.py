"""Programs that are rewritten for floats, with no numerical check, and are given bytes in a later run.

NumPy's functions widen bytes otherwise than JAX's, and bytes wrap around beside a Python counter but not beside a
traced one. So that run has to print what the original prints, or fail an assertion.
"""

import contextlib

import pytest
from programs import Program

pytestmark = pytest.mark.usefixtures("folder")

HELPERS = """\
import numpy as np
def flip(v):
    w = v
    w = w[::-1]
    return w
def twice(v):
    return flip(v) + v
def pair(v):
    return v, v + 1
def tally(v):
    t = 0
    for k in range(3):
        t += v[k]
    return t
def pick(p, k):
    return p['a'][k]
class Box:
    def __init__(self, t):
        self.t = t
    def row(self, k):
        return self.t[k]
"""
MAIN = """\
from lib import f
m = jnp.full((20, 20), 100, '{first}')
m = m.astype(json.loads('"uint8"')) if len(sys.argv) > 1 else m
r = f(m)
print(r.dtype, int(r.sum(dtype=float)))
"""
ROWS = [
    "twice(m[i])",
    "flip(v=m[i])",
    "pair(m[i])[1]",
    "tally(m[i])",
    "jax.jit(flip)(m[i])",
    "jnp.concatenate([m[i], m[0]])",
    "jnp.array([m[i, 0], m[i, 1]])",
    "jnp.maximum(0, m[i])",
    "jnp.rot90(m)[i]",
    "m[i].at[0].set(1)",
    "jnp.sum(m[i] ** 2)",
    "(jnp.ones(20, m.dtype) * 100)",
]


def check(body, *, first="float32", recorded=False):
    program = Program(lib=f"{HELPERS}def f(m):\n    {body}\n", main=MAIN.format(first=first))
    dtype, expected = program.printed().split()[0], program.printed("later")
    if recorded:
        program.record(is_slow=True)
    assert program.rewrite(functions=("f",))
    assert program.printed().split()[0] == dtype
    printed = None
    with contextlib.suppress(AssertionError):
        printed = program.printed("later")
    assert printed in (None, expected), program.texts["lib.py"]


@pytest.mark.parametrize("first", ["float32", "float16"])
@pytest.mark.parametrize(
    "body",
    [
        "return jnp.array([np.tanh(m[i % len(m)]) for i in range(20)])",
        "out = []\n    for row in m.T:\n        out.append(np.fabs(row))\n    return jnp.array(out)",
        "out = []\n    for i, r in enumerate(m):\n        out.append(np.sin(jnp.abs(r)))\n    return jnp.array(out)",
        "return jnp.array([g(m[i]) for i in range(len(m))])\ndef g(row):\n    return np.log(row)",
        "a, b = m, m\n    return jnp.array([np.hypot(a[i], b[i]) for i in range(len(a))])",
    ],
)
def test_bytes_that_numpy_widens_give_the_same_or_raise(body, first):
    check(body, first=first)


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("row", ROWS)
def test_so_do_bytes_that_reach_numpy_through_a_call(row, recorded):
    check(f"return jnp.array([np.sqrt({row}) for i in range(len(m))])", recorded=recorded)


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("row", [*ROWS, "pick({'a': m}, i)", "Box(m).row(i)"])
def test_bytes_that_reach_a_counter_through_a_call_wrap_or_raise(row, recorded):
    check(f"return jnp.array([{row} * i for i in range(len(m))])", recorded=recorded)


@pytest.mark.parametrize("steps", ["v = flip(r)", "v = r\n        v = v + 1", "v = 0\n        v += r"])
def test_so_do_bytes_that_reach_it_through_a_variable(steps):
    loop = f"for i, r in enumerate(m):\n        {steps}\n        out.append(i * v)"
    check(f"out = []\n    {loop}\n    return jnp.array(out)")


@pytest.mark.parametrize("helper", ["def row(k):\n        return m[k] + 1", "row = lambda k: flip(m[k])"])
def test_or_through_a_local_function_that_reads_them(helper):
    check(f"{helper}\n    return jnp.array([row(i) * i for i in range(len(m))])")


@pytest.mark.parametrize(
    ("result", "data"), [("row * w", "jnp.full((20, 2), 100, 'uint8')"), ("row.sum()", "jnp.ones((20, 2), bool)")]
)
def test_what_a_function_widens_is_still_taken(result, data):
    lib = f"def g(row, w):\n    return {result}\n"
    lib += "def f(m, w):\n    return jnp.array([g(m[i], w) * i for i in range(len(m))])\n"
    program = Program(lib=lib, main=f"import lib\nprint(lib.f({data}, jnp.ones(2)).sum())\n")
    expected = program.printed()
    program.record(is_slow=True)
    assert program.rewrite(functions=("f",))
    assert program.printed() == expected
