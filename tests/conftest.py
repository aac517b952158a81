import os

import pytest

# Compiling is most of what the tests spend, and unoptimised code computes the same.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")


@pytest.fixture
def strict_engine(monkeypatch):
    """An internal error is raised, and not turned into a refusal."""
    monkeypatch.setenv("JAXREWRITE_DEBUG", "1")
