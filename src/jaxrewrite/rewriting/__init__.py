"""The one driver: it finds sites, composes the rules and builds candidates. It knows no rule by name, never imports
jax, and never runs the user's code."""

from jaxrewrite.emit.patch import apply, line_edits
from jaxrewrite.rewriting.descriptions import rules
from jaxrewrite.rewriting.engine import Asked, Engine, propose

__all__ = ["Asked", "Engine", "apply", "line_edits", "propose", "rules"]
