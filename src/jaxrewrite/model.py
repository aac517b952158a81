"""Plain data that passes between the layers. Lines count from 1."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from jaxrewrite.assumptions import Assumption


class SourceError(Exception):
    """Input that cannot be read or parsed. Its text is one line that is fit to show."""

    def __init__(self, path: str, cause: str, line: int | None = None) -> None:
        super().__init__(path, cause, line)
        self.path, self.cause, self.line = path, cause, line

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.cause}" if self.line else f"{self.path}: {self.cause}"


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the engine may do, and how it lays out new code."""

    select: tuple[str, ...] = ()
    """Rule names or their prefixes. Empty means every rule."""
    ignore: tuple[str, ...] = ()
    unsafe: bool = False
    jit: bool = False
    port: bool = False
    functions: tuple[str, ...] = ()
    """Qualified names of the functions to work on. Empty means all."""
    quiet: bool = False
    """Pass over what is not worth a stranger's attention, as `check` and `migrate` do."""
    explains: bool = True
    """Whether the reasons for what is passed over are wanted. It is quicker to do without them."""
    line_length: int = 88
    entries: tuple[str, ...] = ()
    """Functions to treat as jitted, each as `FILE:FUNCTION`."""
    follow: bool = False
    """Also work on what fails under the same `jit` in other files, if changes may spread."""
    exclude: tuple[str, ...] = ()
    """Patterns, as in .gitignore, of files that no change may spread to."""

    def enables(self, rule: str) -> bool:
        return (not self.select or rule.startswith(self.select)) and not rule.startswith(self.ignore)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """Code that is slow, or that `jit` refuses."""

    rule: str
    line: int
    end_line: int
    column: int
    """Characters before the statement on its first line."""
    message: str
    function: str
    """Qualified name of the top-level function or method, or `<module>`."""
    fixable: bool = True
    gain: float = 1.0
    """A rough rank: higher is likely to gain more."""
    path: str = ""
    unsafe: bool = False
    """Whether its fix takes `--unsafe`."""
    traced_from: tuple[str, int] | None = None
    """The file and the line of a `jit`, or the like, under which it fails."""

    @property
    def place(self) -> tuple[str, int]:
        return self.path, self.line


INTERNAL_ERROR = "internal-error"
"""The `rule` of a refusal that is a fault of ours."""


@dataclass(frozen=True, kw_only=True)
class Refusal:
    """A site that was left alone."""

    rule: str
    line: int
    end_line: int
    column: int
    function: str
    blocking_line: int
    reason: str
    advice: str = ""


@dataclass(frozen=True, order=True)
class Edit:
    """Replace the whole lines `start` up to but not including `stop`. Equal bounds insert."""

    start: int
    stop: int
    text: str


@dataclass(frozen=True, order=True)
class Import:
    """`import module as alias`, or `from module import name`."""

    module: str
    name: str = ""
    alias: str = ""


@dataclass(frozen=True)
class Patch:
    """The part of a candidate that is in one file. Its edits refer to the original text and exclude the imports."""

    path: str
    edits: tuple[Edit, ...]
    imports: tuple[Import, ...] = ()
    functions: tuple[str, ...] = ()
    """Those that rules have rewritten."""
    converting: tuple[str, ...] = ()
    """The functions whose only edit turns a result back into the Python scalar that it was."""
    restaging: tuple[str, ...] = ()
    """Those whose only edit is to the static arguments of a `jit` that they call."""


@dataclass(frozen=True)
class Parameter:
    """What all of a function's callers pass."""

    function: str
    name: str
    rank: int | None
    dtype: str | None


Sites = frozenset[tuple[str, int]]
"""By file and line, since another form of one site may come under another rule."""


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One way to make a change. `edits` and `imports` are those in the file of its first site."""

    form: str
    """A short label for a menu, such as `vmap`, `scan` or `fori_loop`."""
    edits: tuple[Edit, ...]
    imports: tuple[Import, ...] = ()
    findings: tuple[Finding, ...] = ()
    """The sites that it fixes."""
    functions: tuple[str, ...] = ()
    """The functions that it edits, callers first."""
    assumptions: tuple[Assumption, ...] = ()
    notes: tuple[str, ...] = ()
    gives_up: str = ""
    """What is lost, such as reverse-mode gradients."""
    keeps_gradients: bool = True
    """If not, the checker takes none."""
    unsafe: bool = False
    """Whether applying it takes `--unsafe`."""
    recompiles: bool = False
    """Whether a call outside `jit` compiles a loop afresh each time."""
    ported: bool = False
    """Whether it turns NumPy code into JAX, so that results become JAX arrays."""
    path: str = ""
    patches: tuple[Patch, ...] = ()
    """All its edits, file by file."""
    is_fallback: bool = False
    """Whether it is an earlier candidate with less simplified, for when that one does not agree."""
    parameters: tuple[Parameter, ...] = ()
    """Generated inputs start from these."""

    @property
    def sites(self) -> Sites:
        return frozenset(finding.place for finding in self.findings)


@dataclass(frozen=True, order=True)
class FailingRoot:
    """The outermost function, of those that can be called by name, that something fails under."""

    path: str
    function: str
    traced: tuple[str, ...] = ()
    """The parameters that the project's transformations trace, beyond its own decorators."""
    static: tuple[str, ...] = ()
    """For an entry, those that a `jit` would have to keep static."""
    is_maker: bool = False
    """Whether it only makes the function that is traced, so that running it shows nothing of that."""
    is_entry: bool = False
    """Whether only `--entry` asks for it to be traced, so that the user's command does not."""


@dataclass(frozen=True)
class Change:
    """Edits that need each other: checked, written and undone together. Changes never overlap."""

    findings: tuple[Finding, ...]
    functions: tuple[str, ...]
    candidates: Callable[..., Iterator[Candidate]] = field(compare=False, repr=False)
    """Yields distinct candidates, best first, each built when asked for. Given `Sites`, it rewrites only those."""
    paths: tuple[str, ...] = ()
    """The files that it may edit, that of its first site first."""
    places: frozenset[tuple[str, str]] = frozenset()
    """The file and the name of each function that it edits."""
    reach: Callable[[], frozenset[tuple[str, str]]] = field(default=frozenset, compare=False, repr=False)
    """The same for all that those may call."""
    roots: tuple[FailingRoot, ...] = ()
    """Those that it is meant to get through `jit`."""
    seconds: float = 0.0
    """What a recorded command spent on the costliest of its functions."""


@dataclass(frozen=True)
class Proposal:
    """All that the engine has to say about one file."""

    changes: tuple[Change, ...] = ()
    findings: tuple[Finding, ...] = ()
    """Those of the changes, and those that have no fix."""
    refusals: tuple[Refusal, ...] = ()
    passed_over: tuple[Refusal, ...] = ()
    """Sites that are not worth rewriting, with the reason."""


SeenKind = Literal[
    "jax", "numpy", "torch", "bool", "int", "float", "str", "none", "list", "tuple", "dict", "callable", "object"
]


@dataclass(frozen=True)
class Seen:
    """One recorded value. `dtype` and `shape` are those of an array; `shape` is `(len,)` for a container."""

    kind: SeenKind
    dtype: str = ""
    shape: tuple[int, ...] = ()
    traced: bool = False
    scalar: bool | int | float | str | None = None
    made_by: str = ""
    """The class of an object, or a function itself: `file:qualified name`, or a dotted name in a library."""
    role: str = ""
    """For an object: `tree` if it is a pytree of arrays, or else `static` if it can be hashed."""
    is_function: bool = False
    """Whether it is a function or a method, and not an object that can be called."""


@dataclass(frozen=True)
class Costs:
    """Seconds that a command spent at each line of a function, in what it calls too."""

    of_command: float = 0.0
    """All that it spent on dispatching and compiling."""
    in_jax: Mapping[int, float] = field(default_factory=dict)
    avoidable: Mapping[int, float] = field(default_factory=dict)
    """The part that went on dispatch and on compiling again, which one `jit` would save."""
    reshaping: frozenset[int] = frozenset()
    """The lines whose operations keep meeting new shapes."""
    in_local_functions: Mapping[tuple[int, ...], Costs] = field(default_factory=dict)
    """The same for the lines of the functions that it defines, by the lines of its own that led there."""


Sample = Mapping[str, Seen]
"""Some variables by name, and their parts by path, spelt as `ast.unparse` would: `x`, `self.w`, `params['w']`."""
Effect = Literal["prints", "draws", "clock", "world", "catches", "varies"]
"""`world` is a file, a socket or a process. What `catches` has swallowed an error of tracing."""


@dataclass(frozen=True)
class Question:
    """Some code to trace on the state that was recorded before the statement at a line."""

    line: int
    code: str
    traced: tuple[str, ...] = ()
    """The variables whose Python numbers are tracers too, as every JAX array is."""


@dataclass(frozen=True)
class TrialTrace:
    """What some code did when it was traced."""

    after: Sample = field(default_factory=dict)
    """Its variables at the end. `Run.at` has those at the start."""
    mutated: tuple[str, ...] = ()
    effects: tuple[Effect, ...] = ()
    largest: int = 0
    """The number of elements in the largest array that it computes from what the question has traced."""
    error: str = ""
    """JAX's refusal to trace it, and below the innermost place in the project that this came through."""
    failed_at: tuple[str, int] | None = None


@dataclass(frozen=True)
class Observed:
    """What was seen of one function while the user's command ran. Rules ask `Site` or `Run`."""

    eager_calls: int = 0
    traced_calls: int = 0
    entries: tuple[Sample, ...] = ()
    """For each sampled call, the arguments and closure variables."""
    exits: tuple[Sample, ...] = ()
    """For each sampled call, the local variables when it ended."""
    witnessed: Sample = field(default_factory=dict)
    """Its variables where tracing it was seen to fail."""
    shapes: int = 0
    """How many signatures it was called with. Counting stops at 32."""
    objects: Mapping[str, int] = field(default_factory=dict)
    """The same for the functions and objects in each parameter."""
    costs: Costs | None = None
    default_keys: str = ""
    """The program's `jax_default_prng_impl`."""
    x64: bool = False
    """Its `jax_enable_x64`."""
    platform: str = ""
    """Where its arrays were: `cpu`, `gpu` or the like."""
    has_numpy_1: bool = False
    """Whether it ran with a NumPy before 2.0, in which a Python number widens a scalar of 32 bits."""
    before: Mapping[int, tuple[Sample, ...]] = field(default_factory=dict)
    """By the line of a statement, what the rest of its block uses."""
    bound: Mapping[int, tuple[Sample, ...]] = field(default_factory=dict)
    """By the line of an assignment, what it gave its targets."""
    steps: Mapping[int, tuple[tuple[Sample, ...], ...]] = field(default_factory=dict)
    """By the line of a loop, and for each sampled call, what its first, second and last steps began with."""
    step_counts: Mapping[int, int] = field(default_factory=dict)
    """By the line of a loop, the most steps that a sampled run of it took, up to 10,000."""
    needs_static: tuple[str, ...] = ()
    """The parameters, given Python values, that tracing was seen to get further without."""
    tracer: Callable[[Question], TrialTrace | None] | None = field(default=None, compare=False, repr=False)


Observations = Mapping[str, Observed]
"""By qualified name, with no `<locals>`: `f`, `Model.step`, `f.inner`, `<module>`."""
