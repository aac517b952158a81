"""`jaxrewrite report`."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

import click

from jaxrewrite.cli.console import Console
from jaxrewrite.migrate import markdown, page
from jaxrewrite.migrate.cache import as_json
from jaxrewrite.migrate.report import Report
from jaxrewrite.model import SourceError
from jaxrewrite.source import write_atomically

RENDERERS: dict[str, Callable[[Report], str]] = {
    ".md": markdown.render,
    ".json": lambda report: as_json(report).decode(),
    ".html": page.render,
}
_EXAMPLES = """\b
Examples:
  jaxrewrite report shard-1.json shard-2.json > pull-request.md
  jaxrewrite report shard-*.json -o report.html -o report.json
"""


def destinations(_: click.Context, __: click.Parameter, paths: tuple[str, ...]) -> tuple[Path, ...]:
    for path in paths:
        if Path(path).suffix.lower() not in RENDERERS:
            raise click.BadParameter(f"{path} must end in {', '.join(RENDERERS)}")
    return tuple(Path(os.path.abspath(path)) for path in paths)


def save(content: Report, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, RENDERERS[path.suffix.lower()](content).encode("utf-8", "backslashreplace"))
    except OSError as error:
        raise SourceError(str(path), f"cannot be written: {error.strerror}") from None


@click.command(epilog=_EXAMPLES)
@click.argument("reports", nargs=-1, required=True)
@click.option(
    "--output", "-o", multiple=True, metavar="FILE", callback=destinations, help="A .md, .json or .html file."
)
@click.pass_obj
def report(console: Console, reports: tuple[str, ...], output: tuple[Path, ...]) -> None:
    """Merge the JSON reports of `migrate`, or convert one.

    Without --output it prints Markdown.
    """
    merged = Report.merge([Report.read(path) for path in reports])
    for warning in merged.warnings:
        console.warn(warning)
    for path in output:
        save(merged, path)
    if not output:
        console.show(markdown.render(merged).rstrip())
