"""A JAX array that Python reads one entry at a time is a table, and NumPy reads those a hundred times as fast."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field

from jaxrewrite.api import METADATA, Facts, Predicate, Rewrite, Rule, Site, is_traced, names, quoted, syntax
from jaxrewrite_transforms.shared.subexpressions import STATEMENTS, occurrences

_CONVERSIONS = ("int", "float", "bool", "item")
_CLASSES = {"int32": "int", "int64": "int", "float32": "float", "float64": "float", "bool": "bool"}
"""In these, NumPy's scalars compute as JAX's do."""
_TAKING_LISTS = ("numpy.", "scipy.", "jax.numpy.array", "jax.numpy.asarray")


def read_on_the_host(site: Site) -> Rewrite | None:
    if site.required or not site.heat.is_measured or site.scope.run.traced_calls or is_traced(site.scope):
        return None
    return _before_a_loop(site) or _at_a_conversion(site)


def _at_a_conversion(site: Site) -> Rewrite | None:
    """On a CPU the host sees the array with no copy, however large it is."""
    for found in occurrences(site) if site.scope.run.is_on_cpu else ():
        call = found.facts.call(found.node)
        entry = call.args[0] if call and call.qualified in _CONVERSIONS and len(call.args) == 1 else None
        if not (isinstance(entry, ast.Subscript) and (path := syntax.path_of(entry.value))):
            continue
        is_counted = all(_python_class(index, found.facts) == "int" for index in syntax.index_parts(entry.slice))
        if is_counted and _is_entry(entry, site) and site.heat.pays_for_compiling(found.node):
            if found.facts.value(entry.value).kind != "numpy":
                site.rely_on(Predicate.INDICES_IN_RANGE, path)
                new = syntax.replace(site.statement, {entry.value: site.expr("jax.device_get(X)", X=entry.value)}.get)
                message = f"{quoted(entry)} is cut out on the device, only for Python to read it: index on the host"
                return Rewrite(site.replacing([new]), message, form="device_get", gain=4)
    return None


def _before_a_loop(site: Site) -> Rewrite | None:
    loop = site.statement
    if not isinstance(loop, ast.For | ast.While) or site.place.in_python_loop or not site.scope.parent:
        return None
    indexed = {syntax.text(node.value) for node in names.walk(loop) if isinstance(node, ast.Subscript)}
    read = (name for name in sorted(indexed & site.scope.locals) if name not in names.changes(loop))
    dtypes = {name: {(seen.kind, seen.dtype) for seen in site.seen(name)} for name in read}
    tables = {
        name: kind for name, seen in dtypes.items() for dtype, kind in _CLASSES.items() if seen == {("jax", dtype)}
    }
    tables = {name: kind for name, kind in tables.items() if site.facts.value(syntax.load(name)).kind != "numpy"}
    if not tables or not site.heat.pays_for_compiling(loop):
        return None
    # One table may give the positions in another, so all are tried together first.
    choices = (tables, *({name: kind} for name, kind in tables.items()))
    if not (chosen := next((one for one in choices if _Entries(site, one).stay_on_the_host()), None)):
        return None
    hosts = {name: site.fresh(f"host_{name}") if name in site.live else name for name in chosen}
    fetches = [s for name, host in hosts.items() for s in site.code("Y = jax.device_get(X)", Y=host, X=name)]
    for name in chosen:
        site.rely_on(Predicate.INDICES_IN_RANGE, name)
    new = syntax.substitute(loop, {name: host for name, host in hosts.items() if host != name})
    message = (
        f"the loop reads `{next(iter(chosen))}` one entry at a time, each an operation of JAX: read it on the host"
    )
    return Rewrite(site.replacing([*fetches, new]), message, form="device_get", gain=4)


def _is_entry(node: ast.Subscript, site: Site) -> bool:
    parts, seen = syntax.index_parts(node.slice), site.seen(syntax.text(node.value))
    is_plain = not any(isinstance(p, ast.Slice | ast.Starred) or syntax.text(p) in ("None", "...") for p in parts)
    return is_plain and bool(seen) and all((one.kind, len(one.shape)) == ("jax", len(parts)) for one in seen)


def _python_class(node: ast.expr, facts: Facts) -> str | None:
    """`int` or `float`, if it is a Python number."""
    seen = {one.kind for one in facts.scope.run.at(syntax.line_of(node), syntax.text(node))}
    value = facts.value(node)
    found: set[str | None] = {*seen} or {value.sure_dtype if value.kind == "number" else None}
    return found.pop() if found in ({"int"}, {"float"}) else None


@dataclass
class _Entries:
    """Follows the entries of some tables through a loop, to where nothing can tell NumPy's scalars from JAX's."""

    site: Site
    tables: Mapping[str, str]
    """The class of dtype of each."""
    _variables: dict[str, str] = field(default_factory=dict)
    """The same for the variables that are computed from entries."""

    def stay_on_the_host(self) -> bool:
        loop = self.site.statement
        points = [(node, facts) for node, facts in self.site.facts.visit([loop]) if isinstance(node, ast.expr)]
        if any(isinstance(node, names.Function | names.Comprehension) for node in names.walk(loop)):
            return False
        stores = [
            (one, pair) for one in names.walk(loop) if isinstance(one, ast.stmt) and (pair := syntax.assigned(one))
        ]
        for statement, (name, value) in stores:
            if isinstance(statement, ast.Assign) and (kind := self._class(value, dict(points)[statement.value])):
                self._variables[name] = kind
        written = [n.id for n, _ in points if isinstance(n, ast.Name) and n.id in self._variables]
        is_private = self.site.live.isdisjoint(written) and names.live_before([loop]).isdisjoint(written)
        is_set_once = all(sum(name == pair[0] for _, pair in stores) == 1 for name in self._variables)
        parents = {child: node for node in names.walk(loop) for child in names.children(node)}
        return is_private and is_set_once and all(self._is_harmless(n, parents, facts) for n, facts in points)

    def _class(self, node: ast.expr, facts: Facts) -> str | None:
        """Of what would now be a NumPy scalar, of the dtype that JAX gave it."""
        match node:
            case ast.Name(name, ast.Load()):
                return self._variables.get(name)
            case ast.Subscript(ast.Name(name)) if name in self.tables and _is_entry(node, self.site):
                indices = syntax.index_parts(node.slice)
                is_counted = all("int" in (self._class(one, facts), _python_class(one, facts)) for one in indices)
                return self.tables[name] if is_counted else None
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Div() as op, right):
                own = {self._class(side, facts) for side in (left, right)} - {None}
                every = {self._class(side, facts) or _python_class(side, facts) for side in (left, right)}
                if facts.scope.run.has_numpy_1 and not (self._class(left, facts) and self._class(right, facts)):
                    return None
                is_whole = every == {"int"} and not isinstance(op, ast.Div)
                return own.pop() if own and (is_whole or (own == {"float"} and None not in every)) else None
        return None

    def _is_harmless(self, node: ast.expr, parents: Mapping[ast.AST, ast.AST], facts: Facts) -> bool:
        user = parents[node]
        if isinstance(node, ast.Name) and node.id in self.tables:
            is_measured = getattr(user, "attr", "") in METADATA or syntax.text(user) == f"len({node.id})"
            return is_measured or (isinstance(user, ast.Subscript) and bool(self._class(user, facts)))
        if not self._class(node, facts):
            return True
        match user:
            case ast.BinOp():
                return bool(self._class(user, facts))
            case ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE() | ast.Eq() | ast.NotEq()], [right]):
                is_tested = getattr(parents[user], "test", None) is user
                return is_tested and all(self._class(s, facts) or _python_class(s, facts) for s in (left, right))
            case ast.Assign([target]):
                return syntax.text(target) in self._variables or self._is_numpy_item(target, facts)
            case ast.AugAssign(target):
                return self._is_numpy_item(target, facts)
            case ast.Subscript() | ast.Tuple():
                lookup = parents[user] if isinstance(user, ast.Tuple) else user
                return isinstance(lookup, ast.Subscript) and lookup.slice in (node, user)
            case ast.Call(ast.Attribute(ast.Name(items), "append")):
                return self._only_becomes_an_array(items)
        call = facts.call(user) or facts.call(parents.get(user, user))
        return isinstance(user, ast.If) or bool(call and call.qualified in _CONVERSIONS)

    def _is_numpy_item(self, target: ast.expr, facts: Facts) -> bool:
        return isinstance(target, ast.Subscript) and facts.value(target.value).kind == "numpy"

    def _only_becomes_an_array(self, items: str) -> bool:
        scope = self.site.scope
        parents = {child: node for node in scope.nodes for child in names.children(node)}

        def is_taken(use: ast.AST) -> bool:
            user = parents[use]
            if isinstance(user, ast.Tuple | ast.List | ast.keyword):
                return is_taken(user)
            function = scope.dotted(user.func) or "" if isinstance(user, ast.Call) else ""
            return getattr(user, "attr", "") == "append" or function == "len" or function.startswith(_TAKING_LISTS)

        uses = (node for node in scope.nodes if isinstance(node, ast.Name) and node.id == items)
        is_own = self.site.facts.value(syntax.load(items)).items == () and items not in scope.parameters
        return is_own and all(isinstance(use.ctx, ast.Store) or is_taken(use) for use in uses)


RULE = Rule(
    name="eager-host-table",
    summary="A JAX array that Python reads one entry at a time is read with NumPy. The fix takes `--run`.",
    explanation=(
        "Each `table[i, j]` is an operation of JAX, and so is each sum of such entries. Where a loop cannot be"
        " compiled, and its entries only end up in tests, positions, Python numbers or a NumPy array, `jax.device_get`"
        " fetches the table before it. On a CPU, `float(table[i, j])` reads its entry in that way too. It applies where"
        " `--run` measures the cost."
    ),
    example="""
        import jax.numpy as jnp
        from scipy.sparse import coo_matrix


        def adjacency(edges, lengths):
            rows, columns, values = [], [], []
            for e in range(len(edges)):
                rows.append(edges[e, 0])
                columns.append(edges[e, 1])
                values.append(1.0 / lengths[e])
            return coo_matrix((values, (rows, columns)))
        """,
    statements=STATEMENTS,
    apply=read_on_the_host,
    trigger=lambda node: isinstance(node, ast.Subscript | ast.For | ast.While),
    priority=80,
    needs="run",
)
