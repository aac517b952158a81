"""Whole programs through the real command line, checker and all: make it jit, make it fast, show why it is slow."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from projects import lay_out, read

from jaxrewrite.migrate import suite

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
    lay_out({"main.py": SLOW.replace("6000", "1600")})
    done = run("profile", "--run", "python main.py", "--format", "json")
    lines = json.loads(done.out)
    assert [one["seconds"] for one in lines] == sorted((one["seconds"] for one in lines), reverse=True)
    assert any((one["path"], one["function"], one["kind"]) == ("main.py", "relax", "eager") for one in lines)
    if jax.__version__ != "0.6.0":  # Its events do not name the function that was compiled.
        assert any(one["kind"] == "recompile" and "`u`" in one["cause"] for one in lines)
    assert python("main.py").stdout in done.err


def test_a_step_is_jitted_and_the_whole_command_is_judged(run, monkeypatch):
    # How long each run takes is the benchmark's business, and must not undo the rewrite on a busy machine.
    for margin in ("_SOME_SECONDS", "_SPARE_SECONDS"):
        monkeypatch.setattr(suite, margin, 600)
    lay_out({"main.py": SLOW + 'jnp.save("u.npy", u)\n'})
    done = run("migrate", "--write", "--run", "python main.py")
    [rewrite] = json.loads(read(".jaxrewrite_cache/report.json"))["rewrites"]
    assert (rewrite["status"], read("main.py").count("@jax.jit")) == ("written", 2), done.err
    assert "same output (printed, and in u.npy)" in done.err.splitlines()[-1]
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
    shutil.copy(EXAMPLE.with_name("camera.py"), "camera.py")
    done = run("rewrite", "camera.py", "--function", "sharpen", "--run", "python camera.py")
    assert "+@jax.jit\n def sharpen(" in done.out
