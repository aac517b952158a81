"""Python collections that a loop walks or indexes, and that only ever hold the rows of one array."""

from __future__ import annotations

import ast

from jaxrewrite.api import Block, Predicate, Site, assign, names, syntax

Normalised = tuple[Block, ast.stmt]


def starred_rows_as_array(site: Site, loop: ast.For) -> Normalised | None:
    """`key, *draws = jax.random.split(...)` makes a list of what was an array."""
    for made in site.before:
        match made:
            case ast.Assign([ast.Tuple([*firsts, ast.Starred(ast.Name(name))])], value) if name in names.reads(loop):
                later = site.block[site.block.index(made) + 1 :]
                found = site.start.after(site.block[: site.block.index(made)]).call(value)
                if found and found.library == "jax" and found.qualified.endswith("random.split"):
                    if name not in site.place.live and _is_only_read_by_row(name, later):
                        keys = site.fresh("keys", "all_keys")
                        heads = [site.expr("keys[k]", keys=keys, k=k) for k in range(len(firsts))]
                        split = [assign(keys, value), *map(assign, firsts, heads)]
                        split += site.code("rows = keys[k:]", rows=name, keys=keys, k=len(firsts))
                        return [*site.block[: site.block.index(made)], *split, *later], loop
    return None


def _is_only_read_by_row(name: str, block: Block) -> bool:
    nodes = list(names.walk(block))
    items = (node for node in nodes if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load))
    harmless = [node.value for node in items if not isinstance(node.slice, ast.Slice)]
    harmless += [node.iter for node in nodes if isinstance(node, ast.For)]
    calls = (node for node in nodes if isinstance(node, ast.Call))
    harmless += [arg for node in calls if syntax.path_of(node.func) in ("zip", "enumerate", "len") for arg in node.args]
    return all(node in harmless for node in nodes if isinstance(node, ast.Name) and node.id == name)


def numbered_dict_as_arrays(site: Site, loop: ast.For) -> Normalised | None:
    """`for k, row in table.items()`, where each key is the position of a store."""
    match loop:
        case ast.For(ast.Tuple([ast.Name(key), ast.Name(row)]), ast.Call(ast.Attribute(table, "items"), [])):
            nodes = list(names.walk(loop.body))
            updates = (found for node in nodes if (found := syntax.Update.of(node)))
            positions = [part for update in updates for part in syntax.index_parts(update.index)]
            keys = [node for node in nodes if isinstance(node, ast.Name) and node.id == key]
            if keys and all(node in positions for node in keys) and syntax.path_of(table):
                if site.live.isdisjoint((key, row)) and _is_only_an_operand(site, row, nodes):
                    site.rely_on(Predicate.ITEMS_ALIKE, table)
                    at, rows = site.fresh(f"{key}_values"), site.fresh(f"{row}s", "rows")
                    arrays = site.code(
                        "at = jnp.array(list(table), dtype=int)\nrows = jnp.array(list(table.values()))",
                        at=at,
                        rows=rows,
                        table=table,
                    )
                    new = syntax.changed(loop, iter=site.expr("zip(at, rows, strict=True)", at=at, rows=rows))
                    return site.replacing([*arrays, new]), new
    return None


def _is_only_an_operand(site: Site, name: str, nodes: list[ast.AST]) -> bool:
    """Of arithmetic, or of a function of jax.numpy, neither of which takes a list or an object."""
    operands = [side for node in nodes if isinstance(node, ast.BinOp) for side in (node.left, node.right)]
    calls = (found for node in nodes if (found := site.facts.call(node)) and found.library == "jax")
    operands += [arg for found in calls if found.op.role in ("elementwise", "reduction") for arg in found.args]
    return all(node in operands for node in nodes if isinstance(node, ast.Name) and node.id == name)
