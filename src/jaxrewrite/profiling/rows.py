"""A profile as lines of text, and as data for JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, NamedTuple

from jaxrewrite.pipeline.remedies import Remedies, Remedy
from jaxrewrite.profiling.spots import Spot
from jaxrewrite.profiling.tree import Node, Statement, Tree
from jaxrewrite.rewriting import rules
from jaxrewrite.source import shown_path
from jaxrewrite.verify.causes import CAUSES
from jaxrewrite.verify.costs import main_cause

_SHOWN_SHARE, _SHOWN_SHARE_OF_THE_REST = 0.025, 0.15
_MOST_CHILDREN = 4
LEAST_SECONDS = 0.005


class Row(NamedTuple):
    seconds: float
    branches: str
    """The lines that lead to it."""
    node: Node
    remark: str = ""


def rows_of(tree: Tree) -> Iterator[Row]:
    """What is too small to matter is gathered, so that the outermost rows still add up."""
    least = tree.root.seconds * _SHOWN_SHARE
    small = [node for node in tree.root.children if node.statement and node.seconds < least]
    own = [
        node for node in tree.root.children if node.is_the_programs and not (node.statement and node.seconds < least)
    ]
    gathered = Node(heading=f"{len(small)} cheaper lines", seconds=sum(node.seconds for node in small))
    rest = [node for node in tree.root.children if not node.is_the_programs]
    for node in (*own, *(small if len(small) < 2 else [gathered]), *rest):
        if node.seconds >= LEAST_SECONDS:
            yield Row(node.seconds, "", node, _remark(node, None))
            yield from _below(node, "", least if node.is_the_programs else tree.root.seconds * _SHOWN_SHARE_OF_THE_REST)


def _below(parent: Node, indent: str, least: float) -> Iterator[Row]:
    """An only child that takes nearly all of its parent's time is not indented further, or deep calls would not fit."""
    shown = [node for node in parent.children if node.seconds >= least][:_MOST_CHILDREN]
    cheaper = parent.children[len(shown) :]
    if shown and len(cheaper) > 1 and (seconds := sum(node.seconds for node in cheaper)) >= least:
        shown.append(Node(heading=f"{len(cheaper)} cheaper lines", seconds=seconds))
    for node in shown:
        is_last = node is shown[-1]
        yield Row(node.seconds, indent + ("└ " if is_last else "├ "), node, _remark(node, parent))
        yield from _below(node, indent + (" " if len(shown) == 1 else "  " if is_last else "│ "), least)


def _remark(node: Node, parent: Node | None) -> str:
    cause = CAUSES[node.kind]
    is_first_aside = (
        node.statement is not None and node.is_aside and not (parent and parent.statement and parent.is_aside)
    )
    return ", ".join([cause.label] * bool(cause.loss) + ["in a thread or child process"] * is_first_aside)


def about(spot: Spot) -> Iterator[tuple[str, str]]:
    """What there is to say of it, each with its label."""
    remedy = spot.remedy
    yield from (("cause", cause) for cause in spot.causes)
    yield from (("fix", f"{rule}: {rules()[rule].summary}") for rule in remedy.rules)
    if remedy.reason:
        yield "note" if remedy.rules else "not rewritten", remedy.reason
    if spot.advice:
        yield "by hand", spot.advice


def lines_as_data(tree: Tree, remedies: Remedies) -> list[dict[str, Any]]:
    found = []
    for line, own in tree.ledger.lines_with_their_time():
        seconds = Counter[Remedy]()
        for spent in own:
            seconds.update({remedies.of(spent): spent.seconds})
        [(remedy, _)] = seconds.most_common(1)
        way = tree.way_to(max(own, key=lambda spent: spent.seconds).stack)[:-1]
        more = {"rules": remedy.rules, "reason": remedy.reason, "advice": remedy.advice or line.advice}
        found += [asdict(line) | more | {"within": list(map(_located, way))}] * (line.seconds >= LEAST_SECONDS)
    return found


def tree_as_data(tree: Tree, spots: list[Spot]) -> dict[str, Any]:
    def of_node(node: Node) -> dict[str, Any]:
        return {
            **(_located(node.statement) if node.statement else {"heading": node.heading}),
            "seconds": round(node.seconds, 4),
            "kind": node.kind,
            "cause": main_cause(node.spent)[1] if node.spent else "",
            "children": [of_node(child) for child in node.children if child.seconds >= LEAST_SECONDS],
        }

    def of_spot(spot: Spot) -> dict[str, Any]:
        remedy = {"rules": spot.remedy.rules, "diff": spot.remedy.diff, "reason": spot.remedy.reason}
        cost = {"seconds": round(spot.seconds, 4), "kind": spot.kind, "causes": spot.causes}
        return _located(spot.statement) | cost | remedy | {"advice": spot.advice}

    nodes = list(map(of_node, tree.root.children))
    return {"seconds": round(tree.root.seconds, 4), "tree": nodes, "spots": list(map(of_spot, spots))}


def _located(statement: Statement) -> dict[str, Any]:
    lines = {"line": statement.line, "end_line": statement.end_line}
    return {"path": shown_path(statement.path), **lines, "function": statement.function, "code": statement.code}
