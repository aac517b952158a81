"""Loops that carry state and end on a traced test: `while`, and `break` on convergence."""

from jaxrewrite_transforms.whiles import early_exit, while_loop

RULES = (early_exit.RULE, *while_loop.RULES)
