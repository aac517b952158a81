"""`verify --against` on real repositories, with the real check."""

import json
import os
import shutil
from pathlib import Path

import pytest
from projects import git, lay_out, state_of

from jaxrewrite.verify.isolation import NO_OVERLAY_VARIABLE

JAX = "import jax\nimport jax.numpy as jnp\n"


def commit(files):
    lay_out(files)
    git("add", "--all")
    git("commit", "--quiet", "-m", "Old")


def verify(run, *arguments, command="python main.py"):
    """The exit status, each function's row by its name, and the command's row."""
    done = run("verify", "--against", "HEAD", "--run", command, "--format", "json", *arguments)
    assert done.out, done.err
    found = json.loads(done.out)
    return done.status, {row["function"]: row for row in found["functions"]}, found["command"]


def statuses(rows):
    return {name: row["status"] for name, row in rows.items()}


def test_what_cannot_be_compared_gets_a_clear_message(run):
    def message(*arguments):
        done = run("verify", "--run", "python main.py", *arguments)
        assert done.status == 2
        return done.err

    assert "has no commit yet" in message("--against", "HEAD")
    commit({"main.py": "def f(): pass\n"})
    assert "git knows no revision 'mian'" in message("--against", "mian")
    assert "git knows no revision '--output=x'" in message("--against=--output=x")
    assert "nowhere is neither in the working tree nor in HEAD" in message("--against", "HEAD", "nowhere")
    assert "no function named 'f' differs" in message("--against", "HEAD", "--function", "f")
    assert "Give two modules" in message("main.py")
    done = run("verify", "--against", "HEAD", "--run", "python main.py")
    assert (done.status, done.out) == (3, "unchecked: no file of the project differs from HEAD\n")
    lay_out({"main.py": "\ndef f(:\n"})
    assert "main.py:2: syntax error" in message("--against", "HEAD")
    shutil.rmtree(".git")
    assert "--against needs a git repository" in message("--against", "HEAD")


LISTING = """\
import pathlib
names = sorted(str(path) for path in pathlib.Path().rglob("*.txt"))
print(names, [pathlib.Path(name).read_text() for name in names])
pathlib.Path("result.csv").write_text("1.5")
"""


@pytest.mark.parametrize("no_overlay", ["", "1"])
def test_the_old_run_sees_the_old_files_and_the_repository_stays_as_it_is(run, monkeypatch, no_overlay):
    monkeypatch.setenv(NO_OVERLAY_VARIABLE, no_overlay)
    commit({"main.py": LISTING, "a.txt": "1", "old/b.txt": "2", "result.csv": "1.5", "same.cfg": ""})
    lay_out({"a.txt": "stashed"})
    git("stash", "--quiet")
    lay_out({"a.txt": "3", "c.txt": "4", "d.txt": "5", "result.csv": "stale"})
    git("add", "c.txt")
    shutil.rmtree("old")
    os.utime("same.cfg", (1, 1))  # This makes `git diff` want to write the index.
    before = state_of(Path.cwd())
    status, _, command = verify(run)
    old, new = "['a.txt', 'd.txt', 'old/b.txt'] ['1', '5', '2']", "['a.txt', 'c.txt', 'd.txt'] ['3', '4', '5']"
    assert (status, f'"{old}" became "{new}"' in command["reason"]) == (1, True), command
    assert state_of(Path.cwd()) == before
    git("checkout", "HEAD", "--", "a.txt", "old")
    git("rm", "--quiet", "--force", "c.txt")
    assert "in result.csv" in verify(run)[2]["reason"]


def test_a_change_outside_the_project_is_never_laid_over_the_real_file(run, monkeypatch):
    beside_the_project = Path("shared.py").absolute()
    commit({"app/pyproject.toml": "", "app/main.py": "print(1)\n", "shared.py": "x = 1\n"})
    lay_out({"app/main.py": "print(2 - 1)\n", "shared.py": "x = 2\n"})
    monkeypatch.chdir("app")
    done = run("verify", "--against", "HEAD", "--run", "python main.py")
    assert (done.status, beside_the_project.read_text()) == (0, "x = 2\n")
    assert "shared.py differs from HEAD, and both runs see it as it is now: it lies outside" in done.err


OLD_MODEL = {
    "main.py": f"{JAX}import scoring\nprint(scoring.total(jnp.arange(3.0), jnp.arange(12.0).reshape(4, 3)))\n",
    "scoring.py": f"{JAX}import model\ndef total(w, xs):\n    return model.outputs(w, xs).sum()\n",
    "model.py": f"""{JAX}from squash import squash
def predict(w, x):
    return squash(jnp.sum(w * x))
def outputs(w, xs):
    return jnp.stack([predict(w, x) for x in xs])
""",
    "squash.py": "def squash(x):\n    return x / 7\n",
}
NEW_MODEL = f"""{JAX}def _scaled(x):
    return x / 7
def predict(w, x):
    return _scaled(jnp.sum(w * x, axis=1))
def outputs(w, xs):
    return predict(w, xs)
"""


def test_a_sample_becomes_a_batch_and_a_helper_moves(run):
    commit(OLD_MODEL)
    lay_out({"model.py": NEW_MODEL})
    os.remove("squash.py")
    status, rows, command = verify(run)
    assert statuses(rows) == dict.fromkeys(("_scaled", "predict", "outputs", "squash"), "agreed")
    assert all(rows[name]["compared_in"] == ["model.py:outputs"] for name in ("_scaled", "predict", "squash"))
    assert (status, command["status"], command["before"]["megabytes"] > 0) == (0, "agreed", True)


@pytest.mark.slow
def test_a_slip_that_the_command_cannot_show_is_laid_to_its_function(run):
    commit(OLD_MODEL)
    lay_out({"model.py": NEW_MODEL.replace("predict(w, xs)", "predict(w, xs[::-1])")})
    done = run("verify", "--against", "HEAD", "--run", "python main.py")
    assert done.status == 1, done.err
    assert done.out.splitlines()[-1].startswith("differed: outputs in model.py"), done.out
    assert "it gives the same output" in done.out and "print(model.outputs(w, xs))" in done.out


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "status"), [(2, "agreed"), (3, "differed")])
def test_a_caller_in_a_file_that_did_not_change_stands_in(run, factor, status):
    files = {
        "main.py": f"{JAX}import user\nuser.use(jnp.arange(3.0))\n",
        "user.py": "import lib\ndef use(x):\n    return lib.scaled(x, *lib.settings())\n",
        "lib.py": "def settings():\n    return ()\ndef scaled(x):\n    return x * 2\n",
    }
    commit(files)
    lay_out({"lib.py": f"def settings():\n    return ({factor},)\ndef scaled(x, by):\n    return x * by\n"})
    row = verify(run, "--function", "scaled")[1]["scaled"]
    assert (row["change"], row["status"], row["compared_in"]) == ("new signature", status, ["user.py:use"])


@pytest.mark.slow
def test_a_caller_that_a_renaming_missed_is_found_though_the_command_never_calls_it(run):
    program = JAX + "def {}(x):\n    return jnp.tanh(x) * 2\ndef layer(x):\n    return gate(x) + x\nprint(1)\n"
    commit({"main.py": program.format("gate")})
    lay_out({"main.py": program.format("_gate")})
    status, rows, _ = verify(run)
    assert (status, rows["_gate"]["compared_in"], "NameError" in rows["_gate"]["reason"]) == (
        1,
        ["main.py:layer"],
        True,
    )


FILTER = """class Filter:
    def __init__(self, taps):
        self.taps = taps{more}
    def apply(self, x):
        return x * {gain}
def smooth(taps, x):
    return Filter(taps).apply(x)
print(smooth(jnp.arange(3.0), jnp.arange(4.0)))
"""


@pytest.mark.slow
def test_an_object_gains_an_attribute(run):
    commit({"main.py": JAX + FILTER.format(more="", gain="self.taps.sum()")})
    lay_out({"main.py": JAX + FILTER.format(more="; self.gain = taps.sum()", gain="self.gain")})
    status, rows, _ = verify(run)
    assert (status, statuses(rows)) == (0, {"Filter.__init__": "agreed", "Filter.apply": "agreed"})


@pytest.mark.slow
@pytest.mark.parametrize(("mask", "status"), [("xs > 0", 0), ("xs > -9", 1)])
def test_an_old_version_that_fails_under_jit_is_run_without(run, mask, status):
    program = JAX + "@jax.jit\ndef total(xs):\n    return {}\nprint(total(jnp.arange(-2.0, 4.0)))\n"
    commit({"main.py": program.format("xs[xs > 0].sum()")})
    lay_out({"main.py": program.format(f"xs.sum(where={mask})")})
    found, rows, command = verify(run)
    assert (found, rows["total"]["status"] == command["status"], command["before"]) == (status, True, None)


WALK = "def walk(key, steps):\n{}\nprint(walk(jax.random.key(0), 6))\n"
STEP_BY_STEP = """\
    place = jnp.zeros(2)
    for _ in range(steps):
        key, own = jax.random.split(key)
        place += 0.5 * jax.random.normal(own, (2,))
    return place
"""
SCANNED = """\
    def step(key, _):
        key, own = jax.random.split(key)
        return key, jax.random.normal(own, (2,))
    return 0.5 * jax.lax.scan(step, key, length=steps - 1)[1].sum(axis=0)
"""
ALL_AT_ONCE = "    return 0.5 * jax.random.normal(key, (steps, 2)).sum(axis=0)"
MAPPED = "    return 0.5 * jax.vmap(lambda own: jax.random.normal(own, (2,)))(jax.random.split(key, steps)).sum(axis=0)"


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        pytest.param(body, *rest, marks=pytest.mark.slow, id=name)
        for name, body, *rest in [
            ("one draw", ALL_AT_ONCE, 3, "split differently"),
            ("one split", MAPPED, 3, "split differently"),
            ("also a slip", MAPPED.replace("0.5", "0.6"), 1, "held at one value"),
            ("same keys, a step less", SCANNED, 1, "and is now"),
            ("one key for all", STEP_BY_STEP.replace("key, own =", "_, own ="), 1, "used more than once"),
        ]
    ],
)
def test_other_random_keys_are_not_a_wrong_number(run, body, status, words):
    commit({"main.py": JAX + WALK.format(STEP_BY_STEP)})
    lay_out({"main.py": JAX + WALK.format(body)})
    found, rows, command = verify(run)
    assert (found, words in rows["walk"]["reason"] + command["reason"]) == (status, True), (rows, command)
    assert rows["walk"]["has_other_keys"] == ("split differently" in command["reason"])
    assert rows["walk"]["status"] == command["status"]


def test_a_script_is_judged_by_what_it_prints_but_for_what_varies(run):
    program = "import os\nprint(os.getpid())\nprint({})\n"
    commit({"main.py": program.format("sum(range(5))")})
    lay_out({"main.py": program.format("5 * 4 // 2")})
    assert statuses(verify(run)[1]) == {"<module>": "confirmed"}
    lay_out({"main.py": program.format("5 * 6 // 2")})
    status, rows, _ = verify(run)
    assert (status, statuses(rows)) == (1, {"<module>": "differed"})


def test_a_command_that_fails_proves_nothing(run):
    commit({"main.py": "print(1)\n"})
    lay_out({"main.py": "print(1)\nraise KeyError('typo')\n"})
    status, _, command = verify(run)
    assert (status, command["details"].splitlines()[-1]) == (1, "| KeyError: 'typo'")
    status, _, command = verify(run, command="python mian.py")
    assert (status, command["reason"].startswith("it fails with both versions")) == (3, True)
