"""What `verify --against` has found, as a table or as JSON."""

from __future__ import annotations

import json
from dataclasses import asdict

from jaxrewrite.cli.console import Console
from jaxrewrite.cli.verdicts import COLOURS
from jaxrewrite.revision.findings import Cost, Findings, Row
from jaxrewrite.runner.watching import MODULE


def as_json(findings: Findings) -> bytes:
    rows = [asdict(row) for row in findings.rows]
    costs = {"before": findings.before, "after": findings.after}
    command = findings.command and asdict(findings.command) | {
        **{name: cost and asdict(cost) for name, cost in costs.items()},
        "is_slower": findings.is_slower,
    }
    data = {
        "status": findings.status,
        "revision": findings.revision,
        "commit": findings.commit,
        "functions": [row.pop("finding") | row for row in rows],
        "command": command,
        "warnings": findings.warnings,
    }
    return json.dumps(data, indent=1).encode() + b"\n"


def show(console: Console, findings: Findings) -> None:
    table = [(_name(row), f"{row.path}:{row.line}", _change(row), row.finding, _remarks(row)) for row in findings.rows]
    if findings.command:
        table.append(("the command", "", "", findings.command, [_costs(findings)]))
    heading = ("Function", "Where", "Change")
    widths = [max(map(len, column)) for column in zip(heading, *(row[:3] for row in table), strict=True)]

    def cells(*texts: str) -> str:
        return "".join(f"{text:<{width}}  " for text, width in zip(texts, widths, strict=True))

    if table:
        console.show((f"{cells(*heading)}Against {findings.revision}", "dim"))
    for name, where, change, finding, _ in table:
        console.show(
            cells(name, where, change),
            (f"{finding.status:<9}", COLOURS.get(finding.status, "dim")),
            "  ",
            finding.reason,
        )
    for name, _, _, finding, remarks in table:
        if lines := [*filter(None, remarks), *finding.details.splitlines()]:
            console.show("")
            console.show((f"{name}:", "bold"))
            for line in lines:
                console.show(f"  {line}")
    if table:
        console.show("")
    console.show((findings.status, COLOURS[findings.status]), f": {_summary(findings)}")


def _name(row: Row) -> str:
    return "top-level code" if row.function == MODULE else row.function


def _change(row: Row) -> str:
    return f"was {row.old_name}" if row.old_name else row.change


def _remarks(row: Row) -> list[str]:
    callees = ", ".join(f"`{name}`" for name in row.differing_callees)
    return [f"It calls {callees}, so mend that first."] * bool(callees)


def _costs(findings: Findings) -> str:
    def of(cost: Cost | None) -> str:
        return f"{cost.seconds:.1f} s and {cost.megabytes:,.0f} MB" if cost else "a failure"

    is_known = findings.before or findings.after
    return f"From {of(findings.before)} to {of(findings.after)}{', which is slower' * findings.is_slower}." * bool(
        is_known
    )


def _summary(findings: Findings) -> str:
    if findings.command is None:
        return f"no file of the project differs from {findings.revision}"
    if findings.status == "agreed":
        return f"no difference from {findings.revision} was found"

    places = {f"{row.path}:{row.function}": row for row in findings.rows}
    alike = [row for row in findings.rows if row.finding.status == findings.status and not row.differing_callees]
    first = [row for row in alike if places.keys().isdisjoint(row.compared_in)]
    helpers = [row for row in alike if any(places.get(caller) in first for caller in row.compared_in)]
    if not first:
        return "there was nothing to compare" if findings.command.status == "skipped" else "the command"
    callers = [row for row in findings.rows if row.differing_callees]
    # A callee may agree on its own few calls, and still hold the slip.
    called = {name for row in first if row.finding.status == "differed" for name in row.changed_callees}
    callees = [row for row in findings.rows if row.function in called and row not in (*first, *helpers, *callers)]
    more = {
        "compared only as part of that": helpers,
        "also changed, and called by that": callees,
        "callers that differ too": callers,
    }
    return _listed(first) + "".join(f"; {label}: {_listed(rows)}" for label, rows in more.items() if rows)


def _listed(rows: list[Row]) -> str:
    return ", ".join(f"{_name(row)} in {row.path}" for row in rows)
