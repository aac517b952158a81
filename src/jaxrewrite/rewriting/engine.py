"""From the text of files to all that there is to say about them."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import jaxrewrite.rewriting.failures as failures
from jaxrewrite.analysis.inference.recorded import witnessed_in
from jaxrewrite.language.library import TRANSFORMS
from jaxrewrite.language.names import walk
from jaxrewrite.language.parsing import check_syntax, split_lines
from jaxrewrite.model import Change, FailingRoot, Finding, Observations, Options, Proposal, Refusal, SourceError
from jaxrewrite.project.files import Files, files_around, real, tree_of
from jaxrewrite.project.graph import callees_of, callers_of, reached_from
from jaxrewrite.project.hot_spots import heat_of, place_of
from jaxrewrite.project.program import Module, Project, Scope
from jaxrewrite.project.roots import Root, roots_of
from jaxrewrite.rewriting.attempts import Attempt, attempt, fault_in, is_debugging
from jaxrewrite.rewriting.candidates import candidates, findings_of, groups, with_companions
from jaxrewrite.rewriting.screening import Screen, may_hold_arrays
from jaxrewrite.rewriting.session import Compiled
from jaxrewrite.rewriting.workspace import File, Workspace
from jaxrewrite.source import Document

Located = TypeVar("Located", Finding, Refusal)
DEFAULTS = Options()
_FEW_FUNCTIONS = 150
Screened = tuple[File, Scope, Collection[Callable[[ast.AST], bool]]]


@dataclass(frozen=True)
class Asked:
    """A file to work on."""

    path: str
    text: str
    options: Options = DEFAULTS


class Engine:
    """Works on any number of files of one project. With `spreads`, a change may also edit files that it needs."""

    def __init__(
        self,
        asked: Sequence[Asked],
        files: Files | None = None,
        observations: Callable[[Path], Observations | None] = lambda _: None,
        *,
        spreads: bool = False,
        seconds_in_jax: float = 0.0,
        rejected: Collection[tuple[str, str]] = (),
    ) -> None:
        """`rejected` holds the file and name of functions whose change has failed, and so will compile no callee."""
        self.asked = sorted(asked, key=lambda one: real(one.path))
        spelt = (entry.rpartition(":") for one in asked for entry in one.options.entries)
        entries = dict.fromkeys((real(path), function) for path, _, function in spelt)
        files = files or files_around(asked[0].path)
        self.project = Project(files, observations, entries, spreads=spreads, exclude=asked[0].options.exclude)
        self.project.seconds_in_jax = seconds_in_jax
        self.project.texts = {real(one.path): (one.path, one.text) for one in asked}
        self.errors: dict[str, Exception] = {}
        """By path: why a file could not be parsed, or a fault of ours that cost it."""
        self.failing_roots: list[FailingRoot] = []
        """Once there are proposals: those under which something fails, with a fix or not, and the entries."""
        self.covering: set[tuple[str, str]] = set()
        """Likewise: the functions whose change compiles a callee, which therefore gets no `jit` of its own."""
        self._workspace, self._rejected = Workspace(), rejected
        self._faults: dict[str, list[Refusal]] = defaultdict(list)

    def proposals(self) -> dict[str, Proposal]:
        """By path. A change that spans files is in the proposal of its first site's."""
        attempts: list[Attempt] = []
        roots: dict[Scope, list[FailingRoot]] = {}
        for file, scope, triggers in self._costliest_first(self._screened()):
            with self._isolating(scope):
                done = attempt(self._workspace, file, scope, triggers=triggers)
                roots[scope] = self._roots_of(done)
                self._note_what_is_compiled(done)
                attempts.append(done)
        entries = map(failures.entry_root, self._entries())
        self.failing_roots = sorted({*entries, *(root for own in roots.values() for root in own)})
        changes: list[Change] = []
        for group in groups(attempts, roots):
            with self._isolating(group[0].scope):
                changes += filter(None, [self._change(group, {root for done in group for root in roots[done.scope]})])
        paths = dict.fromkeys([*(one.path for one in self.asked), *(done.scope.module.path for done in attempts)])
        return {
            path: _proposal(path, attempts, changes, self._faults[path]) for path in paths if path not in self.errors
        }

    @staticmethod
    def _costliest_first(screened: list[Screened]) -> list[Screened]:
        """That puts callers before their callees, so that the outermost function gets the `jit`."""

        def rank(one: Screened) -> tuple[float, int]:
            heat = heat_of(one[1])
            return (-round(heat.seconds(one[1].body), 3), heat.calls) if one[1].observed else (0, 0)

        return sorted(screened, key=rank)

    def _note_what_is_compiled(self, done: Attempt) -> None:
        place = done.scope.module.path, done.scope.name
        if not (done.differs and heat_of(done.scope).is_measured) or place in self._rejected:
            return
        scope = done.scope
        code = [node for entry in done.session.ledger if isinstance(entry, Compiled) for node in entry.code]
        places = {place_of(scope, node) for node in walk(code) if isinstance(node, ast.Call)}
        calls = [call for call in callees_of(scope) if place_of(scope, call.at) in places]
        below = (call for callee in reached_from(c.callee for c in calls) for call in callees_of(callee))
        self.covering.update([place] if calls else [])
        self.project.compiled |= {place_of(call.caller, call.at): scope for call in (*calls, *below)}

    def _roots_of(self, done: Attempt) -> list[FailingRoot]:
        if not (done.differs or done.session.remarks or witnessed_in(done.scope)):
            return []
        return [root for scope in (done.scope, *done.made_static) for root in failures.callable_roots(scope)]

    def _entries(self) -> list[Scope]:
        modules = ((self.project.module(path), name) for path, name in self.project.entries)
        return [module.by_name[name] for module, name in modules if module and name in module.by_name]

    def other_documents(self) -> list[Document]:
        """The files that were not asked for, and that the proposals speak of or edit."""
        files = [
            *(module.file for module in self._workspace.modules),
            *(real(root.path) for root in self.failing_roots),
        ]
        others = (file for file in dict.fromkeys(files) if file not in self.project.texts)
        return list(filter(None, map(self.project.files.document, others)))

    def worth_recording(self) -> dict[str, tuple[str, ...]]:
        """By path, the qualified names of the functions whose calls could inform or check a rewrite."""
        scopes = [scope for _, scope, _ in self._screened()]
        callers = [call.caller.unit for scope in scopes for call in callers_of(scope)]
        callers += failures.reached_by(root for scope in scopes for root in failures.roots_failing_in(scope))
        callers += self._entries()
        # A trial trace starts from the state in the function that holds the doubtful call.
        costly = [scope for scope in scopes if heat_of(scope).is_costly(scope.body)]
        callers += [scope.unit for scope in reached_from(costly)][:_FEW_FUNCTIONS]
        # Any function may turn out to be where the time goes. If there are few, watching all saves a second run.
        modules = (module for module in self._workspace.modules if module.file in self.project.texts)
        everything = [scope for module in modules for scope in (*module.functions, module.scope)]
        scopes += everything if len(everything) <= _FEW_FUNCTIONS else []
        found: dict[str, dict[str, None]] = {}
        for scope in (
            *scopes,
            *(caller for caller in callers if caller.parent and self.project.may_edit(caller.module)),
        ):
            found.setdefault(scope.module.path, {}).update(dict.fromkeys(_with_nested(scope)))
        return {path: tuple(names) for path, names in found.items()}

    def _screened(self) -> list[Screened]:
        found: list[Screened] = []
        followed: dict[Root, Options] = {}
        for one in self.asked:
            with self._blaming(one.path):
                file = self._open(one)
                own = list(self._screen(file, (*file.module.functions, file.module.scope))) if file else []
                if file and one.options.follow and not one.options.functions and self.project.spreads:
                    screened = {scope for _, scope, _ in own}
                    for scope in (*file.module.functions, file.module.scope):
                        with self._isolating(scope):
                            followed |= dict.fromkeys(_roots_at(scope, scope in screened), one.options)
                found += own
        options = next(iter(followed.values()), self.asked[0].options)
        entries = (root for entry in self._entries() for root in roots_of(entry))
        return [*found, *self._failing_elsewhere([*followed, *entries], replace(options, quiet=True, functions=()))]

    def _failing_elsewhere(self, roots: Sequence[Root], options: Options) -> Iterator[Screened]:
        """What fails under these roots in files that were not asked for."""
        others = [scope for scope in failures.reached_by(roots) if scope.module.file not in self.project.texts]
        for scope in filter(lambda scope: self.project.may_edit(scope.module), others):
            with self._isolating(scope):
                if scope.parent is None or failures.failing_parts(scope) or "jit" in scope.words:
                    yield from self._screen(self._workspace.open(scope.module, options), [scope])

    def _screen(self, file: File, scopes: Sequence[Scope]) -> Iterator[Screened]:
        screen = Screen(file)
        for scope in scopes:
            with self._isolating(scope):
                yield from ((file, *pair) for pair in screen.scopes([scope]))

    @contextmanager
    def _isolating(self, scope: Scope) -> Iterator[None]:
        """A fault of ours in one function costs only that function."""
        try:
            yield
        except Exception as error:
            if is_debugging():
                raise
            self._faults[scope.module.path].append(fault_in(scope, error))

    @contextmanager
    def _blaming(self, path: str) -> Iterator[None]:
        """What goes wrong with one file costs only that file."""
        try:
            yield
        except Exception as error:
            if is_debugging() and not isinstance(error, SourceError):
                raise
            self.errors[path] = error

    def _open(self, one: Asked) -> File | None:
        project, path, options = self.project, real(one.path), one.options
        observed = project.observations(path)
        is_of_interest = (
            options.port
            or observed
            or any(path == entry for entry, _ in project.entries)
            or may_hold_arrays(one.text, quiet=options.quiet)
        )
        if not (is_of_interest or project.files.is_used_with_jax(path)):
            check_syntax(one.text, one.path)
            return None
        try:
            module = project.modules.get(path) or Module(
                tree_of(one.text), split_lines(one.text), one.path, observed, project
            )
        except SourceError as error:
            raise SourceError(one.path, error.cause, error.line) from None
        return self._workspace.open(module, options)

    def _change(self, group: Sequence[Attempt], roots: Collection[FailingRoot]) -> Change | None:
        whole, findings = with_companions(group), findings_of(group)
        if not whole or not findings:
            return None
        scopes = [done.scope for done in whole]
        paths = tuple(dict.fromkeys([findings[0].path, *(scope.module.path for scope in scopes)]))
        reach = cache(lambda: _places(call.callee for s in reached_from(scopes) for call in callees_of(s)))
        seconds = max(heat_of(scope).seconds(scope.body) if scope.observed else 0.0 for scope in scopes)
        functions = tuple(done.scope.name for done in whole if not done.only_converts)
        build = partial(candidates, group)
        return Change(findings, functions, build, paths, _places(scopes), reach, tuple(sorted(roots)), seconds)


def _roots_at(scope: Scope, is_screened: bool) -> Iterator[Root]:
    """Those that are spelt in it, and those above what fails in it."""
    if not TRANSFORMS.isdisjoint(scope.module.identifiers(scope)):
        handed = (call for call in callees_of(scope) if call.is_handed)
        roots = (*roots_of(scope), *(Root(call.callee, call.wrappers) for call in handed))
        yield from (root for root in roots if root.transform.traces)
    yield from failures.roots_failing_in(scope) if is_screened else ()


def _places(scopes: Iterable[Scope]) -> frozenset[tuple[str, str]]:
    return frozenset((scope.module.path, scope.unit.name) for scope in scopes)


def _proposal(path: str, attempts: Sequence[Attempt], changes: Sequence[Change], faults: list[Refusal]) -> Proposal:
    sessions = [done.session for done in attempts if done.scope.module.path == path]
    fixable = [finding for change in changes for finding in change.findings if finding.path == path]

    def untouched(items: Iterable[Located]) -> list[Located]:
        return [item for item in items if not any(finding.line == item.line for finding in fixable)]

    remarks = untouched(remark for session in sessions for remark in session.remarks)
    own = (change for change in changes if change.paths[0] == path)
    return Proposal(
        changes=tuple(sorted(own, key=lambda change: change.findings[0].line)),
        findings=_in_order([*fixable, *remarks]),
        refusals=_in_order([*faults, *untouched(refusal for session in sessions for refusal in session.refusals)]),
        passed_over=_in_order(untouched(passed for session in sessions for passed in session.passed_over)),
    )


def propose(
    text: str, options: Options = DEFAULTS, *, path: str = "<string>", observations: Observations | None = None
) -> Proposal:
    """For one file, which is the only one that its changes edit. Raises `SourceError` if it cannot be parsed."""
    observed: Mapping[Path, Observations | None] = {real(path): observations}
    engine = Engine([Asked(path, text, options)], observations=observed.get)
    proposals = engine.proposals()
    if path in engine.errors:
        raise engine.errors[path]
    return proposals[path]


def _with_nested(scope: Scope) -> Iterator[str]:
    yield scope.name
    for node in scope.own_nodes if scope.parent else ():
        if isinstance(node, ast.FunctionDef):
            yield from _with_nested(scope.nested(node))


def _in_order(items: Iterable[Located]) -> tuple[Located, ...]:
    return tuple(sorted({(item.line, item.rule): item for item in items}.values(), key=lambda item: item.line))
