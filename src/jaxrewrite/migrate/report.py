"""What a migration did, as plain data. The JSON form is the source of the others, so shards can merge."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import cattrs

import jaxrewrite
import jaxrewrite.plurals as plurals
from jaxrewrite.migrate.migration import Migration
from jaxrewrite.model import Finding, Refusal, SourceError
from jaxrewrite.pipeline import timing, wording
from jaxrewrite.pipeline.outcomes import Outcome, Result, whole_diff
from jaxrewrite.source import Place, read_bytes
from jaxrewrite.verify import Timing
from jaxrewrite.verify.costs import Line

VERSION = 1
Status = Literal["written", "proposed", "held", "undone", "differed", "unchecked", "unsafe"]
LABELS: dict[Status, str] = {
    "written": "Rewritten",
    "proposed": "Ready to apply",
    "held": "Held back",
    "undone": "Undone",
    "differed": "Differed",
    "unchecked": "Unchecked",
    "unsafe": "Unsafe",
}


@dataclass(frozen=True, kw_only=True)
class Located:
    path: str
    cell: int | None
    line: int
    function: str

    @property
    def where(self) -> str:
        return f"{self.path}:{Place(self.line, self.cell)}"

    @property
    def order(self) -> tuple[str, int, int]:
        return self.path, self.cell or 0, self.line


@dataclass(frozen=True, kw_only=True)
class Rewrite(Located):
    """The edits to one function and the callees that it needs."""

    status: Status
    reason: str
    sites: int
    rules: tuple[str, ...]
    form: str
    verdict: str
    details: str
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]
    diff: str
    ported: bool = False
    before: Timing | None = None
    after: Timing | None = None
    device: str = ""
    sizes: str = ""
    """Where the sizes of the timed input came from: `recorded`, `given` or `generated`."""
    in_command: tuple[float, float] | None = None
    """The seconds that the command spent in it, before and after."""

    @property
    def gain(self) -> str:
        if not (self.before and self.after):
            return "{:.2f} s to {:.2f} s of the command".format(*self.in_command) if self.in_command else "not measured"
        if self.before.reduced and not self.after.reduced:
            return "the original is too slow to time at this size"
        changes = [f"{name} {change}" for name, _, _, change in wording.bench_rows(self.before, self.after) if change]
        newly = self.before.jitted_time is None and self.after.jitted_time is not None
        gain = ", ".join(["now runs under jit"] * newly + changes)
        return gain + " (at generated sizes)" * (self.sizes == "generated") if gain else "not measured"


@dataclass(frozen=True, kw_only=True)
class LeftAlone(Located):
    rule: str
    blocking_line: int | None
    reason: str
    advice: str

    @property
    def cause(self) -> str:
        return self.reason + (f" (line {self.blocking_line})" if self.blocking_line not in (None, self.line) else "")


@dataclass(frozen=True, kw_only=True)
class Run:
    shard: tuple[int, int]
    files: int
    command: str | None
    baseline: str | None
    final: str | None
    stopped: str
    comparison: str = ""
    """The command's time, memory and output, before and after."""
    lines_before: tuple[Line, ...] = ()
    """Where its time went."""
    lines_after: tuple[Line, ...] = ()
    roots: tuple[str, ...] = ()
    """For each function under whose `jit` something failed, whether it runs now."""
    result: str = ""
    """What the rewrites did to the command, in a few words."""
    is_undone: bool = False
    """Whether `--undo` has put files back since."""

    @property
    def figures(self) -> str:
        return f"Before it was undone: {self.comparison}" if self.is_undone and self.comparison else self.comparison


@dataclass(frozen=True, kw_only=True)
class Report:
    version: int
    jaxrewrite: str
    project: str
    runs: tuple[Run, ...]
    rewrites: tuple[Rewrite, ...]
    refusals: tuple[LeftAlone, ...]
    problems: tuple[str, ...]

    @classmethod
    def of(cls, migration: Migration, files: int, shard: tuple[int, int], problems: Iterable[str]) -> Report:
        baseline, final = (str(run) if run else None for run in (migration.baseline, migration.final))
        run = Run(
            shard=shard,
            files=files,
            command=migration.command,
            baseline=baseline,
            final=final,
            stopped=migration.stopped,
            comparison=migration.comparison,
            lines_before=migration.baseline.lines if migration.baseline else (),
            lines_after=migration.final.lines if migration.final else (),
            roots=tuple(
                wording.about_root(root, written=migration.written) for one in migration.results for root in one.roots
            )
            + ((migration.last_word.sentence(written=migration.written),) if migration.last_word else ()),
            result=_result(migration),
        )
        results = migration.results
        rewrites = [_rewrite(result, one, migration) for result in results for one in result.outcomes]
        return cls(
            version=VERSION,
            jaxrewrite=jaxrewrite.__version__,
            project=migration.root.name,
            runs=(run,),
            rewrites=_ordered(rewrites),
            refusals=tuple(sorted((one for result in results for one in _left(result)), key=lambda one: one.order)),
            problems=tuple(problems),
        )

    @classmethod
    def read(cls, path: str) -> Report:
        try:
            data = json.loads(read_bytes(path))
            if isinstance(data, dict) and data.get("version", VERSION) != VERSION:
                raise SourceError(path, f"is a report of version {data['version']}; this release reads {VERSION}")
            return cattrs.structure(data, cls)
        except json.JSONDecodeError as error:
            raise SourceError(path, f"is not valid JSON: {error.msg}", error.lineno) from None
        except (ValueError, TypeError, RecursionError, cattrs.BaseValidationError) as error:
            first = cattrs.transform_error(error)[0]
            raise SourceError(path, f"is not a report of `jaxrewrite migrate`: {first}") from None

    @classmethod
    def merge(cls, reports: Sequence[Report]) -> Report:
        """One report of all shards. What several of them hold appears once."""
        runs = sorted({run: None for report in reports for run in report.runs}, key=lambda run: run.shard)
        rewrites = {(one.order, one.function): one for report in reports for one in report.rewrites}
        refusals = {one: None for report in reports for one in report.refusals}
        return cls(
            version=VERSION,
            jaxrewrite=reports[0].jaxrewrite,
            project=reports[0].project,
            runs=tuple(runs),
            rewrites=_ordered(rewrites.values()),
            refusals=tuple(sorted(refusals, key=lambda one: one.order)),
            problems=tuple({problem: None for report in reports for problem in report.problems}),
        )

    def undone(self, paths: Collection[str]) -> Report:
        """Once these files have been put back."""

        def now(one: Rewrite) -> Rewrite:
            is_back = one.status == "written" and one.path in paths
            return (
                replace(one, status="undone", reason="undone: `migrate --undo` put the file back") if is_back else one
            )

        runs = tuple(replace(run, is_undone=True, roots=()) for run in self.runs)
        return replace(self, runs=runs, rewrites=_ordered(map(now, self.rewrites)))

    @property
    def headline(self) -> str:
        written, proposed = (self.tally.get(status, 0) for status in ("written", "proposed"))
        if any(run.is_undone for run in self.runs):
            return (
                f"Undone, but for {plurals.count(written, 'site')}" if written else "Undone: the files are as they were"
            )
        if len(self.runs) == 1 and self.runs[0].result:
            return self.runs[0].result
        if written or proposed:
            return (
                f"{plurals.count(written, 'site')} rewritten"
                if written
                else f"{plurals.count(proposed, 'site')} ready to apply"
            )
        if any(run.stopped for run in self.runs):
            return "Stopped, with nothing changed"
        return "Nothing changed" if self.rewrites or self.refusals else "Nothing to rewrite"

    @property
    def tally(self) -> dict[Status, int]:
        """Sites by status, leaving out the statuses that have none."""
        sites: Counter[Status] = Counter()
        for rewrite in self.rewrites:
            sites[rewrite.status] += rewrite.sites
        return {status: sites[status] for status in LABELS if sites[status]}

    @property
    def summary(self) -> str:
        parts = [f"{sites} {LABELS[status].lower()}" for status, sites in self.tally.items()]
        parts += [f"{len(self.refusals)} left alone"] * bool(self.refusals)
        files = sum({run.shard: run.files for run in self.runs}.values())
        read = plurals.count(files, "file")
        return f"Sites in {read}: {', '.join(parts)}." if parts else f"Nothing to rewrite in {read}."

    @property
    def warnings(self) -> list[str]:
        warnings = [f"The migration stopped: {run.stopped}" for run in self.runs if run.stopped]
        present = {run.shard for run in self.runs}
        for count in sorted({count for _, count in present}):
            missing = [f"{index}/{count}" for index in range(1, count + 1) if (index, count) not in present]
            warnings += [f"This report lacks the shards {', '.join(missing)}."] * bool(missing)
        return warnings


def _result(migration: Migration) -> str:
    """Empty unless the command has run with rewrites."""
    before, after, word = migration.baseline, migration.final, migration.last_word
    sites = sum(len(one.candidate.findings) for result in migration.results for one in result.accepted)
    if word and sites:
        subject = "The command" if migration.written else "With these rewrites, the command"
        return f"{subject} {'still fails' if word.fails else 'now runs'}"
    if not (sites and migration.written and before and after):
        return ""
    done = f"{plurals.count(sites, 'site')} rewritten"
    if before.is_of_a_program and after.is_of_a_program:
        is_faster, ratio = before.is_slower_than(after), before.seconds / max(after.seconds, 1e-3)
        done = f"{ratio:,.{int(ratio < 9.95)}f} times as fast" if is_faster else f"{done}, about as fast"
    return ", ".join(filter(None, (done, after.what_is_the_same(before))))


def _ordered(rewrites: Iterable[Rewrite]) -> tuple[Rewrite, ...]:
    return tuple(sorted(rewrites, key=lambda one: (list(LABELS).index(one.status), one.order)))


def _rewrite(result: Result, outcome: Outcome, migration: Migration) -> Rewrite:
    document = result.document
    place = document.place(outcome.line)
    before, after = timing.pair(outcome.timing) or (None, None)
    done: Status = "written" if migration.written else "proposed"
    return Rewrite(
        path=document.path,
        cell=place.cell,
        line=place.line,
        function=outcome.function,
        status=done if outcome.state == "accepted" else outcome.state,
        reason=wording.headline(outcome) if outcome.state in ("held", "undone", "unsafe") else "",
        sites=len(outcome.candidate.findings),
        rules=outcome.rules,
        form=outcome.candidate.form,
        verdict=str(outcome.verdict),
        details=outcome.verdict.details(),
        assumptions=tuple(wording.assumptions(outcome)),
        notes=tuple(wording.notes(outcome, document)),
        diff=whole_diff(outcome, migration.results),
        ported=outcome.candidate.ported,
        before=before,
        after=after,
        device=outcome.timing.device if outcome.timing else "",
        sizes=outcome.timing.origin if outcome.timing else "",
        in_command=_in_command(outcome, migration),
    )


def _in_command(outcome: Outcome, migration: Migration) -> tuple[float, float] | None:
    before, after = migration.baseline, migration.final
    if not (outcome.accepted and migration.comparison and before and after and before.is_of_a_program):
        return None
    return before.seconds_in(outcome), after.seconds_in(outcome)


def _left(result: Result) -> Iterator[LeftAlone]:
    def entry(site: Finding | Refusal, reason: str, blocking_line: int = 0, advice: str = "") -> LeftAlone:
        place = result.document.place(site.line)
        return LeftAlone(
            path=result.document.path,
            cell=place.cell,
            line=place.line,
            function=site.function,
            rule=site.rule,
            blocking_line=result.document.place(blocking_line).line if blocking_line else None,
            reason=reason,
            advice=advice,
        )

    yield from (entry(one, one.reason, one.blocking_line, one.advice) for one in result.refusals)
    yield from (entry(finding, finding.message) for finding in result.advisories)
    for outcome in (*result.outcomes, *result.shared):
        own = (finding for finding in outcome.left if finding.path in ("", result.document.path))
        yield from (entry(finding, wording.why_left(outcome, finding)) for finding in own)
