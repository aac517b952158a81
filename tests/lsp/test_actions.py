import ast

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcException

from jaxrewrite.rewriting import apply, propose
from lsp.editor import Editor, rows, span, titled
from lsp.samples import BRANCH, LOOP, SECOND, UNSAFE

pytestmark = pytest.mark.asyncio(loop_scope="module")
HELPER = "def fee(price):\n    if price > 3:\n        return price / 2\n    return price\n"
ROOT = "import jax\nfrom fees import fee\n\n\n@jax.jit\ndef bill(xs):\n    return fee(xs[xs > 0].sum())\n"


def rewritten(text):
    return apply(text, [next(change.candidates()) for change in propose(text).changes])


def preferred(actions):
    [action] = [action for action in actions if action.is_preferred]
    return action


async def test_the_quick_fix_is_lazy_minimal_and_says_that_it_is_unchecked(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", BRANCH + SECOND)
    await editor.diagnostics(uri)
    fix = preferred(await editor.actions(uri, 7, automatic=True))
    assert (fix.kind, fix.edit, rows(fix.diagnostics)) == ("quickfix", None, [6])
    assert "unchecked" in fix.title
    [change] = (await editor.choose(fix)).document_changes
    assert change.text_document.version == 1
    assert [(one.range.start.line, one.range.end.line) for one in change.edits] == [(1, 1), (6, 9)]
    assert change.edits[0].new_text == "import jax.numpy as jnp\n"
    assert editor.texts[uri] == rewritten(BRANCH) + SECOND


async def test_the_other_forms_are_refactorings(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", LOOP.replace("jnp.zeros(())", "pulses[0] / 2"))
    assert "scan" in preferred(await editor.actions(uri, 5)).title
    others = await editor.actions(uri, 5, only=["refactor"])
    assert {action.kind for action in others} == {"refactor.rewrite"}
    await editor.choose(titled(others, "fori_loop"))
    assert "lax.fori_loop(" in editor.texts[uri]
    assert not await editor.diagnostics(uri)


async def test_a_simple_client_gets_its_edits_at_once(tmp_path):
    async with Editor.started(capabilities=types.ClientCapabilities()) as editor:
        uri = editor.open(tmp_path / "a.py", BRANCH)
        actions = await editor.actions(uri, 6)
        assert all(action.command or action.edit.changes for action in actions)
        assert "```" not in await editor.hover(uri, 6)
        await editor.choose(preferred(actions))
        assert editor.texts[uri] == rewritten(BRANCH)
        editor.type(uri, span(editor.texts[uri].count("\n")), SECOND)
        await editor.diagnostics(uri, bool)
        pushed = types.DidChangeConfigurationParams({"jaxrewrite": {"ignore": ["branch-"]}})
        editor.client.workspace_did_change_configuration(pushed)
        await editor.diagnostics(uri, lambda found: not found)


async def test_an_action_for_an_older_text_is_refused(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", BRANCH)
    fix = preferred(await editor.actions(uri, 6))
    editor.type(uri, span(0), "\n")
    with pytest.raises(JsonRpcException) as refused:
        await editor.choose(fix)
    assert refused.value.code == types.LSPErrorCodes.ContentModified


@pytest.mark.parametrize(
    "header",
    [
        "if y < 0:",
        "if y < 0:  # why",
        "if y < 0:  # jaxrewrite: ignore[loop-]",
        "if y < \\\n        0:",
        'if y < len("""\n"""):',
    ],
)
async def test_ignore_this_line(editor, tmp_path, header):
    text = BRANCH.replace("if y < 0:", header) + SECOND
    uri = editor.open(tmp_path / "a.py", text)
    assert len(await editor.diagnostics(uri)) == 2
    await editor.choose(titled(await editor.actions(uri, 6), "Ignore this line"))
    [left] = await editor.diagnostics(uri)
    assert editor.text_in(uri, left.range) == "if x > 1:"
    assert ast.dump(ast.parse(editor.texts[uri])) == ast.dump(ast.parse(text))


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
async def test_fix_all_adds_each_import_once(editor, tmp_path, ending):
    text = (BRANCH + SECOND).replace("\n", ending)
    uri = editor.open(tmp_path / "a.py", text)
    [action] = await editor.actions(uri, 0, only=["source.fixAll"])
    await editor.choose(action)
    assert editor.texts[uri] == rewritten(text)
    assert editor.texts[uri].count("import jax.numpy") == 1
    assert not await editor.diagnostics(uri)


async def test_fix_all_on_save_has_to_be_asked_for_by_name(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", BRANCH)
    assert not await editor.actions(uri, 0, only=["source.fixAll"], automatic=True)
    assert await editor.actions(uri, 0, only=["source.fixAll.jaxrewrite"], automatic=True)


async def test_an_edit_at_an_unterminated_last_line(editor, tmp_path):
    text = "import jax\n@jax.jit\ndef f(x):\n    return x if x > 0 else -x"
    uri = editor.open(tmp_path / "a.py", text)
    await editor.choose(preferred(await editor.actions(uri, 3)))
    assert editor.texts[uri] == rewritten(text) != text


async def test_an_unsafe_rewrite_is_shown_but_needs_the_setting(editor, tmp_path):
    editor.configure({"quiet": False})
    uri = editor.open(tmp_path / "a.py", UNSAFE)
    offer = titled(await editor.actions(uri, 4), "with while_loop (unchecked; gives up")
    assert offer.disabled and offer.edit is offer.data is None
    assert "`unsafe` setting" in await editor.hover(uri, 4)
    await editor.choose(*await editor.actions(uri, 0, only=["source.fixAll"]))
    assert editor.texts[uri] == UNSAFE
    editor.configure({"quiet": False, "unsafe": True})
    fix = preferred(await editor.actions(uri, 4))
    assert "gives up" in fix.title
    await editor.choose(fix)
    assert "while_loop" in editor.texts[uri]


async def test_a_test_file_is_rewritten_only_on_request(editor, tmp_path):
    uri = editor.open(tmp_path / "test_a.py", BRANCH)
    assert not await editor.diagnostics(uri)
    assert not await editor.actions(uri, 6, automatic=True)
    actions = await editor.actions(uri, 6)
    assert {action.kind for action in actions} == {"refactor.rewrite"}
    await editor.choose(titled(actions, "with where"))
    assert editor.texts[uri] == rewritten(BRANCH)


async def test_a_helper_links_to_its_jit_and_one_action_fixes_both_files(editor, tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "fees.py").write_text(HELPER)
    (tmp_path / "bills.py").write_text(ROOT)
    uri, other = editor.open(tmp_path / "fees.py", HELPER), (tmp_path / "bills.py").as_uri()
    [diagnostic] = await editor.diagnostics(uri, bool)
    [link] = diagnostic.related_information
    assert (link.location.uri, link.location.range.start.line) == (other, 4)
    editor.track(other, ROOT)
    editor.versions[other] = None
    await editor.choose(titled(await editor.actions(uri, 1), "every file"))
    assert ("jnp.where" in editor.texts[uri], "xs[xs > 0]" in editor.texts[other]) == (True, False)


def helper_and_root(tmp_path):
    """A project, and a link to it."""
    (real := tmp_path / "real").mkdir()
    for name, text in {"fees.py": HELPER, "bills.py": ROOT, "pyproject.toml": ""}.items():
        (real / name).write_text(text)
    (tmp_path / "link").symlink_to(real)


@pytest.mark.parametrize("folder", ["real", "link"])
async def test_another_file_is_edited_only_as_the_editor_holds_it(editor, tmp_path, folder):
    helper_and_root(tmp_path)
    uri = editor.open(tmp_path / folder / "fees.py", HELPER)
    other = editor.open(tmp_path / folder / "bills.py", "# unsaved\n" + ROOT)
    with pytest.raises(JsonRpcException):
        await editor.choose(titled(await editor.actions(uri, 1), "every file"))
    await editor.message("also edits bills.py, which has unsaved changes")
    editor.type(other, span(0, 0, 1, 0), "")
    await editor.choose(titled(await editor.actions(uri, 1), "every file"))
    assert "xs[xs > 0]" not in editor.texts[other]


async def test_a_closed_file_is_named_through_the_editors_own_link(editor, tmp_path):
    helper_and_root(tmp_path)
    uri = editor.open(tmp_path / "link" / "fees.py", HELPER)
    action = await editor.client.code_action_resolve_async(titled(await editor.actions(uri, 1), "every file"))
    edited = {change.text_document.uri for change in action.edit.document_changes}
    assert edited == {uri, (tmp_path / "link" / "bills.py").as_uri()}


async def test_an_editor_that_cannot_resolve_is_told_why_too(tmp_path):
    helper_and_root(tmp_path)
    async with Editor.started(tmp_path / "link", capabilities=types.ClientCapabilities()) as editor:
        uri = editor.open(tmp_path / "link" / "fees.py", HELPER)
        editor.open(tmp_path / "link" / "bills.py", "# unsaved\n" + ROOT)
        action = titled(await editor.actions(uri, 1), "every file")
        assert action.edit is None
        await editor.choose(action)
        await editor.message("also edits bills.py, which has unsaved changes")
