"""Tries many generated programs, and prints each fault with the program that shows it."""

import argparse
import contextlib
import hashlib
import os
import sys
import traceback
from collections import Counter

import jax
from hypothesis import HealthCheck, Phase, given, seed, settings

from fuzz.guards import GUARDS
from fuzz.programs import programs
from fuzz.trial import try_program

BATCH = 50


def attempt(source, numpy):
    number = int(hashlib.sha256(source.encode()).hexdigest()[:6], 16)
    return try_program(source, numpy=numpy, seed=number, thorough=number % 7 == 0)


def for_each_program(action, number, *, numpy=False, count=BATCH, shrink=False):
    phases = [Phase.generate, Phase.shrink] if shrink else [Phase.generate]
    limits = settings(
        max_examples=count, deadline=None, database=None, phases=phases, suppress_health_check=list(HealthCheck)
    )
    seed(number)(limits(given(programs(numpy))(lambda source: action(source, numpy))))()


def hunt(count, start, *, shrink=False, stop=False, port_every=6):
    tally, seen = Counter(), set()

    def is_over():
        return len(seen) >= count or (stop and tally["faults"])

    def note(source, numpy):
        if source in seen or is_over():
            return
        seen.add(source)
        try:
            tally["rewritten" if attempt(source, numpy) else "left alone"] += 1
        except Exception:
            if shrink:
                seen.discard(source)
                raise
            tally["faults"] += 1
            shown = source[source.index("def f(") :]
            print(f"--- fault\n{shown}\n{traceback.format_exc(limit=-1)}", flush=True)
        if len(seen) % 100 == 0:
            jax.clear_caches()
            print(f"{len(seen)} programs: {dict(tally)}", file=sys.stderr, flush=True)

    batch = 0
    while not is_over():
        batch += 1
        for_each_program(note, start * 100_000 + batch, numpy=batch % port_every == 0, shrink=shrink)
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--shrink", action="store_true", help="stop at the first fault, and shrink its program")
    parser.add_argument("--port-every", type=int, default=6, help="every so many batches are in-place NumPy")
    parser.add_argument("--without", choices=GUARDS, help="switch a guard off, and stop at the first fault")
    options = parser.parse_args()
    # Compiling is most of the cost, and unoptimised code computes the same.
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
    with GUARDS[options.without]() if options.without else contextlib.nullcontext():
        stop = bool(options.without)
        tally = hunt(options.programs, options.seed, shrink=options.shrink, stop=stop, port_every=options.port_every)
    counts = ", ".join(f"{tally[outcome]} {outcome}" for outcome in ("rewritten", "left alone", "faults"))
    print(f"{tally.total()} programs: {counts}")
    return int(bool(tally["faults"]))


if __name__ == "__main__":
    sys.exit(main())
