"""Parts statements into pieces that Python has to run and pieces that only compute on arrays."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from jaxrewrite.api import (
    Block,
    Blocked,
    Facts,
    LayerUse,
    LibraryCall,
    Printing,
    Role,
    Site,
    Storing,
    assign,
    callee_of,
    calls_at,
    effects,
    heat_of,
    library,
    names,
    origins_of,
    singular,
    syntax,
    tidy,
    transforms_of,
)
from jaxrewrite_transforms.eager.step_function import was_seen_to_give_arrays
from jaxrewrite_transforms.shared.jitting.accesses import accesses

_CONVERSIONS = ("float", "int", "bool", "item", "tolist", "numpy.asarray", "numpy.array")
_WIDEST = 200


@dataclass
class Parted:
    """A block with each statement either all arithmetic on arrays or none."""

    block: Block = field(default_factory=list)
    temporaries: set[str] = field(default_factory=set)
    """The variables that were made for that, and that can go again where they are read once."""
    pieces: dict[ast.stmt, Block] = field(default_factory=dict)
    """What each statement has become."""
    totals: set[ast.stmt] = field(default_factory=set)
    """Those that add to what starts as a Python number. In the step, it would have that compiled twice."""

    def inlined(self, block: Block, live: frozenset[str]) -> Block:
        """Without the variables that are read once. A draw, or another call that acts, keeps its turn."""
        block = self.rejoined(block)
        values = dict(filter(None, map(syntax.assigned, block)))
        acting = {name for name in self.temporaries & values.keys() if _may_act(values[name])}
        block = tidy.inline(block, self.temporaries - acting, live, width=_WIDEST)
        pairs = ((names.binds(one), after) for one, after in itertools.pairwise(block))
        last = {name for bound, after in pairs for name in acting.intersection(bound) if _goes_first(name, after)}
        return tidy.inline(block, last, live, width=_WIDEST)

    @property
    def tables(self) -> dict[str, str]:
        """For each of its variables that holds an item or a slice, what that is taken from."""
        made = (
            pair for statement in self.block if (pair := syntax.assigned(statement)) and pair[0] in self.temporaries
        )
        items = ((name, value) for name, value in made if isinstance(value, ast.Subscript))
        return {name: path for name, item in items if (path := syntax.path_of(item.value))}

    def rejoined(self, block: Block) -> Block:
        """With each statement as it was written again, if its pieces still stand together."""
        for statement, pieces in self.pieces.items():
            if pieces[0] in block and block[(start := block.index(pieces[0])) : start + len(pieces)] == pieces:
                block = [*block[:start], statement, *block[start + len(pieces) :]]
        return block


def _may_act(node: ast.expr) -> bool:
    calls = (part for part in names.walk(node) if isinstance(part, ast.Call))
    return any(syntax.path_of(call.func) not in (*_CONVERSIONS, "len") for call in calls)


def _goes_first(name: str, statement: ast.stmt) -> bool:
    """Whether the statement reads the variable, and makes no call but those that are given its value."""
    calls = (node for node in names.walk(syntax.header_of(statement)) if isinstance(node, ast.Call))
    return name in names.reads(statement) and all(name in names.reads(call) or not _may_act(call) for call in calls)


def parted(site: Site, block: Block, start: Facts, varying: frozenset[str]) -> Parted:
    result = Parted()
    for written in block:
        statement, facts = written, start.after(result.block)
        peeled: Block = []

        def peel(node: ast.expr, *wishes: str, role: Role | None = None, peeled: Block = peeled) -> ast.expr:
            name = site.fresh(*wishes, role=role, source=syntax.text(node) if role is Role.TEST else "")
            result.temporaries.add(name)
            peeled.append(assign(name, node))
            return syntax.load(name)

        is_simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Return | ast.Expr)
        header = getattr(statement, "value", None) if is_simple else getattr(statement, "test", None)
        if isinstance(statement, ast.AugAssign) and varying and _is_a_total(statement, block, facts):
            value = _Splitter(statement, facts, varying, frozenset(names.binds(block)), peel).term(statement.value)
            result.totals.add(statement := syntax.changed(statement, value=value))
        elif header is not None and not isinstance(statement, ast.While):
            splitter = _Splitter(statement, facts, varying, frozenset(names.binds(block)), peel)
            has_stored = any(one.is_store for one in accesses([*result.block, statement], facts.scope.original))
            statement = syntax.replace(statement, {header: splitter.header(statement, header, has_stored)}.get)
        result.pieces[written] = [*peeled, statement]
        result.block += result.pieces[written]
    return result


def without_idle_assignments(loop: ast.stmt, start: Facts) -> ast.stmt:
    """`params = update(params)` is only `update(params)` if that changes the dict in place and returns it."""
    idle = {}
    for node, facts in start.visit([loop]):
        name, value = (isinstance(node, ast.Assign) and syntax.assigned(node)) or ("", None)
        if isinstance(value, ast.Call) and (callee := callee_of(value.func, facts)):
            given = [word for word, arg in (callee.arguments(value) or {}).items() if syntax.path_of(arg) == name]
            results = {
                one.value and syntax.path_of(one.value) for one in callee.own_nodes if isinstance(one, ast.Return)
            }
            is_returned = results == {*given[:1]} and isinstance(callee.body[-1], ast.Return) and not callee.decorators
            if is_returned and given[0] not in names.binds(callee.body) and not transforms_of(callee):
                idle[node] = ast.copy_location(ast.Expr(value), node)
    result: ast.stmt = syntax.replace(loop, idle.get)
    return result


def _is_a_total(statement: ast.AugAssign, block: Block, facts: Facts) -> bool:
    name = syntax.path_of(statement.target) or ""
    is_read = name in names.reads([other for other in block if other is not statement] + [statement.value])
    seen = facts.scope.run.just_before(syntax.line_of(statement), name)
    return name.isidentifier() and not is_read and any(one.kind in ("int", "float") for one in seen)


def _has_plain_targets(statement: ast.stmt) -> bool:
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", ast.Tuple([]))]
    parts = names.walk(targets, ast.Attribute | ast.Subscript)
    return all(isinstance(part, ast.Tuple | ast.List) or syntax.path_of(part) for part in parts)


@dataclass
class _Splitter:
    """Takes out of an expression what has to run on the other side: in Python, or under `jit`."""

    whole: ast.stmt
    facts: Facts
    varying: frozenset[str]
    computed: frozenset[str]
    """The variables that the block sets."""
    peel: Callable[..., ast.expr]
    _peeled: dict[str, ast.expr] = field(default_factory=dict)

    def header(self, statement: ast.stmt, node: ast.expr, has_stored: bool) -> ast.expr:
        if isinstance(statement, ast.If | ast.Assert):
            return self._test(node)
        is_whole = not isinstance(statement, ast.Expr) and _has_plain_targets(statement)
        is_tuple = isinstance(node, ast.Tuple) and all(_is_array(i, self.facts, self.varying) for i in node.elts)
        is_work = is_whole and (is_tuple or self._is_work(node) or was_seen_to_give_arrays(statement, self.facts))
        is_work &= not all(map(self._stays, getattr(node, "elts", [node])))
        if is_work and has_stored and isinstance(statement, ast.Return):
            return self.peel(syntax.replace(node, self._in_jax), "result")
        is_work |= calls_for_its_stores(statement, self.facts)
        if isinstance(statement, ast.Expr) and not is_work:
            return syntax.map_children(node, lambda child: syntax.replace(child, self._in_python))
        inner: ast.expr = syntax.replace(node, self._in_jax if is_work else self._in_python)
        return inner

    def term(self, node: ast.expr) -> ast.expr:
        if self._is_work(node):
            return self.peel(syntax.replace(node, self._in_jax), "term", "value")
        inner: ast.expr = syntax.replace(node, self._in_python)
        return inner

    def _test(self, node: ast.expr) -> ast.expr:
        """Python decides, on a flag that the step has computed. No operand may need the others to have held."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return syntax.changed(node, operand=self._test(node.operand))
        if isinstance(node, ast.BoolOp):
            calls = [part for part in names.walk(node) if isinstance(part, ast.Call)]
            is_free = all(map(self._is_work, node.values)) and all(map(self._is_of_arrays, calls))
            return syntax.changed(node, values=list(map(self._test, node.values))) if is_free else node
        if self._is_work(node):
            words = (call.name for part in names.walk(node) if (call := self.facts.call(part)))
            named = next((f"is_{word[2:]}" for word in words if word in ("isnan", "isinf", "isfinite")), "")
            return self.peel(
                syntax.replace(node, self._in_jax), named or "condition", role=None if named else Role.TEST
            )
        inner: ast.expr = syntax.replace(node, self._in_python)
        return inner

    def _is_of_arrays(self, node: ast.Call) -> bool:
        call = self.facts.call(node)
        return call is not None and call.library in ("jax", "method")

    def _is_work(self, node: ast.expr) -> bool:
        is_operation = isinstance(node, ast.Call | ast.BinOp | ast.UnaryOp | ast.Compare | ast.Subscript)
        return is_operation and _is_array(node, self.facts, self.varying) and not self._stays(node)

    def _stays(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Subscript) and self.facts.value(node.value).kind in ("numpy", "list"):
            # An index that the loop hands out can look its item up before the step begins.
            index = names.reads(node.slice)
            if index & self.varying and not index & self.computed:
                return True
        return stays_in_python(node, self.facts, self.varying) or (
            isinstance(node, ast.Call) and _acts_and_can_go_first(node, self.whole, self.facts)
        )

    def _in_python(self, part: ast.AST) -> ast.AST | None:
        if isinstance(part, _DEFERRED) or syntax.path_of(part):
            return part
        if isinstance(part, ast.expr) and self._is_work(part):
            inner = syntax.map_children(part, lambda child: syntax.replace(child, self._in_jax))
            return self.peel(inner, "value", "result", role=Role.VALUE) if _is_worth_a_name(part, self.facts) else inner
        return None

    def _in_jax(self, part: ast.AST) -> ast.AST | None:
        if isinstance(part, _DEFERRED) or syntax.path_of(part):
            return part
        if not (isinstance(part, ast.expr) and self._stays(part)):
            return None
        spelt, has_calls = syntax.text(part), any(isinstance(node, ast.Call) for node in names.walk(part))
        if spelt not in self._peeled or has_calls:
            inner = syntax.map_children(part, lambda child: syntax.replace(child, self._in_python))
            call = self.facts.call(part)
            is_drawn = any(_is_a_host_draw(node, self.facts) for node in names.walk(part))
            self._peeled[spelt] = self.peel(inner, *(["draw"] if is_drawn else _names_for_a_part(part, call)), "given")
        return syntax.load(syntax.text(self._peeled[spelt]))


def _acts_and_can_go_first(call: ast.Call, statement: ast.stmt, facts: Facts) -> bool:
    """Whether it is a call of the project's own, inside arithmetic, that does more than to compute and to store."""
    scope = facts.scope.original
    if facts.call(call) or getattr(statement, "value", None) is call or not calls_at(call, scope):
        return False
    found = (one for one in effects([ast.Expr(ast.Tuple([call]))], facts) if isinstance(one, Blocked))
    if all(isinstance(one, Storing | Printing | LayerUse) for one in found):
        return False
    rest = syntax.replace(syntax.header_of(statement), {call: ast.Constant(None)}.get)
    targets = set(names.walk(getattr(statement, "targets", [])))
    own, others = accesses(call, scope), [
        one for one in accesses(rest, scope) if not (one.is_store and one.node in targets)
    ]
    return not any(a.word == b.word and (a.is_store or b.is_store) for a in own for b in others)


def _names_for_a_part(part: ast.expr, call: LibraryCall | None) -> list[str]:
    source = call.args[0] if call and call.args else getattr(part, "value", getattr(part, "func", part))
    word = (syntax.path_of(source) or syntax.root_of(source) or "").rpartition(".")[2].strip("_").lower()
    cuts = isinstance(part, ast.Subscript) and any(isinstance(one, ast.Slice) for one in names.walk(part.slice))
    if not word.isidentifier() or (call and call.qualified not in ("next", *_CONVERSIONS)):
        return []
    if isinstance(part, ast.Call):
        return [f"next_{singular(word) or word}" if call and call.qualified == "next" else f"{word}_value"]
    return [f"{word}_batch"] if cuts else list(filter(None, [singular(word), f"this_{word}", f"other_{word}"]))


def only_sets_variables(statement: ast.stmt) -> bool:
    """Of a compound statement: whether it sets something, and control goes on after it."""
    inner = [node for node in names.walk_scope(statement) if isinstance(node, ast.stmt) and node is not statement]
    leaves = syntax.loop_exits([statement]) or any(isinstance(node, ast.Raise) for node in inner)
    return bool(inner and not leaves and (names.changes(statement) or _calls_methods(inner)))


def _calls_methods(block: Block) -> bool:
    return all(
        isinstance(one, ast.Expr) and isinstance(getattr(one.value, "func", None), ast.Attribute) for one in block
    )


_DEFERRED = ast.Lambda | names.Comprehension | ast.IfExp | ast.BoolOp


def _is_array(node: ast.expr, facts: Facts, varying: frozenset[str]) -> bool:
    value = facts.value(node)
    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("append", "extend", "insert"):
        return bool(facts.call(node)) and value.traced
    is_opaque = isinstance(node, ast.Call) and value.kind == "unknown" and not facts.call(node)
    is_traced = value.traced or (is_opaque and heat_of(facts.scope).avoidable(node) > 0)
    return is_traced and value.kind not in ("number", "numpy", "str") and not stays_in_python(node, facts, varying)


def _is_worth_a_name(node: ast.expr, facts: Facts) -> bool:
    operations = [part for part in names.walk(node) if isinstance(part, ast.Call | ast.BinOp | ast.Compare)]
    return len(operations) > 1 or any(isinstance(part, ast.Call) and not facts.call(part) for part in operations)


def stays_in_python(node: ast.expr, facts: Facts, varying: frozenset[str]) -> bool:
    """A conversion, a call of NumPy or with an effect, a lookup by a counter, or arithmetic that needs 64 bits."""
    value, draws = facts.value(node), any(_is_a_host_draw(part, facts) for part in names.walk(node))
    changes = draws or not varying.isdisjoint(names.reads(node))
    if draws and isinstance(node, ast.BinOp) and not value.traced:
        return True
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
        is_cut = any(isinstance(p, ast.Slice) and varying & names.reads(p) for p in syntax.index_parts(node.slice))
        seen = facts.scope.run.at(syntax.line_of(node), syntax.path_of(node.value) or "-")
        kinds = {facts.value(node.value).kind, *(one.kind for one in seen[:1])}
        is_table = "array" not in kinds and not kinds.isdisjoint(("list", "tuple", "dict", "numpy"))
        is_moving = not varying.isdisjoint(names.reads(node.slice)) and not facts.traced(node.slice)
        is_moving |= facts.traced(node.slice) and _is_a_list(node.value, facts)
        # A cut whose length keeps changing is compiled for each. In a step it can become a mask.
        is_cut = is_cut and not (value.kind == "array" and _has_an_open_end(node, varying))
        return not syntax.is_at(node) and (is_cut or (is_table and is_moving))
    if isinstance(node, ast.Call):
        call = facts.call(node)
        if call and call.qualified == "next":
            return True
        if call and call.qualified == "len" and call.args:
            measured = facts.value(call.args[0])
            is_object = measured.kind == "object" or syntax.path_of(call.args[0]) == facts.scope.receiver
            return is_object or (changes and not (measured.numeric or measured.traced))
        if call and (call.qualified in _CONVERSIONS or call.qualified.startswith(library.HOST_RANDOM)):
            is_given = facts.scope.run.calls > 1 and not names.reads(call.args).isdisjoint(facts.scope.parameters)
            return changes or is_given or value.traced or call.qualified not in ("float", "int", "bool")
        if call:
            return call.library in ("numpy", "math", "builtin") and changes and not value.traced
        origins = origins_of(node.func, facts.scope)
        return any(origin.dotted.startswith(library.HOST_RANDOM) for origin in origins)
    # A power may be too large to pass, so the arithmetic that brings it back down stays with it.
    parts = names.walk(node) if value.kind == "number" and isinstance(node, ast.BinOp) else [node]
    return changes and not value.traced and any(map(_is_exact, parts))


def _is_a_host_draw(node: ast.AST, facts: Facts) -> bool:
    call = facts.call(node)
    return call is not None and call.qualified.startswith(library.HOST_RANDOM)


def is_numpy_on_arrays(statement: ast.stmt, facts: Facts) -> bool:
    """Whether it gives a variable what NumPy computes from JAX arrays. JAX can do that, if no NumPy value is kept."""
    value = pair[1] if (pair := syntax.assigned(statement)) else ast.Constant(None)
    calls = filter(None, map(facts.call, names.walk(value)))
    fed = (call for call in calls if call.library == "numpy" and any(map(facts.traced, call.args)))
    return any(call.op.role != "constructor" and call.name not in ("array", "asarray") for call in fed)


def _is_a_list(node: ast.expr, facts: Facts) -> bool:
    """Of things that only Python can choose among."""
    return facts.value(node).kind in ("list", "dict") and not syntax.is_generated(node)


def _has_an_open_end(node: ast.Subscript, varying: frozenset[str]) -> bool:
    cuts = (part for part in syntax.index_parts(node.slice) if isinstance(part, ast.Slice))
    return any(sum(bool(b and varying & names.reads(b)) for b in (cut.lower, cut.upper)) == 1 for cut in cuts)


def _is_exact(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare) or isinstance(getattr(node, "op", None), ast.Pow | ast.Mod | ast.FloorDiv)


def is_array_statement(statement: ast.stmt, facts: Facts, varying: frozenset[str] = frozenset()) -> bool:
    value = getattr(statement, "value", None)
    if value is None or isinstance(statement, ast.Expr) or not _has_plain_targets(statement):
        return False
    parts = value.elts if isinstance(value, ast.Tuple) else [value]
    is_seen = was_seen_to_give_arrays(statement, facts) and not any(
        stays_in_python(part, facts, varying) for part in parts
    )
    return is_seen or all(_is_array(part, facts, varying) for part in parts)


def calls_for_its_stores(statement: ast.stmt, facts: Facts) -> bool:
    """Whether it is a call of the project's own that leaves its results in objects, or a store to an item."""
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    if isinstance(statement, ast.Assign | ast.AugAssign) and isinstance(targets[0], ast.Subscript):
        return facts.value(targets[0].value).kind in ("list", "dict") and _is_array(statement.value, facts, frozenset())
    is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
    return is_call and any(one.is_store for one in accesses(statement, facts.scope.original))
