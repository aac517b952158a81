"""What a migration does and says where the best rewrite fails, or where there is none."""

from pathlib import Path

import pytest
from programs import Program, folder

from jaxrewrite import rewriting
from jaxrewrite.migrate import remaining_time
from jaxrewrite.migrate.suite import SuiteRun
from jaxrewrite.model import Options
from jaxrewrite.verify.causes import CAUSES
from jaxrewrite.verify.costs import Line

__all__ = ["folder"]

LIB = """
def outer(x):
    return jnp.cos(inner(x)) + x


def inner(x):
    return jnp.sin(x) * 2 + 1
"""


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(("rejected", "jitted"), [((), {"outer"}), ((("lib.py", "outer"),), {"outer", "inner"})])
def test_a_callee_gets_a_jit_of_its_own_once_that_of_its_caller_has_failed(rejected, jitted):
    program = Program(lib=LIB, main="import lib\nfor i in range(3):\n    lib.outer(jnp.ones(2))\n").record(is_slow=True)
    asked = [rewriting.Asked("lib.py", Path("lib.py").read_text(), Options(quiet=True))]
    proposals = rewriting.Engine(asked, observations=program.observations.get, rejected=rejected).proposals()
    assert {finding.function for finding in proposals["lib.py"].findings} == jitted


def spent(seconds, *lines):
    return SuiteRun(0, seconds=seconds, lines=lines)


def test_a_costly_line_that_is_left_is_named_with_its_cause_and_a_cure():
    why = {"cause": "`x` changed shape", "advice": CAUSES["new shape"].advice}
    line = Line(path="a.py", line=7, function="score", kind="recompile", seconds=6.0, **why)
    _, row, cure = remaining_time.described(spent(9.0, line), is_changed=False)
    assert row == "  6.0 s at a.py:7 in score, compiling again, because `x` changed shape"
    assert "Pad the arrays" in cure


def test_time_that_no_jit_would_save_is_called_so_and_a_mended_command_gets_no_advice():
    line = Line(path="a.py", line=7, function="score", kind="eager", seconds=0.2)
    assert "no jit speeds up" in remaining_time.described(spent(9.0, line), is_changed=False)[0]
    assert not remaining_time.described(spent(9.0, line), is_changed=True)
    assert not remaining_time.described(spent(1.0, line), is_changed=False)
