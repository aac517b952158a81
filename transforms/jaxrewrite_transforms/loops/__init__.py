"""`for` loops and comprehensions that run to their end."""

from jaxrewrite_transforms.loops import comprehensions, einsum, for_loop, samples

RULES = (*for_loop.RULES, einsum.RULE, comprehensions.RULE, samples.RULE)
