"""The runs of the whole command that decide what is written. The programs look at a.py, in place of running it."""

import json
from pathlib import Path

import pytest
from projects import MASKED, SQUARES, lay_out, read, state_of

from jaxrewrite.migrate import suite
from jaxrewrite.verify.isolation import NO_OVERLAY_VARIABLE
from jaxrewrite.verify.workers import Pool

HEAD = """\
import os, subprocess, sys, time
import helper, importlib.util
for spec in filter(None, map(importlib.util.find_spec, "ab")):  # as an import, without the wait for JAX
    spec.loader.get_code(spec.name)
is_rewritten = "for i" not in open("a.py").read()
day = int(open("day.txt").read()) + 1
open("day.txt", "w").write(str(day))
"""
MIGRATE = ("migrate", "--write", "--run", "python main.py")


@pytest.fixture
def program(run, judge, monkeypatch):
    monkeypatch.setattr(Pool, "warm_up", lambda _: None)
    lay_out({"a.py": SQUARES, "b.py": MASKED, "helper.py": "", "day.txt": "0"})
    return lambda body: lay_out({"main.py": HEAD + body})


def undone():
    rewrites = json.loads(read(".jaxrewrite_cache/report.json"))["rewrites"]
    assert (read("a.py"), read("b.py") == MASKED) == (SQUARES, False)
    [reason] = [rewrite["reason"] for rewrite in rewrites if rewrite["status"] == "undone"]
    return reason


@pytest.mark.parametrize("no_overlay", ["", "1"])
def test_only_sources_change(run, program, monkeypatch, no_overlay):
    monkeypatch.setenv(NO_OVERLAY_VARIABLE, no_overlay)
    program("print(day)\nopen('model.bin', 'wb').write(bytes([0, is_rewritten]))\n")
    before = state_of(Path.cwd())
    lines = run(*MIGRATE).err.splitlines()
    changed = {path for path, _ in state_of(Path.cwd()).items() ^ before.items()}
    assert {path for path in changed if not path.startswith(".jaxrewrite_cache")} == {"a.py", "b.py"}
    assert "will run 2 to 4 times" in lines[0] and "happens on every run" in lines[0]
    assert lines[-1] == "same output (printed, and in day.txt); not compared: model.bin."


@pytest.mark.parametrize("command", [("rewrite", "a.py"), ("verify", "a.py", "a.py"), ("profile",), ("migrate",)])
def test_no_command_moves_the_experiment_on(run, program, tmp_path_factory, command, monkeypatch):
    monkeypatch.setattr("jaxrewrite.verify.Checker.compare", lambda self, *_: self.check("a.py", "", ""))
    outside = tmp_path_factory.mktemp("outside") / "runs"
    program(f"open({str(outside)!r}, 'a').write(str(day))\n")
    done = run(*command, "--run", "python main.py")
    assert (read("day.txt"), read(outside), "will run once" in done.err) == ("0", "1", True)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (
            "print(f'level {0.5 + is_rewritten} (took {time.time() % 1:.3f} s)')",
            "the command's output, where 'level 0.5",
        ),
        ("open('levels.csv', 'w').write(str(0.5 + is_rewritten))", "levels.csv, where '0.5' became '1.5'"),
    ],
)
def test_a_rewrite_that_changes_a_result_is_undone(run, program, body, reason):
    program(body)
    run(*MIGRATE)
    assert reason in undone()


def test_an_experiment_that_moved_on_since_the_last_migration_excuses_nothing(run, program):
    program("print('steady 1, level', day + 100 * is_rewritten)")
    run("migrate", "--run", "python main.py")
    lay_out({"day.txt": "5"})
    assert "Baseline, from an earlier run" in run(*MIGRATE).err
    assert "level 6' became" in undone()


@pytest.mark.parametrize(
    ("runaway", "spare", "reason"),
    [
        ("pass", "_SPARE_SECONDS", "took more than"),
        ("hoard = b'x' * 400_000_000", "_SPARE_MEGABYTES", "needed more than"),
    ],
)
def test_a_trial_that_runs_away_is_stopped(run, program, monkeypatch, runaway, spare, reason):
    monkeypatch.setattr(suite, spare, {"_SPARE_SECONDS": 2, "_SPARE_MEGABYTES": 200}[spare])
    Path("b.py").unlink()
    program(
        f'if is_rewritten:\n    subprocess.run([sys.executable, "-c", "import time; {runaway}; time.sleep(600)"])\n'
    )
    done = run(*MIGRATE)
    assert read("a.py") == SQUARES
    assert f"undone: it broke the command, which {reason}" in done.err and "and was stopped; the original" in done.err


def test_a_source_that_the_user_saves_during_a_trial_keeps_their_text(run, program, monkeypatch):
    def run_suite(checker, command, targets, conditions, *rest):
        if conditions.sources:
            trials.append(sorted(Path(path).name for path in conditions.sources))
            lay_out({"a.py": SQUARES + "# saved\n"})
        return suite.run_suite(checker, command, targets, conditions, *rest)

    trials = []
    monkeypatch.setattr("jaxrewrite.migrate.migration.run_suite", run_suite)
    program("")
    run(*MIGRATE)
    assert (read("a.py"), read("b.py") == MASKED) == (SQUARES + "# saved\n", False)
    assert trials == [["a.py", "b.py"], ["b.py"]]
