"""The command line. A command's module is imported only when it runs, so that `check` starts quickly."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from jaxrewrite.cli import interrupts
from jaxrewrite.cli.console import Console
from jaxrewrite.model import SourceError

_COMMANDS = ("check", "rewrite", "verify", "migrate", "profile", "report", "explain", "lsp")
_EXAMPLES = """\b
Examples:
  jaxrewrite check .
  jaxrewrite rewrite model.py
  jaxrewrite rewrite model.py --run "python train.py --steps 2" --write
  jaxrewrite profile --run "python train.py"
  jaxrewrite verify --against HEAD --run "python train.py"
  jaxrewrite migrate --run "pytest -q" --write

`check`, `explain` and `lsp` only read your code. The other commands run it, to compare results.
"""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command


@click.group(cls=_Commands, epilog=_EXAMPLES, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jaxrewrite", message="%(prog)s %(version)s")
def _program() -> None:
    """Rewrite slow or unjittable JAX into what an expert would write, and check the result."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    interrupts.install()
    console = Console()
    try:
        status = _program.main(arguments, "jaxrewrite", standalone_mode=False, obj=console)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        status = 2
    except (click.Abort, KeyboardInterrupt):
        console.say("interrupted")
        status = interrupts.STATUS
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except Exception as error:
        if os.environ.get("JAXREWRITE_DEBUG"):
            raise
        console.error(_describe(error))
        status = 2
    sys.exit(status or 0)


def _describe(error: Exception) -> str:
    from jaxrewrite.verify import CheckerError

    if isinstance(error, SourceError | CheckerError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"internal error ({type(error).__name__}: {error}); JAXREWRITE_DEBUG=1 shows the traceback"
