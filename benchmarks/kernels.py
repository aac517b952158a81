"""Time what jaxrewrite emits beside hand-written JAX and Numba, and plot compile time against size.

Each kernel is rewritten and checked as `rewrite --run` would do it. JAX runs on its default device.
"""

import argparse
import inspect
import shlex
import sys
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import jax
import kernel_set
import matplotlib.pyplot as plt
import numba
import numpy as np

import jaxrewrite
from jaxrewrite import rewriting

PATH = Path(kernel_set.__file__)
ROUNDS = 11
COMPILE_LIMIT = 4
"""Seconds of compiling after which an original is not tried at a larger size."""
PLOTTED = {"blur": (6, 8, 11, 16, 22, 64, 256, 1024), "follow": (10, 40, 160, 640, 2560, 10_000, 50_000)}


def rewritten(names):
    # A loop that runs once for a few steps is not worth compiling, and would be left alone.
    calls = f"import kernel_set as k\nfor name in {names!r} * 2: getattr(k, name)(*k.INPUTS[name][1](7))"
    result = jaxrewrite.rewrite(
        PATH.read_text(),
        jaxrewrite.Options(functions=tuple(names)),
        path=str(PATH),
        run=shlex.join([sys.executable, "-c", calls]),
        settings=jaxrewrite.CheckSettings(root=PATH.parent),
    )
    if missed := set(names) - {outcome.function for outcome in result.accepted}:
        sys.exit(f"not rewritten: {', '.join(sorted(missed))}")
    namespace = {}
    exec(result.text, namespace)
    return namespace


def jitted(function, args):
    parameters = inspect.signature(function).parameters
    static = [name for name, value in zip(parameters, args, strict=True) if isinstance(value, int)]
    return jax.jit(function, static_argnames=static)


def seconds(call):
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def race(name, function):
    """The first call of the rewrite, and the steady time of each contender, in turns."""
    size, inputs = kernel_set.INPUTS[name]
    args = inputs(size)
    on_host = [np.asarray(arg) if isinstance(arg, jax.Array) else arg for arg in args]
    calls = [
        partial(jitted(function, args), *args),
        partial(jitted(getattr(kernel_set, f"{name}_by_hand"), args), *args),
        partial(numba.njit(getattr(kernel_set, f"{name}_for_numba")), *on_host),
    ]
    first = seconds(calls[0])
    for call in calls[:2]:
        np.testing.assert_allclose(call(), calls[2](), rtol=2e-3, atol=1e-4, err_msg=name)
    rounds = [[seconds(call) for call in calls] for _ in range(ROUNDS)]
    return first, *map(median, zip(*rounds, strict=True))


def compile_times(function, name):
    times = {}
    for size in PLOTTED[name]:
        args = kernel_set.INPUTS[name][1](size)
        # The race has already compiled the largest size.
        jax.clear_caches()
        times[size] = seconds(lambda args=args: jitted(function, args).lower(*args).compile())
        if times[size] > COMPILE_LIMIT:
            break
    return times


def plot(new, path):
    figure, axes = plt.subplots(1, len(PLOTTED), figsize=(8, 3), sharey=True, layout="constrained")
    for axis, name in zip(axes, PLOTTED, strict=True):
        for label, function in (("original", getattr(kernel_set, name)), ("rewritten", new[name])):
            times = compile_times(function, name)
            axis.loglog(list(times), list(times.values()), "o-", label=label)
        axis.set(title=name, xlabel="image side" if name == "blur" else "steps")
    axes[0].set_ylabel("seconds to trace and compile")
    axes[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


def proposing_time(names):
    start = time.perf_counter()
    for change in rewriting.propose(PATH.read_text(), jaxrewrite.Options(functions=tuple(names))).changes:
        next(change.candidates())
    return (time.perf_counter() - start) / len(names)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="compile-time.png", help="where to write the plot")
    options = parser.parse_args()
    names = list(kernel_set.INPUTS)
    new = rewritten(names)
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}; Numba on one CPU core")
    print(f"proposing: {proposing_time(names):.2f} s a function")
    print(f"{'kernel':14}{'first call':>12}{'jaxrewrite':>12}{'by hand':>12}{'Numba':>12}")
    rows = []
    for name in names:
        first, *steady = race(name, new[name])
        rows.append(steady)
        print(f"{name:14}{first:10.2f} s" + "".join(f"{1e3 * one:9.1f} ms" for one in steady), flush=True)
    to_hand, to_numba = (geometric_mean(row[0] / row[column] for row in rows) for column in (1, 2))
    print(f"time against hand-written JAX {to_hand:.2f}x, against Numba {to_numba:.2f}x (geometric means)")
    plot(new, options.plot)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
