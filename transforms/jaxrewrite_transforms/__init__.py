"""The rules that come with jaxrewrite."""

from jaxrewrite_transforms import branches, eager, loops, masks, port, searches, whiles

RULES = (*loops.RULES, *searches.RULES, *whiles.RULES, *branches.RULES, *masks.RULES, *eager.RULES, *port.RULES)
