"""What the names that a file imports stand for."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from jaxrewrite.language.syntax import blocks_of

_JAX_PACKAGES = ("jax", "flax", "equinox", "chex", "numpyro")
_JAX_WORDS = ("jnp.", ".at[", *_JAX_PACKAGES)
_JAX_SIGN = re.compile(rf"\bjnp\.|\.at\[|\b(import|from)\s+({'|'.join(_JAX_PACKAGES)})")


def has_jax_sign(text: str) -> bool:
    # Looking for a plain word is far faster than trying a pattern at each position.
    return any(word in text for word in _JAX_WORDS) and bool(_JAX_SIGN.search(text))


def import_statements(block: Sequence[ast.stmt]) -> Iterator[ast.Import | ast.ImportFrom]:
    """The imports of one scope, also those under `if` or `try`."""
    for statement in block:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            yield statement
        elif isinstance(statement, ast.If | ast.Try | ast.With):
            for inner in blocks_of(statement):
                yield from import_statements(inner)


def imported_names(block: Sequence[ast.stmt]) -> dict[str, str]:
    """Each name with the dotted path that it stands for. A name imported in two ways stands for `?.name`."""
    found: dict[str, str] = {}
    for statement in import_statements(block):
        for alias in statement.names:
            if isinstance(statement, ast.ImportFrom):
                package = "." * statement.level + (f"{statement.module}." if statement.module else "")
                name, path = alias.asname or alias.name, package + alias.name
            else:
                name = alias.asname or alias.name.partition(".")[0]
                path = alias.name if alias.asname else name
            found[name] = path if found.get(name, path) == path else f"?.{name}"
    return found
