import ast

import pytest

from jaxrewrite.analysis.summaries import at_entry
from jaxrewrite.analysis.values import Stage
from jaxrewrite.language.names import live_before
from jaxrewrite.project.program import Module


def value_of(expression, signature="x", body="pass"):
    source = f"import jax.numpy as np\nimport numpy as onp\ndef f({signature}):\n    {body}\n    return {expression}\n"
    scope = Module(ast.parse(source), source.splitlines(keepends=True), "m.py", None).functions[0]
    return at_entry(scope).after(scope.body[:-1]).value(scope.body[-1].value)


@pytest.mark.parametrize(
    ("expression", "stage", "kind"),
    [
        ("np.sum(x)", Stage.TRACED, "array"),
        ("onp.zeros(3)", Stage.STATIC, "numpy"),
        ("x.shape[0] - 1", Stage.STATIC, "number"),
        ("x is None", Stage.STATIC, "number"),
        ("x", Stage.OPEN, "unknown"),
    ],
)
def test_stages(expression, stage, kind):
    value = value_of(expression)
    assert (value.stage, value.kind) == (stage, kind)


def test_a_rank_follows_from_unpacking_a_shape():
    assert value_of("x[0]").rank is None
    assert value_of("x[0]", body="rows, cols = x.shape").rank == 1


def test_jaxtyping_gives_rank_and_dtype():
    value = value_of("x > 0", "x: Float[Array, 'a b']")
    assert (value.rank, value.dtype) == (2, "bool")


def test_a_mask_known_only_by_its_name_is_an_assumption():
    value = value_of("alive_mask", "x, alive_mask", "y = x[alive_mask]")
    assert [(told.kind, told.subject) for told in value.basis] == [("boolean", "alive_mask")]
    assert value_of("mask_indices", "x, mask_indices", "y = x[mask_indices]").dtype is None


def test_what_an_index_is_computed_from_is_an_integer():
    body = "for i in range(9): y = x[i * stride] * gain"
    assert [value_of(name, "x, stride, gain", body).dtype for name in ("stride", "gain")] == ["int", None]


@pytest.mark.parametrize(
    ("source", "live"),
    [
        ("a = b\nc = a", {"b"}),
        ("if t:\n    a = 1\nc = a", {"t", "a"}),
        ("for i in r:\n    a = 1\nc = a + i", {"r", "a", "i"}),
        ("c = [i for i in r]", {"r"}),
    ],
)
def test_liveness(source, live):
    assert live_before(ast.parse(source).body) == live
