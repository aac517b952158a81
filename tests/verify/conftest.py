import textwrap

import pytest

from jaxrewrite.model import Candidate
from jaxrewrite.verify import Checker, CheckSettings

HEADER = "import jax\nimport jax.numpy as jnp\nimport numpy as np\n"


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


@pytest.fixture(scope="session")
def checker(project):
    with Checker(CheckSettings(root=project, device="cpu")) as shared:
        yield shared


@pytest.fixture
def module():
    return lambda body: HEADER + textwrap.dedent(body)


@pytest.fixture
def check(checker, project, module):
    """Compare two module bodies. Keywords are the fields of the candidate; without any it is a hand-made rewrite."""

    def run(old, new, recording=None, path="code_under_test.py", **declared):
        candidate = Candidate(form="test", edits=(), **declared) if declared else None
        return checker.check(project / path, module(old), module(new), candidate, recording)

    return run
