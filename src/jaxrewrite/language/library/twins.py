"""The names of NumPy and SciPy that JAX has too. They are listed, since the rules never import either."""

from __future__ import annotations

from jaxrewrite.language.library.functions import LibraryCall


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_NUMPY = _words("""
    abs absolute acos acosh add all allclose amax amin angle any append apply_along_axis arange arccos arccosh
    arcsin arcsinh arctan arctan2 arctanh argmax argmin argpartition argsort argwhere around array array_equal
    array_split asarray asin asinh astype atan atan2 atanh atleast_1d atleast_2d atleast_3d average bartlett
    bincount bitwise_and bitwise_count bitwise_not bitwise_or bitwise_xor blackman block bool bool_
    broadcast_arrays broadcast_shapes broadcast_to c_ cbrt ceil choose clip column_stack complex64
    complexfloating compress concat concatenate conj conjugate convolve copy copysign corrcoef correlate cos
    cosh count_nonzero cov cross cumprod cumsum deg2rad degrees delete diag diag_indices diag_indices_from
    diagflat diagonal diff digitize divide divmod dot dstack dtype e ediff1d einsum equal euler_gamma exp exp2
    expand_dims expm1 extract eye fabs finfo flatnonzero flip fliplr flipud float16 float32 float_power
    floating floor floor_divide fmax fmin fmod frexp full full_like gcd geomspace gradient greater
    greater_equal hamming hanning heaviside histogram histogram2d hsplit hstack hypot i0 identity iinfo imag
    indices inf inner insert int16 int32 int8 integer interp intersect1d invert isclose iscomplex iscomplexobj
    isfinite isin isinf isnan isneginf isposinf isreal issubdtype ix_ kaiser kron lcm ldexp left_shift less
    less_equal lexsort linspace log log10 log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or
    logical_xor logspace matmul max maximum mean median meshgrid mgrid min minimum mod modf moveaxis multiply
    nan nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile
    nanprod nanquantile nanstd nansum nanvar ndim negative newaxis nextafter nonzero not_equal ogrid ones
    ones_like outer packbits pad partition percentile pi polyadd polyder polyfit polyint polysub
    polyval positive pow power prod promote_types ptp quantile r_ rad2deg radians ravel real reciprocal
    remainder repeat reshape result_type right_shift rint roll rollaxis rot90 round s_ searchsorted select
    setdiff1d shape sign signbit sin sinc sinh size sort spacing split sqrt square squeeze stack std subtract
    sum swapaxes take take_along_axis tan tanh tensordot tile trace transpose trapezoid tri tril tril_indices
    tril_indices_from triu triu_indices triu_indices_from true_divide trunc uint16 uint32 uint64 uint8 union1d
    unique unpackbits unravel_index unwrap vander var vdot vecdot vsplit vstack where zeros zeros_like
    """)
_MODULES = {
    "numpy": ("jnp", _NUMPY),
    "math": (
        "jnp",
        _words("""
            cbrt ceil copysign cos cosh degrees exp exp2 expm1 fabs floor fmod gcd hypot isfinite isinf isnan log
            log10 log1p log2 radians sin sinh sqrt tan tanh trunc
            """),
    ),
    **{
        f"scipy.stats.{law}": (f"jax.scipy.stats.{law}", _words(methods))
        for laws, methods in {
            # Left out where JAX gives another value outside the support or at its edge.
            "norm logistic uniform": "pdf logpdf cdf ppf",
            "cauchy expon gamma laplace": "pdf logpdf cdf",
            "chi2": "cdf",
            "beta t pareto": "pdf logpdf",
            "poisson": "pmf logpmf cdf",
            "bernoulli": "cdf",
        }.items()
        for law in laws.split()
    },
    "numpy.linalg": (
        "jnp.linalg",
        _words("""
            cholesky cond cross det eigh eigvalsh inv matrix_norm matrix_power matrix_rank multi_dot norm pinv
            qr slogdet solve svd svdvals vector_norm
            """),
    ),
    "numpy.fft": (
        "jnp.fft",
        _words("""
            fft fft2 fftfreq fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn rfft
            rfft2 rfftfreq rfftn
            """),
    ),
    "scipy.special": (
        "jax.scipy.special",
        _words("""
            beta betainc betaln digamma entr erf erfc erfinv exp1 expi expit factorial gamma gammainc
            gammaincc gammaln gammasgn i0 i0e i1 i1e kl_div log_ndtr log_softmax logit logsumexp multigammaln
            ndtr ndtri poch polygamma rel_entr softmax spence xlog1py xlogy
            """),
    ),
    "scipy.linalg": (
        "jax.scipy.linalg",
        _words("""
            block_diag cho_factor cho_solve cholesky det eigh expm hilbert inv lu lu_factor lu_solve polar qr
            solve solve_triangular svd toeplitz
            """),
    ),
}
# Python's own types follow JAX's setting, where an explicit 64-bit dtype would warn and be narrowed.
WIDEST = dict.fromkeys(("float64", "double", "float_"), "float")
WIDEST |= dict.fromkeys(("int64", "int_", "intp"), "int")
WIDEST |= dict.fromkeys(("complex128", "cdouble", "complex_"), "complex")
_RENAMED = {
    "numpy.empty": "jnp.zeros",
    "numpy.empty_like": "jnp.zeros_like",
    "numpy.ascontiguousarray": "jnp.asarray",
    "numpy.asanyarray": "jnp.asarray",
    "numpy.trapz": "jnp.trapezoid",
    "numpy.fix": "jnp.trunc",
    "numpy.Inf": "jnp.inf",
    "numpy.NaN": "jnp.nan",
    "scipy.linalg.norm": "jnp.linalg.norm",
    "scipy.special.psi": "jax.scipy.special.digamma",
    "numba.prange": "range",
    "math.pow": "jnp.float_power",
    "math.erf": "jax.scipy.special.erf",
    "math.erfc": "jax.scipy.special.erfc",
    "math.gamma": "jax.scipy.special.gamma",
    "math.lgamma": "jax.scipy.special.gammaln",
    **{f"math.a{name}": f"jnp.arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}
UFUNCS = _words("add subtract multiply maximum minimum logical_and logical_or logical_xor logaddexp")
TAKE_SEQUENCES = _words("""
    array asarray stack vstack hstack dstack column_stack concatenate concat block select lexsort multi_dot
    zeros ones empty full indices broadcast_shapes result_type
    """)
"""Their first argument may be a list. The rest of jax.numpy wants an array."""
VIEWS = _words("""
    asarray asanyarray ascontiguousarray reshape ravel transpose swapaxes moveaxis rollaxis squeeze
    expand_dims atleast_1d atleast_2d atleast_3d broadcast_to broadcast_arrays flip fliplr flipud rot90 diag
    diagonal real imag split array_split hsplit vsplit einsum conj conjugate
    """)
"""Their result may share memory with an argument."""


NUMPY_DEFAULTS: dict[str, tuple[tuple[str, float | bool, tuple[str, ...]], ...]] = {
    "numpy.linalg.pinv": (("rtol", 1e-15, ("rcond",)),),
    "numpy.linalg.eigh": (("symmetrize_input", False, ()),),
    "numpy.linalg.cholesky": (("symmetrize_input", False, ()),),
}
"""The options that a twin needs, each with its value and its other names."""
ONE_TRIANGLE = {
    "numpy.linalg.eigvalsh": "jnp.linalg.eigh(x, symmetrize_input=False)[0]",
    "scipy.linalg.eigh": "tuple(jnp.linalg.eigh(x, symmetrize_input=False))",
}
FLOATS_FOR_INTEGERS = frozenset({"numpy.convolve", "numpy.correlate", "numpy.reciprocal", "numpy.polyder"})
_UNLIKE_ON_SHORT_INTEGERS = _words("""
    broadcast_shapes conj conjugate divmod float_power floor_divide fmod i0 logspace sinc spacing trapezoid trapz
    unravel_index unwrap vander linalg.vector_norm
    """)
_WIDENED_BY_A_NUMBER = _words("append inner kron outer polyval scipy.linalg.block_diag scipy.linalg.toeplitz")
"""NumPy makes a 64-bit array of a Python number here, and JAX gives it the other argument's dtype."""
_OTHER_WIDTH_FOR_SHORT_INTEGERS = _words("""
    angle broadcast_arrays copysign cumprod cumsum fabs frexp heaviside intersect1d ldexp left_shift logaddexp2 mod modf
    nancumprod nancumsum nextafter remainder right_shift rint
    """)
IGNORED_OPTIONS = {
    "scipy.linalg.solve": ("assume_a", "lower", "transposed"),
    "numpy.linalg.cholesky": ("upper",),
    "numpy.linalg.pinv": ("hermitian",),
    "numpy.linalg.svd": ("hermitian",),
}
ALIKE_POSITIONS = {"scipy.linalg.solve": 2, "numpy.histogram": 3, "numpy.histogram2d": 4, "numpy.linalg.pinv": 1}
"""How many arguments a twin takes in the same order."""


def differs_on_short_integers(dotted: str, *, is_given_a_number: bool) -> bool:
    """Whether booleans or integers of 8 or 16 bits wrap around, or lose range, in only one of a pair of twins."""
    name = dotted.removeprefix("numpy.")
    if name in ("pow", "power"):
        return not is_given_a_number
    is_listed = name in _UNLIKE_ON_SHORT_INTEGERS or (is_given_a_number and name in _WIDENED_BY_A_NUMBER)
    return is_listed or dotted.startswith(("scipy.stats.", "scipy.special."))


def gives_another_width(call: LibraryCall) -> bool:
    """Than its twin, for short integers: NumPy's `tanh` of bytes has 16 bits, and its `cumsum` does not wrap."""
    gives_floats = call.op.role == "elementwise" and call.op.result == "float"
    is_listed = gives_floats or call.name in _OTHER_WIDTH_FOR_SHORT_INTEGERS
    return call.library == "numpy" and is_listed and not call.dtype_argument()


def twin_of(dotted: str) -> str | None:
    """How a template spells the JAX twin of a name such as `numpy.linalg.solve`."""
    if dotted in _RENAMED:
        return _RENAMED[dotted]
    module, _, name = dotted.rpartition(".")
    if module == "numpy" and name in WIDEST:
        return WIDEST[name]
    if module.removeprefix("numpy.") in UFUNCS and name in ("outer", "reduce", "accumulate"):
        return "jnp" + dotted.removeprefix("numpy")
    prefix, members = _MODULES.get(module, ("", frozenset()))
    return f"{prefix}.{name}" if name in members else None


_UNLIKE_OPTIONS = _words(
    "out where order casting like subok copy ndmin edge_order overwrite_a overwrite_b check_finite"
)
_UNLIKE_FUNCTIONS = _words("pinv eigh eigvalsh cholesky histogram histogram2d reciprocal convolve correlate polyder")


def takes_alike(call: LibraryCall) -> bool:
    """Whether its twin gives the same for the very same arguments."""
    is_variadic = call.qualified in ("math.hypot", "math.gcd") and len(call.args) != 2
    has_option = any(item.arg in _UNLIKE_OPTIONS for item in call.node.keywords)
    return not (is_variadic or has_option or call.name in _UNLIKE_FUNCTIONS)
