"""Move code into a jitted function of its own, out of a function that cannot be jitted whole.

That is done for a `scan` or a `cond`, which outside `jit` is compiled again on every call, and for the arithmetic on
which a command was measured to lose its time. Prints, host draws and conversions to Python stay where they are.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from jaxrewrite.api import (
    Block,
    Blocked,
    Compiled,
    Facts,
    Lifetime,
    Scope,
    Site,
    at_entry,
    callee_of,
    is_jitted,
    library,
    names,
    syntax,
)
from jaxrewrite_transforms.eager import local_step, ragged, spans, splitting, top_level_step
from jaxrewrite_transforms.eager.function_values import liftable
from jaxrewrite_transforms.eager.on_the_host import feeding_from_the_host
from jaxrewrite_transforms.eager.step_function import Helper, Span

_MOST_STATEMENTS = 60


@dataclass(eq=False)
class _Loop:
    """One that stays in Python."""

    lifetime: Lifetime
    starts: int | None
    """How often the command began it, if that is known."""
    steps: Block = field(default_factory=list)
    """The definitions that go before it."""


@dataclass
class Mover:
    site: Site
    scope: Scope
    helpers: Block = field(default_factory=list)
    """The definitions that go before the function."""
    obstacle: Blocked | None = None
    """Why the costliest statement that could not move has to stay."""
    _obstacle_cost: float = 0.0
    _padding: str = ""
    _steps: list[str] = field(default_factory=list)
    """The jitted functions that were made, as they are called."""
    _loops: list[_Loop] = field(default_factory=list)

    def block(self, block: Block, facts: Facts, live: frozenset[str], varying: frozenset[str] = frozenset()) -> Block:
        """Raises `Blocked` unless each of lax's loops that a rule has made can move."""
        unmoved = block
        if self.site.heat.pays_for_compiling(block) and len(block) <= _MOST_STATEMENTS:
            block = self._with_hot_spans_moved(block, facts, live, varying)
        done: Block = []
        position = 0
        while position < len(block):
            statement, here = block[position], facts.after(block[:position])
            loop = _loop_at_start(block[position:], here) if self.scope.parent or varying else []
            position += len(loop) or 1
            after = names.live_before(block[position:], live)
            if loop:
                done += self._moved_loop(Span(self.site, loop, here, after, varying))
            elif isinstance(statement, ast.If | ast.For | ast.While | ast.With) or _only_awaits_an_interrupt(statement):
                # Nothing is known of what a helper returns, so the statements that it stands for are asked.
                own = (k for k, one in enumerate(unmoved) if syntax.blocks_of(one) == syntax.blocks_of(statement))
                here = facts.after(unmoved[: next(own)]) if unmoved is not block else here
                done += self._compound(statement, here, after, varying)
            elif isinstance(statement, ast.FunctionDef) and self._runs_eagerly(statement):
                done.append(self._local_function(statement, here))
            elif self.scope.parent and _compiles([statement], here):
                raise Blocked(statement, "its loop is inside a local function, where no jit can go around it")
            else:
                done.append(statement)
        return done

    @property
    def has_moved(self) -> bool:
        return bool(self._steps)

    @property
    def has_padded(self) -> bool:
        return bool(self._padding)

    def whole(self, block: Block, facts: Facts) -> Block:
        """All the statements of a function in one helper. Raises `Blocked` if there is none."""
        span = Span(self.site, block, facts, frozenset(), frozenset(), is_hot=True)
        return self._called(self._helper(span, is_whole=True), "compiled")

    def _runs_eagerly(self, function: ast.FunctionDef) -> bool:
        if not self.scope.parent or syntax.is_generated(function) or function.decorator_list:
            return False
        inner = self.scope.nested(function)
        is_eager = inner.run.eager_calls > 0 and not is_jitted(inner)
        return is_eager and _has_loop(function.body) and self.site.heat.pays_for_compiling(function.body)

    def _local_function(self, function: ast.FunctionDef, facts: Facts) -> ast.stmt:
        """Its own loops get their steps. A loop around its definition may not be around its calls."""
        outer, inner = (self.scope, self._loops), self.scope.nested(function)
        written = (node for node in self.scope.original.own_nodes if isinstance(node, ast.FunctionDef))
        inner.original = self.scope.original.nested(next(node for node in written if node.lineno == function.lineno))
        shared = (node.names for node in inner.own_nodes if isinstance(node, ast.Nonlocal | ast.Global))
        self.scope, self._loops = inner, []
        try:
            body = self.block(function.body, at_entry(inner, facts), frozenset().union(*shared))
        finally:
            self.scope, self._loops = outer
        return syntax.changed(function, body=body)

    def _moved_loop(self, span: Span) -> Block:
        try:
            return self._called(self._helper(span), "loop")
        except Blocked:
            if span.varying or self.scope.run.calls != 1 or not self.has_moved:
                raise
        return span.block  # It runs once, and so is compiled once.

    def _compound(self, statement: ast.stmt, facts: Facts, live: frozenset[str], varying: frozenset[str]) -> Block:
        loops, written, had_moved = [], statement, len(self._steps)
        is_used_up = isinstance(statement, ast.For) and live.isdisjoint(names.binds(statement.target))
        if isinstance(statement, ast.For | ast.While):
            statement = splitting.without_idle_assignments(statement, facts)
        if isinstance(statement, ast.Try):
            live |= names.reads([*statement.handlers, *statement.orelse, *statement.finalbody])
        if isinstance(statement, ast.For | ast.While):
            live, varying = live | names.live_before([statement], live), varying | names.changes(statement) | {""}
            loops = [_Loop(Lifetime(statement, self.scope.original), self.site.heat.repeats(statement))]
        fields = [name for name in syntax.BLOCK_FIELDS if getattr(statement, name, None)]
        inside = facts if isinstance(statement, ast.Try) else facts.inside(statement)
        fields = fields[:1] if isinstance(statement, ast.Try) else fields
        self._loops += loops
        try:
            blocks = {name: self.block(getattr(statement, name), inside, live, varying) for name in fields}
        finally:
            del self._loops[len(self._loops) - len(loops) :]
        if len(self._steps) == had_moved:
            return [written]
        statement = syntax.changed(statement, **blocks)
        if isinstance(statement, ast.For) and is_used_up:
            statement = feeding_from_the_host(self.site, statement, facts, self._steps)
        return [*(step for loop in loops for step in loop.steps), statement]

    def _with_hot_spans_moved(self, block: Block, start: Facts, live: frozenset[str], varying: frozenset[str]) -> Block:
        parted = splitting.parted(self.site, block, start, varying)
        pieces, done, unmoved, is_moved = parted.block, Block(), Block(), False

        def span_of(run: spans.Run, *more: ast.stmt) -> Span:
            placed = {*done, *run.before, *run.span, *more}
            needed = _captured(names.live_before([s for s in pieces if s not in placed], live), start.after(pieces))
            facts, own = start.after([*unmoved, *run.before]), parted.rejoined([*run.span, *more])
            needed |= self._globals_set_elsewhere(own)
            changing = varying | parted.temporaries if varying else varying
            return Span(self.site, own, facts, needed, changing, is_hot=True, taken_from=parted.tables)

        def joins(run: spans.Run, group: Block) -> bool:
            span, statement = span_of(run, *group), group[-1]
            if not parted.totals.isdisjoint(group) or not _computes(
                statement, span.facts.after([*run.span, *group[:-1]]), varying
            ):
                return False
            try:
                self._helper(replace(span, site=self.site.aside()))
            except Blocked as obstacle:
                if varying or self.scope.parent or _has_loop(group):  # A script's line that runs once wants no jit.
                    self._note(obstacle, statement)
                return False
            return True

        for run in spans.runs(pieces, start, joins, self.site.heat.meets_new_shapes):
            is_repeated = bool(varying) or self.scope.run.calls > 1 or _has_loop(run.span)
            spans.take_in_constants(run, span_of(run).live)
            moved, span = run.span, span_of(run)
            if is_repeated and self.site.heat.pays_for_compiling(run.span) and _would_gain(run.span, span.facts):
                with suppress(Blocked):
                    moved = self._called(self._helper(span, is_whole=True), "step" if varying else "compiled")
                    is_moved = True
            own = [*run.before, *moved, *run.after]
            done += [statement for statement in pieces if statement in own] if moved is run.span else own
            unmoved += [*run.before, *run.span, *run.after]
            pieces = [s for s in pieces if s not in run.span or moved is run.span]
        return parted.inlined(done, live) if is_moved else block

    def _globals_set_elsewhere(self, block: Block) -> frozenset[str]:
        """If a step kept one to itself, the script would end with an older value in it."""
        if self.scope.parent:
            return frozenset()
        lines = {getattr(node, "lineno", 0) for node in names.walk(block)}
        stores = (n for n in self.scope.own_nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
        return frozenset(node.id for node in stores if node.lineno not in lines)

    def _note(self, obstacle: Blocked, statement: ast.stmt) -> None:
        if not syntax.blocks_of(statement) and (cost := self.site.heat.avoidable(statement)) > self._obstacle_cost:
            self.obstacle, self._obstacle_cost = obstacle, cost

    def _helper(self, span: Span, *, is_whole: bool = False) -> Helper:
        """Raises `Blocked` if there is none. With `is_whole`, the span alone has to be worth compiling."""
        obstacles = {}
        for make in self._makers(span, is_whole):
            try:
                with span.site.tentatively():
                    return make(span)
            except Blocked as blocked:
                obstacles[make] = blocked
        # A step for one loop asks least, so its obstacle is the one that a person too would have to remove.
        raise next((why for make, why in obstacles.items() if isinstance(make, partial)), [*obstacles.values()][-1])

    def _makers(self, span: Span, is_whole: bool) -> Iterator[Callable[[Span], Helper]]:
        """The plainest first. A step for one loop reads better than rebuilt objects, but is compiled at each start."""
        is_local = self.scope is not self.scope.top  # What it closes over would have to be passed, or be static.
        yield from [top_level_step.helper_for] * (not is_local)
        loops = [
            loop
            for loop in self._loops
            if loop.starts
            and self.site.heat.pays_for_compiling(span.block if is_whole else loop.lifetime.statement, loop.starts)
        ]
        has_objects = bool(self.scope.run) and not is_local and bool(top_level_step.objects_in(span))
        if (loops or has_objects) and self.site.prefers("plain"):
            loops, has_objects = [], False
        steps = {loop: partial(local_step.helper_for, lifetime=loop.lifetime) for loop in loops}
        yield from (step for loop, step in steps.items() if loop.starts == 1)
        yield from [top_level_step.helper_with_objects] * has_objects
        yield from [top_level_step.helper_for] * is_local
        yield from (step for loop, step in steps.items() if loop.starts != 1)

    def _called(self, helper: Helper, what: str) -> Block:
        lifetime = helper.region.lifetime
        if helper.padded and not self._padding:
            self._padding = self._padding_function()
        definitions, calling = (local_step.written if lifetime else top_level_step.written)(helper, what, self._padding)
        home = next((loop.steps for loop in self._loops if loop.lifetime is lifetime), self.helpers)
        home += definitions
        [name] = names.binds(definitions[-1])
        self._steps.append(f"{self.scope.top.receiver}.{name}" if self.scope.top.owner and not lifetime else name)
        self.site.session.ledger.append(Compiled(tuple(helper.region.block)))
        return calling

    def _padding_function(self) -> str:
        """Defines it, and returns how it is called."""
        top = self.scope.top
        function = ragged.padding_function(self.site)
        [name] = names.binds(function)
        self.helpers.append(syntax.changed(function, decorator_list=[syntax.load("staticmethod")] * bool(top.owner)))
        return f"{top.receiver}.{name}" if top.owner else name


def _only_awaits_an_interrupt(statement: ast.stmt) -> bool:
    """Any other handler may rely on an error that a compiled step would not raise."""
    return isinstance(statement, ast.Try) and all(
        handler.type and syntax.text(handler.type) == "KeyboardInterrupt" for handler in statement.handlers
    )


def _captured(needed: frozenset[str], facts: Facts) -> frozenset[str]:
    functions = facts.closures_in([syntax.load(name) for name in needed])
    return needed.union(*map(names.captures, functions))


def _computes(statement: ast.stmt, facts: Facts, varying: frozenset[str]) -> bool:
    """Whether all that it does is to give variables, fields or the result new arrays."""
    if isinstance(statement, ast.If | ast.For | ast.While):
        return splitting.only_sets_variables(statement)
    if splitting.calls_for_its_stores(statement, facts):
        return True
    if not isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return) or statement.value is None:
        return False
    return splitting.is_array_statement(statement, facts, varying)


def _would_gain(block: Block, facts: Facts) -> bool:
    """Not if it only passes values on, is one operator, or calls one function that has a jit or gets one."""
    kinds = ast.Call | ast.BinOp | ast.UnaryOp | ast.Compare | ast.Subscript | ast.AugAssign | ast.For | ast.While
    operations = [node for node in names.walk(block) if isinstance(node, kinds) and not syntax.path_of(node)]
    match operations:
        case [ast.BinOp() | ast.UnaryOp() | ast.Compare()]:
            return False
        case [ast.Call(function)] if callee := callee_of(function, facts):
            return not (is_jitted(callee) or any(liftable(callee)))
        case [ast.Call() as node] if call := facts.call(node):
            return call.op.role != "elementwise" and not call.qualified.startswith("flax.linen.")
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
