"""One commit for each file or rule. Work that the user has not committed is never swept in."""

from __future__ import annotations

import os
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from jaxrewrite.migrate.tree import Key, Stopped, Tree
from jaxrewrite.pipeline import wording

Grouping = Literal["file", "rule"]


def git(root: Path, *arguments: str) -> str:
    try:
        command = ["git", "--literal-pathspecs", *arguments]
        done = subprocess.run(command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise Stopped(f"--commit needs git: {error.strerror}") from None
    if done.returncode:
        lines = os.fsdecode(done.stderr or done.stdout).strip().splitlines()
        raise Stopped(f"git {arguments[0]} failed: {lines[-1] if lines else done.returncode}")
    return os.fsdecode(done.stdout)


def require_repository(root: Path) -> None:
    git(root, "rev-parse", "--is-inside-work-tree")
    git(root, "var", "GIT_COMMITTER_IDENT")


def committed_files(root: Path, paths: Sequence[str]) -> set[str]:
    """Those of `paths` that git tracks, with no change in the index or the working tree."""
    return {
        path
        for path in paths
        if not git(root, "status", "--porcelain", "--ignored", "--", _real(root, path))
        and git(root, "ls-files", "--", _real(root, path))
    }


def commit(root: Path, tree: Tree, kept: Sequence[Key], clean: set[str], by: Grouping) -> int:
    """Commit the rewrites in the files of `clean`. The tree ends with all of `kept`, whatever happens."""
    groups: dict[str, list[Key]] = defaultdict(list)
    applied: list[Key] = []
    for keys in _sharing_files(tree, kept):
        paths = sorted({path for key in keys for path in tree.paths(key)})
        for key in keys:
            name = ", ".join(paths) if by == "file" else tree.outcome(key).rules[0]
            (groups[name] if clean.issuperset(paths) else applied).append(key)
    try:
        for name, group in sorted(groups.items()):
            applied += group
            tree.set(applied if by == "rule" else kept)
            paths = sorted({_real(root, path) for key in group for path in tree.paths(key)})
            subject = f"Rewrite slow JAX in {name}" if by == "file" else f"Rewrite slow JAX by rule {name}"
            git(root, "commit", "--quiet", "-m", subject, "-m", _body(tree, group), "--", *paths)
    finally:
        tree.set(kept)
    return len(groups)


def _sharing_files(tree: Tree, kept: Sequence[Key]) -> list[list[Key]]:
    """The rewrites, in sets that have no file in common. No commit holds half of a rewrite."""
    found: list[tuple[set[str], list[Key]]] = []
    for key in kept:
        paths = set(tree.paths(key))
        joined = [other for other in found if other[0] & paths]
        found = [other for other in found if other not in joined]
        found.append((paths.union(*(own for own, _ in joined)), [*(k for _, keys in joined for k in keys), key]))
    return [keys for _, keys in found]


def _real(root: Path, path: str) -> str:
    return os.path.relpath(os.path.realpath(root / path), os.path.realpath(root))


def _body(tree: Tree, group: Sequence[Key]) -> str:
    lines = []
    for outcome in map(tree.outcome, group):
        lines.append(f"- {outcome.function} ({', '.join(outcome.rules)}): {outcome.verdict}")
        lines += [f"  Assumes {assumption}" for assumption in wording.assumptions(outcome)]
    return "\n".join(lines)
