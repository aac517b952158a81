"""Collects the new statements, names their parts, and lines masks up with the axes that they select."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NoReturn, TypeGuard

from jaxrewrite.api import (
    Block,
    Blocked,
    Facts,
    Poly,
    Predicate,
    Site,
    Update,
    Value,
    assign,
    callee_of,
    library,
    names,
    quoted,
    syntax,
    tidy,
)
from jaxrewrite_transforms.masks.bounds import definition
from jaxrewrite_transforms.masks.selection import Axis, Coordinates, Dim, Hints, Lanes, Rest, Restart, Selection

ALL = ast.Slice()
NEW_AXIS = ast.Constant(None)
DOTS = ast.Constant(...)


def noun(node: ast.expr) -> str:
    """A word for an expression, from the first variable in it."""
    called = {id(part.func) for part in ast.walk(node) if isinstance(part, ast.Call)}
    modules = {syntax.root_of(part.func) for part in ast.walk(node) if isinstance(part, ast.Call) and part.args}
    for part in names.walk(node):
        if id(part) not in called and (path := syntax.path_of(part)) and syntax.root_of(part) not in modules:
            return re.sub(r"^(safe|masked|flat)_", "", re.findall(r"\w+", path)[-1])
    return "values"


def may_be_logical(code: Block, name: str) -> bool:
    """Whether the code may need a variable to stay boolean, which a fill of 0 would undo."""
    for node in names.walk(code):
        used: Sequence[ast.AST] = syntax.index_parts(node.slice) if isinstance(node, ast.Subscript) else ()
        if isinstance(getattr(node, "op", None), ast.Invert | ast.BitAnd | ast.BitOr | ast.BitXor):
            used = names.children(node)
        if any(isinstance(part, ast.Name) and part.id == name for part in used):
            return True
    return False


@dataclass
class Writer:
    site: Site
    facts: Facts
    """What holds after the statements written so far."""
    hints: Hints
    at: ast.AST
    """The user's code that is being worked on."""
    run: Callable[[Writer, Block], None]
    """Writes a block of statements, such as those of a callee."""
    data_windows: bool = False
    """Whether a window whose start is data counts as a selection."""
    block: Block = field(default_factory=list)
    before: Block = field(default_factory=list)
    selections: dict[str, Selection | Coordinates] = field(default_factory=dict)
    counts: dict[str, Lanes] = field(default_factory=dict)
    """The lanes that an expression counts, by its key."""
    picks: dict[str, tuple[Lanes, ast.expr]] = field(default_factory=dict)
    """The lane of the selected entry whose position an expression gives, by its key."""
    closures: list[ast.FunctionDef] = field(default_factory=list)
    guarded_loops: list[ast.expr] = field(default_factory=list)
    """The targets of the loops that went through a selection, and now test a mask at each step."""
    ahead: Block = field(default_factory=list)
    """The current statement and all that may run after it."""
    temporaries: set[str] = field(default_factory=set)
    optional: set[str] = field(default_factory=set)
    """The user's names for positions, which a mask may make needless."""
    sources: list[ast.AST] = field(default_factory=list)
    """The user's expressions that made selections."""
    returns: list[Any] | None = None
    """Collects what is returned, where a callee is being examined."""
    hoists: bool = True
    differentiable: bool = True
    mask_uses: int = 0
    depth: int = 0
    versions: Counter[str] = field(default_factory=Counter)
    defined: dict[str, str] = field(default_factory=dict)
    """The temporary that holds each expression, by its key."""

    def expr(self, template: str, /, **parts: Any) -> ast.expr:
        return self.site.expr(template, **parts)

    def value(self, node: ast.expr) -> Value:
        return self.facts.value(node)

    def key(self, node: ast.AST) -> str:
        """Equal for expressions that have the same value."""
        used = sorted(name for name in names.reads(node) if self.versions[name])
        versions = [f" {name}:{self.versions[name]}" for name in used]
        draws = [f" at {part.lineno}:{part.col_offset}" for part in names.walk(node) if self._may_differ(part)]
        return "".join([syntax.text(node), *versions, *draws])

    def _may_differ(self, node: ast.AST) -> TypeGuard[ast.Call]:
        """Whether it is a call that may give another value each time."""
        if not isinstance(node, ast.Call) or syntax.is_generated(node) or Update.of(node):
            return False
        if found := self.facts.call(node):
            return found.library != "method" and not library.is_pure(found.qualified)
        return bool(syntax.path_of(node.func)) and not callee_of(node.func, self.facts)

    def refuse(self, reason: str, advice: str = "") -> NoReturn:
        raise Blocked(self.at, reason, advice)

    def emit(self, statement: ast.stmt) -> None:
        self.block.append(statement)
        self.facts = self.facts.after([statement])
        self.versions.update(names.changes([statement]))

    @property
    def history(self) -> Block:
        return [*self.before, *self.block]

    def named(self, node: ast.expr, *wishes: str) -> ast.expr:
        """An expression for the node that can be repeated within the current statement."""
        return node if tidy.is_trivial(node) else self._temporary(node, wishes)

    def kept(self, node: ast.expr, *wishes: str) -> ast.expr:
        """An expression for the node that keeps its value to the end of the block."""
        if tidy.is_trivial(node) and self.is_settled(node):
            return node
        return self._temporary(node, wishes)

    def is_settled(self, node: ast.expr) -> bool:
        return names.reads(node).isdisjoint(names.changes(self.ahead))

    def _temporary(self, node: ast.expr, wishes: tuple[str, ...]) -> ast.expr:
        key = self.key(node)
        if key not in self.defined and (earlier := self._earlier(node)):
            return earlier
        if key not in self.defined:
            if not self.hoists:
                self.site.require_pure([ast.Return(node)], self.facts)
                return node
            name = self.defined[key] = self.site.fresh(*wishes)
            self.temporaries.add(name)
            self.emit(assign(name, node))
        return syntax.load(self.defined[key])

    def _earlier(self, node: ast.expr) -> ast.expr | None:
        """A variable that an earlier rewrite has set to this expression."""
        for statement in self.before:
            if syntax.is_generated(statement) and (pair := syntax.assigned(statement)) and syntax.same(pair[1], node):
                name = syntax.load(pair[0])
                current = not any(self.versions[used] for used in names.reads([name, node]))
                if current and definition(name, self.before) is pair[1] and self.is_settled(name):
                    return name
        return None

    @contextmanager
    def using(self, **fields: Any) -> Iterator[None]:
        saved = {name: getattr(self, name) for name in fields}
        vars(self).update(fields)
        try:
            yield
        finally:
            vars(self).update(saved)

    def rely_on(self, predicate: Predicate, *subjects: ast.AST, value: int | None = None) -> None:
        if self.returns is None:
            self.site.rely_on(predicate, *subjects, value=value)

    def check(self, test: ast.expr) -> None:
        """Have a guess about shapes raise at trace time if it is wrong."""
        if not self.hoists:
            self.refuse(f"it is not clear whether {quoted(test)}", "annotate the shapes, or record a call with --run")
        if not any(isinstance(done, ast.Assert) and syntax.same(done.test, test) for done in self.block):
            self.emit(ast.Assert(test, None))

    def ensure(self, subject: ast.expr, test: ast.expr) -> None:
        """`check` it, and keep the numerical check to the shapes that pass."""
        if self.returns is None:
            self.check(test)
            self.rely_on(Predicate.ASSERTED_SHAPES, subject, test)

    def unknown_axes(self, origin: str, full: ast.expr, known: tuple[Dim, ...]) -> tuple[Dim, ...]:
        """The axes that `full` has besides those in `known`, as far as any pass has found out."""
        if origin not in self.hints.axes:
            return (Rest(origin),)
        count, more, guessed = self.hints.axes[origin]
        if guessed:
            ranks = [dim.ndim for dim in known if isinstance(dim, Lanes)]
            rank = sum(ranks, Poly.of(count + len(known) - len(ranks)))
            test = self.expr(f"x.ndim {'>=' if more else '=='} rank", x=full, rank=rank)
            self.check(test)
            if more or rank.constant is None:
                self.rely_on(Predicate.ASSERTED_SHAPES, full, test)
            else:
                self.rely_on(Predicate.ASSERTED_RANK, full, value=rank.constant)
        return (*([Rest(origin, count)] if more else []), *[Axis.PLAIN] * count)

    def settle(self, rest: Dim, count: int, *, more: bool = False, guessed: bool = False) -> NoReturn:
        """Start again, knowing that a `Rest` stands for `count` axes."""
        assert isinstance(rest, Rest)
        hint = (count + rest.taken, more, guessed or self.hints.axes.get(rest.origin, (0, 0, False))[2])
        if count < 0 or self.hints.axes.get(rest.origin) == hint:
            self.refuse(f"it is not clear which axis of {quoted(self.at)} is the selected one")
        self.hints.axes[rest.origin] = hint
        raise Restart

    def masked(self, selection: Selection) -> tuple[ast.expr, ast.expr]:
        """The full array, and a mask that broadcasts against it. A mask matches leading axes, `where` trailing ones."""
        self.mask_uses += 1
        full, masks = selection.full, []
        for position, dim in enumerate(selection.dims):
            if not isinstance(dim, Lanes):
                continue
            after = selection.dims[position + 1 :]
            if any(isinstance(other, Rest) for other in after):
                full = self.named(full, "values", "entries", "terms")
                masks.append(self._expanded(dim, full, position, selection.dims))
            else:
                padding = [DOTS if dim.thick else ALL, *[NEW_AXIS] * len(after)]
                masks.append(syntax.subscript(dim.mask, padding) if after else dim.mask)
        mask = reduce(lambda left, right: ast.BinOp(left, ast.BitAnd(), right), masks)
        return full, mask if len(masks) == 1 else self.named(mask, "block", "inside")

    def _expanded(self, lanes: Lanes, full: ast.expr, position: int, dims: tuple[Dim, ...]) -> ast.expr:
        key = f"{lanes.key} {lanes.rank} at {position} of {dims}"
        if key in self.defined:
            return syntax.load(self.defined[key])
        mask = self.expr(
            "jnp.expand_dims(mask, range(first, last))",
            mask=lanes.mask,
            first=lanes.rank or self.expr("mask.ndim", mask=lanes.mask),
            last=Poly.parse(self.expr("x.ndim", x=full)) - position,
        )
        mask = self.named(mask, "keep", "selected", "chosen")
        if isinstance(mask, ast.Name):
            self.defined[key] = mask.id
        return mask

    def filled(self, selection: Selection, fill: float, named: bool = True) -> Selection:
        """With `fill` in the dropped lanes."""
        if selection.gated and selection.fill == fill:
            return selection
        self._wish(selection, fill)
        full, mask = self.masked(selection)
        constant = bool(fill) if self.value(full).dtype == "bool" else fill
        new = self.expr("jnp.where(mask, x, fill)", mask=mask, x=full, fill=ast.Constant(constant))
        if named:
            new = self.named(new, *(f"{word}_{noun(full)}" for word in (("safe", "masked") if fill else ("masked",))))
        return Selection(new, selection.dims, fill, exact=True, finite=True, gated=True)

    def zeroed(self, selection: Selection) -> ast.expr:
        is_zero = selection.exact and selection.fill == 0
        return selection.full if is_zero else self.filled(selection, 0).full

    def made_finite(self, selection: Selection) -> Selection:
        """Fit to be multiplied by a zero cotangent."""
        if selection.finite or not self.differentiable or self.value(selection.full).dtype in ("int", "bool"):
            return selection
        return self.filled(selection, 0)

    def _wish(self, selection: Selection, fill: float) -> None:
        """It reads better to fill a variable once, where it is assigned, than at each use."""
        if selection.variable and self.returns is None and fill in (0, 1):
            if self.hints.fills.get(selection.variable, -1) < fill:
                self.hints.fills[selection.variable] = int(fill)
                raise Restart

    def fork(self, facts: Facts) -> Writer:
        """A writer for a block inside the current statement."""
        return replace(
            self,
            facts=facts,
            block=[],
            before=[],
            selections=dict(self.selections),
            counts=dict(self.counts),
            picks=dict(self.picks),
            defined=dict(self.defined),
            mask_uses=0,
        )

    def tidied(self, live: frozenset[str] = frozenset()) -> Block:
        """The block without the temporaries that are read once or never."""
        kept: Block = []
        needed = set(live)
        for statement in reversed(self.block):
            bound = names.binds(statement) if isinstance(statement, ast.Assign) else []
            if not bound or not (self.temporaries | self.optional).issuperset(bound) or not needed.isdisjoint(bound):
                kept.append(statement)
                needed |= names.reads(statement)
        return tidy.inline(kept[::-1], self.temporaries, live, width=self.site.options.line_length - 10)
