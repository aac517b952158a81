"""Code that pays for dispatch, copies or compilation each time that it runs outside `jit`."""

from jaxrewrite_transforms.eager import add_jit, copies, remarks

RULES = (*copies.RULES, *remarks.RULES, add_jit.RULE)
