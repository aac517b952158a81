"""Loops and builtins that stop at their first hit."""

from jaxrewrite_transforms.searches import builtin_searches, first_hit

RULES = (first_hit.RULE, builtin_searches.RULE)
