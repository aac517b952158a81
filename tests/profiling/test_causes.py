"""What the profiler makes of real programs. Each line that matters ends with a comment that names it.

Such a line runs long enough for many samples, so that a few stray ones cannot decide its cause.
"""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from projects import lay_out

from jaxrewrite.runner.profiler import pause_after
from jaxrewrite.verify import Checker, CheckSettings
from jaxrewrite.verify.costs import main_cause

needs_names = pytest.mark.skipif(jax.__version__ == "0.6.0", reason="its events do not name what is compiled")
EVERY_CAUSE = """\
import functools, itertools, sys, threading, time
import jax, jax.numpy as jnp, numpy as np

sys.path.insert(0, sys.argv[1])
import loader


def repeat(action, seconds=0.8):
    action()
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        action()


@jax.jit
def heavy(w):
    return jnp.tanh(w @ w).sum()


def add(x, by):  # It shares its name with an operation of JAX's.
    return x * by


def chain(x, steps):
    for _ in range(steps):
        x = jnp.sin(x) + 1
    return x


def apply(x):
    @jax.jit  # defined
    def scaled(x):
        return x * 2

    return scaled(x)


x, big, table, host = np.ones(4, "float32"), jnp.ones((1200, 1200)), jnp.zeros((1024, 1024)), np.zeros(8)
x, index = jnp.asarray(x), jnp.asarray(3)
jnp.cumsum(jnp.sort(jnp.exp(x))).std()  # first
jax.jit(functools.partial(chain, steps=600))(x)  # partial
repeat(lambda: jnp.sin(x))  # dispatch
heavy(big)


def wait():
    loss = heavy(big)
    float(loss)  # wait


repeat(wait)
repeat(lambda: host[index])  # transfer
repeat(lambda: table.at[0].set(1.0))  # copy
repeat(lambda: jax.grad(jnp.sin)(1.0))  # grad
by_value, numbers = jax.jit(add, static_argnums=1), itertools.count(5)
repeat(lambda: apply(x))
repeat(lambda: by_value(x, next(numbers)))  # static
repeat(lambda: by_value(np.ones(next(numbers)), 7))  # shape
repeat(lambda: jax.lax.scan(lambda total, item: (total + item, None), 0.0, x))  # scan
repeat(loader.load)  # library
worker = threading.Thread(target=repeat, args=(lambda: jnp.sin(x),))  # thread
worker.start()
for thread in threading.enumerate():
    if thread is not threading.current_thread():
        thread.join()  # join
"""


class Profiled:
    def __init__(self, folder, program, arguments=""):
        (folder / "main.py").write_text(program)
        with Checker(CheckSettings(root=folder)) as checker:
            recording = checker.record(f"python main.py {arguments}", {})
            self.ledger, self.seconds, self.printed = recording.ledger, recording.seconds, recording.printed
        assert recording.status == 0, recording.output
        lines = enumerate(program.splitlines(), 1)
        self._lines = {found[1]: number for number, text in lines if (found := re.search(r"# (\w+)$", text))}

    def at(self, name):
        return [spent for spent in self.ledger.spent if self._lines[name] in (line for _, line in spent.stack)]

    def kinds_at(self, name):
        return {spent.kind for spent in self.at(name)}


@pytest.fixture(scope="module")
def every_cause(tmp_path_factory):
    library = tmp_path_factory.mktemp("envs") / "jax" / "lib"
    library.mkdir(parents=True)
    (library / "loader.py").write_text("def load():\n    return sum(k * k for k in range(100_000))\n")
    return Profiled(tmp_path_factory.mktemp("project"), EVERY_CAUSE, str(library))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("first", "first use"),
        pytest.param("wait", "compiled", marks=needs_names),
        ("transfer", "transfer"),
        ("library", "other"),
        pytest.param("partial", "compile", marks=needs_names),
    ],
)
def test_time_that_is_not_eager_dispatch_is_not_called_so(every_cause, name, kind):
    assert main_cause(every_cause.at(name))[0] == kind


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("dispatch", "dispatch", ""),
        ("grad", "retrace", "`grad` outside jit"),
        ("copy", "copy", "`.at[].set` copies the whole array (float32[1024, 1024], 4 MB)"),
        pytest.param("defined", "redefined", "`scaled` is made and jitted anew", marks=needs_names),
        pytest.param("static", "new value", "the static `by` of `add`", marks=needs_names),
        pytest.param("shape", "new shape", "`x` of `add` changes its shape", marks=needs_names),
        pytest.param("scan", "new function", "`scan` gets a new function as `f`", marks=needs_names),
    ],
)
def test_what_comes_after_the_first_call_has_its_true_cause(every_cause, name, kind, words):
    found, why = main_cause(spent for spent in every_cause.at(name) if spent.kind not in ("first use", "compile"))
    assert (found, words in why) == (kind, True), why


def test_a_thread_has_the_time_for_which_the_main_one_waits(every_cause):
    def seconds(name):
        return sum(spent.seconds for spent in every_cause.at(name))

    kind, _ = main_cause(every_cause.at("thread"))
    assert (kind, all(spent.is_aside for spent in every_cause.at("thread"))) == ("dispatch", True)
    assert seconds("join") < seconds("thread")


@pytest.mark.parametrize("period", [0.01, 0.02, 0.04, 0.08, 0.12])
@pytest.mark.parametrize("start", [0.0, 60.0])
def test_the_samples_do_not_fall_in_step_with_a_loop(start, period):
    now, chance, quarters = start, random.Random(0), [0.0] * 4
    while now < start + 60:
        now += (pause := pause_after(now, chance))
        quarters[int(now % period / period * 4)] += pause / 60
    assert quarters == pytest.approx([0.25] * 4, abs=0.05)


def test_a_watched_script_draws_what_it_draws_alone(tmp_path):
    program = "import random, time\nrandom.seed(1)\ntime.sleep(0.3)\nprint(random.random())\n"
    assert Profiled(tmp_path, program).printed == f"{random.Random(1).random()}\n"


POOL = """\
import multiprocessing, sys, time


def work(_):
    import jax.numpy as jnp

    x = jnp.sin(jnp.ones(8))
    end = time.perf_counter() + 1
    while time.perf_counter() < end:
        x = jnp.sin(x)  # work


if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        pool.map(work, [0, 1], chunksize=1)
"""


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_the_workers_of_a_pool_are_seen_and_share_the_clock(tmp_path, method):
    profiled = Profiled(tmp_path, POOL, method)
    assert main_cause(profiled.at("work"))[0] == "dispatch"
    assert all(spent.is_aside for spent in profiled.at("work"))
    assert sum(spent.seconds for spent in profiled.ledger.spent if spent.kind != "idle") <= profiled.seconds


COLLECTING = """\
import gc, threading, time

main = threading.get_ident()
gc.callbacks.append(lambda *_: threading.get_ident() == main or time.sleep(0))
gc.set_threshold(1)


def deep(k):
    return [deep(k - 1)] if k else 0


end = time.perf_counter() + 1.5
while time.perf_counter() < end:
    deep(600)
"""


def test_a_collection_in_the_sampler_does_not_crash_the_program(tmp_path):
    assert Profiled(tmp_path, COLLECTING).ledger.spent


ITSELF = "import sys\nprint(sys.path, sys.argv, __file__, __spec__, __name__, sys.gettrace(), sorted(globals()))\n"


def test_a_watched_script_starts_as_it_does_alone(tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "main.py").write_text(ITSELF)
    alone = subprocess.run([sys.executable, "tools/main.py", "-x"], cwd=tmp_path, capture_output=True, text=True)
    with Checker(CheckSettings(root=tmp_path, python=sys.executable)) as checker:
        recording = checker.record("python tools/main.py -x", {tmp_path / "tools" / "main.py": ()})
        assert recording.observations(tmp_path / "tools" / "main.py")["<module>"].eager_calls == 1
    assert recording.printed == alone.stdout


TWO_LOOPS = """\
import random
import jax.numpy as jnp


def settle(x, steps):
    for _ in range(steps):
        x = jnp.sin(x) * 0.5 + x[0]
    return x


def wander(x, steps):
    for _ in range(steps):
        x = x[random.randrange(2) :]
        x = jnp.append(x, x[0])
    return x


print(settle(jnp.ones(8), 8000), len(wander(jnp.ones(8), 40)))
"""


@pytest.mark.slow
def test_the_profile_offers_what_migrate_proposes_and_says_why_not(run):
    lay_out({"main.py": TWO_LOOPS})
    spots = json.loads(run("profile", "--run", "python main.py", "--format", "json-tree").out)["spots"]
    run("migrate", "--run", "python main.py")
    report = json.loads(Path(".jaxrewrite_cache/report.json").read_text())
    offered = {(spot["function"], *spot["rules"]) for spot in spots if spot["rules"]}
    assert offered == {(one["function"], *one["rules"]) for one in report["rewrites"]} != set()
    left = next(spot for spot in spots if spot["function"] == "wander")
    assert left["advice"] and any(left["reason"].startswith(one["reason"]) for one in report["refusals"])
