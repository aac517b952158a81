"""Port a NumPy function: make it pure, have the other rules lower it, jit it, and keep callers working."""

from __future__ import annotations

import ast
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from jaxrewrite.api import (
    Block,
    Blocked,
    Cost,
    Demand,
    PassedOver,
    Predicate,
    Rewrite,
    Rule,
    Scope,
    Site,
    Value,
    at_entry,
    callee_of,
    names,
    outer_value,
    result_uses,
    syntax,
)
from jaxrewrite_transforms.port import callers
from jaxrewrite_transforms.port.front_end import NUMBA, FrontEnd, Pure, calls_in, is_numpy
from jaxrewrite_transforms.port.lowering import lowered_body
from jaxrewrite_transforms.port.results import wrapper_body
from jaxrewrite_transforms.shared.jitting import hazards
from jaxrewrite_transforms.shared.jitting.region import Region
from jaxrewrite_transforms.shared.jitting.statics import jit_decorator


def port(site: Site) -> Rewrite | None:
    scope = site.session.scope
    if not is_numpy(scope):
        return None
    try:
        with site.tentatively():
            return _ported(FrontEnd(site))
    except Blocked as obstacle:
        # More can be proved of arrays whose ranks are known.
        with suppress(Blocked):
            return _ported(FrontEnd(site, guesses_ranks=True, spared=_needless_guesses(site)))
        raise obstacle


def _needless_guesses(site: Site) -> frozenset[tuple[Scope, str]]:
    """The arrays whose ranks make no difference to the port, so that no `assert` need turn another rank away."""
    everything = FrontEnd(site.aside(), guesses_ranks=True)
    wanted = _less_assertions(_ported(everything))
    spared: frozenset[tuple[Scope, str]] = frozenset()
    for guess in [(scope, name) for scope, pure in everything.done.items() for name in pure.presumed]:
        with suppress(Blocked):
            other = _ported(FrontEnd(site.aside(), guesses_ranks=True, spared=spared | {guess}))
            spared |= {guess} if _less_assertions(other) == wanted else set()
    return spared


def _less_assertions(rewrite: Rewrite) -> list[str]:
    blank = syntax.replace(rewrite.block, lambda node: [] if isinstance(node, ast.Assert) else None)
    return list(map(syntax.text, blank))


def _ported(front: FrontEnd) -> Rewrite:
    site, scope = front.site, front.site.session.scope
    porter = _Porter(front, [scope])
    pure = porter.front.pure(scope)
    function = porter.definition(site, pure)
    porter.check_callers(site, pure)
    if not pure.callees and not any(
        (scope.qualified(name) or "").startswith("jax") for name in names.reads(function.body)
    ):
        raise PassedOver(site.statement, "it only works on Python numbers and sizes")
    site.note("results become JAX arrays, which cannot be written to, and are 32-bit unless jax_enable_x64 is on")
    block = porter.assembled(site, pure, function)
    return Rewrite(block, f"`{scope.name}` runs in NumPy, and can be compiled with JAX", form="port", gain=5)


@dataclass
class _Porter:
    front: FrontEnd
    together: list[Scope]
    """The functions that are ported if this one is."""
    trials: dict[tuple[Scope, frozenset[str]], ast.FunctionDef] = field(default_factory=dict)

    def definition(self, site: Site, pure: Pure) -> ast.FunctionDef:
        """The pure function, lowered and, where that is safe, jitted."""
        scope, demanded, ledger = pure.scope, site.session.demanded, site.session.ledger
        others = {one.scope: one.definition(one.body) for one in self.front.reached(pure.callees)}
        inner = self.front.scope_with(scope, pure.definition(pure.body), others)
        site.mark("ported")
        start = len(ledger)
        entry = pure.parameters.facts(inner, pure.presumed, demanded)
        body = lowered_body(site, pure.body, entry)
        body = [*site.asserted_in(entry), *body]
        wanted: dict[Scope, dict[str, Value]] = {callee: {} for callee in others}
        originals: dict[ast.AST, Scope] = {function: callee for callee, function in others.items()}
        for demand in ledger[start:]:
            if isinstance(demand, Demand):
                callee = originals.get(demand.callee.node) or scope.module.by_name[demand.callee.name]
                wanted[callee] = wanted.get(callee, {}) | dict(demand.given)
        # Those that use no NumPy are not ported, but their branches are rewritten, and jit has to see that.
        helpers = {
            own: syntax.changed(callee.node, body=body)
            for callee, body in site.demanded_bodies.items()
            if (own := scope.module.by_name.get(callee.name)) in wanted
            and own not in others
            and isinstance(callee.node, ast.FunctionDef)
        }
        # NumPy had no gradients to give up.
        ledger[start:] = [entry for entry in ledger[start:] if not isinstance(entry, Demand | Cost)]
        ledger += [Demand(callee, given) for callee, given in wanted.items()]
        for callee in others:
            others[callee] = self._trial(site, callee, frozenset(wanted[callee]))
        function = pure.definition(body)
        inner = self.front.scope_with(scope, function, helpers | others)
        static = [name for name in pure.parameters.static if name not in demanded]
        if scope.owner and "staticmethod" not in scope.decorators:
            return function
        region = Region(site, body, pure.parameters.facts(inner, pure.presumed, demanded), tuple(scope.parameters))
        try:
            with site.tentatively():
                static = hazards.check(region, static)
        except Blocked as hazard:
            site.note(f"`{function.name}` is not jitted: {hazard.reason}")
            return function
        site.mark("jitted")
        return syntax.changed(function, decorator_list=[*function.decorator_list, jit_decorator(site, static)])

    def _trial(self, site: Site, scope: Scope, demanded: frozenset[str]) -> ast.FunctionDef:
        if (scope, demanded) not in self.trials:
            trial = site.trial(scope, demanded)
            try:
                if site.session.silenced(trial.statement, RULE.name):
                    raise Blocked(scope.node, "it is marked to be left alone")
                self.together.append(scope)
                self.trials[scope, demanded] = self.definition(trial, self.front.pure(scope))
                self.check_callers(trial, self.front.pure(scope))
            except Blocked as obstacle:
                self.trials.pop((scope, demanded), None)
                raise obstacle.within(ast.Call(syntax.load(scope.name), [], []), same_file=True) from None
        return self.trials[scope, demanded]

    def check_callers(self, site: Site, pure: Pure) -> None:
        """A caller that needs NumPy results is ported too. If it cannot be, neither can the function."""
        scope, interface = pure.scope, pure.interface
        returns_jax = not interface.written or "" in interface.slots
        for obstacle in result_uses(scope):
            raise obstacle
        if returns_jax:
            callers.require_no_writer_elsewhere(scope)
        for call, caller in _calls_of(scope):
            write = callers.writes_to_result(call, callers.own_code(caller), partial(self._passed, caller))
            if any(name in NUMBA for name in caller.decorators):
                reason = f"`{caller.name}` is compiled by Numba, which cannot call JAX"
                refusal = Blocked(call, reason, "port that function too")
            elif write and returns_jax:
                refusal = callers.refusal(write, write, f"line {syntax.line_of(write)}")
            else:
                continue
            chosen = not site.options.functions or caller.name in site.options.functions
            if caller not in self.together:
                if not (chosen and is_numpy(caller)):
                    raise refusal
                try:
                    self._trial(site, caller, frozenset())
                except Blocked:
                    raise refusal from None
            if chosen and caller is not scope:
                site.session.ledger.append(Demand(caller, {}))

    def _passed(self, caller: Scope, node: ast.Call) -> list[ast.expr]:
        """The arguments that a call of one of the file's own functions writes to."""
        callee = callee_of(node.func, at_entry(caller, with_callers=False))
        if callee is None:
            return []
        try:
            written = self.front.pure(callee).interface.written if is_numpy(callee) else _stored_to(callee)
        except Blocked:
            written = _stored_to(callee)
        return [value for name, value in (callee.arguments(node) or {}).items() if name in written]

    def assembled(self, site: Site, pure: Pure, function: ast.FunctionDef) -> Block:
        scope, interface, original = pure.scope, pure.interface, site.statement
        assert isinstance(original, ast.FunctionDef)
        documentation = original.body[: bool(ast.get_docstring(original))]
        if not interface.written:
            # JAX may still be reading a NumPy argument after the call has returned.
            if scope.owner or not self._has_hasty_caller(scope):
                if pure.parameters.arrays:
                    site.rely_on(Predicate.ARGUMENTS_LEFT_ALONE)
                return [syntax.changed(function, body=[*documentation, *function.body])]
            function = syntax.changed(function, name=interface.pure_name)
        known = at_entry(scope).bound
        apart = {*interface.written, *pure.parameters.scalars, *pure.parameters.static}
        apart |= {name for name in pure.presumed if not pure.parameters.ranks[name]}
        others = [n for n in scope.parameters if n not in apart and known[n].kind in ("array", "numpy", "unknown")]
        shared = sorted(names.reads(original.body) - scope.locals)
        others += [
            name for name in shared if outer_value(scope, name).kind == "numpy" and outer_value(scope, name).rank != 0
        ]
        body = wrapper_body(site, interface, others)
        wrapper = ast.FunctionDef(original.name, original.args, [*documentation, *body], [], original.returns)  # type: ignore[call-overload, unused-ignore]
        if interface.written:
            arrays = ", ".join(f"`{name}`" for name in interface.written)
            site.note(f"`{scope.name}` writes {arrays} back; under jit, call `{interface.pure_name}` instead")
        if interface.fallback_name not in names.reads(body):
            return [function, wrapper]
        return [function, wrapper, self._fallback(site, pure, original)]

    def _has_hasty_caller(self, scope: Scope) -> bool:
        return any(
            callers.writes_to_argument(call, callers.own_code(caller), partial(self._passed, caller))
            for call, caller in callers.calls_of(scope)
            if caller.module is not scope.module or not self._will_be_ported(caller)
        )

    def _will_be_ported(self, caller: Scope) -> bool:
        options = self.front.site.options
        if caller in self.together:
            return True
        if not is_numpy(caller) or (options.functions and caller.name not in options.functions):
            return False
        try:
            self._trial(self.front.site, caller, frozenset())
        except Blocked:
            return False
        return True

    def _fallback(self, site: Site, pure: Pure, original: ast.FunctionDef) -> ast.stmt:
        """The original, for arguments that overlap. What its callees return has to be NumPy's again."""
        ported = {node for node, callee in calls_in(pure.scope) if callee in pure.callees}

        def on_host(node: ast.AST) -> ast.AST | None:
            if isinstance(node, ast.Call) and node.func in ported:
                interface = self.front.pure(callee_of(node.func, at_entry(pure.scope)) or pure.scope).interface
                if not interface.written or "" in interface.slots:
                    inner = syntax.changed(node, args=syntax.replace(node.args, on_host))
                    return site.expr("jax.tree.map(lambda x: np.array(x)[()], result)", result=inner)
            return None

        note = ast.Expr(syntax.load(f'"""`{original.name}`, for arguments that share memory."""'))
        body = syntax.replace(original.body[bool(ast.get_docstring(original)) :], on_host)
        decorators = [] if ported else original.decorator_list
        name = pure.interface.fallback_name
        return ast.FunctionDef(name, original.args, [note, *body], decorators, None)  # type: ignore[call-overload, no-any-return, unused-ignore]


def _calls_of(scope: Scope) -> list[tuple[ast.Call, Scope]]:
    """Those in its own file."""
    return [(call, caller) for call, caller in callers.calls_of(scope) if caller.module is scope.module]


def _stored_to(scope: Scope) -> tuple[str, ...]:
    stores = [n for n in scope.nodes if isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store)]
    stores += [node.target for node in scope.nodes if isinstance(node, ast.AugAssign)]  # type: ignore[misc]
    return tuple(filter(None, map(syntax.root_of, stores)))


RULE = Rule(
    name="port-numpy",
    summary="A NumPy function, with its loops and writes in place, becomes jitted JAX.",
    explanation=(
        "It takes `--port`. Writes become functional updates, once views and aliases are accounted for, and"
        " the other rules then rewrite the loops, branches and masks. A function that writes to its arguments"
        " becomes a pure function and a wrapper that writes the results back. Results become JAX arrays, in"
        " 32 bits unless the project turns on jax_enable_x64."
    ),
    example="""
        import numpy as np


        def moving_sum(signal):
            out = np.zeros(len(signal))
            for i in range(1, len(signal) - 1):
                out[i] = signal[i - 1] + signal[i] + signal[i + 1]
            return out
        """,
    statements=(ast.FunctionDef,),
    apply=port,
    trigger=lambda node: isinstance(node, ast.FunctionDef),
    priority=10,
    needs="port",
)
