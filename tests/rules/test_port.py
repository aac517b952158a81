"""Each NumPy function is ported from its source alone, and run beside the original."""

import copy
import textwrap
import warnings

import jax
import numpy as np
import pytest
from port_programs import M, V
from port_programs.in_place import IN_PLACE
from port_programs.structured import STRUCTURED
from running import load, rewritten

from jaxrewrite.model import Observed, Options, Seen
from jaxrewrite.rewriting import apply, propose

PORT = Options(port=True)
AGREE = IN_PLACE | STRUCTURED


@pytest.fixture(autouse=True)
def x64(monkeypatch):
    monkeypatch.setenv("JAXREWRITE_DEBUG", "1")
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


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


@pytest.mark.parametrize("name", AGREE)
def test_the_port_agrees_with_numpy(name):
    source, args = AGREE[name]
    if "numba" in source:
        pytest.importorskip("numba")
    assert_agrees(module(source), ported(module(source)), args)


def test_a_masked_assignment_shows_numpy_in_a_file_without_imports():
    source = "def f(a, floor):\n    a = a.copy()\n    low = a < floor\n    a[low] = floor[low]\n    return a\n"
    assert_agrees(source, ported(source), (np.array([1.0, 5.0]), np.array([2.0, 3.0])))


REFUSED = {
    "hidden state": "def f(n):\n    return np.random.rand(n)",
    "no counterpart": "def f(x):\n    return np.lib.stride_tricks.sliding_window_view(x, 2)",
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


@pytest.mark.parametrize("use", ["table.copy()", "np.zeros_like(table)", "table.T", "np.roll(table, 1) * table.size"])
def test_a_rank_that_makes_no_difference_is_not_guessed(use):
    source = f"""import numpy as np

def f(x, y, table):
    grid = {use}
    found = []
    for i, (u, v) in enumerate(zip(x, y)):
        found.append(y[i] + 0.5 * u)
    for i, u in enumerate(x):
        found.append(y[i - 1] + x[i:i + 2].sum())
    return grid, np.array(found)
"""
    new = ported(source)
    assert "assert x.ndim == 1" in new
    assert_agrees(source, new, (V, V, M))


def test_a_function_that_returns_what_it_writes_can_be_jitted_by_its_old_name():
    namespace = {}
    exec(ported(module(AGREE["a read overlaps the write"][0])), namespace)
    given = V.copy()
    assert namespace["f"](given) is given
    np.testing.assert_allclose(jax.jit(namespace["f"])(V), given)


def test_a_sparse_product_does_not_copy_its_arrays_for_each_row():
    source = (
        "import numpy as np\ndef product(starts, columns, values, x):\n    y = np.empty(len(starts) - 1)\n"
        "    for i in range(len(y)):\n        row = slice(starts[i], starts[i + 1])\n"
        "        y[i] = values[row] @ x[columns[row]]\n    return y\n"
    )
    rows = 500
    args = np.arange(rows + 1) * 4, np.arange(4 * rows) % rows, np.ones(4 * rows), np.ones(rows)
    ported = load(rewritten(source, port=True)).product
    assert ported(*args).tolist() == [4.0] * rows
    assert ported.lower(*args).compile().memory_analysis().temp_size_in_bytes < 1000 * rows
