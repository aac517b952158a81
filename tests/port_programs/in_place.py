"""Views, aliases and updates within one function."""

import numpy as np

from port_programs import REPEATS, WIDE, M, N, V, W


def overlapping():
    whole = np.arange(8.0)
    return whole[1:], whole[:-1]


IN_PLACE = {
    "a row is a view": (
        """
        def f(a):
            for i in range(a.shape[0]):
                row = a[i]
                row -= row.mean()
                row[0] = 7
        """,
        (WIDE,),
    ),
    "what is assigned into is a view, of any rank": (
        """
        def f(a):
            out = np.empty_like(a)
            for k in range(len(a)):
                plane = out[k]
                plane[:] = a[k] - k
            return out
        """,
        (np.arange(24.0).reshape(2, 3, 4),),
    ),
    "views that are named in one statement": (
        """
        def f(start, pairs):
            table = np.array(start)
            for i, j in pairs:
                u, v = table[i], table[j]
                u += np.dot(u, v) * v
                v -= u
            return table
        """,
        (WIDE, np.array([[0, 1], [1, 1]])),
    ),
    "rows that a loop walks are views": (
        """
        def f(a, scale):
            a = a.copy()
            for row, factor in zip(a, scale):
                row *= factor
            return a
        """,
        (WIDE, V),
    ),
    "a loop sees writes to what it walks": (
        """
        def f(a):
            a = np.array(a)
            for i, x in enumerate(a[:-1]):
                a[i + 1] += x
            return a
        """,
        (V,),
    ),
    "a view sees a later write": (
        """
        def f(a):
            b = a * 2
            tail = b[1:]
            b[2] = 100.0
            return tail.sum(), b
        """,
        (V,),
    ),
    "an element does not": (
        """
        def f(a):
            first = a[0]
            a[0] = a[1]
            a[1] = first
        """,
        (V,),
    ),
    "swapping rows through views loses one": (
        """
        def f(a):
            a[0], a[1] = a[1], a[0]
            return a[0, 0]
        """,
        (M,),
    ),
    "a view keeps the index that it was made with": (
        """
        def f(a, order):
            k = 0
            row = a[k, :]
            k += 1
            row += a[k]
            column = a[:, order[0]]
            order[0] = 4
            column *= 2
        """,
        (M, REPEATS),
    ),
    "a view of a view": (
        """
        def f(a):
            inner = a[1:-1, 1:-1]
            edge = inner[:, 0]
            edge[1:] = 0
            inner[inner > 0.5] = 0.5
            flipped = a.T
            flipped[0] += 1
        """,
        (M,),
    ),
    "a second name": (
        """
        def f(a):
            b = a
            b[0] = 1
            return a[0] + a[1]
        """,
        (V,),
    ),
    "a flat view of a new array": (
        """
        def f(x):
            grid = np.zeros((2, 3))
            flat = grid.ravel()
            for k in range(len(x)):
                flat[k] = x[k]
            return grid
        """,
        (V,),
    ),
    "indexing with an array copies": (
        """
        def f(a):
            picked = a[[0, 2]]
            picked += 1
            return picked
        """,
        (V,),
    ),
    "buffers swap": (
        """
        def f(start, steps):
            old, new = start.copy(), np.zeros_like(start)
            for _ in range(steps):
                new[1:-1] = 0.5 * (old[2:] + old[:-2])
                old, new = new, old
            return old
        """,
        (V, 11),
    ),
    "buffers swap through a temporary": (
        """
        def f(start, steps):
            old = start.copy()
            new = start.copy()
            for _ in range(steps):
                new[1:-1] = 0.5 * (old[2:] + old[:-2])
                spare = old
                old = new
                new = spare
            return old
        """,
        (V, 11),
    ),
    "the caller's buffer takes part in a rotation": (
        """
        def f(u, steps):
            before, after = u.copy(), np.zeros_like(u)
            for _ in range(steps):
                after[1:-1] = u[2:] + u[:-2] - before[1:-1]
                before, u, after = u, after, before
            return u.sum()
        """,
        (V, 10),
    ),
    "a read overlaps the write": (
        """
        def f(a):
            a[1:] += a[:-1]
            a[::-1] = a
            return a
        """,
        (V,),
    ),
    "arguments overlap": (
        """
        def f(dst, src):
            for t in range(len(src)):
                dst[t] = 2 * src[t] + 1
        """,
        overlapping,
    ),
    "repeated indices count once": (
        """
        def f(index, x):
            once, each, top = np.zeros(4), np.zeros(4), np.zeros(4)
            once[index] += x
            np.add.at(each, index, x)
            np.maximum.at(top, index, x)
            return once, each, top
        """,
        (REPEATS, V),
    ),
    "a histogram": (
        """
        def f(x, low, width):
            counts = np.zeros(8, dtype=np.int32)
            for value in x:
                k = int((value - low) / width)
                if 0 <= k < 8:
                    counts[k] += 1
            return counts
        """,
        (np.array([49.0, 98.0, 147.0, -3.0, -60.0, 500.0]), 0.0, 49.0),
    ),
    "whole multiples stay whole": (
        """
        def f(x):
            return np.floor(x / 49.0).astype(int)
        """,
        (np.array([49.0, 98.0, 147.0, 3.0]),),
    ),
    "integers truncate": (
        """
        def f(x):
            out = np.zeros(len(x), dtype=int)
            for i in range(len(x)):
                out[i] = 10 * x[i]
                out[i] += 0.7
                out[i] //= -2
            return out, out % 3, out / 2
        """,
        (V,),
    ),
    "the left side keeps its dtype": (
        """
        def f(x):
            total = np.ones(len(x), dtype=np.float32)
            total += x
            total /= x
            total[0] = x[1]
            return total
        """,
        (V,),
    ),
    "an argument keeps its dtype": (
        """
        def f(total, x):
            total += x
            np.multiply(total, x, out=total)
        """,
        (V.astype("float32"), W),
    ),
    "means of narrow types are wide": (
        """
        def f(x):
            marks = np.arange(len(x), dtype=np.int32)
            return np.mean(x > 0), (x > 0).mean(), marks / marks.max(), np.cumsum(marks), np.sqrt(marks)
        """,
        (V,),
    ),
    "a filled array is not weakly typed": (
        """
        def f(x):
            return np.full(len(x), 0.1) * x
        """,
        (V.astype("float32"),),
    ),
    "bytes wrap": (
        """
        def f(x):
            out = np.zeros(len(x), dtype=np.uint8)
            for i in range(len(x)):
                out[i] -= x[i]
            return out
        """,
        (REPEATS.astype("uint8"),),
    ),
    "out and its kin": (
        """
        def f(a, b):
            c = np.empty_like(a)
            np.add(a, b, c)
            d = np.divide(a, b, out=np.zeros_like(a), where=b > 0)
            np.copyto(c[0], d[1])
            np.fill_diagonal(c, 3)
            d[2].fill(1)
            d.sort(axis=1)
            return c, d
        """,
        (M, N),
    ),
    "masks": (
        """
        def f(a, b):
            with np.errstate(invalid="ignore"):
                a[b > 0] = np.sqrt(b[b > 0])
            a[a < 0] *= -1
            a[b[:, 0] < 0, 1] = np.inf
        """,
        (M, N),
    ),
    "named slices": (
        """
        def f(u):
            inner = slice(1, -1)
            corner = np.s_[:2, :2]
            u[inner, inner] *= 2
            u[corner] = 0
        """,
        (M,),
    ),
    "a grid of indices": (
        """
        def f(a):
            out = np.empty(a.shape)
            for i, j in np.ndindex(a.shape):
                out[i][j] = a[i][j] * i
            for (i, j), value in np.ndenumerate(a):
                out[i, j] += value * j
            return out
        """,
        (WIDE,),
    ),
    "sizes stay on the host": (
        """
        def f(x, rate, span):
            count = int(np.ceil(span / rate))
            out = np.zeros((count, np.prod(x.shape)))
            for k in np.arange(count):
                out[k] = np.exp(-rate * k) * x.ravel()
            return out
        """,
        (M, 0.3, 3.0),
    ),
    "lists as arguments of functions": (
        """
        def f(x):
            return np.max([x[0], x[1], 0.0]), np.dot(x[:2], [1.0, 2.0]), np.clip(x, a_min=0, a_max=None)
        """,
        (V,),
    ),
}
