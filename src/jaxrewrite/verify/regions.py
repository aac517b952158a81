"""Make a function of the replaced statements, for code whose enclosing scope cannot be called."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace

from jaxrewrite.language import names, syntax
from jaxrewrite.language.parsing import module_tree
from jaxrewrite.runner.messages import Region
from jaxrewrite.runner.toplevel import Definition, free_in
from jaxrewrite.runner.watching import MODULE, statement_key
from jaxrewrite.verify.changes import Block, Changes, Subject, differing, inner_blocks, site_of
from jaxrewrite.verify.inputs.guessing import Signature


class Regions:
    def __init__(self, changes: Changes, *, by_step: bool = False) -> None:
        """With `by_step`, a top-level loop that has gained a helper is entered, and not taken whole."""
        self.changes, self.by_step = changes, by_step

    def of(self, function: str, *, widen: bool) -> list[Subject]:
        """With `widen`, take in the harmless statements before each, so its inputs are easier to guess."""
        if function == MODULE:
            data = set(
                names.binds([s for s in names.walk(self.changes.loose[0], Definition) if isinstance(s, ast.Name)])
            )
            place = _Place(MODULE, frozenset(data), frozenset(), looping=False, widen=False)
            read_later = frozenset().union(*map(free_in, self.changes.before.values()))
            return list(self._regions(self.changes.old.body, self.changes.new.body, replace(place, live=read_later)))
        place = _Place("", frozenset(), frozenset(), looping=False, widen=widen)
        old, new = self.changes.before[function], self.changes.after[function]
        return list(self._regions(old.body, new.body, place.inside(old, function)))

    def _regions(self, old: Block, new: Block, place: _Place) -> Iterator[Subject]:
        hunks = [
            h
            for h in differing(old, new)
            if not (
                place.function == MODULE and all(map(Changes.is_declaration, [*old[h[0] : h[1]], *new[h[2] : h[3]]]))
            )
        ]
        if not hunks and place.function != MODULE:
            hunks = [(0, len(old), 0, len(new))]
        merged: list[tuple[int, int, int, int]] = []
        for i, j, k, m in hunks:
            if merged and not self._has_work(old[merged[-1][1] : i], place):
                merged[-1] = (merged[-1][0], j, merged[-1][2], m)
            else:
                merged.append((i, j, k, m))
        for i, j, k, m in merged:
            if i == j or k == m:
                i, j, k, m = (i, j + 1, k, m + 1) if j < len(old) else (i - 1, j, k - 1, m)
            while place.function == MODULE and j - i > 1 and Changes.is_declaration(old[i]):
                i += 1
            while self.by_step and m - k > 1 and Changes.is_declaration(new[k]):
                k += 1
            live = names.live_before(new[m:], place.live)
            blocks = inner_blocks(old[i], new[k]) if j - i == m - k == 1 else None
            if blocks and not any(_jumps_out(block) for pair in blocks for block in pair):
                for pair in blocks:
                    yield from self._regions(*pair, place.within(old[i], live))
            elif self._has_work(old[i:j], place):
                yield from self._split(old[i:j], new[k:m], replace(place, live=live))
            else:
                while place.widen and i and k and self._is_shared_and_harmless(old[i - 1 : i], new[k - 1 : k], place):
                    i, k = i - 1, k - 1
                # A list that has become an array is compared once the code after it has made an array of both.
                lists = _appended_to(old[i:j]).intersection(names.binds(new[k:m]))
                while lists & live and self._is_shared_and_harmless(old[j : j + 1], new[m : m + 1], place):
                    lists, j, m = lists.difference(names.binds(old[j])), j + 1, m + 1
                    live = names.live_before(new[m:], place.live)
                yield self._subject(old[i:j], new[k:m], replace(place, live=live))

    def _is_shared_and_harmless(self, old: Block, new: Block, place: _Place) -> bool:
        return bool(old and new) and not self._has_work(old, place) and ast.dump(old[0]) == ast.dump(new[0])

    def _split(self, old: Block, new: Block, place: _Place) -> Iterator[Subject]:
        """Changed statements with real work in them: go into those that have a counterpart."""
        for statement in old:
            for other in new:
                for pair in inner_blocks(statement, other) or ():
                    if not any(map(_jumps_out, pair)):
                        yield from self._regions(*pair, place.within(statement, place.live | names.reads(new)))

    def _has_work(self, block: Block, place: _Place) -> bool:
        return any(
            self.changes.top.touches_world(s) or (place.function == MODULE and "__name__" in free_in(s)) for s in block
        )

    def _subject(self, old: Block, new: Block, place: _Place) -> Subject:
        # A store into an array may have become an assignment.
        outputs = (set(names.binds(old)) | (names.changes(old) & set(names.binds(new)))) & place.live
        if place.function == MODULE:
            # Other code may read any global, so compare whatever both versions end with.
            outputs |= _final(old) & set(names.binds([s for s in new if not isinstance(s, Definition)]))
        needed = names.live_before(old, outputs) | names.live_before(new, outputs)
        inputs = tuple(sorted(needed & place.variables & self._bound_before(old[0], place)))
        first, second = (Region(site_of(b[0]), len(b), inputs, tuple(sorted(outputs))) for b in (old, new))
        holder = next((name for name, node in self.changes.before.items() if node is place.outermost), "")
        return Subject(
            function=place.function,
            definition=_as_function(old, inputs, place),
            old=first,
            new=second,
            signature=Signature(inputs),
            owner=holder.rpartition(".")[0] or None,
            statement=statement_key(next((s for s in old if not Changes.is_declaration(s)), old[0])),
        )

    def _bound_before(self, start: ast.stmt, place: _Place) -> frozenset[str]:
        if place.looping or "." in place.function:
            return place.variables
        found = set()
        for node in ast.walk(place.outermost or self.changes.old):
            if isinstance(node, ast.arg | ast.Name | ast.FunctionDef) and node.lineno < start.lineno:
                found.update([node.arg] if isinstance(node, ast.arg) else names.binds(node))
        return frozenset(found)


def _appended_to(block: Block) -> set[str]:
    return {grown[0] for node in names.walk(block) if (grown := syntax.appended(node))}


def _final(block: Block) -> set[str]:
    """The names that the block binds, but for those that only feed its later statements."""
    found: set[str] = set()
    for statement in block:
        found = (found - names.reads(statement)) | set(names.binds(statement))
    return found


def _as_function(block: Block, inputs: tuple[str, ...], place: _Place) -> ast.FunctionDef:
    name = place.function.rpartition(".")[2].strip("<>")
    definition = module_tree(f"def {name}({', '.join(inputs)}): pass").body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.body, definition.lineno, definition.end_lineno = (list(block), block[0].lineno, block[-1].end_lineno)
    outer = {p.arg: p.annotation for p in names.parameters(place.outermost)} if place.outermost else {}
    for parameter in definition.args.args:
        parameter.annotation = outer.get(parameter.arg)
    return definition


@dataclass(frozen=True)
class _Place:
    """Where a block lies."""

    function: str
    variables: frozenset[str]
    live: frozenset[str]
    looping: bool
    widen: bool
    outermost: ast.FunctionDef | None = None

    def inside(self, node: ast.FunctionDef, name: str) -> _Place:
        variables = self.variables.union(names.binds(node.body), (p.arg for p in names.parameters(node)))
        return _Place(name, variables, frozenset(), False, self.widen, self.outermost or node)

    def within(self, statement: ast.stmt, live: frozenset[str]) -> _Place:
        if isinstance(statement, ast.FunctionDef):
            return self.inside(statement, f"{self.function}.{statement.name}".removeprefix(f"{MODULE}."))
        if isinstance(statement, ast.For | ast.While):
            return replace(self, live=live | names.live_before([statement], live), looping=True)
        return replace(
            self, live=live | names.reads(getattr(statement, "handlers", []) + getattr(statement, "finalbody", []))
        )


def _jumps_out(block: Block) -> bool:
    stop = (ast.For, ast.While, ast.FunctionDef)
    return any(isinstance(node, ast.Break | ast.Continue) for node in names.walk(block, stop))
