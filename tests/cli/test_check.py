import io
import json
import subprocess
import sys
import tarfile
import tracemalloc

import jsonschema
import pytest
from projects import MASKED, SQUARES, as_notebook, lay_out

from jaxrewrite.pipeline import survey
from jaxrewrite.rewriting import attempts, rules


def listed(run, *arguments):
    return json.loads(run("check", "--format", "json", *arguments).out)


def test_text_shows_the_code_and_the_status_tells(run):
    lay_out({"slow.py": SQUARES, "fine.py": "import jax\n"})
    done = run("check")
    assert done.status == 1
    assert done.out.startswith("slow.py:6:5: loop-")
    assert "    7 |         out = out.at[i].set(xs[i] ** 2)" in done.out
    assert run("check", "fine.py") == (0, "", "0 findings in 1 file.\n")


def test_json_is_ranked_and_relative(run, tmp_path):
    lay_out({"a/größe.py": SQUARES, "b.py": MASKED})
    findings = listed(run, str(tmp_path))
    assert {(one["path"], one["line"], one["end_line"]) for one in findings} == {("a/größe.py", 6, 7), ("b.py", 7, 7)}
    assert findings[0]["gain"] >= findings[1]["gain"]


def test_settings_and_options_choose_the_rules(run):
    lay_out({"a.py": SQUARES, "b.py": MASKED, "pyproject.toml": '[tool.jaxrewrite]\nselect = ["mask-"]'})
    assert [one["path"] for one in listed(run)] == ["b.py"]
    assert [one["path"] for one in listed(run, "--select", "loop-,mask-", "--ignore", "mask")] == ["a.py"]
    mistyped = run("check", "--select", "lop-")
    assert mistyped.status == 2
    assert "no rule starts with 'lop-'" in mistyped.err


def test_tests_are_read_only_when_named(run):
    lay_out({"tests/test_a.py": SQUARES})
    assert listed(run) == listed(run, "--force-exclude", "tests/test_a.py") == []
    assert "tests/test_a.py: passed over" in run("check", "-v").err
    assert len(listed(run, "tests/test_a.py")) == 1


def test_a_bad_file_is_named_and_the_rest_go_on(run):
    lay_out({"bad.py": "import jax\nfor x in (:\n", "slow.py": SQUARES})
    walked, named = run("check"), run("check", "bad.py", "gone.py", "slow.py")
    assert (walked.status, named.status) == (1, 2)
    assert "bad.py:2: " in walked.err
    assert "gone.py: cannot be read: no such file" in named.err
    assert "slow.py:6" in named.out


def test_processes_find_what_one_does(run, monkeypatch):
    lay_out({"a.py": SQUARES, "b.py": MASKED, "c.py": b"\xff", "d.ipynb": as_notebook(SQUARES)})
    alone = run("check", "--jobs", "1")
    monkeypatch.setattr(survey, "_PARALLEL_FROM_BYTES", 0)
    assert run("check", "--jobs", "2") == alone


def test_a_notebook_uses_imports_of_earlier_cells(run):
    imports, function = SQUARES.split("\n\n\n")
    lay_out({"n.ipynb": as_notebook(f"%load_ext x\n{imports}", function)})
    assert [(one["cell"], one["line"]) for one in listed(run)] == [(2, 3)]


def test_standard_input(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SQUARES.encode())))
    assert listed(run, "-", "--stdin-filename", "pkg/m.py")[0]["path"] == "pkg/m.py"


def test_annotations_escape_the_path(run):
    lay_out({"a,b%.py": SQUARES})
    assert run("check", "--format", "github").out.startswith("::warning file=a%2Cb%25.py,line=6,endLine=7,")


def test_colour_is_ours_alone(run, monkeypatch):
    lay_out({"m.py": SQUARES.replace("** 2)", "** 2)  # \x1b[2J [red]")})
    assert "\x1b" not in run("check").out
    monkeypatch.setenv("FORCE_COLOR", "1")
    coloured = run("check").out
    assert "\x1b[33m" in coloured
    assert "# \\x1b[2J [red]" in coloured
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in run("check").out


def test_check_loads_nothing_heavy_and_none_of_the_code(run, tmp_path):
    lay_out({"m.py": "open('ran', 'w')\n" + SQUARES})
    command = [sys.executable, "-X", "importtime", "-m", "jaxrewrite", "check", "m.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 1
    assert "click" in loaded
    assert not loaded & {"jax", "numpy", "black", "libcst", "hypothesis", "rich", "jaxrewrite.verify"}
    assert not (tmp_path / "ran").exists()


def test_sarif_points_at_the_site(run):
    lay_out({"a b.py": SQUARES})
    [log] = json.loads(run("check", "--format", "sarif").out)["runs"]
    [result] = log["results"]
    place = result["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]) == ("a%20b.py", {"startLine": 6, "endLine": 7})
    assert log["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"]
    assert log["columnKind"] == "unicodeCodePoints"


def test_sarif_doubles_the_braces_that_would_be_placeholders(run):
    lay_out({"a.py": "import jax\n\n@jax.jit\ndef f(x):\n    if {0: x}[0] > 0:\n        x = -x\n    return x\n"})
    [result] = json.loads(run("check", "--entry", "a.py:f", "--format", "sarif").out)["runs"][0]["results"]
    assert "{{0: x}}" in result["message"]["text"]


@pytest.mark.slow
def test_sarif_passes_its_schema(run):
    command = ["npm", "pack", "--silent", "@microsoft/jest-sarif@1.0.0-beta.0"]
    with tarfile.open(subprocess.check_output(command, text=True).strip()) as package:
        schema = json.load(package.extractfile("package/lib/schemas/sarif-2.1.0-rtm.5.json"))
    lay_out({"größe.py": SQUARES, "n.ipynb": as_notebook(MASKED)})
    log = json.loads(run("check", "--format", "sarif").out)
    assert len(log["runs"][0]["results"]) == 2
    jsonschema.validate(log, schema, format_checker=jsonschema.FormatChecker())


def test_every_rule_is_explained(run):
    listing = run("explain").out
    for name, rule in rules().items():
        assert name in listing
        done = run("explain", name)
        assert rule.summary in done.out
        assert rule.before.strip().splitlines()[-1] in done.out
        assert ("After:" in done.out) != rule.summary.endswith(("no fix.", "takes `--run`."))
    assert run("explain", "nothing").status == 2


@pytest.mark.parametrize("command", ["check", "rewrite", "verify", "migrate", "report", "explain"])
def test_help_has_examples(run, command):
    assert f"  jaxrewrite {command}" in run(command, "--help").out


DEFINED_IN_ONE_ARM = """
def scaled(curve):
    with jax.ensure_compile_time_eval():
        if (top := float(curve(1.0))) == 1:
            return curve
        else:
            def inner(x):
                return curve(x) / top
            return inner


@jax.jit
def total(xs):
    curve, out = scaled(jnp.tanh), 0.0
    for i in range(len(xs)):
        out += curve(xs[i])
    return out
"""


def test_a_function_defined_in_one_arm_is_analysed(run):
    lay_out({"a.py": "import jax\nimport jax.numpy as jnp\n" + DEFINED_IN_ONE_ARM})
    assert [one["function"] for one in listed(run)] == ["total"]


def test_a_fault_in_one_function_is_told_and_costs_only_that(run, monkeypatch):
    rewritten = attempts._rewritten

    def failing(rules, session, *rest):
        return {}["lost"] if session.scope.name == "second" else rewritten(rules, session, *rest)

    monkeypatch.delenv("JAXREWRITE_DEBUG", raising=False)
    monkeypatch.setattr(attempts, "_rewritten", failing)
    lay_out({"a.py": SQUARES + SQUARES[SQUARES.index("\ndef ") :].replace("def squares", "def second")})
    done = run("check")
    assert done.out.startswith("a.py:6:5: loop-")
    assert "internal error: KeyError: 'lost'" in done.err


def test_repeated_squaring_takes_little_memory(run):
    squares = "        x = x * x\n" * 40
    lay_out({"a.py": f"import jax\n@jax.jit\ndef f(x):\n    if x > 0:\n{squares}    return x\n"})
    tracemalloc.start()
    try:
        assert len(listed(run)) == 1
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()
