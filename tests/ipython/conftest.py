import pytest
from kernels import started
from projects import run

__all__ = ["run"]


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("notebook")


@pytest.fixture(scope="session")
def shared_kernel(folder):
    with started(folder) as kernel:
        yield kernel


@pytest.fixture
def kernel(shared_kernel):
    return shared_kernel.afresh()


@pytest.fixture
def unchecked_kernel(shared_kernel):
    """Every rewrite agrees, so that a test is quick, and no check can hide a fault in what is offered."""
    return shared_kernel.afresh(skipping=("check", "measure", "trace", "record"))
