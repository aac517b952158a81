"""Round differently on purpose, to learn how far a result may move under reassociation.

The nudge depends on the value alone, so ties stay ties. Round numbers are left alone: they are exact in any
order, and so `floor(41 / 41)` gets no excuse.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_LOW_BITS = 0x3FF


class Rounding(NamedTuple):
    salt: int
    epsilon: float = 0
    """The least size of a nudge, for results that are to be computed in fewer bits."""
    kept: tuple[float, ...] = ()
    """Inputs that lie exactly on what they are compared with. Nudging them would excuse `<=` for `<`."""


EXACT = Rounding(0)


def is_round(values: Any) -> Any:
    """Which of them need few bits of a float32's mantissa."""
    return np.asarray(values, "float32").view("uint32") & _LOW_BITS == 0


def _nudge(xp: Any, values: Any, salt: Any) -> Any:
    """A number in [-2, 2] for each value."""
    bits = values.astype("float32").view("uint32")
    mixed = ((bits & 0x7FFFFFFF) ^ (salt * xp.uint32(0x9E3779B1))) * xp.uint32(0x85EBCA6B)
    mixed = (mixed ^ (mixed >> 15)) * xp.uint32(0xC2B2AE35)
    return xp.where(bits & _LOW_BITS == 0, 0, (mixed >> 16).astype("int32") % 5 - 2)


@jax.jit
def _jax_factor(values: jax.Array, salt: jax.Array, epsilon: float) -> jax.Array:
    factor: jax.Array = 1 + (_nudge(jnp, jax.lax.stop_gradient(values), salt) * epsilon).astype(values.dtype)
    return factor


def jitter(value: Any, rounding: Rounding) -> Any:
    """An array of floats moved by up to two units in the last place, or two of `epsilon` if that is more."""
    if not isinstance(value, jax.Array | np.ndarray | np.generic) or not jnp.issubdtype(value.dtype, jnp.floating):
        return value
    salt, epsilon = rounding.salt, max(rounding.epsilon, float(jnp.finfo(value.dtype).eps))
    if isinstance(value, jax.Array):
        if getattr(value, "weak_type", False):
            return value
        with jax.disable_jit(False):
            return value * _jax_factor(value, np.uint32(salt), epsilon)
    with np.errstate(all="ignore"):
        nudge = _nudge(np, np.atleast_1d(value), np.uint32(salt)).reshape(np.shape(value))
        return (value * (1 + nudge * epsilon)).astype(value.dtype)
