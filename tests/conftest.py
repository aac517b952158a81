import gc
import itertools
import os
import sys
from pathlib import Path

import pytest

# Compiling is most of what the tests spend, and unoptimised code computes the same.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

MAPPINGS = Path("/proc/self/maps")
finished_tests = itertools.count(1)


def pytest_runtest_logfinish():
    """Each program that JAX keeps compiled holds a few memory mappings, and Linux allows a process 65,530."""
    is_due = next(finished_tests) % 10 == 0 and "jax" in sys.modules and MAPPINGS.exists()
    if is_due and MAPPINGS.read_bytes().count(b"\n") > 45_000:
        sys.modules["jax"].clear_caches()
        gc.collect()


@pytest.fixture
def strict_engine(monkeypatch):
    """An internal error is raised, and not turned into a refusal."""
    monkeypatch.setenv("JAXREWRITE_DEBUG", "1")
