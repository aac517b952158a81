"""Finds sites, composes rules and ranks candidates. It never imports jax or runs the user's code."""

from jaxrewrite.emit.patch import apply, line_edits
from jaxrewrite.engine.descriptions import rules
from jaxrewrite.engine.propose import Asked, Engine, propose

__all__ = ["Asked", "Engine", "apply", "line_edits", "propose", "rules"]
