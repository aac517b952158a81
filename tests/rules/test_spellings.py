"""A fast form follows from a loop's iteration space and dependences, and so survives respelling the loop."""

import pickle
import textwrap
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from running import assert_same_behaviour, load, rewritten
from snapshots import observations_of


@dataclass(frozen=True)
class Kernel:
    form: str
    """What only the fast form has in its text."""
    parameters: str
    """Each with its dtype and shape, or its value, in terms of a size `n`."""
    body: str

    def source(self):
        header = ", ".join(part.partition("=")[0] for part in self.parameters.split("; "))
        body = textwrap.indent(textwrap.dedent(self.body).strip(), "    ")
        return f"import itertools\n\nimport jax.numpy as jnp\n\n\ndef f({header}):\n{body}\n"

    def arguments(self, n, spoilt=None):
        rng = np.random.default_rng(n)

        def real(*shape):
            values = rng.uniform(0.5, 1.5, shape)
            values.flat[3::7] = values.flat[3::7] if spoilt is None else spoilt
            return jnp.asarray(values, jnp.float32)

        makers = {
            "real": real,
            "whole": lambda *shape: jnp.asarray(rng.integers(0, 3, shape), jnp.int32),
            "definite": lambda n: real(n, n) + 2 * n * jnp.eye(n),
        }
        return tuple(eval(part.partition("=")[2], makers | {"n": n}) for part in self.parameters.split("; "))


def family(form, **spellings):
    return {name: Kernel(form, *spelling) for name, spelling in spellings.items()}


STENCILS = family(
    "unroll=2",
    column_by_column_from_zero=(
        "u=real(n, n + 1); steps=n",
        """
        rows, cols = u.shape
        for _ in range(steps):
            new = u.copy()
            for j in range(cols - 2):
                for i in range(rows - 2):
                    new = new.at[i + 1, j + 1].set(0.25 * (u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j + 2]))
            u = new
        return u
        """,
    ),
    three_axes_and_a_name_for_the_old=(
        "u=real(n, n, n); steps=n",
        """
        depth, rows, cols = u.shape
        for _ in range(steps):
            old = u
            for z, y, x in itertools.product(range(1, depth - 1), range(1, rows - 1), range(1, cols - 1)):
                u = u.at[z, y, x].set(0.3 * (old[z - 1, y, x] + old[z, y + 1, x] + old[z, y, x - 1]))
        return u
        """,
    ),
    buffers_of_its_own=(
        "u=real(n, 4, 3); steps=n",
        """
        spare = u
        for _ in range(steps):
            spare = spare.at[1:-1, 1:-1].set(0.5 * (u[2:, 1:-1] + u[1:-1, :-2]))
            u, spare = spare, u
        return u
        """,
    ),
    integers_indexed_twice=(
        "u=whole(n, n); steps=n",
        """
        for _ in range(steps):
            old = jnp.array(u)
            for i in range(1, u.shape[0] - 1):
                for j in range(1, u.shape[1] - 1):
                    u = u.at[i, j].set((old[i - 1][j] + old[i + 1][j] + old[i][j - 1]) % 3)
        return u
        """,
    ),
    slices_and_a_rate_for_each_step=(
        "u=real(n + 1); rates=real(n)",
        """
        for rate in rates:
            u = u.at[1:-1].add(0.1 * rate * (u[2:] + u[:-2] - 2 * u[1:-1]))
        return u
        """,
    ),
)
TABLES = family(
    "left_edge",
    from_zero=(
        "s=whole(n); t=whole(n + 2)",
        """
        best = jnp.zeros((len(s) + 1, len(t) + 1), dtype=jnp.int32)
        for i in range(len(s)):
            for j in range(len(t)):
                skip = jnp.maximum(best[i, j + 1], best[i + 1, j])
                best = best.at[i + 1, j + 1].set(jnp.where(s[i] == t[j], best[i, j] + 1, skip))
        return best[-1, -1]
        """,
    ),
    columns_first_with_enumerate_and_an_if=(
        "s=whole(n + 1); t=whole(n)",
        """
        best = jnp.zeros((len(s) + 1, len(t) + 1), dtype=jnp.int32)
        for j, y in enumerate(t, 1):
            for i, x in enumerate(s, start=1):
                if x == y:
                    best = best.at[i, j].set(best[i - 1][j - 1] + 1)
                else:
                    best = best.at[i, j].set(max(best[i - 1][j], best[i][j - 1]))
        return best[len(s)][len(t)]
        """,
    ),
    vectors_and_named_indices=(
        "s=real(n, 2); t=real(n + 1, 2)",
        """
        n, m = len(s), len(t)
        cost = jnp.full((n + 1, m + 1), 50.0).at[0, 0].set(0.0)
        for i in range(n):
            row = i + 1
            here = s[i]
            for j in range(m):
                col = j + 1
                step = jnp.minimum(jnp.minimum(cost[i, col], cost[row, j]), 0.9 * cost[i, j])
                cost = cost.at[row, col].set(jnp.sum((here - t[j]) ** 2) + step)
        return cost[n, m]
        """,
    ),
)
PAIRS = family(
    "gap @ ",
    by_index=(
        "p=real(n, 2); w=real(n)",
        """
        drift = jnp.zeros_like(p)
        for a in range(len(p)):
            for b in range(len(p)):
                gap = p[a] - p[b]
                drift = drift.at[a].add(w[b] * gap / (jnp.sum(gap * gap) + 0.05))
        return drift
        """,
    ),
    with_zip_and_a_total=(
        "p=real(n, 3); w=real(n)",
        """
        drift = jnp.zeros_like(p)
        for a, here in enumerate(p):
            total = jnp.zeros(3)
            for there, weight in zip(p, w):
                gap = there - here
                push = gap / (gap @ gap + 0.05) ** 1.5 * weight
                total += push
            drift = drift.at[a].set(total)
        return drift
        """,
    ),
    sources_outermost=(
        "p=real(n, 2); w=real(n)",
        """
        drift = jnp.zeros_like(p)
        for b in range(len(p)):
            for a in range(len(p)):
                gap = p[a] - p[b]
                drift = drift.at[a].add(-w[b] * gap / (jnp.sum(gap**2) + 0.05))
        return drift
        """,
    ),
)
PRODUCTS = (
    family(
        " @ ",
        summed_outermost=(
            "a=real(n, n + 1); b=real(n + 1, 2)",
            """
        out = jnp.ones((len(a), b.shape[1]))
        for k in range(len(b)):
            for j in range(b.shape[1]):
                for i in range(len(a)):
                    out = out.at[i, j].set(out[i, j] - 2 * a[i][k] * b[k][j])
        return out
        """,
        ),
        rows_and_a_bias=(
            "a=real(n, 3); b=real(n + 1, 3); bias=real(n + 1)",
            """
        out = jnp.zeros((len(a), len(b)))
        for i, row in enumerate(a):
            for j, other in enumerate(b):
                total = bias[j]
                for k, x in enumerate(row):
                    total += x * other[k]
                out = out.at[i, j].set(jnp.tanh(0.1 * total))
        return out
        """,
        ),
        shifted=(
            "a=real(n + 1, n + 1); x=real(n + 1)",
            """
        size = len(x)
        out = jnp.zeros(size)
        for i in range(1, size):
            for k in range(1, size):
                out = out.at[i - 1].add(a[k, i] * x[k - 1] / 2)
        return out
        """,
        ),
        mirrored_slices=(
            "data=real(n + 2, n)",
            """
        samples, features = data.shape
        cov = jnp.zeros((features, features))
        for i in range(features):
            cov = cov.at[i, i:].set(data[:, i] @ data[:, i:] / (samples - 1))
            cov = cov.at[i:, i].set(cov[i, i:])
        return cov
        """,
        ),
        mirrored_entries=(
            "a=real(n, 3); b=real(n, 3)",
            """
        gram = jnp.ones((len(a), len(a)))
        for i in range(len(a)):
            for j in range(i):
                entry = jnp.sum(a[i] * b[j])
                gram = gram.at[i, j].set(entry)
                gram = gram.at[j, i].set(entry)
        return gram
        """,
        ),
        scaled_and_added_to=(
            "c=real(n, n); a=real(n, 2); beta=0.5",
            """
        for i in range(a.shape[0]):
            c = c.at[i, : i + 1].multiply(beta)
            for k in range(a.shape[1]):
                c = c.at[i, : i + 1].add(3 * a[i, k] * a[: i + 1, k])
        return c
        """,
        ),
    )
    | family(
        "jnp.matmul",
        integers=(
            "a=whole(n, n + 1); b=whole(n + 1, 2)",
            """
        out = jnp.zeros((len(a), b.shape[1]), jnp.int32)
        for i in range(len(a)):
            for j in range(b.shape[1]):
                out = out.at[i, j].set(sum(a[i, k] * b[k, j] for k in range(len(b))))
        return out
        """,
        ),
    )
    | family(
        "jnp.einsum",
        batched=(
            "a=real(2, n, 3); b=real(2, 3, n)",
            """
        batch, rows, inner = a.shape
        out = jnp.zeros((batch, rows, rows))
        for s in range(batch):
            for i in range(rows):
                for k in range(inner):
                    out = out.at[s, i].add(a[s, i, k] * b[s, k])
        return out
        """,
        ),
    )
)
SOLVES = (
    family(
        "solve_triangular",
        backwards_with_slices=(
            "a=definite(n); b=real(n)",
            """
        x = jnp.zeros_like(b)
        for i in range(len(b) - 1, -1, -1):
            x = x.at[i].set((b[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i])
        return x
        """,
        ),
        transposed_with_a_total=(
            "a=definite(n); b=real(n)",
            """
        size = len(b)
        x = jnp.zeros(size)
        for i in reversed(range(size)):
            rest = b[i]
            for j in range(i + 1, size):
                rest -= x[j] * a[j, i]
            x = x.at[i].set(rest / a[i, i])
        return x
        """,
        ),
        in_place_with_a_unit_diagonal=(
            "a=real(n, n); x=real(n)",
            """
        for i in range(len(x)):
            for j in range(i):
                x = x.at[i].add(-a[i, j] * x[j])
        return x
        """,
        ),
    )
    | family(
        "linalg.cholesky",
        by_columns_in_place=(
            "a=definite(n)",
            """
        size = a.shape[0]
        for j in range(size):
            a = a.at[j, j].set(jnp.sqrt(a[j, j] - jnp.dot(a[j, :j], a[j, :j])))
            for i in range(j + 1, size):
                a = a.at[i, j].set((a[i, j] - jnp.dot(a[i, :j], a[j, :j])) / a[j, j])
        return a
        """,
        ),
        by_rows_with_an_if=(
            "a=definite(n)",
            """
        low = jnp.zeros_like(a)
        for i in range(len(a)):
            for j in range(i + 1):
                done = 0.0
                for k in range(j):
                    done += low[i, k] * low[j, k]
                if i == j:
                    low = low.at[i, j].set(jnp.sqrt(a[i, i] - done))
                else:
                    low = low.at[i, j].set((a[i, j] - done) / low[j, j])
        return low
        """,
        ),
    )
)
TRIANGLES = family(
    "_indices",
    distances=(
        "p=real(n, 3)",
        """
        size = len(p)
        gaps = jnp.zeros((size, size))
        for i in range(size):
            for j in range(i + 1, size):
                gap = jnp.linalg.norm(p[i] - p[j])
                gaps = gaps.at[i, j].set(gap)
                gaps = gaps.at[j, i].set(gap)
        return gaps
        """,
    ),
    skew_with_the_diagonal=(
        "x=real(n)",
        """
        out = jnp.zeros((len(x), len(x)))
        for i, first in enumerate(x):
            for j in range(i + 1):
                out = out.at[j, i].set(first / x[j])
                out = out.at[i, j].set(-first / x[j])
        return out
        """,
    ),
    listed=(
        "p=real(n, 2)",
        """
        gaps = []
        for i in range(len(p) - 1):
            for j in range(i + 1, len(p)):
                gaps.append(jnp.sum((p[i] - p[j]) ** 2))
        return jnp.array(gaps)
        """,
    ),
)
TILES = family(
    ".reshape(",
    counted=(
        "x=real(2 * n + 1, 3); y=real(2 * n); size=2; count=n",
        """
        total = 0.0
        for b in range(count):
            total += jnp.mean(x[b * size : (b + 1) * size].sum(1) * y[b * size : (b + 1) * size])
        return total
        """,
    ),
    named_bounds=(
        "w=real(3); x=real(2 * n + 1, 3); y=real(2 * n + 1); size=2",
        """
        for b in range(len(x) // size):
            lo = b * size
            hi = lo + size
            w = w - 0.01 * x[lo:hi].T @ (x[lo:hi] @ w - y[lo:hi])
        return w
        """,
    ),
    strided_with_a_short_tail=(
        "w=real(3); x=real(2 * n + 1, 3); size=2",
        """
        for lo in range(0, len(x), size):
            w = jnp.tanh(w + x[lo : lo + size].mean(0))
        return w
        """,
    ),
    written=(
        "x=whole(2 * n + 1, 2); size=2",
        """
        out = jnp.ones_like(x)
        for b in range(len(x) // size):
            out = out.at[b * size : (b + 1) * size].set(x[b * size : (b + 1) * size].sum(0))
        return out
        """,
    ),
)
POOLS = family(
    "jnp.stack(",
    tiles_of_a_recorded_size=(
        "x=real(2 * n + 1, 5); size=2",
        """
        rows, cols = x.shape[0] // size, x.shape[1] // size
        out = jnp.zeros((rows, cols))
        for i in range(rows):
            for j in range(cols):
                out = out.at[i, j].set(jnp.max(x[i * size : (i + 1) * size, j * size : (j + 1) * size]))
        return out
        """,
    ),
    overlapping_and_columns_first=(
        "x=whole(2 * n + 1, 6)",
        """
        height, width = x.shape
        out = jnp.zeros(((height - 1) // 2, width // 2))
        for j in range(width // 2):
            for i in range((height - 1) // 2):
                patch = x[2 * i : 2 * i + 3, 2 * j : 2 * j + 2]
                out = out.at[i, j].set(patch.mean())
        return out
        """,
    ),
)
TOTALS = (
    family(
        "cumsum",
        from_the_entry_before=(
            "x=real(n + 1)",
            """
        out = jnp.zeros(len(x)).at[0].set(x[0])
        for i in range(1, len(x)):
            out = out.at[i].set(out[i - 1] + x[i] ** 2)
        return out
        """,
        ),
        in_place=("x=real(n)", "for i in range(1, len(x)):\n    x = x.at[i].add(x[i - 1])\nreturn x"),
        of_integers=(
            "x=whole(n + 1)",
            "total, ends = 0, []\nfor size in x:\n    total += size\n    ends.append(total)\nreturn jnp.stack(ends)",
        ),
        of_each_prefix=(
            "x=real(n); w=real(n)",
            """
        out = jnp.zeros(len(x))
        for i in range(len(x)):
            out = out.at[i].set(jnp.sum(x[: i + 1] * w[: i + 1]))
        return out
        """,
        ),
        of_what_is_still_to_come=(
            "x=real(n)",
            """
        out = jnp.zeros(len(x))
        for i in range(len(x)):
            for j in range(i, len(x)):
                out = out.at[i].add(x[j] ** 2)
        return out
        """,
        ),
    )
    | family(
        "jnp.max(",
        largest_integer=(
            "x=whole(n)",
            """
        counts, best = x.astype(jnp.int32), 1
        for i in range(len(counts)):
            best = jnp.maximum(counts[i] * 2, best)
        return best
        """,
        ),
    )
)
BROADCASTS = family(
    "[:, None]",
    correlation=(
        "cov=real(n, n)",
        """
        size = cov.shape[0]
        out = jnp.zeros((size, size))
        for i in range(size):
            for j in range(size):
                out = out.at[i, j].set(cov[i, j] / jnp.sqrt(cov[i, i] * cov[j, j]))
        return out
        """,
    ),
    quotient=(
        "a=real(n); b=real(n + 1)",
        """
        out = jnp.zeros((len(a), len(b)))
        for i in range(len(a)):
            for j in range(len(b)):
                both = a[i] + b[j]
                out = out.at[i, j].set(a[i] / both)
        return out
        """,
    ),
)
KERNELS = STENCILS | TABLES | PAIRS | PRODUCTS | SOLVES | TRIANGLES | TILES | POOLS | TOTALS | BROADCASTS


def as_recorded(kernel, folder):
    """The rewrite after one call of size 5 has been watched."""
    path, arguments = folder / "kernel.py", folder / "arguments"
    arguments.write_bytes(pickle.dumps(kernel.arguments(5)))
    loaded = f"pickle.loads(pathlib.Path({str(arguments)!r}).read_bytes())"
    calls = f"\n\ndef calls():\n    import pathlib, pickle\n\n    yield f, {loaded}\n"
    path.write_text(kernel.source() + calls)
    return rewritten(path.read_text(), observations_of(path), functions=("f",)).removesuffix(calls)


@pytest.mark.parametrize("name", KERNELS)
def test_each_spelling_gets_the_form(name, tmp_path):
    kernel = KERNELS[name]
    result = as_recorded(kernel, tmp_path)
    assert kernel.form in result and "\n    for " not in result, result
    old, new = load(kernel.source(), "before").f, load(result, "after").f
    assert_same_behaviour(old, new, kernel.arguments(5), gradients=False, jit=False)


@pytest.mark.slow
@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.parametrize("name", KERNELS)
def test_each_form_on_few_steps_and_on_values_that_are_not_finite(name, is_recorded, tmp_path):
    kernel = KERNELS[name]
    result = as_recorded(kernel, tmp_path) if is_recorded else rewritten(kernel.source())
    old, new = load(kernel.source(), "before").f, load(result, "after").f
    assert_same_behaviour(old, new, kernel.arguments(4), jit=is_recorded)
    for n, spoilt in ((0, None), (1, None), (2, None), (4, np.nan), (4, np.inf)):
        assert_same_behaviour(old, new, kernel.arguments(n, spoilt), gradients=False, jit=False)


@pytest.mark.parametrize("name", BROADCASTS)
def test_the_place_of_a_result_shows_the_ranks_without_a_recording(name):
    assert "vmap" not in rewritten(BROADCASTS[name].source())


def test_a_matrix_that_is_not_definite_keeps_the_columns_that_the_loop_finished():
    kernel = SOLVES["by_columns_in_place"]
    old, new = load(kernel.source(), "before").f, load(rewritten(kernel.source()), "after").f
    [a] = kernel.arguments(4)
    assert_same_behaviour(old, new, (a.at[2, 2].set(-1.0),), gradients=False, jit=False)


def test_terms_that_end_early_are_not_stretched_after_they_are_summed():
    body = "for i in range(len(x)):\n    x = x.at[i].add(jnp.sum(y[i : len(x)]))\nreturn x"
    kernel = Kernel("", "x=real(n); y=real(n)", f"x, y = x.astype(float).ravel(), y.astype(float).ravel()\n{body}")
    result = rewritten(kernel.source())
    assert "cumsum" in result
    with pytest.raises(AssertionError):
        load(result).f(jnp.ones(3), jnp.ones(1))


NEAR_MISSES = {
    "a row that an earlier step wrote": "for i in range(n):\n    for j in range(n):\n"
    "        out = out.at[i, j].set(out[i - 1] @ a[j])",
    "the other side of the diagonal": "for i in range(n):\n    for j in range(n):\n"
    "        out = out.at[i, j].set(a[i] @ a[j] + out[j, i])",
    "a scaling at each term": "for k in range(n):\n    for i in range(n):\n"
    "        out = out.at[i].multiply(0.5)\n        out = out.at[i].add(a[i, k] * a[k])",
    "a sum over a triangle": "for i in range(n):\n    for k in range(i):\n        out = out.at[i].add(a[i, k] * a[k])",
    "an index that wraps": "for i in range(n):\n    for k in range(n):\n"
    "        out = out.at[i].add(a[i, k - 1] * a[k])",
    "a solve in the wrong direction": "x = out[0]\nfor i in range(n):\n"
    "    x = x.at[i].set((x[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i])\nout = x",
    "a triangle that reads itself": "for i in range(n):\n    for j in range(i):\n"
    "        out = out.at[i, j].set(out[i, j - 1] + a[i, j])\n        out = out.at[j, i].set(a[i, j])",
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_nest_that_only_looks_like_one_operation_keeps_its_values(name, tmp_path):
    kernel = Kernel("", "a=real(n, n)", f"n, _ = a.shape\nout = jnp.ones((n, n))\n{NEAR_MISSES[name]}\nreturn out")
    old, new = load(kernel.source(), "before").f, load(as_recorded(kernel, tmp_path), "after").f
    for args in (kernel.arguments(3), kernel.arguments(3, np.nan)):
        assert_same_behaviour(old, new, args, gradients=False, jit=False)
