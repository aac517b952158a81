"""Kernels as a newcomer writes them. Each has the best hand-written JAX that we know, and a twin for Numba."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def blur(image, taps):
    rows, cols = image.shape
    out = jnp.zeros((rows - 4, cols - 4))
    for y in range(rows - 4):
        for x in range(cols - 4):
            total = 0.0
            for a in range(5):
                for b in range(5):
                    total += taps[a, b] * image[y + a, x + b]
            out = out.at[y, x].set(total)
    return out


def blur_by_hand(image, taps):
    shape = image.shape[0] - 4, image.shape[1] - 4

    def add_tap(k, total):
        return total + taps[k // 5, k % 5] * lax.dynamic_slice(image, (k // 5, k % 5), shape)

    return lax.fori_loop(0, 25, add_tap, jnp.zeros(shape))


def blur_for_numba(image, taps):
    out = np.zeros((image.shape[0] - 4, image.shape[1] - 4), np.float32)
    for y, x in np.ndindex(out.shape):
        for a in range(5):
            for b in range(5):
                out[y, x] += taps[a, b] * image[y + a, x + b]
    return out


def diffuse(field, steps):
    rows, cols = field.shape
    for _ in range(steps):
        new = field
        for i in range(1, rows - 1):
            for j in range(1, cols - 1):
                pull = field[i - 1, j] + field[i + 1, j] + field[i, j - 1] + field[i, j + 1] - 4 * field[i, j]
                new = new.at[i, j].add(0.1 * pull)
        field = new
    return field


def diffuse_by_hand(field, steps):
    def sweep(u, spare):
        pull = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        return spare.at[1:-1, 1:-1].set(u[1:-1, 1:-1] + 0.1 * pull)

    def two_steps(_, buffers):
        spare = sweep(*buffers)
        return sweep(spare, buffers[0]), spare

    buffers = lax.fori_loop(0, steps // 2, two_steps, (field, field))
    return sweep(*buffers) if steps % 2 else buffers[0]


def diffuse_for_numba(field, steps):
    for _ in range(steps):
        new = field.copy()
        for i in range(1, field.shape[0] - 1):
            for j in range(1, field.shape[1] - 1):
                pull = field[i - 1, j] + field[i + 1, j] + field[i, j - 1] + field[i, j + 1] - 4 * field[i, j]
                new[i, j] += 0.1 * pull
        field = new
    return field


def follow(targets, gain):
    state = jnp.zeros(targets.shape[1])
    path = []
    for target in targets:
        state = state + gain * jnp.tanh(target - state)
        path.append(state)
    return jnp.stack(path)


def follow_by_hand(targets, gain):
    def step(state, target):
        state = state + gain * jnp.tanh(target - state)
        return state, state

    return lax.scan(step, jnp.zeros(targets.shape[1]), targets)[1]


def follow_for_numba(targets, gain):
    path = np.zeros((len(targets) + 1, targets.shape[1]), np.float32)
    for t, k in np.ndindex(targets.shape):
        path[t + 1, k] = path[t, k] + gain * np.tanh(targets[t, k] - path[t, k])
    return path[1:]


def histogram(bins, weights):
    counts = jnp.zeros(512)
    for i in range(len(bins)):
        counts = counts.at[bins[i]].add(weights[i])
    return counts


def histogram_by_hand(bins, weights):
    return jnp.zeros(512).at[bins].add(weights)


def histogram_for_numba(bins, weights):
    counts = np.zeros(512, np.float32)
    for i in range(len(bins)):
        counts[bins[i]] += weights[i]
    return counts


def potential(points):
    energy = jnp.zeros(len(points))
    for i in range(len(points)):
        for j in range(i):
            term = 1 / jnp.sqrt(jnp.sum((points[i] - points[j]) ** 2) + 0.01)
            energy = energy.at[i].add(term)
            energy = energy.at[j].add(term)
    return energy


def potential_by_hand(points):
    def row(point):
        squared = sum((along - at) ** 2 for along, at in zip(points.T, point, strict=True))
        return jnp.sum(lax.rsqrt(squared + 0.01)) - 10

    return lax.map(row, points, batch_size=64)


def potential_for_numba(points):
    energy = np.zeros(len(points), np.float32)
    for i in range(len(points)):
        for j in range(i):
            squared = 0.01
            for k in range(3):
                squared += (points[i, k] - points[j, k]) ** 2
            energy[i] += 1 / np.sqrt(squared)
            energy[j] += 1 / np.sqrt(squared)
    return energy


def log_gain(values):
    return jnp.mean(jnp.log(values[values > 0.5]))


def log_gain_by_hand(values):
    return jnp.sum(jnp.log(jnp.where(values > 0.5, values, 1))) / jnp.sum(values > 0.5)


def log_gain_for_numba(values):
    return np.log(values[values > 0.5]).astype(np.float64).mean()


def first_spike(values, limit):
    for i in range(len(values)):
        if jnp.abs(values[i]) > limit:
            return i
    return -1


def first_spike_by_hand(values, limit):
    hits = jnp.abs(values) > limit
    return jnp.where(hits.any(), jnp.argmax(hits), -1)


def first_spike_for_numba(values, limit):
    for i in range(len(values)):
        if abs(values[i]) > limit:
            return i
    return -1


def mileage(speeds):
    distance = 0.0
    marks = []
    for speed in speeds:
        distance += jnp.exp(-speed) * speed
        marks.append(distance)
    return jnp.stack(marks)


def mileage_by_hand(speeds):
    return jnp.cumsum(jnp.exp(-speeds) * speeds)


def mileage_for_numba(speeds):
    return np.cumsum((np.exp(-speeds) * speeds).astype(np.float64))


def affinities(points):
    n = len(points)
    table = jnp.zeros((n, n))
    for i in range(n):
        for j in range(i + 1, n):
            value = jnp.exp(-jnp.sum((points[i] - points[j]) ** 2))
            table = table.at[i, j].set(value)
            table = table.at[j, i].set(value)
    return table


def affinities_by_hand(points):
    squared = sum((along[:, None] - along) ** 2 for along in points.T)
    return jnp.where(jnp.eye(len(points), dtype=bool), 0, jnp.exp(-squared))


def affinities_for_numba(points):
    table = np.zeros((len(points), len(points)), np.float32)
    for i in range(len(points)):
        for j in range(i + 1, len(points)):
            squared = 0.0
            for k in range(3):
                squared += (points[i, k] - points[j, k]) ** 2
            table[i, j] = table[j, i] = np.exp(-squared)
    return table


def uniform(*shape):
    return jax.random.uniform(jax.random.key(len(shape)), shape)


# Each kernel's size for timing, and its arguments at a size.
INPUTS = {
    "blur": (1024, lambda n: (uniform(n, n), uniform(5, 5))),
    "diffuse": (512, lambda n: (uniform(n, n), max(2, n // 4))),
    "follow": (50_000, lambda n: (uniform(n, 16), 0.3)),
    "histogram": (2_000_000, lambda n: ((uniform(n) * 512).astype(int), uniform(n))),
    "potential": (2048, lambda n: (uniform(n, 3),)),
    "log_gain": (4_000_000, lambda n: (uniform(n),)),
    "first_spike": (4_000_000, lambda n: (uniform(n), 2.0)),
    "mileage": (200_000, lambda n: (uniform(n),)),
    "affinities": (1024, lambda n: (uniform(n, 3),)),
}
