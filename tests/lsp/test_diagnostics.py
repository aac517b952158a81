import sys

import pytest
from lsprotocol import types
from markdown_it import MarkdownIt

from lsp.editor import Editor, modern, rows, span, titled, until
from lsp.samples import BRANCH, HALVED, LOOP, REFUSED, SECOND

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_the_unsaved_buffer_is_underlined_with_its_rule(editor, tmp_path):
    (tmp_path / "a.py").write_text("pass\n")
    uri = editor.open(tmp_path / "a.py", LOOP)
    [found] = await editor.diagnostics(uri)
    assert editor.text_in(uri, found.range) == "for i in range(pulses.shape[0]):"
    assert found.code.startswith("loop-")
    assert (found.source, found.severity) == ("jaxrewrite", types.DiagnosticSeverity.Warning)


async def test_underlines_follow_edits_and_go_with_the_file(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", BRANCH)
    assert rows(await editor.diagnostics(uri)) == [6]
    editor.type(uri, span(9), SECOND)
    editor.type(uri, span(1), "\n\n")
    assert rows(await editor.diagnostics(uri)) == [8, 15]
    editor.type(uri, span(8, 0, 10, 0), "")
    assert rows(await editor.diagnostics(uri)) == [13]
    editor.close(uri)
    await editor.diagnostics(uri, lambda found: not found)


async def test_a_burst_of_keystrokes_is_analysed_once(editor, tmp_path):
    editor.configure({"debounce": 1500})
    uri = editor.open(tmp_path / "a.py", BRANCH)
    await editor.diagnostics(uri)
    for _ in range(20):
        editor.type(uri, span(1), "\n")
    assert rows(await editor.diagnostics(uri)) == [26]
    assert {params.version for params in editor.published if params.uri == uri} == {1, 21}


async def test_an_edit_to_a_caller_reaches_its_callee(editor, tmp_path):
    callee = "def leak(y):\n    if y < 0:\n        y = y / 10\n    return y\n"
    uri = editor.open(tmp_path / "a.py", f"import jax\n{callee}def run(x):\n    return x\n")
    assert not await editor.diagnostics(uri)
    editor.type(uri, span(6, 11, 6, 12), "jax.jit(leak)(x)")
    assert rows(await editor.diagnostics(uri, bool)) == [2]


async def test_saving_an_imported_module_reaches_its_users(editor, tmp_path):
    helper = tmp_path / "helper.py"
    helper.write_text("def scale(y):\n    print(y)\n    open('log', 'w')\n    return y / 10\n")
    text = BRANCH.replace("jax\n", "jax\nfrom helper import scale\n", 1).replace("y / 10", "scale(y)")
    uri = editor.open(tmp_path / "a.py", text)
    assert [one.code for one in await editor.diagnostics(uri)] == ["concrete-no-fix"]
    helper.write_text("def scale(y):\n    return y / 10\n")
    saved = types.TextDocumentIdentifier(helper.as_uri())
    editor.client.text_document_did_save(types.DidSaveTextDocumentParams(saved))
    assert rows(await editor.diagnostics(uri, lambda found: found[0].code.startswith("branch-"))) == [7]


async def test_half_typed_code_keeps_its_underlines_but_is_not_rewritten(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", BRANCH + SECOND)
    await editor.diagnostics(uri)
    editor.type(uri, span(5), "    z = foo(\n")
    assert rows(await editor.diagnostics(uri)) == [7, 14]
    assert not [action for action in await editor.actions(uri, 14) if "Rewrite" in action.title]
    assert "once the whole file parses" in await editor.hover(uri, 14)
    editor.type(uri, span(5, 12), ")")
    assert any(action.is_preferred for action in await editor.actions(uri, 14))


async def test_a_file_that_is_opened_half_typed_shows_what_parses(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", BRANCH + "\n\ndef later(:\n")
    assert rows(await editor.diagnostics(uri)) == [6]


@pytest.mark.parametrize("text", ["", "\n", "\0jax", "jax = " + "(" * 500, "jax = '\ud800'", "\ufeff"])
async def test_odd_text_gets_empty_answers(editor, tmp_path, text):
    uri = editor.open(tmp_path / "a.py", text)
    assert not await editor.diagnostics(uri)
    for line in (0, 99):
        assert not await editor.actions(uri, line)
        assert await editor.hover(uri, line) is None


async def test_a_file_that_was_never_opened_is_not_read(editor, tmp_path):
    (tmp_path / "a.py").write_text(BRANCH)
    assert not await editor.actions((tmp_path / "a.py").as_uri(), 6)


@pytest.mark.parametrize("name", ["untitled:Untitled-1", "with space%20#é.py"])
async def test_any_name_will_do(editor, tmp_path, name):
    uri = editor.open(name if ":" in name else tmp_path / name, BRANCH)
    assert rows(await editor.diagnostics(uri)) == [6]
    await editor.choose(titled(await editor.actions(uri, 6), "with where"))
    assert not await editor.diagnostics(uri)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_positions_are_in_the_agreed_encoding(tmp_path, encoding):
    header = "if y < 0:  # é 😀 x"
    text = "\ufeff" + BRANCH.replace("if y < 0:", header).replace("\n\n", "  # \u2028\n\f\n", 1)
    async with Editor.started(capabilities=modern(encoding)) as editor:
        assert editor.encoding == encoding
        uri = editor.open(tmp_path / "a.py", text.replace("\n", "\r\n"))
        [found] = await editor.diagnostics(uri)
        assert found.range.end.character == {"utf-8": 26, "utf-16": 23}[encoding]
        editor.type(uri, span(6, found.range.end.character - 2), "😀!")
        await editor.choose(titled(await editor.actions(uri, 6), "with where"))
        assert not await editor.diagnostics(uri)
    new = editor.texts[uri]
    assert new.startswith("\ufeffimport jax  # \u2028\r\nimport jax.numpy as jnp\r\n\f\r\n")
    assert "# é 😀😀! x\r\n" in new
    assert new.count("\n") == new.count("\r\n")


async def test_hover_says_why_it_is_slow_and_what_it_becomes(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", BRANCH)
    [found] = await editor.diagnostics(uri)
    text = await editor.hover(uri, 6)
    assert all(part in text for part in (found.code, "fails under jit", "unchecked", "```python\n", "jnp.where("))
    assert await editor.hover(uri, 5) is None


async def test_hover_says_why_it_cannot_be_rewritten(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", REFUSED)
    assert not await editor.diagnostics(uri)
    text = await editor.hover(uri, 7)
    assert "cannot be rewritten" in text and "(line 10)" in text
    assert await editor.hover(uri, 9) == text
    editor.configure({"showRefusals": True})
    [hint] = await editor.diagnostics(uri, bool)
    assert (hint.range.start.line, hint.severity) == (7, types.DiagnosticSeverity.Hint)


async def test_the_users_code_is_never_markup_in_a_hover(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", BRANCH.replace("y < 0", 'y < len("`[a](b)<img>```")'))
    page = MarkdownIt().render(await editor.hover(uri, 6))
    assert "[a](b)" in page and "<a" not in page and "<img" not in page


async def test_editing_runs_nothing_and_imports_no_jax(tmp_path):
    trace, modules = tmp_path / "ran", tmp_path / "modules"
    (tmp_path / "helper.py").write_text(f"open({str(trace)!r}, 'w')\ndef f(x):\n    return x\n")
    (tmp_path / "pyproject.toml").write_text(f"[tool.jaxrewrite]\nrun = 'touch {trace}'\n")
    text = BRANCH.replace("y / 10", "f(y)") + f"from helper import f\nopen({str(trace)!r}, 'w')\n"
    report = f"print(*sys.modules, file=open({str(modules)!r}, 'w'))"
    script = f"import sys, jaxrewrite.lsp as lsp; lsp.serve(); {report}"
    async with Editor.started(tmp_path, command=[sys.executable, "-c", script]) as editor:
        uri = editor.open(tmp_path / "a.py", text)
        assert await editor.diagnostics(uri) and await editor.hover(uri, 6)
        await editor.choose(titled(await editor.actions(uri, 6), "Rewrite all"))
        assert not await editor.diagnostics(uri)
    loaded = set(modules.read_text().split())
    assert "pygls" in loaded and loaded.isdisjoint({"jax", "jaxlib", "helper"})
    assert not trace.exists()


async def test_what_a_plugin_prints_stays_off_stdout(tmp_path, wrong_plugin, capfd):
    printed = []
    async with Editor.started(env=wrong_plugin) as editor:
        uri = editor.open(tmp_path / "a.py", HALVED)
        assert [found.code for found in await editor.diagnostics(uri)] == ["eager-drop-abs"]
        await until(lambda: printed.append(capfd.readouterr().err) or "and writes" in "".join(printed), 20)
    assert "a plugin that prints" in "".join(printed)
