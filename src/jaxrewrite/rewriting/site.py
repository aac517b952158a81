"""A statement as a rule sees it: its block, what is known there, and the means to build its replacement."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from jaxrewrite.analysis.effects import effects
from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.inference.recorded import seen_as, witnessed_in
from jaxrewrite.analysis.obstacles import Blocked, LayerUse, Obstacle, Printing, require_in_order
from jaxrewrite.analysis.signs_of_jax import may_use_jax, uses_jax
from jaxrewrite.analysis.tracing import blockers, blockers_of
from jaxrewrite.analysis.unclear_effects import trial_of
from jaxrewrite.analysis.values import Value
from jaxrewrite.assumptions import Assumption, AssumptionKind, IfFalse, Predicate
from jaxrewrite.emit.templates import Part, expand
from jaxrewrite.language.library import Dtype
from jaxrewrite.language.names import captures, live_before, mentions, reads
from jaxrewrite.language.parsing import expression_tree
from jaxrewrite.language.syntax import Block, assigned, line_of, load, text
from jaxrewrite.model import Finding, Options, Seen, TrialTrace
from jaxrewrite.project.hot_spots import Heat, heat_of
from jaxrewrite.project.program import Scope
from jaxrewrite.project.roots import (
    is_differentiated,
    is_host_code,
    is_jitted,
    is_traced,
    only_runs_jitted,
    roots_above,
)
from jaxrewrite.rewriting import assertions
from jaxrewrite.rewriting.session import Compiled, Cost, Demand, Mark, Note, Role, Session, Settled


@dataclass(frozen=True)
class Place:
    """Where a block stands."""

    live: frozenset[str] = frozenset()
    """The names that may be read after its end."""
    later: tuple[ast.stmt, ...] = ()
    """Every statement of the function that may run after its end."""
    falls_through: bool = True
    """Whether `later` is exactly what runs next, up to the end of the function."""
    required: bool = False
    """Whether it is about to be traced, so that whatever blocks tracing has to be rewritten."""
    in_python_loop: bool = False
    loops: int = 0
    """How many rewritten loops are around it."""
    varying: frozenset[str] = frozenset()
    """The names that differ from step to step of the innermost of them."""
    outer: frozenset[str] = frozenset()
    """The same for those around it."""
    hints: frozenset[str] = frozenset()
    """What a rule around it asks of the rules inside."""
    handler: ast.AST | None = None
    """An `except` clause that watches it."""
    is_lowered: bool = False
    """Whether it is part of a site that is being rewritten."""


@dataclass(frozen=True)
class Rewrite:
    block: Block
    """The whole block that the site is in, as it should be. Statements that stay must be the same objects."""
    message: str
    """What is wrong with the code as it is, and what becomes of it. Empty if it only completes another site's fix."""
    rule: str = ""
    """Needed only where several rules share one function."""
    form: str = ""
    gain: float = 1.0


class Driver(Protocol):
    """How a rule calls back into the composition of all rules."""

    def require(self, site: Site) -> Rewrite: ...

    def lower(self, session: Session, block: Block, facts: Facts, place: Place) -> Block: ...

    def demand(self, session: Session, callee: Scope, given: Mapping[str, Value], call: ast.Call) -> None: ...

    def whole_function(self, session: Session) -> Site: ...

    def is_turned_off(self, site: Site, nodes: Iterable[ast.AST]) -> bool: ...


@dataclass(frozen=True)
class Site:
    driver: Driver
    session: Session
    block: Block
    index: int
    start: Facts
    """What holds at the start of the block."""
    place: Place

    @property
    def statement(self) -> ast.stmt:
        return self.block[self.index]

    @property
    def before(self) -> Block:
        return self.block[: self.index]

    @property
    def following(self) -> Block:
        return self.block[self.index + 1 :]

    @cached_property
    def facts(self) -> Facts:
        """What holds just before the statement."""
        return self.start.after(self.before)

    @cached_property
    def live(self) -> frozenset[str]:
        """The names that may be read after the statement."""
        return self.with_captures(live_before(self.following, self.place.live))

    def with_captures(self, names: Iterable[str]) -> frozenset[str]:
        """These names, and those that the local functions among them read when they are called."""
        found, pending = set(names), list(names)
        while pending:
            for function in self.facts.closures_in([load(pending.pop())]):
                pending += captures(function) - found
                found |= captures(function)
        return frozenset(found)

    @property
    def scope(self) -> Scope:
        return self.start.scope

    @property
    def options(self) -> Options:
        return self.session.options

    @property
    def required(self) -> bool:
        return self.place.required

    @property
    def in_jax(self) -> bool:
        """Whether the code works on JAX arrays. A weak sign is enough in a file that the user has named."""
        return self.required or (uses_jax(self.scope) if self.options.quiet else may_use_jax(self.scope))

    @property
    def wants_tracing(self) -> bool:
        """Whether to rewrite code whose only fault is that `jit` would refuse it."""
        scope = self.scope
        is_wanted = not self.options.quiet and not is_host_code(scope.top)
        return self.required or (self.in_jax and (is_wanted or is_traced(scope)))

    @cached_property
    def blockers(self) -> list[Obstacle]:
        """What is sure to fail in the statement, as the project traces it."""
        return list(blockers([self.statement], self.facts))

    @property
    def may_lose_gradients(self) -> bool:
        """Whether no one can miss reverse-mode gradients: it fails under the jit above it, and none is taken."""
        scope = self.scope
        return (is_jitted(scope) or only_runs_jitted(scope)) and not is_differentiated(scope)

    @property
    def fails_today(self) -> bool:
        """Whether the function runs only under a `jit` that refuses it, so that it has no result to keep."""
        scope = self.session.scope
        is_refused = bool(blockers_of(scope) or witnessed_in(scope))
        return is_refused and (is_jitted(self.scope) or only_runs_jitted(self.scope))

    def relies_on_finite_gradient(self, subject: str) -> None:
        """For a value that is now computed where the original did not use it, and that may be singular there."""
        is_taken = is_differentiated(self.scope)
        self.rely_on(Predicate.FINITE_GRADIENT if is_taken else Predicate.NOT_DIFFERENTIATED, subject)

    def seen(self, path: str) -> list[Seen]:
        """What a variable, or a part of one, was before the statement, in each call that was sampled."""
        return self.scope.run.at(line_of(self.statement), path)

    def value(self, path: str) -> Value:
        """What it is before the statement: by the text, and by the run where the text leaves that open."""
        known = self.facts.value(expression_tree(path))
        return seen_as(known, path, [{path: seen} for seen in self.seen(path)])

    def trace(self, body: Block, carries: Iterable[str] = ()) -> TrialTrace | None:
        """What some statements do when traced, on the state recorded before the first. None if no run shows it.

        JAX arrays are tracers, and so are the numbers in `carries`. It follows one path only.
        """
        return trial_of(body, line_of(body), self.scope, carries) if self.scope.run.can_trace else None

    def prefers(self, form: str) -> bool:
        """Offer `form` as an alternative candidate. True in the attempt that builds that candidate."""
        self.session.ledger.append(Mark(f"form:{form}"))
        return self.session.form == form

    def replacing(self, statements: Sequence[ast.stmt]) -> Block:
        """The block with these in place of the statement."""
        return [*self.before, *statements, *self.following]

    def moved(self, block: Block, statement: ast.stmt) -> Site:
        """The site of a statement in another version of this block."""
        return replace(self, block=block, index=next(k for k, other in enumerate(block) if other is statement))

    def hinting(self, *hints: str) -> Site:
        return replace(self, place=replace(self.place, hints=self.place.hints.union(hints)))

    def trial(self, function: Scope, demanded: Iterable[str] = ()) -> Site:
        """The site of a top-level function, in a session of its own whose results are thrown away."""
        session = self.session.for_function(function)
        session.demanded = frozenset(demanded)
        return self.driver.whole_function(session)

    def delegate(self, block: Block, statement: ast.stmt) -> Rewrite:
        """Have the rules rewrite a statement of another version of this block. Raises `Blocked` if none does."""
        return self.driver.require(self.moved(block, statement))

    def lower(self, block: Block, facts: Facts, live: Iterable[str], varying: Iterable[str] | None = None) -> Block:
        """Rewrite a block so that it can be traced. Raises `Blocked` if that cannot be done.

        For the body of a loop, `varying` names what differs from step to step.
        """
        self.session.ledger += [Compiled(tuple(block))] if varying is not None else []
        return self.driver.lower(self.session, block, facts, self.inside(block, facts, live, varying).place)

    def demand(self, callee: Scope, given: Mapping[str, Value], call: ast.Call) -> None:
        """Have a callee's loops and branches rewritten too. Raises `Blocked` if it cannot then be traced."""
        self.driver.demand(self.session, callee, given, call)

    @property
    def demanded_bodies(self) -> dict[Scope, Block]:
        """What the callees that are rewritten with it become."""
        demands = (entry for entry in self.session.ledger if isinstance(entry, Demand))
        return {callee: body for demand in demands for callee, body in demand.bodies.items()}

    @property
    def heat(self) -> Heat:
        return heat_of(self.session.scope)

    def inside(self, block: Block, facts: Facts, live: Iterable[str], varying: Iterable[str] | None = None) -> Site:
        """The site of the first statement of a block that is about to be traced."""
        place = replace(self.place, live=frozenset(live), later=(), falls_through=varying is None)
        place = replace(place, required=True, is_lowered=True)
        if varying is not None:
            place = replace(place, loops=place.loops + 1, varying=frozenset(varying), outer=place.outer | place.varying)
        return Site(self.driver, self.session, block, 0, facts, place)

    def definition(self, name: str) -> tuple[ast.stmt, ast.expr] | None:
        """The earlier statement of this block that gave a name its value, if nothing has used the name since."""
        for statement in reversed(self.before):
            if (pair := assigned(statement)) and pair[0] == name and name not in reads(statement):
                return statement, pair[1]
            if name in mentions(statement):
                break
        return None

    def marks(self, name: str) -> int:
        """How often a mark has been set so far."""
        return self.session.ledger.count(Mark(name))

    def require_pure(self, block: Sequence[ast.stmt], facts: Facts | None = None, own: Iterable[str] = ()) -> None:
        """Raise `Blocked` at the first effect, other than a change to the containers named in `own`."""
        for found in effects(block, facts or self.facts, frozenset(own)):
            if isinstance(found, Blocked):
                raise found
            self.session.ledger.append(found)

    def layer_uses(
        self, block: Sequence[ast.stmt], own: Iterable[str] = (), *, may_print: bool = False
    ) -> list[LayerUse]:
        """As `require_pure`, for a caller that accounts for the layers which the block builds or runs.

        With `may_print`, a `jax.debug.print` sets the mark `prints`, and the caller has to keep the steps in turn.
        """
        uses, prints = [], []
        for found in effects(block, self.facts, frozenset(own)):
            if isinstance(found, LayerUse):
                uses.append(found)
            elif isinstance(found, Printing) and may_print:
                prints.append(found)
            elif isinstance(found, Blocked):
                raise found
            else:
                self.session.ledger.append(found)
        require_in_order(prints)
        self.session.ledger += [Mark("prints")] * bool(prints)
        return uses

    def tentatively(self) -> AbstractContextManager[None]:
        return self.session.tentatively()

    def code(self, template: str, /, **parts: Part) -> Block:
        return expand(template, parts, self.session.aliases)

    def expr(self, template: str, /, **parts: Part) -> ast.expr:
        statement = self.code(template, **parts)[0]
        assert isinstance(statement, ast.Expr)
        return statement.value

    def fresh(self, *wishes: str, role: Role | None = None, source: str = "") -> str:
        """The first of these names that is not in use, or else the first with a number.

        With a `role`, the last pass names it after the finished code, and after the user's word `source`.
        """
        return self.session.fresh(*wishes, role=role, source=source)

    def parameter(self, wish: str) -> str:
        """A name for a parameter that is unpacked at once, which several functions can share."""
        return self.fresh(wish) if wish in self.scope.top.words or wish in self.scope.top.locals else wish

    def aside(self) -> Site:
        """The same site, for a look ahead that takes no names and notes no assumptions."""
        return replace(self, session=self.session.copy())

    def rely_on(self, predicate: Predicate, *subjects: ast.AST | str, value: int | None = None) -> None:
        """Have an assumption printed, and the check stay inside it."""
        spelt = (subject if isinstance(subject, str) else text(subject) for subject in subjects)
        self.session.ledger.append(Assumption.that(predicate, *spelt, function=self._function, value=value))

    def asserted_in(self, twin: Facts) -> Block:
        """The assertions for a version of the function under another name. `twin` is what holds at its start."""
        ledger, unit, due = self.session.ledger, self.session.scope, []
        for position, told in enumerate(ledger if twin.scope.name != unit.name else ()):
            if isinstance(told, Assumption) and told.function in (twin.scope.name, unit.name):
                own = replace(told, function=unit.name)
                if own.if_false is IfFalse.GUARDED and assertions.can_assert_on_entry(own, unit):
                    ledger[position] = own
                    due.append(own)
        ledger += map(Settled, due)
        return assertions.assertions(due, twin, self.session.aliases, [])

    def assume(self, kind: AssumptionKind, subject: str, text: str, value: int | None = None) -> None:
        """An assumption in the rule's own words. The check goes by `kind` alone, and `other` excuses nothing."""
        self.session.ledger.append(Assumption(kind, subject, text, self._function, value, source="own words"))

    @property
    def _function(self) -> str:
        # A rule on a whole function has its site in the module.
        return self.scope.name if self.scope.parent else self.session.scope.name

    def rank(self, value: Value) -> int | None:
        """The value's rank. What this relies on is printed and asserted, and a rank that cannot be is not known."""
        return (
            value.rank
            if value.rank is not None and self._relies_on(t for t in value.basis if t.kind == "rank")
            else None
        )

    def asserted_rank(self, value: Value) -> int | None:
        """Only if it takes no new assertion, for what is not worth one."""
        basis = (told for told in value.basis if told.kind == "rank" and told.if_false is IfFalse.GUARDED)
        return value.rank if all(told in self.session.ledger for told in basis) else None

    def dtype(self, value: Value) -> Dtype | None:
        """The same for its class of dtype. A rule with a form that is right for any dtype asks `Value.sure_dtype`."""
        return value.dtype if value.dtype and self._relies_on(t for t in value.basis if t.is_on_dtype) else None

    def _relies_on(self, basis: Iterable[Assumption]) -> bool:
        told = sorted(basis, key=lambda one: (one.subject, one.kind, one.source))
        if not all(assertions.can_assert_on_entry(one, self.session.scope) for one in told):
            return False
        self.session.ledger += told
        return True

    def note(self, text: str) -> None:
        self.session.ledger.append(Note(text))

    def mark(self, name: str) -> None:
        """Set a flag of the candidate, such as `ported`, or `recompiles` if an eager call compiles something afresh."""
        self.session.ledger.append(Mark(name))

    def marked(self, name: str) -> bool:
        return Mark(name) in self.session.ledger

    def give_up(self, what: str, *, unsafe: bool = True) -> None:
        self.session.ledger.append(Cost(what, unsafe))

    def remark(self, rule: str, message: str, at: ast.AST | None = None, gain: float = 1.0) -> None:
        """Report a finding that has no fix."""
        if self.options.enables(rule) and not self.session.silenced(self.statement, rule):
            self.session.remarks.append(replace(self.finding(rule, message, at), fixable=False, gain=gain))

    def finding(self, rule: str, message: str, at: ast.AST | None = None) -> Finding:
        node = at or self.statement
        line = line_of(node) or line_of(self.block) or 1
        end, column = getattr(node, "end_lineno", None) or line, getattr(node, "col_offset", 0)
        if isinstance(node, ast.FunctionDef):
            end = line
        return Finding(
            rule=rule,
            line=line,
            end_line=end,
            column=column,
            message=message,
            function=self.session.scope.name,
            path=self.session.scope.module.path,
            traced_from=self._traced_from(),
        )

    def _traced_from(self) -> tuple[str, int] | None:
        roots = (root for root in roots_above(self.scope) if root.transform.traces)
        root = max(roots, key=lambda root: root.transform.compiles, default=None)
        return (root.transform.scope.module.path, root.line) if root else None
