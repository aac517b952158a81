"""The magics and `--run`, in a real kernel."""

import json
import sys
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel
from projects import as_notebook, lay_out, read

SMOOTH = """\
def smooth(xs):
    # <b>Neighbours</b> & $edges$
    out = jnp.zeros_like(xs)
    for i in range(1, xs.shape[0] - 1):
        out = out.at[i].set(xs[i - 1] + xs[i + 1] * weight)
    return out"""


class Kernel:
    def __init__(self, client):
        self._client = client

    def run(self, cell):
        """Sets what the cell showed last, what it printed, its error and the text that it offered."""
        messages = []
        reply = self._client.execute_interactive(cell, output_hook=messages.append, timeout=300)["content"]
        contents = [message["content"] for message in messages]
        self.shown = next((one["data"] for one in reversed(contents) if "data" in one), {})
        self.printed = "".join(one.get("text", "") for one in contents)
        self.error = reply.get("ename")
        self.offer = next((one["text"] for one in reply.get("payload", ())), None)
        return self


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("notebook")


@pytest.fixture(scope="module")
def kernel(folder):
    manager, client = start_new_kernel(cwd=str(folder))
    kernel = Kernel(client)
    assert not kernel.run("%load_ext jaxrewrite\nimport jax\nimport jax.numpy as jnp").error
    yield kernel
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_cell_is_checked_on_live_values_and_nothing_changes(kernel, folder):
    kernel.run("signal = jnp.arange(12.0)\nweight = jnp.float32(len(str(object)))\nlog = []")
    kernel.run(f"%%jaxrewrite\n{SMOOTH}\n\nlog.append(1)\nsignal = smooth(signal)\nopen('trace.txt', 'w')")
    text, html, offer = kernel.shown["text/plain"], kernel.shown["text/html"], kernel.offer
    assert "agreed" in text and "recorded" in text and "eager call" in text and "-    for i in range" in text
    assert "<b>" in text and "<b>" not in html and "&lt;b&gt;Neighbours" in html
    assert "for i in" not in offer and "signal = smooth(signal)" in offer
    assert kernel.run("print(log, signal[3], 'smooth' in globals())").printed == "[] 3.0 False\n"
    assert not list(folder.iterdir())
    assert kernel.run(offer + "\nprint(signal[3] == 2 + 4 * weight)").printed == "True\n"


def test_after_a_tracing_error_functions_of_earlier_cells_are_fixed(kernel):
    kernel.run("def fee(price):\n    if price > 3:\n        return price * 0.5\n    return price")
    kernel.run("def bill(prices):\n    return jax.vmap(fee)(prices).sum()\n\nfast_bill = jax.jit(bill)")
    assert kernel.run("prices = jnp.arange(6.0)\nprint(fast_bill(prices))").error == "TracerBoolConversionError"
    assert "now runs under jit" in kernel.run("%jaxrewrite").shown["text/plain"]
    assert kernel.run(kernel.offer).printed == "10.5\n"


def test_mistakes_get_a_message_and_no_traceback(kernel):
    kernel.run("1 / 0")
    assert "did not come from JAX" in kernel.run("%jaxrewrite").printed
    assert "syntax error" in kernel.run("%%jaxrewrite\nx = = 1").printed
    assert "--fast" in kernel.run("%%jaxrewrite --fast\nx = 1").printed
    assert kernel.run("%%jaxrewrite\nx = 1").shown["text/plain"] == "Nothing to rewrite."


def test_run_records_the_calls_of_a_notebook_that_the_command_executes(run):
    cells = "import jax.numpy as jnp\nweight = 2.0", "%config Completer.use_jedi = False", SMOOTH, "smooth(jnp.ones(7))"
    lay_out({"notes.ipynb": as_notebook(*cells)})
    jupyter = Path(sys.executable).with_name("jupyter")
    done = run("rewrite", "notes.ipynb", "--write", "--run", f"{jupyter} execute notes.ipynb")
    assert "agreed on 1 recorded call and " in done.err
    assert "for i in" not in "".join(json.loads(read("notes.ipynb"))["cells"][2]["source"])
