"""Turn a case into the objects that a version is called with."""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib
import io
import pickle
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .loading import Version
from .messages import Case, FlaxVariables, Instance, Items, Leaf, Node, Pickled, Source, StandIn, Table, Value

FLAX_PATH = "<flax variables>"
Leaves = dict[str, Any]


def materialise(value: Value) -> Any:
    assert value.data is not None
    if value.library == "python":
        return value.data.item()
    if value.library == "key":
        # The default kind of key has two words, and the `rbg` kinds have four.
        default = jax.config.values["jax_default_prng_impl"]
        kind = "threefry2x32" if value.shape[-1] == 2 else default if "rbg" in default else "rbg"
        return jax.random.wrap_key_data(jax.device_put(value.data.astype("uint32")), impl=kind)
    if value.library == "torch":
        torch = importlib.import_module("torch")
        return torch.tensor(value.data).to(getattr(torch, value.dtype))
    array = value.data.astype(jnp.dtype(value.dtype))
    return jax.device_put(array) if value.library == "jax" else array if array.ndim else array[()]


class Call:
    """A version's function with its arguments, built afresh from the leaves."""

    def __init__(self, version: Version, function: Callable[..., Any], case: Case, leaves: Leaves) -> None:
        self.version, self.function, self.leaves = version, function, leaves
        version.restore()
        self.arguments = {name: self._build(node) for name, node in (*case.positional, *case.keywords)}
        self.args = [self.arguments[name] for name, _ in case.positional]
        self.kwargs = {name: self.arguments[name] for name, _ in case.keywords}
        vars(version.module).update({name: self._build(node) for name, node in case.globals})

    def __call__(self) -> Any:
        linen = sys.modules.get("flax.linen")
        owner = self.args[0] if self.args else None
        if linen and isinstance(owner, linen.Module) and "self" in self.arguments and owner.scope is None:
            # A method of a Flax module only runs in a scope. The variables that it makes are compared too.
            keys = {name: jax.random.key(seed) for seed, name in enumerate(("params", "dropout"))}
            return owner.init_with_output(
                keys, method=lambda bound: self.function(bound, *self.args[1:], **self.kwargs)
            )
        if "donate_arg" in self.version.source:
            # The function may take the memory of an array that it is given, and the check still needs that.
            args, kwargs = list(map(_own_copy, self.args)), {k: _own_copy(v) for k, v in self.kwargs.items()}
            return self.function(*args, **kwargs)
        return self.function(*self.args, **self.kwargs)

    def _build(self, node: Node) -> Any:
        match node:
            case Leaf(path):
                return self.leaves[path]
            case Source(text):
                return self.version.evaluate(text)
            case Items(kind, items):
                return (list if kind == "list" else tuple)(map(self._build, items))
            case Table(items):
                return {key: self._build(item) for key, item in items}
            case Instance(cls, fields, construct):
                return self._instance(cls, {name: self._build(item) for name, item in fields}, construct)
            case StandIn():
                return _stand_in(node, not self._uses_jax())
            case FlaxVariables():
                return self.leaves.get(FLAX_PATH, {FLAX_PATH: 0.0})
            case Pickled(blob):
                return _Unpickler(blob, self.leaves, self.version).load()

    def _uses_jax(self) -> bool:
        return any(module.startswith("jax") for module in self.version.top.imports.values())

    def _instance(self, cls: str | None, fields: dict[str, Any], construct: bool) -> Any:
        if cls is None:
            return _record(tuple(fields))(**fields) if construct else types.SimpleNamespace(**fields)
        kind = self.version.evaluate(cls)
        if construct:
            return kind(**fields)
        instance = object.__new__(kind)
        for name, value in fields.items():
            object.__setattr__(instance, name, value)
        return instance


def _own_copy(value: Any) -> Any:
    return value.copy() if isinstance(value, jax.Array) else value


class _Unpickler(pickle.Unpickler):
    def __init__(self, blob: bytes, leaves: Leaves, version: Version) -> None:
        super().__init__(io.BytesIO(blob))
        self.leaves, self.version = leaves, version

    def persistent_load(self, pid: Any) -> Any:
        kind, name = pid
        return self.leaves[name] if kind == "leaf" else self.version.evaluate(name)


@functools.cache
def _record(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Record", fields)


@functools.cache
def _stand_in(spec: StandIn, numpy_only: bool) -> Callable[..., Any]:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        args = (*args, *kwargs.values())
        torch = sys.modules.get("torch")
        numbers = [x for x in jax.tree.leaves(args) if isinstance(x, int | float) or hasattr(x, "dtype")]
        xp: Any = torch if torch and any(isinstance(x, torch.Tensor) for x in numbers) else np if numpy_only else jnp

        def floats(x: Any) -> Any:
            if isinstance(x, jax.Array) and jax.numpy.issubdtype(x.dtype, jax.dtypes.prng_key):
                x = jax.random.key_data(x)
            return xp.asarray(x % 7 if str(getattr(x, "dtype", "")) == "uint32" else x) * 1.0

        # Unequal weights make it tell its arguments apart; small ones make it a contraction.
        mix = sum(xp.sin(floats(x) + i).mean() * (0.3 / (i + 1)) for i, x in enumerate(numbers)) + xp.asarray(0.1)
        results = [
            (
                mix * (place + 2) - 0.3
                if like is None or like >= len(args)
                else jax.tree.map(lambda x, shift=0.1 * place: xp.tanh(0.5 * floats(x) + mix + shift), args[like])
            )
            for place, like in enumerate(spec.like)
        ]
        results = [xp.sin(9 * result) > 0 for result in results] if spec.predicate else results
        return results[0] if len(results) == 1 else tuple(results)

    return stand_in


class _Found(BaseException):
    pass


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def flax_variables(call: Call) -> Any:
    """Run until a Flax module is applied to the placeholder, and initialise it to take its place."""
    linen = importlib.import_module("flax.linen")
    apply = linen.Module.apply

    def discover(module: Any, variables: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        holder = next((k for k, v in variables.items() if isinstance(v, dict) and FLAX_PATH in v), None)
        if holder is None and FLAX_PATH not in variables:
            return apply(module, variables, *args, **kwargs)
        options = {key: value for key, value in kwargs.items() if key not in ("rngs", "mutable")}
        made = module.init({"params": jax.random.key(0), "dropout": jax.random.key(1)}, *args, **options)
        raise _Found(made if holder is None else made[holder])

    try:
        with _replaced(linen.Module, "apply", discover), jax.disable_jit():
            call()
    except _Found as found:
        random = np.random.default_rng(0)
        return jax.tree.map(lambda x: jax.device_put(random.normal(0, 0.5, x.shape).astype(x.dtype)), found.args[0])
    return {}
