import ast
import json

import pytest

from jaxrewrite.model import Edit, SourceError
from jaxrewrite.source import Place, load


def notebook(*sources, language="python"):
    cells = [{"cell_type": "markdown", "metadata": {}, "source": ["x = 1 in prose, é"]}]
    for source in sources:
        outputs = [{"output_type": "stream", "name": "stdout", "text": ['"source": ["x = 1"]'], "n": 1e-7}]
        cells.append({"cell_type": "code", "outputs": outputs, "source": source.splitlines(keepends=True)})
    return {"cells": cells, "metadata": {"kernelspec": {"language": language}}, "nbformat": 4}


def opened(*sources, **options):
    return load(json.dumps(notebook(*sources, **options), indent=1).encode(), "n.ipynb")


@pytest.mark.parametrize(
    "layout",
    [
        lambda data: json.dumps(data, indent=1, ensure_ascii=False) + "\n",
        lambda data: "\ufeff" + json.dumps(data, indent="\t").replace("\n", "\r\n"),
        lambda data: json.dumps(data),
        lambda data: json.dumps(data, separators=(",", ":")),
    ],
)
def test_only_the_edited_source_changes(layout):
    document = load(layout(notebook("import a", "y = 'é'\nx = 1")).encode(), "n.ipynb")
    assert document.text == "import a\npass\ny = 'é'\nx = 1\n"
    edited = document.edited([Edit(2, 2, "import b\n"), Edit(4, 5, "x = 2\nz = 3\n")])
    expected = layout(notebook("import a\nimport b", "y = 'é'\nx = 2\nz = 3")).encode()
    assert json.loads(edited.decode("utf-8-sig")) == json.loads(expected.decode("utf-8-sig"))
    assert edited.replace(b'", "', b'","') == expected.replace(b'", "', b'","')


def test_magics_are_masked_but_operators_and_strings_are_not():
    cell = "%matplotlib inline\n!pip install a \\\n  b\nfiles = !ls\nnp.sum?\nx = (5\n% 2)\ns = '''\n%no\n'''"
    document = opened(cell, "for i in x:\n    %time f(i)", "%%bash\nls -l", "pip install jax")
    ast.parse(document.text)
    assert document.text.splitlines()[:5] == ["pass", "pass", "", "files = get_ipython()", "pass"]
    assert "x = (5\n% 2)\ns = '''\n%no\n'''" in document.text
    assert "    get_ipython()" in document.text
    assert "ls -l" not in document.text
    assert document.notebook.unparsed == ()


def test_a_cell_magic_stays_on_top():
    document = opened("%%time\nx = 1")
    assert document.place(1) == Place(2, cell=2)
    cells = json.loads(document.edited([Edit(1, 1, "import jax\n")]))["cells"]
    assert cells[1]["source"] == ["%%time\n", "import jax\n", "x = 1"]


@pytest.mark.parametrize("edit", [Edit(1, 3, ""), Edit(2, 5, "")])
def test_an_edit_may_cross_neither_a_magic_nor_a_cell(edit):
    with pytest.raises(SourceError, match="would cross"):
        opened("%time f()\nx = 1", "y = 2").edited([edit])


def test_a_broken_cell_costs_only_itself():
    document = opened("a = 1", "b = 2\ndef (", "c = 3")
    assert document.text == "a = 1\npass\nc = 3\n"
    assert [place for place, _ in document.notebook.unparsed] == [Place(2, cell=3)]


def test_lines_map_into_the_json():
    document = opened("a = 1", "b = 2\nc = 3")
    assert document.content.decode().splitlines()[document.file_line(4) - 1].strip() == '"c = 3"'


def test_another_language_is_not_read():
    assert opened("x = 1", language="julia").text == ""


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n"cells": [', "n.ipynb:2: is not valid JSON"),
        (b"[]", "has no list of cells"),
        (b'{"cells": [3]}', "cell 1 has no cell_type"),
        (b'{"cells": [{"cell_type": "code", "source": [1]}]}', "source of cell 1 is not text"),
        (b"[" * 100_000, "too deeply nested"),
    ],
    ids=range(5),
)
def test_a_malformed_notebook_is_explained(content, cause):
    with pytest.raises(SourceError, match=cause):
        load(content, "n.ipynb")
