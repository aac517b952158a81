"""The call graph, the roots, and what flows down from them."""

from pathlib import Path

import pytest
from programs import Program

import jaxrewrite
from jaxrewrite.analysis.signs_of_jax import uses_jax
from jaxrewrite.analysis.summaries import at_entry
from jaxrewrite.project.files import real
from jaxrewrite.project.roots import is_differentiated, is_traced

pytestmark = pytest.mark.usefixtures("folder")
HELPER = "def helper(x, n=2):\n    return x * n\n"


def helper_in(program):
    return program.engine().project.module(real(Path("lib.py"))).by_name["helper"]


@pytest.mark.parametrize(
    "main",
    [
        "@jax.jit\ndef f(x):\n    return helper(x)\n",
        "f = jax.jit(helper)\n",
        "f = jax.jit(partial(helper, n=3))\n",
        "f = jax.vmap(lambda v: helper(v))\n",
        "def apply(g, x):\n    return g(x)\n@jax.jit\ndef f(x):\n    return apply(helper, x)\n",
        "def f(xs):\n    return jax.lax.scan(lambda c, x: (helper(c), x), 1.0, xs)\n",
        "class A:\n    def go(self, x):\n        return helper(x)\nf = jax.jit(A().go)\n",
        "from flax import nnx\n@nnx.jit\ndef f(x):\n    return helper(x)\n",
    ],
)
def test_tracing_reaches_a_helper_in_another_file(main):
    helper = helper_in(Program(lib=HELPER, main="from lib import helper\n" + main))
    assert is_traced(helper)
    assert at_entry(helper).bound["x"].traced
    assert not at_entry(helper).bound["n"].traced


def test_a_static_argument_stays_static_all_the_way_down():
    main = "import lib\n@partial(jax.jit, static_argnames='k')\ndef f(x, k):\n    return lib.helper(x, k + 1)\n"
    assert not at_entry(helper_in(Program(lib=HELPER, main=main))).bound["n"].traced
    traced = main.replace("partial(jax.jit, static_argnames='k')", "jax.jit")
    assert at_entry(helper_in(Program(lib=HELPER, main=traced))).bound["n"].surely_traced


def test_a_function_of_the_same_name_is_no_caller():
    main = "import lib\ndef helper(x):\n    return x\nf = jax.jit(helper)\n"
    assert not is_traced(helper_in(Program(lib=HELPER, main=main)))


def test_a_gradient_above_is_known_below():
    main = "from lib import helper\nf = jax.{}(lambda x: helper(x).sum())\n"
    assert is_differentiated(helper_in(Program(lib=HELPER, main=main.format("grad"))))
    assert not is_differentiated(helper_in(Program(lib=HELPER, main=main.format("jacfwd"))))


def test_functions_and_modules_that_refer_to_each_other():
    lib = "import main\ndef helper(x, n=2):\n    return main.other(x) if n else x\n"
    main = "import lib\ndef other(x):\n    return lib.helper(x, 0)\nf = jax.jit(other)\n"
    assert is_traced(helper_in(Program(lib=lib, main=main)))


@pytest.mark.parametrize(("classes", "fails"), [("(list, tuple)", False), ("(list, jax.Array)", True)])
def test_a_list_of_tracers_can_be_asked_whether_it_is_empty(classes, fails):
    source = (
        "import jax\n@jax.jit\ndef first(layers):\n"
        f"    if isinstance(layers, {classes}) and layers and len(layers) < 4:\n"
        "        return layers[0] * 2\n    return layers\n"
    )
    found = jaxrewrite.check(source)
    assert bool([*found.findings, *found.refusals]) == fails


def test_a_long_chain_of_helpers_does_not_exhaust_the_stack():
    chain = "".join(f"def step_{k}(x):\n    return step_{k + 1}(x)\n" for k in range(600))
    assert not uses_jax(helper_in(Program(lib=f"def helper(x):\n    return step_0(x)\n{chain}")))


@pytest.mark.parametrize(("bound", "count"), [("levels.shape[0]", 1), ("levels", 0)])
def test_the_length_of_an_array_is_not_judged_by_its_name(bound, count):
    source = (
        f"import jax\nimport jax.numpy as jnp\ndef settle(h, levels):\n    for t in range({bound}):\n"
        "        h = jnp.tanh(h @ h + 1)\n    return h\n"
    )
    assert len(jaxrewrite.check(source).findings) == count
