"""How each array library spells the parts of a search."""

from __future__ import annotations

from dataclasses import dataclass

from jaxrewrite.api import Site, uses_torch


@dataclass(frozen=True)
class Library:
    name: str
    any: str
    first: str
    """The position of the first hit, or 0."""
    negation: str
    traces: bool
    """Whether Python may not branch on the result."""


JAX = Library("jnp", "jnp.any(hits)", "jnp.argmax(hits)", "jnp.logical_not(test)", traces=True)
TORCH = Library("torch", "torch.any(hits)", "int(torch.argmax(hits.int()))", "torch.logical_not(test)", traces=False)


def library_of(site: Site) -> Library | None:
    if site.in_jax:
        return JAX
    return TORCH if uses_torch(site.scope) else None
