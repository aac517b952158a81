"""Fit a small network to a sine wave, one sample at a time."""

import jax
import jax.numpy as jnp


def predict(params, x):
    hidden = jnp.tanh(params["w1"] * x + params["b1"])
    return jnp.dot(params["w2"], hidden)


def loss(params, xs, ys):
    total = 0.0
    for x, y in zip(xs, ys, strict=True):
        total += (predict(params, x) - y) ** 2
    return total / len(xs)


def train(xs, ys, steps):
    keys = jax.random.split(jax.random.key(0), 3)
    params = {name: jax.random.normal(key, (16,)) / 2 for name, key in zip(("w1", "b1", "w2"), keys, strict=True)}
    for step in range(steps):
        value, grads = jax.value_and_grad(loss)(params, xs, ys)
        params = jax.tree.map(lambda p, g: p - 0.05 * g, params, grads)
        if step % 20 == 0:
            print(f"step {step}: loss {value:.3f}")
    return params


if __name__ == "__main__":
    inputs = jnp.linspace(-2, 2, 32)
    train(inputs, jnp.sin(inputs), steps=80)
