"""New code fits the file that it goes into, and the rest of that file stays as it is."""

import pytest
from running import rewritten

from jaxrewrite import rewriting
from jaxrewrite.model import Candidate, Edit, Import

pytestmark = pytest.mark.usefixtures("strict_engine")
LOOP = """\
def f(x,   rate):   # untouched
    level = jnp.zeros( 3 )
    # one step for each row
    for row in x:
        level = 1e-1 * level + 0x10 * rate * row  # leaks
    return (level)
"""
IMPORT = "import jax.numpy as jnp\n"


def test_comments_literals_and_neighbours_survive():
    new = rewritten(IMPORT + LOOP)
    assert "lax.scan" in new
    for kept in ("def f(x,   rate):   # untouched\n    level = jnp.zeros( 3 )\n", "return (level)\n"):
        assert kept in new
    assert "# one step for each row" in new
    assert "1e-1 * level + 0x10 * rate * row  # leaks" in new


@pytest.mark.parametrize("unit", ["  ", "\t"])
def test_the_indentation_is_the_file_s_own(unit):
    new = rewritten(IMPORT + LOOP.replace("    ", unit))
    assert f"\n{unit}def step(" in new
    assert f"\n{unit * 2}return level, None" in new


def test_crlf_and_a_missing_last_newline():
    new = rewritten((IMPORT + LOOP).rstrip().replace("\n", "\r\n"))
    assert "lax.scan" in new
    assert new.count("\n") == new.count("\r\n")
    assert new.endswith("return (level)")


@pytest.mark.parametrize(
    ("imports", "alias", "scan", "added"),
    [
        ("import jax.numpy as np\n", "np", "jax.lax.scan", ["import jax"]),
        ("from jax import lax, numpy as xp\n", "xp", "= lax.scan", []),
        ("import jax as jx\nimport jax.numpy as jnp\n", "jnp", "jx.lax.scan", []),
        ("import jax.numpy as jnp\njax = 3\n", "jnp", "jax_.lax.scan", ["import jax as jax_"]),
    ],
)
def test_the_file_s_own_aliases_are_used(imports, alias, scan, added):
    new = rewritten(imports + LOOP.replace("jnp", alias))
    assert scan in new
    assert f"{alias}.asarray" in new
    assert [line for line in new.splitlines() if "import" in line and line not in imports.splitlines()] == added


def test_an_import_goes_after_the_docstring_and_future():
    new = rewritten('"""Doc."""\nfrom __future__ import annotations\n' + IMPORT + LOOP)
    assert new.startswith('"""Doc."""\nfrom __future__ import annotations\nimport jax\n')


def test_a_standard_import_is_sorted_among_its_kind():
    source = "import os\nfrom dataclasses import field\nfrom typing import Any\n\nimport jax\n\nx = 1\n"
    candidate = Candidate(form="test", edits=(Edit(7, 8, "x = 2\n"),), imports=(Import("functools", "partial"),))
    assert rewriting.apply(source, [candidate]).splitlines()[2] == "from functools import partial"


def test_new_names_avoid_the_user_s():
    new = rewritten(IMPORT + LOOP.replace("rate", "step"))
    assert "def step(" not in new
    assert "0x10 * step * row" in new


@pytest.mark.parametrize("length", [60, 120])
def test_line_length(length):
    new = rewritten(IMPORT + LOOP.replace("level", "running_level"), line_length=length)
    scan = next(line for line in new.splitlines() if "lax.scan" in line)
    assert max(map(len, new.splitlines())) <= length
    assert scan.endswith("(") == (length == 60)


def test_comments_inside_a_call_stay_between_its_arguments():
    source = """
def f(x, out):
    for i in range(len(x)):
        out = out.at[i].set(
            jnp.linalg.solve(
                x[0],  # the system
                # x[1],
                jnp.ones(3),
            ) @ x[i]
        )
    return out
"""
    lines = [line.strip() for line in rewritten(IMPORT + source).splitlines()]
    assert "for i in range(len(x)):" not in lines
    assert lines[lines.index("x[0],  # the system") + 1 :][:2] == ["# x[1],", "jnp.ones(3),"]
