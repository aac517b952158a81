"""Code that pays for dispatch, copies or compilation each time that it runs outside `jit`."""

from jaxrewrite_transforms.eager import add_jit, copies, remarks, update_runs

RULES = (*copies.RULES, update_runs.RULE, *remarks.RULES, add_jit.RULE)
