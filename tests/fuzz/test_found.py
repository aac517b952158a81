"""Programs that break a careless rule. Each must be left alone or keep its behaviour."""

import ast
from pathlib import Path

import pytest
from running import assert_same_behaviour, load, rewritten

from fuzz.programs import HEAD
from fuzz.trial import try_program

FIXTURES = Path(__file__).parent / "fixtures"


def generated_programs():
    source = (FIXTURES / "generated.py").read_text()
    head = HEAD[: HEAD.index("def f(")]
    for node in ast.parse(source).body[1:]:
        yield pytest.param(head + ast.get_source_segment(source, node).replace(node.name, "f", 1) + "\n", id=node.name)


def written_programs():
    for name in ("loops", "branches_and_masks"):
        source = (FIXTURES / f"{name}.py").read_text()
        module = load(source, name)
        for function, args in module.CALLS:
            yield pytest.param(source, function, args, function in getattr(module, "SINGULAR", ()), id=function)


@pytest.mark.parametrize("source", list(generated_programs()))
def test_a_generated_program_keeps_its_behaviour(source):
    # This seed gives an empty input, a full one and a jitted call.
    assert try_program(source, numpy="jnp." not in source, seed=6, thorough=False)


@pytest.mark.parametrize(("source", "name", "args", "gradients"), list(written_programs()))
def test_a_written_program_keeps_its_behaviour(source, name, args, gradients):
    old, new = (getattr(load(text), name) for text in (source, rewritten(source, functions=(name,))))
    old, new = (getattr(function, "__wrapped__", function) for function in (old, new))
    assert_same_behaviour(old, new, args, jit=False, gradients=gradients)
