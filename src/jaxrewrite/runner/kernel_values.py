"""Copies of a kernel's variables, each in a file, for the processes that run a notebook's code apart from it."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

from . import boot

_OF_IPYTHON = ("IPython.", "ipykernel.")


def nothing(*_: object, **__: object) -> None:
    """Stands in for `get_ipython` and `display`."""


def dump(value: object, path: str, name_of: Callable[[object], str | None]) -> list[str]:
    """What `name_of` names is left out, so that each version of the notebook uses its own. Returns those names."""
    names: list[str] = []

    class Pickler(boot.cloudpickle().Pickler):  # type: ignore[misc]
        def persistent_id(self, item: object) -> int | None:
            if not callable(item):
                return None
            if str(getattr(item, "__module__", "")).startswith(_OF_IPYTHON):
                return -1
            if name := name_of(item):
                names.extend([name] * (name not in names))
            return names.index(name) if name else None

    with open(path, "wb") as file:
        Pickler(file).dump(value)
    return names


class _Copies:
    """`copies[path, *what dump named]` is a new copy. It is a subscript, since the check skips unknown calls."""

    def __getitem__(self, key: tuple[Any, ...]) -> Any:
        path, *named = key

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, index: int) -> Any:
                return [*named, nothing][index]

        with open(path, "rb") as file:
            return Unpickler(file).load()


copies = _Copies()
