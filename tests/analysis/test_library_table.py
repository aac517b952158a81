"""The table of library functions against JAX itself. Each public function is traced, one argument at a time."""

import ast
import functools
import importlib
import inspect
import itertools
import pkgutil
import re
import warnings

import jax
import numpy as np
import pytest

from jaxrewrite.language.library import LibraryCall, purity

STATS = [f"jax.scipy.stats.{name}" for name, one in vars(jax.scipy.stats).items() if inspect.ismodule(one)]
SCIPY = [f"jax.scipy.{name}" for name in ("special", "linalg", "signal", "fft", "integrate", "ndimage", "stats")]
MODULES = ["jax.numpy", "jax.numpy.linalg", "jax.numpy.fft", "jax.nn", *SCIPY, *STATS]
NOT_FOR_TRACING = re.compile(
    r"from(?!_)\w*|from_dlpack|load|save\w*|\w*print\w*|array_(str|repr)|einsum_path|mask_indices|put_along_axis|map_coordinates|can_cast|dtype|iterable"
)
NEEDS_A_VALUE = re.compile(r"(?i)tracer|traced|concret|static|unhashable")

VECTOR, MATRIX = np.array([0.2, 0.5, 0.3], "float32"), np.eye(3, dtype="float32")
SAMPLES = (VECTOR, MATRIX, np.array([0, 2, 1], "int32"), 1, (3,))
SETTINGS = re.compile(
    r"axis\d?|axes|source|destination|\w*shape|[nNMkm]|num\w*|reps|repeats|pad_width|deg|kth|order|ndim"
)


def traces(function, arguments, traced):
    """True, False if it needs the value of an argument, or None if the arguments do not suit it."""

    def call(values):
        return function(*(values.get(k, argument) for k, argument in enumerate(arguments)))

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            jax.eval_shape(lambda values: call(values) is None, {k: arguments[k] for k in traced})
    except Exception as error:
        return False if NEEDS_A_VALUE.search(f"{type(error).__name__} {error}") else None
    return True


def suitable_arguments(function):
    """Samples for its required parameters, and whether it traces with all of them known."""
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    required = [
        p.name for p in inspect.signature(function).parameters.values() if p.default is p.empty and p.kind in kinds
    ]
    arrays = (MATRIX, *SAMPLES) if getattr(function, "__name__", "") in ("swapaxes", "matrix_power") else SAMPLES
    choices = [(1, 0, 3, (3,), VECTOR) if SETTINGS.fullmatch(name) else arrays for name in required]
    for arguments in itertools.islice(itertools.product(*choices), 30):
        if (outcome := traces(function, arguments, ())) is not None:
            return arguments, outcome
    return (), None


@functools.cache
def sample_calls(module):
    found = []
    for name, function in vars(importlib.import_module(module)).items():
        if name[0] == "_" or not callable(function) or inspect.isclass(function) or NOT_FOR_TRACING.fullmatch(name):
            continue
        arguments, outcome = suitable_arguments(function)
        nodes = tuple(ast.Name(f"a{k}") for k in range(len(arguments)))
        call = LibraryCall(ast.Call(ast.Name(name), list(nodes), []), "jax", f"{module}.{name}", name, nodes)
        found.append((function, call, arguments, outcome))
    return found


def disagreements(module):
    for function, call, arguments, outcome in sample_calls(module):
        name, listed = call.name, {k for k, node in enumerate(call.args) if node in call.concrete_arguments()}
        if outcome is None or call.op.data_shaped:
            if call.op.data_shaped and arguments and traces(function, arguments, range(len(arguments))):
                yield f"{name} has a fixed shape"
        elif not listed and traces(function, arguments, range(len(arguments))):
            continue
        else:
            for k in range(len(arguments)):
                if (outcome := traces(function, arguments, [k])) is (k in listed):
                    yield f"{name} {'can trace' if outcome else 'needs'} argument {k}"


@pytest.mark.parametrize("module", MODULES)
def test_the_table_lists_just_what_jit_refuses(module):
    # In jax 0.6.0 it requires an `axis`, and none of the samples that are tried suits it.
    excused = "take_along_axis" if jax.__version__ == "0.6.0" else ()
    assert [one for one in disagreements(module) if not one.startswith(excused)] == []


def emptied(argument):
    return np.zeros((0,) * argument.ndim, argument.dtype) if isinstance(argument, np.ndarray) else argument


@pytest.mark.parametrize("module", MODULES)
def test_the_table_lists_each_function_that_raises_on_empty_arrays(module):
    # These raise on a list of no arrays, or on any size but the sample's.
    excused = re.compile(r"\w*stack|concat\w*|select|piecewise|reshape|broadcast_to|cross")
    missing = [
        call.name
        for function, call, arguments, outcome in sample_calls(module)
        if outcome and traces(function, list(map(emptied, arguments)), ()) is None
        if not call.arguments_that_need_entries() and not excused.fullmatch(call.name)
    ]
    assert not missing, " ".join(missing)


def test_no_argument_that_is_taken_as_read_is_written_to():
    checked = 0
    for dotted, count in purity._READ_POSITIONS.items():
        try:
            function = pkgutil.resolve_name(dotted)
            names = [] if isinstance(function, np.ufunc) else list(inspect.signature(function).parameters)
        except (ImportError, AttributeError, ValueError):
            continue
        writing = [k for k, name in enumerate(names) if re.match("out$|overwrite|inplace|copy", name)]
        assert count <= min(writing, default=getattr(function, "nin", count)), dotted
        checked += 1
    assert checked > 150
