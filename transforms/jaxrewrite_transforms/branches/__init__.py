"""Python control flow on traced values."""

from jaxrewrite_transforms.branches import expressions, extrema, if_statement

RULES = (*if_statement.RULES, expressions.RULE, extrema.RULE, extrema.WALK)
