"""Settings of JAX that the project's files, the environment or the run show."""

from __future__ import annotations

import os
import re

from jaxrewrite.project.program import Module, Scope

_OTHER_KEYS = re.compile(r"""rbg["']|\bimpl\s*=(?!\s*["']threefry)|prng_impl["'(]""")
_SETS_64_BITS = re.compile(r"""^[\w.]*update\(\s*["']jax_enable_x64["'],\s*True""", re.MULTILINE)


def has_other_keys(module: Module) -> bool:
    """Whether its program may use random keys of another kind than JAX's default."""
    kinds = [os.environ.get("JAX_DEFAULT_PRNG_IMPL", "")]
    for seen in module.observations.values():
        kinds += [seen.default_keys, *(value.dtype for entry in seen.entries for value in entry.values())]
    return any("rbg" in kind for kind in kinds) or any(map(_OTHER_KEYS.search, _texts(module)))


def has_64_bits(scope: Scope) -> bool:
    """Whether the run had them, and not only by a variable of the environment, which the next run may lack."""
    return scope.run.x64 and any(map(_SETS_64_BITS.search, _texts(scope.module)))


def _texts(module: Module) -> list[str]:
    return ["".join(module.lines), *map(module.project.text, module.project.files.neighbours(module.file))]
