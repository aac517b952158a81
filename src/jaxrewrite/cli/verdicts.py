"""Outcomes, recordings and timings in words, on stderr."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Sequence

from jaxrewrite.cli.console import Console
from jaxrewrite.cli.findings import say_refusals
from jaxrewrite.pipeline import timing, wording
from jaxrewrite.pipeline.final_run import LastWord
from jaxrewrite.pipeline.outcomes import Outcome, Result
from jaxrewrite.plurals import count
from jaxrewrite.runner.watching import MODULE
from jaxrewrite.source import Document, shown_path
from jaxrewrite.verify import Checker, Measurement, Recording

COLOURS = {"agreed": "green", "confirmed": "green", "differed": "red", "unchecked": "yellow"}
_ROOT_COLOURS = {"runs": "green", "fails": "red", "unknown": "yellow"}
_OUTPUT_LINES = 8


def announce_runs(console: Console, checker: Checker, command: str, how_often: str) -> None:
    checker.isolation.warn = console.warn
    for line in checker.isolation.notice(command, how_often):
        console.say(line)


def say_recording(console: Console, recording: Recording | None, failed: Recording | None = None) -> None:
    if recording is None:
        return
    if failed:
        console.say(f"`{failed.command}` fails with {failed.failures[-1].error}, so it was run again without jit.")
    observed = [item for path in recording.paths for item in recording.observations(path).items()]
    in_functions = [seen for name, seen in observed if name != MODULE and seen.eager_calls + seen.traced_calls]
    calls = [
        total for seen in in_functions or dict(observed).values() if (total := seen.eager_calls + seen.traced_calls)
    ]
    if recording.status != 0 and not failed:
        ending = "ran out of time" if recording.status is None else f"exited with status {recording.status}"
        console.warn(f"`{recording.command}` {ending}; what it recorded is still used")
        for line in recording.output.splitlines()[-_OUTPUT_LINES:]:
            console.say((f"  | {line[:200]}", "dim"))
    if calls:
        console.say(f"Recorded {count(sum(calls), 'call')} of {count(len(calls), 'function')}.")
    elif recording.blindness:
        console.warn(f"the command recorded nothing, so inputs are generated: {recording.blindness}")
    else:
        console.warn("the command called none of the functions in question, so inputs are generated")


def say_result(console: Console, result: Result, *, in_diff: Sequence[Outcome], verbose: bool) -> None:
    """`in_diff` are the outcomes that stdout shows; an offer that is not among them is shown here."""
    document = result.document
    for outcome in result.outcomes:
        _say_outcome(console, document, outcome, verbose)
        if outcome not in in_diff and (verbose or outcome.state in ("unsafe", "unchecked")):
            console.diff(result.diff([outcome]), sys.stderr, indent="    ")
    explained = {refusal.line for refusal in result.refusals}
    for finding in (finding for finding in result.advisories if finding.line not in explained):
        where = f"{document.path}:{document.place(finding.line)}"
        console.say((where, "bold"), ": ", (finding.rule, "yellow"), f" {finding.message}")
    say_refusals(console, document, result.refusals, "left alone")
    if verbose:
        say_refusals(console, document, result.passed_over, "passed over")


def _say_outcome(console: Console, document: Document, outcome: Outcome, verbose: bool) -> None:
    where = f"{document.path}:{document.place(outcome.line)}"
    what = f"{', '.join(outcome.rules)} in {outcome.function}, as {outcome.candidate.form}"
    console.say((where, "bold"), f": {what}")
    word, _, rest = wording.headline(outcome).partition(" ")
    console.say("  ", (word, COLOURS.get(word.rstrip(":"), "yellow")), f" {rest}")
    if outcome.state != "differed":
        in_full = wording.assumptions if verbose else wording.brief_assumptions
        for assumption in in_full(outcome):
            console.say("  ", ("assumes", "dim"), f" {assumption}")
    for note in wording.notes(outcome, document, verbose=verbose):
        console.say("  ", ("note:", "dim"), f" {note}")
    for line in outcome.verdict.details().splitlines():
        console.say(f"  {line}")
    if outcome.tuning:
        _say_race(console, outcome.tuning)
    if outcome.timing:
        _say_bench(console, outcome.timing, ported=outcome.candidate.ported)


def _say_race(console: Console, race: Measurement) -> None:
    fastest = race.fastest()
    if fastest is None:
        problem = race.problem or next((one.problem for one in race.timings.values()), "")
        console.say(f"  not tuned: {problem}")
        return
    inputs = race.timings[fastest].inputs
    console.say(f"  tuned on {race.device} with {race.origin} sizes ({inputs}):")
    width = max(map(len, race.timings))
    for label, one in race.timings.items():
        taken = not race.too_small and label == fastest
        remark = "  <- taken" if taken else f"  {one.problem or 'at a smaller size' * one.reduced}".rstrip()
        console.say(f"    {label:<{width}}  {timing.seconds(one.steady_time):>9}{remark}")
    if race.too_small:
        console.say("    This size is too small to tell them apart, so the first is kept. Give a --size.")


def _say_bench(console: Console, measurement: Measurement, *, ported: bool) -> None:
    both = timing.pair(measurement)
    if both is None:
        return
    before, after = both
    console.say(f"  timed on {measurement.device} with {measurement.origin} sizes ({after.inputs}):")
    console.say((f"    {'':<14}{'before':>12}{'after':>12}", "dim"))
    for name, old, new, change in wording.bench_rows(before, after):
        console.say(f"    {name:<14}{old:>12}{new:>12}  {change}".rstrip())
    for line in wording.bench_remarks(before, after, ported=ported):
        console.say(f"    {line}")


def say_summary(console: Console, results: Sequence[Result], *, written: bool) -> None:
    sites: Counter[str] = Counter()
    for result in results:
        sites["refused"] += len({one.line for one in result.refusals} | {one.line for one in result.advisories})
        for outcome in result.outcomes:
            blind = outcome.accepted and not outcome.verdict.agreed
            sites["blind" if blind else outcome.state] += len(outcome.candidate.findings)
            sites["refused"] += len(outcome.left)
    phrases = {
        "accepted": "rewritten" if written else "agreed (--write applies them)",
        "blind": "rewritten without a check" if written else "accepted without a check",
        "unchecked": "unchecked (--unchecked writes them)",
        "unsafe": "unsafe (--unsafe allows them)",
        "differed": "differed",
        "held": "held back",
        "undone": "undone",
        "refused": "left alone",
    }
    parts = [f"{sites[state]:,} {phrase}" for state, phrase in phrases.items() if sites[state]]
    total = count(sites.total(), "site")
    roots = [verdict for result in results for verdict in result.roots]
    if parts or all(verdict.status != "fails" for verdict in roots):
        console.say((f"{total}: {', '.join(parts)}." if parts else "Nothing to rewrite.", "bold"))
    for verdict in roots:
        console.say((wording.about_root(verdict, written=written), _ROOT_COLOURS[verdict.status]))


def say_last_word(console: Console, word: LastWord | None, *, written: bool) -> None:
    if word:
        console.say((word.sentence(written=written), "red" if word.fails else "green"))


def show_patch(console: Console, result: Result, outcomes: Sequence[Outcome]) -> None:
    """A patch in a pipe; on a terminal, the code in colour."""
    if not outcomes:
        return
    document = result.document
    for outcome in outcomes:
        if not outcome.verdict.agreed:  # `git apply` skips what comes before a file's header
            remark = f"{document.path}:{document.place(outcome.line)}: {outcome.verdict}"
            console.show((f"# {' '.join(remark.split())}", "yellow"))
    if sys.stdout.isatty():
        console.show((f"--- a/{document.path}\n+++ b/{document.path}", "bold"))
        console.diff(result.diff(outcomes), sys.stdout)
    else:  # git does not patch through a symlink
        real = shown_path(os.path.realpath(document.path))
        console.emit(result.patch(outcomes, document.path if os.path.isabs(real) else real))
