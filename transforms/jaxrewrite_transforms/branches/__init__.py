"""Python control flow and host calls on traced values."""

from jaxrewrite_transforms.branches import expressions, extrema, host_calls, if_statement

RULES = (*if_statement.RULES, expressions.RULE, extrema.RULE, host_calls.RULE)
