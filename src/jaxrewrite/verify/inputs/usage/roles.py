"""What library functions expect of their arguments."""

from typing import Literal

Role = Literal[
    "array",  # has a shape, or is reduced
    "number",  # takes part in arithmetic
    "scalar",  # is a single number
    "float",
    "integer",
    "count",  # gives a loop its length or an array its shape
    "index",  # picks positions along `bound`
    "slice",  # starts or ends a slice
    "selector",  # is the only index of an array: positions or a mask
    "mask",
    "tested",  # is asked `any` or `all`
    "discrete",  # is compared for equality with an integer
    "flag",
    "key",
    "callable",
    "predicate",
    "matrix",  # is multiplied as one
    "left",  # comes before an `@`
    "vector",  # is an operand of `dot`
    "zipped",  # may be shorter or longer than its companions
    "invertible",
    "sorted",
    "mapping",
    "list",
    "tuple",
    "optional",
    "written",  # is assigned into, which JAX arrays do not allow
    "flax",
    "numpy",
    "torch",
]

ARGUMENT_ROLES: dict[str, dict[int, tuple[Role, ...]]] = {
    **{name: {0: ("count",), 1: ("count",)} for name in ("arange", "eye", "identity", "indices", "tri")},
    **{
        name: {1: ("count",), 2: ("count",), 3: ("count",)}
        for name in ("reshape", "broadcast_to", "tile", "repeat", "split")
    },
    **{name: {1: ("count",)} for name in ("pad", "top_k", "array_split", "matrix_power", "roll")},
    **{name: {0: ("invertible",)} for name in ("solve", "inv", "cholesky", "det", "slogdet", "eigh", "cho_factor")},
    **{name: {0: ("mask",), 1: ("mask",)} for name in ("logical_and", "logical_or", "logical_not", "logical_xor")},
    **{name: {1: ("index", "array")} for name in ("take", "take_along_axis")},
    **{name: {1: ("index", "array"), 2: ("count",)} for name in ("segment_sum", "segment_max", "segment_min")},
    **{name: {1: ("integer", "slice"), 2: ("count",)} for name in ("dynamic_slice", "dynamic_slice_in_dim")},
    "linspace": {2: ("count",)},
    "one_hot": {0: ("index",), 1: ("count",)},
    "bincount": {0: ("index", "array")},
    "searchsorted": {0: ("sorted", "array")},
    "digitize": {1: ("sorted", "array")},
    "interp": {1: ("sorted", "array"), 2: ("array",)},
    "switch": {0: ("index", "scalar")},
}

SHAPE_POSITION = {"zeros": 0, "ones": 0, "empty": 0, "full": 0, "normal": 1, "uniform": 1, "randint": 1}
