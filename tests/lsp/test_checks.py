import os
import sys

import pytest
from lsprotocol import types

from lsp.editor import Editor, span, titled, until
from lsp.samples import BRANCH, HALVED, SECOND

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.skipif(os.name == "nt", reason="needs sh")]


def gated(folder):
    """Give it a virtual environment whose Python writes down its process, then waits for the file `go`."""
    python = folder / ".venv/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(
        f'#!/bin/sh\ncd "{folder}"\necho $$ > starting && mv starting pid\n'
        f'until [ -e go ]; do sleep 0.1; done\nexec "{sys.executable}" "$@"\n'
    )
    python.chmod(0o755)


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def start_check(editor, path, text, line=6):
    uri = editor.open(path, text)
    await editor.choose(titled(await editor.actions(uri, line, only=["quickfix"]), "Rewrite and check"))
    return uri


async def test_what_agreed_in_the_workspaces_interpreter_is_applied(editor, tmp_path):
    gated(tmp_path)
    (tmp_path / "go").touch()
    uri = await start_check(editor, tmp_path / "a.py", BRANCH + SECOND)
    assert "rewrote leak: agreed on" in await editor.message("leak")
    assert "jnp.where" in editor.texts[uri] and editor.texts[uri].endswith(SECOND)
    assert (tmp_path / "pid").exists() and not (tmp_path / "a.py").exists()
    [[begin, *reports, end]] = editor.client.progress_reports.values()
    assert begin.cancellable and "leak" in reports[0].message and end.kind == "end"


async def test_the_whole_file_is_checked_on_the_calls_of_the_run_command(editor, tmp_path):
    (tmp_path / "a.py").write_text(BRANCH + SECOND)
    (tmp_path / "use.py").write_text("import jax, a\nwith jax.disable_jit():\n    a.leak(jax.numpy.ones(()))\n")
    editor.configure({"run": f'"{sys.executable}" use.py'})
    uri = editor.open(tmp_path / "a.py", BRANCH + SECOND)
    await editor.choose(*await editor.actions(uri, 0, only=["source.checkAll"]))
    message = await editor.message("leak")
    assert "1 recorded call and" in message and "cap: agreed" in message
    assert not await editor.diagnostics(uri)


async def test_what_differed_is_not_applied_and_its_input_is_shown(tmp_path, wrong_plugin):
    async with Editor.started(env=wrong_plugin) as editor:
        uri = await start_check(editor, tmp_path / "a.py", HALVED, line=4)
        message = await editor.message("halved")
    assert "not rewritten" in message and "differed" in message and "Input: xs = " in message
    assert editor.texts[uri] == HALVED


async def test_nothing_is_applied_to_a_buffer_that_changed_meanwhile(editor, tmp_path):
    gated(tmp_path)
    uri = await start_check(editor, tmp_path / "a.py", BRANCH)
    await until((tmp_path / "pid").exists)
    editor.type(uri, span(0), "# more\n")
    assert await editor.diagnostics(uri)
    await editor.choose(titled(await editor.actions(uri, 7), "Rewrite and check leak"))
    await editor.message("already running")
    (tmp_path / "go").touch()
    await editor.message("the text changed meanwhile")
    assert editor.texts[uri] == "# more\n" + BRANCH


@pytest.mark.parametrize("how", ["progress", "command", "close"])
async def test_cancelling_ends_the_users_code(editor, tmp_path, how):
    gated(tmp_path)
    if how == "command":
        editor.configure({"run": "exec .venv/bin/python"})
    uri = await start_check(editor, tmp_path / "a.py", BRANCH)
    await until((tmp_path / "pid").exists)
    [token] = editor.client.progress_reports
    if how == "progress":
        editor.client.window_work_done_progress_cancel(types.WorkDoneProgressCancelParams(token))
    elif how == "command":
        await editor.client.workspace_execute_command_async(types.ExecuteCommandParams("jaxrewrite.cancelChecks"))
    else:
        editor.close(uri)
    await editor.message("cancelled")
    assert not is_running(int((tmp_path / "pid").read_text()))
    assert editor.client.progress_reports[token][-1].kind == "end"
    assert editor.texts[uri] == BRANCH


async def test_an_edit_that_the_editor_turns_down_is_not_called_done(editor):
    editor.accepts_edits = False
    await start_check(editor, "untitled:Untitled-1", BRANCH)
    assert "the editor did not apply it" in await editor.message("jaxrewrite")


async def test_a_missing_interpreter_is_named(editor, tmp_path):
    editor.configure({"python": "nowhere/python", "interpreter": sys.executable})
    uri = await start_check(editor, tmp_path / "a.py", BRANCH)
    assert "nowhere/python" in await editor.message("not rewritten")
    assert editor.texts[uri] == BRANCH


async def test_an_untrusted_workspace_is_rewritten_but_never_run(tmp_path):
    async with Editor.started(options={"trusted": False}) as editor:
        editor.configure({"trusted": True})
        uri = editor.open(tmp_path / "a.py", BRANCH)
        actions = await editor.actions(uri, 6)
        assert titled(actions, "with where") and not any(action.command for action in actions)
        argument = {"uri": uri, "functions": [], "quiet": True}
        command = types.ExecuteCommandParams("jaxrewrite.rewriteAndCheck", [argument])
        await editor.client.workspace_execute_command_async(command)
        await editor.message("needs a trusted workspace")
        assert not editor.client.progress_reports
