"""What each rewrite gained in the command's own run. One that gained nothing is not worth its diff."""

from __future__ import annotations

from dataclasses import replace

from jaxrewrite.migrate.suite import SuiteRun, is_slower
from jaxrewrite.pipeline import timing
from jaxrewrite.pipeline.outcomes import Outcome


def without_gain(outcome: Outcome, before: SuiteRun, after: SuiteRun) -> Outcome | None:
    """What becomes of a rewrite that lost time, or saved no more than the noise. None for any other."""
    if outcome.repairs or outcome.is_untested or not (before.cpu_seconds and after.cpu_seconds):
        return None
    old, new = (run.seconds_in(outcome) * run.share_of_processor for run in (before, after))
    if before.is_of_a_program and is_slower(old, new):
        reason = f"it broke the speed of `{outcome.function}`: {old:.1f} s became {new:.1f} s"
        return replace(outcome, state="undone", reason=reason)
    if outcome.candidate.ported or timing.pair(outcome.timing) or timing.is_faster(old, new, timing.LEAST_GAIN):
        return None
    reason = f"{timing.NO_GAIN}: the command spent {old:.2f} s in it, and {new:.2f} s with the rewrite"
    return replace(outcome, state="held", reason=reason)
