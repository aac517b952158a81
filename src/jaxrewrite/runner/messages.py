"""What passes between the checker, its workers and the recorder."""

from __future__ import annotations

import io
import pickle
import struct
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from numpy.typing import NDArray

Library = Literal["jax", "numpy", "torch", "python", "key"]
Site = tuple[int, int]
"""The line and column of a node in the original."""


@dataclass(frozen=True, eq=False)
class Value:
    """A number or an array. `data` is None for a tracer, and only a corner of a very large array."""

    library: Library
    dtype: str
    shape: tuple[int, ...]
    data: NDArray[Any] | None


# The structure around the values of an input. Each version builds it with its own classes.


@dataclass(frozen=True)
class Leaf:
    path: str


@dataclass(frozen=True)
class Source:
    """An expression to evaluate in the module."""

    text: str


@dataclass(frozen=True)
class Items:
    kind: Literal["list", "tuple"]
    items: tuple[Node, ...]


@dataclass(frozen=True)
class Table:
    items: tuple[tuple[Any, Node], ...]


@dataclass(frozen=True)
class Instance:
    """An object of a class of the module, or with no `cls` a plain record."""

    cls: str | None
    fields: tuple[tuple[str, Node], ...]
    construct: bool = True
    """Whether the fields are the constructor's arguments, or else attributes to set."""


@dataclass(frozen=True)
class StandIn:
    """A smooth, pure function of all its arguments."""

    like: tuple[int | None, ...]
    """For each result, the argument whose shape it has, or None for a scalar."""
    predicate: bool = False


@dataclass(frozen=True)
class FlaxVariables:
    """Whatever the Flax module that is applied to it asks for."""


@dataclass(frozen=True)
class Pickled:
    """A recorded object. Its arrays are left out, and named by their paths."""

    blob: bytes = field(repr=False)
    label: str
    paths: tuple[str, ...] = ()


Node = Leaf | Source | Items | Table | Instance | StandIn | FlaxVariables | Pickled


@dataclass(frozen=True, eq=False)
class Case:
    """One input."""

    positional: tuple[tuple[str, Node], ...]
    keywords: tuple[tuple[str, Node], ...]
    globals: tuple[tuple[str, Node], ...]
    values: dict[str, Value]
    filled: tuple[str, ...] = ()
    """The paths of values that the code fills itself, so that no gradient goes to them."""


@dataclass(frozen=True)
class Region:
    """Statements to run as a function of their own: `count` of them, from the one at `start`."""

    start: Site
    count: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Text:
    """One version of the module, and the code in it to call: a qualified name or a region."""

    source: str
    target: str | Region
    others: tuple[tuple[str, str], ...] = ()
    """The path and the text of each other file that differs between the versions."""
    is_as_meant: bool = False
    """Whether to run an assignment to an item of a JAX array, and not to fail on it."""


@dataclass(frozen=True, kw_only=True)
class Load:
    """Make these versions the current ones. The first is the original."""

    path: str
    root: str
    versions: tuple[Text, ...]
    search_path: tuple[str, ...] = ()
    x64: bool | None = None
    settings: tuple[tuple[str, Any], ...] = ()
    """Those of `jax.config` under which the program ran."""
    ported: bool = False
    narrows: bool = False
    """Whether results that NumPy or Python gave in 64 bits may come back in JAX's default types."""


@dataclass(frozen=True)
class Loaded:
    withheld: tuple[str, ...] = ()
    """Globals that only real work would define."""
    failed: tuple[str, ...] = ()
    """Those whose definition raised."""
    problem: str = ""
    in_original: bool = True
    x64: bool = False


@dataclass(frozen=True)
class Peek:
    """Ask for the values of globals of the original. The answer is a `Snapshot`."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class Snapshot:
    nodes: dict[str, Node]
    values: dict[str, Value]


Stage = Literal["eager", "jit", "gradient", "repeat", "traceable"]


@dataclass(frozen=True)
class Trial:
    """Run the original on a case, then make the comparisons in `stages`."""

    case: Case
    stages: tuple[Stage, ...] = ()
    fuel: int = 6000
    """How many statements the original may run."""
    concrete: tuple[str, ...] = ()
    """Paths that the rewrite is allowed to need at trace time."""
    bounded: tuple[Site, ...] = ()
    """Subscripts assumed to stay inside their arrays. If one does not, nothing is compared."""
    expected: Snapshot | None = None
    """A recorded `result`, to compare with in place of running the original."""


@dataclass(frozen=True)
class Difference:
    stage: Stage
    text: str
    kind: Literal["result", "nan", "raised", "still fails"] = "result"
    """`nan` is the same result but for more NaNs. What `still fails` under jit failed before too."""
    in_form: bool = False
    """Whether an array has another shape or dtype."""
    error: str = ""
    """What the rewrite raised, in the words of JAX or Python."""
    needs_values: bool = False
    """Whether that was JAX's refusal to give the value of a tracer."""


@dataclass(frozen=True)
class Overrun:
    """An index past the end of an axis, which JAX forgives."""

    site: Site
    path: str | None
    axis: int
    length: int
    needed: int
    sliced: bool = False


@dataclass
class Trace:
    """Where a run of the original went."""

    steps: int = 0
    reached: set[tuple[Site, str]] = field(default_factory=set)
    """A statement is marked `ran`, a test `true` or `false`, an array index `some` or `none`."""
    trips: dict[Site, int] = field(default_factory=dict)
    """The most iterations that each loop made in one go."""
    overruns: dict[tuple[Site, int], Overrun] = field(default_factory=dict)
    operands: dict[Site, list[tuple[float, float]]] = field(default_factory=dict)
    """A few of the pairs of numbers that each comparison saw."""


@dataclass
class Outcome:
    status: Literal["returned", "refused", "failed", "exhausted"]
    """`refused` is the user's own `raise` or `assert`; `failed` is an incidental error."""
    trace: Trace = field(default_factory=Trace)
    error: str = ""
    in_module: bool = False
    """Whether the error is that of a top-level statement, so that no other input would avoid it."""
    error_sites: tuple[Site, ...] = ()
    """The frames of the error that lie in the module, outermost first."""
    finite: float = 1.0
    """The share of the floats in its results that are finite."""
    digest: int = 0
    """Of all that the original gave back. Zero if that is nothing."""
    compared: bool = False
    difference: Difference | None = None
    jittable: bool | None = None
    loss: float = 0.0
    """The largest relative error of a result that 32-bit JAX narrowed."""
    notes: tuple[str, ...] = ()
    imported: tuple[str, ...] = ()
    """The project's files that the two versions have imported so far."""


@dataclass(frozen=True)
class Witness:
    """Trace the last version on a case. The answer is a `Witnessed`."""

    case: Case
    traced: tuple[str, ...]
    """The parameters whose numbers and arrays are tracers."""


@dataclass(frozen=True)
class Restage:
    """Ask which Python values in a case keep the original from being traced. The answer is a `Restaged`."""

    case: Case


@dataclass(frozen=True)
class Restaged:
    parameters: tuple[str, ...] = ()


@dataclass(frozen=True)
class TraceBody:
    """Trace the one version that this loads. The answer is a `BodyTraced`."""

    load: Load
    case: Case
    traced: tuple[str, ...]
    """The variables whose Python numbers and NumPy arrays are tracers, as every JAX array is."""


@dataclass(frozen=True)
class BodyTraced:
    """The fields of a `model.TrialTrace`, or why the trial shows nothing."""

    after: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    mutated: tuple[str, ...] = ()
    effects: tuple[Any, ...] = ()
    largest: int = 0
    refused: Refused | None = None
    problem: str = ""


@dataclass(frozen=True)
class Frame:
    path: str
    line: int
    variables: dict[str, tuple[Any, ...]]
    """By path, the fields of a `model.Seen`."""


@dataclass(frozen=True)
class Refused:
    error: str
    frames: tuple[Frame, ...]
    """Those in the project, outermost first."""
    is_of_tracing: bool = True
    is_sure: bool = True


@dataclass(frozen=True)
class Witnessed:
    refused: Refused | None = None


@dataclass(frozen=True)
class Time:
    """Time one of the loaded versions. The answer is a `Timed`."""

    case: Case
    version: int
    jitted: bool
    patience: float
    """Seconds after which tracing, or one eager call, counts as too slow."""


@dataclass(frozen=True)
class Timed:
    seconds: float | None = None
    trace_size: int | None = None
    compile_time: float | None = None
    too_slow: bool = False
    problem: str = ""


Stack = tuple[tuple[str, int], ...]
"""Files and lines of the project, outermost first."""
Kind = Literal[
    "dispatch", "retrace", "iteration", "transfer", "copy", "large",
    "first use", "splitting", "many operands", "compile",
    "reshaped", "redefined", "new function", "new shape", "new type", "new value", "recompile",
    "compiled", "other", "import", "idle", "recording",
]  # fmt: skip
"""What time goes on. `verify/causes.py` describes each."""
SLOT_SECONDS = 0.1


@dataclass(frozen=True)
class Spent:
    stack: Stack
    kind: Kind
    seconds: float
    why: str = ""
    is_aside: bool = False
    """Whether it ran beside the main thread of the command's first process."""
    traced: int = 0
    """How many of the last lines of the stack lie in the function that was compiled."""


@dataclass(frozen=True)
class Profile:
    """Of one process."""

    spent: tuple[Spent, ...]
    overhead: float
    """Seconds that went on recording calls."""
    cpu_seconds: float
    megabytes: float
    uses_jax: bool = True
    busy: dict[int, float] | None = None
    """The seconds for which it was not idle, in each slot of the machine's clock."""


@dataclass(frozen=True)
class Start:
    """The first message. The answer is a `Ready`."""


@dataclass(frozen=True)
class Ready:
    devices: tuple[str, ...] = ()
    problem: str = ""


@dataclass(frozen=True)
class Running:
    """Sent while a trial goes on, so that a hang or a crash can be laid at the right door."""

    original: bool


@dataclass(frozen=True)
class Failure:
    text: str


def send(stream: IO[bytes], message: object) -> None:
    body = pickle.dumps(message, protocol=4)
    stream.write(struct.pack("<Q", len(body)) + body)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """The next message. Raises EOFError at the end, also if the writer was cut off."""
    header = stream.read(8)
    size = struct.unpack("<Q", header)[0] if len(header) == 8 else 0
    body = stream.read(size) if size < 1 << 34 else b""
    if not size or len(body) < size:
        raise EOFError
    return _Unpickler(io.BytesIO(body)).load()


class _Unpickler(pickle.Unpickler):
    """Builds only our messages and NumPy arrays. The two sides know this module by different names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.endswith("runner.messages") and hasattr(globals().get(name), "__dataclass_fields__"):
            return globals()[name]
        if module.startswith("numpy") and name in ("_reconstruct", "ndarray", "dtype", "scalar"):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"{module}.{name} does not belong in a message")
