"""Notebooks that are saved as `.py`."""

import ast

import pytest
from projects import SQUARES

from jaxrewrite import rewriting
from jaxrewrite.emit.patch import line_edits
from jaxrewrite.model import Edit, SourceError
from jaxrewrite.source import load

COLAB = f'''# -*- coding: utf-8 -*-
"""Squares.ipynb"""

!pip install jax
%cd /content
# %matplotlib inline
{SQUARES}
listing = !ls
'''
PERCENT = (
    f"# ---\n# jupyter: {{}}\n# ---\n\n# %% [markdown]\n# Squares\n\n# %%\n{SQUARES}\n\n# %%\n# %time squares(xs)\n"
)
IMPORTS = "@app.cell\ndef _():\n    import jax.numpy as jnp\n    return (jnp,)\n\n\n"
FUNCTION = """@app.cell(hide_code=True)
def _(
    jnp,
):
    # The level settles.
    def settle(pulses):
        level = jnp.zeros(())
        for i in range(pulses.shape[0]):
            level = jnp.sin(level + pulses[i])
        return level
    return (settle,)


"""


def marimo(*cells):
    return f'import marimo\n\napp = marimo.App()\n\n\n{"".join(cells)}if __name__ == "__main__":\n    app.run()\n'


def rewritten(source, newline="\n"):
    document = load(source.replace("\n", newline).encode(), "notes.py")
    [change] = rewriting.propose(document.text).changes
    return document.edited(line_edits(document.text, [next(change.candidates())])).decode()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("source", [COLAB, PERCENT], ids=["colab", "jupytext"])
def test_an_export_is_rewritten_as_its_python_alone_would_be(source, newline):
    assert rewritten(source, newline) == source.replace(SQUARES, rewritten(SQUARES)).replace("\n", newline)


def test_an_error_in_an_export_is_reported_at_its_own_line():
    with pytest.raises(SourceError) as error:
        load(b"!pip install jax\nx = 1\ny = = 2\n", "notes.py")
    assert error.value.line == 3


@pytest.mark.parametrize("cells", [(IMPORTS, FUNCTION), (FUNCTION, IMPORTS)], ids=["imports first", "imports last"])
def test_in_marimo_the_rewrite_and_its_imports_stay_inside_cells(cells):
    text = rewritten(marimo(*cells))
    body = ast.parse(text).body
    assert [type(node) for node in body] == [type(node) for node in ast.parse(marimo(*cells)).body]
    assert "\n    import jax\n" in text and "lax.scan" in text and "    # The level settles.\n" in text
    assert sorted(ast.unparse(cell.body[-1]) for cell in body[2:4]) == ["return (jnp,)", "return (settle,)"]


def test_an_edit_to_what_is_no_python_is_refused():
    with pytest.raises(SourceError, match="magic"):
        load(COLAB.encode(), "notes.py").edited([Edit(3, 6, "")])
