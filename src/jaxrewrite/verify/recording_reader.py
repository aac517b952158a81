"""Reads what the processes of a command wrote into a recording."""

from __future__ import annotations

import collections
import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxrewrite.model import Costs, Observed, Seen
from jaxrewrite.runner import messages
from jaxrewrite.runner.draws import Draw
from jaxrewrite.runner.messages import Profile, Refused, Snapshot, Stack
from jaxrewrite.runner.watching import MODULE

MOST_SAMPLES = 12


@dataclass
class RecordedCall:
    snapshot: Snapshot
    x64: bool | None
    search_path: tuple[str, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Those of `jax.config` that bear on results."""
    xla_flags: str = ""
    result: Snapshot | None = None

    def with_values_of(self, other: RecordedCall, names: Iterable[str]) -> Snapshot | None:
        """None if they share none of these variables."""
        mine, theirs = self.snapshot, other.snapshot
        nodes = {name: theirs.nodes[name] for name in names if name in mine.nodes and name in theirs.nodes}
        taken = {path: value for path, value in theirs.values.items() if re.split(r"[.\[]", path)[0] in nodes}
        return Snapshot(mine.nodes | nodes, theirs.values | mine.values | taken) if nodes else None


@dataclass
class Function:
    counts: dict[str, list[int]] = field(default_factory=dict)
    """Eager and traced calls, by process."""
    entries: list[dict[str, Seen]] = field(default_factory=list)
    exits: list[dict[str, Seen]] = field(default_factory=list)
    calls: dict[int | None, list[RecordedCall]] = field(default_factory=dict)
    """By the statement before which they were taken; None for the function's entry."""
    at_lines: dict[int, list[RecordedCall]] = field(default_factory=dict)
    before: dict[int, list[dict[str, Seen]]] = field(default_factory=dict)
    bound: dict[int, list[dict[str, Seen]]] = field(default_factory=dict)
    steps: dict[int, dict[object, list[dict[str, Seen]]]] = field(default_factory=dict)
    step_counts: dict[int, int] = field(default_factory=dict)
    shapes: int = 0
    objects: dict[str, int] = field(default_factory=dict)
    default_keys: str = ""
    x64: bool = False
    callers: set[Stack] = field(default_factory=set)

    def observed(self, costs: Costs | None, platform: str, has_numpy_1: bool) -> Observed:
        return Observed(
            sum(eager for eager, _ in self.counts.values()),
            sum(traced for _, traced in self.counts.values()),
            tuple(self.entries[:MOST_SAMPLES]),
            tuple(self.exits[:MOST_SAMPLES]),
            step_counts=self.step_counts,
            shapes=self.shapes,
            objects=self.objects,
            costs=costs,
            default_keys=self.default_keys,
            x64=self.x64,
            platform=platform,
            has_numpy_1=has_numpy_1,
            before={line: tuple(samples[:MOST_SAMPLES]) for line, samples in self.before.items()},
            bound={line: tuple(samples[:MOST_SAMPLES]) for line, samples in self.bound.items()},
            steps={line: tuple(map(tuple, runs.values()))[:MOST_SAMPLES] for line, runs in self.steps.items()},
        )


@dataclass
class Contents:
    files: dict[str, dict[str, Function]]
    failures: list[Refused] = field(default_factory=list)
    profiles: list[Profile] = field(default_factory=list)
    draws: list[Draw] = field(default_factory=list)
    platform: str = ""
    has_numpy_1: bool = False
    tests: dict[str, bool] = field(default_factory=dict)
    imported: set[str] = field(default_factory=set)
    copies: dict[str, str] = field(default_factory=dict)
    ran: dict[str, set[int]] = field(default_factory=dict)


def read(directory: Path) -> Contents:
    found = Contents(collections.defaultdict(lambda: collections.defaultdict(Function)))
    for file in sorted(directory.glob("*.calls"), key=lambda file: file.stem.rpartition("-")[2]):
        process = _Process(found, file.name)
        for record in _records(file):
            process.take(record)
    return found


@dataclass
class _Process:
    found: Contents
    name: str
    values: dict[object, messages.Value] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    xla_flags: str = ""
    latest: tuple[RecordedCall, dict[str, Seen]] | None = None
    """The snapshot that the next record may say more about."""
    numbered: dict[int, RecordedCall] = field(default_factory=dict)

    def take(self, record: tuple[Any, ...]) -> None:
        found, files = self.found, self.found.files
        match record:
            case ("value", key, value):
                self.values[key] = value
            case ("settings", settings):
                self.xla_flags, self.settings = settings.pop("XLA_FLAGS"), settings
            case ("failure", refused):
                found.failures.append(refused)
            case ("numpy", version):
                found.has_numpy_1 |= version.startswith("1.")
            case ("platform", seen):
                found.platform = seen if found.platform in ("", "cpu") else found.platform
            case ("test", name, passed):
                found.tests[name] = passed and found.tests.get(name, True)
            case ("imported", path):
                found.imported.add(path)
            case ("ran", path, line):
                found.ran.setdefault(path, set()).add(line)
            case ("copy", path, installed):
                found.copies[path] = installed
            case ("call", number) if self.latest:
                self.numbered[number] = self.latest[0]
            case ("result", number, nodes, keys) if number in self.numbered:
                self.numbered[number].result = self._snapshot(nodes, keys)
            case ("profile", profile):
                found.profiles.append(profile)
            case ("draws", draws):
                found.draws += draws
            case ("variety", counts):
                for (path, name), (shapes, _) in counts.items():
                    files[path][name].shapes = max(files[path][name].shapes, shapes)
            case ("objects", counts):
                for (path, name, variable), count in counts.items():
                    files[path][name].objects[variable] = max(files[path][name].objects.get(variable, 0), count)
            case ("counts", counts):
                for (path, name), pair in counts.items():
                    files[path][name].counts[self.name] = pair
            case (kind, path, name, *fields) if isinstance(name, str):
                self._of_function(files[path][name], name, (kind, *fields))

    def _of_function(self, function: Function, name: str, record: tuple[Any, ...]) -> None:
        match record:
            case ("exit", seen):
                function.exits.append(as_sample(seen))
            case ("callers", stack):
                function.callers.add(stack)
            case ("bound", line, seen):
                function.bound.setdefault(line, []).append(as_sample(seen))
            case ("step", line, call, seen):
                function.steps.setdefault(line, {}).setdefault((self.name, call), []).append(as_sample(seen))
            case ("steps", line, count):
                function.step_counts[line] = max(function.step_counts.get(line, 0), count)
            case ("line", line) if self.latest:
                function.at_lines.setdefault(line, []).append(self.latest[0])
                function.before.setdefault(line, []).append(self.latest[1])
            case ("snapshot", statement, nodes, keys, seen, x64, search_path):
                call = RecordedCall(self._snapshot(nodes, keys), x64, search_path, self.settings, self.xla_flags)
                sample = as_sample(seen or {})
                self.latest = call, sample
                function.calls.setdefault(statement, []).append(call)
                function.default_keys = self.settings.get("jax_default_prng_impl", "")
                function.x64 = bool(x64)
                if statement is None:
                    function.entries.append(sample)
                elif sample and name == MODULE:
                    # Top-level code has no entry or exit: give each name as first and as last seen.
                    function.entries[:] = [sample | next(iter(function.entries), {})]
                    function.exits[:] = [next(iter(function.exits), {}) | sample]

    def _snapshot(self, nodes: dict[str, Any], keys: Mapping[str, object]) -> Snapshot:
        return Snapshot(nodes, {leaf: self.values[key] for leaf, key in keys.items()})


def as_sample(fields: Mapping[str, tuple[Any, ...]]) -> dict[str, Seen]:
    return {path: Seen(*values) for path, values in fields.items()}


def _records(file: Path) -> Iterator[Any]:
    # A process that was killed leaves its last record unfinished.
    with contextlib.suppress(Exception), file.open("rb") as stream:
        while True:
            yield messages.receive(stream)
