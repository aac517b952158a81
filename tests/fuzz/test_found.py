"""Programs that break a careless rule. Each is rewritten and keeps its behaviour, or says why it is left alone."""

import ast
from pathlib import Path

import jax.numpy as jnp
import pytest
from running import assert_same_behaviour, load, rewritten

from fuzz.programs import HEAD
from fuzz.trial import try_program
from jaxrewrite import rewriting
from jaxrewrite.model import Options

FIXTURES = Path(__file__).parent / "fixtures"


def generated_programs():
    source = (FIXTURES / "generated.py").read_text()
    head = HEAD[: HEAD.index("def f(")]
    for node in ast.parse(source).body[1:]:
        yield pytest.param(head + ast.get_source_segment(source, node).replace(node.name, "f", 1) + "\n", id=node.name)


SOURCES = [(FIXTURES / f"{name}.py").read_text() for name in ("loops", "branches_and_masks")]
WRITTEN = [(source, vars(load(source, "written"))) for source in SOURCES]


def rewritten_programs():
    for source, module in WRITTEN:
        for function, args in module["CALLS"]:
            if function not in (*module["REFUSED"], *module.get("NO_SITE", ())):
                yield pytest.param(source, function, args, function in module.get("SINGULAR", ()), id=function)


def refused_programs():
    for source, module in WRITTEN:
        yield from (pytest.param(source, name, [why], id=name) for name, why in module["REFUSED"].items())
        yield from (pytest.param(source, name, [], id=name) for name in sorted(module.get("NO_SITE", ())))


@pytest.mark.parametrize("source", list(generated_programs()))
def test_a_generated_program_keeps_its_behaviour(source):
    # This seed gives an empty input, a full one and a jitted call.
    assert try_program(source, numpy="jnp." not in source, seed=6, thorough=False)


def test_no_form_of_a_while_slides_a_window_back_from_the_end():
    source = (
        "import jax.numpy as jnp\ndef f(x):\n    out = jnp.zeros(len(x))\n    i = 0\n"
        "    while i < len(x) and x[0] < 2:\n        out = out.at[i - 2].add(x[i : i + 2].sum())\n        i += 1\n"
        "    return out\n"
    )
    (change,) = rewriting.propose(source, Options(unsafe=True)).changes
    for candidate in change.candidates():
        assert load(rewriting.apply(source, [candidate])).f(jnp.arange(5.0)).tolist() == [5, 7, 4, 1, 3]


@pytest.mark.parametrize(("source", "name", "args", "gradients"), list(rewritten_programs()))
def test_a_written_program_keeps_its_behaviour(source, name, args, gradients):
    result = rewritten(source, functions=(name,))
    assert result != source
    old, new = (getattr(load(text), name) for text in (source, result))
    old, new = (getattr(function, "__wrapped__", function) for function in (old, new))
    assert_same_behaviour(old, new, args, jit=False, gradients=gradients)


@pytest.mark.parametrize(("source", "name", "reasons"), list(refused_programs()))
def test_a_written_program_is_left_alone_for_its_reason(source, name, reasons):
    proposal = rewriting.propose(source, Options(functions=(name,)))
    given = [refusal.reason for refusal in (*proposal.refusals, *proposal.passed_over)]
    assert not proposal.changes
    assert bool(given) == bool(reasons)
    assert all(reason in given[0] for reason in reasons)


@pytest.mark.parametrize(
    "body",
    [
        "t = jnp.array([i * 0.1 <= 0.3 for i in range(len(x))])\n    return jnp.where(t, x, 0)",
        "out = jnp.zeros((len(x), len(x)))\n    for i in range(len(x)):\n        for j in range(len(x)):\n"
        "            out = out.at[i, j].set(jnp.dot(x[i, :], x[j, :]))\n    return out",
        "while jnp.abs(x).max() > 0.5:\n        x = x / 2\n    return x",
    ],
)
def test_porting_does_not_loosen_the_rules_for_jax_code(body):
    source = f"import jax.numpy as jnp\ndef f(x):\n    x = jnp.sin(x)\n    {body}\n"
    assert rewritten(source, functions=("f",), port=True) == rewritten(source, functions=("f",))


def test_a_compiled_loop_of_no_steps_does_not_have_its_caller_take_an_entry():
    body = """def f(x, y, M, ids, mask, s):
    n = len(x)
    total = 0.0
    count = 0
    small = (ids * 60).astype(jnp.uint8)
    for i in range(1, n - 1):
        j = 0
        while j < n and total + x[0] < 2:
            count += small[j]
            j += 1
    return total, count
"""
    # This seed gives an empty input to the second candidate.
    assert try_program(HEAD[: HEAD.index("def f(")] + body, seed=3, thorough=False)
