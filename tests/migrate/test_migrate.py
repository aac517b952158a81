import json
import os
import sys
from pathlib import Path

import pytest
from projects import AGREED, MASKED, RECURRENCE, SQUARES, STENCIL, as_notebook, git, lay_out, read

from jaxrewrite.migrate.cache import Cache, state_folder
from jaxrewrite.model import Observed
from jaxrewrite.verify import Measurement, Recording, Timing, Verdict

PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q -p no:cacheprovider"
FILES = {"a.py": SQUARES, "b.py": MASKED}


def report():
    return json.loads(read(".jaxrewrite_cache/report.json"))


def statuses():
    return {rewrite["path"]: rewrite["status"] for rewrite in report()["rewrites"]}


def untouched():
    return {name for name, text in FILES.items() if read(name) == text}


@pytest.fixture
def project(run, judge):
    lay_out(FILES)
    git("config", "user.name", "Tester")
    git("config", "user.email", "tester@example.com")
    git("add", ".")
    git("commit", "-m", "Start")


def test_a_real_migration_is_checked_timed_and_tested(run):
    test = "import jax.numpy as jnp, a\ndef test(): assert a.squares(jnp.arange(30.0))[3] == 9\n"
    lay_out({"a.py": SQUARES, "test_a.py": test})
    assert run("migrate", "--run", PYTEST, "--write").status == 0
    [rewrite] = report()["rewrites"]
    assert (rewrite["status"], report()["runs"][0]["final"]) == ("written", "1 passed")
    assert "agreed on 1 recorded call and " in rewrite["verdict"]
    assert rewrite["after"]["trace_size"] < rewrite["before"]["trace_size"]


def test_without_write_there_is_a_patch_and_a_clean_tree(run, project):
    lay_out({"n.ipynb": as_notebook(MASKED)})
    done = run("migrate")
    assert (done.status, git("status", "--porcelain")) == (0, "?? n.ipynb\n")
    git("apply", stdin=done.out.encode())
    assert untouched() == set()
    assert statuses() == {"a.py": "proposed", "b.py": "proposed", "n.ipynb": "proposed"}


def test_only_the_rewrite_that_breaks_a_test_is_undone(run, project):
    tests = "import a, b\ndef test_known(): assert 0\ndef test_fine(): pass\n"
    tests += "def test_pins(): assert 'for i' in open('a.py').read()\n"
    lay_out({"test_all.py": tests})
    done = run("migrate", "--run", PYTEST, "--write")
    assert (done.status, untouched()) == (0, {"a.py"})
    assert statuses() == {"a.py": "undone", "b.py": "written"}
    assert "undone: it broke test_all::test_pins\n" in done.err


def test_a_command_that_cannot_run_stops_before_any_write(run, project):
    done = run("migrate", "--run", "no-such-runner", "--write")
    assert (done.status, untouched()) == (1, set(FILES))
    assert "no-such-runner" in report()["runs"][0]["stopped"]


def test_a_loop_is_never_left_to_recompile_on_every_call(run, judge):
    lay_out({"m.py": RECURRENCE})
    run("migrate", "--write")
    assert read("m.py") == RECURRENCE if statuses() == {"m.py": "held"} else "jit" in read("m.py")


@pytest.mark.parametrize(("slow_forms", "status"), [(1, "written"), (9, "held")])
def test_a_slower_form_gives_way_to_another_or_is_held_back(run, judge, monkeypatch, slow_forms, status):
    def measurement(versions):
        timed.append(versions["rewritten"])
        times = {"original": 0.01, "rewritten": 0.1 if len(timed) <= slow_forms else 0.001}
        timings = {label: Timing(label=label, eager_time=time) for label, time in times.items()}
        return Measurement(function="", timings=timings)

    timed, judge.measurement = [], measurement
    monkeypatch.setattr(Recording, "observations", lambda *_: {"smooth": Observed(eager_calls=3)})
    lay_out({"m.py": STENCIL})
    run("migrate", "--write", "--run", "true")
    assert (statuses(), read("m.py")) == ({"m.py": status}, timed[1] if status == "written" else STENCIL)


def test_a_rerun_resumes_until_a_file_changes(run, project, judge, tmp_path_factory):
    log = tmp_path_factory.mktemp("outside") / "runs.log"
    command = ("migrate", "--run", f"echo ran >> {log}")
    first = run(*command).out
    assert (run(*command).out, len(judge.checked), read(log)) == (first, 2, "ran\n")
    for entry in Path(".jaxrewrite_cache").glob("checks-*/*.json"):
        entry.write_text("{")
    assert (run(*command).out, len(judge.checked)) == (first, 4)
    lay_out({"helper.py": "x = 1\n"})
    run(*command)
    assert len(judge.checked) == 6


def test_undo_restores_uncommitted_work_but_spares_later_edits(run, project):
    unsaved = SQUARES + "# not committed\n"
    lay_out({"a.py": unsaved})
    run("migrate", "--write")
    lay_out({"b.py": "edited afterwards\n"})
    done = run("migrate", "--undo")
    assert (done.status, read("a.py"), read("b.py")) == (1, unsaved, "edited afterwards\n")
    assert read(done.err.split("its original is ")[1].splitlines()[0]) == MASKED


def test_a_disk_that_fills_while_writing_leaves_the_originals(run, project, monkeypatch):
    def replace(source, target, real=os.replace):
        if "backups" in str(target) and untouched() == {"b.py"}:
            raise OSError(28, "No space left on device")
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    done = run("migrate", "--write")
    assert (done.status, untouched()) == (1, set(FILES))
    assert "No space left" in done.err


@pytest.mark.parametrize("by", ["file", "rule"])
def test_commits_leave_other_work_out(run, project, by):
    lay_out({"c.py": MASKED, "staged.txt": "mine"})
    git("add", "staged.txt")
    done = run("migrate", "--write", "--commit", by)
    assert sorted(git("log", "--format=", "--name-only", "HEAD~2..").split()) == ["a.py", "b.py"]
    assert git("status", "--porcelain") == "A  staged.txt\n?? c.py\n"
    assert "c.py is rewritten but not committed" in done.err
    assert read("c.py") == read("b.py") != MASKED


def test_shards_cover_each_file_once_and_merge(run, judge):
    lay_out({f"m{n}.py": MASKED for n in range(8)})
    for shard in (1, 2, 3):
        run("migrate", "--shard", f"{shard}/3", "--report", f"{shard}.json")
    assert sorted(judge.checked) == [f"m{n}.py" for n in range(8)]
    assert "Sites in 8 files: 8 ready to apply." in run("report", "1.json", "2.json", "3.json", "1.json").out
    assert "lacks the shards 2/3" in run("report", "1.json", "3.json").err
    assert run("migrate", "--shard", "0/3").status == 2


def test_two_migrations_do_not_share_a_tree(run, project, tmp_path):
    with state_folder(tmp_path):
        done = run("migrate", "--write")
    assert (done.status, untouched()) == (2, set(FILES))


def test_tests_that_import_an_installed_copy_prove_nothing(run, project, tmp_path_factory):
    installed = tmp_path_factory.mktemp("environment") / "site-packages"
    lay_out({installed / "a.py": SQUARES})
    done = run("migrate", "--write", "--run", f"cd {installed} && python -c 'import a'")
    assert (done.status, untouched()) == (1, set(FILES))
    assert "pip install -e ." in done.err


def test_a_command_that_runs_no_rewrite_does_not_vouch_for_it(run, project):
    done = run("migrate", "--write", "--run", "true", "--function", "squares")
    assert (statuses(), "proves nothing" in done.err) == ({"a.py": "written"}, True)
    assert "the command never runs it" in done.err


def test_the_projects_own_junit_file_is_still_written(run, project, tmp_path_factory):
    junit = tmp_path_factory.mktemp("outside") / "own.xml"
    lay_out({"test_all.py": "def test_fine(): pass\n"})
    run("migrate", "--run", f"{PYTEST} --junitxml={junit}")
    assert (report()["runs"][0]["baseline"], "test_fine" in read(junit)) == ("1 passed", True)


def test_a_cached_verdict_goes_with_a_file_that_it_imported(tmp_path):
    callee, cache = tmp_path / "ignored.py", Cache(tmp_path, "state")
    callee.write_text("GAIN = 1\n")
    cache.put("key", AGREED, [str(callee)])
    assert cache.get("key", Verdict) == AGREED
    callee.write_text("GAIN = 2\n")
    assert cache.get("key", Verdict) is None


def test_files_that_the_command_never_imports_are_skipped(run, judge):
    main = "import jax.numpy as jnp\nimport used\n\nprint(used.squares(jnp.ones(3)))\n"
    lay_out({"main.py": main, "used.py": SQUARES, "idle.py": SQUARES})
    done = run("migrate", "--run", "python main.py")
    assert (set(judge.checked), "skipped: 1." in done.err) == ({"used.py"}, True)
