"""Near misses: each is left as it is, with the line that blocks it and the reason."""

import textwrap

import pytest

from jaxrewrite.model import Options
from jaxrewrite.rewriting import propose

pytestmark = pytest.mark.usefixtures("strict_engine")
HEAD = """\
import json
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
"""

REFUSED = {
    "wraps around": """
        def f(x, n):
            small = x.astype(jnp.int8)
            rows = []
            for i in range(n):
                rows.append(i * small)  # blocks
            return jnp.stack(rows)
        """,
    "`rate > 0.001` with more precision": """
        def f(x):
            rate = 1.0
            while jnp.sum(rate * x) > 1 and rate > 0.001:  # blocks
                rate *= 0.1
            return rate
        """,
    "jax.debug.print": """
        def f(x):
            total = jnp.zeros(())
            for i in range(len(x)):
                total += x[i]
                print(total)  # blocks
            return total
        """,
    "draws on the host": """
        def f(x, n):
            for _ in range(n):
                x = jnp.tanh(x) + np.random.rand()  # blocks
            return x
        """,
    "saved checkpoints would not load": """
        class Tower(nn.Module):
            @nn.compact
            def __call__(self, x):
                for _ in range(self.depth):
                    x = jnp.tanh(nn.Dense(4)(x))  # blocks
                return x
        """,
    "numpyro.contrib.control_flow.scan": """
        def f(x, n):
            for i in range(n):
                x = jnp.tanh(x) + numpyro.sample(f"z{i}", x)  # blocks
            return x
        """,
    "changes its object": """
        def note(log, value):
            log.append(value)

        def f(x, n, log):
            for _ in range(n):
                x = jnp.tanh(x)
                note(log, x)  # blocks
            return x
        """,
    "cannot raise on data": """
        def f(x):
            total = jnp.zeros(())
            for i in range(len(x)):
                if x[i] < 0:
                    raise ValueError("negative")  # blocks
                total += x[i]
            return total
        """,
    "`except` clause": """
        def f(x, n):
            try:
                for i in range(n):
                    x = jnp.tanh(x)
            except TypeError:  # blocks
                return None
            return x
        """,
    "shape of `x` may change": """
        def f(x, n):
            for _ in range(n):
                x = jnp.convolve(x, x)  # blocks
            return x
        """,
    "to stay a Python list": """
        def f(x):
            rows = []
            for i in range(len(x)):
                rows.append(jnp.tanh(x[i]))
            return rows  # blocks
        """,
    "length of `kept` depends on the data": """
        def f(x):
            kept = []
            for i in range(len(x)):
                if jnp.abs(x[i]) > 1:
                    kept.append(x[i])  # blocks
            return jnp.stack(kept)
        """,
    "returns None": """
        def f(x):
            for i in range(len(x)):
                if jnp.isnan(x[i]):
                    return i
            return None  # blocks
        """,
    "would become an array": """
        def f(x):
            hits = 0.0
            for i in range(len(x)):
                if jnp.isnan(x[i]):
                    hits += 0.5
            return json.dumps(hits)  # blocks
        """,
    "more precision": """
        def f(x, n):
            t = 0.0
            for _ in range(n):
                t += 0.1
                x = jnp.tanh(x) * int(t)  # blocks
            return x
        """,
    "which the loop changes": """
        def f(x, n):
            def scaled(v):  # blocks
                return v * x

            for _ in range(n):
                x = jnp.tanh(scaled(2))
            return x
        """,
    "not a pytree": """
        class Box:
            def __init__(self, value):
                self.value = value

        def f(x, n):
            box = Box(x)
            for _ in range(n):  # blocks
                box = Box(jnp.tanh(box.value))
            return box.value
        """,
    "dtype of `y` depends": """
        @jax.jit
        def f(x):
            if x.sum() > 0:  # blocks
                y = jnp.zeros(3, dtype=int)
            else:
                y = jnp.ones(3)
            return y
        """,
    "StopIteration": """
        @jax.jit
        def f(x):
            return next(i for i in range(len(x)) if x[i] > 0)  # blocks
        """,
}


def module(source):
    return HEAD + textwrap.dedent(source)


@pytest.mark.parametrize("reason", REFUSED)
def test_refused(reason):
    source = module(REFUSED[reason])
    line = next(number for number, text in enumerate(source.splitlines(), 1) if "# blocks" in text)
    proposal = propose(source)
    first = proposal.refusals[0]
    assert reason in f"{first.reason} {first.advice}"
    assert first.blocking_line == line
    assert first.line not in [finding.line for finding in proposal.findings if finding.fixable]


QUIET = {
    "a short loop": "def f(x):\n    for _ in range(3):\n        x = jnp.tanh(x)\n    return x",
    "layers": "def f(x, layers):\n    for layer in layers:\n        x = jnp.tanh(layer(x))\n    return x",
    "a dict": "def f(x, d):\n    for k, v in d.items():\n        x = jnp.tanh(x + v)\n    return x",
    "axes": "def f(x):\n    for axis in range(x.ndim):\n        x = jnp.flip(x, axis)\n    return x",
    "chunks": "def f(x, chunk):\n    t = 0\n    for i in range(0, len(x), chunk):\n"
    "        t += jnp.sum(x[i:i + chunk])\n    return t",
    "a reference": "def naive_sum(x):\n    t = jnp.zeros(())\n    for v in x:\n        t += v\n    return t",
    "plain NumPy": "def f(x):\n    return np.mean(x[x > 0])",
    "an eager branch": "def f(x):\n    if jnp.sum(x) > 0:\n        x = -x\n    return x",
    "a static branch": "@jax.jit\ndef f(x):\n    if x.ndim > 1:\n        x = x[0]\n    return x",
}


@pytest.mark.parametrize("kind", QUIET)
def test_check_is_quiet_about(kind):
    proposal = propose(module(QUIET[kind]), Options(quiet=True))
    assert (proposal.findings, proposal.refusals) == ((), ())


REMARKS = {
    "mask-dynamic-shape": "@jax.jit\ndef f(x):\n    return x[x > 3]",
    "eager-jit-in-loop": "def f(xs):\n    for x in xs:\n        print(jax.jit(lambda v: v * 2)(x))",
    "eager-unblocked-timing": "import time\ndef f(x):\n    start = time.perf_counter()\n    y = jnp.dot(x, x)\n"
    "    return y, time.perf_counter() - start",
}


@pytest.mark.parametrize("rule", REMARKS)
def test_a_finding_with_no_fix(rule):
    proposal = propose(module(REMARKS[rule]))
    assert [(finding.rule, finding.fixable) for finding in proposal.findings] == [(rule, False)]
    assert not proposal.changes


def test_a_timing_that_waits_is_fine():
    source = REMARKS["eager-unblocked-timing"].replace("jnp.dot(x, x)", "jnp.dot(x, x).block_until_ready()")
    assert not propose(module(source)).findings


JIT_HAZARDS = {
    "an effect": "def f(x):\n    print('called')\n    return jnp.tanh(x)",
    "a global that changes": "UNIT = 1\ndef use(u):\n    global UNIT\n    UNIT = u\n"
    "def f(x):\n    return jnp.tanh(x) * UNIT",
    "a write to an argument": "def f(state):\n    state['x'] = jnp.tanh(state['x'])",
    "the order of a dict": "def f(parts):\n    return jnp.stack(list(parts.values()))",
    "a string result": "def f(x):\n    return jnp.tanh(x), 'tanh'",
    "a rounded quotient": "def f(x):\n    return jnp.floor(x / 41)",
}


@pytest.mark.parametrize("hazard", JIT_HAZARDS)
def test_jit_is_not_added_over(hazard):
    options = Options(jit=True, functions=("f",))
    assert propose(module("def f(x):\n    return jnp.tanh(x)"), options).changes
    assert not propose(module(JIT_HAZARDS[hazard]), options).changes


def test_while_loop_is_unsafe_unless_the_original_fails_under_its_own_jit():
    source = "def f(x):\n    while jnp.abs(x) > 1:\n        x = x / 2\n    return x"
    plain, jitted = (next(propose(module(head + source)).changes[0].candidates()) for head in ("", "@jax.jit\n"))
    assert (plain.unsafe, jitted.unsafe) == (True, False)
    assert "gradients" in plain.gives_up
