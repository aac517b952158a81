import sys
import textwrap
import venv
from pathlib import Path

import jax
import pytest

from jaxrewrite.assumptions import Assumption
from jaxrewrite.model import Candidate, Seen
from jaxrewrite.verify import Checker, CheckSettings, Recording

LIBRARY = """
import threading

import jax
import jax.numpy as jnp

from .settings import GAIN


class Filter:
    def __init__(self, taps):
        self.params = {"taps": taps}
        self.lock = threading.Lock()
        self.stream = (n for n in range(3))

    def apply(self, signal, squash):
        total = GAIN * 2
        for k in range(len(self.params["taps"])):
            total = total + self.params["taps"][k] * squash(signal[k])
        return total


def noisy(key, picks):
    return jax.random.normal(key, (5,))[picks] * 2


@jax.jit
def only_traced(rows):
    return rows.sum(1) * 2


def huge(image):
    total = 0.0
    if len(image) < 100:
        for row in image:
            total += row[0] * 2
    return total + image.mean() * 2


def saving(xs, path):
    ys = xs + 1
    with open(path, "w") as file:
        file.write("result")
    for _ in range(2):
        ys = ys * 2
    return ys


def in_child(xs):
    return xs * 2
"""
SCRIPT = """
import subprocess, sys
import jax, jax.numpy as jnp
from pkg import library

shift = 0.5
library.Filter(jnp.arange(3.0)).apply(jnp.ones(3), lambda v: jnp.tanh(v) + shift)
library.noisy(jax.random.key(1), jnp.array([4, 0]))
library.only_traced(jnp.ones((3, 2)))
library.huge(jnp.ones((900, 700)))
library.saving(jnp.ones(3), "saved.txt")
subprocess.run([sys.executable, "-c", "from pkg.library import *; in_child(jnp.ones(7))"], check=True)
data = jnp.array([float(line) for line in open("data.txt")])
scaled = []
for value in data:
    scaled.append(value * 2)
scaled = jnp.stack(scaled)
print("sum", scaled.sum(), __name__, sys.argv[1:])
sys.exit(3)
"""


@pytest.fixture(scope="module")
def library(project):
    (project / "pkg").mkdir()
    (project / "pkg/__init__.py").write_text("from pkg.library import Filter\n")
    (project / "pkg/settings.py").write_text("GAIN = 1.5\n")
    (project / "pkg/library.py").write_text(LIBRARY)
    (project / "script.py").write_text(SCRIPT)
    (project / "data.txt").write_text("1\n2\n4\n")
    return project / "pkg/library.py"


@pytest.fixture(scope="module")
def recording(checker, project, library, tmp_path_factory):
    targets = {library: (), project / "script.py": ("<module>",)}
    return checker.record(f"{sys.executable} script.py now", targets, directory=tmp_path_factory.mktemp("kept"))


def test_the_command_runs_undisturbed_and_may_fail(recording):
    assert (recording.status, recording.output.strip()) == (3, "sum 14.0 __main__ ['now']")


def test_observations(recording, library):
    seen = recording.observations(library)
    entry = seen["Filter.apply"].entries[0]
    assert entry["self.params['taps']"] == Seen("jax", "float32", (3,))
    assert entry["squash"].kind == "callable"
    assert seen["Filter.apply"].exits[0]["k"] == Seen("int", scalar=2)
    assert (seen["only_traced"].eager_calls, seen["only_traced"].traced_calls) == (0, 1)
    assert seen["in_child"].entries[0]["xs"].shape == (7,)


def test_a_kept_recording_is_read_back(recording, library, tmp_path):
    assert Recording.load(recording.directory).observations(library) == recording.observations(library)
    assert Recording.load(tmp_path) is None


@pytest.mark.parametrize("line", ["GAIN * 2", "[picks] * 2", "sum(1) * 2", "row[0] * 2", "ys * 2"])
def test_recorded_calls_are_replayed(checker, recording, library, project, line):
    (project / "saved.txt").write_text("precious")
    right = checker.check(library, LIBRARY, LIBRARY.replace(line, f"{line}.0"), None, recording)
    assert right.agreed and right.recorded > 5 >= right.replayed and not right.generated, right
    assert checker.check(library, LIBRARY, LIBRARY.replace(line, f"{line}.1"), None, recording).status == "differed"
    assert (project / "saved.txt").read_text() == "precious"


def test_top_level_code_of_a_script(checker, recording, project):
    loop = SCRIPT[SCRIPT.index("scaled = []") : SCRIPT.index("print(")]
    old = SCRIPT.replace("sys.exit(3)", "")
    right = checker.check(project / "script.py", old, old.replace(loop, "scaled = data * 2\n"), None, recording)
    assert right.agreed and right.recorded, right
    wrong = checker.check(project / "script.py", old, old.replace(loop, "scaled = data + 1\n"), None, recording)
    assert "result['scaled']" in wrong.reason


def test_a_recorded_call_that_breaks_an_assumption(checker, recording, library):
    boolean = Assumption("boolean", "picks", "`picks` is a boolean array", "noisy")
    candidate = Candidate(form="where", edits=(), assumptions=(boolean,))
    verdict = checker.check(library, LIBRARY, LIBRARY.replace("[picks] * 2", "[picks] * 2.0"), candidate, recording)
    assert verdict.reason == "a recorded call breaks the assumption that `picks` is a boolean array"


def test_a_loud_failure_that_no_recorded_call_meets_is_printed_as_an_assumption(checker, recording, library):
    new = LIBRARY.replace("total = GAIN * 2", "total = GAIN * 2 + [0][: len(self.params['taps'])][0]")
    new = new.replace("for k in range(len", "for k in range(0, len")
    by_hand = checker.check(library, LIBRARY, new, None, recording)
    assert by_hand.agreed and "an axis of length 0" in by_hand.notes[0]
    assert checker.check(library, LIBRARY, new, Candidate(form="scan", edits=()), recording).status == "differed"


def test_an_overrunning_command_keeps_what_it_recorded(tmp_path):
    (tmp_path / "m.py").write_text("import time\ndef f(x):\n    print('in', flush=True)\n    time.sleep(600)\nf(2.5)\n")
    with Checker(CheckSettings(root=tmp_path, run_time_limit=4)) as checker:
        recording = checker.record(f"{sys.executable} -m m", {"m.py": ["f"]})
        assert recording.status is None
        assert recording.observations("m.py")["f"].entries[0]["x"].scalar == 2.5


@pytest.mark.slow
def test_the_projects_own_interpreter_needs_only_its_array_libraries(tmp_path):
    venv.create(tmp_path / ".venv", symlinks=True)
    packages = next((tmp_path / ".venv/lib").glob("*/site-packages"))
    for entry in Path(jax.__file__).parents[1].iterdir():
        if entry.name.startswith(("jax", "numpy", "scipy", "ml_dtypes", "opt_einsum")) and "rewrite" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    (packages / "only_here.py").write_text("TWO = 2\n")
    old = textwrap.dedent("""
        import jax.numpy as jnp
        import only_here
        def f(g, xs):
            return g(xs) * only_here.TWO
    """)
    (tmp_path / "m.py").write_text(old)
    with Checker(CheckSettings(root=tmp_path)) as checker:
        recording = checker.record("python -c 'from m import *; f(lambda v: v + 1, jnp.ones(2))'", {"m.py": ()})
        verdict = checker.check(tmp_path / "m.py", old, old.replace("only_here.TWO", "2"), None, recording)
    assert verdict.agreed and verdict.recorded


WALKER = """
import jax
import jax.numpy as jnp


class Walker:
    def __init__(self, drift):
        self.drift = drift

    def walk(self, x, {key}):
        for _ in range(3):
            {key}, use = jax.random.split({key})
            x = self.drift(x) + jax.random.normal(use)
        return x * 2
"""
WALK = """
import jax
import jax.numpy as jnp
from walker import Walker


def pull(x, by):
    return x * by


jax.vmap(Walker({drift}).walk)(jnp.ones(4), jax.random.split(jax.random.PRNGKey(0), 4))
"""


@pytest.mark.parametrize(
    ("key", "drift"), [("key", "jnp.tanh"), ("k", "lambda x: pull(x, 0.5)"), ("rng", "jax.jit(lambda x: pull(x, 2))")]
)
def test_a_mapped_method_is_replayed_with_its_key_and_the_script_s_functions(key, drift, tmp_path):
    old = WALKER.format(key=key)
    (tmp_path / "walker.py").write_text(old)
    (tmp_path / "main.py").write_text(WALK.format(drift=drift))
    with Checker(CheckSettings(root=tmp_path, device="cpu")) as checker:
        recording = checker.record("python main.py", {tmp_path / "walker.py": (), tmp_path / "main.py": ()})
        verdict = checker.check(tmp_path / "walker.py", old, old.replace("x * 2", "x + x"), None, recording)
    assert (verdict.status, verdict.generated) == ("agreed", 0)


WARMING = """
import jax.numpy as jnp


def warm(level, steps):
    for _ in range(steps):
        level = level + 1000
    return level
"""


def test_a_long_loop_is_compared_from_its_last_recorded_step(checker, project):
    path = project / "warming.py"
    path.write_text(WARMING)
    command = f"{sys.executable} -c 'import warming; warming.warm(warming.jnp.ones(3), 5000)'"
    recording = checker.record(command, {path: ["warm"]})
    wrong = WARMING.replace("for _ in range(steps):\n        level = level + 1000", "level = level + 1000 * steps")
    assert checker.check(path, WARMING, wrong, recording=recording).agreed
    wrong = wrong.replace("return level", "return jnp.where((level > 4e6) & (level < 6e6), 0, level)")
    assert "last recorded step" in checker.check(path, WARMING, wrong, recording=recording).reason


def test_a_difference_is_laid_to_the_callee_that_has_it(checker, project):
    path = project / "layers.py"
    old = "import jax.numpy as jnp\n\n\ndef outer(x):\n    return inner(x) * 2\n\n\ndef inner(x):\n    return x + 1\n"
    path.write_text(old)
    recording = checker.record(f"{sys.executable} -c 'import layers; layers.outer(layers.jnp.ones(3))'", {path: ()})
    new = old.replace("inner(x) * 2", "2 * inner(x)").replace("x + 1", "x + 2")
    assert checker.check(path, old, new, recording=recording).function == "inner"


def test_a_subclass_in_another_file_inherits_a_method_that_the_rewrite_adds(tmp_path):
    old = "import jax.numpy as jnp\nclass Base:\n    def score(self, x):\n        return jnp.sin(x) * self.gain\n"
    new = old.replace("jnp.sin(x)", "self.wave(x)") + "    def wave(self, x):\n        return jnp.sin(x)\n"
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents/__init__.py").write_text("from agents.greedy import Greedy\n")
    (tmp_path / "agents/base.py").write_text(old)
    (tmp_path / "agents/greedy.py").write_text("from agents.base import Base\nclass Greedy(Base):\n    gain = 2\n")
    (tmp_path / "main.py").write_text("import jax.numpy as jnp, agents\nprint(agents.Greedy().score(jnp.ones(3)))\n")
    with Checker(CheckSettings(root=tmp_path, device="cpu")) as checker:
        recording = checker.record("python main.py", {tmp_path / "agents/base.py": ()})
        verdict = checker.check(tmp_path / "agents/base.py", old, new, None, recording)
    assert (verdict.status, verdict.replayed) == ("agreed", 1), verdict
