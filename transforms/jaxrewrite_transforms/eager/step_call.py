"""Writes a jitted function and its call, with the code that takes the state in objects through it.

The function puts its arguments into the objects, runs the user's code as it is, and returns what is there then. So
every method and every alias sees the traced values. After the call, real ones are put back.
"""

from __future__ import annotations

import ast
from dataclasses import replace

from jaxrewrite.api import Block, assign, call, define, pack, syntax
from jaxrewrite_transforms.eager import ragged
from jaxrewrite_transforms.eager.donation import donated
from jaxrewrite_transforms.eager.step_function import Helper, Span, parameter_for
from jaxrewrite_transforms.shared.jitting.accesses import EACH, Holder
from jaxrewrite_transforms.shared.jitting.state import Slot
from jaxrewrite_transforms.shared.jitting.statics import jit_decorator


class Passing:
    def __init__(self, helper: Helper, padding: str) -> None:
        """`padding` names the function that pads its ragged arguments."""
        self._padded = ragged.arguments_for(helper.padded, padding)
        self._helper, self._region, self._site = helper, helper.region, helper.region.site
        self._given: dict[str, ast.expr] = {}
        """The parameters that come before the region's inputs, with their arguments."""
        self._static = list(helper.static)
        self._returned: list[tuple[ast.expr, ast.expr]] = []
        """Each further result, with what the call assigns it to."""
        self.accessors, self._entry, self._exit, self._after = Block(), Block(), Block(), Block()
        slots = self._region.slots
        for holder in helper.objects:
            self._build(holder)
        if not helper.objects:
            self._lend([slot for slot in slots if slot.is_plain or not slot.field])
        for slot in (slot for slot in slots if (slot.is_set and slot.is_plain) or not slot.field):
            self._take_back(slot)
        loose = [slot for slot in slots if slot.field and not slot.is_plain]
        for holder in dict.fromkeys(slot.holder for slot in loose):
            self._by_name(holder, [slot for slot in loose if slot.holder == holder])

    def definition(self, name: str, *decorators: ast.expr) -> ast.stmt:
        *body, last = self._region.block
        if self._returned:
            assert isinstance(last, ast.Return) and last.value
            results = [last.value][: len(self._helper.targets)]
            if len(self._helper.targets) > 1:
                results = list(getattr(last.value, "elts", results))
            last = ast.Return(pack([*results, *(result for result, _ in self._returned)]))
        if self._exit and isinstance(last, ast.Return) and last.value:
            result = self._site.fresh("result")
            body, last = [*body, assign(result, last.value), *self._exit], ast.Return(syntax.load(result))
        function = define(name, [*self._given, *self._region.inputs], [*self._entry, *body, last])
        jit = jit_decorator(self._site, self._static, donated(self._helper))
        return syntax.changed(function, decorator_list=[*decorators, jit])

    def calling(self, function: str) -> Block:
        plain = zip(self._region.inputs, self._helper.arguments, strict=True)
        result = call(function, *self._given.values(), *(self._padded.get(name, given) for name, given in plain))
        targets = [*self._helper.targets, *(target for _, target in self._returned)]
        checks = ragged.length_checks(self._helper.padded, self._site)
        return [*checks, assign(pack(targets), result) if targets else ast.Return(result), *self._after]

    def _take(self, path: str, argument: ast.expr) -> str:
        span = Span(self._site, self._region.block, self._region.facts, frozenset(), frozenset())
        name = parameter_for(path, span, {*self._given, *self._region.inputs})
        self._given[name] = argument
        return name

    def _build(self, holder: Holder) -> None:
        """`vars` also fills an object that is frozen."""
        is_own = holder.path == self._region.scope.receiver
        cls = self._take("cls" if is_own else f"{holder.path}_type", call("type", holder.path))
        self._static.append(cls)
        new = self._site.expr("C.__new__(C)", C=cls)
        if holder.steps:
            outer = replace(holder, steps=holder.steps[:-1]).path
            self._entry.append(ast.Expr(call(f"vars({outer}).update", **{holder.steps[-1][1:]: new})))
        else:
            self._entry.append(assign(holder.path, new))
        inputs = {path: name for name, path in self._region.paths.items()}
        fields = {s.word: inputs[s.path] for s in self._region.slots if s.holder == holder and s.is_read}
        self._entry += [ast.Expr(call(f"vars({holder.path}).update", **fields))] if fields else []

    def _lend(self, slots: list[Slot]) -> None:
        for slot in (slot for slot in slots if slot.field and not slot.is_set):
            saved = self._site.fresh(f"untraced_{slot.word.strip('_')}")
            self._entry.append(assign(saved, slot.path))
            self._exit.append(assign(slot.path, saved))
        given = {slot: self._take(slot.path, pack([slot.path])) for slot in slots if slot.is_read}
        if fields := [slot for slot in given if slot.field]:
            self._entry.append(assign(pack([slot.path for slot in fields]), pack([given[slot] for slot in fields])))
        for slot in (slot for slot in given if not slot.field):
            self._entry += self._refilled(slot, given[slot])

    def _refilled(self, slot: Slot, items: str) -> Block:
        """In place, since others may hold the same list or dict."""
        return self._site.code("P[:] = X" if slot.kind == "list" else "P.update(X)", P=slot.path, X=items)

    def _take_back(self, slot: Slot) -> None:
        target = self._site.expr("P[:]", P=slot.path) if slot.kind == "list" else pack([slot.path])
        if slot.kind == "dict":
            target = syntax.load(self._site.fresh(f"new_{slot.word.strip('_')}"))
            self._after += self._refilled(slot, target.id)
        if slot.kind == "count":
            self._after.append(assign(slot.path, call("int", slot.path)))
        self._returned.append((pack([slot.path]), target))

    def _by_name(self, holder: Holder, slots: list[Slot]) -> None:
        """For attributes that an object may lack, for good or until a step has set them."""
        site, (objects, each, rest) = self._site, holder.path.partition(EACH)
        state = site.fresh(f"{objects.rpartition('.')[2].strip('_')}_state")
        get, put = site.fresh(f"get_{state}"), site.fresh(f"set_{state}")
        owner, fields = map(site.parameter, ("item", "fields"))
        parts = {"OBJECTS": objects, "OWNER": owner, "FIELDS": fields, "STATE": state}
        parts["ONE"] = owner + rest if each else objects
        chosen = "{name: getattr(ONE, name) for name in names if name in vars(ONE)}"
        reading, writing = f"return {chosen}", "vars(ONE).update(STATE)"
        if each:
            reading = f"return [{chosen} for OWNER in OBJECTS]"
            writing = "for OWNER, FIELDS in zip(OBJECTS, STATE): vars(ONE).update(FIELDS)"
        variables = {"name": site.parameter("name"), "names": site.parameter("names")}
        getter = define(get, [], site.code(reading, **parts, **variables))
        assert isinstance(getter, ast.FunctionDef)
        self.accessors.append(
            syntax.changed(getter, args=syntax.changed(getter.args, vararg=ast.arg(variables["names"])))
        )
        self.accessors.append(define(put, [state], site.code(writing, **parts)))
        if read := [ast.Constant(slot.word) for slot in slots if slot.is_read]:
            self._given[state] = call(get, *read)
            self._entry.append(ast.Expr(call(put, state)))
        self._returned.append((call(get, *(ast.Constant(slot.word) for slot in slots)), syntax.load(state)))
        self._after.append(ast.Expr(call(put, state)))
