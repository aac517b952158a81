"""Where a command's time still goes once a migration is over, why, and what a person would do about it."""

from __future__ import annotations

from jaxrewrite.migrate.suite import SuiteRun
from jaxrewrite.verify.causes import Loss
from jaxrewrite.verify.costs import Line

_LEAST_SECONDS, _LEAST_SHARE, _MOST_LINES = 0.5, 0.1, 3
_SLOW_SECONDS = 3.0
"""A command that is quicker than this spends most of its time on starting JAX."""
_CAUSES: dict[Loss, str] = {
    "eager": "outside jit",
    "compile": "compiling",
    "recompile": "compiling again",
}


def described(run: SuiteRun, *, is_changed: bool) -> list[str]:
    """Nothing, for a command that is quick or that has been mended."""
    least = max(_LEAST_SECONDS, run.seconds * _LEAST_SHARE)
    is_slow = sum(line.seconds for line in run.lines) >= run.seconds / 3 and not is_changed
    costly = [line for line in run.lines if is_slow or line.seconds >= least][:_MOST_LINES]
    if costly and run.seconds >= _SLOW_SECONDS:
        heading = f"Of its {run.seconds:.1f} s, the command {'still ' * is_changed}spends:"
        return [heading, *map(_row, costly), *dict.fromkeys(line.advice for line in costly if line.advice)]
    if is_changed or run.seconds < _SLOW_SECONDS:
        return []
    in_jax = sum(line.seconds for line in run.lines)
    return [
        f"Of the command's {run.seconds:.1f} s, its costliest lines lose {in_jax:.1f} s on eager operations and"
        " compiling. The rest goes on imports, compiled code and other Python, which no jit speeds up: look at the"
        " algorithm, or at the sizes."
    ]


def _row(line: Line) -> str:
    because = f", because {line.cause}" if line.cause else ""
    return f"  {line.seconds:.1f} s at {line.path}:{line.line} in {line.function}, {_CAUSES[line.kind]}{because}"
