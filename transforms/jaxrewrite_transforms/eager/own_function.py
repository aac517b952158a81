"""Move code into a jitted function of its own, out of a function that cannot be jitted whole.

That is done for a `scan` or a `cond`, which outside `jit` is compiled again on every call, and for the arithmetic on
which a command was measured to lose its time. Stores, prints and conversions to Python stay where they are.
"""

from __future__ import annotations

import ast
import keyword
import re
from dataclasses import dataclass, field, replace

from jaxrewrite.api import (
    Block,
    Blocked,
    Compiled,
    Facts,
    Scope,
    Site,
    assign,
    call,
    define,
    library,
    names,
    pack,
    quoted,
    syntax,
    tidy,
)
from jaxrewrite_transforms.eager import spans
from jaxrewrite_transforms.shared.jitting import hazards, host_numbers
from jaxrewrite_transforms.shared.jitting.region import Region
from jaxrewrite_transforms.shared.jitting.statics import jit_decorator
from jaxrewrite_transforms.shared.jitting.tracing import made_traceable

_MOST_STATEMENTS = 60


@dataclass(frozen=True)
class _Helper:
    region: Region
    """Its body, which returns what the code after it needs."""
    static: list[str]
    targets: list[ast.expr]
    """What the call assigns to. Empty if the call is returned."""


@dataclass
class Mover:
    site: Site
    scope: Scope
    helpers: Block = field(default_factory=list)
    obstacle: Blocked | None = None
    """Why the costliest statement that could not move has to stay."""
    _obstacle_cost: float = 0.0

    def block(self, block: Block, facts: Facts, live: frozenset[str], varying: frozenset[str] = frozenset()) -> Block:
        """Raises `Blocked` unless each of lax's loops that a rule has made can move."""
        if self.site.heat.is_hot(block) and len(block) <= _MOST_STATEMENTS:
            block = self._with_hot_spans_moved(block, facts, live, varying)
        done: Block = []
        position = 0
        while position < len(block):
            statement, here = block[position], facts.after(block[:position])
            span = _loop_at_start(block[position:], here) if self.scope.parent or varying else []
            position += len(span) or 1
            after = names.live_before(block[position:], live)
            if span:
                done.append(self._called(self._helper(span, here, after, varying), "loop"))
            elif isinstance(statement, ast.If | ast.For | ast.While | ast.With):
                done.append(self._compound(statement, here, after, varying))
            elif self.scope.parent and _compiles([statement], here):
                raise Blocked(statement, "its loop is inside a local function")
            else:
                done.append(statement)
        return done

    def _compound(self, statement: ast.stmt, facts: Facts, live: frozenset[str], varying: frozenset[str]) -> ast.stmt:
        if isinstance(statement, ast.For | ast.While):
            live, varying = live | names.live_before([statement], live), varying | names.changes(statement) | {""}
        fields = [name for name in syntax.BLOCK_FIELDS if getattr(statement, name, None)]
        blocks = {name: self.block(getattr(statement, name), facts.inside(statement), live, varying) for name in fields}
        return syntax.changed(statement, **blocks)

    def _with_hot_spans_moved(self, block: Block, start: Facts, live: frozenset[str], varying: frozenset[str]) -> Block:
        parted = spans.parted(self.site, block, start, varying)
        pieces, done, is_moved = parted.block, Block(), False

        def needed_after(run: spans.Run, *more: ast.stmt) -> frozenset[str]:
            placed = {*done, *run.before, *run.span, *more}
            return self._captured(names.live_before([s for s in pieces if s not in placed], live), start.after(pieces))

        def joins(run: spans.Run, group: Block) -> bool:
            facts, statement = start.after([*done, *run.before]), group[-1]
            if not _computes(statement, facts.after([*run.span, *group[:-1]])):
                return False
            trial = replace(self, site=self.site.aside())
            try:
                trial._helper([*run.span, *group], facts, needed_after(run, *group), varying, is_hot=True)
            except Blocked as obstacle:
                if varying or self.scope.parent or _has_loop(group):  # A script's line that runs once wants no jit.
                    self._note(obstacle, statement)
                return False
            return True

        for run in spans.runs(pieces, start, joins):
            is_repeated = bool(varying) or self.site.heat.calls > 1 or _has_loop(run.span)
            moved = run.span
            facts = start.after([*done, *run.before])
            if is_repeated and self.site.heat.is_hot(run.span) and _would_gain(run.span, facts):
                helper = self._helper(run.span, facts, needed_after(run), varying, is_hot=True)
                moved, is_moved = [self._called(helper, "step" if varying else "compiled")], True
            pieces = [s for s in pieces if s not in run.span or moved is run.span]
            done += [*run.before, *moved, *run.after]
        return tidy.inline(done, parted.temporaries, live, width=200) if is_moved else block

    def _captured(self, needed: frozenset[str], facts: Facts) -> frozenset[str]:
        functions = facts.closures_in([syntax.load(name) for name in needed])
        return needed.union(*map(names.captures, functions))

    def _note(self, obstacle: Blocked, statement: ast.stmt) -> None:
        if not syntax.blocks_of(statement) and (cost := self.site.heat.avoidable(statement)) > self._obstacle_cost:
            self.obstacle, self._obstacle_cost = obstacle, cost

    def _helper(
        self, block: Block, facts: Facts, live: frozenset[str], varying: frozenset[str], *, is_hot: bool = False
    ) -> _Helper:
        last = block[-1]
        if syntax.loop_exits(block[:-1] if isinstance(last, ast.Return) else block):
            raise Blocked(last, "the code around its loop may leave the function")
        if is_hot and self.site.heat.meets_new_shapes(block):
            raise Blocked(last, "its shapes keep changing, and each would compile anew", "pad to a few sizes")
        fields = self._fields(block, facts)
        stored = [path for path in fields if _is_stored(path, block)]
        inside = facts.binding({name: facts.value(_expression(path)) for path, name in fields.items()})
        body = syntax.replace(block, lambda node: _as_variable(node, fields))
        outputs = [name for name in names.binds(block) if name in live]
        results = [*outputs, *(fields[path] for path in stored)]
        if isinstance(last, ast.Return) and stored:
            raise Blocked(last, "it stores before it returns")
        if not isinstance(last, ast.Return):
            self._require_arrays(results, inside.after(body), last)
            body = tidy.inline([*body, ast.Return(pack(results))], results)
        paths = {name: path for path, name in fields.items()}
        changing = frozenset(
            [*varying, *(name for name, path in paths.items() if not _is_constant(path, facts, varying))]
        )
        region = Region(self.site, body, inside, self._inputs(body, inside, fields, is_hot), paths, changing, is_hot)
        region = made_traceable(region, ()) if is_hot else region
        region = self._with_host_arithmetic_outside(region)
        targets = [] if isinstance(last, ast.Return) else [*map(syntax.load, outputs), *map(_expression, stored)]
        return _Helper(region, hazards.check(region), targets)

    def _with_host_arithmetic_outside(self, region: Region) -> Region:
        """What Python computes from the inputs alone, and more exactly, is computed by the call."""
        inner = _bound_in_any_scope(region.block)
        own, moved, paths = set(names.walk(region.block)), {}, dict(region.paths)
        for node, _ in host_numbers.narrowed(replace(region, site=self.site.aside()), region.inputs):
            if node in own and inner.isdisjoint(names.reads(node)):
                spelt = syntax.text(region.source_of(node))
                name = next((name for name, path in paths.items() if path == spelt), None)
                name = name or self.site.fresh(*_names_for(node))
                own -= set(names.walk(node))
                moved[node], paths[name] = syntax.load(name), spelt
        if not moved:
            return region
        block = syntax.replace(region.block, moved.get)
        added = {syntax.text(new): region.facts.value(node) for node, new in moved.items()}
        inputs = tuple(name for name in (*region.inputs, *added) if name in names.live_before(block))
        varying = region.varying.union(added)
        return replace(
            region, block=block, facts=region.facts.binding(added), inputs=inputs, paths=paths, varying=varying
        )

    @staticmethod
    def _require_arrays(results: list[str], facts: Facts, at: ast.stmt) -> None:
        for name in results:
            if facts.value(syntax.load(name)).kind in ("number", "numpy", "callable") or not facts.is_bound(name):
                raise Blocked(at, f"`{name}` is not always a JAX array, and jit returns nothing else")

    def _inputs(self, body: Block, facts: Facts, fields: dict[str, str], is_hot: bool) -> tuple[str, ...]:
        scope, needed = self.scope, names.live_before(body)
        variables = [*scope.parameters, *names.binds(scope.body)]
        if scope.parent is None:
            variables = [name for name in variables if name in scope.module.rebound or name in _guarded(scope)]
        if scope.parent and needed & scope.imports.keys():
            raise Blocked(body, "the function imports its libraries for itself")
        made = [name for name in facts.bound if name.isidentifier() and name not in scope.locals]
        inputs = tuple(name for name in dict.fromkeys([*variables, *made, *fields.values()]) if name in needed)
        for name in inputs:
            kind = facts.value(syntax.load(name)).kind
            is_fresh = kind == "callable" and name not in scope.parameters and not is_hot
            if not facts.is_bound(name) or is_fresh or kind == "range":
                raise Blocked(body, f"`{name}` cannot be passed to a jitted function")
        return inputs

    def _called(self, helper: _Helper, what: str) -> ast.stmt:
        region, scope = helper.region, self.scope
        name = self.site.fresh(f"_{scope.word.strip('_')}_{what}" if scope.parent else f"compiled_{what}")
        decorators, function = [jit_decorator(self.site, helper.static)], _expression(name)
        body, inputs = region.block, list(region.inputs)
        if scope.owner:
            if not scope.receiver:
                raise Blocked(body, "a static method cannot reach a helper of its class")
            decorators.insert(0, syntax.load("staticmethod"))
            function = ast.Attribute(syntax.load(scope.receiver), name, ast.Load())
        self.helpers.append(syntax.changed(define(name, inputs, body), decorator_list=decorators))
        self.site.session.ledger.append(Compiled(tuple(body)))
        result = call(function, *(region.paths.get(one, one) for one in inputs))
        return assign(pack(helper.targets), result) if helper.targets else ast.Return(result)

    def _fields(self, block: Block, facts: Facts) -> dict[str, str]:
        """A parameter for each field of an object or a dict of settings, so that a later change to it is seen."""
        called = {node.func for node in names.walk(block) if isinstance(node, ast.Call)}
        own, taken = _bound_in_any_scope(block), names.mentions(block) | self.scope.locals
        found: dict[str, str] = {}
        for node in names.walk(block):
            base, path = getattr(node, "value", None), syntax.path_of(node)
            if not (path and isinstance(base, ast.Name) and base.id not in own and self._is_holder(base, block, facts)):
                continue
            callee = facts.scope.callee(node, facts) if node in called and isinstance(node, ast.expr) else None
            # What is called, and was not seen among the object's own attributes, comes from its class.
            held = dict(Region(self.site, block, facts, ()).recorded_parts(base.id)) if node in called else {}
            is_method = bool(callee.receiver if callee else held and path not in held)
            if not is_method and isinstance(node, ast.Attribute):
                self._require_plain_field(node, block, facts)
            if path not in found and not is_method:
                word = re.findall(r"[^\W\d]\w*", path)[-1]
                is_free = word not in taken and word not in found.values() and not facts.qualified(syntax.load(word))
                is_free &= (
                    word.isidentifier() and not keyword.iskeyword(word) and word not in self.scope.module.scope.locals
                )
                found[path] = (
                    word
                    if is_free
                    else self.site.fresh(f"own_{word}" if base.id == self.scope.receiver else f"{base.id}_{word}")
                )
        if any(_is_stored(path, block) for path in found) and _uses_whole(block, found):
            raise Blocked(block, "it calls a method that may read what it has just stored")
        return found

    def _require_plain_field(self, node: ast.Attribute, block: Block, facts: Facts) -> None:
        """A property is read once, before the block, where it may have been read again and again inside."""
        members = self.scope.project.origins.members(node.value, node.attr, self.scope.original)
        if any(member.is_property for member in members):
            if syntax.root_of(node) in names.changes(block):
                raise Blocked(
                    node, f"{quoted(node)} may read what the same code stores", "keep that state in variables"
                )
            self.site.require_pure([ast.Return(node)], facts)

    def _is_holder(self, base: ast.Name, block: Block, facts: Facts) -> bool:
        """Whether it is an object or a dict that jit cannot take whole, or that the block stores to."""
        if facts.qualified(base) or (self.scope.parent and self.scope.owner_of(base.id) is not self.scope):
            return False
        stores = (n for n in names.walk(block) if isinstance(getattr(n, "ctx", None), ast.Store) and n is not base)
        if base.id == self.scope.receiver or any(syntax.root_of(n) == base.id and syntax.path_of(n) for n in stores):
            return True
        parts = [seen for _, seen in Region(self.site, block, facts, ()).recorded_parts(base.id)]
        is_settings = parts and parts[0].kind == "dict" and any(seen.kind in ("str", "int", "bool") for seen in parts)
        return bool(is_settings or (parts and parts[0].kind == "object" and parts[0].role != "tree"))


def _names_for(node: ast.expr) -> list[str]:
    match node:
        case ast.BinOp(ast.Constant(1), ast.Sub(), ast.Name(name)):
            return [f"one_minus_{name}"]
        case ast.BinOp(ast.Name(left), ast.Sub(), ast.Name(right)):
            return [f"{left}_minus_{right}"]
        case ast.BinOp(_, op):
            return [{ast.Sub: "difference", ast.Mod: "remainder", ast.Mult: "product"}.get(type(op), "given")]
    return ["holds"]


def _expression(path: str) -> ast.expr:
    return pack([path])


def _bound_in_any_scope(block: Block) -> set[str]:
    """With the parameters and variables of its local functions, lambdas and comprehensions."""
    nodes = list(names.walk(block))
    stored = (node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    return {*names.binds(block), *stored, *(node.arg for node in nodes if isinstance(node, ast.arg))}


def _as_variable(node: ast.AST, fields: dict[str, str]) -> ast.AST | None:
    name = fields.get(syntax.path_of(node) or "")
    if name is None:
        return None
    variable = ast.Name(name, getattr(node, "ctx", ast.Load()))
    return variable if syntax.is_generated(node) else ast.copy_location(variable, node)


def _is_stored(path: str, block: Block) -> bool:
    return any(isinstance(getattr(n, "ctx", None), ast.Store) and syntax.path_of(n) == path for n in names.walk(block))


def _uses_whole(block: Block, fields: dict[str, str]) -> bool:
    stored = {re.split(r"[.\[]", path)[0] for path in fields if _is_stored(path, block)}
    return not stored.isdisjoint(names.reads(syntax.replace(block, lambda node: _as_variable(node, fields))))


def _is_constant(path: str, facts: Facts, varying: frozenset[str]) -> bool:
    node = _expression(path)
    if isinstance(node, ast.Attribute):
        return not facts.scope.project.attribute_may_change(facts.scope.module, node.attr)
    return syntax.root_of(node) not in varying


def _guarded(module: Scope) -> list[str]:
    """The globals that are set under an `if`, and so are not there when the module is imported."""
    return names.binds([statement for statement in module.body if isinstance(statement, ast.If | ast.With)])


def _computes(statement: ast.stmt, facts: Facts) -> bool:
    """Whether all that it does is to give variables, fields or the result new arrays."""
    if isinstance(statement, ast.If | ast.For | ast.While):
        inner = [node for node in names.walk_scope(statement) if isinstance(node, ast.stmt) and node is not statement]
        return bool(names.changes(statement)) and not any(isinstance(node, ast.Return | ast.Raise) for node in inner)
    if not isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return) or statement.value is None:
        return False
    return spans.is_array_statement(statement, facts)


def _would_gain(block: Block, facts: Facts) -> bool:
    """Not if all that it does is to pass values on, or to call one function that has a jit already."""
    kinds = ast.Call | ast.BinOp | ast.UnaryOp | ast.Compare | ast.Subscript | ast.AugAssign | ast.For | ast.While
    operations = [node for node in names.walk(block) if isinstance(node, kinds) and not syntax.path_of(node)]
    match operations:
        case [ast.Call(function)] if callee := facts.scope.callee(function, facts):
            return not callee.is_jitted
    return bool(operations)


def _has_loop(block: Block) -> bool:
    return any(
        isinstance(node, ast.For | ast.While | names.Comprehension) or getattr(node, "attr", "") in library.CONTROL_FLOW
        for node in names.walk(block)
    )


def _loop_at_start(block: Block, facts: Facts) -> Block:
    """The statements from the first on that make up one loop: its functions, and all that uses them."""
    first = block[0]
    if not isinstance(first, ast.FunctionDef):
        return [first] if not syntax.blocks_of(first) and _compiles([first], facts) else []
    functions, end = {first.name}, 0
    for position, statement in enumerate(block):
        if not functions.isdisjoint(names.reads(statement)):
            end = position
            functions.update(s.name for s in block[: end + 1] if isinstance(s, ast.FunctionDef))
    return block[: end + 1] if end and syntax.is_generated(first) and _compiles(block[: end + 1], facts) else []


def _compiles(block: Block, facts: Facts) -> bool:
    return any(
        isinstance(node, ast.Call)
        and syntax.is_generated(node)
        and (facts.qualified(node.func) or "").removeprefix("jax.lax.") in library.CONTROL_FLOW
        for node in names.walk(block)
    )
