"""Has a worker trace some code on the state that was recorded before a statement."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Sequence

from jaxrewrite.model import Question, TrialTrace
from jaxrewrite.runner.messages import (
    BodyTraced,
    Case,
    Failure,
    Items,
    Leaf,
    Load,
    Node,
    Pickled,
    Table,
    Text,
    TraceBody,
)
from jaxrewrite.runner.toplevel import free_in
from jaxrewrite.verify.recording_reader import RecordedCall, as_sample
from jaxrewrite.verify.workers import Worker

_BODY = "_jaxrewrite_body_"
_CPU_SECONDS = 20


def trace_on(worker: Worker, path: str, text: str, question: Question, state: RecordedCall) -> TrialTrace | None:
    """None if the state cannot be rebuilt, or the code fails on it for a reason other than tracing."""
    snapshot = state.snapshot
    inputs = sorted(free_in(ast.parse(question.code)) & snapshot.nodes.keys())
    # The loop lets `break` and `continue` stand in the code.
    body = f"for _ in [0]:\n{textwrap.indent(question.code, ' ')}\nreturn locals()"
    source = f"{text}\ndef {_BODY}({', '.join(inputs)}):\n{textwrap.indent(body, ' ')}\n"
    load = Load(
        path=path,
        root=str(worker.settings.root.resolve()),
        versions=(Text(source, _BODY),),
        search_path=state.search_path,
        x64=state.x64,
        settings=tuple(state.settings.items()),
    )
    values = {leaf: snapshot.values[leaf] for leaf in _leaves([snapshot.nodes[name] for name in inputs])}
    case = Case(tuple((name, snapshot.nodes[name]) for name in inputs), (), (), values)
    worker.use_flags(state.xla_flags)
    answer: BodyTraced | Failure = worker.ask(TraceBody(load, case, question.traced), _CPU_SECONDS)
    if isinstance(answer, Failure) or answer.problem:
        return None
    if refused := answer.refused:
        frames = [one for one in refused.frames if one.path != path or one.line <= text.count("\n") + 1]
        return TrialTrace(error=refused.error, failed_at=(frames[-1].path, frames[-1].line) if frames else None)
    return TrialTrace(as_sample(answer.after), answer.mutated, answer.effects, answer.largest)


def _leaves(nodes: Sequence[Node]) -> list[str]:
    found = []
    for node in nodes:
        match node:
            case Leaf(path):
                found.append(path)
            case Items(_, items):
                found += _leaves(items)
            case Table(entries):
                found += _leaves([item for _, item in entries])
            case Pickled(paths=paths):
                found += paths
    return found
