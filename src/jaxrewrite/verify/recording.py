"""Run the user's command and keep what its functions were called with."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from jaxrewrite.model import Observations


@dataclass(frozen=True, kw_only=True)
class Recording:
    """The calls seen while a command ran. They live in `directory`."""

    directory: Path
    command: str
    status: int | None
    """The command's exit status, or None if it overran and was stopped."""
    output: str
    """The end of what it printed."""
    seconds: float

    @classmethod
    def load(cls, directory: Path) -> Recording | None:
        """A recording kept earlier, or None if there is no complete one in this format."""
        return None

    def observations(self, path: str | Path) -> Observations:
        """What the engine may know of a file's functions."""
        return {}
