"""A small step, called eagerly from a loop that prints."""

import jax.numpy as jnp

coupling, dt = 0.4, 0.002


def advance(angles, speeds):
    pull = jnp.roll(angles, 1) + jnp.roll(angles, -1) - 2 * angles
    speeds = speeds + dt * (coupling * pull - jnp.sin(angles) - 0.1 * speeds)
    return angles + dt * speeds, speeds


angles, speeds = jnp.linspace(0.0, 1.0, 50), jnp.zeros(50)
for step in range(30_000):
    angles, speeds = advance(angles, speeds)
    if step % 6000 == 0:
        print(step, f"{jnp.sum(speeds**2):.3f}")
