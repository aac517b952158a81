"""Rewrites a generated program with no numerical check. It has to print what it printed.

No assumption excuses a difference, since every caller is in the program for the tool to see.
"""

import contextlib
import math
import re
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import jax
from programs import Program

_NUMBER = re.compile(r"(-?\d+\.\d*(?:e[-+]\d+)?)")
_REFUSALS = (jax.errors.JAXTypeError, jax.errors.JAXIndexError, TypeError, IndexError)


def try_project(modules, *, quiet=False):
    """Raises AssertionError on a fault. Returns whether anything was rewritten."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        Path(".git").mkdir()
        program = Program(**modules)
        wanted, runs = _oracle(program)
        assert "internal error" not in program.reasons(quiet=quiet)
        if wanted is None or not program.rewrite(quiet=quiet):
            return False
        try:
            _compare(program, wanted, runs, is_coarse="float16" in modules["main"])
        except Exception as error:
            error.add_note("\n".join(program.texts[name].split("as np\n", 1)[1] for name in ("core.py", "main.py")))
            raise
        return True


def _oracle(program):
    """What it prints, and whether it does so as it is. If jit refuses it, what it prints without."""
    with contextlib.suppress(Exception):
        return program.printed(), True
    with contextlib.suppress(Exception), mock.patch.object(jax, "jit", _as_if_jitted):
        return program.printed(), False
    return None, False


def _as_if_jitted(function, static_argnums=(), static_argnames=()):
    return lambda xs, *others: function(jax.tree.map(jax.numpy.asarray, xs), *others)


def _compare(program, wanted, runs, is_coarse):
    try:
        got = program.printed()
    except _REFUSALS:
        if runs:
            raise
        # It may still fail under jit, and must then be right without.
        with mock.patch.object(jax, "jit", _as_if_jitted):
            got = program.printed()
    old, new = _NUMBER.split(wanted), _NUMBER.split(got)
    tolerance = 2e-2 if is_coarse else 2e-4
    pairs = zip(map(float, old[1::2]), map(float, new[1::2]), strict=False)
    is_close = all(math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance) for a, b in pairs)
    assert old[::2] == new[::2] and is_close, f"it printed\n{wanted}and now prints\n{got}"
