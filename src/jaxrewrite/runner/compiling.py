"""A check is mostly compiling small programs that run once, so XLA is asked to spend little on each."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os

QUICK_VARIABLE = "JAXREWRITE_COMPILE_QUICKLY"
_KNOWN_UNTIL = {
    "--xla_backend_optimization_level=0": (0, 12),
    "--xla_llvm_disable_expensive_passes=true": (0, 12),
    "--xla_cpu_parallel_codegen_split_count=1": (0, 12),
    "--xla_cpu_use_fusion_emitters=false": (0, 10),
}
"""The last jaxlib that was seen to have each. XLA aborts on a flag that it does not know."""


def ask_for_quick_compiling() -> None:
    """Before JAX is imported. XLA's own simplifications stay on, and the program's flags have the last word."""
    is_on_cpu = os.environ.get("JAX_PLATFORMS") == "cpu" or not importlib.util.find_spec("jax_plugins")
    if os.environ.get(QUICK_VARIABLE) and is_on_cpu:
        version = tuple(map(int, importlib.metadata.version("jaxlib").split(".")[:2]))
        flags = [flag for flag, last in _KNOWN_UNTIL.items() if version <= last]
        os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")]).strip()
