"""What one run of the user's command sees in place of their project."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

Sources = Mapping[str, bytes | None]
"""By real path, what some files hold for one run. None for a file that is not to be there."""


@dataclass(frozen=True)
class Launch:
    arguments: list[str]
    folder: str
    environment: dict[str, str]


class View:
    """This one is the project itself, for a command of ours that guards the files on its own."""

    def __init__(self, root: str, scratch: Path) -> None:
        self.root, self.scratch = root, scratch

    def launch(self, command: str, environment: dict[str, str], sources: Sources) -> Launch:
        """Lay the view out, and say how to start a shell command in it."""
        return Launch(["/bin/sh", "-c", command], self.root, environment)

    def conclude(self) -> dict[str, str | None]:
        """The real files that the run may have changed, each with its earlier content in `scratch`, if that is there.

        Raises `CheckerError` if the command never started.
        """
        return {}

    def written(self) -> dict[str, str]:
        """For the real path of each file that the command wrote, where its version lies in `scratch`."""
        return {}

    def as_the_user_knows_it(self, text: str) -> str:
        """With the paths of the real project."""
        return text
