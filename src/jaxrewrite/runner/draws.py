"""Holds every random draw at one value, so that code which only splits its keys in another way gives equal results."""

from __future__ import annotations

import functools
import importlib
import inspect
import zlib
from collections.abc import Callable
from typing import Any

from .capture import is_tracer

VARIABLE = "JAXREWRITE_HOLD_DRAWS"
"""Also the name under which a recording lists this among its settings."""
Draw = tuple[str, int, tuple[int, ...]]
"""The sampler, a digest of the key that it was given, and the shape of its result."""
_WORD = 0x9E3779B9
"""As a uniform draw it is 0.618, on which no sampler keeps rejecting."""
_MOST_DRAWS = 500_000


class Draws:
    """It has to be made before the program takes names from `jax.random`."""

    def __init__(self, jax: Any, *, is_of_a_check: bool) -> None:
        """A check also holds the keys, since a function may return one. A whole run notes them in `seen` instead."""
        self.is_held = not is_of_a_check
        self.seen: list[Draw] = []
        self._jax, self._notes_keys = jax, not is_of_a_check
        for name, function in list(vars(jax.random).items()):
            if not (inspect.isfunction(function) and next(iter(inspect.signature(function).parameters), "") == "key"):
                continue
            if name not in ("split", "fold_in", "clone"):
                setattr(jax.random, name, self._switched(function, self._draw))
            elif is_of_a_check:
                setattr(jax.random, name, self._switched(function, self._same_key))

    def _switched(self, function: Callable[..., Any], held: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def switched(key: Any, *args: Any, **kwargs: Any) -> Any:
            if not self.is_held:
                return function(key, *args, **kwargs)
            return held(function.__name__, lambda key: function(key, *args, **kwargs), key)

        return switched

    def _same_key(self, _: str, derive: Callable[[Any], Any], key: Any) -> Any:
        return self._jax.numpy.broadcast_to(key, derive(key).shape)

    def _draw(self, name: str, sample: Callable[[Any], Any], key: Any) -> Any:
        import numpy as np

        jax, shape = self._jax, list[int]()

        def note(data: Any) -> Any:
            rows = np.asarray(data).reshape(-1, data.shape[-1])[: _MOST_DRAWS - len(self.seen)]
            self.seen += [(name, zlib.crc32(row.tobytes()), tuple(shape)) for row in rows]
            return np.full((*data.shape[:-1], 1), _WORD, "uint32")

        def drawn(words: Any) -> Any:
            return sample(jax.random.wrap_key_data(words, impl=_constant_generator()))

        result = drawn(words := np.full(1, _WORD, "uint32"))
        if not self._notes_keys:
            return result
        shape += np.shape(result)
        if is_tracer(data := jax.random.key_data(key)):
            # The draw is made to depend on the callback, which would otherwise be dropped.
            return drawn(jax.pure_callback(note, words, data, vmap_method="expand_dims"))
        note(data)
        return result


@functools.cache
def _constant_generator() -> Any:
    jnp = importlib.import_module("jax.numpy")

    def random_bits(key: Any, width: int, shape: tuple[int, ...]) -> Any:
        dtype = f"uint{width}"
        return jnp.broadcast_to(
            key[0].astype(dtype) << 32 if width > 32 else (key[0] >> 32 - width).astype(dtype), shape
        )

    return importlib.import_module("jax.extend.random").define_prng_impl(
        key_shape=(1,),
        seed=lambda _: jnp.full(1, _WORD, "uint32"),
        split=lambda key, shape: jnp.broadcast_to(key, (*shape, 1)),
        random_bits=random_bits,
        fold_in=lambda key, _: key,
    )
