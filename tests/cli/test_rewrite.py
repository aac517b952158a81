import io
import json
import sys

import nbformat
import pytest
from projects import AGREED, MASKED, RECURRENCE, SQUARES, STENCIL, as_notebook, git, lay_out, read

import jaxrewrite
from jaxrewrite.verify import Measurement, Timing, Verdict

LOOP = "for i in"


def test_a_recorded_rewrite_end_to_end(run):
    driver = "import jax.numpy as jnp, m\nm.squares(jnp.arange(5.0))\n"
    lay_out({"m.py": SQUARES, "drive.py": driver})
    done = run("rewrite", "m.py", "--write", "--run", f"{sys.executable} drive.py")
    assert done.status == 0
    assert "agreed on 1 recorded call and " in done.err
    assert LOOP not in read("m.py")
    assert run("rewrite", "m.py", "--check") == (0, "", "Nothing to rewrite.\n")
    git("apply", "--reverse", stdin=done.out.encode())
    assert read("m.py") == SQUARES


def test_the_python_api_checks_text_that_is_in_no_file(run):
    result = jaxrewrite.rewrite(MASKED)
    [outcome] = result.outcomes
    assert outcome.verdict.agreed
    assert "xs[xs > 0]" not in result.text
    assert [finding.line for finding in jaxrewrite.check(MASKED).findings] == [7]
    assert all(getattr(jaxrewrite, name) for name in jaxrewrite.__all__)


def test_a_snippet_with_undefined_names_gets_a_marked_diff(run):
    snippet = SQUARES.replace("** 2", "** mystery.power")
    lay_out({"m.py": snippet})
    done = run("rewrite", "m.py")
    assert done.status == 0
    assert done.out.startswith("# m.py:6: unchecked: ")
    assert "mystery" in done.err
    git("apply", "--check", stdin=done.out.encode())


def test_verify_tells_by_its_status(run):
    right = MASKED.replace("xs[xs > 0]", "jnp.where(xs > 0, xs, 0)")
    lay_out({"old.py": MASKED, "right.py": right, "wrong.py": right.replace("xs, 0)", "xs, 1)")})
    assert run("verify", "old.py", "right.py").status == 0
    wrong = run("verify", "old.py", "wrong.py", "--function", "positive_total")
    assert wrong.status == 1
    assert "differed" in wrong.out
    assert run("verify", "old.py", "gone.py").status == 2


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.rstrip().encode("utf-8-sig"),
        lambda text: ("# coding: cp1252\n" + text.replace("xs", "größen")).encode("cp1252"),
        lambda text: text.replace("    ", "\t").encode(),
        lambda text: text.replace("    ", "  ").encode(),
    ],
    ids=["crlf", "bom", "cookie", "tabs", "two spaces"],
)
def test_a_file_keeps_the_way_it_was_saved(run, judge, tmp_path, saved):
    lay_out({"plain.py": SQUARES, "saved.py": saved(SQUARES)})
    assert run("rewrite", "--write", "plain.py", "saved.py").status == 0
    assert LOOP not in read("plain.py")
    assert (tmp_path / "saved.py").read_bytes() == saved(read("plain.py"))


def test_the_patch_is_what_write_does(run, judge):
    lay_out({"a.py": SQUARES, "pkg/b.py": MASKED})
    done = run("rewrite", ".", "--check")
    assert (done.status, read("a.py")) == (1, SQUARES)
    git("apply", stdin=done.out.encode())
    patched = read("a.py"), read("pkg/b.py")
    lay_out({"a.py": SQUARES, "pkg/b.py": MASKED})
    run("rewrite", ".", "--write")
    assert (read("a.py"), read("pkg/b.py")) == patched != (SQUARES, MASKED)


@pytest.mark.parametrize(("status", "written"), [("unchecked", True), ("differed", False)])
def test_only_what_agreed_is_written(run, judge, status, written):
    lay_out({"m.py": SQUARES})
    judge.verdict = lambda *_: Verdict(status=status, reason="because")
    done = run("rewrite", "m.py", "--write")
    assert (done.status, done.out, read("m.py")) == (0, "", SQUARES)
    assert f"{status}: because" in done.err
    run("rewrite", "m.py", "--write", "--unchecked")
    assert (read("m.py") != SQUARES) == written


def test_a_caller_has_to_agree_with_its_rewritten_callee_in_place(run, judge, monkeypatch):
    caller = "\n\ndef helper(xs):\n    return positive_total(xs)\n\n\ndef both(xs):\n"
    caller += "    return jnp.sum(xs[xs < 0]) + helper(xs)\n"
    lay_out({"m.py": MASKED + caller})

    def check(self, path, old, new, *_, **__):
        return AGREED if "xs[xs" in new else Verdict(status="differed", reason="x")

    monkeypatch.setattr("jaxrewrite.verify.Checker.check", check)
    done = run("rewrite", "m.py", "--write", "--jobs", "1")
    assert "differed: together with the rewrite of positive_total" in done.err
    assert ("xs[xs > 0]" in read("m.py"), "xs[xs < 0]" in read("m.py")) == (False, True)


def test_a_file_edited_during_the_check_is_not_overwritten(run, judge):
    lay_out({"m.py": SQUARES})
    judge.verdict = lambda *_: lay_out({"m.py": "newer"}) or AGREED
    done = run("rewrite", "m.py", "--write")
    assert (done.status, read("m.py")) == (2, "newer")
    assert "changed since it was read" in done.err


def test_a_fault_of_ours_costs_one_file(run, judge):
    lay_out({"a.py": SQUARES, "b.py": MASKED})
    judge.verdict = lambda name, _: AGREED if name == "b.py" else 1 / 0
    done = run("rewrite", "--write", "a.py", "b.py")
    assert done.status == 2
    assert "a.py: internal error (ZeroDivisionError" in done.err
    assert (read("a.py") == SQUARES, read("b.py") == MASKED) == (True, False)


def test_standard_input_as_a_filter(run, judge, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SQUARES.encode())))
    out = run("rewrite", "-", "--write").out
    assert "def squares(xs):" in out
    assert LOOP not in out
    compile(out, "", "exec")


def test_a_notebook_keeps_all_but_its_code(run, judge):
    imports, function = SQUARES.split("\n\n\n")
    before = as_notebook(f"%matplotlib inline\n{imports}", function, "%timeit squares(xs)")
    lay_out({"n.ipynb": before})
    git("apply", stdin=run("rewrite", "n.ipynb").out.encode())
    after = json.loads(read("n.ipynb"))
    nbformat.validate(after)
    sources = ["".join(cell["source"]) for cell in after["cells"]]
    assert read("n.ipynb") == as_notebook(*sources)
    assert sources[0].startswith("%matplotlib inline\n")
    assert LOOP not in sources[1]
    assert sources[2] == "%timeit squares(xs)"


def race(times):
    def measurement(versions):
        timings = {label: Timing(label=label, jitted_time=times(n)) for n, label in enumerate(versions)}
        return Measurement(function="", timings=timings, device="cpu", origin="given")

    return measurement


def test_tuning_takes_the_fastest_unless_the_size_is_too_small(run, judge):
    lay_out({"m.py": STENCIL})
    usual = run("rewrite", "m.py").out
    judge.measurement = race(lambda n: 0.1 if n == 1 else 1.0)
    assert run("rewrite", "m.py", "--tune", "--size", "xs=1000").out not in (usual, "")
    judge.measurement = race(lambda n: 1e-6 if n == 1 else 1e-5)
    small = run("rewrite", "m.py", "--tune")
    assert small.out == usual
    assert "too small to tell them apart" in small.err


def test_the_cost_of_recompiling_is_noted(run, judge):
    lay_out({"m.py": RECURRENCE})
    assert "outside jit it compiles its loop on every call" in run("rewrite", "m.py").err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--write", "--check"], "cannot go with"),
        (["--size", "9"], "needs --bench, --tune or --port"),
        (["--bench", "--size", "x=big"], "is not N, NAME=VALUE or NAME=SHAPE"),
        (["--function", "cubes"], "no function is named 'cubes'"),
        (["--python", "/no/such/python"], "/no/such/python"),
    ],
)
def test_bad_usage_is_explained(run, arguments, cause):
    lay_out({"m.py": SQUARES})
    done = run("rewrite", "m.py", *arguments)
    assert (done.status, done.out) == (2, "")
    assert cause in done.err
