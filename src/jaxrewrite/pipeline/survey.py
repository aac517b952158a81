"""Findings without running anything, over one text or a whole tree."""

from __future__ import annotations

import functools
import gc
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from jaxrewrite.engine import propose, worth_recording
from jaxrewrite.model import Options, Proposal, SourceError
from jaxrewrite.source import Document, read_document

_PARALLEL_FROM_BYTES = 400_000
"""Below this much source, starting processes costs more than it saves."""
_OBJECTS_PER_COLLECTION, _COLLECTIONS_PER_FULL_ONE = 20_000, 8
_QUIET = Options(quiet=True)
File = tuple[str, Options]


def check(source: str, options: Options = _QUIET, *, path: str = "<string>") -> Proposal:
    """The findings and refusals in a module's text. It runs none of it. Raises `SourceError`."""
    return propose(source.removeprefix("\ufeff"), options, path=path)


@dataclass(frozen=True)
class Survey:
    """What was found in one file. It can pass between processes, so `proposal` has no `changes`."""

    path: str
    proposal: Proposal
    document: Document | None
    """Kept only if there is something to say about it."""


def survey_document(document: Document, options: Options, *, watch: bool = False) -> Survey:
    proposal = replace(check(document.text, options, path=document.path), changes=())
    notable = proposal != Proposal() or bool(document.notebook and document.notebook.unparsed)
    notable = notable or bool(watch and worth_recording(document.text, options, path=document.path))
    return Survey(document.path, proposal, document if notable else None)


def survey_files(files: Sequence[File], jobs: int, *, watch: bool = False) -> Iterator[Survey | SourceError]:
    """One answer for each file, in order. A bad file, or a fault of ours on it, is yielded as an error.

    With `watch`, a document is also kept if a recording might turn up something in it.
    """
    survey = functools.partial(_survey_file, watch=watch)
    size = sum(os.path.getsize(path) for path, _ in files if os.path.isfile(path))
    if jobs == 1 or len(files) < 2 or size < _PARALLEL_FROM_BYTES:
        yield from map(survey, files)
        return
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    # Forking is unsafe once a progress bar has started its thread.
    pool = ProcessPoolExecutor(min(jobs, len(files)), multiprocessing.get_context("spawn"), _follow_parent)
    try:
        yield from pool.map(
            functools.partial(_in_worker, survey), files, chunksize=max(1, min(16, len(files) // (8 * jobs)))
        )
    finally:
        pool.shutdown(cancel_futures=True)


class InternalError(SourceError):
    """A fault of ours that costs one file."""


def as_source_error(path: str, error: Exception) -> SourceError:
    if isinstance(error, SourceError):
        return error
    if os.environ.get("JAXREWRITE_DEBUG"):
        raise error
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    return InternalError(path, f"internal error ({cause}); JAXREWRITE_DEBUG=1 shows the traceback")


def _survey_file(file: File, *, watch: bool) -> Survey | SourceError:
    path, options = file
    try:
        return survey_document(read_document(path), options, watch=watch)
    except Exception as error:
        return as_source_error(path, error)


def _in_worker(survey: Callable[[File], Survey | SourceError], file: File) -> Survey | SourceError:
    """Collects garbage between files: within one, the collector would walk the same live trees again and again."""
    gc.disable()
    found = survey(file)
    new_objects, _, collections = gc.get_count()
    if new_objects > _OBJECTS_PER_COLLECTION:
        gc.collect(2 if collections >= _COLLECTIONS_PER_FULL_ONE else 1)
    return found


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""
    import multiprocessing
    import threading

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
