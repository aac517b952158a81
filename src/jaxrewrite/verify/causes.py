"""What each kind of time in a profile is, and what a person would do about it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from jaxrewrite.runner.messages import Kind

Loss = Literal["eager", "compile", "recompile"]
"""The ways of losing time that a rewrite can mend."""


@dataclass(frozen=True)
class Cause:
    label: str
    loss: Loss | None = None
    why: str = ""
    """Where the profiler has nothing more exact to say."""
    advice: str = ""
    is_avoidable: bool = True
    """Whether one `jit` around the code would save it."""


_ONE_JIT = "Move the arithmetic into one jitted function, and make a long loop around it a `lax.scan` or a `vmap`."
_WHOLE_ARRAY = "Use the whole array at once, scan over it, or fetch it once with `np.asarray` before the loop."
_FEW_SHAPES = "Pad the arrays to one size, or to a few, and mask the rest."
CAUSES: dict[Kind, Cause] = {
    "dispatch": Cause("eager", "eager", "outside jit, its operations are dispatched one by one", _ONE_JIT),
    "retrace": Cause(
        "eager, traced anew",
        "eager",
        advice="Put `jax.jit` around the transformed function, as in `jax.jit(jax.grad(f))`, and make it once.",
    ),
    "iteration": Cause(
        "eager, item by item",
        "eager",
        "a Python loop over a JAX array slices it on the device, item by item",
        _WHOLE_ARRAY,
    ),
    "transfer": Cause(
        "transfer per item",
        "eager",
        "values are transferred from the device to Python one at a time",
        "Fetch the whole array once with `np.asarray`, or keep the values on the device with `jnp.where`.",
    ),
    "copy": Cause(
        "array copied",
        "eager",
        advice="Update it in a jitted function with `donate_argnums`, or collect the parts and stack them once.",
    ),
    "large": Cause(
        "eager, large arrays",
        "eager",
        "it waits here for earlier operations on large arrays, which ran one by one outside jit",
        "Put those operations into one jitted function, so that they are fused.",
    ),
    "first use": Cause(
        "compile, first use",
        "compile",
        "outside jit, each of its operations is compiled when it first runs",
        "Put the operations into one jitted function, or do small set-up work in NumPy.",
        is_avoidable=False,
    ),
    "splitting": Cause(
        "compile, first use",
        "compile",
        "for a Python loop over a JAX array, an operation is compiled that splits it into its items",
        _WHOLE_ARRAY,
        is_avoidable=False,
    ),
    "many operands": Cause(
        "compile, many operands",
        "compile",
        advice="Have a `lax.scan` or a `vmap` give the stacked result, or stack the list in NumPy.",
        is_avoidable=False,
    ),
    "compile": Cause(
        "compile",
        "compile",
        "it is traced and compiled, with each Python loop in it unrolled",
        "Make a long Python loop under jit a `lax.scan` or a `vmap`. Else set `jax_compilation_cache_dir`.",
        is_avoidable=False,
    ),
    "reshaped": Cause(
        "recompile",
        "recompile",
        "its operations keep meeting new shapes, and each is compiled anew",
        _FEW_SHAPES,
        is_avoidable=False,
    ),
    "redefined": Cause(
        "recompile", "recompile", advice="Define and jit it once, at the top level, and pass in what it closes over."
    ),
    "new function": Cause(
        "recompile", "recompile", advice="Make that argument once and reuse it, or put `jax.jit` around the caller."
    ),
    "new shape": Cause("recompile", "recompile", advice=_FEW_SHAPES),
    "new type": Cause("recompile", "recompile", advice="Start it as an array of the dtype that it ends up with."),
    "new value": Cause(
        "recompile",
        "recompile",
        advice="Let it be traced: use `jnp.where`, a mask or `lax.fori_loop` where it is read.",
    ),
    "recompile": Cause("recompile", "recompile", advice="Run with JAX_EXPLAIN_CACHE_MISSES=1 to see what JAX missed."),
    "compiled": Cause(
        "waiting on compiled code",
        advice="If the calls are short and many, scan over them. Else look at the algorithm, the sizes and the dtypes.",
    ),
    "other": Cause("other Python", advice="This is not JAX's time. Do it less often, or on whole arrays."),
    "import": Cause("imports"),
    "idle": Cause("sleeping, or waiting for input or another program"),
    "recording": Cause("jaxrewrite's recording of calls"),
}
