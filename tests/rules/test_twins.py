"""Each name that is said to have a twin in JAX, ported and held against NumPy or SciPy themselves."""

import inspect
import pkgutil
import warnings

import jax
import numpy as np
import pytest
from running import load

from jaxrewrite import rewriting
from jaxrewrite.language.library import twins
from jaxrewrite.model import Options

RNG = np.random.default_rng(0)
ASYMMETRIC = RNG.uniform(0.1, 0.9, (4, 4)) + 2 * np.eye(4)
VALUES = {
    "floats": RNG.uniform(0.1, 0.9, 4),
    "integers": np.array([3, 1, 2, 1]),
    "bytes": np.array([200, 130, 250, 130], "uint8"),
    "booleans": np.array([True, False, True, True]),
    "leading zeros": np.array([0.0, 0.0, 0.5, 2.0]),
    "asymmetric": ASYMMETRIC,
    "ill-conditioned": np.vander(np.linspace(0, 1, 400), 18),
}
# A factor is only fixed up to the signs of its columns, and the rest hold what nothing promises.
UP_TO_SIGNS = ("eigh", "qr", "svd")
PARTLY_UNDEFINED = ("partition", "argpartition", "cho_factor")
# At 0 these have a pole, where JAX gives NaN.
WITH_POLES = ("digamma", "expi", "gammainc", "gammaincc", "polygamma")
NAMES = [f"{module}.{name}" for module, (_, names) in twins._MODULES.items() for name in sorted(names)]
FUNCTIONS = [name for name in NAMES if not name.startswith("math.") and not name.endswith(PARTLY_UNDEFINED)]


def spellings(function):
    yield from ("a", "a, b", "a, 1", "a, b, 1")
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return
    yield from (f"a, {name}=0" for name in parameters if name in ("axis", "k"))
    flags = {name: one.default for name, one in parameters.items() if isinstance(one.default, bool)}
    yield from (f"{given}, {name}={not usual}" for name, usual in flags.items() for given in ("a", "a, b"))


def leaves(value, name):
    parts = [np.asarray(leaf) for leaf in jax.tree.leaves(value)]
    return [np.abs(part) for part in parts] if name.endswith(UP_TO_SIGNS) else parts


def is_close(want, got):
    if want.shape != got.shape or want.dtype.kind != got.dtype.kind:
        return False
    if want.dtype.kind not in "fc":
        return np.array_equal(want, got)
    scale = np.abs(want[np.isfinite(want)]).max(initial=1e-9)
    return np.allclose(got, want, rtol=1e-3, atol=1e-3 * scale, equal_nan=True)


def silent_differences(name):
    """With how many calls were compared. A port that raises is caught by the check, and is not counted."""
    try:
        function = pkgutil.resolve_name(name)
    except AttributeError:
        return [], 0
    found, compared = [], 0
    for arguments in spellings(function):
        source = f"import numpy\nimport scipy\n\n\ndef f(a, b):\n    return {name}({arguments})\n"
        old, wanted = load(source).f, {}
        for kind, value in VALUES.items():
            if kind == "leading zeros" and name.endswith(WITH_POLES):
                continue
            if kind != "ill-conditioned" or (
                arguments == "a" and ".linalg." in name and not name.endswith(UP_TO_SIGNS)
            ):
                try:
                    wanted[kind] = leaves(old(value.copy(), value[::-1].copy()), name)
                except Exception:
                    continue
        changes = rewriting.propose(source, Options(port=True)).changes if wanted else ()
        for candidate in (first for change in changes if not (first := next(change.candidates())).unsafe):
            new = load(rewriting.apply(source, [candidate])).f
            excluded = {what for told in candidate.assumptions for what in told.predicate.excludes}
            for kind, want in wanted.items():
                if "unsorted" in excluded or (VALUES[kind].dtype.kind != "f" and "other dtypes" in excluded):
                    continue
                try:
                    got = leaves(new(VALUES[kind].copy(), VALUES[kind][::-1].copy()), name)
                except Exception:
                    continue
                compared += 1
                if len(want) != len(got) or not all(map(is_close, want, got)):
                    found.append(f"{name}({arguments}) on {kind}")
    return found, compared


@pytest.fixture
def in_64_bits():
    jax.config.update("jax_enable_x64", True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
    jax.config.update("jax_enable_x64", False)


@pytest.mark.parametrize(
    "name", ["linalg.pinv", "linalg.eigh", "linalg.eigvalsh", "linalg.cholesky", "histogram", "convolve"]
)
def test_a_twin_that_differs_is_made_up_for(name, in_64_bits):
    found, compared = silent_differences(f"numpy.{name}")
    assert (found, compared > 0) == ([], True)


@pytest.mark.slow
@pytest.mark.parametrize("part", range(4))
def test_no_twin_differs_in_silence(part, in_64_bits):
    results = [silent_differences(name) for name in FUNCTIONS[part::4]]
    assert [one for found, _ in results for one in found] == []
    assert sum(compared for _, compared in results) > 200
