"""Callees, decorators, methods and loops of varying length."""

import numpy as np

from port_programs import REPEATS, WIDE, M, V, W

STRUCTURED = {
    "a callee writes": (
        """
        def normalise(row, floor):
            size = np.linalg.norm(row)
            row /= max(size, floor)
            return size


        def f(a):
            total = 0.0
            for i in range(len(a)):
                total += normalise(a[i], 1.5)
            return total
        """,
        (WIDE,),
    ),
    "a callee gets the loop index": (
        """
        def eliminate(a, k):
            for i in range(k + 1, len(a)):
                a[i] -= a[i, k] / a[k, k] * a[k]
            return a


        def f(matrix):
            a = matrix + 9 * np.eye(len(matrix))
            for k in range(len(a)):
                a = eliminate(a, k)
            return np.triu(a)
        """,
        (M,),
    ),
    "a caller writes to the result, and is ported too": (
        """
        def doubled(x):
            return 2 * np.abs(x)


        def f(x):
            y = doubled(x)
            y[0] = 0
            return y
        """,
        (V,),
    ),
    "a plain helper branches": (
        """
        import math


        def soft(x):
            if x > 0:
                return math.sqrt(x)
            return 0.0


        def f(x):
            out = np.empty(len(x))
            for i in range(len(x)):
                out[i] = soft(x[i])
            return out
        """,
        (V,),
    ),
    "a caller overwrites what it has passed": (
        """
        def spin(x):
            for _ in range(30):
                x = np.sin(x) + x[0]
            return x


        def f(x):  # jaxrewrite: ignore
            y = spin(x)
            x[:] = 5
            return y
        """,
        (np.ones(200_000),),
    ),
    "numba and scipy": (
        """
        import numba
        from scipy.linalg import solve_triangular
        from scipy.special import erf


        @numba.njit(parallel=False)
        def squares(x):
            out = np.zeros_like(x)
            for i in numba.prange(x.size):
                out[i] = x[i] ** 2
            return out


        def f(a, x):
            return erf(solve_triangular(a, squares(x), lower=True))
        """,
        (M, V[:5]),
    ),
    "a tolerance ends the loop": (
        """
        def f(x, tol=1e-9):
            root = np.ones_like(x)
            steps = 0
            while np.abs(root**2 - x).max() > tol:
                root += x / root
                root /= 2
                steps += 1
            return root, steps
        """,
        (np.abs(V),),
    ),
    "a history of copies": (
        """
        def f(start, steps):
            state = start.copy()
            history = []
            for _ in range(steps):
                state[1:] = state[:-1] * 0.9
                history.append(state.copy())
            return np.array(history)
        """,
        (V, 10),
    ),
    "sparse rows": (
        """
        def f(starts, columns, values, x):
            y = np.zeros((len(starts) - 1, x.shape[1]))
            for i in range(len(starts) - 1):
                places = columns[starts[i] : starts[i + 1]]
                entries = values[starts[i] : starts[i + 1]]
                y[i] = entries @ x[places]
            return y
        """,
        (np.array([0, 2, 2, 6]), REPEATS, V, M),
    ),
    "sparse entries": (
        """
        def f(starts, columns, values, x, y):
            for i in range(len(starts) - 1):
                for k in range(starts[i], starts[i + 1]):
                    y[columns[k]] += values[k] * x[i]
        """,
        (np.array([0, 2, 2, 6]), REPEATS, V, W[:3], np.ones(4)),
    ),
    "an optional array and a checked number": (
        """
        def f(x, rate, weights=None):
            if rate <= 0:
                raise ValueError("the rate must be positive")
            if weights is None:
                weights = np.ones(len(x))
            total = 0.0
            for i in range(len(x)):
                total = rate * total + weights[i] * x[i]
            return total
        """,
        (V, 0.5),
    ),
    "a method and a table": (
        """
        TABLE = np.array([0.5, 1.5, 2.5, 3.5])


        class Filter:
            def __init__(self, taps):
                self.taps = taps

            def run(self, codes):
                out = np.zeros(len(codes))
                for i in range(len(codes)):
                    out[i] = TABLE[codes[i]] * self.taps[i]
                return out


        def f(taps, codes):  # jaxrewrite: ignore
            return Filter(taps).run(codes)
        """,
        (V, REPEATS),
    ),
    "an early return": (
        """
        def f(a, fast):
            a[0] = 0
            if fast:
                return
            a *= 2
        """,
        (V, True),
    ),
}
