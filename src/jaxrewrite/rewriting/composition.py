"""Walks a block and applies the rules, outermost statement first. Rules call back into this for their parts."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.obstacles import Blocked, PassedOver
from jaxrewrite.analysis.result_uses import returned_scalars
from jaxrewrite.analysis.summaries import at_entry
from jaxrewrite.analysis.tracing import CalleeBlocked, blockers_of, obstacles
from jaxrewrite.analysis.values import Stage, Value, derived
from jaxrewrite.language.names import binds, live_before, reads, walk, walk_scope
from jaxrewrite.language.syntax import BLOCK_FIELDS, Block, changed, header_of, is_generated
from jaxrewrite.model import Refusal
from jaxrewrite.project.program import Scope
from jaxrewrite.rewriting import obligations
from jaxrewrite.rewriting.rule import Rule
from jaxrewrite.rewriting.session import Cost, Demand, Mark, Session
from jaxrewrite.rewriting.site import Place, Rewrite, Site

_OFFERED_ANYWAY = (Mark("form:jit"), Mark("form:any"))


@dataclass(frozen=True)
class Composition:
    rules: Sequence[Rule]

    def rewrite_function(self, session: Session, demanded: Mapping[str, Value] | None, body: Block) -> Block:
        """The new body of the session's function. If arguments are `demanded`, it must be traceable with them."""
        scope, facts = session.scope, at_entry(session.scope)
        place = replace(place_of(scope), required=demanded is not None)
        if demanded:
            facts = facts.binding({name: facts.bound[name].as_traced() for name in demanded if name in facts.bound})
        session.is_preparing = True
        body = self.rewrite_block(session, body, facts, place)
        session.is_preparing = False
        return (
            self.lower(session, body, facts, place)
            if place.required
            else self.rewrite_block(session, body, facts, place)
        )

    def port_function(self, session: Session) -> Block | None:
        """What a `port` rule makes of the function. Such a rule sees it first, and lowers its statements itself."""
        site = self.whole_function(session)
        rewrite = self._attempt(site, [], porting=True)
        if rewrite:
            finding = replace(site.finding(rewrite.rule, rewrite.message), gain=rewrite.gain)
            session.fixed.append((finding, rewrite.form))
        return rewrite.block if rewrite else None

    def rewrite_block(
        self, session: Session, block: Block, facts: Facts, place: Place, blocked: list[Blocked] | None = None
    ) -> Block:
        """The block with every site rewritten that can be. Why others could not be is added to `blocked`."""
        settled = set() if place.required or session.fixed else self._without_sites(session, block)
        blocked = [] if blocked is None else blocked
        while (index := next((k for k, statement in enumerate(block) if statement not in settled), None)) is not None:
            site, mark = Site(self, session, block, index, facts, place), len(session.ledger)
            if rewrite := self._attempt(site, blocked):
                if rewrite.message and not place.required and not is_generated(site.statement):
                    unsafe = any(isinstance(entry, Cost) and entry.unsafe for entry in session.ledger[mark:])
                    finding = replace(site.finding(rewrite.rule, rewrite.message), gain=rewrite.gain, unsafe=unsafe)
                    session.fixed.append((finding, rewrite.form))
                block = rewrite.block
            else:
                block = site.replacing([self._descend(site, blocked)])
                settled.add(block[index])
        return block

    def require(self, site: Site) -> Rewrite:
        blocked: list[Blocked] = []
        if rewrite := self._attempt(site, blocked, report=False):
            return rewrite
        raise blocked[0] if blocked else PassedOver(site.statement, "no rule applies to it")

    def lower(self, session: Session, block: Block, facts: Facts, place: Place) -> Block:
        blocked: list[Blocked] = []
        block = self.rewrite_block(session, block, facts, place, blocked)
        for found in obstacles(block, facts):
            if isinstance(found, Blocked):
                # A rule that tried to remove the obstacle knows more about it than the obstacle does.
                raise next((b for b in blocked if not isinstance(b, PassedOver)), found)
            if isinstance(found, CalleeBlocked):
                self._demand(session, found)
            else:
                session.ledger.append(found)
        return block

    def demand(self, session: Session, callee: Scope, given: Mapping[str, Value], call: ast.Call) -> None:
        """Have a callee rewritten too, so that it can be traced with what a call gives it."""
        # Other calls may pass other shapes, so all that the callee's rewrite learns is what is traced.
        stages = {name: _only_stage(value) for name, value in given.items() if value.traced}
        trial = session.for_function(callee)
        trial.effort = session.effort + 20
        try:
            bodies = {callee: self.rewrite_function(trial, stages, callee.body)}
            obligations.to_callers(session, callee, returned_scalars(callee), exempt=[session.scope])
        except Blocked as blocked:
            raise blocked.within(call, same_file=callee.module is session.scope.module) from None
        for further in (entry for entry in trial.ledger if isinstance(entry, Demand)):
            bodies = {**further.bodies, **bodies}
        if bodies[callee] != callee.body or len(bodies) > 1:
            session.ledger.append(Demand(callee, stages, bodies))

    def whole_function(self, session: Session) -> Site:
        """The site of the session's function in its module."""
        function, top = session.scope.node, session.scope.module.scope
        assert isinstance(function, ast.stmt)
        return Site(self, session, [function], 0, at_entry(top), Place(falls_through=False))

    def is_turned_off(self, site: Site, nodes: Iterable[ast.AST]) -> bool:
        """Whether the user has turned off a rule that is about these parts of the statement."""
        about = (rule for rule in self.rules if isinstance(site.statement, rule.statements))
        return any(_is_silenced(site, rule.name) and any(map(rule.trigger, nodes)) for rule in about)

    def _demand(self, session: Session, need: CalleeBlocked) -> None:
        callee = need.callee
        if not callee.project.may_edit(callee.module):
            raise Blocked(need.call, need.obstacle.reason, f"rewrite {callee.module.path} first")
        if callee is not callee.unit or not isinstance(callee.node, ast.FunctionDef):
            raise need.obstacle
        self.demand(session, callee, need.given, need.call)

    def _without_sites(self, session: Session, block: Block) -> set[ast.stmt]:
        """The statements that no rule could match. Passing over them saves working out what holds there."""
        triggers = session.triggers
        if session.is_preparing:
            own = (rule.trigger for rule in self.rules if rule.prepares)
            triggers = [trigger for trigger in own if triggers is None or trigger in triggers]
        if triggers is None:
            return set()
        return {s for s in block if not any(trigger(node) for node in walk(s) for trigger in triggers)}

    def _candidates(self, site: Site) -> Iterator[Rule]:
        """The rules to try on a statement, one for each function that they share."""
        tried, statement = set(), site.statement
        nodes: list[ast.AST] | None = None
        for rule in self.rules:
            is_due = isinstance(statement, rule.statements) and (rule.prepares or not site.session.is_preparing)
            if is_due and rule.apply not in tried and _allowed(site, rule.name):
                if nodes is None:
                    whole = isinstance(statement, ast.FunctionDef)
                    nodes = list(walk(statement)) if whole else [statement, *walk(header_of(statement))]
                if any(map(rule.trigger, nodes)) and (
                    rule.prepares or not rule.traced_only or _fails_or_is_asked_for(site)
                ):
                    tried.add(rule.apply)
                    yield rule

    def _attempt(
        self, site: Site, blocked: list[Blocked], report: bool = True, porting: bool = False
    ) -> Rewrite | None:
        session, refused = site.session, None
        for rule in self._candidates(site):
            if (rule.needs == "port") != porting:
                continue
            mark = len(session.ledger)
            try:
                rewrite = rule.apply(site)
                if rewrite and _costs_nothing(site):
                    raise PassedOver(site.statement, "the command spends next to no time on it")
                if (
                    rewrite
                    and not (session.may_recompile or site.required)
                    and Mark("recompiles") in session.ledger[mark:]
                ):
                    if Mark("jitted") not in session.ledger[mark:]:
                        raise PassedOver(
                            site.statement, "no jit can go around it, and it would be compiled on each call"
                        )
                if rewrite and _allowed(site, rewrite.rule or rule.name):
                    return replace(obligations.meet(site, rewrite, mark), rule=rewrite.rule or rule.name)
            except Blocked as obstacle:
                if refused is None or (isinstance(refused[1], PassedOver) and not isinstance(obstacle, PassedOver)):
                    refused = rule, obstacle
            # A rule that changes nothing in this form may still have offered another.
            session.ledger[mark:] = [entry for entry in session.ledger[mark:] if entry in _OFFERED_ANYWAY]
        if refused:
            blocked.append(refused[1])
            if report and not site.required and not is_generated(site.statement):
                _report(site, *refused)
        return None

    def _descend(self, site: Site, blocked: list[Blocked]) -> ast.stmt:
        statement, place = site.statement, site.place
        if isinstance(statement, ast.FunctionDef):
            return self._descend_function(site, statement) if site.scope.parent else statement
        if not isinstance(statement, ast.If | ast.For | ast.While | ast.With | ast.Try):
            return statement
        if isinstance(statement, ast.With) and site.facts.evaluates_at_once(statement):
            return statement
        inner = replace(place, live=site.live, later=(*site.following, *place.later))
        if not isinstance(statement, ast.If):
            inner = replace(inner, falls_through=False)
        places = dict.fromkeys(BLOCK_FIELDS, inner)
        if isinstance(statement, ast.For | ast.While):
            again = site.with_captures(live_before([statement], site.live) | site.live)
            places["body"] = replace(inner, live=again, later=(statement, *inner.later), in_python_loop=True)
        if isinstance(statement, ast.Try):
            inner = replace(inner, live=site.live | reads(statement))
            places = dict.fromkeys(BLOCK_FIELDS, inner) | {
                "body": replace(inner, handler=next(iter(statement.handlers), place.handler))
            }
        facts = site.facts.inside(statement)
        blocks = {name: getattr(statement, name) for name in BLOCK_FIELDS if getattr(statement, name, None)}
        return changed(
            statement,
            **{
                name: self.rewrite_block(site.session, block, facts, places[name], blocked)
                for name, block in blocks.items()
            },
        )

    def _descend_function(self, site: Site, function: ast.FunctionDef) -> ast.stmt:
        if is_generated(function):
            return function
        inner = site.scope.nested(function)
        # By the time that it is called, a variable that it closes over may hold something else.
        later = [*site.following, *site.place.later]
        at_end = site.facts.after(later)
        stale = {
            name: derived([value, site.facts.bound.get(name, value)], kind=value.kind, definition=value.definition)
            for name in binds(later)
            if (value := at_end.bound.get(name))
        }
        place = replace(place_of(inner), required=site.required)
        return changed(
            function,
            body=self.rewrite_block(site.session, function.body, at_entry(inner, site.facts.binding(stale)), place),
        )


def _only_stage(value: Value) -> Value:
    return Value(Stage.TRACED, "array" if value.numeric else "unknown", host=value.host)


def place_of(scope: Scope) -> Place:
    if scope.parent is None:
        # Other modules may import a global, so whatever was bound before a loop is kept after it.
        return Place(reads([function.node for function in scope.module.functions]), falls_through=False)
    shared = [
        name for node in walk_scope(scope.body) if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names
    ]
    return Place(frozenset(shared))


def _fails_or_is_asked_for(site: Site) -> bool:
    """A stranger is told that code fails under jit only where that is certain."""
    return site.required or not site.options.quiet or bool(site.blockers)


def _is_silenced(site: Site, name: str) -> bool:
    return name.startswith(site.options.ignore) or site.session.silenced(site.statement, name)


def _allowed(site: Site, name: str) -> bool:
    # `--select` chooses the sites. What a chosen site needs inside it comes along.
    return not _is_silenced(site, name) and (site.required or site.options.enables(name))


def _costs_nothing(site: Site) -> bool:
    """What fails has to be fixed however seldom it runs, and so has what the user asked about by name."""
    if site.required or not site.options.quiet or site.options.port or site.session.is_preparing:
        return False
    is_completion = is_generated(site.statement) or (isinstance(site.statement, ast.FunctionDef) and site.session.fixed)
    is_felt_by_callers = isinstance(site.statement, ast.FunctionDef) and site.heat.is_traced_for_many_shapes
    is_idle = not (is_completion or is_felt_by_callers) and site.heat.is_negligible(site.statement)
    return is_idle and not blockers_of(site.scope.original)


def _report(site: Site, rule: Rule, obstacle: Blocked) -> None:
    is_loop = isinstance(site.statement, ast.For | ast.While)
    if is_loop and site.scope.is_entry and not isinstance(obstacle, PassedOver):
        at = f"line {obstacle.line}: " * (obstacle.line not in (0, site.statement.lineno))
        why = "; ".join(filter(None, (obstacle.reason, obstacle.advice)))
        site.remark(rule.name, f"this loop stays in Python under jit, and is not rewritten: {at}{why}")
        return
    where = site.finding(rule.name, "")
    refusal = Refusal(
        rule=rule.name,
        line=where.line,
        end_line=where.end_line,
        column=where.column,
        function=where.function,
        blocking_line=obstacle.line or where.line,
        reason=obstacle.reason,
        advice=obstacle.advice,
    )
    (site.session.passed_over if isinstance(obstacle, PassedOver) else site.session.refusals).append(refusal)
