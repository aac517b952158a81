import os

import pytest
from hypothesis import HealthCheck, settings

# Compiling is most of what the tests spend, and unoptimised code computes the same.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

# Hypothesis times each example by default, so a pause of a busy machine would fail a test of values.
settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("untimed")


@pytest.fixture
def strict_engine(monkeypatch):
    """An internal error is raised, and not turned into a refusal."""
    monkeypatch.setenv("JAXREWRITE_DEBUG", "1")
