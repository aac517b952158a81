"""Bookkeeping for which each item goes to or from the device on its own, where all could go at once."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator

from jaxrewrite.api import Facts, Rewrite, Rule, Site, classes_of, names, origins_of, quoted, syntax
from jaxrewrite_transforms.shared.iteration.worth_rewriting import OFTEN
from jaxrewrite_transforms.shared.subexpressions import STATEMENTS, occurrences

_ON_THE_HOST = ("numpy", "list", "tuple", "str")
_SPLITTING_SECONDS = 0.1


def fetch_once(site: Site) -> Rewrite | None:
    if site.required or not site.heat.is_measured:
        return None
    statement = site.statement
    walks: list[tuple[ast.For | ast.comprehension, ast.AST, Facts]] = []
    if isinstance(statement, ast.For) and site.live.isdisjoint(names.binds(statement.target)):
        walks.append((statement, statement, site.facts.inside(statement)))
    for found in occurrences(site):
        if isinstance(found.node, names.Comprehension):
            walks.append((found.node.generators[0], found.node, found.facts.in_comprehension(found.node)))
    for loop, whole, inside in walks:
        if site.heat.pays_for_compiling(whole) or site.heat.is_costly(loop.iter):
            for source in _sources_for_python(loop, whole, site.facts, inside):
                message = f"each item of {quoted(source)} is cut out on the device and fetched alone: fetch all at once"
                return Rewrite(
                    site.replacing([_fetching(site, statement, [source])]), message, form="device_get", gain=4
                )
    return None


def feeding_from_the_host(site: Site, loop: ast.For, facts: Facts, steps: Collection[str]) -> ast.stmt:
    """A loop that hands its items to these jitted steps. To split a JAX array, a program is compiled."""
    is_costly = site.heat.seconds(loop.iter) >= _SPLITTING_SECONDS
    sources = _sources_for_python(loop, loop, facts, facts.inside(loop), steps) if is_costly else ()
    return _fetching(site, loop, sources)


def _fetching(site: Site, statement: ast.stmt, sources: Iterable[ast.expr]) -> ast.stmt:
    result: ast.stmt = syntax.replace(statement, {x: site.expr("jax.device_get(X)", X=x) for x in sources}.get)
    return result


def _sources_for_python(
    loop: ast.For | ast.comprehension, whole: ast.AST, outside: Facts, inside: Facts, steps: Collection[str] = ()
) -> Iterator[ast.expr]:
    for target, source in _pairs(loop.target, loop.iter, outside):
        if _is_jax_array(source, outside) and _is_only_used_by_python(target.id, whole, inside, steps):
            yield source


def _pairs(target: ast.expr, source: ast.expr, facts: Facts) -> Iterator[tuple[ast.Name, ast.expr]]:
    """Each variable of a loop, with what it takes its values from."""
    call = facts.call(source)
    match target, call and call.qualified:
        case _, str(name) if name.startswith("tqdm.") and call and call.name == "tqdm" and call.args:
            yield from _pairs(target, call.args[0], facts)
        case ast.Name(), _:
            yield target, source
        case ast.Tuple([_, item]), "enumerate" if call:
            yield from _pairs(item, call.args[0], facts)
        case ast.Tuple(items), "zip" if call:
            for pair in zip(items, call.args, strict=False):
                yield from _pairs(*pair, facts)


def _is_jax_array(node: ast.expr, facts: Facts) -> bool:
    seen = facts.scope.run.at(syntax.line_of(node), path) if (path := syntax.path_of(node)) else ()
    is_fetched = (call := facts.call(node)) is not None and call.name == "device_get"
    if seen:
        return all(one.kind == "jax" and not one.dtype.startswith("key") for one in seen)
    return facts.value(node).kind == "array" and not is_fetched


def _is_only_used_by_python(name: str, code: ast.AST, facts: Facts, steps: Collection[str]) -> bool:
    """As an index into something on the host, to be made a Python number, or on a CPU as an argument of a jitted step.

    NumPy's values do the same there.
    """
    scope, allowed = facts.scope, set[ast.AST]()
    for node in names.walk(code):
        if isinstance(node, ast.Subscript):
            seen = scope.run.at(syntax.line_of(node), path) if (path := syntax.path_of(node.value)) else []
            if seen and all(one.kind in _ON_THE_HOST or _only_indexes(node.value, facts) for one in seen):
                allowed.update(syntax.index_parts(node.slice))
        elif (call := facts.call(node)) and call.qualified in ("int", "float", "bool", "item", "tolist"):
            allowed.update(call.args[:1])
        elif isinstance(node, ast.Call) and scope.run.is_on_cpu and syntax.text(node.func) in steps:
            allowed.update(node.args)
    uses = [node for node in names.walk(code) if isinstance(node, ast.Name) and node.id == name]
    return len(uses) > 1 and sum(use not in allowed for use in uses) == 1


def _only_indexes(holder: ast.expr, facts: Facts) -> bool:
    """Whether it is an object whose `__getitem__` does nothing with the position but look it up."""
    project = facts.scope.project
    classes = [one.what for one in origins_of(holder, facts.scope) if isinstance(one.what, ast.ClassDef)]

    def passes_it_on(cls: ast.ClassDef) -> bool:
        method = classes_of(project).member(cls, "__getitem__")
        if method is None or len(method.positional) != 1:
            return False
        indices = [node.slice for node in method.nodes if isinstance(node, ast.Subscript)]
        return all(node in indices for node in method.nodes if syntax.path_of(node) == method.positional[0])

    return bool(classes) and all(map(passes_it_on, classes))


def stack_on_the_host(site: Site) -> Rewrite | None:
    if site.required or not site.heat.is_measured or site.scope.run.traced_calls or not site.scope.run.is_on_cpu:
        return None
    for found in occurrences(site):
        call = found.facts.call(found.node)
        if not (call and call.qualified in _STACKS and len(call.args) == 1 and not call.node.keywords):
            continue
        items = call.args[0]
        if (path := syntax.path_of(items)) and _is_long_list(path, site) and site.heat.is_costly(found.node):
            function = site.expr("jnp.array") if call.name == "stack" else call.node.func
            new = site.expr("F(jax.device_get(ITEMS))", F=function, ITEMS=items)
            message = f"{quoted(found.node)} compiles a program with an argument for each item: stack them on the host"
            return Rewrite(found.replaced_by(new), message, form="device_get", gain=4)
    return None


_STACKS = ("jax.numpy.stack", "jax.numpy.array", "jax.numpy.asarray")


def _is_long_list(path: str, site: Site) -> bool:
    """Of JAX arrays. One whose length keeps changing is compiled for again and again."""
    lists, items = site.seen(path), site.seen(f"{path}[0]")
    if any(
        path in names.binds(one)
        for one in names.walk(site.before)
        if isinstance(one, ast.Assign) and syntax.is_generated(one)
    ):
        return False  # It has become the output of a scan.
    is_long = any(one.shape[0] >= OFTEN for one in lists if one.kind == "list")
    is_changing = site.heat.meets_new_shapes(site.statement) or site.place.in_python_loop
    is_of_arrays = all(one.kind == "jax" and not one.dtype.startswith("key") for one in items)
    return bool(items) and is_of_arrays and all(one.kind == "list" for one in lists) and (is_long or is_changing)


RULES = (
    Rule(
        name="eager-fetch-once",
        summary="A JAX array whose items only Python uses is fetched whole. The fix takes `--run`.",
        explanation=(
            "Each item of a JAX array is a slice on the device, and using it as a position in a list or a NumPy array"
            " is a transfer. `jax.device_get` makes one transfer. It applies where `--run` measures the cost."
        ),
        example="""
            import jax.numpy as jnp


            def cross_out(table, scores):
                worst = jnp.argsort(scores)[:5000]
                for row in worst:
                    table[row] = 0
            """,
        statements=STATEMENTS,
        apply=fetch_once,
        trigger=lambda node: isinstance(node, ast.For | names.Comprehension),
        priority=15,
        needs="run",
    ),
    Rule(
        name="eager-long-stack",
        summary="A long list of JAX arrays is stacked on the host. The fix takes `--run`.",
        explanation=(
            "`jnp.stack` compiles a program with an argument for each item, and another for each new length."
            " `jax.device_get` leaves tracers as they are, so the function can still be transformed. It applies where"
            " `--run` measures the cost, on a CPU, and the loop that fills the list cannot become a scan."
        ),
        example="""
            import jax.numpy as jnp


            def follow(advance, state):
                path = []
                for step in range(2000):
                    state = advance(state)
                    path.append(state)
                    print(step)
                return jnp.stack(path)
            """,
        statements=STATEMENTS,
        apply=stack_on_the_host,
        trigger=lambda node: isinstance(node, ast.Call) and syntax.text(node.func).endswith(("stack", "array")),
        priority=80,
        needs="run",
    ),
)
