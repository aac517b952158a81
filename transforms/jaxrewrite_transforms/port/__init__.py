"""NumPy code, made functional and handed to the other rules."""

from jaxrewrite_transforms.port.rule import RULE

RULES = (RULE,)
