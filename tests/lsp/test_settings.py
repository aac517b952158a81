import pytest
from lsprotocol import types

from lsp.editor import Editor, titled
from lsp.samples import BRANCH

pytestmark = pytest.mark.asyncio(loop_scope="module")


def write_settings(editor, folder, text):
    (folder / "pyproject.toml").write_text(text)
    event = types.FileEvent((folder / "pyproject.toml").as_uri(), types.FileChangeType.Changed)
    editor.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))


async def test_the_projects_settings_apply_as_they_change(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", BRANCH)
    assert await editor.diagnostics(uri)
    assert "**/pyproject.toml" in str(editor.registered)
    write_settings(editor, tmp_path, "[tool.jaxrewrite]\nignore = ['branch-']\n")
    await editor.diagnostics(uri, lambda found: not found)
    editor.configure({"ignore": []})
    await editor.diagnostics(uri, bool)
    write_settings(editor, tmp_path, "[tool.jaxrewrite]\nexclude = ['a.py']\n")
    await editor.diagnostics(uri, lambda found: not found)
    assert not await editor.actions(uri, 6)


async def test_new_code_has_the_formatters_line_length(editor, tmp_path):
    write_settings(editor, tmp_path, "[tool.black]\nline-length = 50\n")
    uri = editor.open(tmp_path / "a.py", BRANCH.replace("y", "activation"))
    await editor.choose(titled(await editor.actions(uri, 6), "with where"))
    assert "jnp.where(\n" in editor.texts[uri]


async def test_wrong_project_settings_are_reported_once_and_can_be_mended(editor, tmp_path):
    write_settings(editor, tmp_path, "[tool.jaxrewrite]\nignor = []\n")
    uri = editor.open(tmp_path / "a.py", BRANCH)
    assert not await editor.diagnostics(uri)
    assert not await editor.actions(uri, 6)
    [message] = editor.messages
    assert "pyproject.toml:2" in message and "did you mean ignore?" in message
    write_settings(editor, tmp_path, "")
    await editor.diagnostics(uri, bool)


async def test_a_wrong_editor_setting_is_reported_and_left_out(editor, tmp_path):
    editor.configure({"ignore": "branch-", "quite": False, "path": "for the client"})
    assert await editor.diagnostics(editor.open(tmp_path / "a.py", BRANCH))
    wrong, unknown = editor.messages
    assert "jaxrewrite.ignore must be a list" in wrong and "no setting jaxrewrite.quite" in unknown


async def test_each_workspace_folder_has_its_own_settings(tmp_path):
    folders = [tmp_path / name for name in ("plain", "project", "editor", "editor/inner")]
    for folder in folders:
        folder.mkdir()
    async with Editor.started(*folders[:3]) as editor:
        write_settings(editor, folders[1], "[tool.jaxrewrite]\nselect = ['loop-']\n")
        editor.configure({"select": ["mask-"]}, folders[2])
        editor.configure({}, folders[3])
        uris = [editor.open(folder / "a.py", BRANCH) for folder in folders]
        assert [len(await editor.diagnostics(uri)) for uri in uris] == [1, 0, 0, 0]
        event = types.WorkspaceFoldersChangeEvent([types.WorkspaceFolder(folders[3].as_uri(), "inner")], [])
        editor.client.workspace_did_change_workspace_folders(types.DidChangeWorkspaceFoldersParams(event))
        await editor.diagnostics(uris[3], bool)
