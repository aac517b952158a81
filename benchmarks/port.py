"""Port the kernels of port_kernels.py, compare each with its original, and time both beside a port by hand.

    python benchmarks/port.py [--no-timing] [--show] [NAME ...]

The rules see only the source: no call is recorded, and the first candidate is taken. JAX runs in 64 bits.
"""

import argparse
import copy
import inspect
import sys
import time
from pathlib import Path
from statistics import geometric_mean, median

import jax
import numpy as np
import port_by_hand

from jaxrewrite.model import Options
from jaxrewrite.rewriting import apply, propose

SOURCE = Path(__file__).with_name("port_kernels.py").read_text()
CHECKED_SIZES = (5, 8, 13)
TRACED_SIZES = (12, 24)
ROUNDS = 7


def dominant(rng, n):
    """A symmetric matrix whose diagonal dominates, so that it is positive definite."""
    a = rng.uniform(size=(n, n))
    return a + a.T + 2 * n * np.eye(n)


def sparse_rows(rng, n):
    starts = np.concatenate([[0], np.cumsum(rng.integers(0, 9, size=n))])
    return starts, rng.integers(0, n, size=starts[-1]), rng.normal(size=starts[-1]), rng.normal(size=n)


def sparse_system(rng, n):
    i, j, weight = rng.integers(0, n, size=4 * n), rng.integers(0, n, size=4 * n), rng.uniform(size=4 * n)
    rows, columns = np.concatenate([i, j, i, j, np.arange(n)]), np.concatenate([j, i, i, j, np.arange(n)])
    values = np.concatenate([-weight, -weight, weight, weight, np.ones(n)])
    return rows, columns, values, rng.normal(size=n), min(n // 2, 50)


def normal(rng, *shapes):
    return tuple(rng.normal(size=shape) for shape in shapes)


# Each kernel's size for timing, and its arguments at a size.
INPUTS = {
    "cholesky": (300, lambda rng, n: (dominant(rng, n),)),
    "lu_with_pivoting": (300, lambda rng, n: normal(rng, (n, n))),
    "gram_schmidt": (200, lambda rng, n: normal(rng, (n + 3, n))),
    "back_substitution": (2000, lambda rng, n: (dominant(rng, n), rng.normal(size=n))),
    "tridiagonal_solve": (50_000, lambda rng, n: tuple(rng.uniform(size=n) + k for k in (0, 4, 0, 0))),
    "rank_k_update": (150, lambda rng, n: (1.5, 0.5, *normal(rng, (n, n), (n, n - 1)))),
    "covariance": (400, lambda rng, n: normal(rng, (n + 9, n))),
    "jacobi_2d": (300, lambda rng, n: (*normal(rng, (n, n + 1), (n, n + 1)), n // 2)),
    "heat_3d": (60, lambda rng, n: (*normal(rng, (n, n + 1, n + 2)), 0.1, n)),
    "maxwell_2d": (200, lambda rng, n: normal(rng, (n, n + 1), (n, n + 1), (n, n + 1), n)),
    "alternating_sweeps": (150, lambda rng, n: (*normal(rng, (n, n)), 0.3, n // 4)),
    "gauss_seidel": (400, lambda rng, n: (dominant(rng, n), *normal(rng, n, n), min(n, 25))),
    "floyd_warshall": (300, lambda rng, n: (rng.uniform(1, 9, size=(n, n)),)),
    "bellman_ford": (3000, lambda rng, n: (*rng.integers(0, n, size=(2, 5 * n)), rng.uniform(size=5 * n), n)),
    "csr_product": (20_000, sparse_rows),
    "conjugate_gradient": (20_000, sparse_system),
    "escape_time": (120, lambda rng, n: (np.linspace(-2, 0.6, n), np.linspace(-1.1, 1.2, n + 1), 50)),
    "escape_time_masked": (400, lambda rng, n: (rng.normal(size=(n, n + 1, 2)) @ [0.7, 0.7j], min(n, 40))),
    "convolution_layer": (48, lambda rng, n: normal(rng, (8, n, n + 1, 3), (3, 3, 3, 16), 16)),
    "max_pooling": (128, lambda rng, n: (*normal(rng, (8, n, n + 1, 4)), 2)),
    "triangle_of_dots": (400, lambda rng, n: normal(rng, (n, n + 1))),
    "radial_profile": (200, lambda rng, n: (rng.normal(size=500 * n), rng.uniform(size=500 * n), n)),
    "group_means": (200, lambda rng, n: (rng.normal(size=500 * n), rng.integers(0, n, size=500 * n), n)),
    "levinson": (3000, lambda rng, n: (0.5 ** np.arange(1, n + 1) + rng.uniform(size=n) / n / 9,)),
    "folding_table": (120, lambda rng, n: (rng.integers(0, 4, size=n),)),
    "settle": (300, lambda rng, n: (rng.normal(size=n), np.zeros(n), 1e-3)),
}


def load(source):
    namespace = {}
    exec(compile(source, "port_kernels.py", "exec"), namespace)
    return namespace


def ported(name):
    """The new source and an empty string, or None and the reason."""
    proposal = propose(SOURCE, Options(port=True, functions=(name,)))
    if not proposal.changes:
        return None, next((refusal.reason for refusal in proposal.refusals), "left alone")
    return apply(SOURCE, [next(change.candidates()) for change in proposal.changes]), ""


def arguments(name, n):
    return INPUTS[name][1](np.random.default_rng(n), n)


def agrees(old, new, args):
    """Whether the results are the same, and the arguments afterwards too."""
    outcomes = []
    for function in (old, new):
        own = copy.deepcopy(args)
        outcomes.append([np.asarray(leaf) for leaf in jax.tree.leaves((function(*own), own))])
    return len(outcomes[0]) == len(outcomes[1]) and all(
        (want.shape, want.dtype) == (got.shape, got.dtype) and np.allclose(got, want, rtol=1e-7, atol=1e-9)
        for want, got in zip(*outcomes, strict=True)
    )


def trace_size(function, args):
    names = inspect.signature(function).parameters
    static = [name for name, value in zip(names, args, strict=True) if isinstance(value, int)]
    return jax.jit(function, static_argnames=static).lower(*args).as_text().count("\n")


def seconds(function, args):
    own = copy.deepcopy(args)
    start = time.perf_counter()
    jax.block_until_ready(function(*own))
    return time.perf_counter() - start


def steady_seconds(function, args):
    """The second of two calls. The first wakes its threads, and waits for those of the contender before it to rest."""
    seconds(function, args)
    return seconds(function, args)


def by_hand(name, original, args):
    """The port by hand, if there is one, once it has given the original's result or an array that that changed."""
    if not (function := getattr(port_by_hand, name, None)):
        return []
    own, got = copy.deepcopy(args), np.asarray(function(*args))
    wanted = map(np.asarray, jax.tree.leaves((original(*own), own)))
    assert any(want.shape == got.shape and np.allclose(got, want) for want in wanted), f"{name} by hand is wrong"
    return [function]


def fault(name, old, new):
    for n in CHECKED_SIZES:
        if not agrees(old[name], new[name], arguments(name, n)):
            return f"WRONG at size {n}"
    pure = new.get(f"{name}_pure", new[name])
    small, large = (trace_size(pure, arguments(name, n)) for n in TRACED_SIZES)
    return f"its trace grows from {small} to {large} lines" if large > 1.2 * small else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(INPUTS))
    parser.add_argument("--no-timing", action="store_true")
    parser.add_argument("--show", action="store_true", help="print each ported function")
    options = parser.parse_args()
    if unknown := set(options.names) - INPUTS.keys():
        parser.error(f"no kernel is named {min(unknown)}")
    jax.config.update("jax_enable_x64", True)
    old, good, gains, lags = load(SOURCE), 0, [], []
    for name in options.names:
        source, problem = ported(name)
        if source and options.show:
            print(
                "\n\n".join(
                    part for part in source.split("\n\n\n") if part not in SOURCE and part.startswith(("@", "def"))
                )
            )
        try:
            new = load(source) if source else {}
            problem = problem or fault(name, old, new)
        except Exception as error:
            problem = f"raises {error!r:.160}"
        good += not problem
        if problem or options.no_timing:
            print(f"{name:20} {problem or 'ported'}", flush=True)
            continue
        args = arguments(name, INPUTS[name][0])
        first = seconds(new[name], args)
        contenders = [old[name], new[name], *by_hand(name, old[name], args)]
        rounds = [[steady_seconds(function, args) for function in contenders] for _ in range(ROUNDS)]
        before, after, *best = map(median, zip(*rounds, strict=True))
        gains.append(before / after)
        lags += [after / time for time in best]
        hand = f"{best[0] * 1e3:8.1f} ms" if best else " " * 11
        times = f"NumPy {before * 1e3:8.1f} ms   JAX {after * 1e3:8.1f} ms   by hand {hand}   first call {first:5.2f} s"
        print(f"{name:20} {times}   {gains[-1]:7.2f}x{'   NumPy is faster' * (gains[-1] < 1)}", flush=True)
    speed = f"; {geometric_mean(gains):.1f}x NumPy's speed (geometric mean)" if gains else ""
    speed += f"; {geometric_mean(lags):.2f}x the time of {len(lags)} ports by hand" if lags else ""
    print(f"{good} of {len(options.names)} port, agree and have traces of fixed size{speed}")
    return int(good < len(options.names))


if __name__ == "__main__":
    sys.exit(main())
