"""`jaxrewrite explain`."""

from __future__ import annotations

import textwrap

import click

from jaxrewrite.cli.console import Console
from jaxrewrite.cli.options import unknown_rule
from jaxrewrite.rewriting import rules

_EXAMPLES = """\b
Examples:
  jaxrewrite explain
  jaxrewrite explain mask-
"""
_WIDTH = 80


@click.command(epilog=_EXAMPLES)
@click.argument("rule", default="")
@click.pass_obj
def explain(console: Console, rule: str) -> None:
    """Say what a rule does, with an example.

    With a family, or with nothing, list the rules.
    """
    if problem := unknown_rule([rule]):
        raise click.BadParameter(problem, param_hint="RULE")
    known = rules()
    names = [rule] if rule in known else sorted(name for name in known if name.startswith(rule))
    if len(names) > 1:
        width = max(map(len, names))
        for name in names:
            console.show((f"{name:<{width}}", "bold"), f"  {known[name].summary}")
        return
    chosen = known[names[0]]
    console.show((chosen.name, "bold"), f": {chosen.summary}")
    for paragraph in filter(None, chosen.explanation.strip().split("\n\n")):
        console.show("\n" + textwrap.fill(" ".join(paragraph.split()), _WIDTH))
    before, after = chosen.before, chosen.after
    examples = [("Before", before, "red"), ("After", after, "green")] if after != before else [("Example", before, "")]
    for title, code, colour in examples if before else ():
        console.show(f"\n{title}:\n")
        console.show((textwrap.indent(code.strip("\n"), "    "), colour))
