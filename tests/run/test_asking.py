"""What the run settles that the text cannot. Programs are rewritten with no numerical check, and then run again."""

import textwrap
from pathlib import Path

import jaxrewrite_transforms
import pytest
from programs import Program, is_same_output

pytestmark = pytest.mark.usefixtures("folder")

LIBRARY = """
import contextlib, itertools, os, time
import jax.numpy as jnp
import numpy as np

_TICKS = itertools.count()

def blend(x): return jnp.tanh(x) * 0.5
def noisy(x): return x + np.random.rand()
def counted(x): return x + next(_TICKS)
def dated(x): return x + (time.time() > 0)
def filed(x): return x + len(open(os.__file__ + 'x'[:0], 'rb').read(0)) + len(os.listdir('.')) * 0
def chatty(x): print(end='.'); return x
def solved(x): return x * float(x[0])
def logged(x, log): log.append(1); return x

@contextlib.contextmanager
def section():
    yield

class Tally:
    def __init__(self): self.n = 0
    def next_state(self, x): self.n += 1; return x
class Damper:
    def next_state(self, x): return x * 0.9
"""


@pytest.fixture(autouse=True)
def installed(tmp_path_factory, monkeypatch):
    """A library that no table lists, and whose text is not the project's."""
    folder = tmp_path_factory.getbasetemp() / "site-packages"
    folder.mkdir(exist_ok=True)
    (folder / "gadgets.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder)


def program_with(body, head="", start="jnp.arange(4.0)", parameters="", arguments=""):
    loop = f"for u in us:\n{textwrap.indent(body, '    ')}\nreturn x"
    lib = f"import gadgets, opt_einsum\n{head}\ndef f(x, us{parameters}):\n{textwrap.indent(loop, '    ')}\n"
    main = f"from lib import *\nLATER = len(sys.argv) > 1\nprint(f({start}, jnp.linspace(0, 1, 12){arguments}))\n"
    return Program(lib=lib, main=main)


SAFELY = "def safely(v):\n    try:\n        return jnp.sqrt(v * v + 1)\n    except ValueError:\n        return v\n"
TREE = "[(jnp.ones(2), jnp.ones(3)), (jnp.ones(1), jnp.ones(2))]"
DICT = "{'speed': jnp.ones(2), 'angle': jnp.zeros(2)}"
HARMLESS = {
    "with": {"body": "with gadgets.section():\n    x = jnp.tanh(x + u)"},
    "with of jax": {"body": "with jax.default_matmul_precision('highest'):\n    x = jnp.tanh(x + x @ x * u)"},
    "del": {"body": "step = x * u\nx = jnp.tanh(x + step)\ndel step"},
    "walrus": {"body": "x = jnp.tanh((y := x + u) * y)"},
    "walrus in a test": {"body": "if (total := jnp.sum(x * u)) > 1:\n    x = x / total"},
    "try in a helper": {"body": "x = safely(x) * u", "head": SAFELY},
    "debug print": {"body": "x = jnp.tanh(x + u)\njax.debug.print('{}', x[0])"},
    "convolve": {"body": "x = jnp.convolve(x, jnp.ones(3) * u, mode='same')"},
    "diff": {"body": "x = jnp.diff(x, prepend=u)"},
    "values of a dict": {"body": "x = {k: v * 0.5 + list(x.values())[0] * u for k, v in x.items()}", "start": DICT},
    "tree map": {"body": "x = jax.tree.map(lambda p: p - u * p, x)", "start": TREE},
    "layers": {"body": "x = [(w - u * w, b + u) for w, b in x]", "start": TREE},
    "library": {"body": "x = gadgets.blend(x + u)"},
    "library in a helper": {"body": "x = g(x + u)", "head": "def g(v):\n    return gadgets.blend(v) + 1\n"},
    "opt_einsum": {"body": "x = jnp.tanh(opt_einsum.contract('i,j->i', x, x) * u)"},
    "a name": {"body": "x = rng.next_state(x) + u", "parameters": ", rng", "arguments": ", gadgets.Damper()"},
}


@pytest.mark.parametrize("case", HARMLESS)
def test_a_harmless_body_is_scanned(case, checker):
    program = program_with(**HARMLESS[case])
    before = program.printed()
    assert program.record(checker=checker).rewrite(), program.reasons()
    assert "lax.scan" in program.texts["lib.py"]
    assert is_same_output(before, program.printed()), program.texts["lib.py"]


SWALLOWS = "def g(v):\n    try:\n        return v * gadgets.solved(v)\n    except Exception:\n        return v\n"
HARMFUL = {
    "draws random numbers on the host": {"body": "x = gadgets.noisy(x) * u"},
    "gives another result each time": {"body": "x = gadgets.counted(x) * u"},
    "reads the clock": {"body": "x = gadgets.dated(x) * u"},
    "uses a file": {"body": "x = gadgets.filed(x) * u"},
    "prints": {"body": "x = gadgets.chatty(x) * u"},
    "cannot be traced: JAX raises ConcretizationTypeError": {"body": "x = gadgets.solved(x) * u"},
    "changes `log`": {"body": "x = gadgets.logged(x, log) * u", "parameters": ", log", "arguments": ", []"},
    "changes `it.n`": {"body": "x = it.next_state(x) + u", "parameters": ", it", "arguments": ", gadgets.Tally()"},
    "catches the error": {"body": "x = g(x) * u", "head": SWALLOWS},
    "shape of `x` changes from step to step: 4 to 6": {"body": "x = jnp.convolve(x, jnp.ones(3) * u)"},
    "length of `x` changes from step to step: 1 to 2": {"body": "x = [v * u for v in x + x[:1]]", "start": "[1.0]"},
    "`x` changes from step to step: 5 to 15": {
        "body": "x = g(x, u)",
        "head": "def g(v, u):\n    return jnp.append(v, u)",
    },
    "may reorder": {"body": "x = x + u\njax.debug.print('a')\njax.debug.print('b')"},
}


@pytest.mark.parametrize("reason", HARMFUL)
def test_a_refusal_says_what_the_run_showed(reason, checker):
    program = program_with(**HARMFUL[reason]).record(checker=checker)
    assert reason in program.reasons()
    assert not program.rewrite()


def test_the_text_speaks_for_an_arm_that_did_not_run(checker):
    program = program_with(
        "x = x * u\nif mode == 'noisy':\n    x = gadgets.noisy(x)", "", "jnp.ones(2)", ", mode", ", ''"
    )
    assert "not known to be free of effects" in program.record(checker=checker).reasons()


REPORTING = "def g(v, verbose=False):\n    if verbose:\n        sys.stdout.write(f'{float(v[0]):.2f} ')\n    return v\n"


@pytest.mark.parametrize(
    "body",
    ["x = g(x + u)", "x = g(x + u, verbose=verbose)", "x = jnp.sin(x + u)\nif verbose and u > 0.5:\n    print(x)"],
)
def test_a_flag_that_is_off_blocks_nothing_and_still_works(body, checker):
    program = program_with(body, REPORTING, parameters=", verbose", arguments=", LATER")
    before = program.printed(), program.printed("later")
    assert program.record(checker=checker).rewrite(), program.reasons()
    assert "lax.scan" in program.texts["lib.py"]
    assert all(map(is_same_output, before, (program.printed(), program.printed("later")))), program.texts["lib.py"]
    assert not program.record(checker=checker).rewrite()


@pytest.mark.parametrize(
    "call", ["block(x + u, **weights, heads=heads)", "block(x + u, weights['w'], gadgets_free(weights, heads))"]
)
def test_a_python_integer_beside_arrays_is_not_traced(call, checker):
    head = "def block(v, w, heads):\n    return jnp.concatenate(jnp.split(v * w, heads)[::-1])\n"
    head += "gadgets_free = eval('lambda weights, heads: heads')\n"
    program = program_with(f"x = {call}", head, parameters=", weights, heads", arguments=", {'w': jnp.ones(4)}, 2")
    before = program.printed()
    assert program.record(checker=checker).rewrite(), program.reasons()
    assert is_same_output(before, program.printed())


def test_a_truth_value_that_picks_from_a_list_is_no_mask(checker):
    lib = "def f(x):\n    gains = [0.5, 2.0]\n    for y in range(12):\n        x = jnp.sin(x) * gains[y % 2 == 0]\n"
    program = Program(lib=f"{lib}    return x\n", main="import lib\nprint(lib.f(jnp.ones(2)))")
    before = program.printed()
    assert program.record(checker=checker).rewrite(), program.reasons()
    assert is_same_output(before, program.printed())


def test_a_refusal_does_not_call_a_python_integer_traced():
    lib = "def f(x, k):\n    if k % 2 == 0 and k > 3:\n        raise ValueError\n    return jnp.zeros(k) + x.sum()\n"
    program = Program(lib=lib, main="import lib\nfor k in (1, 2, 3, 5, 7):\n    lib.f(jnp.ones(2), k)")
    assert "is traced" not in program.record(is_slow=True).reasons()


def test_one_object_is_not_blamed_for_its_changing_neighbour():
    lib = """
        import dataclasses
        @dataclasses.dataclass(frozen=True)
        class Gain:
            level: float
            def apply(self, x, note):
                return jnp.tanh(x * self.level) + jnp.sin(x)
        """
    main = "import lib\ngain = lib.Gain(2.0)\nfor _ in range(40):\n    gain.apply(jnp.ones(2), object())"
    seen = Program(lib=lib, main=main).record().observations[Path("lib.py").resolve()]["Gain.apply"]
    assert seen.objects == {"self": 1, "note": 32}


def test_the_first_second_and_last_steps_are_kept_by_their_place():
    loop = "    for _ in range(n):\n        x = jnp.append(x, 0)\n"
    program = Program(lib=f"def f(x, n):\n{loop}{loop}", main="import lib\nlib.f(jnp.ones(1), 5)").record()
    steps = program.observations[Path("lib.py").resolve()]["f"].steps
    assert [[step["x"].shape[0] for step in runs[0]] for runs in steps.values()] == [[1, 2, 5], [6, 7, 10]]


@pytest.mark.parametrize(("size", "form"), [(8, "vmap"), (5000, "lax.map")])
def test_a_table_inside_a_callee_is_not_made_for_all_steps_at_once(size, form, checker):
    lib = "def g(u, grid):\n    return jnp.exp(-((grid - u) ** 2)).sum()\n"
    lib += (
        "def f(us, grid):\n    out = []\n    for u in us:\n        out.append(g(u, grid))\n    return jnp.stack(out)\n"
    )
    program = Program(lib=lib, main=f"import lib\nlib.f(jnp.ones(12), jnp.ones({size}))")
    assert [one.form for one in program.record(checker=checker).rewrite()] == [form]


@pytest.mark.parametrize(
    "rows", ["table[jnp.arange(n)]", "table[jnp.arange(n), 0]", "jnp.take(table, jnp.arange(n), axis=0)"]
)
def test_a_mapped_count_gets_a_mask(rows):
    lib = f"def f(table, counts):\n    def one(n):\n        return {rows}.sum()\n    return jax.vmap(one)(counts)\n"
    program = Program(lib=lib, main="import lib\nprint(lib.f(jnp.ones((5, 1)), jnp.array([0, 2, 5])).tolist())")
    assert program.rewrite(), program.reasons()
    assert program.printed() == "[0.0, 2.0, 5.0]\n"


def test_no_rule_digs_in_the_recording():
    files = Path(jaxrewrite_transforms.__file__).parent.rglob("*.py")
    assert [file.name for file in files if ".observed" in file.read_text()] == []
