"""What the functions of jax, NumPy, math and torch are. They share their short names."""

from __future__ import annotations

import ast
import itertools
from dataclasses import dataclass, replace
from typing import Any, Literal

from jaxrewrite.language.syntax import is_constant, keyword

Dtype = Literal["bool", "int", "float", "key"]
Role = Literal["elementwise", "reduction", "constructor", "like", "same_shape", "other"]


@dataclass(frozen=True)
class Op:
    role: Role = "other"
    result: Dtype | Literal["promoted"] | None = "promoted"
    linear: bool = False
    """Its derivative does not depend on the values, so that a zero cotangent stays zero."""
    singular: tuple[int, ...] = ()
    """The arguments for which some finite value makes the result or its derivative infinite or NaN."""
    safe: float = 1
    """A value of those arguments that is harmless."""
    concrete: tuple[int, ...] = ()
    """The arguments that must be known at trace time."""
    identity: str = ""
    """For a reduction, the source text of the value that leaves its result unchanged."""
    data_shaped: bool = False
    """The shape of its result depends on the values, unless `size=` is given."""
    jumps: bool = False
    """A rounding error in its argument can change the result by a whole step."""


OPS: dict[str, Op] = {}


def _add(names: str, **fields: Any) -> None:
    for name in names.split():
        OPS[name] = replace(OPS.get(name, Op()), **fields)


_add("add subtract negative positive where real imag conj", role="elementwise", linear=True)
_add("abs absolute fabs maximum minimum fmax fmin clip clamp relu leaky_relu", role="elementwise", linear=True)
_add("nan_to_num stop_gradient", role="elementwise", linear=True)
_add("multiply square sign copysign heaviside", role="elementwise")
_add("mod remainder fmod floor_divide", role="elementwise", singular=(1,), jumps=True)
_add("floor ceil trunc round rint fix", role="elementwise", linear=True, jumps=True)
_add("power pow float_power", role="elementwise", singular=(0,))
_FLOAT: dict[str, Any] = {"role": "elementwise", "result": "float"}
_add("sin cos tan tanh arctan atan arcsinh asinh sinc erf erfc expit sigmoid softplus gelu silu swish", **_FLOAT)
_add("elu selu log_sigmoid logaddexp deg2rad rad2deg radians degrees", **_FLOAT)
_add("sqrt rsqrt cbrt log log2 log10 log1p reciprocal exp exp2 expm1 sinh cosh gammaln", **_FLOAT, singular=(0,))
_add("arcsin asin arccos acos arctanh atanh logit erfinv", **_FLOAT, singular=(0,), safe=0.5)
_add("arccosh acosh", **_FLOAT, singular=(0,), safe=2)
_add("divide true_divide xlogy", **_FLOAT, singular=(1,))
_add("hypot arctan2 atan2", **_FLOAT, singular=(0, 1))
_BOOL: dict[str, Any] = {"role": "elementwise", "result": "bool", "linear": True}
_add("isnan isinf isfinite isposinf isneginf isclose signbit greater greater_equal less less_equal", **_BOOL)
_add("logical_and logical_or logical_not logical_xor equal not_equal", **_BOOL)
_add("bitwise_and bitwise_or bitwise_xor bitwise_not invert", role="elementwise", linear=True)

_add("sum nansum", role="reduction", identity="0", linear=True)
_add("prod", role="reduction", identity="1")
_add("max amax nanmax", role="reduction", identity="-jnp.inf", linear=True)
_add("min amin nanmin", role="reduction", identity="jnp.inf", linear=True)
_add("any", role="reduction", identity="False", result="bool", linear=True)
_add("all", role="reduction", identity="True", result="bool", linear=True)
_add("argmax argmin nanargmax nanargmin count_nonzero", role="reduction", result="int", linear=True)
_add("mean nanmean median nanmedian", role="reduction", result="float", linear=True)
_add("var nanvar average logsumexp", role="reduction", result="float")
_add("std nanstd norm", role="reduction", result="float", singular=(0,))
_add("ptp", role="reduction", linear=True)

_add("zeros ones empty full", role="constructor", concrete=(0,), linear=True)
_add("eye identity tri", concrete=(0, 1), result="float", linear=True)
_add("arange", concrete=(0, 1, 2), linear=True)
_add("linspace logspace geomspace", concrete=(2,), result="float")
_add("zeros_like ones_like empty_like full_like", role="like", linear=True)
_add("copy flip roll sort tril triu astype optimization_barrier", role="same_shape", linear=True)
_add("softmax log_softmax", role="same_shape", result="float")
_add("array asarray stack vstack hstack dstack column_stack concatenate append ravel flatten take", linear=True)
_add("cumsum diag diagonal trace diff take_along_axis dynamic_update_slice atleast_1d atleast_2d", linear=True)
_add("reshape transpose swapaxes moveaxis squeeze expand_dims", concrete=(1, 2, 3, 4), linear=True)
_add("broadcast_to tile repeat pad split top_k", concrete=(1,), linear=True)
_add("delete", concrete=(1,), linear=True)
_add("dynamic_slice", concrete=(2,), linear=True)
_add("dynamic_slice_in_dim", concrete=(2, 3), linear=True)
_add("one_hot", concrete=(1,), result="float", linear=True)
_add("indices tril_indices triu_indices", concrete=(0, 1), result="int", linear=True)
_add("float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint32 bool_", role="elementwise", linear=True)
_add("dot vdot inner outer matmul tensordot einsum cross kron cumprod convolve correlate")
_add("argsort searchsorted digitize", result="int", linear=True, jumps=True)
_add("allclose array_equal isin", result="bool", linear=True)
_add("interp", result="float")
_add("nonzero flatnonzero argwhere bincount", data_shaped=True, result="int", linear=True)
_add("unique compress extract setdiff1d union1d intersect1d trim_zeros", data_shaped=True, linear=True)
_add("unique_all unique_counts unique_inverse unique_values setxor1d roots", data_shaped=True)
_add("PRNGKey key fold_in", result="key", linear=True)
_add("normal uniform exponential gumbel laplace", result="float", concrete=(1,), linear=True)
_add("randint", result="int", concrete=(1,), linear=True)
_add("bernoulli", result="bool", concrete=(2,), linear=True)

UNLISTED = Op(result=None, singular=(0, 1))
"""Any other function of a pure library. It may be singular anywhere."""
COSTLY = frozenset(
    "solve inv pinv lstsq det slogdet eig eigh eigvals eigvalsh svd svdvals qr cholesky cho_solve lu lu_factor expm "  # noqa: SIM905
    "solve_triangular matrix_power fft ifft fft2 ifft2 rfft irfft fftn convolve convolve2d correlate correlate2d "
    "conv conv_general_dilated odeint scan fori_loop while_loop".split()
)
"""Their work grows faster than their input, so that it shows where they run and need not."""

_NEED_ENTRIES: dict[str, tuple[int, ...]] = {
    name: positions
    for names, positions in {
        "max min amax amin nanmax nanmin minmax argmax argmin nanargmax nanargmin ptp": (0,),
        "take delete top_k approx_max_k approx_min_k index_in_dim dynamic_index_in_dim": (0,),
        "median nanmedian percentile nanpercentile quantile nanquantile partition argpartition lexsort": (0,),
        "histogram histogram2d histogramdd histogram_bin_edges gradient trapezoid poly polyfit": (0,),
        "matrix_rank cond sqrtm rsf2csf companion fiedler_companion convolution_matrix": (0,),
        "detrend istft ihfft dct idct dctn idctn": (0,),
        "convolve correlate convolve2d correlate2d fftconvolve polydiv": (0, 1),
        "interp": (1,),
    }.items()
    for name in names.split()
}
"""The arguments that make a function raise if they are empty arrays."""

_NAMESAKES = {
    "jax.nn.identity": OPS["positive"],
    **{f"jax.scipy.special.{name}": replace(UNLISTED, concrete=(0,)) for name in ("bernoulli", "iv", "jn", "kn", "yn")},
    "jax.lax.pad": Op(linear=True, concrete=(2,)),
    "jax.lax.slice": replace(UNLISTED, concrete=(1, 2, 3)),
    "jax.random.choice": replace(UNLISTED, concrete=(2,)),
    "jax.random.gamma": replace(UNLISTED, concrete=(2,)),
}
"""Functions that are not what their short name is elsewhere."""

_TRACEABLE_WITH: dict[str, tuple[str, tuple[object, ...]]] = {
    "roots": ("strip_zeros", (False,)),
    "choose": ("mode", ("clip", "wrap")),
    "ravel_multi_index": ("mode", ("clip", "wrap", "ignore")),
}
"""Functions that look at the data in Python, unless an option says not to."""
_add("choose ravel_multi_index", data_shaped=True)

SETTINGS: dict[str, dict[int, str]] = {
    name: settings
    for names, settings in {
        "concatenate stack flip cumsum cumprod sort argsort softmax log_softmax": {1: "axis"},
        "roll take take_along_axis append": {2: "axis"},
        "repeat": {1: "repeats", 2: "axis"},
        "pad": {1: "pad_width", 2: "mode"},
        "diff fft ifft rfft irfft": {1: "n", 2: "axis"},
        "fftfreq rfftfreq hanning hamming blackman bartlett": {0: "n"},
        "matrix_power": {1: "n"},
        "tril triu diag rot90 top_k": {1: "k"},
        "diagonal trace": {1: "offset"},
        "round around": {1: "decimals"},
        "convolve correlate convolve2d correlate2d": {2: "mode"},
        "searchsorted": {2: "side"},
        "norm": {1: "ord", 2: "axis"},
        "astype zeros ones empty array asarray": {1: "dtype"},
        "einsum": {0: "subscripts"},
        "tensordot": {2: "axes"},
        "resize": {1: "shape", 2: "method"},
        "segment_sum segment_max segment_min": {2: "num_segments"},
        "polyfit": {2: "deg"},
        "array_split hsplit vsplit dsplit": {1: "indices_or_sections"},
        "diag_indices mask_indices kaiser dft hadamard helmert hilbert invhilbert pascal invpascal": {0: "n"},
        "partition argpartition": {1: "kth"},
        "rollaxis unstack": {1: "axis"},
        "convolution_matrix vander": {1: "n"},
        "multigammaln integer_pow": {1: "d"},
        "iota broadcasted_iota": {1: "shape"},
        "slice_in_dim index_in_dim": {1: "start_index", 2: "limit_index"},
    }.items()
    for name in names.split()
}
"""More arguments that must be known at trace time, by position and by keyword."""

_DTYPE_POSITION = dict.fromkeys(("zeros", "ones", "empty", "astype", "array", "asarray"), 1)
_DTYPE_POSITION |= {"zeros_like": 1, "ones_like": 1, "empty_like": 1, "full": 2, "full_like": 2}

CONCRETE_KEYWORDS = frozenset(
    {"axis", "axes", "shape", "size", "num", "length", "reps", "num_classes", "num_segments", "keepdims", "ord"}
)
PASS_THROUGH = frozenset(
    {"asarray", "array", "copy", "deepcopy", "dict", "list", "tuple", "stop_gradient", "device_put"}
    | {"sorted", "reversed", "iter"}
)
"""Their result stands for their argument."""
TAKE_ARRAYS = frozenset(
    {"reshape", "ravel", "flatten", "pad", "argsort", "diff", "nonzero", "argwhere", "flatnonzero"}
    | {"outer", "convolve", "unique", "corrcoef", "cov"}
)
"""Their first argument is not meant to be a scalar."""
MORE_METHODS = frozenset(
    {"sort", "sqrt", "exp", "log", "norm", "pow", "float", "clone", "unsqueeze", "view", "numel", "block_until_ready"}
)
"""Beside `ARRAY_METHODS`: those that only some libraries' arrays have."""
ARRAY_METHODS = frozenset(
    "sum prod max min any all argmax argmin mean var std ptp copy astype ravel flatten take cumsum cumprod trace "  # noqa: SIM905
    "diagonal reshape transpose swapaxes squeeze repeat dot argsort nonzero clip clamp round conj abs item "
    "tolist".split()
)
METADATA = frozenset({"shape", "ndim", "size", "dtype"})
JAX_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "pow": "power"}
"""Where jax.numpy spells a function of `math` in another way."""

Library = Literal["jax", "numpy", "math", "torch", "method", "builtin", "other"]


@dataclass(frozen=True)
class LibraryCall:
    """A call of a library function or an array method. For a method, the array is the first of `args`."""

    node: ast.Call
    library: Library
    qualified: str
    name: str
    args: tuple[ast.expr, ...]

    @property
    def op(self) -> Op:
        if self.name == "where" and len(self.args) == 1:
            return OPS["nonzero"]
        if self.qualified in ("jax.lax.max", "jax.lax.min", "jax.lax.select"):
            return OPS["maximum"]
        if self.qualified in _NAMESAKES:
            return _NAMESAKES[self.qualified]
        if self.library in ("builtin", "other") and self.name != "abs":
            return UNLISTED
        if self.name in _TRACEABLE_WITH and (option := keyword(self.node, _TRACEABLE_WITH[self.name][0])):
            is_fixed = getattr(option, "value", None) in _TRACEABLE_WITH[self.name][1]
            return UNLISTED if is_fixed else OPS[self.name]
        return OPS.get(self.name, UNLISTED)

    @property
    def is_private(self) -> bool:
        """Whether it is one of JAX's internals, which the table only guesses at by its name."""
        return self.qualified.startswith("jax._src.")

    def argument(self, position: int, name: str) -> ast.expr | None:
        return self.args[position] if position < len(self.args) else keyword(self.node, name)

    def dtype_argument(self) -> ast.expr | None:
        return self.argument(_DTYPE_POSITION.get(self.name, 99), "dtype")

    def arguments_that_need_entries(self) -> list[ast.expr]:
        """Those on which it raises if they are empty arrays."""
        positions = _NEED_ENTRIES.get(self.name, ())
        if self.library == "builtin":
            positions = positions if len(self.args) == 1 and not keyword(self.node, "default") else ()
        elif keyword(self.node, "initial") or self.qualified in ("jax.lax.max", "jax.lax.min", "jax.lax.cond"):
            positions = ()
        elif self.qualified.startswith("numpy.fft.") and not self.name.endswith(("freq", "shift")):
            positions = (0,)
        elif self.name == "pad" and self.qualified not in _NAMESAKES and (mode := self.argument(2, "mode")):
            positions = () if is_constant(mode, "constant") else (0,)
        named = [item.value for item in self.node.keywords if item.arg not in CONCRETE_KEYWORDS]
        return [one for k in positions for one in self.args[k : k + 1] or named]

    def concrete_arguments(self) -> list[ast.expr]:
        if self.library in ("builtin", "other"):
            return list(self.args) if self.qualified == "range" else []
        if self.name == "repeat" and keyword(self.node, "total_repeat_length"):
            return [item.value for item in self.node.keywords if item.arg in ("axis", "total_repeat_length")]
        positions = self.op.concrete + ((1,) if self.op.role == "reduction" else ())
        settings = SETTINGS.get(self.name, {}) if self.library != "torch" and self.qualified not in _NAMESAKES else {}
        positions += tuple(k for k in settings if k not in positions)
        words = CONCRETE_KEYWORDS.union(settings.values())
        named = [item.value for item in self.node.keywords if item.arg in words]
        if self.name == "delete" and is_constant(keyword(self.node, "assume_unique_indices"), True):
            return named
        # Nothing shows which of the values behind a `*` is the one in question.
        shown = list(itertools.takewhile(lambda arg: not isinstance(arg, ast.Starred), self.args))
        return [shown[k] for k in positions if k < len(shown)] + named

    def with_args(self, args: list[ast.expr]) -> ast.Call:
        if self.library == "method":
            return ast.Call(ast.Attribute(args[0], self.name, ast.Load()), args[1:], self.node.keywords)
        return ast.Call(self.node.func, args, self.node.keywords)


def library_of(qualified: str) -> Library:
    top, _, rest = qualified.partition(".")
    if not rest:
        return "builtin"
    if top == "jax" or (qualified.startswith(("flax.linen.", "flax.nnx.")) and qualified.split(".")[-1] in OPS):
        return "jax"
    libraries: dict[str, Library] = {"numpy": "numpy", "math": "math", "torch": "torch"}
    return libraries.get(top, "other")


def dtype_named(name: str) -> Dtype | None:
    """The class of a dtype, from a spelling such as `jnp.float32`, `'uint8'` or `bool`."""
    word = name.strip("'\"").rpartition(".")[2]
    prefixes: dict[str, Dtype] = {"float": "float", "bfloat": "float", "complex": "float", "double": "float"}
    prefixes |= {"int": "int", "uint": "int", "bool": "bool", "key": "key"}
    stem = word.partition("<")[0].rstrip("0123456789_")
    return prefixes.get(stem)
