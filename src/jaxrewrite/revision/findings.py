"""What a comparison with a revision has found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from jaxrewrite.revision.edits import Kind
from jaxrewrite.verify import Verdict
from jaxrewrite.verify.results import Status

OTHER_KEYS = "random keys are split differently, so the draws are other ones"


@dataclass(frozen=True, kw_only=True)
class Finding:
    status: Status | Literal["skipped"]
    """What is `skipped` has nothing to be compared with, and does not count."""
    reason: str
    details: str = ""
    has_other_keys: bool = False
    """Whether random keys are split differently."""

    @staticmethod
    def of(verdict: Verdict) -> Finding:
        return Finding(status=verdict.status, reason=verdict.grounds, details=verdict.details())


@dataclass(frozen=True, kw_only=True)
class Row:
    path: str
    line: int
    function: str
    change: Kind
    finding: Finding
    old_name: str = ""
    compared_in: tuple[str, ...] = ()
    """The callers that stood in for it, each as `path:function`."""
    changed_callees: tuple[str, ...] = ()
    differing_callees: tuple[str, ...] = ()


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


@dataclass(frozen=True, kw_only=True)
class Findings:
    revision: str
    commit: str
    rows: tuple[Row, ...] = ()
    command: Finding | None = None
    """None if it was not run."""
    before: Cost | None = None
    """None if that run failed."""
    after: Cost | None = None
    is_slower: bool = False
    warnings: tuple[str, ...] = ()

    @property
    def status(self) -> Literal["agreed", "differed", "unchecked"]:
        statuses = {one.status for one in (*(row.finding for row in self.rows), self.command) if one} - {"skipped"}
        return (
            "differed"
            if "differed" in statuses
            else "agreed" if statuses and "unchecked" not in statuses else "unchecked"
        )
