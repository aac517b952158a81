"""An outcome in sentences, the same on a terminal and in a report."""

from __future__ import annotations

import re
from html import escape

from jaxrewrite.assumptions import in_brief
from jaxrewrite.model import Finding
from jaxrewrite.pipeline.outcomes import Outcome, RootVerdict
from jaxrewrite.pipeline.timing import factor, pair, seconds
from jaxrewrite.plurals import count
from jaxrewrite.runner.watching import MODULE
from jaxrewrite.source import Document
from jaxrewrite.verify import Timing

_QUOTED = re.compile(r"`([^`]+)`")
"""Our sentences quote the user's code in backticks."""


def as_html(sentence: str) -> str:
    return _QUOTED.sub(r"<code>\1</code>", escape(sentence))


def plain(sentence: str) -> str:
    return _QUOTED.sub(r"\1", sentence)


def headline(outcome: Outcome) -> str:
    if outcome.state == "unsafe":
        cost = outcome.candidate.gives_up or "a guarantee"
        return f"unsafe: it gives up {cost}; --unsafe checks and allows it"
    if outcome.state in ("held", "undone"):
        return f"{'held back' if outcome.state == 'held' else 'undone'}: {outcome.reason}"
    return str(outcome.verdict)


def assumptions(outcome: Outcome) -> list[str]:
    return list(dict.fromkeys(assumption.text for assumption in outcome.candidate.assumptions))


def brief_assumptions(outcome: Outcome) -> list[str]:
    return in_brief(outcome.candidate.assumptions, outcome.function)


def notes(outcome: Outcome, document: Document, *, verbose: bool = False) -> list[str]:
    candidate = outcome.candidate
    lines = list(candidate.notes) if outcome.state != "differed" else []
    if candidate.gives_up and outcome.state not in ("unsafe", "differed"):
        lines.append(f"it gives up {candidate.gives_up}")
    if candidate.recompiles and not outcome.repairs and outcome.state not in ("held", "differed"):
        in_function = "call it under jax.jit: outside jit it compiles its loop on every call, which can be slower"
        at_the_top = "its loop is compiled each time that it runs, which can be slower for few steps"
        lines.append(at_the_top if outcome.function == MODULE else in_function)
    for patch in candidate.patches if outcome.state != "differed" else ():
        users = ", ".join("the top-level code" if name == MODULE else f"`{name}`" for name in patch.converting)
        lines += [f"its result is now an array, which {users} in {patch.path} converts back"] * bool(users)
    for finding in outcome.left:
        is_here = finding.path in ("", document.path)
        where = f"{document.path}:{document.place(finding.line)}" if is_here else f"{finding.path}:{finding.line}"
        lines.append(f"the site at {where} is left as it is: {why_left(outcome, finding)}")
    if outcome.is_untested and outcome.accepted:
        lines.append("the command never runs it, so that the command passes says nothing about it")
    if outcome.timing and not pair(outcome.timing):
        lines.append(f"not timed: {outcome.timing.problem}")
    if verbose:
        lines += [f"also tried {one.candidate.form}; {one.slower or one.verdict}" for one in outcome.passed]
    return list(dict.fromkeys(lines))


def why_left(outcome: Outcome, finding: Finding) -> str:
    """Why the chosen candidate does not fix one of its function's sites."""
    holding = [one for one in outcome.passed if finding.place in one.candidate.sites]
    tried = min(holding, key=lambda one: len(one.candidate.sites - outcome.candidate.sites), default=None)
    if tried is None:
        return "no form that includes it could be used"
    if tried.candidate.unsafe and tried.verdict.status == "unchecked":
        return f"rewriting it gives up {tried.candidate.gives_up}, which takes --unsafe"
    return f"with it, {tried.slower or f'the verdict was {tried.verdict}'}"


def bench_rows(before: Timing, after: Timing) -> list[tuple[str, str, str, str]]:
    """What was measured, before, after, and the change. Different sizes are not compared."""
    sizes = ["-" if one.trace_size is None else count(one.trace_size, "op") for one in (before, after)]
    rows = [("trace size", sizes[0], sizes[1], "")]
    times = {
        "compile": (before.compile_time, after.compile_time),
        "jitted call": (before.jitted_time, after.jitted_time),
        "eager call": (before.eager_time, after.eager_time),
    }
    for name, (old, new) in times.items():
        change = factor(old, new) if old and new and before.inputs == after.inputs else ""
        rows.append((name, seconds(old), seconds(new), change))
    return [row for row in rows if row[1:3] != ("-", "-")]


def bench_remarks(before: Timing, after: Timing, *, ported: bool) -> list[str]:
    remarks = []
    for name, one in (("original", before), ("rewrite", after)):
        if one.reduced and one.steady_time:
            remarks.append(f"The {name} is too slow at full size; its figures are for {one.inputs}.")
        if one.problem and not (ported and one.eager_time):
            remarks.append(f"Not timed for the {name}: {one.problem}.")
    numpy, jax = before.eager_time, after.eager_time  # with the copying of the arguments, as NumPy code calls it
    if ported and numpy and jax and before.inputs == after.inputs:
        if numpy < jax:
            remarks.append(f"NumPy was already faster at this size: {seconds(numpy)} against {seconds(jax)} in JAX.")
        else:
            remarks.append(f"JAX takes {seconds(jax)} against NumPy's {seconds(numpy)}: {factor(numpy, jax)}.")
    return remarks


def about_root(verdict: RootVerdict, *, written: bool) -> str:
    name, static = f"`{verdict.root.function}`", verdict.root.static
    if verdict.status == "runs":
        given = f", with {', '.join(f'`{one}`' for one in static)} static" if static else ""
        return f"{name} {'now runs' if verdict.is_changed else 'runs'} under jit{given}."
    if verdict.status == "unknown":
        return f"{name} could not be traced, so more may fail in it: {verdict.reason.rstrip('.')}."
    where = f" at {verdict.path}:{verdict.line_after if written else verdict.line_before}" if verdict.path else ""
    return f"{name} still fails{where}, because {verdict.reason}"
