"""For each line of a profile, the rules that have a rewrite for it. Nothing is run or checked."""

from __future__ import annotations

import os
from collections.abc import Sequence

from jaxrewrite.engine import Asked, Engine
from jaxrewrite.model import Options, SourceError
from jaxrewrite.pipeline.projects import by_project
from jaxrewrite.project.files import Files
from jaxrewrite.source import read_document, shown_path
from jaxrewrite.verify import Recording
from jaxrewrite.verify.costs import Line


def rules_for(lines: Sequence[Line], recording: Recording, options: Options) -> list[list[str]]:
    """Those of the line's own function, and of the callers that most of its time went through."""
    found: dict[tuple[str, str], list[str]] = {}
    for root, paths in by_project(map(shown_path, recording.ledger.costs)).items():
        if asked := [one for path in paths if (one := _asked(path, options))]:
            engine = Engine(
                asked, Files(root), recording.observations, spreads=True, seconds_in_jax=recording.ledger.in_jax
            )
            for finding in (one for proposal in engine.proposals().values() for one in proposal.findings):
                rules = found.setdefault((os.path.realpath(finding.path), finding.function), [])
                rules += [finding.rule] * finding.fixable

    def of(line: Line) -> list[str]:
        ways = recording.ledger.callers_of(os.path.realpath(line.path), line.line)
        places = (place for place, seconds in ways.items() if seconds >= max(ways.values()) / 2)
        return sorted({rule for place in places for rule in found.get(place, ())})

    return list(map(of, lines))


def _asked(path: str, options: Options) -> Asked | None:
    try:
        return Asked(path, read_document(path).text, options)
    except SourceError:
        return None
