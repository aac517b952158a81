"""Which library functions do more than compute a value."""

MUTATORS = frozenset(
    "append extend insert pop popitem remove clear update setdefault add discard sort reverse fill put write "  # noqa: SIM905
    "writelines appendleft popleft send close".split()
)
PURE_BUILTINS = frozenset(
    "abs all any bool complex dict divmod enumerate float getattr hasattr int isinstance len list map max min pow "  # noqa: SIM905
    "range reversed round slice sorted str sum tuple type zip".split()
)
PURE_MODULES = ("jax", "numpy", "math", "cmath", "operator", "functools", "itertools", "optax", "einops", "chex")
IMPURE_PARTS = (
    "numpy.random",
    "numpy.save",
    "numpy.load",
    "numpy.testing",
    "numpy.copyto",
    "numpy.put",
    "numpy.fill_diagonal",
    "jax.debug",
    "jax.config",
    "jax.profiler",
    "jax.device_get",
    "jax.block_until_ready",
    "jax.experimental.io_callback",
    "jax.numpy.save",
    "jax.numpy.load",
)
HOST_RANDOM = ("numpy.random", "random.", "secrets.", "torch.rand")
PURE_EXTRAS = (
    "scipy.special",
    "scipy.linalg",
    "torch.",
    "equinox.filter_",
    "equinox.apply_updates",
    "dataclasses.replace",
    "collections.OrderedDict",
)
IN_PLACE_METHODS = ("fill", "sort", "resize", "put", "itemset", "partition", "setflags")
IN_PLACE_FUNCTIONS = ("at", "copyto", "put", "putmask", "place", "fill_diagonal", "shuffle", "put_along_axis")

HOST_MODULES = ("matplotlib.", "logging.", "json.", "pandas.", "wandb.", "numpy.save")
"""Code that calls into these reports results or stores them."""
