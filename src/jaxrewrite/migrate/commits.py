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
    for file, index in kept:
        result = tree.results[file]
        name = result.document.path if by == "file" else result.outcomes[index].rules[0]
        (groups[name] if result.document.path in clean else applied).append((file, index))
    try:
        for name, group in sorted(groups.items()):
            applied += group
            tree.set(applied if by == "rule" else kept)
            paths = sorted({_real(root, tree.results[file].document.path) for file, _ in group})
            subject = f"Rewrite slow JAX in {name}" if by == "file" else f"Rewrite slow JAX by rule {name}"
            git(root, "commit", "--quiet", "-m", subject, "-m", _body(tree, group), "--", *paths)
    finally:
        tree.set(kept)
    return len(groups)


def _real(root: Path, path: str) -> str:
    return os.path.relpath(os.path.realpath(root / path), os.path.realpath(root))


def _body(tree: Tree, group: Sequence[Key]) -> str:
    lines = []
    for file, index in group:
        outcome = tree.results[file].outcomes[index]
        lines.append(f"- {outcome.function} ({', '.join(outcome.rules)}): {outcome.verdict}")
        lines += [f"  Assumes {assumption}" for assumption in wording.assumptions(outcome)]
    return "\n".join(lines)
