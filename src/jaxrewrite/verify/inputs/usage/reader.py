"""Run a function once over abstract values, to see how it and its callees use each input.

This only guesses. The original, run on real values, judges the guess.
"""

from __future__ import annotations

import ast
import contextlib
from collections import ChainMap
from collections.abc import Iterable
from dataclasses import replace

from jaxrewrite.language import names
from jaxrewrite.language.parsing import module_tree
from jaxrewrite.runner.toplevel import TopLevel, dotted
from jaxrewrite.verify.inputs.usage import abstract, calls, operators
from jaxrewrite.verify.inputs.usage.abstract import Part, Val, elementwise, iterate, mixed, of
from jaxrewrite.verify.inputs.usage.hints import Hints
from jaxrewrite.verify.inputs.usage.methods import Scope, call_method
from jaxrewrite.verify.inputs.usage.unknowns import Demands, Hole

_MOST_DEPTH, _MOST_NODES = 8, 40_000


def read_usage(source: str, function: ast.FunctionDef, owner: str | None, globals_: Iterable[str]) -> Demands:
    """`owner` is the class of a method. `globals_` are inputs too."""
    reader = _Reader(source)
    holes = reader.facts.holes
    holes.update({name: Hole(name, name) for name in (*(p.arg for p in names.parameters(function)), *globals_)})
    if owner and "self" in holes:
        holes["self"].cls = cls = reader.hints.class_in_use(owner, function)
        holes["self"].construct = not reader.hints.left_open(cls, function)
    with contextlib.suppress(_TooMuch, RecursionError):
        reader.hints.apply(function, holes)
        values = {name: reader.input(hole) for name, hole in holes.items()}
        reader.globals.update({name: values[name] for name in globals_})
        reader.run(function, ChainMap(values))
    return reader.facts


class _TooMuch(Exception):
    pass


class _Reader:
    def __init__(self, source: str) -> None:
        tree = module_tree(source)
        self.top = TopLevel(tree)
        self.hints = Hints(source, tree, self.top)
        self.facts = Demands()
        self.globals: dict[str, Val] = {}
        self.stack: list[tuple[ast.AST, list[Val]]] = []
        self.fuel = _MOST_NODES
        for node in ast.walk(tree):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                full = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                bound = alias.asname or alias.name.partition(".")[0]
                self.globals[bound] = Val(name=full if alias.asname or isinstance(node, ast.ImportFrom) else bound)

    def input(self, hole: Hole, depth: int = 0) -> Val:
        """An object of a class of the module is made by its constructor, from inputs of its own."""
        if not hole.cls or depth > 2:
            return of(hole)
        constructor = self.hints.method(hole.cls, "__init__")
        if not hole.construct or (constructor and self.top.touches_world(constructor)):
            hole.construct = False
            return replace(of(hole), cls=hole.cls, fields={})
        if constructor:
            own = [p.arg for p in (constructor.args.args + constructor.args.kwonlyargs)[1:]]
            self.hints.apply(constructor, {name: hole.attribute(name) for name in own})
        for field in [] if constructor else self.hints.fields(hole.cls):
            part = hole.attribute(dotted(field.target))
            self.hints.annotation(part, field.annotation)
            if field.value:
                self.hints.example(part, field.value)
        return self._construct(hole.cls, [], {n: self.input(part, depth + 1) for n, part in hole.attributes.items()})

    def _construct(self, cls: str, args: list[Val], keywords: dict[str, Val]) -> Val:
        instance = Val(mixed([*args, *keywords.values()]).taint, cls=cls, fields={})
        if constructor := self.hints.method(cls, "__init__"):
            self._invoke(constructor, ChainMap(), [instance, *args], keywords)
        else:
            instance.fields.update(
                zip((dotted(f.target) for f in self.hints.fields(cls)), args, strict=False), **keywords
            )
        return replace(instance, call=lambda a, k: calls.apply(self._attribute(instance, "__call__"), a, k))

    def _closure(self, node: ast.FunctionDef | ast.Lambda, scope: Scope, *bound: Val) -> Val:
        return Val(call=lambda args, keywords: self._invoke(node, scope, [*bound, *args], keywords))

    def _invoke(
        self, node: ast.FunctionDef | ast.Lambda, scope: Scope, args: list[Val], keywords: dict[str, Val]
    ) -> Val:
        given = dict(zip((p.arg for p in node.args.posonlyargs + node.args.args), args, strict=False)) | keywords
        if len(self.stack) > _MOST_DEPTH or any(active is node for active, _ in self.stack):
            return mixed(given.values())
        own = {p.arg: Val() for p in names.parameters(node)}
        own |= {name: self.value(default, scope) for name, default in names.defaults(node).items()}
        for parameter in names.parameters(node):
            if (value := given.get(parameter.arg)) and value.view:
                hole = value.view.hole
                if not value.view.dropped:
                    self.hints.annotation(hole, parameter.annotation)
                    hole.cls = None if hole.cls and not hole.attributes else hole.cls
        return self.run(node, scope.new_child(own | given))

    def run(self, node: ast.FunctionDef | ast.Lambda, scope: Scope) -> Val:
        returned: list[Val] = []
        self.stack.append((node, returned))
        for name, value in scope.maps[0].items():
            self._spell(name, value)
        if isinstance(node, ast.Lambda):
            returned.append(self.value(node.body, scope))
        else:
            self._block(node.body, scope)
        self.stack.pop()
        return replace(returned[-1], taint=mixed(returned).taint, constant=None) if returned else Val()

    def _spell(self, text: str, value: Val) -> None:
        for function in {getattr(node, "name", "") for node, _ in self.stack[:1] + self.stack[-1:]}:
            taint, view = self.facts.spelt.get((function, text), (frozenset(), value.view))
            self.facts.spelt[function, text] = taint | value.taint, view
            if value.views:
                self.facts.shapes.setdefault((function, text), value.views[0])

    def _block(self, block: list[ast.stmt], scope: Scope) -> None:
        for statement in block:
            self._statement(statement, scope)

    def _statement(self, node: ast.stmt, scope: Scope) -> None:
        match node:
            case ast.Assign(targets, value):
                result = self.value(value, scope)
                for target in targets:
                    self._assign(target, result, scope)
            case ast.AnnAssign(target, _, value) if value:
                self._assign(target, self.value(value, scope), scope)
            case ast.AugAssign(target, op, value):
                if isinstance(target, ast.Name) and self.stack and not names.is_loaded(target.id, self.stack[-1][0]):
                    self.value(target, scope).needs_rank(1)  # Only a view is changed and never looked at.
                self._assign(
                    target, operators.binary(self.facts, op, self.value(target, scope), self.value(value, scope)), scope
                )
            case ast.For(target, iterable, body, orelse):
                self._assign(target, iterate(self.value(iterable, scope)), scope)
                # Twice, so that what is carried round reaches the top of the body.
                self._block(body * (2 if len(self.stack) < 3 and node.col_offset <= 8 else 1) + orelse, scope)
            case ast.If(test, body, orelse) | ast.While(test, body, orelse):
                self._test(test, scope)
                before = dict(scope.maps[0])
                self._block(body, scope)
                if isinstance(node, ast.While):
                    self._test(test, scope)
                after, scope.maps[0] = scope.maps[0], before
                self._block(orelse, scope)
                after.update(
                    {n: v if after.get(n, v) is v else abstract.either(v, after[n]) for n, v in scope.maps[0].items()}
                )
                scope.maps[0] = after
            case ast.Return(value) if value:
                self.stack[-1][1].append(self.value(value, scope))
            case ast.FunctionDef(name):
                scope[name] = self._closure(node, scope)
            case ast.Assert(ast.Compare(ast.Attribute(array, "ndim"), [ast.Eq()], [ast.Constant(int(rank))])):
                if view := self.value(array, scope).view:
                    view.exactly(rank)
            case _:
                for child in ast.iter_child_nodes(node):
                    if isinstance(child, ast.expr):
                        self.value(child, scope)
                    elif not isinstance(node, ast.ClassDef):
                        self._block([child] if isinstance(child, ast.stmt) else getattr(child, "body", []), scope)

    def _test(self, node: ast.expr, scope: Scope) -> Val:
        if isinstance(node, ast.BoolOp | ast.UnaryOp) and not isinstance(getattr(node, "op", None), ast.Invert):
            parts = node.values if isinstance(node, ast.BoolOp) else [node.operand]
            return mixed([self._test(part, scope) for part in parts])
        value = self.value(node, scope)
        if value.view:
            value.mark("mask" if value.view.dropped else "flag")
        if value.returned_by:
            value.returned_by.roles.add("predicate")
        return value

    def _assign(self, target: ast.expr, value: Val, scope: Scope) -> None:
        match target:
            case ast.Name(name):
                scope[name] = value
                self._spell(name, value)
            case ast.Tuple(targets) | ast.List(targets):
                starred = any(isinstance(t, ast.Starred) for t in targets)
                parts = (
                    [mixed([value])] * len(targets) if starred else abstract.unpack(value, [dotted(t) for t in targets])
                )
                for inner, part in zip(targets, parts, strict=True):
                    self._assign(inner, part, scope)
            case ast.Starred(inner):
                self._assign(inner, value, scope)
            case ast.Attribute(owner, name):
                holder = self.value(owner, scope)
                if holder.cls:
                    holder.fields[name] = value
                holder.mark("written")
            case ast.Subscript(owner, index):
                holder = self.value(owner, scope)
                if isinstance(key := self.value(index, scope).constant, str):
                    if holder.fields:
                        holder.fields[key] = value
                    return
                holder.mark("written")
                elementwise(self.facts, [self.value(target, scope), value])
                if isinstance(owner, ast.Name):
                    scope[owner.id] = replace(holder, taint=holder.taint | value.taint)

    def value(self, node: ast.expr, scope: Scope) -> Val:
        self.fuel -= 1
        if self.fuel < 0:
            raise _TooMuch
        result = self._expression(node, scope)
        self.facts.by_line.setdefault(node.lineno, set()).update(result.taint)
        if result.view and isinstance(node, ast.Attribute | ast.Subscript):
            self._spell(ast.unparse(node), result)
        return result

    def _expression(self, node: ast.expr, scope: Scope) -> Val:
        match node:
            case ast.Constant(constant):
                if type(constant) in (int, float) and constant not in self.facts.constants:
                    self.facts.constants.append(constant)  # type: ignore[arg-type]
                return Val(constant=constant)
            case ast.Name(name):
                return scope[name] if name in scope else self._global(name)
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner, scope), name)
            case ast.Subscript(owner, index):
                return self._subscript(self.value(owner, scope), index, scope)
            case ast.Call():
                return self._call(node, scope)
            case ast.BinOp(left, op, right):
                return operators.binary(self.facts, op, self.value(left, scope), self.value(right, scope))
            case ast.UnaryOp(ast.Not()):
                return self._test(node, scope)
            case ast.UnaryOp(op, operand):
                inner = self.value(operand, scope)
                inner.mark("mask" if isinstance(op, ast.Invert) else "number")
                if type(inner.constant) in (int, float) and isinstance(op, ast.USub):
                    self.facts.constants.append(-inner.constant)
                    return Val(constant=-inner.constant)
                return Val(inner.taint, inner.views, boolean=isinstance(op, ast.Invert))
            case ast.Compare(left, ops, others):
                return operators.compare(self.facts, [self.value(part, scope) for part in (left, *others)], ops)
            case ast.IfExp(test, body, orelse):
                tested = self._test(test, scope)
                chosen = abstract.either(self.value(body, scope), self.value(orelse, scope))
                return replace(chosen, taint=chosen.taint | tested.taint)
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                values = tuple(self.value(item, scope) for item in items)
                return replace(mixed(values), items=values)
            case ast.Dict(keys, items):
                fields = {
                    str(k and self.value(k, scope).constant): self.value(v, scope)
                    for k, v in zip(keys, items, strict=True)
                }
                return replace(mixed(fields.values()), fields=fields)
            case ast.Lambda():
                return self._closure(node, scope)
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp() | ast.DictComp():
                own = scope.new_child()
                for generator in node.generators:
                    self._assign(generator.target, iterate(self.value(generator.iter, own)), own)
                    for test in generator.ifs:
                        self._test(test, own)
                element = self.value(node.value if isinstance(node, ast.DictComp) else node.elt, own)
                return Val(element.taint, element=element)
            case ast.NamedExpr(target, inner_node):
                scope[target.id] = self.value(inner_node, scope)
                return scope[target.id]
        return mixed([self.value(child, scope) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)])

    def _global(self, name: str) -> Val:
        if name not in self.globals:
            self.globals[name] = Val(name=name)
            for statement, bound in zip(self.top.statements, self.top.binds, strict=True):
                if name in bound and isinstance(statement, ast.ClassDef):
                    self.globals[name] = Val(call=lambda args, keywords: self._construct(name, args, keywords))
                elif name in bound and isinstance(statement, ast.FunctionDef | ast.Assign | ast.AnnAssign):
                    scope: Scope = ChainMap()
                    self._statement(statement, scope)
                    self.globals[name] = scope.get(name, Val())
        return self.globals[name]

    def _attribute(self, owner: Val, name: str) -> Val:
        if owner.name:
            self.facts.expects_nan |= name == "nan"
            return Val(name=f"{owner.name}.{name}")
        if owner.cls and name in owner.fields:
            return owner.fields[name]
        if owner.cls and (method := self.hints.method(owner.cls, name)):
            decorators = [dotted(decorator).rpartition(".")[2] for decorator in method.decorator_list]
            bound = self._closure(method, ChainMap(), *[owner] * ("staticmethod" not in decorators))
            return calls.apply(bound, []) if {"property", "cached_property"} & set(decorators) else bound
        if name in ("shape", "size", "at", "T", "ndim", "dtype"):
            if owner.view and name != "dtype":
                owner.view.likely(2 if name == "T" else 1)
            return {
                "shape": Val(owner.taint, shape_of=owner),
                "size": abstract.length(owner, 0) if name == "size" else Val(),
                "at": owner,
            }.get(name, mixed([owner]))
        return abstract.member(owner, lambda hole: hole.attribute(name))

    def _subscript(self, owner: Val, index: ast.expr, scope: Scope) -> Val:
        parts = [self._part(item, scope) for item in (index.elts if isinstance(index, ast.Tuple) else [index])]
        only = parts[0].index if len(parts) == 1 else None
        key = only.constant if only else None
        if only and only.view and owner.fields and not owner.cls:
            only.view.hole.strings += owner.fields
        if owner.fields and not owner.cls:
            return owner.fields.get(key, mixed([owner])) if isinstance(key, str) else mixed([owner])
        if isinstance(key, str):
            return abstract.member(owner, lambda hole: hole.key(key))
        if owner.shape_of:
            stop = parts[0].bounds[0].constant if parts[0].bounds and not getattr(index, "lower", 1) else None
            if type(stop) is int:
                return Val(owner.taint, items=tuple(abstract.length(owner.shape_of, k) for k in range(stop)))
            return abstract.length(owner.shape_of, key) if type(key) is int else mixed([owner])
        if only and only.items and not only.view and isinstance(index, ast.Name):
            parts = [Part(item) for item in only.items]
        if only and (owner.items or owner.element):
            only.mark_all("integer", "index")
            return (
                owner.items[key]
                if owner.items and type(key) is int and -len(owner.items) <= key < len(owner.items)
                else iterate(owner)
            )
        return abstract.subscript(owner, parts)

    def _part(self, node: ast.expr, scope: Scope) -> Part:
        if isinstance(node, ast.Slice):
            return Part(bounds=tuple(self.value(b, scope) for b in (node.lower, node.upper, node.step) if b))
        if isinstance(node, ast.Constant) and node.value is Ellipsis:
            return Part()
        if (isinstance(node, ast.Constant) and node.value is None) or dotted(node).endswith(".newaxis"):
            return Part(new_axis=True)
        return Part(self.value(node, scope))

    def _call(self, node: ast.Call, scope: Scope) -> Val:
        args: list[Val] = []
        for arg in node.args:
            value = self.value(arg.value if isinstance(arg, ast.Starred) else arg, scope)
            args += (
                (value.items or abstract.unpack(replace(value, direct=False), ["", ""]))
                if isinstance(arg, ast.Starred)
                else [value]
            )
        keywords = {k.arg: self.value(k.value, scope) for k in node.keywords if k.arg}
        if isinstance(node.func, ast.Attribute):
            owner = self.value(node.func.value, scope)
            own = owner.cls and (node.func.attr in owner.fields or self.hints.method(owner.cls, node.func.attr))
            if not (owner.name or own):
                if result := call_method(self.facts, owner, node.func, args, keywords, scope, self.value):
                    return result
            function = self._attribute(owner, node.func.attr)
        else:
            function = self.value(node.func, scope)
        if function.name:
            return calls.call(self.facts, function.name, args, keywords)
        return calls.apply(function, args, keywords)
