"""Classic kernels in in-place NumPy style. benchmarks/port.py ports them and times the result."""

import numpy as np


def cholesky(a):
    n = a.shape[0]
    for j in range(n):
        a[j, j] = np.sqrt(a[j, j] - np.dot(a[j, :j], a[j, :j]))
        for i in range(j + 1, n):
            a[i, j] = (a[i, j] - np.dot(a[i, :j], a[j, :j])) / a[j, j]


def lu_with_pivoting(a):
    n = len(a)
    order = np.arange(n)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        a[[k, p]] = a[[p, k]]
        order[k], order[p] = order[p], order[k]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return order


def gram_schmidt(a):
    q = np.zeros_like(a)
    r = np.zeros((a.shape[1], a.shape[1]))
    for k in range(a.shape[1]):
        r[k, k] = np.linalg.norm(a[:, k])
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = q[:, k] @ a[:, j]
            a[:, j] -= r[k, j] * q[:, k]
    return q, r


def back_substitution(upper, b):
    x = np.empty_like(b)
    for i in range(len(b) - 1, -1, -1):
        x[i] = (b[i] - upper[i, i + 1 :] @ x[i + 1 :]) / upper[i, i]
    return x


def tridiagonal_solve(lower, diagonal, upper, rhs):
    n = len(rhs)
    for i in range(1, n):
        w = lower[i] / diagonal[i - 1]
        diagonal[i] -= w * upper[i - 1]
        rhs[i] -= w * rhs[i - 1]
    x = np.empty(n)
    x[-1] = rhs[-1] / diagonal[-1]
    for i in reversed(range(n - 1)):
        x[i] = (rhs[i] - upper[i] * x[i + 1]) / diagonal[i]
    return x


def rank_k_update(alpha, beta, c, a):
    for i in range(a.shape[0]):
        c[i, : i + 1] *= beta
        for k in range(a.shape[1]):
            c[i, : i + 1] += alpha * a[i, k] * a[: i + 1, k]


def covariance(data):
    samples, features = data.shape
    data -= data.mean(axis=0)
    cov = np.zeros((features, features))
    for i in range(features):
        cov[i, i:] = data[:, i] @ data[:, i:] / (samples - 1)
        cov[i:, i] = cov[i, i:]
    return cov


def jacobi_2d(u, scratch, steps):
    for _ in range(steps):
        scratch[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u, scratch = scratch, u
    return u


def heat_3d(temperature, rate, steps):
    inner = temperature[1:-1, 1:-1, 1:-1]
    for _ in range(steps):
        flow = temperature[2:, 1:-1, 1:-1] + temperature[:-2, 1:-1, 1:-1]
        flow += temperature[1:-1, 2:, 1:-1] + temperature[1:-1, :-2, 1:-1]
        flow += temperature[1:-1, 1:-1, 2:] + temperature[1:-1, 1:-1, :-2]
        inner += rate * (flow - 6 * inner)


def update_magnetic(ex, ey, hz):
    hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


def update_electric(ex, ey, hz):
    ey[1:] -= 0.5 * (hz[1:] - hz[:-1])
    ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])


def maxwell_2d(ex, ey, hz, source):
    for strength in source:
        ey[0] = strength
        update_electric(ex, ey, hz)
        update_magnetic(ex, ey, hz)


def alternating_sweeps(u, r, steps):
    n = u.shape[0]
    p, q = np.zeros_like(u), np.zeros_like(u)
    for _ in range(steps):
        for j in range(1, n - 1):
            pivot = 1 + 2 * r - r * p[:, j - 1]
            p[:, j] = r / pivot
            q[:, j] = (u[:, j] + r * q[:, j - 1]) / pivot
        for j in range(n - 2, 0, -1):
            u[:, j] = p[:, j] * u[:, j + 1] + q[:, j]
        for i in range(1, n - 1):
            pivot = 1 + 2 * r - r * p[i - 1]
            p[i] = r / pivot
            q[i] = (u[i] + r * q[i - 1]) / pivot
        for i in range(n - 2, 0, -1):
            u[i] = p[i] * u[i + 1] + q[i]
    return u


def gauss_seidel(a, b, x, sweeps):
    for _ in range(sweeps):
        for i, row in enumerate(a):
            total = b[i]
            total -= row[:i] @ x[:i]
            total -= row[i + 1 :] @ x[i + 1 :]
            x[i] = total / row[i]


def floyd_warshall(distance):
    for k in range(distance.shape[0]):
        np.minimum(distance, distance[:, k, None] + distance[None, k, :], out=distance)


def bellman_ford(tails, heads, lengths, nodes):
    distance = np.full(nodes, np.inf)
    distance[0] = 0.0
    for _ in range(nodes - 1):
        changed = False
        for tail, head, length in zip(tails, heads, lengths, strict=True):
            if distance[tail] + length < distance[head]:
                distance[head] = distance[tail] + length
                changed = True
        if not changed:
            break
    return distance


def csr_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for i in range(len(y)):
        row = slice(starts[i], starts[i + 1])
        y[i] = values[row] @ x[columns[row]]
    return y


def conjugate_gradient(rows, columns, values, b, iterations):
    x, residual = np.zeros_like(b), b.copy()
    direction, product = residual.copy(), np.empty_like(b)
    size = residual @ residual
    for _ in range(iterations):
        product.fill(0.0)
        np.add.at(product, rows, values * direction[columns])
        step = size / (direction @ product)
        x += step * direction
        residual -= step * product
        previous, size = size, residual @ residual
        direction *= size / previous
        direction += residual
    return x


def escape_time(xs, ys, limit):
    counts = np.zeros((len(ys), len(xs)), dtype=np.int32)
    for i, y in enumerate(ys):
        for j, x in enumerate(xs):
            c, z, n = complex(x, y), 0j, 0
            while abs(z) <= 2 and n < limit:
                z = z * z + c
                n += 1
            counts[i, j] = n
    return counts


def escape_time_masked(c, limit):
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=np.int64)
    for n in range(limit):
        inside = np.abs(z) < 2
        counts[inside] = n
        z[inside] = z[inside] ** 2 + c[inside]
    return counts


def convolution_layer(images, weights, bias):
    batch, height, width, _ = images.shape
    k = weights.shape[0]
    out = np.empty((batch, height - k + 1, width - k + 1, weights.shape[3]))
    for i in range(height - k + 1):
        for j in range(width - k + 1):
            patch = images[:, i : i + k, j : j + k, :, np.newaxis]
            out[:, i, j, :] = np.sum(patch * weights[np.newaxis], axis=(1, 2, 3))
    out += bias
    np.maximum(out, 0, out=out)
    return out


def max_pooling(images, size):
    batch, height, width, channels = images.shape
    out = np.empty((batch, height // size, width // size, channels), dtype=images.dtype)
    for i in range(height // size):
        for j in range(width // size):
            out[:, i, j] = images[:, i * size : (i + 1) * size, j * size : (j + 1) * size].max(axis=(1, 2))
    return out


def triangle_of_dots(rows):
    n = rows.shape[0]
    gram = np.zeros((n, n))
    for i in range(n):
        for j in range(i + 1):
            gram[i, j] = rows[i] @ rows[j]
    return gram


def radial_profile(values, radius, bins):
    top = radius.max()
    profile = np.ndarray((bins,), dtype=np.float64)
    for b in range(bins):
        ring = (top * b / bins <= radius) & (radius < top * (b + 1) / bins)
        profile[b] = values[ring].mean()
    return profile


def group_means(values, group, groups):
    means = np.zeros(groups)
    for g in range(groups):
        means[g] = values[group == g].mean()
    return means


def levinson(r):
    y = np.empty_like(r)
    alpha, beta = -r[0], 1.0
    y[0] = -r[0]
    for k in range(1, len(r)):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y


def pair_score(a, b):
    if a + b == 3:
        return 1
    return 0


def folding_table(bases):
    n = len(bases)
    table = np.zeros((n, n), dtype=np.int64)
    for i in range(n - 2, -1, -1):
        for j in range(i + 1, n):
            best = max(table[i, j - 1], table[i + 1, j], table[i + 1, j - 1] + pair_score(bases[i], bases[j]))
            for k in range(i + 1, j):
                best = max(best, table[i, k] + table[k + 1, j])
            table[i, j] = best
    return table


def relax(pressure, source):
    pressure[1:-1] = 0.5 * (pressure[2:] + pressure[:-2]) - source[1:-1]
    pressure[0] = pressure[1]


def settle(pressure, source, tolerance):
    change, steps = 1.0, 0
    while change > tolerance:
        before = pressure.copy()
        relax(pressure, source)
        change = np.abs(pressure - before).max()
        steps += 1
    return steps
