"""The magics and `--run`, in a real kernel."""

import json
import re
import sys
import textwrap
from pathlib import Path

import pytest
from kernels import hidden_lines
from projects import as_notebook, lay_out, read

SMOOTH = """\
def smooth(xs):
    # <b>Neighbours</b> & $edges$
    out = jnp.zeros_like(xs)
    for i in range(1, xs.shape[0] - 1):
        out = out.at[i].set(xs[i - 1] + xs[i + 1] * weight)
    return out"""
SCALE = """\
def scale(p):
    out = jnp.zeros_like(p)
    for i in range(p.shape[0]):
        out = out.at[i].set(p[i] * {})
    return out"""
FLIP = "@jax.jit\ndef flip(x):\n    if x.sum() > 0:\n        return x\n    return -x"
PRODUCTS = "out = jnp.zeros(n)\nfor i in range(n):\n    out = out.at[i].set(xs[i] * ys[i])"


def test_a_cell_is_checked_on_live_values_and_nothing_changes(kernel, folder):
    kernel.run("signal = jnp.arange(12.0)\nweight = jnp.float32(len(str(object)))\nlog = []")
    kernel.run(f"%%jaxrewrite\n{SMOOTH}\n\nlog.append(1)\nsignal = smooth(signal)\nopen('trace.txt', 'w')")
    text, html, offer = kernel.text, kernel.html, kernel.offer
    assert "agreed on 1 recorded call and " in text and "eager call" in text and "   5 -    for i in range" in text
    assert "<b>" in text and "<b>" not in html and "&lt;b&gt;Neighbours" in html
    assert "line 11 raises PermissionError" in text
    assert not re.search(r"`|module|\.ipynb|_jaxrewrite", text + html)
    assert "for i in" not in offer and "signal = smooth(signal)" in offer
    assert kernel.value("log, signal[3], 'smooth' in globals()") == "[] 3.0 False"
    assert not (folder / "trace.txt").exists()
    assert kernel.run(offer + "\nprint(signal[3] == 2 + 4 * weight)").printed == "True\n"


def test_after_a_tracing_error_functions_of_earlier_cells_are_fixed(kernel):
    kernel.run("def fee(price):\n    if price > 3:\n        return price * 0.5\n    return price")
    number = kernel.number
    kernel.run("def bill(prices):\n    return jax.vmap(fee)(prices).sum()\n\nfast_bill = jax.jit(bill)")
    assert kernel.run("prices = jnp.arange(6.0)\nprint(fast_bill(prices))").error == "TracerBoolConversionError"
    assert "now runs under jit" in kernel.run("%jaxrewrite").text
    assert f"in fee, at line 2 of In [{number}]" in kernel.text
    assert kernel.accept().printed == "10.5\n"


def test_a_size_stays_tied_to_its_arrays_and_the_cell_is_timed(kernel):
    kernel.run("n = 100\nxs = jnp.linspace(0, 1, n)\nys = jnp.cos(xs)", f"%%jaxrewrite\n{PRODUCTS}")
    assert kernel.offer == "out = (xs * ys).astype(float)"
    assert "agreed" in kernel.text and re.search(r"eager call .* faster", kernel.text)
    assert "Not kept for later cells: i." in kernel.text and "xs.shape[0] == n" in kernel.text


@pytest.mark.parametrize("arrays", ["xs = ys = jnp.ones(100)", "1 / 0\nxs = ys = jnp.ones(n)"])
def test_lengths_that_only_happen_to_be_equal_are_not_relied_on(unchecked_kernel, arrays):
    kernel = unchecked_kernel.run("n = 100\nxs = ys = jnp.ones(120)", arrays, f"%%jaxrewrite\n{PRODUCTS}")
    assert kernel.run("n = 7", kernel.offer).value("out.shape") == "(7,)"


def test_an_earlier_computation_is_not_repeated(unchecked_kernel):
    kernel = unchecked_kernel.run(SCALE.format(0.5), "def train(f, p):\n    return f(f(p))\nparams = jnp.full(9, 64.0)")
    kernel.run("params = train(scale, params)", "%%jaxrewrite\npred = scale(params)")
    assert "train" not in kernel.offer + kernel.text and not hidden_lines(kernel, "pred = scale(params)")
    assert kernel.accept().value("params[0], pred[0]") == "16.0 8.0"


@pytest.mark.parametrize("header", ["", "%%time\n"])
def test_the_function_that_is_bound_is_the_one_rewritten(unchecked_kernel, header):
    kernel = unchecked_kernel.run(header + SCALE.format(2), f"{header}1 / 0\n{SCALE.format(3)}")
    kernel.run("%%jaxrewrite\ntotal = scale(jnp.arange(20.0)).sum()")
    assert "for i" not in kernel.offer and kernel.accept().value("total") == "380.0"


@pytest.mark.parametrize(
    ("cells", "why"),
    [
        (["k = 2\n" + SCALE.format("k").replace("(p):", "(p, k=k):"), "k = 3"], "would not give what it is now"),
        (["k = 2\n@jax.jit\n" + SCALE.format("k"), "scale(jnp.ones(9))", "k = 3"], "traced it with an earlier k"),
        (
            [f"def make(k):\n{textwrap.indent(SCALE.format('k'), '  ')}\n  return scale\nscale = make(2)"],
            "call of make",
        ),
        ([SCALE.format(2).replace("scale", "old") + "\nscale = old\ndef old(): pass"], "holds an earlier old"),
    ],
    ids=["default", "trace", "closure", "alias"],
)
def test_what_its_source_would_not_make_again_is_left_with_the_reason(unchecked_kernel, cells, why):
    kernel = unchecked_kernel.run(*cells, "%%jaxrewrite\nscale(jnp.ones(9))")
    assert kernel.offer is None and why in kernel.text


def test_objects_and_wrappers_get_the_new_code_or_are_named(unchecked_kernel):
    method = textwrap.indent(SCALE.format(2).replace("(p):", "(self, p):"), "    ")
    kernel = unchecked_kernel.run(f"class Model:\n{method}\nmodel, models = Model(), [Model()]", SCALE.format(3))
    kernel.run("fast = jax.jit(scale)", "1 / 0\nfast = jax.jit(scale, static_argnums=0)")
    cell = "y = model.scale(fast(models[0].scale(jnp.ones(9))))"
    assert "models will still hold the old Model" in kernel.run(f"%%jaxrewrite\n{cell}").text
    assert not hidden_lines(kernel, cell)
    assert kernel.accept().value("y[0], type(model) is Model, fast.__wrapped__ is scale") == "12.0 True True"


@pytest.mark.parametrize("has_a_twin", [False, True])
def test_a_pytree_moves_to_its_new_class_only_if_it_is_alone(unchecked_kernel, has_a_twin):
    flatten = "def tree_flatten(self): return (), None\ndef tree_unflatten(*_): return Model()"
    body = textwrap.indent(f"{SCALE.format(2).replace('(p):', '(self, p):')}\n{flatten}", "    ")
    kernel = unchecked_kernel.run(f"@jax.tree_util.register_pytree_node_class\nclass Model:\n{body}\nmodel = Model()")
    kernel.run(f"state = [Model()] * {has_a_twin}", "%%jaxrewrite\nmodel.scale(jnp.ones(9))")
    assert ("model.__class__ = Model" in kernel.offer) != has_a_twin
    assert ("model will still hold the old Model" in kernel.text) == has_a_twin


@pytest.mark.parametrize(
    ("definition", "call"),
    [
        (FLIP, "%time y = flip(-jnp.ones(3))"),
        (FLIP, "y = %time flip(-jnp.ones(3))"),
        (FLIP, "%%time\ny = flip(-jnp.ones(3))"),
        (FLIP, "for _ in range(2):\n    %time y = flip(-jnp.ones(3))"),
        ("", f"%%time\n{FLIP}\ny = flip(-jnp.ones(3))"),
        (textwrap.indent(FLIP, "    "), "\n\n    y = flip(-jnp.ones(3))"),
    ],
    ids=range(6),
)
def test_an_error_under_time_or_in_an_indented_cell_is_fixed(unchecked_kernel, definition, call):
    kernel = unchecked_kernel
    assert "TracerBoolConversionError" in kernel.run(definition, call).printed
    assert "jnp.where" in kernel.run("%jaxrewrite  # what's {wrong}").offer
    assert ("Wall time" in kernel.accept().printed) == ("%time" in call)
    assert kernel.value("y") == "[1. 1. 1.]"


def test_an_error_under_timeit_is_fixed(unchecked_kernel):
    for call in ("%timeit -n1 -r1 flip(jnp.ones(3))", "%%timeit -n1 -r1\nflip(jnp.ones(3))"):
        assert not unchecked_kernel.run(FLIP, call, "%jaxrewrite").accept().run(call).error


def test_a_cell_that_fails_at_its_first_line_is_offered_whole(unchecked_kernel):
    cell = "a = flip(jnp.ones(3))\nb = a + 1  # and so on\nc = b * 2"
    assert unchecked_kernel.run(FLIP, cell, "%jaxrewrite").offer.endswith(cell)
    assert unchecked_kernel.accept().value("c") == "[4. 4. 4.]"


@pytest.mark.parametrize("first", ["runs += 1\n", "runs += 1; ", "%env A=\\\n1\nruns += 1\n", "%%time\nruns += 1\n"])
def test_what_a_failed_cell_has_run_is_not_run_again(unchecked_kernel, first):
    kernel = unchecked_kernel.run(f"{FLIP}\nruns = 0", f"{first}a = flip(jnp.ones(3))\nb = a + 1", "%jaxrewrite")
    assert "are not repeated" in kernel.text
    assert kernel.accept().value("runs, b") == "1 [2. 2. 2.]"


def test_with_nothing_to_do_it_says_that_the_cell_did_not_run(unchecked_kernel):
    kernel = unchecked_kernel.run("%%jaxrewrite  # just to see\nx = 1")
    assert kernel.text.startswith("Nothing to rewrite.\nThe cell did not run.")
    assert kernel.value("'x' in globals()") == "False"


def test_a_test_of_a_whole_array_gets_a_pointer_to_where(unchecked_kernel):
    kernel = unchecked_kernel.run(
        "@jax.jit\ndef relu(x):\n    if x > 0:\n        return x\n    else:\n        return 0"
    )
    number = kernel.number
    kernel.run("relu(jnp.ones(3))", "%jaxrewrite")
    assert f"At line 3 of In [{number}], x > 0 is an array" in kernel.text
    assert "<code>jnp.where(x &gt; 0, x, 0)</code>" in kernel.html


def test_an_error_in_a_module_names_the_command_for_it(unchecked_kernel, folder):
    (folder / "helpers.py").write_text(f"import jax\n{FLIP}\n")
    kernel = unchecked_kernel.run("from helpers import flip\nflip(jnp.ones(3))", "%jaxrewrite")
    assert "helpers.py:4" in kernel.text and "jaxrewrite rewrite helpers.py" in kernel.text


def test_no_new_jit_freezes_what_a_later_cell_may_change(kernel):
    settle = (
        "def settle(ps):\n    h = 0.0\n    for i in range(len(ps)):\n        h = jnp.sin(h * w + ps[i])\n    return h"
    )
    kernel.afresh(skipping=("check", "measure")).run(f"w = 0.5\n{settle}")
    kernel.run("%%jaxrewrite\nlevels = {k: settle(jnp.arange(40.0) + k) for k in range(20)}")
    assert "loop-to-scan" in kernel.text
    kernel.run(kernel.offer or "", "settle(jnp.ones(9))", "w = 0.0")
    assert kernel.value("bool(abs(settle(jnp.ones(9)) - jnp.sin(1.0)) < 1e-6)") == "True"


def test_an_interrupt_is_one_line(kernel):
    def interrupt(output):
        if "on copies" in output.get("data", {}).get("text/plain", ""):
            kernel.manager.interrupt_kernel()

    kernel.run("import time", "%%jaxrewrite\ntime.sleep(100)", on_output=interrupt)
    assert kernel.printed == "UsageError: interrupted; the cell did not run, and no variable has changed\n"
    assert kernel.text == "" and kernel.value("__import__('psutil').Process().children()") == "[]"


def test_mistakes_get_a_message_and_no_traceback(unchecked_kernel):
    kernel = unchecked_kernel
    for cells, message in [
        (["%jaxrewrite"], "no cell has failed"),
        (["1 / 0", "%jaxrewrite"], "ZeroDivisionError in In ["),
        (["x = = 1", "%jaxrewrite"], "did not come from JAX"),
        (["\n%%jaxrewrite\ny = 1\nx = = 1"], "line 4: syntax error"),
        (["%%jaxrewrite --fast\nx = 1"], "--fast"),
        (["%%jaxrewrite\n%%bash\nls"], "%%bash"),
    ]:
        assert message in kernel.run(*cells).printed and kernel.printed.count("\n") == 1
    kernel.run("import threading\nlock = threading.Lock()", "%%jaxrewrite\nprint(lock)")
    assert "lock cannot be copied" in kernel.text


@pytest.mark.slow
def test_a_function_alone_is_checked_on_its_last_use(kernel):
    kernel.run(SCALE.format(2), "fast = jax.jit(scale)\ndata = jnp.ones((5, 3))", "data = fast(data)")
    assert "float32" not in kernel.run(f"%%jaxrewrite\n{SCALE.format(2)}").text and "recorded call" in kernel.text
    assert kernel.offer.endswith("fast = jax.jit(scale)") and "data" not in kernel.offer
    assert kernel.accept().value("fast(data).sum()") == "60.0"


def test_run_records_the_calls_of_a_notebook_that_the_command_executes(run):
    cells = "import jax.numpy as jnp\nweight = 2.0", "%config Completer.use_jedi = False", SMOOTH, "smooth(jnp.ones(7))"
    lay_out({"notes.ipynb": as_notebook(*cells)})
    jupyter = Path(sys.executable).with_name("jupyter")
    done = run("rewrite", "notes.ipynb", "--write", "--run", f"{jupyter} execute notes.ipynb")
    assert "agreed on 1 recorded call and " in done.err
    assert "for i in" not in "".join(json.loads(read("notes.ipynb"))["cells"][2]["source"])
