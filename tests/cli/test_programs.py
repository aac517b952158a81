"""Whole programs through the real command line, checker and all: make it jit, make it fast, show why it is slow."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from projects import MASKED, lay_out, read

from jaxrewrite.migrate import suite
from jaxrewrite.pipeline import timing
from jaxrewrite.verify import Checker, Traced

EXAMPLE = Path(__file__).parents[2] / "examples" / "tariff"
SLOW = """\
import jax
import jax.numpy as jnp


def relax(u, rate):
    flow = jnp.roll(u, 1) + jnp.roll(u, -1) - 2 * u
    return u + rate * jnp.tanh(flow)


@jax.jit
def energy(u):
    return (u * u).sum()


u = jnp.sin(jnp.arange(64.0))
for step in range(6000):
    u = relax(u, 0.01)
    if step % 1500 == 0:
        print(step, f"{energy(u[: 8 + step // 500]):.3f}")
"""


def python(script):
    return subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)


def test_a_program_goes_from_a_traceback_to_running(run):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    done = run("rewrite", "bill.py", "--run", "python bill.py", "--write")
    assert "fails with TracerBoolConversionError" in done.err
    assert "`bill` now runs under jit" in done.err
    assert python("bill.py").stdout == "6.75\n"


def test_what_has_no_fix_is_named_with_its_line(run):
    lay_out({"m.py": "import jax.numpy as jnp\n\n\ndef kinds(x):\n    return jnp.unique(x * 2)\n"})
    assert "`kinds` still fails at m.py:5" in run("rewrite", "--entry", "m.py:kinds").err


def test_the_profile_names_the_line_and_why_it_compiles_again(run):
    # One recompilation alone can fall between two samples.
    lay_out({"main.py": SLOW.replace("6000", "1600").replace("% 1500", "% 250").replace("// 500", "// 250")})
    done = run("profile", "--run", "python main.py", "--format", "json")
    lines = json.loads(done.out)
    assert [one["seconds"] for one in lines] == sorted((one["seconds"] for one in lines), reverse=True)
    assert any((one["path"], one["function"], one["kind"]) == ("main.py", "relax", "eager") for one in lines)
    if jax.__version__ != "0.6.0":  # Its events do not name the function that was compiled.
        assert any(one["kind"] == "recompile" and "`u`" in one["cause"] for one in lines)
    assert python("main.py").stdout in done.err


@pytest.mark.parametrize(("gains", "status"), [(True, "written"), (False, "held")])
def test_a_step_is_jitted_and_the_whole_command_is_judged(run, monkeypatch, gains, status):
    # How long each run takes is the benchmark's business, and must not decide the verdict on a busy machine.
    monkeypatch.setattr(timing, "is_faster", lambda *times: gains)
    for margin in ("_SOME_SECONDS", "_SPARE_SECONDS"):
        monkeypatch.setattr(suite, margin, 600)
    lay_out({"main.py": SLOW + 'jnp.save("u.npy", u)\n'})
    done = run("migrate", "--write", "--run", "python main.py")
    [rewrite] = json.loads(read(".jaxrewrite_cache/report.json"))["rewrites"]
    assert (rewrite["status"], "    u = compiled_step(u)\n" in read("main.py")) == (status, gains), done.err
    assert ("same output (printed, and in u.npy)" in done.err.splitlines()[-1]) == gains
    assert not Path("u.npy").exists()


@pytest.mark.slow
def test_a_loop_that_check_passes_over_is_taken_where_compiling_it_costs(run):
    net = (
        "import jax.numpy as jnp\ndef deep(x, depth):\n    for _ in range(depth):\n"
        "        x = jnp.tanh(x @ x.T) / jnp.sum(x * x + 1)\n    return x\n"
    )
    main = "import jax, net\nprint(jax.jit(net.deep, static_argnums=1)(jax.numpy.eye(3), 200).shape)\n"
    lay_out({"net.py": net, "main.py": main})
    assert run("check", ".").status == 0
    run("migrate", "--run", "python main.py")
    [rewrite] = json.loads(read(".jaxrewrite_cache/report.json"))["rewrites"]
    assert (rewrite["function"], rewrite["status"]) == ("deep", "proposed")


@pytest.mark.slow
def test_a_function_that_is_called_once_and_is_all_loop_is_jitted_whole(run):
    lay_out({"camera.py": read(EXAMPLE.with_name("camera.py")).replace("(10, 10)", "(40, 40)")})
    done = run("rewrite", "camera.py", "--function", "sharpen", "--run", "python camera.py")
    assert "+@jax.jit\n def sharpen(" in done.out


FLAG_FOR_A_LIBRARY = """\
import jax
import jax.numpy as jnp


def order(x, {name}):
    return getattr(jnp, "sort")(x, **dict({option}))


@jax.jit
def first(x, {name}):
    return order(x * 2, {name}).ravel()[0]


print(first(jnp.array([[3.0, 1.0], [2.0, 5.0]]), {value}))
"""


@pytest.mark.parametrize(
    ("name", "option", "value", "printed"),
    [("rising", "descending=not rising", "False", "6.0"), ("way", "axis=way[0] - 1", "(1, 2)", "4.0")],
)
def test_what_a_library_needs_concrete_becomes_static(run, name, option, value, printed):
    lay_out({"m.py": FLAG_FOR_A_LIBRARY.format(name=name, option=option, value=value)})
    done = run("rewrite", "m.py", "--run", "python m.py", "--write")
    assert (done.status, done.err.splitlines()[-1]) == (0, "`python m.py` now runs."), done.err
    assert read("m.py").count(f'static_argnames="{name}"') == 1
    assert python("m.py").stdout.strip() == printed


@pytest.mark.parametrize("command", [("rewrite", "m.py"), ("migrate",)])
def test_a_command_that_still_fails_has_the_last_word(run, judge, command):
    lay_out({"m.py": MASKED + "\n\nprint(positive_total(jnp.ones(2)))\nraise KeyError('next')\n"})
    done = run(*command, "--run", "python m.py")
    assert (done.status, done.err.splitlines()[-1]) == (
        1,
        "With these rewrites, `python m.py` still fails: KeyError: 'next'",
    )


def test_no_trace_of_a_root_overrules_a_command_that_now_runs(run, judge, monkeypatch):
    monkeypatch.setattr(Checker, "trace", lambda *_: Traced(status="fails", reason="shapes that no call has"))
    lay_out({"m.py": MASKED + "\n\nprint(positive_total(jnp.ones(2)))\n"})
    done = run("rewrite", "m.py", "--run", "python m.py", "--write")
    assert (done.status, "still fails" in done.err) == (0, False)


GROWING = """\
import jax
import jax.numpy as jnp


def extend(path):
    return jnp.append(path, jnp.tanh(path.sum()))


@jax.jit
def walk(path):
    for _ in range(150):
        path = extend(path)
    return path[-1]


print(walk(jnp.ones(2)))
"""


@pytest.mark.skipif(jax.__version__ == "0.6.0", reason="its events do not name what is compiled")
def test_a_costly_loop_that_cannot_be_rewritten_is_never_passed_over(run):
    lay_out({"main.py": GROWING})
    done = run("migrate", "--run", "python main.py")
    assert "main.py:11: loop-to-scan left alone" in done.err and "from step to step" in done.err
