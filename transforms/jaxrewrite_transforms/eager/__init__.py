"""Code that pays for dispatch, copies or compilation each time that it runs outside `jit`."""

from jaxrewrite_transforms.eager import (
    add_jit,
    advice,
    copies,
    epsilons,
    function_values,
    host_tables,
    on_the_host,
    update_runs,
)

RULES = (
    *copies.RULES,
    update_runs.RULE,
    *on_the_host.RULES,
    host_tables.RULE,
    epsilons.RULE,
    *function_values.RULES,
    *advice.RULES,
    add_jit.RULE,
)
