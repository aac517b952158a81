"""Which library functions are known to do nothing but compute a value. One that is not listed may do anything."""

from __future__ import annotations

import ast

from jaxrewrite.language.library.functions import OPS, LibraryCall
from jaxrewrite.language.library.twins import twin_of
from jaxrewrite.language.syntax import is_constant, keyword


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


MUTATORS = _words("""
    append extend insert pop popitem remove clear update setdefault add discard sort reverse fill put write
    writelines appendleft popleft send close
    """)
PURE_BUILTINS = _words("""
    abs all any bool callable complex dict divmod enumerate filter float frozenset getattr hasattr int isinstance
    issubclass len list map max min pow range reversed round set slice sorted str sum super tuple type zip
    """)
HOST_RANDOM = ("numpy.random", "random.", "secrets.", "torch.rand", "torch.normal", "torch.bernoulli")
"""Only for the wording of a refusal, and to know what a step leaves to Python. None of them is listed as pure."""
IN_PLACE_METHODS = ("fill", "sort", "resize", "put", "itemset", "partition", "setflags")
IN_PLACE_FUNCTIONS = ("at", "copyto", "put", "putmask", "place", "fill_diagonal", "shuffle", "put_along_axis")
HOST_MODULES = ("matplotlib.", "logging.", "json.", "pandas.", "wandb.", "numpy.save")
"""Code that calls into these reports results or stores them."""

_OF_JAX = "numpy lax nn random scipy ops image tree tree_util flatten_util dtypes"
_FUNCTIONAL = (
    *(f"jax.{private}{part}." for part in _words(_OF_JAX) for private in ("", "_src.")),
    *(f"jax.experimental.{part}." for part in ("ode", "sparse", "jet", "optimizers", "stax")),
    *(f"torch.{part}." for part in ("linalg", "special", "fft")),
    *("jax.example_libraries.", "math.", "cmath.", "itertools.", "optax.", "einops.", "numpyro.distributions."),
    *("equinox.filter_", "chex.assert_shape", "chex.assert_rank", "chex.assert_type", "chex.assert_equal_shape"),
)
"""Each is pure by its library's own contract, but for `_OUTSIDE_THE_CONTRACT`."""
_OUTSIDE_THE_CONTRACT = _words("""
    load save savez savez_compressed fromfile fromiter frombuffer from_dlpack set_printoptions printoptions
    infeed outfeed rng_uniform register_pytree_node register_pytree_node_class register_pytree_with_keys
    register_pytree_with_keys_class register_dataclass register_static
    """)
_MAKING_FUNCTIONS = (
    *("flax.training.train_state.", "equinox.nn.", "scipy.interpolate.", "numpy.vectorize", "numpy.poly1d"),
    *("collections.namedtuple", "operator.itemgetter", "operator.attrgetter", "functools.partial"),
    *("jax.custom_", "jax._src.", "jaxlib.", "jax.vjp", "jax.linearize", "jax.linear_transpose", "jax.closure_convert"),
)
_DRAWING = _words("normal uniform exponential randint bernoulli gumbel laplace")
_LISTED = {
    "jax": _words("""
        jit vmap pmap grad value_and_grad jacfwd jacrev jacobian hessian jvp vjp linearize linear_transpose checkpoint
        remat custom_jvp custom_vjp custom_gradient closure_convert eval_shape make_jaxpr named_call named_scope
        ensure_compile_time_eval default_matmul_precision device_put shard_map typeof ShapeDtypeStruct
        default_backend devices local_devices device_count local_device_count tree_map tree_leaves tree_flatten
        tree_unflatten
        """),
    "numpy": _words("""
        apply_over_axes array_equiv asfortranarray broadcast can_cast dsplit fromfunction histogram_bin_edges
        histogramdd isrealobj isscalar iterable ndenumerate ndindex piecewise poly poly1d polydiv polymul
        ravel_multi_index roots row_stack setxor1d trim_zeros vectorize
        """),
    "numpy.linalg": _words("eig eigvals lstsq tensorinv tensorsolve"),
    "numpy.polynomial.legendre": _words("leggauss legval legvander"),
    "numpy.polynomial.hermite": _words("hermgauss hermval"),
    "numpy.polynomial.chebyshev": _words("chebgauss chebval chebvander"),
    "scipy.special": _words("binom comb factorial2 perm roots_legendre roots_hermite"),
    "scipy.linalg": _words("circulant hadamard hankel logm pinv sqrtm"),
    "operator": _words("""
        abs add and_ attrgetter eq floordiv ge getitem gt index inv invert is_ is_not itemgetter le lshift lt matmul
        mod mul ne neg not_ or_ pos pow rshift sub truediv truth xor
        """),
    "functools": _words("partial reduce"),
    "copy": _words("copy deepcopy"),
    "dataclasses": _words("replace"),
    "collections": _words("OrderedDict"),
    "equinox": _words("apply_updates"),
    "torch": (OPS.keys() - _DRAWING) | _words("as_tensor bmm cat cdist is_tensor mm mul mv numel tensor unsqueeze"),
    "torch.nn.functional": _words("""
        cosine_similarity elu gelu leaky_relu log_softmax logsigmoid normalize one_hot pad pairwise_distance relu
        sigmoid silu softmax softplus tanh
        """),
}

_READ_POSITIONS = {
    f"{module}.{name}": count
    for module, count, names in (
        (
            "numpy",
            1,
            """abs absolute acos acosh arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan atanh bitwise_count
            bitwise_not cbrt ceil conj conjugate cos cosh deg2rad degrees exp exp2 expm1 fabs fix floor frexp invert
            isfinite isinf isnan isneginf isposinf log log10 log1p log2 logical_not modf nan_to_num negative positive
            rad2deg radians reciprocal rint sign signbit sin sinh spacing sqrt square tan tanh trunc""",
        ),
        (
            "numpy",
            2,
            """add all amax amin any arctan2 argmax argmin around atan2 bitwise_and bitwise_or bitwise_xor choose concat
            concatenate copysign divide divmod dot equal float_power floor_divide fmax fmin fmod gcd greater
            greater_equal heaviside hypot lcm ldexp left_shift less less_equal logaddexp logaddexp2 logical_and
            logical_or logical_xor matmul max maximum median min minimum mod multiply nanargmax nanargmin nanmax
            nanmedian nanmin nextafter not_equal outer pow power ptp remainder right_shift round stack subtract
            true_divide vecdot""",
        ),
        (
            "numpy",
            3,
            """clip compress cumprod cumsum mean nancumprod nancumsum nanmean nanpercentile nanprod nanquantile nanstd
            nansum nanvar percentile prod quantile std sum take var""",
        ),
        ("numpy", 5, "trace"),
        ("numpy.fft", 4, "fft fft2 fftn hfft ifft ifft2 ifftn ihfft irfft irfft2 irfftn rfft rfft2 rfftn"),
        ("scipy.linalg", 1, "det inv lu_factor qr"),
        ("scipy.linalg", 2, "cho_factor cho_solve cholesky lu"),
        ("scipy.linalg", 3, "lu_solve solve svd"),
        ("scipy.linalg", 5, "solve_triangular"),
        (
            "scipy.special",
            1,
            """digamma entr erf erfc erfinv exp1 expi expit gamma gammaln gammasgn i0 i0e i1 i1e log_ndtr logit ndtr
            ndtri psi spence""",
        ),
        ("scipy.special", 2, "beta betaln binom expn gammainc gammaincc kl_div poch rel_entr xlog1py xlogy"),
        ("scipy.special", 3, "betainc"),
        ("torch.nn.functional", 1, "relu silu"),
        ("torch.nn.functional", 2, "elu leaky_relu"),
    )
    for name in names.split()
}
"""How many arguments come before the one that names an array to write to, or that allows writing to an input."""
_ITERATORS = _words("iter zip map filter enumerate reversed open numpy.nditer numpy.ndindex numpy.ndenumerate")
_BACKED_BY_FILES = _words("numpy.memmap numpy.lib.format.open_memmap numpy.frombuffer numpy.ndarray")


def is_pure(dotted: str) -> bool:
    """Whether the function only computes, as long as a call does not ask it to write to an argument."""
    module, _, name = dotted.rpartition(".")
    if not module:
        return name in PURE_BUILTINS or name.endswith(("Error", "Exception"))
    if dotted.startswith(_FUNCTIONAL):
        return name not in _OUTSIDE_THE_CONTRACT
    return name in _LISTED.get(module, ()) or twin_of(dotted) is not None


def has_pure_methods(dotted: str) -> bool:
    """Whether nothing that is read from the result of this function, or called on it, has an effect."""
    return (dotted.startswith(_MAKING_FUNCTIONS) or (dotted.startswith(_FUNCTIONAL) and is_pure(dotted))) and (
        not makes_an_iterator(dotted)
    )


def may_change_an_argument(call: LibraryCall) -> bool:
    """Whether it is known to, or is not known only to read them."""
    is_reader = call.qualified in ("print", "repr", "vars", "next", "iter") or call.qualified.startswith(HOST_MODULES)
    return writes_to_an_argument(call) or not (is_reader or call.library == "method" or is_pure(call.qualified))


def writes_to_an_argument(call: LibraryCall) -> bool:
    for item in call.node.keywords:
        word = item.arg or ""
        if word in ("out", "inplace") or word.startswith("overwrite"):
            if not (is_constant(item.value, None) or is_constant(item.value, False)):
                return True
    if call.qualified == "numpy.nan_to_num" and keyword(call.node, "copy"):
        return True
    dotted = f"numpy.{call.name}" if call.library == "method" else call.qualified
    if call.name in ("reduce", "accumulate", "outer") and dotted.count(".") == 2 and call.library == "numpy":
        return len(call.args) > (2 if call.name == "outer" else 3)
    others = call.args[_READ_POSITIONS.get(dotted, len(call.args)) :]
    return not all(is_constant(other, None) or is_constant(other, False) for other in others)


def makes_an_iterator(dotted: str) -> bool:
    return dotted in _ITERATORS or dotted.startswith(("itertools.", "csv."))


def follows_a_file(dotted: str, call: ast.Call) -> bool:
    """Whether the array that it makes changes with a file or a buffer."""
    is_mapped = dotted == "numpy.load" and (len(call.args) > 1 or keyword(call, "mmap_mode") is not None)
    return is_mapped or dotted in _BACKED_BY_FILES
