import pytest
from programs import folder

from jaxrewrite.verify import Checker, CheckSettings

__all__ = ["folder"]


@pytest.fixture(scope="module")
def checker(tmp_path_factory):

    with Checker(CheckSettings(root=tmp_path_factory.mktemp("root"), device="cpu")) as one:
        yield one
