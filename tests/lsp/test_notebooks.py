import pytest
from lsprotocol import types

from lsp.editor import rows, span, titled
from lsp.samples import BRANCH, SECOND

pytestmark = pytest.mark.asyncio(loop_scope="module")
FUNCTION = BRANCH.removeprefix("import jax\n\n\n").rstrip()


def open_notebook(editor, path, *sources):
    uris = [f"vscode-notebook-cell:{path.as_uri().removeprefix('file://')}#c{n}" for n in range(len(sources))]
    cells = [types.NotebookCell(types.NotebookCellKind.Code, uri) for uri in uris]
    notebook = types.NotebookDocument(path.as_uri(), "jupyter-notebook", 1, cells)
    documents = [editor.track(uri, source) for uri, source in zip(uris, sources, strict=True)]
    editor.client.notebook_document_did_open(types.DidOpenNotebookDocumentParams(notebook, documents))
    return uris


async def test_a_cell_is_rewritten_and_its_import_joins_the_others(editor, tmp_path):
    sources = ["%matplotlib inline\nimport jax", "%%bash\nls", "def half(", f"%%time\n{FUNCTION}"]
    imports, shell, broken, code = open_notebook(editor, tmp_path / "a.ipynb", *sources)
    [found] = await editor.diagnostics(code)
    assert editor.text_in(code, found.range) == "if y < 0:"
    assert "fails under jit" in await editor.hover(code, 4)
    assert await editor.hover(shell, 1) is None
    await editor.choose(titled(await editor.actions(code, 4), "with where"))
    assert editor.texts[imports] == "%matplotlib inline\nimport jax\nimport jax.numpy as jnp"
    assert [editor.texts[shell], editor.texts[broken]] == sources[1:3]
    assert editor.texts[code].startswith("%%time\n@jax.jit") and editor.texts[code].endswith("y / 10, y)")
    assert "jnp.where" in editor.texts[code]
    assert not await editor.diagnostics(code)


async def test_cells_are_edited_added_and_removed(editor, tmp_path):
    path = tmp_path / "a.ipynb"
    _, first = open_notebook(editor, path, "import jax", FUNCTION)
    editor.type(first, span(0), "# note\n")
    assert rows(await editor.diagnostics(first)) == [4]
    second = first + "new"
    swap = types.NotebookDocumentCellChangeStructure(
        types.NotebookCellArrayChange(1, 1, [types.NotebookCell(types.NotebookCellKind.Code, second)]),
        did_open=[editor.track(second, SECOND.strip())],
        did_close=[types.TextDocumentIdentifier(first)],
    )
    editor.change_notebook(path.as_uri(), types.NotebookDocumentCellChanges(structure=swap))
    assert rows(await editor.diagnostics(second)) == [2]
    await editor.diagnostics(first, lambda found: not found)
    closing = types.DidCloseNotebookDocumentParams(types.NotebookDocumentIdentifier(path.as_uri()), [])
    editor.client.notebook_document_did_close(closing)
    await editor.diagnostics(second, lambda found: not found)


async def test_a_cell_can_be_ignored(editor, tmp_path):
    _, code = open_notebook(editor, tmp_path / "a.ipynb", "import jax", FUNCTION)
    await editor.choose(titled(await editor.actions(code, 3), "Ignore"))
    assert editor.texts[code] == FUNCTION.replace("0:", "0:  # jaxrewrite: ignore")


async def test_a_cell_can_be_checked(editor, tmp_path):
    _, code = open_notebook(editor, tmp_path / "a.ipynb", "!pip list\nimport jax", FUNCTION)
    await editor.choose(titled(await editor.actions(code, 3), "Rewrite and check leak"))
    assert "agreed" in await editor.message("leak")
    assert "jnp.where" in editor.texts[code]
