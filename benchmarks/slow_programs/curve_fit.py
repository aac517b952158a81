"""Gradient descent outside jit, with a log now and then."""

import jax
import jax.numpy as jnp


def misfit(params, xs, ys):
    hidden = jnp.tanh(xs[:, None] * params["in"] + params["bias"])
    return jnp.mean((hidden @ params["out"] - ys) ** 2)


def fit(params, xs, ys, steps):
    for step in range(steps):
        loss, slope = jax.value_and_grad(misfit)(params, xs, ys)
        params = jax.tree.map(lambda p, g: p - 0.02 * g, params, slope)
        if step % 400 == 0:
            print(step, f"{loss:.4f}")
    return params


xs = jnp.linspace(-2, 2, 64)
start = {"in": jnp.linspace(-1, 1, 16), "bias": jnp.zeros(16), "out": jnp.full(16, 0.1)}
fit(start, xs, jnp.sin(2 * xs), 2000)
