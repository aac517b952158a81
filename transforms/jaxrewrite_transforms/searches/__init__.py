"""Loops that can end early: searches, `break` on convergence, and `while`."""

from jaxrewrite_transforms.searches import builtin_searches, early_exit, first_hit, while_loop

RULES = (first_hit.RULE, early_exit.RULE, builtin_searches.RULE, *while_loop.RULES)
