"""The other ways in which code needs a concrete value, or a mutable array, and tracing gives it neither."""

from jaxrewrite_transforms.concrete import host_calls, item_assignment, left_over, sizes, static_arguments, tables

RULES = (*host_calls.RULES, item_assignment.RULE, left_over.RULE, sizes.RULE, static_arguments.RULE, tables.RULE)
