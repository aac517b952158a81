"""Rewrites a generated program with no numerical check. It has to print what it printed.

No assumption excuses a difference. A second command, which the recording has not seen, may raise instead.
"""

import contextlib
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import jax
from programs import Program, is_same_output

_REFUSALS = (jax.errors.JAXTypeError, jax.errors.JAXIndexError, TypeError, IndexError)


def try_project(modules, *, quiet=False, recorded=False):
    """Raises AssertionError on a fault. Returns whether anything was rewritten."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        Path(".git").mkdir()
        program = Program(**modules)
        wanted, runs = _oracle(program)
        later = _printed_later(program) if runs else None
        if recorded and runs:
            program.record(is_slow=True)
        assert "internal error" not in program.reasons(quiet=quiet)
        if wanted is None or not program.rewrite(quiet=quiet):
            return False
        try:
            tolerance = 2e-2 if "float16" in modules["main"] else 2e-4
            if (now := _printed_now(program, runs)) is not None:
                _compare(wanted, now, tolerance)
            if later is not None and (got := _printed_later(program)) is not None:
                _compare(later, got, tolerance)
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


def _printed_later(program):
    with contextlib.suppress(Exception):
        return program.printed("later")


def _printed_now(program, runs):
    try:
        return program.printed()
    except _REFUSALS:
        if runs:
            raise
        # It may still fail under jit, and must then be right without.
        with mock.patch.object(jax, "jit", _as_if_jitted):
            try:
                return program.printed()
            except TypeError as error:
                if "cond branches must have equal output types" in str(error):
                    return None  # It failed, and still does: no jit can take arms of two dtypes.
                raise


def _compare(wanted, got, tolerance):
    assert is_same_output(wanted, got, tolerance), f"it printed\n{wanted}and now prints\n{got}"
