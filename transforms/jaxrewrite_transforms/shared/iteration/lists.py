"""Lets an array stand in for a list that a loop has filled. Every later use of the list has to allow it."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from jaxrewrite.api import Block, Blocked, Facts, Site, callee_of, names, quoted, syntax, tidy

STACKS = frozenset({"stack", "vstack", "hstack", "dstack", "column_stack", "concatenate", "concat"})
"""These take an array for a list of its rows, and raise on an empty list."""
CONVERSIONS = frozenset({"array", "asarray"})
ITERATORS = frozenset({"sum", "min", "max", "zip", "enumerate", "reversed", "any", "all"})


@dataclass(frozen=True)
class ListUses:
    name: str
    parents: dict[ast.AST, ast.AST]
    nodes: list[ast.Name]
    notices_emptiness: bool
    """Whether an empty list and an array with no rows would give different results."""
    as_pytrees: bool
    grows: bool
    takes_items: bool
    """Whether the items are taken out one by one, so that they have to be arrays already."""
    only_stacked: bool
    """Whether every use raises on an empty list."""
    join: ast.Call | None
    """Its only use, if that puts items end to end, so that their lengths may differ."""

    def empty(self, site: Site) -> ast.expr:
        """What stands for it after no steps. A weak type leaves the dtype to what is joined to it later."""
        return site.expr("jnp.full(0, 0.0)" if self.grows else "jnp.array([])")

    def simplified(self, site: Site, block: Block, certain: bool) -> Block:
        """The block as it should read now. `certain` says that the name never still holds a list."""
        chosen: dict[ast.AST, ast.AST | Block] = {}
        for node in self.nodes:
            parent = self.parents[node]
            statement, found = self.parents.get(self.parents.get(parent, parent), parent), site.facts.call(parent)
            if isinstance(parent, ast.Starred):
                chosen[self.parents[parent]] = node
            elif isinstance(parent, ast.Attribute) and parent.attr == "reverse":
                chosen[statement] = site.code("items = items[::-1]", items=self.name)
            elif isinstance(parent, ast.Attribute) and (added := syntax.appended(statement)):
                chosen[statement] = site.code(
                    "items = jnp.concatenate([items, jnp.array([item])])", items=self.name, item=added[2]
                )
            elif syntax.appended(self.parents.get(parent, parent)) and not certain:
                chosen[node] = site.expr("jnp.array(items)", items=node)
            elif found and found.library == "jax" and certain and len(found.args) == 1 and not found.node.keywords:
                if found.name in (*CONVERSIONS, "stack"):
                    chosen[parent] = node

        def choose(node: ast.AST) -> ast.AST | Block | None:
            new = chosen.get(node)
            return (
                syntax.replace(new, lambda n: None if n in self.nodes else choose(n)) if isinstance(new, list) else new
            )

        return [
            statement
            for statement in syntax.replace(block, choose)
            if statement in block or not tidy.is_idle(statement)
        ]


def uses_of(site: Site, name: str) -> ListUses:
    near, ended = _until_rebound(name, site.following)
    far = [] if ended or name not in site.place.live else _until_rebound(name, list(site.place.later))[0]
    if not ended and name in site.place.live and (site.required or site.place.in_python_loop or not far):
        raise Blocked(
            site.statement,
            f"the list `{name}` is used after this block, so it cannot become an array here",
            "stack it into an array after the loop",
        )
    parents = {child: node for node in names.walk([*near, *far]) for child in names.children(node)}
    everywhere = [
        n for n in names.walk([*near, *far]) if isinstance(n, ast.Name) and n.id == name and isinstance(n.ctx, ast.Load)
    ]
    editable = set(names.walk(near))
    kinds = {_use(site, node, parents, site.facts, node in editable) for node in everywhere}
    if "pytrees" in kinds and kinds - {"pytrees", "length"}:
        raise Blocked(site.statement, f"`{name}` is used both as a list of pytrees and as a list of arrays")
    nodes = [node for node in everywhere if node in editable]
    only = site.facts.call(parents[everywhere[0]]) if len(everywhere) == 1 else None
    fixed = only and not names.reads([*only.args[1:], *only.node.keywords])
    join = only.node if only and fixed and only.library == "jax" and only.name in STACKS - {"stack"} else None
    return ListUses(
        name,
        parents,
        nodes,
        bool(kinds & {"converts", "grows", "reduces"}),
        "pytrees" in kinds,
        "grows" in kinds,
        bool(kinds & {"items", "reduces"}),
        kinds == {"stacks"},
        join,
    )


def require_private(site: Site, name: str) -> None:
    """Raise `Blocked` unless the function has made the list itself, and nothing else holds it yet."""
    line = syntax.line_of(site.statement)
    since = _last_made(name, site.scope.body, line)
    earlier = [node for node in site.scope.own_nodes if since <= getattr(node, "lineno", line) < line]
    for node in earlier:
        made = dict(syntax.definitions_in(node)).get(name) if isinstance(node, ast.stmt) else None
        shared = made is not None and not isinstance(made, ast.List | ast.ListComp | ast.BinOp | ast.Call)
        holds = isinstance(node, ast.Dict | ast.List | ast.Tuple | ast.Assign | ast.keyword)
        held = holds and any(syntax.path_of(part) == name and _is_read(part) for part in names.children(node))
        if shared or held or (isinstance(made, ast.Call) and isinstance(made.func, ast.Attribute) and made.args):
            raise Blocked(node, f"something else may hold the list `{name}`", "build a new list, and stack it")


def _last_made(name: str, block: Block, line: int) -> int:
    """Where the list is last made anew, of the places that every way to a line passes. Else 0."""
    found = 0
    for statement in (statement for statement in block if 0 < syntax.line_of(statement) < line):
        target, value = syntax.assigned(statement) or ("", None)
        found = statement.lineno if target == name and isinstance(value, ast.List | ast.ListComp) else found
        around = (
            b for b in syntax.blocks_of(statement) if b and syntax.line_of(b[0]) <= line <= (b[-1].end_lineno or 0)
        )
        found = max([found, *(_last_made(name, inner, line) for inner in around)])
    return found


def _is_read(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Load)


def _until_rebound(name: str, block: Block) -> tuple[Block, bool]:
    for position, statement in enumerate(block):
        if name in names.always_binds([statement]) or isinstance(statement, ast.Return):
            return block[: position + 1], True
    return block, False


def _use(site: Site, node: ast.expr, parents: dict[ast.AST, ast.AST], facts: Facts, editable: bool) -> str:
    parent = parents[node]
    found, above = facts.call(parent), parents.get(parent, parent)
    if found and found.library in ("jax", "numpy") and found.args[:1] == (node,) and found.name in STACKS | CONVERSIONS:
        return "stacks" if found.name in STACKS else "converts"
    if found and found.library == "builtin" and (found.name in ITERATORS or found.name == "len"):
        return (
            "length"
            if found.name == "len"
            else "items" if found.name in ("zip", "enumerate", "reversed") else "reduces"
        )
    if isinstance(parent, ast.For | ast.comprehension) and parent.iter is node:
        return "items"
    if isinstance(parent, ast.Subscript) and parent.value is node and isinstance(parent.ctx, ast.Load):
        return _use(site, parent, parents, facts, False) if isinstance(parent.slice, ast.Slice) else "items"
    if editable and isinstance(parent, ast.Attribute) and isinstance(parents.get(above), ast.Expr):
        if parent.attr in ("append", "reverse"):
            return "grows" if parent.attr == "append" else "length"
    if editable and site.place.loops and (added := syntax.appended(above)) and added[1] == "append":
        return "converts"
    if (
        editable
        and isinstance(parent, ast.Starred)
        and _stacks_leaves(above, facts.after(s for s in site.following if isinstance(s, ast.FunctionDef)))
    ):
        return "pytrees"
    advice = "if an array will do, end with jnp.stack"
    raise Blocked(node, f"{quoted(parent)} needs {quoted(node)} to stay a Python list", advice)


def _stacks_leaves(node: ast.AST, facts: Facts) -> bool:
    """`jax.tree.map(lambda *leaves: jnp.stack(leaves), *items)`."""
    found = facts.call(node)
    if not found or not found.qualified.startswith("jax.tree") or len(found.args) != 2:
        return False
    function = found.args[0]
    if not (isinstance(function, ast.Lambda) and function.args.vararg):
        return False
    helper = callee_of(function.body.func, facts) if isinstance(function.body, ast.Call) else None
    inner = facts.call(getattr(helper.body[0], "value", function) if helper and not helper.body[1:] else function.body)
    return bool(
        inner
        and inner.name in ("stack", *CONVERSIONS)
        and len(inner.args) == 1
        and isinstance(inner.args[0], ast.Name)
        and not inner.node.keywords
    )


def grown(statement: ast.stmt, facts: Facts) -> tuple[str, str, ast.expr] | None:
    """The name, manner and new part of a statement that makes a list or an array longer."""
    if found := syntax.appended(statement):
        return found
    pair = syntax.assigned(statement)
    call = facts.call(pair[1]) if pair else None
    if (
        not pair
        or not call
        or call.library != "jax"
        or any(k.arg != "axis" or syntax.integer(k.value) != 0 for k in call.node.keywords)
    ):
        return None
    parts = (
        list(call.args) if call.name == "append" else getattr(call.args[0], "elts", []) if len(call.args) == 1 else []
    )
    if call.name not in ("append", "concatenate", "vstack") or len(parts) != 2 or syntax.path_of(parts[0]) != pair[0]:
        return None
    manner = "concatenate" if call.name == "append" and call.node.keywords else call.name
    return pair[0], "ravel" if manner == "append" else manner, parts[1]
