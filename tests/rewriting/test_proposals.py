import subprocess
import sys

import pytest
from running import rewritten

from jaxrewrite import rewriting
from jaxrewrite.model import Observed, Options, Seen, SourceError

pytestmark = pytest.mark.usefixtures("strict_engine")
CALLER = """\
import jax.numpy as jnp


def soft(v):
    if v > 1:
        return v - 1
    return 0 * v


def f(x):
    out = jnp.zeros(len(x))
    for i in range(len(x)):{comment}
        out = out.at[i].set(soft(x[i]))
    return out
"""


def test_a_loop_and_the_callee_that_it_needs_are_one_change():
    (change,) = rewriting.propose(CALLER.format(comment=""), Options(functions=("f",))).changes
    assert change.functions == ("f", "soft")
    assert "if v > 1" not in rewriting.apply(CALLER.format(comment=""), [next(change.candidates())])


@pytest.mark.parametrize(
    ("comment", "kept"),
    [
        ("  # jaxrewrite: ignore", True),
        ("  # jaxrewrite: ignore[loop-]", True),
        ("  # jaxrewrite: ignore[mask-select]", False),
        ("  # fmt: skip", True),
    ],
)
def test_directives(comment, kept):
    assert ("for i in range" in rewritten(CALLER.format(comment=comment))) == kept


@pytest.mark.parametrize(("options", "kept"), [({"select": ("loop-",)}, False), ({"ignore": ("branch-",)}, True)])
def test_a_chosen_site_brings_along_what_it_needs_unless_that_is_ignored(options, kept):
    assert ("for i in range" in rewritten(CALLER.format(comment=""), **options)) == kept


def test_a_recorded_call_tells_a_mask_from_positions():
    source = "import jax.numpy as jnp\ndef f(x, which):\n    return jnp.sum(x[which])\n"

    def changes(dtype):
        seen = {"x": Seen("jax", "float32", (4,)), "which": Seen("jax", dtype, (4,))}
        return rewriting.propose(source, observations={"f": Observed(eager_calls=1, entries=(seen,))}).changes

    assert changes("bool")
    assert not changes("int32")
    assert not rewriting.propose(source).changes


def test_a_python_helper_in_a_jax_file_is_left_alone():
    helper = "def total(prices):\n    t = 0.0\n    for p in prices:\n        t += p\n    return t\n"
    assert rewriting.propose("import jax.numpy as jnp\n" + helper).changes
    assert not rewriting.propose("import jax.numpy as jnp\nONE = jnp.ones(3)\n" + helper).changes


def test_a_syntax_error_names_file_and_line():
    with pytest.raises(SourceError, match=r"^broken\.py:2: "):
        rewriting.propose("import jax\ndef f(:\n", path="broken.py")


def test_syntax_newer_than_this_python_elsewhere_in_the_file():
    newer = "type Pair[T] = tuple[T, T]\n"
    new = rewritten(newer + CALLER.format(comment=""))
    assert newer in new
    assert "for i in range" not in new


def test_deep_nesting_is_refused():
    loops = "".join(f"{' ' * depth}for i{depth} in range(n):\n" for depth in range(1, 12))
    source = f"import jax.numpy as jnp\ndef f(x, n):\n{loops}{' ' * 12}x = jnp.tanh(x)\n return x\n"
    assert "nested too deeply" in rewriting.propose(source).refusals[0].reason


@pytest.mark.parametrize("name", [name for name, rule in rewriting.rules().items() if rule.needs != "run"])
def test_each_rule_s_example_is_found(name):
    rule = rewriting.rules()[name]
    options = Options(unsafe=True, jit=rule.needs == "jit", port=rule.needs == "port")
    findings = rewriting.propose(rule.before, options).findings
    assert ("loop-to-vmap" if name == "loop-comprehension" else name) in {finding.rule for finding in findings}
    assert (rule.after != rule.before) == any(finding.fixable for finding in findings)


def test_proposing_imports_no_array_library():
    code = f"import sys\nfrom jaxrewrite import rewriting\nrewriting.propose({CALLER.format(comment='')!r})\n"
    code += "print(sorted({'jax', 'numpy', 'torch'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ("    for i in range(len(x)):\n        x = x.at[i].set(jnp.sin(x[i]))\n" * 251, "250 loops"),
        ("    if x < 0:\n        x = -x\n" + "    elif x < 1:\n        x = jnp.sin(x)\n" * 70, "64 arms"),
    ],
    ids=["loops", "arms"],
)
def test_a_function_past_a_limit_is_refused_with_the_limit(body, limit):
    proposal = rewriting.propose(f"import jax.numpy as jnp\n\n\ndef f(x):\n{body}    return x\n")
    assert (len(proposal.changes), [limit in one.reason for one in proposal.refusals]) == (0, [True])
