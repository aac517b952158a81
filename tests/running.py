"""Runs a module before and after a rewrite and compares them, without the product's own checker."""

import copy
import enum
import linecache
import sys
import types
import warnings

import jax
import jax.numpy as jnp
import numpy as np

from jaxrewrite import rewriting
from jaxrewrite.model import Options


def rewritten(source, observations=None, **options):
    """The source with the first candidate of each change, unless that is unsafe and `unsafe` is not given."""
    proposal = rewriting.propose(source, Options(**options), observations=observations)
    firsts = [next(change.candidates()) for change in proposal.changes]
    return rewriting.apply(source, [first for first in firsts if options.get("unsafe") or not first.unsafe])


def load(source, name="module_under_test"):
    # TorchScript reads a function's source, and dataclasses look their module up.
    filename = f"<{name} {hash(source)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, filename, "exec"), vars(module))
    return module


def leaves_of(value):
    def plain(leaf):
        if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return np.asarray(jax.random.key_data(leaf))
        return leaf.numpy() if type(leaf).__module__ == "torch" else leaf

    return [(jax.tree_util.keystr(path), plain(leaf)) for path, leaf in jax.tree_util.tree_leaves_with_path(value)]


def assert_same(want, got, tolerance=2e-4):
    """A Python scalar may become a 0-d array, and floats may be reassociated."""
    wanted, gotten = leaves_of(want), leaves_of(got)
    assert [path for path, _ in wanted] == [path for path, _ in gotten]
    for (path, a), (_, b) in zip(wanted, gotten, strict=True):
        if not isinstance(a, jax.Array | np.ndarray | np.generic | int | float):
            _assert_same_object(a, b, tolerance, path)
            continue
        if np.shape(a) == (0,) and np.shape(b)[:1] == (0,) and jnp.issubdtype(a.dtype, jnp.floating):
            continue  # An empty list does not show the shape or the dtype of its items.
        if hasattr(a, "dtype") and hasattr(b, "dtype"):
            assert jax.dtypes.canonicalize_dtype(a.dtype) == jax.dtypes.canonicalize_dtype(b.dtype), path
        a, b = np.asarray(a), np.asarray(b)
        assert a.shape == b.shape, path
        if jnp.issubdtype(a.dtype, jnp.inexact):
            a, b = a.astype(complex if np.iscomplexobj(a) else float), b.astype(
                complex if np.iscomplexobj(b) else float
            )
            scale = np.abs(a[np.isfinite(a)]).max(initial=1e-2)
            np.testing.assert_allclose(b, a, rtol=tolerance, atol=tolerance * scale, err_msg=path)
        else:
            np.testing.assert_array_equal(b, a, err_msg=path)


def _assert_same_object(a, b, tolerance, path):
    """Each version defines its own classes and functions, so those go by name."""
    assert type(a).__qualname__ == type(b).__qualname__, path
    if hasattr(a, "__qualname__"):
        assert a.__qualname__ == b.__qualname__, path
    elif hasattr(a, "__dict__") and not isinstance(a, enum.Enum):
        assert_same(vars(a), vars(b), tolerance)
    else:
        assert getattr(a, "name", a) == getattr(b, "name", b), path


def is_float_array(value):
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jnp.floating)


def with_some_traced(function, args, chosen):
    """The function of only those arguments that `chosen` picks, and their values."""
    positions = [k for k, arg in enumerate(args) if chosen(arg)]

    def partial(values):
        given = dict(zip(positions, values, strict=True))
        return function(*(given[k] if k in given else fresh(arg) for k, arg in enumerate(args)))

    return partial, [args[k] for k in positions]


def gradient(function, args):
    partial, values = with_some_traced(function, args, is_float_array)

    def total(values):
        leaves = [leaf for leaf in jax.tree.leaves(partial(values)) if is_float_array(leaf)]
        # Unequal weights, so that a gradient in the wrong place shows.
        return sum((jnp.sum(leaf * jnp.cos(jnp.arange(leaf.size)).reshape(leaf.shape)) for leaf in leaves), 0.0)

    return jax.grad(total)(values)


def jitted(function, args):
    partial, values = with_some_traced(function, args, lambda arg: isinstance(arg, jax.Array))
    return jax.jit(partial)(values)


def fresh(args):
    return copy.deepcopy(args)


def assert_same_behaviour(old, new, args, *, gradients=True, jit=True):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        old_args, new_args = fresh(args), fresh(args)
        with jax.disable_jit():
            want = old(*old_args)
        assert_same((want, old_args), (new(*new_args), new_args))
        if jit:
            assert_same(want, jitted(new, args))
        if gradients and any(map(is_float_array, args)):
            try:
                with jax.disable_jit():
                    slope = gradient(old, args)
            except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError):
                return
            if all(np.isfinite(leaf).all() for leaf in slope):
                assert_same(slope, gradient(new, args), 2e-3)
