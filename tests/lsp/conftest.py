import shutil

import pytest
import pytest_lsp
from pytest_lsp import LanguageClient

from tests.support.editor import SERVER, Editor, initialize


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("工作 区")


@pytest_lsp.fixture(config=SERVER, scope="session")
async def client(started: LanguageClient, workspace, private_cache):
    await initialize(started, workspace)
    yield
    await started.shutdown_session()


@pytest.fixture
async def editor(client, workspace):
    editor = Editor(client, workspace)
    client.messages.clear()
    yield editor
    editor.close_all()
    editor.configure()
    shutil.rmtree(workspace)
    workspace.mkdir()
    assert [each.message for each in client.messages] == []
