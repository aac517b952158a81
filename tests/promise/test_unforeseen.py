"""Arguments that no recording showed. On each, a rewrite has to give what the original gives, or raise."""

import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from running import assert_same, fresh, leaves_of, load
from snapshots import each_fixture, options_of, snapshot_of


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
    """Each with its name: one change to all the arrays that hold anything, or to one of them."""
    arrays = [k for k, arg in enumerate(args) if _is_data(arg) and arg.size]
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
            assert_same(_plain(want), _plain(got), 2e-2 if name.startswith("float16") else 2e-4)
        except AssertionError as difference:
            yield name, (want, got, difference)


def _plain(value):
    """A wider dtype, or a further axis of length 1, is no other number."""
    leaves = (np.asarray(leaf) for _, leaf in leaves_of(value))
    return [np.squeeze(leaf).astype(complex) for leaf in leaves if leaf.dtype.kind not in "OU"]


@pytest.mark.slow
@each_fixture
def test_no_other_number(before):
    source = before.read_text()
    if "import torch" in source or options_of(source).keys() & {"port", "unsafe"}:
        pytest.skip("its arguments are no JAX arrays, or it says what it gives up")
    for snapshot in filter(Path.exists, (snapshot_of(before, kind) for kind in ("after", "recorded"))):
        old, new = load(source, "before"), load(snapshot.read_text(), "after")
        firsts = {
            getattr(one, "__name__", ""): (one, other, args)
            for (one, args), (other, _) in zip(old.calls(), new.calls(), strict=True)
        }
        assert [found for call in firsts.values() for found in other_numbers(*call)] == []
