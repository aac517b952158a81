"""Turn the facts about a function's inputs into a first draft, or a recorded call into one."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jaxrewrite.language.naming import Named
from jaxrewrite.runner.messages import FlaxVariables, Instance, Items, Leaf, Library, Snapshot, Source, StandIn, Table
from jaxrewrite.verify.inputs.drafts import Axis, Choice, Draft, default_dtype
from jaxrewrite.verify.inputs.slots import Slot
from jaxrewrite.verify.inputs.usage.choices import kind_of, literal_value, rank_of
from jaxrewrite.verify.inputs.usage.unknowns import Demands, Dim, Hole, View

SIZE = 4
"""Most axes start at one length, so that few operations have to be compiled."""
_UNSORTED_KEYS = ("second", "third", "first")


@dataclass(frozen=True)
class Signature:
    positional: tuple[str, ...]
    keywords: tuple[str, ...] = ()
    globals: tuple[str, ...] = ()
    star: str | None = None
    double_star: str | None = None


class _Dims:
    """Names the joined axes, and keeps their sizes."""

    def __init__(self) -> None:
        self.names: dict[tuple[Dim, int | None], str] = {}
        self.sizes: dict[str, int] = {}
        self.axes: dict[str, Axis] = {}

    def name(self, dim: Dim, label: str, recorded: int | None = None) -> str:
        dim = dim.root
        if (dim, recorded) not in self.names:
            self.names[dim, recorded] = label
            self.sizes[label] = recorded if recorded is not None else dim.fixed or max(SIZE, dim.least)
            self.axes[label] = Axis(bool(dim.fixed) and dim.fixed == self.sizes[label], dim.looped, dim.windowed)
        return self.names[dim, recorded]

    def find(self, dim: Dim | None) -> str | None:
        if dim is None:
            return None
        known = next((name for (other, _), name in self.names.items() if other.root is dim.root), None)
        return known or (self.name(dim, f"made {len(self.names)}") if dim.root.fixed else None)


def _line_up(facts: Demands, ranks: Mapping[Hole, int]) -> None:
    """With the ranks chosen, join the axes that are one axis, or that meet."""

    def axis(view: View, from_back: int) -> Dim | None:
        rank = ranks.get(view.hole, view.hole.rank or 0) - len(view.dropped)
        return view.axis(rank + from_back) if rank + from_back >= 0 else None

    for hole, rank in ranks.items():
        for position in range(rank):
            hole.axis(position).join(hole.axis(position - rank))
        if hole.has("invertible") and rank > 1:
            hole.axis(rank - 1).join(hole.axis(rank - 2))
        if hole.bound and rank and hole.has("selector") and kind_of(hole) == "bool":
            hole.bound.join(hole.axis(0))
    pairs = [(axis(a, i), axis(b, j)) for a, i, b, j in facts.meetings]
    pairs += [(axis(a, -1), axis(b, -2) or axis(b, -1)) for a, b in facts.products]
    for left, right in pairs:
        if left and right:
            left.join(right)


def _stack_parts(hole: Hole) -> None:
    """What is unpacked into like parts is taken for an array with an axis of that length."""
    listed = hole.element if hole.element and not hole.has("mapping", "list") else None
    parts = (listed or hole).parts
    if not parts or any(list(part.family())[1:] or part.has("callable", "key") for part in parts):
        return
    alike = len({(rank_of(part), kind_of(part)) for part in parts}) == 1
    if hole.has("array", "number") or (
        alike and not hole.has("tuple") and not (hole.named("state") and rank_of(parts[0]))
    ):
        lead = 2 if listed else 1
        hole.axis(lead - 1).join(Dim(len(parts)))
        hole.least_rank = max(hole.least_rank, lead + max(map(rank_of, parts)) * alike)
        hole.roles.add("array")
        hole.roles |= parts[0].roles - {"scalar", "count", "selector"}
        hole.roles |= {"index"} if parts[0].has("selector") else set()
        hole.roles |= {"integer"} if parts[0].has("count") else set()
        hole.bound = hole.bound or parts[0].bound
        for part in parts:
            hole.numbers += part.numbers
            for position, dim in part.axes.items():
                hole.axis(position + lead * (position >= 0)).join(dim)
        hole.stacked, hole.parts, hole.element = parts, [], None


class Guesser:
    def __init__(self, facts: Demands, signature: Signature, library: Library, wide: bool) -> None:
        self.facts, self.signature, self.library, self.wide = facts, signature, library, wide
        for root in facts.holes.values():
            for hole in list(root.family()):
                _stack_parts(hole)
        self.holes = {hole.path: hole for root in facts.holes.values() for hole in root.family()}

    def _start(self, ranks: Mapping[Hole, int]) -> None:
        self.dims, self.slots = _Dims(), dict[str, Slot]()
        _line_up(self.facts, {hole: ranks.get(hole, rank_of(hole)) for hole in self.holes.values()})

    def generated(self) -> Draft:
        self._start({})
        wanted = (*self.signature.positional, *self.signature.keywords, *self.signature.globals)
        nodes = {name: self._node(self.facts.holes[name], name) for name in wanted}
        if star := self.signature.star:
            nodes[star] = Items("tuple", ())
        return self._draft(nodes, recorded=False)

    def recorded(self, snapshot: Snapshot) -> Draft:
        """What the snapshot lacks is guessed."""
        holes = {path: self._hole(path) for path in snapshot.values}
        self._start({holes[path]: len(v.shape) - (v.library == "key") for path, v in snapshot.values.items()})
        for path, value in snapshot.values.items():
            hole = holes[path]
            dims = tuple(self.dims.name(hole.axis(k), f"{path}.{k}", size) for k, size in enumerate(value.shape))
            style = "plain" if value.data is None else "recorded"
            self.slots[path] = slot = Slot(path, hole, value.library, value.dtype, dims, style, recorded=value.data)
            if slot.kind == "key" and dims:
                self.dims.axes[dims[-1]] = Axis(fixed=True)
            elif value.data is None and not dims and slot.kind == "int":
                self.slots[path] = Slot(path, hole, value.library, value.dtype, centre=1)
        nodes: dict[str, Any] = dict(snapshot.nodes)
        for name in (*self.signature.positional, *self.signature.keywords, *self.signature.globals):
            hole = self.facts.holes[name]
            if name not in nodes:
                nodes[name] = self._node(hole, name)
            elif isinstance(nodes[name], Source) and (hole.strings or hole.has("optional")):
                others = self._node(hole, name)
                options = others.options if isinstance(others, Choice) else (others,)
                nodes[name] = Choice(name, tuple(dict.fromkeys((nodes[name], *options))), hole)
            elif hole.has("optional"):
                nodes[name] = Choice(name, (nodes[name], Source("None")), hole)
        return self._draft(nodes, recorded=True)

    def _hole(self, path: str) -> Hole:
        """The facts for a recorded value. An item of a list has those of any item."""
        general = (path, re.sub(r"\[\d+\]", "[*]", path), re.sub(r"\[(\d+|'[^']*')\]", "[*]", path, count=1))
        views = (view for (_, text), (_, view) in self.facts.spelt.items() if text == path and view)
        found = next((self.holes[p] for p in general if p in self.holes), None)
        # An attribute goes by another name in the constructor that the facts came through.
        found = found or next((view.hole for view in views if not view.dropped), None)
        return found or Hole(path, re.findall(r"\w+", path)[-1])

    def _draft(self, nodes: Mapping[str, Any], *, recorded: bool) -> Draft:
        signature = self.signature
        rest, named = nodes.get(signature.star or ""), nodes.get(signature.double_star or "")
        draft = Draft(
            positional=(
                *((name, nodes[name]) for name in signature.positional),
                *((f"{signature.star}[{i}]", item) for i, item in enumerate(getattr(rest, "items", ()))),
            ),
            keywords=(*((name, nodes[name]) for name in signature.keywords), *getattr(named, "items", ())),
            globals=tuple((name, nodes[name]) for name in signature.globals),
            slots=self.slots,
            sizes=self.dims.sizes,
            axes=self.dims.axes,
            recorded=recorded,
            array_library=self.library,
            wide=self.wide,
        )
        for slot in list(self.slots.values()):
            draft = draft.with_slots([slot], bound=self.dims.find(slot.hole.bound))
        return draft

    def _node(self, hole: Hole, path: str) -> Any:
        node = self._required(hole, path)
        if not hole.has("optional"):
            return node
        options = node.options if isinstance(node, Choice) else (node,)
        return Choice(path, (Source("None"), *options), hole)

    def _required(self, hole: Hole, path: str) -> Any:
        example = literal_value(hole.example)
        given = (Source(ast.unparse(hole.example)),) if hole.example else ()
        if hole.has("flax"):
            return FlaxVariables()
        if Named.NNX_STREAMS.fits(path) and not (hole.axes or hole.keys or hole.element):
            return Source("__import__('flax.nnx').nnx.Rngs(0)")
        if hole.strings or isinstance(example, str):
            texts = dict.fromkeys([*[example] * isinstance(example, str), *hole.strings, "other"])
            return Choice(path, tuple(Source(repr(text)) for text in texts), hole)
        if hole.has("callable"):
            likes: list[tuple[int | None, ...]] = (
                [(0,), (None,), (1,), (2,)] if not hole.has("predicate") else [(None,)]
            )
            likes = [like * hole.results for like in likes] + [(0, None), (None, 0), (0, 1)] * (hole.results == 2)
            return Choice(path, (*given, *(StandIn(like, hole.has("predicate")) for like in likes)), hole, guess=True)
        if given and type(example) not in (int, float, bool):
            return given[0]
        if hole.cls or hole.attributes:
            fields = tuple((name, self._node(part, f"{path}.{name}")) for name, part in hole.attributes.items())
            return Instance(hole.cls, fields, hole.construct if hole.cls else not hole.has("written"))
        if hole.keys:
            return Table(tuple((key, self._node(part, f"{path}[{key!r}]")) for key, part in hole.keys.items()))
        if hole.has("mapping"):
            return Table(tuple((key, self._node(hole.item(), f"{path}[{key!r}]")) for key in _UNSORTED_KEYS))
        if hole.parts:
            return Items("tuple", tuple(self._node(part, f"{path}[{i}]") for i, part in enumerate(hole.parts)))
        if hole.element or hole.has("list"):
            return Items("list", tuple(self._node(hole.item(), f"{path}[{i}]") for i in range(SIZE)))
        self.slots[path] = self._slot(hole, path)
        return Leaf(path)

    def _slot(self, hole: Hole, path: str) -> Slot:
        kind, rank, example = kind_of(hole), rank_of(hole), literal_value(hole.example)
        dims = tuple(self.dims.name(hole.axis(k), f"{path}.{k}") for k in range(rank))
        library: Library = "torch" if hole.has("torch") else "numpy" if hole.has("numpy", "written") else self.library
        if kind == "key":
            return Slot(path, hole, "jax", "uint32", (*dims, self.dims.name(Dim(2), f"{path}.key")))
        if not rank and not hole.has("torch") and not hole.dtype and hole.rank is None:
            library = "python"
        dtype = hole.dtype or ("uint8" if hole.named("bytes") and rank else default_dtype(kind, library, self.wide))
        style = (
            "dominant"
            if hole.has("invertible")
            else "sorted" if hole.has("sorted") or hole.named("sorted") else "plain"
        )
        if rank:
            for position, dim in enumerate(dims) if hole.named("window") else ():
                if not hole.axis(position).root.least and not self.dims.axes[dim].fixed:
                    self.dims.sizes[dim] = 3
            return Slot(path, hole, library, dtype, dims, style)
        if kind == "float":
            usual = 1e-3 if hole.named("tolerance") else 0.1 if hole.named("small") else None
            return Slot(
                path,
                hole,
                library,
                dtype,
                centre=usual if example is None else float(example),
                style="unit" if hole.named("scalar") else "plain",
            )
        usual_count = 3 if hole.has("count") and not hole.has("slice") else 1 if hole.has("index", "selector") else 2
        centre = usual_count if example is None or (hole.has("count") and example > 64) else example
        return Slot(path, hole, library, dtype, centre=centre if kind == "int" else example)
