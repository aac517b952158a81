"""The verdict on the whole command: how it ends, what it prints and the files that it writes."""

from __future__ import annotations

import re

from jaxrewrite.migrate.suite import SuiteRun
from jaxrewrite.revision.findings import OTHER_KEYS, Cost, Finding
from jaxrewrite.revision.runs import Runs

_LAST_LINES = 8


def judge_command(runs: Runs, *, may_draw: bool) -> Finding:
    old, new = runs.old.result, runs.new.result
    if blindness := runs.new.recording.blindness:
        return Finding(status="unchecked", reason=blindness)
    if not new.vouches and not runs.first.result.vouches:
        reason = f"it fails with both versions: {runs.first.result} before, and {new} now"
        return Finding(status="unchecked", reason=reason, details=_end_of(new))
    if not old.vouches:
        reason = f"it now runs; the old version gave nothing to compare with ({old})"
        return Finding(status="skipped", reason=reason, details=_end_of(old))
    repaired = "it now runs under jit, and " * runs.failed_under_jit
    if not runs.differences:
        same = new.what_is_the_same(runs.old.result)
        if not same:
            return Finding(status="skipped", reason=f"{repaired}it prints and writes nothing that can be compared")
        oracle = "Jit refuses the old version, so that was run without jit." * runs.failed_under_jit
        return Finding(status="agreed", reason=f"{repaired}it gives the {same}", details=oracle)
    differed = f"the change broke {_some(runs.differences)}"
    if not (new.vouches and may_draw and runs.keys.change):
        return Finding(status="differed", reason=differed, details=_end_of(new) * (new.status != 0))
    if runs.keys.change == "reused":
        return Finding(status="differed", reason=f"a random key is now used more than once; {differed}")
    if held := runs.differences_with_draws_held():
        reason = f"{OTHER_KEYS}; but with every draw held at one value, the change still broke {_some(held)}"
        return Finding(status="differed", reason=reason, has_other_keys=True)
    same = "; with every draw held at one value, the output is the same" * (held is not None)
    return Finding(status="unchecked", reason=OTHER_KEYS + same, details=f"So {differed}.", has_other_keys=True)


def cost_of(run: SuiteRun) -> Cost | None:
    return Cost(round(run.seconds, 2), round(max(run.megabytes, run.peak_megabytes))) if run.vouches else None


def _some(broken: list[str]) -> str:
    return ", ".join(broken[:3]) + f" and {len(broken) - 3} more" * (len(broken) > 3)


def _end_of(run: SuiteRun) -> str:
    return "\n".join(f"| {line[:200]}" for line in re.split(r"[\r\n]+", run.output.strip())[-_LAST_LINES:] if line)
