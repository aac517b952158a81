"""What goes into the checker and what comes out of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from jaxrewrite.plurals import count
from jaxrewrite.runner.messages import Frame

Status = Literal["agreed", "confirmed", "differed", "unchecked"]
"""`confirmed` rests on the output of the whole command, where the code could not be run alone."""


class CheckerError(Exception):
    """The checker cannot work as set up: no such interpreter, device or function. Its text is fit to show."""


@dataclass(frozen=True, kw_only=True)
class CheckSettings:
    """Where, and for how long, the user's code runs."""

    root: Path = field(default_factory=Path.cwd)
    """The project: commands run here, and its modules can be imported."""
    python: str | None = None
    """By default the project's virtual environment, else this interpreter."""
    device: str = "all"
    """`cpu`, `gpu`, or `all` for each backend that the user's JAX has."""
    time_limit: float = 120.0
    """Seconds after which one check is given up."""
    run_time_limit: float = 900.0
    """Seconds after which a recorded command is stopped. What it recorded is kept."""
    memory_limit_mb: int = 2048
    """A check whose worker grows past this is given up. Measuring has no such limit."""
    jobs: int = 1
    """How many workers may run at once. Calls from further threads wait."""
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Whether two versions behave alike. `str(verdict)` is one line."""

    status: Status
    reason: str = ""
    """What differed, or why nothing could be concluded."""
    function: str = ""
    """Where that was."""
    advice: str = ""
    """How to get a verdict, when unchecked."""
    recorded: int = 0
    """Compared inputs that are recorded calls or variations of them."""
    replayed: int = 0
    """How many of those are recorded calls just as they were made."""
    generated: int = 0
    devices: tuple[str, ...] = ()
    example: str = ""
    """The smallest input found that shows the difference, one `name = value` a line."""
    reproduction: str = ""
    """A few lines of Python that show it."""
    notes: tuple[str, ...] = ()
    """Worth showing beside the verdict, such as a measured loss of precision."""
    jittable: bool | None = None
    """Whether the new version traced under `jit`. None if that was not tried."""
    seconds: float = 0.0
    imported: tuple[str, ...] = ()
    """The other files of the project that the check ran."""
    lacks: Literal["", "replay", "coverage", "time", "budget"] = ""
    """If unchecked: a way to run the code alone, inputs for some line, its own time, or the whole job's."""

    @property
    def agreed(self) -> bool:
        return self.status in ("agreed", "confirmed")

    def __str__(self) -> str:
        return f"{self.status}{self.after_the_status}"

    @property
    def after_the_status(self) -> str:
        return f"{'' if self.status == 'agreed' else ':'} {self.grounds}"

    @property
    def grounds(self) -> str:
        """What it agreed on, or why it did not."""
        if self.status != "agreed":
            return self.reason
        origin = {0: "recorded calls", 1: "it"}.get(self.replayed, "them")
        counts = [
            (self.replayed, "recorded call", ""),
            (self.recorded - self.replayed, "variation", f" of {origin}"),
            (self.generated, "generated input", ""),
        ]
        *first, last = [count(n, noun) + rest for n, noun, rest in counts if n] or ["no input"]
        return f"on {', '.join(first)}{' and ' * bool(first)}{last}, on {', '.join(self.devices)}"

    def details(self) -> str:
        """The lines to show under the one-line verdict. May be empty."""
        parts = [*self.notes, self.advice]
        if self.reproduction:
            parts += ["To reproduce:", *(f"    {line}" for line in self.reproduction.splitlines())]
        return "\n".join(filter(None, parts))


@dataclass(frozen=True, kw_only=True)
class Traced:
    """What JAX made of a root."""

    status: Literal["runs", "fails", "unknown"] = "unknown"
    reason: str = ""
    """JAX's error, or why the root could not be traced."""
    frames: tuple[Frame, ...] = ()
    """Those of the error that lie in the project, outermost first."""
    needs_static: tuple[str, ...] = ()
    """The parameters, given flags or integers, that the original gets further without tracing."""


@dataclass(frozen=True, kw_only=True)
class Timing:
    """One version at one size. Times are seconds. Where one is None, `problem` says why."""

    label: str
    inputs: str = ""
    """The arguments as timed, such as `img: float32[512,512,3], step: 2`."""
    reduced: bool = False
    """Whether it was too slow at full size, so that these are the figures of a smaller input."""
    trace_size: int | None = None
    """Equations in the jaxpr, those of nested jaxprs included."""
    compile_time: float | None = None
    """Tracing, lowering and compiling."""
    jitted_time: float | None = None
    eager_time: float | None = None
    problem: str = ""

    @property
    def steady_time(self) -> float | None:
        return self.eager_time if self.jitted_time is None else self.jitted_time


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """Several versions of one function, timed on the same input."""

    function: str
    timings: Mapping[str, Timing] = field(default_factory=dict)
    """By label, in the order given."""
    device: str = ""
    origin: str = ""
    """Where the sizes came from: `recorded`, `given` or `generated`."""
    problem: str = ""
    """Why there are no timings."""

    def fastest(self, margin: float = 1.1) -> str | None:
        """The first label whose full-size time is within `margin` of the best, so that order breaks ties."""
        times = self._full_size_times()
        return next((label for label, time in times.items() if time <= min(times.values()) * margin), None)

    @property
    def too_small(self) -> bool:
        """Whether the calls are so short that dispatch, not the form of the code, decides the race."""
        return max(self._full_size_times().values(), default=0.0) < 1e-4

    def _full_size_times(self) -> dict[str, float]:
        return {
            label: timing.steady_time
            for label, timing in self.timings.items()
            if timing.steady_time is not None and not timing.reduced
        }
