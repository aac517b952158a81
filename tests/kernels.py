"""A real IPython kernel with the magics loaded."""

import contextlib

from jupyter_client.manager import start_new_kernel

_SKIP = """\
def skip(names):
    import pathlib
    from unittest import mock
    from jaxrewrite.verify import Checker, Measurement, Recording, Traced, Verdict

    answers = {
        "check": Verdict(status="agreed", generated=9, devices=("cpu",)),
        "measure": Measurement(function="", problem="skipped"),
        "trace": Traced(status="runs"),
        "record": Recording(directory=pathlib.Path("none"), command="", status=0, output="", seconds=0),
    }
    mock.patch.stopall()
    for name in names:
        mock.patch.object(Checker, name, return_value=answers[name]).start()
"""


class Kernel:
    def __init__(self, manager, client):
        self.manager, self._client = manager, client

    def afresh(self, skipping=()):
        """With no variable, history or error, and without these methods of the checker."""
        forget = "import sys\nvars(sys).pop('last_value', None)\nget_ipython().reset()"
        assert not self.run(f"{_SKIP}\nskip({skipping!r})\n{forget}").error, self.printed
        return self.run("%reload_ext jaxrewrite\nimport jax\nimport jax.numpy as jnp")

    def run(self, *cells, on_output=lambda message: None):
        """Sets what the last cell showed last, what it printed, its error, its number and the text that it offered."""
        for cell in cells:
            messages = []

            def note(message, messages=messages):
                messages.append(message["content"])
                on_output(message["content"])

            reply = self._client.execute_interactive(cell, output_hook=note, timeout=300, stop_on_error=False)[
                "content"
            ]
        shown = next((one["data"] for one in reversed(messages) if "data" in one), {})
        self.text, self.html = shown.get("text/plain", ""), shown.get("text/html", "")
        self.printed = "".join(one.get("text", "") + "".join(one.get("traceback", ())) for one in messages)
        self.error, self.number = reply.get("ename"), reply["execution_count"]
        self.offer = next((one["text"] for one in reply.get("payload", ())), None)
        return self

    def accept(self):
        assert self.offer, self.text + self.printed
        assert not self.run(self.offer).error, self.printed
        return self

    def value(self, expression):
        return self.run(f"print({expression})").printed.strip()


@contextlib.contextmanager
def started(folder):
    manager, client = start_new_kernel(cwd=str(folder))
    try:
        yield Kernel(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def hidden_lines(kernel, cell):
    """Those of the offer that are neither in the user's cell nor in the diff."""
    shown = {row[6:] for row in kernel.text.splitlines() if row[5:6] in (" ", "+")}
    return [line for line in kernel.offer.splitlines() if line.strip() and line not in {*shown, *cell.splitlines()}]
