"""What must agree, and what must not be called agreed."""

import shlex
import sys

import pytest

from jaxrewrite.verify import Verdict

LOOP = """
    def f(xs):
        total = 0.0
        for x in xs:
            total = total + x * x
        return total
"""


def test_a_python_scalar_may_become_an_array(check):
    verdict = check(LOOP, "def f(xs):\n    return jnp.sum(xs * xs)")
    assert str(verdict) == f"agreed on {verdict.generated} generated inputs, on cpu"
    assert verdict.generated > 20
    assert verdict.jittable


def test_cancellation_is_put_down_to_rounding(check):
    old = "def f(xs):\n    return (xs * xs + 200 * xs + 1e4) - 1e4"
    assert check(old, "def f(xs):\n    return (xs + 100) ** 2 - 1e4").agreed
    assert check(old, "def f(xs):\n    return (xs + 100.01) ** 2 - 1e4").status == "differed"


def test_an_original_that_fails_under_its_own_jit(check):
    old = "@jax.jit\ndef f(xs):\n    return xs[xs > 1].sum()"
    assert check(old, old.replace("xs[xs > 1]", "jnp.where(xs > 1, xs, 0)")).agreed
    partial = check(old, old.replace(".sum()", ".sum(0)"))
    assert "fails under its own jit" in partial.details() and partial.jittable is False


def test_an_input_on_which_the_original_never_ends_is_skipped(check):
    old = "def f(xs):\n    x = xs.max()\n    while not x < 0.1:\n        x = x / 2\n    return x"
    assert check(old, old.replace("x / 2", "x * 0.5")).agreed


def test_a_huge_step_count_in_a_global_is_lowered(check):
    old = "STEPS = 10_000_000\ndef f(xs):\n    for _ in range(STEPS):\n        xs = xs * 2\n    return xs"
    assert check(old, old.replace("xs * 2", "xs + xs")).agreed


def test_rare_branches_are_reached(check):
    old = """
        def f(xs, gain):
            level = xs.mean() * gain
            if 730 < level < 760:
                return level * 2
            if level < -5000:
                return level * 3
            return level
    """
    assert check(old, old.replace("level * 2", "level + level").replace("level * 3", "3 * level")).agreed
    assert check(old, old.replace("level * 2", "level * 4")).status == "differed"


@pytest.mark.parametrize(
    ("old", "reason"),
    [
        ("def f(xs):\n    if len(xs) < 0:\n        return xs * 2\n    return xs", "line 6 never ran"),
        ("def f(xs):\n    return jnp.nan * xs * 2", "no finite result"),
        ("def f(xs):\n    return jnp.zeros(()) * 2", "the same result"),
        ("def f(xs):\n    for x in xs[:0]:\n        xs = xs * 2\n    return xs", "line 6 never ran"),
        ("def f(xs):\n    return xs[xs * xs < 0].sum() * 2 + xs", "always empty"),
        ("def f(xs):\n    return len(1) * 2", "no input was found"),
        ("def f(xs):\n    return helper(xs) * 2", "`helper` is not defined"),
    ],
)
def test_agreement_that_shows_nothing_is_unchecked(check, old, reason):
    verdict = check(old, old.replace("* 2", "* 3"))
    assert verdict.status == "unchecked"
    assert reason in verdict.reason


def test_a_port_reports_what_32_bits_lose(checker, project, monkeypatch):
    old = "import numpy as np\ndef f(xs):\n    return np.exp(xs).cumsum()\n"
    verdict = checker.check(
        project / "m.py", old, old.replace("import numpy", "import jax.numpy").replace("np.exp(xs)", "np.exp(xs + 0)")
    )
    assert verdict.agreed
    assert "32 bits" in verdict.details()


@pytest.mark.slow
def test_torchscript(checker, project):
    pytest.importorskip("torch")
    head = "import torch\n@torch.jit.script\ndef f(xs: torch.Tensor) -> bool:\n"
    old = head + "    for x in xs:\n        if x > 1:\n            return True\n    return False\n"
    assert checker.check(project / "m.py", old, head + "    return bool((xs > 1).any())\n").agreed
    assert checker.check(project / "m.py", old, head + "    return bool((xs >= 1).any())\n").status == "differed"


@pytest.mark.slow
def test_a_flax_layer_that_a_traced_loop_would_share(check):
    pytest.importorskip("flax")
    head = "import flax.linen as nn\nclass Tower(nn.Module):\n    depth: int\n"
    head += "    @nn.compact\n    def __call__(self, xs):\n"
    old = head + "        for _ in range(self.depth):\n            xs = nn.Dense(xs.shape[-1])(xs)\n        return xs"
    shared = "        layer = nn.Dense(xs.shape[-1])\n" + old.removeprefix(head).replace(
        "nn.Dense(xs.shape[-1])", "layer"
    )
    assert check(old, head + shared).status == "differed"
    assert check(old, old.replace("range(self.depth)", "range(0, self.depth)")).agreed


def test_a_recorded_array_may_have_one_length_on_two_axes(check, checker, project, module):
    old = "def f(blocks):\n    return jnp.stack([block @ block for block in blocks])\n"
    path = project / "blocks.py"
    path.write_text(module(old))
    call = shlex.join([sys.executable, "-c", "import blocks, jax; blocks.f(jax.numpy.ones((4, 3, 3)))"])
    recording = checker.record(call, {path: ("f",)})
    assert check(old, "def f(blocks):\n    return blocks @ blocks\n", recording, "blocks.py").agreed


def test_each_call_finds_a_global_generator_at_its_start(check):
    stream = "def count():\n    yield from map(jnp.float32, range(10**6))\nTICKS = count()\n"
    old = f"{stream}def f(xs):\n    return xs * 2 + next(TICKS)"
    assert check(old, old.replace("xs * 2", "xs + xs")).agreed
    assert check(old, old.replace("next(TICKS)", "next(TICKS) * 2")).status == "differed"


def test_a_rewrite_may_take_the_memory_of_its_argument(check):
    old = "def f(xs):\n    return xs.at[0].mul(2)"
    helper = "g = jax.jit(lambda xs: xs.at[0].mul(2), donate_argnums=0)\n"
    assert check(old, f"{helper}def f(xs):\n    return g(xs)").agreed


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ({"recorded": 32, "replayed": 1}, "1 recorded call and 31 variations of it"),
        ({"recorded": 3, "replayed": 2, "generated": 1}, "2 recorded calls, 1 variation of them and 1 generated input"),
        ({"recorded": 26}, "26 variations of recorded calls"),
    ],
)
def test_a_verdict_counts_calls_apart_from_their_variations(counts, words):
    assert str(Verdict(status="agreed", devices=("cpu",), **counts)) == f"agreed on {words}, on cpu"
