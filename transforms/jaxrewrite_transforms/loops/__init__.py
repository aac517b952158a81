"""`for` loops and comprehensions that run to their end."""

from jaxrewrite_transforms.loops import comprehensions, einsum, for_loop, samples, solves

RULES = (*for_loop.RULES, einsum.RULE, solves.RULE, comprehensions.RULE, samples.RULE)
