"""Where a migration spends its checks and its runs of the command, and what stands in for a check."""

import json
import math
import time

import pytest
from projects import AGREED, SQUARES, lay_out, read

from jaxrewrite.migrate import gains, suite
from jaxrewrite.pipeline import timing
from jaxrewrite.project import hot_spots
from jaxrewrite.verify import Checker, Verdict

NO_REPLAY = Verdict(status="unchecked", reason="it needs a camera", lacks="replay")
MIGRATE = ("migrate", "--write", "--run", "python main.py")
CALLER = """

def table(rows):
    out = jnp.zeros(rows.shape[0])
    for i in range(rows.shape[0]):
        out = out.at[i].set(jnp.sin(rows[i]).sum())
    return squares(out)
"""
TWO_WAYS = """\
import jax.numpy as jnp


def squares(xs, halve=False):
    out = jnp.zeros(xs.shape[0])
    if halve:
        for i in range(xs.shape[0]):
            out = out.at[i].set(xs[i] / 2)
    for i in range(xs.shape[0]):
        out = out.at[i].add(xs[i] ** 2)
    return out
"""


def rewrites():
    return json.loads(read(".jaxrewrite_cache/report.json"))["rewrites"]


def main(*lines):
    return "\n".join(["import jax.numpy as jnp", "import a", *lines, ""])


@pytest.fixture
def untimed(monkeypatch):
    """How long a run takes is the benchmark's business."""
    monkeypatch.setattr(gains, "without_gain", lambda *_: None)
    monkeypatch.setattr(timing, "LEAST_GAIN", 0)
    for margin in ("_SOME_SECONDS", "_SPARE_SECONDS"):
        monkeypatch.setattr(suite, margin, 600)


@pytest.mark.parametrize(
    ("module", "line", "status", "verdict"),
    [
        (SQUARES, "print(a.squares(jnp.arange(9.0)))", "written", "confirmed: `python main.py` ran every new line"),
        (SQUARES, "a.squares(jnp.arange(9.0))", "unchecked", "the command gives nothing to compare"),
        (TWO_WAYS, "print(a.squares(jnp.arange(9.0)))", "unchecked", "the command never ran line"),
        (SQUARES, "print(a.squares(jnp.arange(9.0)), len(open('a.py').read()))", "undone", "it needs a camera"),
    ],
    ids=["same", "silent", "idle", "other"],
)
def test_the_command_checks_what_cannot_be_replayed(run, judge, untimed, monkeypatch, module, line, status, verdict):
    # On a slow machine even this command takes long enough for the loop that it skips to be left alone.
    monkeypatch.setattr(hot_spots, "_TELLING", math.inf)
    judge.verdict = lambda *_: NO_REPLAY
    lay_out({"a.py": module, "main.py": main(line)})
    done = run(*MIGRATE)
    [rewrite] = rewrites()
    assert (rewrite["status"], read("a.py") != module) == (status, status == "written"), done.err
    assert verdict in rewrite["verdict"]


def test_the_command_does_not_stand_in_for_a_branch_that_no_input_reached(run, judge, untimed):
    judge.verdict = lambda *_: Verdict(status="unchecked", reason="line 6 never ran", generated=9)
    lay_out({"a.py": SQUARES, "main.py": main("print(a.squares(jnp.arange(9.0)))")})
    run(*MIGRATE)
    assert read("a.py") == SQUARES


def test_a_caller_is_checked_once_against_its_accepted_callee(run, judge, monkeypatch):
    def check(self, path, old, new, candidate, *_, **__):
        checks.append((candidate.functions, old.count("for i"), new.count("for i")))
        return AGREED

    checks = []
    monkeypatch.setattr(Checker, "check", check)
    lay_out({"a.py": SQUARES.replace("\n\n\ndef squares", CALLER + "\n\ndef squares")})
    run("rewrite", "a.py")
    assert checks == [(("squares",), 2, 1), (("table",), 1, 0)]


def test_the_budget_goes_to_the_costliest_code_first(run, untimed, monkeypatch):
    def check(self, *arguments, **options):
        if self.deadline > time.monotonic():
            self.deadline = 0  # The first check takes all of it.
            return AGREED
        return real(self, *arguments, **options)

    real = Checker.check
    monkeypatch.setattr(Checker, "check", check)
    calls = ("import z", "print(a.squares(jnp.ones(2)))", "print(z.squares(jnp.ones(3000)).sum())")
    lay_out({"a.py": SQUARES, "z.py": SQUARES, "main.py": main(*calls)})
    run(*MIGRATE, "--budget", "600", "--jobs", "1")
    assert {one["path"]: one["status"] for one in rewrites()} == {"z.py": "written", "a.py": "unchecked"}
    assert "--budget" in rewrites()[1]["verdict"]


def test_migrate_takes_over_the_run_of_profile(run, judge, untimed, tmp_path_factory, monkeypatch):
    outside = tmp_path_factory.mktemp("outside")
    monkeypatch.setenv("XDG_CACHE_HOME", str(outside))
    count = f"open({str(outside / 'runs')!r}, 'a').write('x')"
    lay_out({"a.py": SQUARES, "main.py": main(count, "print(a.squares(jnp.arange(9.0)))")})
    run("profile", "--run", "python main.py")
    done = run(*MIGRATE)
    assert (read(outside / "runs"), rewrites()[0]["status"]) == ("xx", "written"), done.err
