"""The settings for one file: the project's, with the editor's on top as command-line options would be."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from jaxrewrite.model import Options
from jaxrewrite.source import Settings, is_excluded, is_test_file, load_settings
from jaxrewrite.source.settings import FLAG, KEYS, TEXT, Kind
from jaxrewrite.verify import CheckSettings

SECTION = "jaxrewrite"
_FOR_THE_CLIENT = ("path", "trace", "trusted")
_PROJECT_MARKS = ("pyproject.toml", ".git", ".hg")
_VENV_PYTHON = "Scripts/python.exe" if os.name == "nt" else "bin/python"

_KEYS: dict[str, Kind] = {
    **{key: KEYS[key] for key in ("select", "ignore", "unsafe", "jit", "port", "run", "python", "device")},
    "interpreter": TEXT,
    "quiet": FLAG,
    "showRefusals": FLAG,
    "debounce": (lambda value: type(value) is int and 0 <= value <= 10_000, "0 to 10000 milliseconds"),
}


@dataclass(frozen=True)
class Preferences:
    """The editor's settings for one workspace folder."""

    values: Mapping[str, Any]
    problems: tuple[str, ...]
    """One for each setting that is left out of `values` because it is wrong."""

    @classmethod
    def read(cls, *layers: object) -> Preferences:
        """Later layers win. Null and the empty string leave a setting to the project."""
        values, problems = {}, []
        for key, value in (item for layer in layers for item in _given(layer)):
            if key not in _KEYS:
                problems.append(f"there is no setting {SECTION}.{key}; the settings are {', '.join(_KEYS)}")
            elif not _KEYS[key][0](value):
                problems.append(f"{SECTION}.{key} must be {_KEYS[key][1]}, not {value!r}")
            else:
                values[key] = tuple(value) if isinstance(value, list) else value
        return cls(values, tuple(problems))

    @property
    def debounce(self) -> float:
        return float(self.values.get("debounce", 150)) / 1000


def _given(layer: object) -> Iterator[tuple[str, object]]:
    for key, value in layer.items() if isinstance(layer, dict) else ():
        if value not in (None, "") and key not in _FOR_THE_CLIENT:
            yield key, value


@dataclass(frozen=True, kw_only=True)
class Config:
    options: Options
    excluded: bool
    underlined: bool
    """False for tests and installed packages, which are rewritten only on request."""
    show_refusals: bool
    run: str | None
    check: CheckSettings


def configure(path: str | None, folder: Path | None, preferences: Preferences) -> Config:
    """`folder` is the file's workspace folder. Raises `SourceError` if the project's settings are wrong."""
    values = preferences.values
    home = folder or (Path(path).parent if path else Path.cwd())
    project = load_settings(path or home)
    if not any(os.path.exists(project.root / mark) for mark in _PROJECT_MARKS):
        project = replace(project, root=home)
    overrides = {field.name: values[field.name] for field in fields(Settings) if field.name in values}
    settings = replace(project, **overrides)
    quiet = values.get("quiet", True)
    return Config(
        options=settings.options(quiet=quiet),
        excluded=path is not None and is_excluded(path, settings),
        underlined=not (quiet and path and _is_test_or_installed(Path(path), settings.root)),
        show_refusals=values.get("showRefusals", False),
        run=settings.run,
        check=CheckSettings(root=settings.root, python=_python(settings, home, values), device=settings.device),
    )


def _is_test_or_installed(path: Path, root: Path) -> bool:
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return installed or is_test_file(path.relative_to(root) if root in path.parents else path.name)


def _python(settings: Settings, folder: Path, values: Mapping[str, Any]) -> str | None:
    if python := settings.python or values.get("interpreter"):
        python = os.path.expanduser(python.replace("${workspaceFolder}", str(folder)))
        return str(folder / python) if os.path.dirname(python) else python
    usual = (place / name / _VENV_PYTHON for place in (settings.root, folder) for name in (".venv", "venv"))
    return next((str(python) for python in usual if os.path.exists(python)), None)
