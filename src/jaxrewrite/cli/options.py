"""Options that several commands share, and how they combine with the project's settings."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from jaxrewrite.model import Options
from jaxrewrite.source import Document, Settings, load_settings
from jaxrewrite.source.settings import DEVICES

if TYPE_CHECKING:
    from jaxrewrite.verify import CheckSettings

_F = TypeVar("_F", bound=Callable[..., Any])
Sizes = dict[str, tuple[int, ...] | int | float]
_MAX_DEFAULT_WORKERS = 4
"""Each one holds JAX, and XLA uses several cores itself."""


def _group(*options: Callable[[Any], Any]) -> Callable[[_F], _F]:
    def decorate(command: _F) -> _F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _rule_names(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(name for value in values for name in re.split(r"[,\s]+", value) if name)
    if problem := unknown_rule(names):
        raise click.BadParameter(problem)
    return names


def unknown_rule(names: Iterable[str]) -> str:
    """A message about the first name that no rule starts with, if there is one."""
    import difflib

    from jaxrewrite.rewriting import rules

    for name in names:
        if not any(rule.startswith(name) for rule in rules()):
            close = difflib.get_close_matches(name, list(rules()), 1)
            hint = f"did you mean {close[0]}?" if close else "`jaxrewrite explain` lists them"
            return f"no rule starts with {name!r}; {hint}"
    return ""


def _sizes(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> Sizes:
    sizes: Sizes = {}
    for value in values:
        name, equals, size = (part.strip() for part in value.rpartition("="))
        if re.fullmatch(r"\d+" if not equals else r"-?\d+", size):
            sizes[name or "*"] = int(size)
        elif name and re.fullmatch(r"[(\[]?\d+\s*([x,]\s*\d+\s*)*,?[)\]]?", size):
            sizes[name] = tuple(map(int, re.findall(r"\d+", size)))
        elif name and re.fullmatch(r"-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", size):
            sizes[name] = float(size)
        else:
            raise click.BadParameter(f"{value!r} is not N, NAME=VALUE or NAME=SHAPE, such as image=512x512x3")
    return sizes


def _switch(name: str, text: str) -> Callable[[_F], _F]:
    return click.option(f"--{name}/--no-{name}", default=None, help=text)


def _rule_list(name: str, text: str) -> Callable[[_F], _F]:
    return click.option(name, multiple=True, metavar="RULES", callback=_rule_names, help=text)


finding_options = _group(
    _rule_list("--select", "Only these rules or families, such as loop-,mask-."),
    _rule_list("--ignore", "Not these rules or families."),
    click.option("--exclude", multiple=True, metavar="PATTERN", help="Skip paths, as in .gitignore."),
    click.option(
        "--entry",
        "entries",
        multiple=True,
        metavar="FILE:FUNCTION",
        help="Treat it as jitted, and work on all it reaches.",
    ),
    _switch("unsafe", "Also rewrite where something is given up, such as reverse-mode gradients."),
    _switch("jit", "Add jax.jit wherever it is safe."),
    _switch("port", "Port NumPy code to JAX."),
    click.option("--line-length", type=click.IntRange(20, 1000), metavar="N", help="Of new code."),
    click.option("--jobs", "-j", type=click.IntRange(1), metavar="N", help="Processes to use."),
    click.option("--verbose", "-v", is_flag=True, help="Also say why code was passed over."),
)
path_options = _group(
    click.option("--force-exclude", is_flag=True, help="Treat named files as if found in a directory."),
    click.option("--stdin-filename", metavar="PATH", help="Where the text given as - lives."),
)
checking_options = _group(
    click.option("--run", metavar="CMD", help="A command whose calls are recorded and used as inputs."),
    click.option("--python", metavar="EXE", help="Runs your code. Default: the project's virtual environment."),
    click.option("--device", type=click.Choice(DEVICES), help="Where to check. Default: all that JAX has."),
    click.option("--timeout", type=click.IntRange(1), metavar="SECONDS", help="For one check."),
    click.option("--run-timeout", type=click.IntRange(1), metavar="SECONDS", help="For --run."),
)
choosing_options = _group(
    click.option("--unchecked", is_flag=True, help="Also write what could not be checked."),
    click.option("--tune", is_flag=True, help="Time the forms that agree, and take the fastest."),
    click.option(
        "--size",
        "sizes",
        multiple=True,
        metavar="[NAME=]SIZE",
        callback=_sizes,
        help="Time at this size: 512 for every axis, image=512x512x3 or steps=100.",
    ),
)


@dataclass(frozen=True)
class Shared:
    """The shared options as given. What is None or empty is left to the settings."""

    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    entries: tuple[str, ...] = ()
    unsafe: bool | None = None
    jit: bool | None = None
    port: bool | None = None
    line_length: int | None = None
    jobs: int | None = None
    verbose: bool = False
    force_exclude: bool = False
    stdin_filename: str | None = None
    run: str | None = None
    python: str | None = None
    device: str | None = None
    timeout: int | None = None
    run_timeout: int | None = None

    @property
    def processes(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.jobs or cores or 1

    def options(self, settings: Settings, *, quiet: bool, follow: bool = False) -> Options:
        given = {field.name: getattr(self, field.name, None) for field in fields(Options)}
        given |= {"select": self.select or None, "ignore": settings.ignore + self.ignore, "follow": follow}
        given["explains"] = self.verbose
        changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        return replace(settings.options(quiet=quiet), **changes)

    def check_settings(self, settings: Settings) -> CheckSettings:
        from jaxrewrite.verify import CheckSettings

        python = self.python or settings.python
        usual = CheckSettings()
        return CheckSettings(
            root=settings.root,
            python=os.path.abspath(python) if python and os.path.dirname(python) else python,
            device=self.device or settings.device,
            time_limit=self.timeout or usual.time_limit,
            run_time_limit=self.run_timeout or usual.run_time_limit,
            jobs=self.jobs or min(self.processes, _MAX_DEFAULT_WORKERS),
        )

    def command(self, settings: Settings) -> str | None:
        """What to record. It starts in the project's root, unless it was typed somewhere else."""
        if self.run is None:
            return settings.run
        if not self.run.strip() or Path.cwd() == settings.root:
            return self.run.strip() or None
        if os.name == "nt":
            return f'cd /d "{Path.cwd()}" && {self.run}'
        return f"cd {shlex.quote(str(Path.cwd()))} && {self.run}"


def project_settings(paths: Sequence[str]) -> Settings:
    """The settings of the project that holds all of `paths`."""
    return load_settings(os.path.commonpath([os.path.abspath(path) for path in paths or ["."]]))


function_option = click.option(
    "--function", "functions", multiple=True, metavar="NAME", help="Only this function or Class.method."
)


def require_functions(functions: Iterable[str], documents: Sequence[Document]) -> None:
    for function in functions:
        name = function.rpartition(".")[2]
        pattern = re.compile(rf"\bdef\s+{re.escape(name)}\b")
        if name != "<module>" and not any(pattern.search(document.text) for document in documents):
            raise click.BadParameter(f"no function is named {function!r}", param_hint="--function")
