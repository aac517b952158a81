"""The functions that trace other functions, and the classes whose instances they can take."""

import re

JITS = frozenset({"jit", "pjit", "pmap", "filter_jit", "shard_map", "checkpoint", "remat"})
"""Each traces all the arguments that are not marked as static."""
MAPS = frozenset({"vmap", "filter_vmap", "vectorize"})
DIFFERENTIATORS = frozenset(
    {"grad", "value_and_grad", "jacfwd", "jacrev", "jacobian", "hessian", "jvp", "vjp"}
    | {"filter_grad", "filter_value_and_grad"}
)
CONTROL_FLOW = frozenset({"scan", "fori_loop", "while_loop", "cond", "switch", "map", "associative_scan"})
TRANSFORMS = JITS | MAPS | DIFFERENTIATORS | CONTROL_FLOW | {"odeint"}
"""Each calls the functions that it is given with traced arguments."""
WRAPPERS = JITS | MAPS | (DIFFERENTIATORS - {"jvp", "vjp"}) | {"partial"}
"""Each returns a function that calls the one that it is given."""

DESCRIBED_LIBRARIES = frozenset({"jax", "numpy", "math", "torch", "scipy", "flax", "functools", "itertools"})
"""Their functions are known by this table, and their source is not followed even where it is at hand."""
LAYER_LIBRARIES = ("flax.", "haiku.", "objax.")
"""Their layers are numbered, or draw keys and update state, each time that Python reaches them."""
PYTREE_BASES = ("NamedTuple", "flax.struct.", "equinox.Module", "register_", "chex.dataclass", "pytree")
"""Parts of the dotted name of a base or a decorator that makes a class a pytree."""


def transform_named(dotted: str) -> str | None:
    """The short name of a transformation, `partial`, or `tree` for a function that maps over a pytree."""
    name = dotted.rpartition(".")[2]
    if dotted in ("functools.partial", "jax.tree_util.Partial"):
        return "partial"
    if dotted.startswith("jax.tree"):
        return "tree" if "map" in name or "reduce" in name else None
    if dotted.startswith("jax.numpy.linalg."):
        return None
    return name if dotted.startswith(("jax.", "flax.", "equinox.")) and name in TRANSFORMS else None


_MACHINERY = re.compile(
    r"jax\.(_src\.(?!numpy|lax|nn|random|scipy|ops|image|api\b|typing)|core|extend|interpreters|lib|experimental\.mosaic)"
)


def is_array_api(dotted: str) -> bool:
    """Whether it is a part of JAX for working on arrays, and not one for building JAX or a compiler for it."""
    return dotted.partition(".")[0] == "jax" and not _MACHINERY.match(dotted)
