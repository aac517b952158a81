"""The values that a loop gives off, one for each step, and what is made of them afterwards."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field

from jaxrewrite.api import Block, Blocked, Facts, Predicate, Value, assign, names, quoted, syntax
from jaxrewrite_transforms.shared.iteration.lists import ListUses, grown, require_private, uses_of
from jaxrewrite_transforms.shared.iteration.summary import Loop
from jaxrewrite_transforms.shared.lowering.empty_loops import WithoutSteps
from jaxrewrite_transforms.shared.predication.arms import accumulation, in_turn


@dataclass(frozen=True)
class Output:
    value: str
    """The body's variable that holds it at the end of a step."""
    stacked: str
    """A name for the values of all steps."""
    finish: Callable[[ast.expr], Block]
    """The statements that follow the loop, given those values."""
    rank: int | None = None
    """The rank that its destination forces on it."""
    without_steps: WithoutSteps = WithoutSteps.WORKS
    """What `finish` makes of no values, where its code does not show that."""
    reduces: bool = False
    is_tree: bool = False
    checks_length: bool = False
    """Whether `finish` raises if there are too few values."""
    was_list: bool = False


@dataclass
class Lifting:
    """A loop's body while its variables are being turned from carries into outputs."""

    loop: Loop
    body: Block
    outputs: list[Output] = field(default_factory=list)
    lists: list[tuple[ListUses, bool]] = field(default_factory=list)
    """Each list that becomes an array, and whether it was empty before the loop."""
    frozen: set[str] = field(default_factory=set)
    """Arrays whose writes now happen after the loop."""
    before: Block = field(default_factory=list)
    """Statements to run before the loop, whether or not it has steps."""
    starts: Block = field(default_factory=list)
    """Statements that give new carries their first values. They need the loop to have a step."""
    unroll: int = 1
    is_in_turn: bool = False
    """Whether its steps print, and so have to run one by one."""

    def facts_at(self, statement: ast.stmt) -> Facts:
        return self.loop.inside.after(self.starts).after(self.body[: self.body.index(statement)])

    def put(self, statement: ast.stmt, *new: ast.stmt) -> None:
        position = self.body.index(statement)
        self.body = [*self.body[:position], *new, *self.body[position + 1 :]]

    def users(self, name: str) -> Block:
        return [
            statement for statement in self.body if name in names.reads(statement) or name in names.binds(statement)
        ]

    def in_order(self, stacked: ast.expr) -> ast.expr:
        """The values in the order that the steps ran."""
        return self.loop.site.expr("x[::-1]", x=stacked) if self.loop.steps.reverse else stacked


def lift_growth(work: Lifting) -> None:
    """Lists and arrays that get longer at each step."""
    _gather_pieces(work)
    additions = {statement: found for statement in work.body if (found := grown(statement, work.loop.inside))}
    local = set(names.binds([s for s in work.body if s not in additions]))
    for node in names.walk_scope(work.body):
        if (found := syntax.appended(node)) and node not in additions and found[0] not in local:
            raise Blocked(node, f"`{found[0]}` does not grow by the same amount at each step")
    for name in dict.fromkeys(found[0] for found in additions.values() if found[0] not in local):
        statements = [statement for statement, found in additions.items() if found[0] == name]
        if reader := next(
            (s for s in work.body if name in names.reads(additions[s][2] if s in statements else s)), None
        ):
            raise Blocked(reader, f"it reads `{name}` while that is still growing", "fill an array of fixed size")
        manners = {additions[statement][1] for statement in statements}
        if len(manners) > 1 or (len(statements) > 1 and manners != {"append"}):
            raise Blocked(statements[1], f"`{name}` grows in more than one way")
        if manners <= {"append", "extend"}:
            require_private(work.loop.site, name)
        if name not in work.loop.live:
            work.body = [statement for statement in work.body if statement not in statements]
            if name in work.loop.site.scope.parameters or name not in work.loop.outside.bound:
                raise Blocked(
                    statements[0],
                    f"it changes `{name}`, which its caller can see, and traced code would do that only once",
                )
        elif manners <= {"append", "extend"}:
            _lift_list(
                work, name, {statement: additions[statement][2] for statement in statements}, manners == {"extend"}
            )
        else:
            _lift_array(work, statements[0], *additions[statements[0]])


def _gather_pieces(work: Lifting) -> None:
    """A short loop that stays inside the step collects what it adds to a list, and the step adds that at once."""
    site = work.loop.site
    for inner in [one for one in work.body if isinstance(one, ast.For) and work.loop.is_invariant(one.iter)]:
        added = {node: found for node in names.walk_scope(inner) if (found := syntax.appended(node))}
        outer = {found[0] for found in added.values()} - set(names.binds(work.body))
        if len(outer) != 1 or (name := outer.pop()) in names.reads([found[2] for found in added.values()]):
            continue
        tests = [node.test for node in names.walk_scope(inner) if isinstance(node, ast.If)]
        if not all(map(work.loop.is_invariant, tests)) or syntax.loop_exits(inner.body):
            continue
        pieces = site.fresh("pieces", f"{name}_pieces")
        templates = {"append": "pieces.append(jnp.asarray(x)[None])", "extend": "pieces.append(jnp.asarray(x))"}
        own = ((node, found) for node, found in added.items() if found[0] == name)
        new = syntax.replace(inner, {n: site.code(templates[how], pieces=pieces, x=x) for n, (_, how, x) in own}.get)
        if name not in names.reads(new):
            joined = site.code("items.extend(jnp.concatenate(pieces))", items=name, pieces=pieces)
            work.put(inner, assign(pieces, "[]"), new, *joined)


def _lift_list(work: Lifting, name: str, values: dict[ast.stmt, ast.expr], flat: bool) -> None:
    loop, site = work.loop, work.loop.site
    first = loop.outside.value(syntax.load(name))
    belongs_to_outer_loop = site.place.loops > 0 and name not in names.binds(site.before)
    if not belongs_to_outer_loop and (first.kind != "list" or first.items is None or name in site.scope.parameters):
        raise Blocked(
            next(iter(values)),
            f"it changes `{name}`, a list that was made elsewhere, and traced code would append to it only once",
            "build a new list, and stack it",
        )
    for other, value in loop.outside.bound.items():
        if other != name and value.like == first.like != "" and not belongs_to_outer_loop:
            raise Blocked(site.statement, f"`{other}` is another name for the list `{name}`")
    uses = None if belongs_to_outer_loop else uses_of(site, name)
    items, item = [], Value()
    for statement, node in values.items():
        item = work.facts_at(statement).value(node)
        if item.kind in ("dict", "object", "str", "none", "callable") and not (uses and uses.as_pytrees):
            raise Blocked(statement, f"{quoted(node)} is not an array")
        plain = item.numeric or isinstance(node, ast.BinOp | ast.UnaryOp) or (uses and uses.as_pytrees)
        if uses and uses.takes_items and not plain and not (uses.notices_emptiness and item.kind == "unknown"):
            raise Blocked(
                statement, f"the items of `{name}` are used one by one, and {quoted(node)} may not be an array"
            )
        items.append(site.fresh(f"{name}_item"))
        work.put(statement, assign(items[-1], node if plain else site.expr("jnp.asarray(x)", x=node)))
    if uses and uses.join and not flat and (first.items or len(items) > 1):
        return _lift_pieces(work, name, items, uses.join)
    if first.items or len(items) > 1:
        site.rely_on(Predicate.ITEMS_ALIKE, name)
    if len(items) > 1:
        work.body, flat = [*work.body, *site.code("both = jnp.stack([items])", both=items[0], items=items)], True
    seeded = bool(first.items)
    plain_floats = not flat and item.rank == 0 and item.dtype == "float"
    # `jnp.array([])` holds floats, and may gain axes. What is joined to it afterwards has to fit, though.
    may_gain_axes = bool(uses and not uses.grows and item.dtype in ("float", None) and not site.prefers("general"))
    is_noticed = bool(uses and uses.notices_emptiness) and not may_gain_axes
    empty_differs = flat or belongs_to_outer_loop or (is_noticed and not seeded and not plain_floats)
    if uses and uses.grows and empty_differs and not seeded:
        raise Blocked(
            site.statement, f"`{name}` goes on growing after the loop, and the shape of its items is not known"
        )
    if uses:
        work.lists.append((uses, not seeded))
        work.before += site.code("items = jnp.array(items)", items=name) if seeded else []
        work.before += [assign(name, uses.empty(site))] if uses.grows and not seeded else []

    def finish(stacked: ast.expr) -> Block:
        new = site.expr("jnp.concatenate(x)", x=work.in_order(stacked)) if flat else work.in_order(stacked)
        if belongs_to_outer_loop:
            return site.code("items.extend(new)", items=name, new=new)
        if seeded and item.sure_dtype != "float" and any(seed.kind == "number" for seed in first.items or ()):
            # A Python integer in the list took the dtype of the arrays that joined it, narrow as they may be.
            if all(seed.dtype == "int" for seed in first.items or ()) and item.sure_dtype != "int":
                joined = "items = jnp.concatenate([items, new], dtype=jnp.result_type(0, new))"
                return site.code(joined, items=name, new=new)
        if seeded:
            return site.code("items = jnp.concatenate([items, new])", items=name, new=new)
        return [] if syntax.path_of(new) == name else [assign(name, new)]

    stacked = site.fresh(f"new_{name}", f"more_{name}") if seeded or belongs_to_outer_loop else name
    outcome = WithoutSteps(empty_differs or (seeded and not plain_floats))
    is_tree = bool(uses and uses.as_pytrees)
    work.outputs.append(Output(items[0], stacked, finish, without_steps=outcome, is_tree=is_tree, was_list=True))


def _lift_pieces(work: Lifting, name: str, items: list[str], join: ast.Call) -> None:
    """Pieces that are put end to end may differ in length. So the list stays one, and gets the loop's as one piece."""
    site = work.loop.site

    def joined(pieces: ast.expr) -> ast.expr:
        return ast.Call(join.func, [pieces, *join.args[1:]], join.keywords)

    def finish(stacked: ast.expr) -> Block:
        return site.code("items.append(piece)", items=name, piece=joined(work.in_order(stacked)))

    if len(items) > 1:
        work.body = [*work.body, assign(items[0], joined(site.expr("[items]", items=items)))]
    work.outputs.append(Output(items[0], site.fresh(f"new_{name}"), finish, without_steps=WithoutSteps.RAISES))


def _lift_array(work: Lifting, statement: ast.stmt, name: str, manner: str, part: ast.expr) -> None:
    site, facts = work.loop.site, work.facts_at(statement)
    call = facts.call(part)
    rows = getattr(call.args[0], "elts", []) if manner == "concatenate" and call and call.name == "array" else []
    one_row = len(rows) == 1
    value = site.fresh(f"{name}_item")
    if one_row:
        part = rows[0] if facts.value(rows[0]).numeric else site.expr("jnp.asarray(x)", x=rows[0])
    work.put(statement, assign(value, part if facts.value(part).kind != "list" else site.expr("jnp.array(x)", x=part)))
    template = (
        "jnp.append(whole, new)"
        if manner == "ravel"
        else f"jnp.{manner}([whole, {'new' if one_row else f'jnp.{manner}(new)'}])"
    )

    def finish(stacked: ast.expr) -> Block:
        return [assign(name, site.expr(template, whole=name, new=work.in_order(stacked)))]

    work.frozen.add(name)
    work.outputs.append(
        Output(value, site.fresh(f"new_{name}", f"more_{name}"), finish, without_steps=WithoutSteps.RAISES)
    )


def totals(work: Lifting) -> dict[str, str]:
    """The variables that the body does nothing with but add to or multiply, each with `sum` or `prod`."""
    found = {}
    for name in names.binds(work.body):
        first = work.loop.outside.bound.get(name)
        if first and (first.numeric or first.kind == "unknown") and work.loop.outside.is_bound(name):
            kinds = set(_accumulations(name, work.body, first))
            if len(kinds) == 1 and (kind := kinds.pop()):
                found[name] = kind
    return found


def _accumulations(name: str, block: Block, first: Value) -> list[str]:
    kinds = []
    for statement in (part for whole in block for part in in_turn(whole)):
        found = accumulation(statement)
        if found and found[0] == name and name not in names.reads(found[2]):
            reductions = {ast.Add: "sum", ast.Sub: "sum", ast.Mult: "prod"} if first.dtype != "bool" else {}
            kinds.append(reductions.get(type(found[1]), ""))
        elif isinstance(statement, ast.If | ast.For) and name not in names.mentions(syntax.header_of(statement)):
            kinds += _accumulations(name, [*statement.body, *statement.orelse], first)
        elif name in names.reads(statement) or name in names.binds(statement):
            kinds.append("")
    return kinds


def term_of(work: Lifting, name: str) -> Value:
    """What is known of all that one step adds."""
    facts = work.loop.inside.binding({name: work.loop.inside.value(ast.Constant(False))})
    return facts.after(work.body).bound[name]


def lift_total(work: Lifting, name: str, kind: str) -> None:
    site, users, term = work.loop.site, work.users(name), term_of(work, name)
    value, first = site.fresh("term", f"{name}_term"), work.loop.outside.bound[name]
    # A Python number that a test of shape (1,) chooses has gained that axis from `where`.
    from_zero = work.loop.inside.binding({name: work.loop.inside.value(ast.Constant(0))})
    written = from_zero.after(work.loop.node.body).bound[name]
    is_number = written.kind == "number" and written.sure_rank == 0
    is_count = is_number and written.sure_dtype == "int"
    operator: ast.operator = ast.Add() if kind == "sum" else ast.Mult()
    if len(users) == 1 and (found := accumulation(users[0])):
        operator = found[1]
        work.put(users[0], assign(value, found[2]))
    else:
        start = 0 if kind == "sum" else 1
        neutral: ast.expr = ast.Constant(float(start) if first.dtype == "float" else start)
        if first.kind != "number":
            neutral = site.expr("jnp.array(start, jnp.result_type(total))", start=start, total=name)
        if len(users) == 1 and isinstance(users[0], ast.Assign):
            work.put(users[0], assign(value, syntax.substitute(users[0].value, {name: neutral})))
        else:
            work.body = [assign(value, neutral), *syntax.substitute(work.body, {name: value})]
    # jnp.sum widens small integers, counts booleans and rounds to the terms' width. A loop keeps its total's dtype.
    is_promoted = term.sure_dtype in ("float", "bool") or (term.weak and term.dtype == "int") or is_count
    plain = is_promoted and (first.kind == "number" or first.weak or term.weak)
    # If the rank is another, all that changes is that the total of no terms gains axes.
    keeps_shape = term.rank is not None and term.rank <= (first.rank or 0)

    def finish(stacked: ast.expr) -> Block:
        axis = "" if term.sure_rank == 0 or is_number else "axis=0, "
        total = site.expr(
            f"jnp.{kind}(terms, {axis}{'' if plain else 'dtype=jnp.result_type(total, terms)'})",
            terms=stacked,
            total=name,
        )
        if first.kind in ("number", "array"):
            return [ast.AugAssign(ast.Name(name, ast.Store()), operator, total)]
        return [assign(name, ast.BinOp(syntax.load(name), operator, total))]

    site.mark("reduces")
    work.frozen.add(name)
    work.outputs.append(
        Output(
            value,
            site.fresh("terms", f"{name}_terms"),
            finish,
            without_steps=WithoutSteps(not keeps_shape),
            reduces=True,
        )
    )


def lift_last_value(work: Lifting, name: str) -> None:
    """A variable that every step sets afresh, and that is read after the loop."""
    site = work.loop.site
    last = 0 if work.loop.steps.reverse else -1
    is_array = work.loop.inside.after(work.body).bound[name].numeric
    template = "name = values[last]" if is_array else "name = jax.tree.map(lambda leaf: leaf[last], values)"
    work.outputs.append(
        Output(
            name,
            site.fresh(f"all_{name}"),
            lambda values: site.code(template, name=name, values=values, last=last),
            without_steps=WithoutSteps.RAISES,
            is_tree=not is_array,
        )
    )
