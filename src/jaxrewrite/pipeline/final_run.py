"""Where the user's command failed, running it again says whether it is mended. No trace of a root overrules that."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxrewrite.model import FailingRoot
from jaxrewrite.pipeline.outcomes import Result, RootVerdict
from jaxrewrite.verify import Recording

RUNS_TO_MEND = "once or twice, and once more if it fails"
_ERROR = re.compile(r"^(?:E\s+)?(?:[\w.]+\.)?(\w*(?:Error|Exception)\b.*)", re.M)
"""How Python and pytest end a traceback."""


def has_failed(recording: Recording) -> bool:
    """A suite in which some tests pass has not, unless JAX refused the code of others."""
    return bool(recording.status) and (bool(recording.failures) or not any(recording.tests.values()))


@dataclass(frozen=True)
class LastWord:
    run: Recording
    """With the accepted rewrites. If there are none, the first run."""
    is_changed: bool

    @property
    def fails(self) -> bool:
        return self.run.status is None or has_failed(self.run)

    def sentence(self, *, written: bool) -> str:
        command = f"`{self.run.command}`"
        subject = command if written or not self.is_changed else f"With these rewrites, {command}"
        if not self.fails:
            others = sum(not passed for passed in self.run.tests.values())
            return f"{subject} now runs" + (f", but {others} of its tests fail for other reasons." if others else ".")
        if self.run.status is None:
            return f"{subject} {self.run.overrun or 'ran out of time'}, and was stopped."
        errors = _ERROR.findall(self.run.output)
        return f"{subject} still fails: {errors[-1][:200] if errors else f'exit status {self.run.status}'}"

    def applied_to(self, results: Sequence[Result], calls: Recording | None) -> list[Result]:
        """`calls` shows which roots the command reaches. If it now runs, so do those."""

        def is_reached(root: FailingRoot) -> bool:
            seen = calls.observations(Path(root.path).absolute()).get(root.function) if calls else None
            return bool(seen and seen.eager_calls + seen.traced_calls) and not root.is_entry

        def stands(verdict: RootVerdict) -> bool:
            return verdict.status == "runs" or self.run.status != 0 or not is_reached(verdict.root)

        return [replace(result, roots=tuple(filter(stands, result.roots))) for result in results]
