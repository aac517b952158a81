"""Rewrites one generated program with no numerical check, and holds the result against plain execution."""

import ast
import re
import traceback
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from running import assert_same, gradient, load

from jaxrewrite import rewriting
from jaxrewrite.assumptions import Predicate
from jaxrewrite.model import Options

ONE_SHAPE = (Predicate.SIDES_ALIKE, Predicate.ITEMS_ALIKE, Predicate.ARRAY_OR_ROWS)
ALIASES = {"jnp": "xp", "jax": "jx"}
RENAMES = {"total": "acc", "out": "buffer", "x": "signal", "i": "row", "n": "length", "grid": "board", "found": "kept"}


def arguments(seed, n, numpy=False):
    rng = np.random.default_rng(seed)

    def halves(*shape):
        return rng.integers(-3, 4, shape).astype("float32") / 2

    values = (
        halves(n),
        halves(n + seed % 2),
        halves(n, n),
        rng.integers(-1, n + 2, n).astype("int32"),
        rng.random(n) < 0.5,
    )
    return (*(values if numpy else map(jnp.asarray, values)), np.float32(0.5) if numpy else jnp.float32(halves()))


def renamed(source, words):
    head, body = source.split("def blend")
    if "jnp" in words:
        head = head.replace("import jax\n", "import jax as jx\n").replace("as jnp", "as xp")
    return head + "def blend" + re.sub(r"(?<![.\w])\w+", lambda found: words.get(found[0], found[0]), body)


def fixes(source, options):
    return [(finding.line, finding.rule) for finding in rewriting.propose(source, options).findings if finding.fixable]


def try_program(source, *, numpy=False, seed=0, thorough=True):
    """Raises AssertionError on a fault. Returns whether `f` was rewritten."""
    options = Options(port=numpy, functions=("f",))
    proposal = rewriting.propose(source, options)
    assert not [refusal for refusal in proposal.refusals if "internal error" in refusal.reason]
    if not proposal.changes:
        return False
    candidates = proposal.changes[0].candidates()
    candidate = next(candidates)
    if seed % 4 == 3:
        candidate = next(candidates, candidate)
    if candidate.unsafe and candidate.keeps_gradients:
        return False  # It says that it may give another number.
    result = rewriting.apply(source, [candidate])
    try:
        _check_behaviour(source, result, candidate, numpy, seed)
        _check_text(source, result, options, is_first=seed % 4 != 3, thorough=thorough)
    except Exception as error:
        error.add_note(result[result.index("def shrink") :])
        raise
    return True


def _check_text(source, result, options, is_first, thorough):
    ast.parse(result)
    for comment in re.findall(r"#.*", source):
        assert comment in result, f"lost {comment}"
    assert "def blend(p, q):\n    return 0.5 * p - q\n" in result
    if is_first:
        assert not fixes(result, options), "a second run changes it"
    if thorough:
        assert fixes(renamed(source, ALIASES), options) == fixes(source, options), "aliases change what is fixed"
        assert fixes(renamed(source, RENAMES), options) == fixes(source, options), "names change what is fixed"


def _check_behaviour(source, result, candidate, numpy, seed):
    old, new = load(source, "before").f, load(result, "after").f
    same_shapes = any(told.kind == "stable" or told.predicate in ONE_SHAPE for told in candidate.assumptions)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for n, trial in ((5, 0), (seed % 3, 1)):
            if not n and any(
                told.predicate in (Predicate.NOT_EMPTY, Predicate.SOME_STEPS) for told in candidate.assumptions
            ):
                continue
            args, twins = arguments(seed + trial, n, numpy), arguments(seed + trial, n, numpy)
            if n == 5 and seed % 5 == 0 and not numpy:
                args = twins = (args[0].at[seed % 4].set(jnp.nan), *args[1:])
            try:
                want = old(*args)
            except (IndexError, ValueError, TypeError, OverflowError):
                continue
            try:
                got = new(*twins) if trial or numpy or seed % 2 else _jitted_if_it_can_be(new, twins)
            except AssertionError as error:
                if _guards_a_broken_assumption(error, candidate):
                    continue
                raise
            except TypeError as error:
                # A loop of traced length cannot run a step on its own, so it prints that it assumes one shape.
                assumed = candidate.gives_up and any(
                    (a.predicate, a.subject) == (Predicate.STABLE_CARRY, "wide") for a in candidate.assumptions
                )
                if assumed and "carry input and carry output" in str(error):
                    continue
                raise
            if same_shapes:
                want = _widened(want, got)
            assert_same((want, args), (got, twins))
            if trial == 0 and not (numpy or candidate.gives_up or (same_shapes and "wide" in source)) and seed % 2:
                slope = gradient(old, args)
                if all(np.isfinite(leaf).all() for leaf in slope):
                    assert_same(slope, gradient(new, args), 2e-3)


def _guards_a_broken_assumption(error, candidate):
    """The promise is to raise then. `wide` is a scalar in one arm and a row in the other; no stored value is 2-D."""
    line = traceback.extract_tb(error.__traceback__)[-1].line
    if re.fullmatch(r"assert jnp\.size\(\w*wide\) == 1", line):
        return any(told.kind == "stable" and told.subject.endswith("wide") for told in candidate.assumptions)
    guessed = (told.subject for told in candidate.assumptions if told.predicate is Predicate.ONE_FOR_EACH_ENTRY)
    return any(line == f"assert jnp.ndim({name}) == 2" for name in guessed)


def _jitted_if_it_can_be(function, args):
    """A function may keep a site that was refused."""
    try:
        return jax.jit(function)(*args)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError, IndexError):
        return function(*args)


def _widened(want, got):
    """Where the data decides whether a Python number ever meets an array, the rewrite says that it assumes one type."""
    return tuple(
        (
            np.broadcast_to(np.asarray(a).astype(b.dtype), b.shape)
            if (isinstance(a, int | float) or getattr(a, "weak_type", False)) and hasattr(b, "dtype")
            else a
        )
        for a, b in zip(want, got, strict=True)
    )
