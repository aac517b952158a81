"""Findings without running anything, over one text or a whole tree."""

from __future__ import annotations

import functools
import gc
import os
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxrewrite.model import Options, Proposal, SourceError
from jaxrewrite.pipeline.projects import by_project
from jaxrewrite.project.files import Files
from jaxrewrite.rewriting import Asked, Engine, propose
from jaxrewrite.source import Document, read_document

_PARALLEL_FROM_BYTES = 400_000
"""Below this much source, starting processes costs more than it saves."""
_BATCH_BYTES = 300_000
"""The trees and facts of a batch stay in memory together."""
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


def survey_document(document: Document, options: Options) -> Survey:
    return _survey(document, check(document.text, options, path=document.path))


def _survey(document: Document, proposal: Proposal, is_watched: bool = False) -> Survey:
    proposal = replace(proposal, changes=())
    notable = is_watched or proposal != Proposal() or bool(document.notebook and document.notebook.unparsed)
    return Survey(document.path, proposal, document if notable else None)


@dataclass(frozen=True)
class _Batch:
    """Files that share one model of their project."""

    root: Path | None
    files: tuple[File, ...]
    size: int


def _batches(files: Sequence[File]) -> list[_Batch]:
    """Neighbours go together. Neither the order of the files nor the number of processes changes a batch."""
    options, batches = dict(files), []
    for root, paths in by_project(options).items():
        own: list[File] = []
        size = 0
        for path in sorted(paths, key=lambda path: os.path.split(os.path.realpath(path))):
            own.append((path, options[path]))
            size += os.path.getsize(path) if os.path.isfile(path) else 0
            if size >= _BATCH_BYTES:
                batches.append(_Batch(root, tuple(own), size))
                own, size = [], 0
        batches += [_Batch(root, tuple(own), size)] * bool(own)
    return batches


def survey_files(files: Sequence[File], jobs: int, *, watch: bool = False) -> Iterator[Survey | SourceError]:
    """One answer for each file. A bad file, or a fault of ours on it, is yielded as an error.

    With `watch`, a document is also kept if a recording might turn up something in it.
    """
    batches = _batches(files)
    if jobs == 1 or len(batches) < 2 or sum(batch.size for batch in batches) < _PARALLEL_FROM_BYTES:
        listings = functools.cache(Files)
        yield from (found for batch in batches for found in _survey_batch(batch, listings(batch.root), watch))
        return
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    # Forking is unsafe once a progress bar has started its thread.
    pool = ProcessPoolExecutor(min(jobs, len(batches)), multiprocessing.get_context("spawn"), _follow_parent)
    try:
        for found in pool.map(functools.partial(_in_worker, watch=watch), batches):
            yield from found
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


def _survey_batch(batch: _Batch, files: Files, watch: bool) -> list[Survey | SourceError]:
    found: list[Survey | SourceError] = []
    documents = {}
    for path, _ in batch.files:
        try:
            documents[path] = read_document(path)
        except Exception as error:
            found.append(as_source_error(path, error))
    asked = [Asked(path, documents[path].text, options) for path, options in batch.files if path in documents]
    if not asked:
        return found
    engine = Engine(asked, files, spreads=True)
    proposals, watched = engine.proposals(), engine.worth_recording() if watch else {}
    for path, document in documents.items():
        fault = engine.errors.get(path)
        found.append(as_source_error(path, fault) if fault else _survey(document, proposals[path], path in watched))
    others = (document for document in engine.other_documents() if document.path in proposals)
    return [*found, *(_survey(document, proposals[document.path]) for document in others)]


_listing_in_worker = functools.lru_cache(maxsize=1)(Files)


def _in_worker(batch: _Batch, watch: bool) -> list[Survey | SourceError]:
    """Collects garbage between batches: within one, the collector would walk the same live trees again and again."""
    gc.disable()
    found = _survey_batch(batch, _listing_in_worker(batch.root), watch)
    gc.collect()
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
