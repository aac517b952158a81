"""Each NumPy function is ported from its source alone, and run beside the original."""

import copy
import textwrap
import warnings

import jax
import numpy as np
import pytest

from jaxrewrite.engine import apply, propose
from jaxrewrite.model import Observed, Options, Seen

PORT = Options(port=True)
rng = np.random.default_rng(0)
V, W = rng.normal(size=(2, 6))
M, N = rng.normal(size=(2, 5, 5))
WIDE = rng.normal(size=(4, 6))
REPEATS = np.array([1, 3, 1, 0, 3, 1])


@pytest.fixture(autouse=True)
def x64(monkeypatch):
    monkeypatch.setenv("JAXREWRITE_DEBUG", "1")
    with jax.enable_x64(True):
        yield


def module(source):
    return "import numpy as np\n\n\n" + textwrap.dedent(source).lstrip("\n")


def ported(source, options=PORT, **context):
    proposal = propose(source, options, **context)
    assert not proposal.refusals, proposal.refusals
    new = apply(source, [next(change.candidates()) for change in proposal.changes])
    assert "jax" in new
    assert not propose(new, options).changes, new
    return new


def outcome(source, args):
    namespace = {}
    exec(source, namespace)
    own = args() if callable(args) else copy.deepcopy(args)
    with warnings.catch_warnings():
        warnings.simplefilter("error", FutureWarning)
        result = namespace["f"](*own)
    return jax.tree.structure(result), [np.asarray(leaf) for leaf in jax.tree.leaves((result, own))]


def assert_agrees(old, new, args):
    (structure, wanted), (new_structure, found) = outcome(old, args), outcome(new, args)
    assert structure == new_structure, new
    for want, got in zip(wanted, found, strict=True):
        assert (want.shape, want.dtype) == (got.shape, got.dtype), new
        np.testing.assert_allclose(got, want, rtol=1e-6 if want.dtype == "float32" else 1e-9, err_msg=new)


def overlapping():
    whole = np.arange(8.0)
    return whole[1:], whole[:-1]


AGREE = {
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


@pytest.mark.parametrize("name", AGREE)
def test_the_port_agrees_with_numpy(name):
    source, args = AGREE[name]
    assert_agrees(module(source), ported(module(source)), args)


REFUSED = {
    "hidden state": "def f(n):\n    return np.random.rand(n)",
    "no twin": "def f(x):\n    return np.lib.stride_tricks.sliding_window_view(x, 2)",
    "memory": "def f(x):\n    y = np.zeros(3)\n    y.flat[0] = x\n    return y",
    "depends on the data": "def f(x):\n    return np.abs(x[x > 0])",
    "not its own": "T = np.zeros(3)\ndef f(x):\n    T[0] = np.sum(x)",
    "another object holds": "def f(state):\n    state['u'][0] = np.pi",
    "may share memory with `history`": """
        def f(x, n):
            u, history = x.copy(), []
            for _ in range(n):
                u[0] += 1
                history.append(u)
            return np.array(history)
        """,
    "may share memory with `old`": """
        def f(x, n):
            old, new = x.copy(), np.zeros_like(x)
            for _ in range(n):
                new[1:] = old[:-1]
                new[0] = old[-1]
                old = new
            return old
        """,
    "may share memory with the caller's `start`": """
        def f(start, slope, n):
            x = start
            for _ in range(n):
                x -= np.tanh(slope * x)
            return x
        """,
    "may share memory with the caller's `a`": "def f(a):\n    flat = np.ravel(a)\n    flat[0] = 1",
    "may share memory with the caller's `x`": """
        def rest(v):
            return v[1:]
        def f(x):
            y = rest(x)
            y[0] = np.pi
        """,
    "the name is given another array": """
        def f(x):
            x = np.asarray(x, dtype=float)
            x[0] = 0
            return x
        """,
    "passed twice": """
        def add(a, b):
            for i in range(1, len(a)):
                a[i] += b[i - 1]
        def f(x):
            y = np.copy(x)
            add(y, y)
            return y
        """,
    "the write is lost": "def f(a, rows):\n    a[np.sort(rows)][0] = 1",
    "a caller writes to it": """
        def f(n):
            return np.zeros(n)
        grid = f(3)
        grid[1:][0] = 1
        """,
    "compiled by Numba": """
        import numba
        @numba.njit
        def f(x):
            return np.sum(x)
        @numba.njit
        def report(x):
            print(f(x))
        """,
    "raises": """
        def f(x):
            for v in x:
                if v == 0:
                    raise ValueError
            return np.sum(x)
        """,
    "`except` clause": """
        def f(a):
            try:
                return np.linalg.inv(a)
            except np.linalg.LinAlgError:
                return a
        """,
    "`print` has an effect": "def f(x):\n    print(np.sum(x))",
    "local function": """
        def f(x):
            y = np.zeros(3)
            def bump():
                y[0] += 1
            bump()
            return y
        """,
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_ported_is_refused(reason):
    proposal = propose(module(REFUSED[reason]), PORT)
    assert not any("f" in change.functions for change in proposal.changes)
    assert reason in next(refusal.reason for refusal in proposal.refusals if refusal.function == "f")


def test_nothing_is_said_without_the_option():
    for source, _ in AGREE.values():
        proposal = propose(module(source) + "\nimport jax\n")
        assert not proposal.findings and not proposal.refusals, source


def test_a_writer_in_another_file_is_found(tmp_path):
    source = module("def grid(n):\n    return np.zeros(n)\n")
    (tmp_path / "grids.py").write_text(source)
    (tmp_path / "use.py").write_text("import grids\n\nu = grids.grid(4)\nu[0] = 1\n")
    (refusal,) = propose(source, PORT, path=str(tmp_path / "grids.py")).refusals
    assert "use.py:4" in refusal.reason


def test_a_recorded_call_tells_a_row_from_an_element():
    source = module("def f(a):\n    first = a[0]\n    a[0] = a[1]\n    a[1] = first\n")
    seen = {"f": Observed(1, 0, ({"a": Seen("numpy", "float64", (5, 5))},))}
    assert_agrees(source, ported(source, observations=seen), (M,))


def test_a_guessed_rank_is_asserted():
    new = ported(module(AGREE["an element does not"][0]))
    with pytest.raises(AssertionError):
        outcome(new, (M,))


def test_a_function_that_returns_what_it_writes_can_be_jitted_by_its_old_name():
    namespace = {}
    exec(ported(module(AGREE["a read overlaps the write"][0])), namespace)
    given = V.copy()
    assert namespace["f"](given) is given
    np.testing.assert_allclose(jax.jit(namespace["f"])(V), given)
