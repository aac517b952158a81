"""Nested loops of `.at[].set` under jit, which take long to compile."""

import jax
import jax.numpy as jnp


@jax.jit
def edges(image):
    height, width = image.shape
    out = jnp.zeros_like(image)
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            across = image[y, x + 1] - image[y, x - 1]
            down = image[y + 1, x] - image[y - 1, x]
            out = out.at[y, x].set(jnp.sqrt(across**2 + down**2))
    return out


print(f"{edges(jax.random.uniform(jax.random.key(0), (22, 22))).sum():.2f}")
