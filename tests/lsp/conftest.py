import pytest
import pytest_asyncio

from lsp.editor import Editor
from lsp.samples import WRONG_PLUGIN


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_editor():
    async with Editor.started() as editor:
        yield editor


@pytest_asyncio.fixture(loop_scope="module")
async def editor(shared_editor):
    """One server for the tests of a module, since starting it takes longer than most of them."""
    yield shared_editor
    assert not [message for message in shared_editor.messages if "internal error" in message]
    for uri in shared_editor.texts:
        shared_editor.close(uri)
    shared_editor.texts.clear()
    shared_editor.accepts_edits = True
    shared_editor.client.messages.clear()
    shared_editor.client.progress_reports.clear()
    shared_editor.configure({})


@pytest.fixture
def wrong_plugin(tmp_path_factory):
    """The environment of a server that has it installed."""
    folder = tmp_path_factory.mktemp("plugin")
    (folder / "wrong_plugin.py").write_text(WRONG_PLUGIN)
    info = folder / "wrong_plugin-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: wrong-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[jaxrewrite.rules]\nwrong = wrong_plugin:RULES\n")
    return {"PYTHONPATH": str(folder)}
