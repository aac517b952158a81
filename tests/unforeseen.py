"""Arguments that no recording showed. On each, a rewrite has to give what the original gives, or raise."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from running import assert_same, fresh


def _is_data(value):
    return isinstance(value, jax.Array) and not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _as_bytes(x, dtype):
    """Near the top of their range, so that a sum of two wraps around."""
    top = np.iinfo(dtype).max
    return jnp.asarray(top - np.abs(np.nan_to_num(np.asarray(x, float) * 9, posinf=0, neginf=0)) % (top // 2), dtype)


def _of_floats(change):
    return lambda x: change(x) if jnp.issubdtype(x.dtype, jnp.floating) else x


CHANGES = {
    "int32": _of_floats(lambda x: (x * 3).astype("int32")),
    "uint8": _of_floats(lambda x: _as_bytes(x, "uint8")),
    "bool": _of_floats(lambda x: x > 0),
    "float16": _of_floats(lambda x: x.astype("float16")),
    "positions": lambda x: x.astype("int32") if x.dtype == bool else x,
    "mask": lambda x: x % 2 == 0 if x.dtype == "int32" else x,
    "fractions": lambda x: x + 0.5 if x.dtype == "int32" else x,
    "numpy": np.asarray,
    "list": lambda x: list(x) if x.ndim else x,
    "column": lambda x: x[..., None],
    "square": lambda x: x[..., None] * jnp.ones(len(x) if x.ndim else 3, x.dtype),
    "first row": lambda x: x[0] if x.ndim and len(x) else x,
    "one row": lambda x: x[:1] if x.ndim else x,
    "shorter": lambda x: x[:-1] if x.ndim else x,
    "longer": lambda x: jnp.concatenate([x, x[:2]]) if x.ndim else x,
}


def variations(args):
    """Each with its name: one change to all the arrays, or to one of them."""
    arrays = [k for k, arg in enumerate(args) if _is_data(arg)]
    for name, change in CHANGES.items():
        changed = {k: new for k in arrays if (new := change(args[k])) is not args[k]}
        for chosen in dict.fromkeys([tuple(changed), *((k,) for k in changed)] if changed else []):
            yield f"{name} {chosen}", tuple(changed[k] if k in chosen else arg for k, arg in enumerate(args))
    for k, arg in enumerate(args):
        for other in (0, -1, -arg, arg * 3) if type(arg) is int else ():
            yield f"integer {other} ({k},)", (*args[:k], other, *args[k + 1 :])


def other_numbers(old, new, args):
    """The name of each variation on which both return and differ, with how."""
    for name, varied in variations(args):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                with jax.disable_jit():
                    want = old(*fresh(varied))
                got = new(*fresh(varied))
            except Exception:
                continue
        try:
            assert_same(want, got, 2e-2 if name.startswith("float16") else 2e-4)
        except AssertionError as difference:
            yield name, (want, got, difference)
