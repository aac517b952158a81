"""A jitted step that is defined just before its loop. It closes over all that the loop leaves alone, such as a model,
an optimiser or `self`, and so is compiled again each time that the loop starts."""

from __future__ import annotations

import ast
import math

from jaxrewrite.api import Block, Blocked, Lifetime, assign, call, define, fresh_containers, names, pack, quoted, syntax
from jaxrewrite_transforms.eager.helper import Helper, Span, body_of, finished, parameter_for
from jaxrewrite_transforms.shared.jitting.accesses import EACH
from jaxrewrite_transforms.shared.jitting.region import Region
from jaxrewrite_transforms.shared.jitting.state import Slot, place_of, slots_of
from jaxrewrite_transforms.shared.jitting.statics import jit_decorator

_LARGE = 10_000
"""Elements from which on an array is passed: as a constant, XLA would copy it and compute on it while compiling."""


def helper_for(span: Span, lifetime: Lifetime) -> Helper:
    whole = Region(span.site, span.block, span.facts, ())
    own = fresh_containers(span.block, span.facts) - names.live_before(span.block)
    slots = slots_of(span.block, [node for node, _ in whole.points], lifetime, own)
    fields: dict[str, str] = {}
    for slot in (slot for slot in slots if _is_only_spelt_here(slot, whole)):
        fields[slot.path] = parameter_for(slot.path, span, set(fields.values()))
    slots = [slot for slot in slots if slot.path not in fields]
    if any(slot.is_set for slot in slots) and isinstance(span.block[-1], ast.Return):
        raise Blocked(span.block[-1], "it stores before it returns")
    for slot in slots:
        _require_traceable(slot, whole)
    body, inside, targets = body_of(span, fields)
    held = {slot.holder.root for slot in slots}
    variables = (name for name in _in_order(body, span) if name not in held and _is_passed(name, whole, lifetime))
    inputs = tuple(dict.fromkeys([*(name for name in fields.values() if name in names.live_before(body)), *variables]))
    if unbound := next((name for name in inputs if not inside.is_bound(name)), None):
        raise Blocked(body, f"`{unbound}` is not always set when the step begins")
    paths = {name: path for path, name in fields.items()}
    region = Region(span.site, body, inside, inputs, paths, frozenset(inputs), True, lifetime, tuple(slots))
    return finished(region, targets)


def _in_order(body: Block, span: Span) -> list[str]:
    """The variables that it needs. Those that it also sets come first, as they do in its result."""
    needed = names.live_before(body) & (span.facts.bound.keys() | span.facts.scope.locals)
    read = [node.id for node in names.walk(body) if isinstance(node, ast.Name)]
    return [name for name in dict.fromkeys([*names.binds(span.block), *read]) if name in needed]


def _is_passed(name: str, region: Region, lifetime: Lifetime) -> bool:
    scope, seen = lifetime.scope, region.recorded(name)
    if name not in scope.locals or name in names.binds(lifetime.statement) or name in names.binds(region.block):
        return True
    if seen and all(one.kind == "jax" for one in seen):
        return any(math.prod(one.shape) >= _LARGE for one in seen)
    is_data = bool(seen) and all(one.kind in ("numpy", "list", "dict") for one in seen)
    return is_data and bool(lifetime.writes_to_variable(scope, name))


def _is_only_spelt_here(slot: Slot, region: Region) -> bool:
    """Then a plain variable can stand for it."""
    own = set(names.walk(region.block))
    uses = [node for node, _ in region.points if isinstance(node, ast.Attribute) and node.attr == slot.field]
    is_kept = slot.is_set and slot.kind != "arrays"
    return bool(uses) and not is_kept and all(node in own and syntax.path_of(node) == slot.path for node in uses)


def _require_traceable(slot: Slot, region: Region) -> None:
    """A Python number becomes a tracer, of which the analysis of the callees knows nothing."""
    target = slot.stores[0].node
    if slot.kind in ("number", "count") and (not slot.is_plain or (slot.is_set and slot.kind == "number")):
        reason = f"Python keeps {quoted(target)} in 64 bits, and a compiled step would keep 32"
        raise Blocked(region.block, reason, "update it in the loop itself")
    stored = {place_of(store.node, store.scope) for store in slot.stores}
    for node, facts in region.points if slot.kind in ("number", "count") else ():
        needs = [*names.nodes_of(getattr(node, "test", [])), *names.nodes_of(getattr(node, "iter", []))]
        needs += [node.slice] if isinstance(node, ast.Subscript) else []
        needs += known.args if (known := facts.call(node)) and known.library != "jax" else []
        for read in names.walk(needs):
            if getattr(read, "attr", "") == slot.field and place_of(read, facts.scope) not in stored:
                reason = (
                    f"in `{facts.scope.name}`, Python needs the value of {quoted(read)}, which changes at each step"
                )
                raise Blocked(region.block, reason, "make that test in the loop itself")


def written(helper: Helper, what: str) -> tuple[Block, Block]:
    """The definitions that go before the loop, and the statements that call the step."""
    region, site = helper.region, helper.region.site
    *body, last = region.block
    assert isinstance(last, ast.Return)
    if function := _only_calls(helper):
        name = site.fresh(f"compiled_{function.rpartition('.')[2].strip('_')}")
        return [assign(name, site.expr("jax.jit(F)", F=function))], _calling(
            call(name, *helper.arguments), helper.targets
        )
    threading = _Threading(helper)
    results = [] if syntax.is_constant(last.value, None) or not last.value else [last.value]
    if threading.results and len(helper.targets) == 1 and results and not syntax.path_of(results[0]):
        # It has to be computed before the state is read.
        name = site.fresh("result")
        body, results = [*body, assign(name, results[0])], [syntax.load(name)]
    if len(helper.targets) > 1 and isinstance(last.value, ast.Tuple):
        results = list(last.value.elts)
    ending = ast.Return(pack([*results, *threading.results])) if threading.results else last
    name = site.fresh(what, f"compiled_{what}")
    step = define(name, [*threading.parameters, *region.inputs], [*threading.entry, *body, *threading.exit, ending])
    step = syntax.changed(step, decorator_list=[jit_decorator(site, helper.static)])
    result = call(name, *threading.arguments, *helper.arguments)
    return [*threading.accessors, step], [*_calling(result, [*helper.targets, *threading.targets]), *threading.after]


def _calling(result: ast.expr, targets: list[ast.expr]) -> Block:
    return [assign(pack(targets), result) if targets else ast.Return(result)]


def _only_calls(helper: Helper) -> str | None:
    """The function, if the step would do no more than hand it its arguments."""
    match helper.region.block:
        case [ast.Return(ast.Call(function, args, []))] if not (helper.static or helper.region.slots):
            is_there = helper.region.lifetime and _is_bound_before(function, helper.region, helper.region.lifetime)
            return (
                syntax.path_of(function)
                if is_there and [*map(syntax.path_of, args)] == [*helper.region.inputs]
                else None
            )
    return None


def _is_bound_before(function: ast.expr, region: Region, lifetime: Lifetime) -> bool:
    """It is now read before the loop, even if that has no steps. And jit wants something that it can hash."""
    is_function = all(one.kind == "callable" and one.role == "static" for one in region.recorded(syntax.text(function)))
    is_set = region.facts.is_bound(syntax.text(function)) or syntax.text(function) not in lifetime.scope.locals
    return isinstance(function, ast.Name) and is_set and is_function


class _Threading:
    """The code that takes the state in objects through the step."""

    def __init__(self, helper: Helper) -> None:
        self._region, self._site = helper.region, helper.region.site
        self.parameters: list[str] = []
        self.arguments: list[ast.expr] = []
        self.results: list[ast.expr] = []
        self.targets: list[ast.expr] = []
        self.accessors, self.entry, self.exit, self.after = Block(), Block(), Block(), Block()
        self._plain([slot for slot in self._region.slots if slot.is_plain])
        for slot in (slot for slot in self._region.slots if not slot.field):
            self._items(slot)
        loose = [slot for slot in self._region.slots if slot.field and not slot.is_plain]
        for holder in dict.fromkeys(slot.holder for slot in loose):
            self._by_name([slot for slot in loose if slot.holder == holder])

    def _take(self, path: str, argument: ast.expr) -> str:
        span = Span(self._site, self._region.block, self._region.facts, frozenset(), frozenset())
        self.parameters.append(parameter_for(path, span, {*self.parameters, *self._region.inputs}))
        self.arguments.append(argument)
        return self.parameters[-1]

    def _plain(self, slots: list[Slot]) -> None:
        read = [slot for slot in slots if slot.is_read]
        for slot in (slot for slot in slots if not slot.is_set):
            saved = self._site.fresh(f"untraced_{slot.word.strip('_')}")
            self.entry.append(assign(saved, slot.path))
            self.exit.append(assign(slot.path, saved))
        given = [self._take(slot.path, pack([slot.path])) for slot in read]
        self.entry += [assign(pack([slot.path for slot in read]), pack(given))] if read else []
        self.results += [pack([slot.path]) for slot in slots if slot.is_set]
        self.targets += [pack([slot.path]) for slot in slots if slot.is_set]
        self.after += [assign(s.path, call("int", s.path)) for s in slots if s.is_set and s.kind == "count"]

    def _items(self, slot: Slot) -> None:
        """In place, since others may hold the same list or dict."""
        given, template = self._take(slot.path, pack([slot.path])), "P[:] = X" if slot.kind == "list" else "P.update(X)"
        self.entry += self._site.code(template, P=slot.path, X=given)
        self.results.append(pack([slot.path]))
        if slot.kind == "list":
            self.targets.append(self._site.expr("P[:]", P=slot.path))
        else:
            new = self._site.fresh(f"new_{slot.word.strip('_')}")
            self.targets.append(syntax.load(new))
            self.after += self._site.code(template, P=slot.path, X=new)

    def _by_name(self, slots: list[Slot]) -> None:
        """For attributes that an object may lack until a step has set them."""
        site, (objects, each, rest) = self._site, slots[0].holder.path.partition(EACH)
        stem = slots[0].holder.path.replace(EACH, "").rpartition(".")[2].strip("_")
        state = self._take(site.fresh("state", f"{stem}_state") if not self.accessors else f"{stem}_state", pack([]))
        get, put, owner, fields = map(site.fresh, (f"get_{state}", f"set_{state}", "owner", "fields"))
        parts: dict[str, ast.expr | str] = {
            "NAMES": ast.Tuple([ast.Constant(slot.field) for slot in slots], ast.Load()),
            "OBJECTS": objects,
        }
        parts |= {"ONE": owner + rest if each else objects, "OWNER": owner, "FIELDS": fields, "STATE": state}
        chosen = "{name: value for name, value in vars(ONE).items() if name in NAMES}"
        reading = f"return [{chosen} for OWNER in OBJECTS]" if each else f"return {chosen}"
        writing = (
            "for OWNER, FIELDS in zip(OBJECTS, STATE): vars(ONE).update(FIELDS)" if each else "vars(ONE).update(STATE)"
        )
        self.accessors += [
            define(get, [], site.code(reading, **parts)),
            define(put, [state], site.code(writing, **parts)),
        ]
        self.arguments[-1] = call(get)
        self.entry.append(ast.Expr(call(put, state)))
        self.results.append(call(get))
        self.targets.append(syntax.load(state))
        self.after.append(ast.Expr(call(put, state)))
