"""A straight run of `.at[].set` at constant positions becomes one scatter, or one array."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator

from jaxrewrite.api import Block, Blocked, PassedOver, Rewrite, Rule, Site, Update, assign, names, pack, syntax

FEWEST = 6
"""A shorter run reads better as it is, and costs little."""
_AXES = {1: ("positions",), 2: ("rows", "columns"), 3: ("planes", "rows", "columns")}
Entries = dict[tuple[int, ...], ast.expr]


def rewrite_run(site: Site) -> Rewrite | None:
    first = _writes(site.statement)
    if first is None or not site.in_jax or (site.before and (_writes(site.before[-1]) or [""])[0] == first[0]):
        return None
    name, run = first[0], list(_run(site, first[0]))
    entries = dict(entry for statement in run for entry in (_writes(statement) or ("", []))[1])
    if len(entries) < FEWEST:
        return None
    array, rank = site.facts.value(syntax.load(name)), len(next(iter(entries)))
    if site.rank(array) != rank or any(len(place) != rank for place in entries) or rank not in _AXES:
        raise PassedOver(site.statement, f"nothing shows that each write to `{name}` is of one number")
    if any(min(place) < 0 for place in entries):
        entries = _counted_from_the_start(site, name, entries)
    site.require_pure(run)
    between, after = [s for s in run if not _writes(s)], site.block[site.index + len(run) :]
    before, new = _as_one_array(site, name, entries) or (site.before, _as_one_scatter(site, name, entries))
    message = f"each of these {len(entries)} updates copies `{name}` or compiles on its own: make them one"
    return Rewrite([*before, *between, *new, *after], message, form="scatter", gain=2)


def _writes(statement: ast.stmt) -> tuple[str, list[tuple[tuple[int, ...], ast.expr]]] | None:
    """The array of `x = x.at[0, 1].set(v)`, or of a chain of those, and what it writes where."""
    name, node = syntax.assigned(statement) or ("", statement)
    entries = []
    while (update := Update.of(node)) and update.method == "set" and not update.keywords:
        place = [syntax.integer(part) for part in syntax.index_parts(update.index)]
        if None in place or name in names.reads(update.value):
            return None
        entries.append((tuple(k for k in place if k is not None), update.value))
        node = update.array
    return (name, entries[::-1]) if entries and syntax.path_of(node) == name else None


def _run(site: Site, name: str) -> Iterator[ast.stmt]:
    """The writes, and the assignments between them that can go ahead of them all."""
    waiting: Block = []
    used = {name}
    for statement in site.block[site.index :]:
        if (found := _writes(statement)) and found[0] == name:
            yield from (*waiting, statement)
            waiting, used = [], used | names.reads(statement)
        elif (pair := syntax.assigned(statement)) and pair[0] not in used and name not in names.reads(pair[1]):
            if found:
                return
            waiting.append(statement)
        else:
            return


def _counted_from_the_start(site: Site, name: str, entries: Entries) -> Entries:
    """A scatter may write twice to one place in either order, so -1 has to be told from the others."""
    sizes = [size and size.constant for size in site.facts.value(syntax.load(name)).sizes() or ()]
    places = [tuple(k + (sizes[axis] or 0) if k < 0 else k for axis, k in enumerate(place)) for place in entries]
    if any(min(place) < 0 for place in places) or len(set(places)) < len(places):
        raise Blocked(site.statement, f"two of the writes to `{name}` may be to one place")
    return dict(zip(places, entries.values(), strict=True))


def _as_one_scatter(site: Site, name: str, entries: Entries) -> Block:
    columns = list(zip(*entries, strict=True))
    axes, values = [site.fresh(word, f"{name}_{word}") for word in _AXES[len(columns)]], site.fresh("values", "entries")
    return [
        *(assign(axis, site.expr("jnp.array([ks])", ks=list(ks))) for axis, ks in zip(axes, columns, strict=True)),
        assign(values, site.expr("jnp.array([items], x.dtype)", items=list(entries.values()), x=name)),
        *site.code("x = x.at[where].set(values)", x=name, where=pack(axes), values=values),
    ]


def _as_one_array(site: Site, name: str, entries: Entries) -> tuple[Block, Block] | None:
    """Where the array was made just above, and half of it or more is written."""
    made = site.definition(name)
    call = site.facts.call(made[1]) if made else None
    sizes = [(size and size.constant) or 0 for size in site.facts.value(syntax.load(name)).sizes() or ()]
    if not (made and call and call.qualified == "jax.numpy.zeros" and 0 < max(sizes) <= 2 * len(entries)):
        return None
    places = set(itertools.islice(itertools.product(*map(range, sizes)), 2 * len(entries) + 1))
    dtype = call.dtype_argument() or syntax.load("float")
    is_settled = names.reads(dtype).isdisjoint(names.binds(site.block))
    if len(places) > 2 * len(entries) or not places >= entries.keys() or not is_settled:
        return None

    def nested(place: tuple[int, ...]) -> ast.expr:
        if len(place) == len(sizes):
            return entries.get(place, ast.Constant(0))
        return ast.List([nested((*place, k)) for k in range(sizes[len(place)])], ast.Load())

    whole = site.code("x = jnp.array(items, dtype=kind)", x=name, items=nested(()), kind=dtype)
    return [statement for statement in site.before if statement is not made[0]], whole


RULE = Rule(
    name="eager-update-run",
    summary="A straight run of `.at[].set` at constant positions becomes one scatter, or one array.",
    explanation="Outside jit each update copies the whole array, and under jit each is compiled on its own. The rule "
    f"takes runs of {FEWEST} or more single numbers, none of which reads the array.",
    example="""
        import jax.numpy as jnp


        def skew(x, y, z):
            cross = jnp.zeros((3, 3))
            cross = cross.at[0, 1].set(-z)
            cross = cross.at[0, 2].set(y)
            cross = cross.at[1, 0].set(z)
            cross = cross.at[1, 2].set(-x)
            cross = cross.at[2, 0].set(-y)
            cross = cross.at[2, 1].set(x)
            return cross
        """,
    statements=(ast.Assign,),
    apply=rewrite_run,
    sign=r"\.at\[-?\d",
    trigger=lambda node: isinstance(node, ast.Assign) and _writes(node) is not None,
    priority=70,
)
