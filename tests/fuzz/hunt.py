"""Tries many generated functions and programs, and prints each fault with the code that shows it."""

import argparse
import contextlib
import hashlib
import os
import sys
import traceback
from collections import Counter

import jax
from hypothesis import HealthCheck, Phase, given, seed, settings

from fuzz.guards import GUARDS, OF_FUNCTIONS, OF_PROJECTS, OF_STEPS
from fuzz.programs import programs
from fuzz.project_trial import try_project
from fuzz.projects import projects
from fuzz.stateful import stateful_projects
from fuzz.trial import try_program

BATCH = 50


def _number(text):
    return int(hashlib.sha256(text.encode()).hexdigest()[:6], 16)


class Functions:
    name, batch = "functions", BATCH

    def __init__(self, port_every=6):
        self._port_every = port_every

    def strategy(self, batch):
        numpy = batch % self._port_every == 0
        return programs(numpy).map(lambda source: (source, numpy))

    def attempt(self, case):
        number = _number(case[0])
        return try_program(case[0], numpy=case[1], seed=number, thorough=number % 7 == 0)

    def text(self, case):
        return case[0][case[0].index("def f(") :]


class Projects:
    # Later examples of a batch are small changes to earlier ones.
    name, batch = "programs", 12

    def strategy(self, batch):
        return projects()

    def attempt(self, case):
        number = _number(self.text(case))
        return try_project(case, quiet=number % 3 == 0, recorded=number % 4 != 0)

    def text(self, case):
        return case["core"] + case["main"]


class Steps(Projects):
    name = "stateful loops"

    def strategy(self, batch):
        return stateful_projects()

    def attempt(self, case):
        return try_project(case, quiet=True, recorded=True)


def for_each_case(strategy, action, number, *, count=BATCH, shrink=False):
    phases = [Phase.generate, Phase.shrink] if shrink else [Phase.generate]
    limits = settings(
        max_examples=count, deadline=None, database=None, phases=phases, suppress_health_check=list(HealthCheck)
    )
    seed(number)(limits(given(strategy)(lambda case: action(case))))()


def _is_sound(kind, case):
    with contextlib.suppress(Exception):
        kind.attempt(case)
        return True
    return False


def hunt(kind, count, start, *, shrink=False, without=None):
    """With a guard switched off it stops at the first fault that the guard would have prevented."""
    tally, seen = Counter(), set()

    def is_over():
        return len(seen) >= count or (without and tally["faults"])

    def note(case):
        if kind.text(case) in seen or is_over():
            return
        seen.add(kind.text(case))
        try:
            with GUARDS[without]() if without else contextlib.nullcontext():
                tally["rewritten" if kind.attempt(case) else "left alone"] += 1
        except Exception:
            if shrink:
                seen.discard(kind.text(case))
                raise
            tally["other faults" if without and not _is_sound(kind, case) else "faults"] += 1
            print(f"--- fault\n{kind.text(case)}\n{traceback.format_exc(limit=-1)}", flush=True)
        if len(seen) % 50 == 0:
            jax.clear_caches()
            print(f"{len(seen)} {kind.name}: {dict(tally)}", file=sys.stderr, flush=True)

    batch = 0
    while not is_over():
        batch += 1
        for_each_case(kind.strategy(batch), note, start * 100_000 + batch, count=kind.batch, shrink=shrink)
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--functions", type=int, default=1000)
    parser.add_argument("--programs", type=int, default=100, help="of several modules each")
    parser.add_argument("--steps", type=int, default=100, help="loops with their state in objects")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--shrink", action="store_true", help="stop at the first fault, and shrink its code")
    parser.add_argument("--port-every", type=int, default=6, help="every so many batches are in-place NumPy")
    parser.add_argument("--without", choices=GUARDS, help="switch a guard off, and stop at the first fault")
    options = parser.parse_args()
    # Compiling is most of the cost, and unoptimised code computes the same.
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
    kinds = [
        (Functions(options.port_every), options.functions, OF_FUNCTIONS),
        (Projects(), options.programs, OF_PROJECTS),
        (Steps(), options.steps, OF_STEPS),
    ]
    faults = 0
    for kind, count, guards in kinds:
        if count and options.without in (None, *guards):
            tally = hunt(kind, count, options.seed, shrink=options.shrink, without=options.without)
            counts = ", ".join(f"{tally[outcome]} {outcome}" for outcome in ("rewritten", "left alone", "faults"))
            print(f"{tally.total()} {kind.name}: {counts}")
            faults += tally["faults"]
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
