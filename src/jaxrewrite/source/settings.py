"""`[tool.jaxrewrite]` in the nearest pyproject.toml, and the line length of the project's formatter."""

from __future__ import annotations

import difflib
import os
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxrewrite.model import Options, SourceError
from jaxrewrite.source.documents import decode_utf8
from jaxrewrite.source.files import read_bytes

VERSION = 1
DEVICES = ("cpu", "gpu", "all")
_RUFF_FILES = (".ruff.toml", "ruff.toml")
ROOT_MARKS = ("pyproject.toml", *_RUFF_FILES, ".git", ".hg")


@dataclass(frozen=True, kw_only=True)
class Settings:
    root: Path
    """The project's directory. `exclude` and `python` are relative to it, and `run` starts in it."""
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    line_length: int = 88
    unsafe: bool = False
    jit: bool = False
    port: bool = False
    run: str | None = None
    python: str | None = None
    device: str = "all"

    def options(self, *, quiet: bool = False) -> Options:
        return Options(
            select=self.select,
            ignore=self.ignore,
            unsafe=self.unsafe,
            jit=self.jit,
            port=self.port,
            quiet=quiet,
            line_length=self.line_length,
        )


def _is_strings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) and item for item in value)


def _is_length(value: object) -> bool:
    return type(value) is int and 20 <= value <= 1000


Kind = tuple[Callable[[object], bool], str]
_STRINGS: Kind = (_is_strings, "a list of strings, none empty")
FLAG: Kind = (lambda value: isinstance(value, bool), "true or false")
TEXT: Kind = (lambda value: isinstance(value, str) and bool(value.strip()), "a string")
KEYS: dict[str, Kind] = {
    "version": (lambda value: type(value) is int and value == VERSION, f"{VERSION} for this release"),
    "select": _STRINGS,
    "ignore": _STRINGS,
    "exclude": _STRINGS,
    "line-length": (_is_length, "a whole number from 20 to 1000"),
    "unsafe": FLAG,
    "jit": FLAG,
    "port": FLAG,
    "run": TEXT,
    "python": TEXT,
    "device": (lambda value: value in DEVICES, '"cpu", "gpu" or "all"'),
}
_RENAMED_RULES = {"branch-host-call": ["concrete-host-call", "concrete-table"]}


def load_settings(start: str | Path) -> Settings:
    """The settings for a file or directory, which need not exist. Raises `SourceError` if they are wrong.

    They come from the nearest `[tool.jaxrewrite]` table above it, within the repository. Outside any project
    the root is the working directory, if that holds `start`.
    """
    start = Path(os.path.abspath(start))
    folder = start if os.path.isdir(start) else start.parent
    root: Path | None = None
    line_length: int | None = None
    for parent in (folder, *folder.parents):
        marks = {name for name in ROOT_MARKS if os.path.exists(parent / name)}
        root = root or (parent if marks else None)
        file = parent / "pyproject.toml"
        text, content = _read_toml(file) if file.name in marks else ("", {})
        tools = _table(content, "tool")
        line_length = line_length or _formatter_length(parent, marks, tools)
        if "jaxrewrite" in tools:
            values = _validated(tools["jaxrewrite"], file, text)
            return Settings(root=parent, **{"line_length": line_length or 88, **values})
        if marks & {".git", ".hg"}:
            break
    loose = Path.cwd() if folder.is_relative_to(Path.cwd()) else folder
    return Settings(root=root or loose, line_length=line_length or 88)


def _formatter_length(folder: Path, marks: set[str], tools: dict[str, Any]) -> int | None:
    ruff_files = [_read_toml(folder / name)[1] for name in _RUFF_FILES if name in marks]
    for table in (_table(tools, "black"), *ruff_files, _table(tools, "ruff")):
        value = table.get("line-length", table.get("line_length"))
        value = int(value) if isinstance(value, str) and value.isdecimal() else value
        if _is_length(value):
            return value
    return None


def _table(content: dict[str, Any], key: str) -> dict[str, Any]:
    value = content.get(key)
    return value if isinstance(value, dict) else {}


def _read_toml(file: Path) -> tuple[str, dict[str, Any]]:
    text = decode_utf8(read_bytes(file), str(file))
    try:
        return text, tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        raise SourceError(str(file), f"is not valid TOML: {error}", int(line[1]) if line else None) from None
    except RecursionError:
        raise SourceError(str(file), "is nested too deeply") from None


def _validated(table: object, file: Path, text: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise SourceError(str(file), "tool.jaxrewrite must be a table")
    values: dict[str, Any] = {}
    for spelling, value in table.items():
        key, line = spelling.replace("_", "-"), _line_of(spelling, text)
        if key not in KEYS:
            close = difflib.get_close_matches(key.lower(), KEYS, 1)
            hint = f"did you mean {close[0]}?" if close else f"the settings are {', '.join(KEYS)}"
            raise SourceError(str(file), f"[tool.jaxrewrite] has no setting {spelling!r}; {hint}", line)
        accepts, wanted = KEYS[key]
        if not accepts(value):
            raise SourceError(str(file), f"[tool.jaxrewrite] {key} must be {wanted}, not {value!r}", line)
        values[key.replace("-", "_")] = tuple(value) if isinstance(value, list) else value
    values.pop("version", None)
    for key in values.keys() & {"select", "ignore"}:
        values[key] = tuple(new for name in values[key] for new in _RENAMED_RULES.get(name, [name]))
    if "python" in values and os.path.dirname(values["python"]):
        values["python"] = str(file.parent / os.path.expanduser(values["python"]))
    return values


def _line_of(key: str, text: str) -> int | None:
    table = max(text.find("[tool.jaxrewrite]"), 0)
    match = re.compile(rf"^[ \t]*[\"']?{re.escape(key)}[\"']?[ \t]*=", re.M).search(text, table)
    return text.count("\n", 0, match.start()) + 1 if match else None
