"""The rules that come with jaxrewrite."""

from jaxrewrite_transforms import branches, concrete, eager, loops, masks, port, searches, whiles

RULES = (
    *loops.RULES,
    *searches.RULES,
    *whiles.RULES,
    *branches.RULES,
    *concrete.RULES,
    *masks.RULES,
    *eager.RULES,
    *port.RULES,
)
