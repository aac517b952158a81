"""A program that fails under jit, in another file. `make demo` mends a copy of it."""

import jax
import jax.numpy as jnp
from rates import charge


@jax.jit
def bill(usage, bands):
    charges = jax.vmap(charge)(usage, bands)
    return charges[charges > 1].sum()


if __name__ == "__main__":
    print(bill(jnp.array([4.0, 14.0, 26.0, 2.0]), jnp.array([0, 1, 2, 2])))
