"""Findings as text with excerpts, JSON, GitHub annotations and SARIF."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jaxrewrite
from jaxrewrite.cli.console import Console
from jaxrewrite.model import Finding, Refusal
from jaxrewrite.pipeline.survey import Survey
from jaxrewrite.rewriting import rules
from jaxrewrite.source import Document, split_lines

_EXCERPT_LINES = 6
_EXCERPT_WIDTH = 160


@dataclass(frozen=True)
class Site:
    document: Document
    finding: Finding
    lines: Sequence[str]
    """Of the whole document."""

    @property
    def file_lines(self) -> tuple[int, int]:
        return self.document.file_line(self.finding.line), self.document.file_line(self.finding.end_line)

    @property
    def message(self) -> str:
        """For formats that point into the file, where a notebook's cell has no field of its own."""
        cell = self.document.place(self.finding.line).cell
        return self.finding.message if cell is None else f"cell {cell}: {self.finding.message}"


def ranked(surveys: Iterable[Survey]) -> list[Site]:
    sites: list[Site] = []
    for survey in surveys:
        if survey.document and survey.proposal.findings:
            lines = split_lines(survey.document.text)
            sites += [Site(survey.document, finding, lines) for finding in survey.proposal.findings]
    return sorted(sites, key=lambda site: (-site.finding.gain, site.document.path, site.finding.line))


def show(console: Console, site: Site) -> None:
    document, finding = site.document, site.finding
    where = f"{document.path}:{document.place(finding.line)}:{finding.column + 1}"
    no_fix = " (the fix takes --unsafe)" * finding.unsafe if finding.fixable else " (no automatic fix)"
    console.show((where, "bold"), ": ", (finding.rule, "yellow"), f" {finding.message}", (no_fix, "dim"))
    last = min(finding.end_line, finding.line + _EXCERPT_LINES - 1, len(site.lines))
    for line in range(finding.line, last + 1):
        text = site.lines[line - 1].rstrip()
        text = text if len(text) <= _EXCERPT_WIDTH else text[:_EXCERPT_WIDTH] + "..."
        console.show((f"{document.place(line).line:>5} |", "dim"), f" {text}".rstrip())
    if last < finding.end_line:
        console.show((f"      | ... to line {document.place(finding.end_line).line}", "dim"))
    console.show()


def say_refusals(console: Console, document: Document, refusals: Iterable[Refusal], label: str) -> None:
    for refusal in sorted(refusals, key=lambda refusal: refusal.line):
        blocked = refusal.blocking_line not in (0, refusal.line)
        blocker = f" (line {document.place(refusal.blocking_line).line})" if blocked else ""
        where = f"{document.path}:{document.place(refusal.line)}"
        console.say((where, "bold"), f": {refusal.rule} ", (label, "dim"), f": {refusal.reason}{blocker}")
        if refusal.advice:
            console.say(f"  {refusal.advice}")


def _as_json(sites: Sequence[Site]) -> str:
    def entry(site: Site) -> dict[str, Any]:
        finding, place = site.finding, site.document.place(site.finding.line)
        return {
            "path": _relative(site.document.path),
            "cell": place.cell,
            "line": place.line,
            "end_line": site.document.place(finding.end_line).line,
            "column": finding.column + 1,
            "function": finding.function,
            "rule": finding.rule,
            "message": finding.message,
            "fixable": finding.fixable,
            "gain": round(finding.gain, 3),
        }

    return json.dumps([entry(site) for site in sites], indent=2) + "\n"


def _as_github(sites: Sequence[Site]) -> str:
    def data(text: str) -> str:
        return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")

    def value(text: object) -> str:
        return data(str(text)).replace(":", "%3A").replace(",", "%2C")

    def annotation(site: Site) -> str:
        line, end_line = site.file_lines
        title = f"jaxrewrite {site.finding.rule}"
        fields = {"file": _from_the_repository(site.document.path), "line": line, "endLine": end_line, "title": title}
        properties = ",".join(f"{key}={value(item)}" for key, item in fields.items())
        return f"::warning {properties}::{data(site.message)}\n"

    return "".join(map(annotation, sites))


def _as_sarif(sites: Sequence[Site]) -> str:
    from urllib.parse import quote

    def descriptor(name: str) -> dict[str, Any]:
        if name not in rules():
            return {"id": name}
        rule = rules()[name]
        texts = {"shortDescription": rule.summary, "fullDescription": rule.explanation or rule.summary}
        return {"id": name, **{key: {"text": text} for key, text in texts.items()}}

    def result(site: Site) -> dict[str, Any]:
        line, end_line = site.file_lines
        artifact = {"uri": quote(os.fsencode(_from_the_repository(site.document.path))), "uriBaseId": "%SRCROOT%"}
        region = {"startLine": line, "endLine": end_line}
        return {
            "ruleId": site.finding.rule,
            "ruleIndex": names.index(site.finding.rule),
            "level": "warning",
            "message": {"text": site.message.replace("{", "{{").replace("}", "}}")},
            "locations": [{"physicalLocation": {"artifactLocation": artifact, "region": region}}],
        }

    names = sorted({site.finding.rule for site in sites})
    driver = {"name": "jaxrewrite", "version": jaxrewrite.__version__, "rules": list(map(descriptor, names))}
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": list(map(result, sites))}
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _from_the_repository(path: str) -> str:
    """Code hosts resolve a path from there, wherever the command ran."""
    file = Path(os.path.abspath(path))
    root = next((folder for folder in file.parents if (folder / ".git").exists()), None)
    return file.relative_to(root).as_posix() if root else _relative(path)


def _relative(path: str) -> str:
    try:
        return Path(os.path.relpath(path)).as_posix()
    except ValueError:  # on another drive
        return path


FORMATS: dict[str, Callable[[Sequence[Site]], str]] = {"json": _as_json, "github": _as_github, "sarif": _as_sarif}
