"""The checker as its clients see it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Self

from jaxrewrite.model import Candidate
from jaxrewrite.verify.recording import Recording
from jaxrewrite.verify.results import CheckSettings, Measurement, Verdict


class Checker:
    """Runs the user's code in reusable workers. Use it in a `with`; any thread may call it.

    Trouble in the user's code costs one verdict. Only a set-up that cannot work raises `CheckerError`.
    """

    def __init__(self, settings: CheckSettings | None = None) -> None:
        self.settings = settings or CheckSettings()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the workers and remove recordings that were not given a directory."""

    def cancel(self) -> None:
        """Stop what is running now: those checks come back unchecked. Later calls work as usual."""

    def record(
        self,
        command: str,
        targets: Mapping[str, Iterable[str]] | Mapping[Path, Iterable[str]],
        *,
        directory: Path | None = None,
    ) -> Recording:
        """Run a shell command in the project, watching the functions named in `targets`: `{path: qualified names}`.

        No names means every function of that file. With `directory` the recording outlives the checker,
        and `Recording.load` reads it back.
        """
        raise NotImplementedError

    def check(
        self,
        path: str | Path,
        old_text: str,
        new_text: str,
        candidate: Candidate | None = None,
        recording: Recording | None = None,
    ) -> Verdict:
        """Compare two texts of the module at `path`, which need not exist or hold either of them."""
        raise NotImplementedError

    def compare(
        self,
        old_path: str | Path,
        new_path: str | Path,
        function: str | None = None,
        recording: Recording | None = None,
    ) -> Verdict:
        """Compare two files: the named function, or all that changed. Raises `SourceError` for a bad file.

        Record with `{old_path: ()}`.
        """
        raise NotImplementedError

    def measure(
        self,
        path: str | Path,
        old_text: str,
        versions: Mapping[str, str],
        function: str,
        recording: Recording | None = None,
        *,
        sizes: Mapping[str, tuple[int, ...] | int | float] | None = None,
        original: bool = True,
        eager: bool = True,
        progress: Callable[[str, int, int], None] | None = None,
    ) -> Measurement:
        """Time `function` in each of `versions` (`{label: text}`), and in `old_text` under the label `original`.

        `sizes` gives parameters a shape or a value; the key `*` with a number sets every free dimension.
        Without it the largest recorded call is used. To tune, pass `original=False, eager=False`.
        `progress` gets what is being done, the steps finished and the steps in all.
        """
        raise NotImplementedError
