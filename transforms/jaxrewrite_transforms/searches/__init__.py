from jaxrewrite.api import Rule

RULES: tuple[Rule, ...] = ()
