"""A comprehension as the nest of loops that it is."""

from __future__ import annotations

import ast
from collections.abc import Callable

from jaxrewrite.api import Block, Site, names, syntax

Listing = ast.ListComp | ast.GeneratorExp


def nest(site: Site, source: Listing, innermost: Callable[[ast.expr], Block]) -> Block:
    """The loops of a comprehension. Its variables are private, so those that the function uses too are renamed."""
    own = names.binds([generator.target for generator in source.generators])
    shared = site.live | names.reads(site.statement)
    renames = {name: site.fresh(f"{name}_") for name in own if name in shared}
    block = innermost(syntax.substitute(source.elt, renames))
    for position, generator in reversed(list(enumerate(source.generators))):
        for test in reversed(generator.ifs):
            block = [ast.If(syntax.substitute(test, renames), block, [])]
        iterable = syntax.substitute(generator.iter, renames) if position else generator.iter
        block = [ast.For(syntax.substitute(generator.target, renames), iterable, block, [])]
    return block
