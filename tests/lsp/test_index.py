"""Analysing a few functions at a time has to end where analysing the whole text does."""

import random

import pytest

from jaxrewrite.lsp.index import Index, Mark
from jaxrewrite.lsp.outline import Outliner
from jaxrewrite.model import Options
from jaxrewrite.rewriting import propose
from jaxrewrite.source import split_lines

OPTIONS = Options(quiet=True)
BRANCHING = "def {}(y):\n    if y < LIMIT:\n        y = helper(y)\n    return y\n"
# Each piece has versions that change what is found in other pieces.
PIECES = [
    ["LIMIT = 0\n", "LIMIT = 0\n\n\n", "LIMIT = 0\nfast = jax.jit(leak)\n"],
    ["def helper(y):\n    return y / 10\n", "def helper(y):\n    open('log', 'w')\n    return y\n", ""],
    [BRANCHING.format("leak"), "# jaxrewrite: ignore\n" + BRANCHING.format("leak")],
    ["def middle(x):\n    return leak(x)\n", "def middle(x):\n    return x\n"],
    ["@jax.jit\ndef top(x):\n    return middle(x)\n", "def top(x):\n    return middle(x)\n"],
    ["", "@jax.jit\n" + BRANCHING.format("twin"), "TEXT = '''\ndef not_code(:\n'''\n"],
    ["@jax.jit\n" + BRANCHING.format("twin"), "def twin(:\n"],
    [
        "class Model:\n    def step(self, y):\n        return y if y > 0 else -y\n"
        f"    {decorator}\n    def run(self, y):\n        return self.step(y)\n"
        for decorator in ("@jax.jit", "")
    ],
]


def settle(index, outliner, text):
    lines = split_lines(text)
    index.follow(lines, outliner.outline(lines))
    while index.pending:
        index.advance()


@pytest.mark.parametrize(("seed", "long_file"), [(0, False), (1, True), (2, False), (3, True)])
def test_any_run_of_edits_ends_as_a_fresh_analysis(seed, long_file, monkeypatch):
    if long_file:
        monkeypatch.setattr("jaxrewrite.lsp.index._LINES_WORTH_OMITTING", 1)
    chance, index, outliner = random.Random(seed), Index("<string>", OPTIONS, refusals=True), Outliner()
    chosen, seen = [piece[0] for piece in PIECES], set()
    for _ in range(60):
        which = chance.randrange(len(PIECES))
        chosen[which] = chance.choice(PIECES[which])
        text = "import jax\n" + "".join(chosen)
        settle(index, outliner, text)
        if "twin(:" not in text:
            sites = (*propose(text, OPTIONS).findings, *propose(text).refusals)
            assert set(index.marks) == set(map(Mark.of, sites)), text
            seen.add(tuple(index.marks))
    assert len(seen) > 5


def test_in_a_long_file_an_edit_still_sees_its_callers_and_callees_at_once():
    filler = "".join(f"class C{n}:\n    @property\n    def p{n}(self):\n        return 1\n" for n in range(120))
    text = "import jax\n" + filler + "".join(piece[0] for piece in PIECES[:5])
    index, outliner = Index("<string>", OPTIONS, refusals=False), Outliner()
    settle(index, outliner, text)
    [before] = index.marks
    lines = split_lines(text.replace("def leak(y):\n", "def leak(y):\n    y = y + 1\n"))
    index.follow(lines, outliner.outline(lines))
    index.advance()
    assert [mark.line for mark in index.marks] == [before.line + 1]
    assert "leak" in index.doubtful


def test_an_edit_leaves_unrelated_functions_alone():
    text = "import jax\n" + "".join(BRANCHING.format(name) for name in "abc") + "def d(y):\n    return a(y)\n"
    index, outliner = Index("<string>", OPTIONS, refusals=True), Outliner()
    settle(index, outliner, text)
    lines = split_lines(text.replace("def a(y):\n", "\n\ndef a(y):\n    y = y + 1\n"))
    index.follow(lines, outliner.outline(lines))
    assert (index.edited, index.doubtful) == ({"a"}, {"d", "<module>"})
