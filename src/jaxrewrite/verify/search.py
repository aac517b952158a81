"""Where Hypothesis comes in: combining moves to reach a branch or a fault, and shrinking a counterexample."""

from __future__ import annotations

import contextlib
import functools
import os
import random
import tempfile
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from jaxrewrite.verify.inputs import moves
from jaxrewrite.verify.inputs.drafts import Draft
from jaxrewrite.verify.inputs.moves import Move
from jaxrewrite.verify.processes import cache_folder

T = TypeVar("T", bound=Hashable)


@functools.cache
def _hypothesis() -> tuple[Any, Any]:
    """Imported late, and with its files kept out of the user's project."""
    import hypothesis
    from hypothesis import configuration, strategies

    if "HYPOTHESIS_STORAGE_DIRECTORY" not in os.environ:
        configuration.set_hypothesis_home_dir(cache_folder("hypothesis") or tempfile.gettempdir())
    return hypothesis, strategies


def _find(strategy: Any, holds: Callable[[T], bool], runs: int, seed: int, *, shrink: bool) -> T | None:
    """Each run takes a worker's time, so no example is run twice, and no more than `runs` in all."""
    hypothesis, _ = _hypothesis()
    known: dict[T, bool] = {}
    errors: list[BaseException] = []

    def judged(example: T) -> bool:
        if example not in known:
            try:
                known[example] = len(known) < runs and not errors and holds(example)
            except Exception as error:
                errors.append(error)
                known[example] = False
        return known[example]

    settings = hypothesis.settings(
        database=None,
        deadline=None,
        max_examples=runs,
        phases=[hypothesis.Phase.generate, *[hypothesis.Phase.shrink] * shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    found: T | None = None
    with contextlib.suppress(hypothesis.errors.NoSuchExample):
        found = hypothesis.find(strategy, judged, settings=settings, random=random.Random(seed))
    if errors:
        raise errors[0]
    return found


def combine(base: Draft, choices: Sequence[Move], holds: Callable[[Draft], bool], runs: int, seed: int) -> Draft | None:
    """Find a draft, a few moves from the base and with fresh data, for which something holds."""
    _, st = _hypothesis()

    def build(example: tuple[int, tuple[int, ...]]) -> Draft:
        return functools.reduce(
            lambda draft, index: choices[index](draft), example[1], replace(base, seed=base.seed + example[0])
        )

    picks = st.lists(st.sampled_from(range(len(choices))), min_size=min(2, len(choices)), max_size=3, unique=True).map(
        tuple
    )
    strategy = st.tuples(st.sampled_from(range(10, 60)), picks if choices else st.just(()))
    found = _find(strategy, lambda example: holds(build(example)), runs, seed, shrink=False)
    return build(found) if found else None


def smallest(draft: Draft, fails: Callable[[Draft], bool], runs: int, seed: int) -> Draft:
    """Axes of one length shrink together, which keeps the input valid."""
    _, st = _hypothesis()
    sizes = sorted({draft.sizes[dim] for dim in draft.free_dims() if draft.sizes[dim] > 1}, reverse=True)

    def build(example: tuple[int, ...]) -> Draft:
        small = replace(draft, seed=draft.seed + example[-1])
        for size, new in sorted(zip(sizes, example, strict=False)):
            small = moves.with_family(small, size, new)
        return small

    if not sizes:
        return draft
    strategy = st.tuples(*(st.sampled_from(range(1, min(size, 8) + 1)) for size in sizes), st.sampled_from(range(3)))
    found = _find(
        strategy,
        lambda example: build(example).elements() < draft.elements() and fails(build(example)),
        runs,
        seed,
        shrink=True,
    )
    return build(found) if found else draft
