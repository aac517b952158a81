"""A change to several files is written, committed and undone as one, and `check` does not depend on order."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from projects import MASKED, SQUARES, git, lay_out, read

from jaxrewrite.verify import Verdict

FILES = {
    "lib.py": """\
import jax.numpy as jnp


def any_over(xs, limit):
    for i in range(xs.shape[0]):
        if jnp.abs(xs[i]) > limit:
            return True
    return False
""",
    "main.py": "import jax.numpy as jnp\nfrom lib import any_over\n\nprint(any_over(jnp.ones(30), 0) is True)\n",
}


def changed():
    return {name for name, text in FILES.items() if read(name) != text}


@pytest.fixture
def project(run, judge):
    lay_out(FILES)
    git("config", "user.name", "Tester")
    git("config", "user.email", "tester@example.com")
    git("add", ".")
    git("commit", "-m", "Start")


def test_naming_one_file_also_edits_the_caller_that_has_to_convert(run, project):
    assert "+++ b/main.py" in run("rewrite", "lib.py", "--write").out
    assert changed() == set(FILES)
    assert "bool(any_over(" in read("main.py")


def test_no_file_is_edited_if_the_change_differs(run, judge, project):
    judge.verdict = lambda *_: Verdict(status="differed", reason="it does")
    run("rewrite", ".", "--write")
    assert not changed()


def test_it_is_one_commit(run, project):
    assert run("migrate", "--write", "--commit", "file").status == 0
    assert set(git("show", "--name-only", "--format=", "HEAD").split()) == set(FILES)
    assert git("rev-list", "--count", "HEAD").strip() == "2"


def test_it_is_undone_as_one(run, project):
    run("migrate", "--write")
    assert changed() == set(FILES)
    run("migrate", "--undo")
    assert not changed()


def test_findings_depend_neither_on_order_nor_on_hashing(run):
    filler = "# " + "-" * 200_000 + "\n"
    lay_out({"a.py": SQUARES + filler, "b.py": MASKED + filler, "c.py": MASKED + filler, **FILES})
    names = sorted(map(str, Path().glob("*.py")))

    def findings(seed, *arguments):
        command = [sys.executable, "-m", "jaxrewrite", "check", "--format", "json", *arguments]
        return subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONHASHSEED": seed}).stdout

    first = findings("1", "--jobs", "1", *names)
    assert first.count(b"rule") >= 4
    assert findings("2", "--jobs", "2", *reversed(names)) == first
