"""The best ports by hand that we know of some kernels of port_kernels.py. Each returns what the kernel computes."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax


@jax.jit
def cholesky(a):
    return jnp.linalg.cholesky(a) + jnp.triu(a, 1)


@jax.jit
def back_substitution(upper, b):
    return jax.scipy.linalg.solve_triangular(upper, b)


@jax.jit
def tridiagonal_solve(lower, diagonal, upper, rhs):
    return lax.linalg.tridiagonal_solve(lower.at[0].set(0), diagonal, upper.at[-1].set(0), rhs[:, None])[:, 0]


@jax.jit
def rank_k_update(alpha, beta, c, a):
    return jnp.where(jnp.tri(len(c), dtype=bool), beta * c + alpha * a @ a.T, c)


@jax.jit
def covariance(data):
    data = data - data.mean(axis=0)
    return data.T @ data / (len(data) - 1)


@jax.jit
def floyd_warshall(distance):
    return lax.fori_loop(0, len(distance), lambda k, d: jnp.minimum(d, d[:, k, None] + d[k]), distance)


@jax.jit
def csr_product(starts, columns, values, x):
    rows = jnp.repeat(jnp.arange(len(starts) - 1), jnp.diff(starts), total_repeat_length=len(values))
    return jax.ops.segment_sum(values * x[columns], rows, len(starts) - 1, indices_are_sorted=True)


@jax.jit
def triangle_of_dots(rows):
    return jnp.tril(rows @ rows.T)


@partial(jax.jit, static_argnames="groups")
def group_means(values, group, groups):
    return jax.ops.segment_sum(values, group, groups) / jnp.bincount(group, length=groups)


@partial(jax.jit, static_argnames="bins")
def radial_profile(values, radius, bins):
    edges = radius.max() * jnp.arange(bins + 1) / bins
    return group_means(values, jnp.searchsorted(edges, radius, side="right") - 1, bins + 1)[:bins]


@jax.jit
def settle(pressure, source, tolerance):
    def step(state):
        before, _, steps = state
        after = before.at[1:-1].set(0.5 * (before[2:] + before[:-2]) - source[1:-1])
        after = after.at[0].set(after[1])
        return after, jnp.abs(after - before).max(), steps + 1

    return lax.while_loop(lambda state: state[1] > tolerance, step, (pressure, 1.0, 0))[2]
