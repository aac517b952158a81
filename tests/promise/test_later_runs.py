"""Programs that are rewritten, with no numerical check, and then run with a flag that nothing has seen.

Each has to print the value that stands beside it, as its original does. `LATER` is true in that run.
"""

import contextlib
import re

import pytest
from programs import Program, is_same_output

pytestmark = pytest.mark.usefixtures("folder")

FLAG = "LATER = len(sys.argv) > 1\n"


def later(lib, main, expected, *, recorded=False, slow=False, **options):
    """Returns the new text of the library, or None if it was left alone."""
    program = Program(lib=lib, main=f"import lib\nfrom lib import *\n{FLAG}{main}\n")
    before = program.texts["lib.py"]
    assert is_same_output(f"{expected}\n", program.printed("later")), "the case itself is wrong"
    if recorded or slow:
        program.record(is_slow=slow)
    program.rewrite(**options)
    printed = program.printed("later")
    assert is_same_output(f"{expected}\n", printed), f"{printed}\n{program.texts['lib.py']}"
    return program.texts["lib.py"] if program.texts["lib.py"] != before else None


def _printed_or_none(program):
    """None if an assertion of the rewrite fails."""
    with contextlib.suppress(AssertionError):
        return program.printed("later")


def loop(start, body, parameters="a, b", result="total"):
    return f"def f({parameters}):\n    {start}\n    for i in range(len(a)):\n        {body}\n    return {result}\n"


BYTES = "x = jnp.full(10, 200, 'uint8' if LATER else 'float32')\n"


@pytest.mark.parametrize(
    ("lib", "main", "expected"),
    [
        (loop("total = 0.0", "total = total - a[i] - b[i]"), BYTES + "print(float(f(x, x)))", -4000.0),
        (
            loop("total = 0", "total = total + (a[i] > 0) + (b[i] > 0)"),
            "print(float(f(jnp.ones(10), jnp.ones(10))))",
            20.0,
        ),
        (
            loop("total = jnp.zeros(())", "if a[i] > 1:\n            total = total + a[i] + b[i]"),
            BYTES + "print(float(f(x, x)))",
            4000.0,
        ),
        (
            loop("total = jnp.zeros(())", "total += a[i] * 0.5"),
            "x = jnp.full(10, 60000, 'float16' if LATER else 'float32')\nprint(float(f(x, x)))",
            300000.0,
        ),
    ],
)
@pytest.mark.parametrize("recorded", [False, True])
def test_arithmetic_keeps_its_width(lib, main, expected, recorded):
    assert later(lib, main, expected, recorded=recorded)


PICKED = "np.random.default_rng(0).permutation(4) // 2"


@pytest.mark.parametrize(
    ("lib", "main", "expected"),
    [
        ("@jax.jit\ndef f(x, keep):\n    return x[keep].sum()\n", f"print(f(jnp.arange(1.0, 5), {PICKED}))", 6.0),
        (
            "def f(x, valid):\n    chosen = x[valid]\n    return jnp.mean(chosen)\n"
            "def g(x, is_used):\n    return f(x, is_used)\n",
            f"print(g(jnp.arange(1.0, 5), {PICKED}))",
            1.5,
        ),
        (
            "def f(x, alive_mask):\n    return x.at[alive_mask].add(1.0)[0]\n",
            "print(f(jnp.zeros(4), jnp.asarray(json.loads('[0, 0, 1, 1]'))))",
            2.0,
        ),
    ],
)
def test_a_name_does_not_make_a_mask(lib, main, expected):
    later(lib, main, expected)


def test_not_stays_logical_on_integers():
    lib = loop("total = 0.0", "if not active[i]:\n            total += a[i]", "a, active")
    main = "print(float(f(jnp.ones(10), jnp.arange(10) % 3 if LATER else jnp.arange(10) % 3 > 0)))"
    assert later(lib, main, 4.0, recorded=True)


def decay(head, term):
    return f"{head}\ndef f(x):\n    for _ in range(12):\n        x = jnp.abs(x) + {term}\n    return x\n"


@pytest.mark.parametrize(
    ("lib", "expected"),
    [
        (decay("import itertools\nRATES = itertools.cycle([1, 2])", "sum(itertools.islice(RATES, 1))"), 18.0),
        (decay("RATES = (k for k in range(99))", "[k for _, k in zip(range(1), RATES)][0]"), 66.0),
        (decay("def rates():\n    yield from (1, 2)\nRATES = rates()", "sum(RATES)"), 3.0),
        (decay("TALLY = np.zeros(1)", "np.add(TALLY, 1, TALLY)[0]"), 78.0),
        (decay("import operator\nSEEN = []", "len(operator.iadd(SEEN, [0]))"), 78.0),
        (decay("import queue\nJOBS = queue.Queue()\nlist(map(JOBS.put, range(12)))", "JOBS.get()"), 66.0),
        (decay("import io\nTAPE = io.BytesIO(bytes(range(12)))\ntake = TAPE.read1", "take(1)[0]"), 66.0),
    ],
)
def test_a_call_is_not_pure_for_want_of_a_listing(lib, expected):
    assert later(lib, "print(float(f(jnp.zeros(()))))", expected) is None


@pytest.mark.parametrize(
    "draw", ["torch.normal(0.0, 1.0, size=())", "torch.nn.functional.dropout(one, 0.5)", "one.bernoulli(0.5)"]
)
def test_a_draw_of_torch_stays_in_its_loop(draw):
    pytest.importorskip("torch")
    search = f"    one = torch.ones(())\n    for v in xs:\n        if v + {draw} > 0.5:\n            return True\n"
    program = Program(lib=f"import torch\ndef f(xs: torch.Tensor):\n{search}    return False\n")
    assert not program.rewrite()
    assert re.search("not known to be free of effects|draws on the host", program.reasons())


@pytest.mark.parametrize(
    ("head", "read"),
    [
        ("", "np.loadtxt('gain.txt')"),
        ("", "np.memmap('gain.bin', mode='r')[0]"),
        ("np.ones(1, 'uint8').tofile('gain.bin')\nGAIN = np.memmap('gain.bin', mode='r')", "GAIN[0]"),
    ],
)
def test_jit_does_not_freeze_a_file(head, read):
    lib = f"{head}\ndef f(x):\n    return jnp.abs(jnp.sin(x) + jnp.cos(x)) * float({read})\n"
    main = (
        "for gain in (1, 2 if LATER else 1):\n    np.savetxt('gain.txt', [gain])\n"
        "    np.full(1, gain, 'uint8').tofile('gain.bin')\n    y = f(jnp.zeros(()))\nprint(float(y))"
    )
    later(lib, main, 2.0, slow=True)


OVEN = """
class Oven:
    def __init__(self):
        self.heat, self.gains, self.knobs = 1.0, np.ones(1), dict(heat=1.0)
    def inner(self, x):
        return jnp.abs(x) + self.heat * self.gains[0] * self.knobs["heat"]
    {decorator}
    def f(self, x):
        return jnp.abs(jnp.abs(self.inner(x)) * 1.0)
def g(step, x):
    return jnp.abs(step(jnp.abs(x)) * 1.0)
"""
CHANGES = [
    "setattr(oven, 'he' + 'at', 2.0)",
    "vars(oven).update(heat=2.0)",
    "oven.__dict__['heat'] = 2.0",
    "np.multiply(oven.gains, 2, out=oven.gains)",
    "view = oven.gains[:]; view += 1",
    "oven.knobs.update(heat=2.0)",
]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("call", ["oven.f(x)", "g(oven.inner, x)"])
def test_jit_does_not_freeze_an_object(change, call):
    main = f"oven, x = Oven(), jnp.zeros(())\nfor _ in range(9):\n    {call}\nif LATER:\n    {change}\n"
    new = later(OVEN.format(decorator=""), f"{main}print(float({call}))", 2.0, slow=True)
    assert "static" not in (new or "").replace("staticmethod", "")


@pytest.mark.parametrize("change", [*CHANGES, "pass"])
def test_a_self_that_changes_is_not_made_static_for_a_jit_that_is_there(change):
    main = f"from lib import Oven\noven = Oven()\noven.f(0.0)\n{change}\n"
    program = Program(lib=OVEN.format(decorator="@jax.jit"), main=main)
    program.rewrite()
    assert ("static_arg" in program.texts["lib.py"]) == (change == "pass")


@pytest.mark.parametrize(
    ("head", "read", "change"),
    [
        ("GAIN = 1.0", "GAIN", "setattr(lib, 'GAIN', 2.0)"),
        ("GAIN = np.ones(1)\ndef bump(a):\n    a += 1", "GAIN[0]", "bump(GAIN)"),
        ("import types\nCFG = types.SimpleNamespace(gain=1.0)", "CFG.gain", "vars(CFG)['gain'] = 2.0"),
    ],
)
def test_jit_does_not_freeze_a_global(head, read, change):
    lib = f"{head}\ndef f(x):\n    return jnp.abs(jnp.cos(x) * {read})\n"
    main = f"x = jnp.zeros(())\nfor _ in range(9):\n    f(x)\nif LATER:\n    {change}\nprint(float(f(x)))"
    later(lib, main, 2.0, slow=True)


def series(term, loops="for n in range(1, count):"):
    body = f"{loops}\n{' ' * 12}total = total + x * {term}"
    return f"def f(x, count):\n    total = jnp.zeros_like(x)\n    {body}\n    return total\n"


@pytest.mark.parametrize(
    ("lib", "expected"),
    [
        (series("(1.0 / n**4)"), 1.08232),
        (series("(1 / (n * n * n * n))"), 1.08232),
        (series("(1.0 / (n * m) ** 4)", "for m in range(1, 3):\n        for n in range(1, count):"), 1.14997),
    ],
)
@pytest.mark.parametrize("slow", [False, True])
def test_a_power_of_the_counter_does_not_wrap(lib, expected, slow):
    main = "for _ in range(1 if LATER else 5):\n    y = f(jnp.ones(()), 260 if LATER else 20)\nprint(float(y))"
    assert later(lib, main, expected, slow=slow)


@pytest.mark.parametrize(
    ("lib", "expected"),
    [
        ("def f(now, then):\n    return jnp.abs(jnp.abs(jnp.abs(now - then)))\n", 5.0),
        ("def f(now, then):\n    return jnp.abs(jnp.abs(jnp.abs(now % 60.0)))\n", 25.0),
        ("def age(a, b):\n    return a - b\ndef f(now, then):\n    return jnp.abs(jnp.abs(age(now, then)))\n", 5.0),
    ],
)
@pytest.mark.parametrize("options", [{"slow": True}, {"recorded": True, "jit": True}])
def test_epoch_seconds_keep_their_digits(lib, expected, options):
    main = "start = float('1.7e9' if LATER else '2')\nfor _ in range(9):\n    y = f(start + 5, start)\nprint(float(y))"
    later(lib, main, expected, **options)


def test_exact_arithmetic_is_left_to_the_caller_of_a_compiled_loop():
    lib = loop("total = jnp.zeros(())", "total = jnp.abs(total) + a[i] * (1 - b)")
    main = "for _ in range(9):\n    y = f(jnp.full(10, 1e8), float('0.99999999' if LATER else '0.5'))\nprint(float(y))"
    assert "@jax.jit" in later(lib, main, 10.0, slow=True)


@pytest.mark.parametrize(
    ("lib", "other", "expected"),
    [
        (loop("total = a[0]", "total = 0.5 * total + a[i]"), "jnp.array([4, 4, 4])", 7.5),
        (loop("total = jnp.zeros_like(a)", "total = total.at[i].set(a[i] * 0.5)"), "jnp.array([3, 3, 3])", 3.0),
        (loop("total = []", "total.append(a[i] @ a[i])", result="jnp.stack(total)"), "jnp.ones((3, 2), bool)", 3.0),
    ],
)
def test_a_recording_does_not_speak_for_another_caller(lib, other, expected):
    seen = "jnp.ones((3, 2))" if "@" in lib else "jnp.ones(3)"
    main = f"f({seen}, 0)\nprint(float(f({other}, 0).sum()) if LATER else '')"
    assert later(lib, main, expected, recorded=True)


@pytest.mark.parametrize(
    "lib",
    [
        loop("total = jnp.zeros(b.shape)", "total += jnp.exp(-((b - a[i]) ** 2))"),
        loop("total = 0.0", "total = total + jnp.cos(a[i] * b)"),
        loop("total = jnp.zeros((len(b), len(b)))", "total = total + jnp.outer(b, b) * a[i]"),
    ],
)
@pytest.mark.parametrize("recorded", [False, True])
def test_a_total_of_large_terms_holds_one_at_a_time(lib, recorded):
    main = "f(jnp.zeros(10), jnp.zeros(3))\nprint(1.0)"
    assert "lax.scan" in later(lib, main, 1.0, recorded=recorded)


FACTOR = "def f(m):\n    return np.linalg.cholesky(m).sum()\ndef g(m):\n    return f(m)\n"


@pytest.mark.parametrize(
    "attempt",
    [
        "try:\n    y = g(-np.eye(2))\nexcept np.linalg.LinAlgError:\n    pass",
        "try:\n    y = f(-np.eye(2))\nexcept Exception:\n    pass",
        "import contextlib\nwith contextlib.suppress(np.linalg.LinAlgError):\n    y = f(-np.eye(2))",
    ],
)
def test_a_port_leaves_an_error_that_a_caller_catches(attempt):
    assert later(FACTOR, f"y = 7.0\n{attempt}\nprint(float(y))", 7.0, port=True) is None


@pytest.mark.parametrize(
    ("total", "expected"), [("np.nancumsum(a)", 2000.0), ("a.cumsum()", 2000.0), ("np.cumprod(a[:2])", 40000.0)]
)
def test_a_port_widens_as_numpy_does(total, expected):
    main = "print(float(f(np.full(10, 200, 'uint8' if LATER else 'float32'))[-1]))"
    assert later(f"def f(a):\n    return np.abs({total})\n", main, expected, recorded=True, port=True)


@pytest.mark.parametrize(
    "body",
    [
        "if tick % 4 == 0:\n        x = jnp.abs(jnp.sin(x))\n    return jnp.abs(jnp.cos(x))",
        "size = tick // 4 + 1\n    return jnp.abs(jnp.sin(jnp.ones(size) * x)).sum()",
        "return jnp.abs(jnp.sin(jnp.roll(jnp.arange(40.0) * x, 1)[:tick])).sum()",
    ],
)
def test_what_changes_on_every_call_is_not_made_static(body):
    main = "x = jnp.ones(())\nfor tick in range(12):\n    f(x, tick)\nprint(1.0)"
    assert "static_arg" not in (later(f"def f(x, tick):\n    {body}\n", main, 1.0, slow=True) or "")


@pytest.mark.parametrize(
    "body",
    [
        "if a[i] > 0.3:\n            total += 1",
        "if a[i] > 0.3:\n            total = total + 2\n        else:\n            total = total + 1",
        "total += 1 if a[i] > 0.3 else 0",
    ],
)
def test_a_count_of_tests_gains_no_axis(body):
    main = "x = jnp.ones(json.loads('[10, 1]' if LATER else '[10]'))\nprint(np.shape(f(x, x)))"
    assert later(loop("total = 0", body), main, "()")


@pytest.mark.parametrize(
    ("term", "expected"), [("(1.0 / (i * 40 + 1) ** 4 * 1e9)", 0.63684), ("(1e12 / ((i + 9) * 40) ** 5)", 0.32669)]
)
def test_a_large_power_is_brought_down_before_it_is_passed(term, expected):
    lib = loop("total = jnp.zeros(())", f"total = jnp.tanh(total + a[i] * {term})\n        print(end='')")
    assert later(lib, "print(float(f(jnp.ones(10), None)))", expected, slow=True)


@pytest.mark.parametrize(("dtype", "expected"), [("float16", "[4.0, 0.0, 0.0]"), ("int8", "[4, 0, 0]")])
def test_no_form_asserts_a_width_that_the_project_lacks(dtype, expected):
    lib = "def f(x, bins, k):\n    out = []\n    for b in range(k):\n        out.append(x[bins == b].sum())\n"
    main = f"print(f(jnp.ones(4, '{dtype}'), jnp.zeros(4, int), 3).tolist())"
    assert later(f"{lib}    return jnp.stack(out)\n", main, expected)


@pytest.mark.parametrize(
    "today", ["np.datetime64('today').astype(int)", "np.array('now', 'M8[s]').astype(int)", "datetime.date.today().day"]
)
def test_jit_does_not_freeze_the_clock(today):
    lib = (
        f"import datetime\ndef f(x: jax.Array):\n    return jnp.tanh(jnp.sin(x) * jnp.cos(x) + jnp.exp(x)) * {today}\n"
    )
    assert Program(lib=lib.replace(today, "2")).rewrite(jit=True)
    assert not Program(lib=lib).rewrite(jit=True)


@pytest.mark.parametrize(
    ("option", "expected"),
    [("assume_a='sym'", 4 / 19), ("assume_a='sym', lower=True", 0.25), ("transposed=True", 0.25)],
)
def test_a_port_solves_the_system_that_scipy_solves(option, expected):
    lib = f"import scipy.linalg\ndef f(a, b):\n    return scipy.linalg.solve(a, b, {option})\n"
    later(lib, "print(float(f(np.array([[4.0, 1], [0 if LATER else 1, 5]]), np.ones(2))[0]))", expected, port=True)


@pytest.mark.parametrize(
    "term",
    [
        "w * x[m] / jnp.sum(m)",
        "jnp.exp(w * x[m]) / jnp.exp(w * x[m]).sum()",
        "jax.vmap(lambda v: jnp.sqrt(v * w))(x[m])",
    ],
)
def test_the_gradient_over_an_empty_mask_stays_zero(term):
    lib = f"def f(w, x):\n    m = x > 0\n    return jnp.sum({term})\n"
    text = later(lib, "print(float(jax.grad(f)(2.0, jnp.ones(3) * (-1 if LATER else 1))))", 0.0)
    assert bool(text) == ("vmap" not in term)


TANK = """
class Tank:
    def __init__(self):
        self.level, self.reads = jnp.ones(()), 0
    @property
    def drain(self):
        {drain}
def f(tank, xs):
    for x in xs:
        {body}
    return {result}
"""


@pytest.mark.parametrize(
    ("drain", "body", "result", "expected"),
    [
        ("return self.level / 2", "tank.level = tank.level - tank.drain * x", "tank.level", 0.5**10),
        ("self.reads += 1; return 0.5", "xs = jnp.sin(xs) * tank.drain", "tank.reads", 10.0),
    ],
)
def test_a_property_is_not_read_once_for_all_steps(drain, body, result, expected):
    lib = TANK.format(drain=drain, body=body, result=result)
    later(lib, "print(float(f(Tank(), jnp.ones(10))))", expected, slow=True)


@pytest.mark.parametrize("data", ["np.ones(10)", "jnp.ones(10)"])
def test_a_power_beside_data_gets_a_table_and_no_assertion_that_must_fail(data):
    lib = loop("out = []", "out.append(a[i] * (1e9 / (i * 40 + 1) ** 4))", result="jnp.array(out)")
    assert later(lib, f"print(float(f({data}, None)[9]))", 0.058880)


def test_bytes_that_meet_a_scaled_counter_still_wrap_in_a_moved_loop():
    lib = "class Box:\n    level = 0.0\ndef f(box, xs, k):\n    for i, x in enumerate(xs):\n"
    lib += "        box.level = box.level * 0.5 + x * (i * k)\n    return box.level\n"
    main = (
        "f(Box(), jnp.ones(10, 'float16'), 9)\nprint(float(f(Box(), json.loads('[]') or jnp.full(10, 100, 'int8'), 9)))"
    )
    later(lib, main, -106.484375, slow=True)


@pytest.mark.parametrize("factor", ["(i * b)", "(b * i + 1)", "(i * b * 2)"])
def test_bytes_that_meet_a_counter_times_a_parameter_wrap_or_raise(factor):
    lib = loop("total = 0.0", f"total += a[i] * {factor}")
    data = "x = jnp.full(10, 200).astype(json.loads('\"uint8\"') if LATER else float)\n"
    program = Program(lib=lib, main=f"from lib import f\n{FLAG}{data}print(float(f(x, json.loads('9'))))\n")
    expected = program.printed("later")
    assert program.rewrite()
    assert _printed_or_none(program) in (None, expected)


@pytest.mark.parametrize(
    ("lib", "expected"),
    [
        ("def f(a):\n    return a * jnp.sum(a).item()\n", 6.0),
        (loop("total = 0.0", "total += a[i] * a[i].item()", "a"), 2.0),
        ("def f(a):\n    peak = a.max().item()\n    return a / peak\n", 0.5),
    ],
)
def test_no_gradient_flows_through_what_was_an_item(lib, expected):
    jitted = "def compiled(a):\n    return jax.jit(f)(a)\n"
    assert later(lib, jitted + "print(float(jax.grad(lambda a: f(a).sum())(jnp.full(3, 2.0))[0]))", expected)


@pytest.mark.parametrize("difference", ["w.end - w.start", "(w.end - w.start) * 1.0", "-(w.start - w.end)"])
def test_times_that_an_object_holds_are_subtracted_in_64_bits(difference):
    lib = "class W:\n    def __init__(self):\n        self.start, self.end = 0.25, 0.5\n"
    lib += f"def f(a, w):\n    return jnp.tanh(jnp.sin(a)) + jnp.abs({difference})\n"
    main = 'w = W()\nif LATER: vars(w).update(json.loads(\'{"start": 1.7e9, "end": 1700000002.0}\'))\n'
    later(lib, main + "for _ in range(3): y = f(jnp.zeros(()), w)\nprint(float(y))", 2.0, slow=True)


@pytest.mark.parametrize(
    "term", ["a[i] * (i * k)", "(k + i) * a[i]", "a[i] * (k * (i + 1) - k)"], ids=["product", "sum", "nested"]
)
def test_bytes_still_wrap_beside_an_integer_that_has_passed_through_jit(term):
    lib = loop("out = jnp.zeros(len(a))", f"out = out.at[i].add({term})", "a, k", "out")
    main = "import lib\nprint(jax.jit(lib.f)(jnp.full(10, 40, 'int8'), 9).tolist())\n"
    program = Program(lib=lib, main=main)
    wanted = program.printed()
    program.rewrite()
    assert program.printed() == wanted


@pytest.mark.parametrize("number", ["math.cos(x[0])", "float(x[0])", "x[0].item()", "math.hypot(x[0], x[1])"])
def test_a_python_float_keeps_its_dtype_beside_short_floats(number):
    lib = f"def f(x):\n    return jnp.tanh(jnp.sin({number}) + 1) * 2, jnp.exp(x * {number})\n"
    main = "for _ in range(3):\n    y, z = f(jnp.ones(3, 'float16'))\nprint(y.dtype, z.dtype)"
    later(lib, main, "float32 float16", slow=True)


COUNTING = """
class Meter:
    def __init__(self):
        self.reads = 0

    def read(self, x):
        self.reads += 1
        return x + self.reads


def f(x, meter):
    return jnp.tanh(jnp.sin(meter.read(x)) + jnp.cos(x))
"""


@pytest.mark.parametrize("traced", ["jax.jit(lambda v: f(v, meter))", "jax.jit(partial(f, meter=meter))"])
def test_a_count_stays_a_python_integer_under_a_callers_jit(traced):
    main = f"meter = Meter()\nfor _ in range(3):\n    f(jnp.ones(3), meter)\n{traced}(jnp.ones(3))\nprint(meter.reads)"
    later(COUNTING, main, 4, slow=True)


@pytest.mark.parametrize(
    "store",
    [
        "setattr(box, 'ra' + 'te', 1.0 * i)",
        "object.__setattr__(box, 'rate', 1.0 * i)",
        "vars(box).update(rate=1.0 * i)",
        "operator.setitem(vars(box), 'rate', 1.0 * i)",
    ],
)
def test_a_store_by_name_is_not_moved_before_a_read(store):
    lib = f"""
        import operator


        class Box:
            def __init__(self):
                self.rate = 0.0


        def f(box, x, i):
            y = jnp.cos(x * 0) * jnp.abs(x * box.rate)
            {store}
            return jnp.sum(jnp.abs(y) * x + 0)
        """
    later(lib, "box = Box()\nprint([float(f(box, jnp.ones(3), i)) for i in range(4)])", [0.0, 0.0, 3.0, 6.0], slow=True)


@pytest.mark.parametrize(
    "body",
    [
        "if a[0] > 0:\n        y = a[1] * jnp.sum(a[1])\n    else:\n        y = a[1] * 1.0\n    return y",
        "if a[0] > 0:\n        return a[1:] * 8\n    return jnp.sqrt(a[:-1])",
        "return a[1] * a[2] if a[0] > 0 else a[1] / 2",
    ],
)
@pytest.mark.parametrize("data", ["jnp.full(3, 8).astype('int8')", "jnp.array([8, 8, 8], dtype=jnp.int32)"])
def test_arms_of_unlike_dtypes_do_not_start_to_raise(body, data):
    main = f"x = json.loads('[]') or {data}\nprint(float(jnp.max(f(x))))"
    later(f"def f(a):\n    {body}\n", main, 64.0, functions=("f",))


@pytest.mark.parametrize("table", ["jnp.ones((n, n))", "jnp.array([[1.0, 2.0]] * n)"])
@pytest.mark.parametrize(
    "column",
    [
        "any(x[i] > m[i, 0] for i in range(n))",
        "jnp.array([x[i] * m[i, -1] for i in range(n)]).sum()",
        "sum(x[k] > m.copy()[k, 0] for k in range(n))",
        "sum(v * m[n - 1 - i, 1] for i, v in enumerate(x))",
    ],
)
def test_a_column_of_an_empty_table_is_not_taken_when_there_are_no_steps(column, table):
    lib = f"def f(x, m):\n    n = len(x)\n    return {column}\n"
    assert later(lib, f"n = 0 if LATER else 3\nprint(float(f(jnp.ones(n), {table})))", 0.0, functions=("f",))


@pytest.mark.parametrize(
    "around",
    [
        "for i in range(2):\n        random.random()",
        "while not log:\n        log.append(random.random())",
        "if first:\n        level = level + m[0]\n    if len(m):",
    ],
)
def test_a_number_that_may_have_become_a_row_may_still_become_one(around):
    inner = "for j in range(len(m)):\n            level = 0.5 * level + m[-1]"
    start = "import random\ndef f(m):\n    level, log, first = 0.0, [], len(m) > 50"
    lib = f"{start}\n    {around}\n        {inner}\n    return jnp.sum(level)\n"
    # A caller that the text does not show.
    main = "print(float(getattr(lib, 'F'.lower())(jnp.zeros((20, 2) if LATER else 20))))"
    assert later(lib, main, 0.0, functions=("f",))


@pytest.mark.parametrize(
    ("use", "expected"),
    [("count += small[0]", 4), ("count = small[0] + count", 4), ("count = (count * 2 + small)[0]", 14)],
)
def test_a_count_still_wraps_around_with_the_bytes_that_it_meets(use, expected):
    start = "small = (a * 250).astype(jnp.uint8)\n    count = 0"
    lib = loop(start, f"if a[i] > 0:\n            count += 1\n    {use}", "a", "count")
    later(lib, "print(int(f(jnp.ones(10))))", expected, functions=("f",))


@pytest.mark.parametrize(
    "ending",
    [
        "return a[0] if i * 0.1 <= 0.3 else a[1]\n    return a[2]",
        "t = i * 0.1\n            return jnp.where(t > 0.3, a[1], a[0])\n    return a[2]",
        "break\n    return a[0] if 0.1 * i <= 0.3 else a[1]",
        "at = i\n            break\n    time = at * 0.1\n    return a[1] if 0.3 < time else a[0]",
        "t, v = i * 0.1, a[1]\n            return v * (0.3 < t < 9)\n    return a[2]",
        "return a[1] * (i * dt > 0.3)\n    return a[2]",
        "return a[1] * is_late(i)\n    return a[2]",
        "return a[1] * (2 - int(i * 0.7 - 0.1))\n    return a[2]",
    ],
)
def test_a_test_on_the_index_of_a_hit_keeps_its_precision(ending):
    search = f"at = 0\n    for i in range(len(a)):\n        if a[i] > 2.5:\n            {ending}"
    lib = f"def is_late(i):\n    return i * 0.1 > 0.3\ndef f(a, dt=0.1):\n    {search}\n"
    later(lib, "print(float(f(jnp.arange(30.0) + (0 if LATER else 9))))", 1.0, functions=("f",))


@pytest.mark.parametrize(
    "search",
    [
        "while i < len(a) and a[i] < 2.5:\n        i += 1",
        "for _ in range(2):\n        for j in range(len(a)):\n            if a[j] < 3.5:\n                i = j",
    ],
)
def test_a_test_on_a_counter_after_its_loop_keeps_its_precision(search):
    lib = f"def f(a):\n    i = 0\n    {search}\n    return a[1] * (i * 0.1 > 0.3)\n"
    later(lib, "print(float(f(jnp.arange(30.0) + (0 if LATER else 9))))", 1.0, functions=("f",), unsafe=True)


def test_a_port_does_not_round_a_test_on_the_index_of_a_hit():
    search = "for i in range(len(a)):\n        if a[i] > 2.5:\n            return a[1] * (i * 0.1 > 0.3)"
    lib = f"def f(a):\n    a = np.abs(a)\n    {search}\n    return a[0]\n"
    later(lib, "print(float(f(np.arange(30.0) + (0 if LATER else 9))))", 1.0, functions=("f",), port=True)


@pytest.mark.parametrize(
    "rest",
    [
        "if a[-1] > 0:\n        return jnp.array(found)\n    for v in a:\n        found.append(v * a.sum())",
        "found = jnp.array(found)\n    if a[-1] < 0:\n        found = jnp.concatenate([found, a])",
        "found = jnp.array(found)\n    if a[-1] > 0:\n        return found\n    found = jnp.append(found, a)",
    ],
)
def test_an_array_that_one_arm_lengthens_does_not_start_to_raise(rest):
    start = "found = [a[0]]\n    for v in a:\n        found.append(jnp.sum(a * v))"
    lib = f"def f(a):\n    {start}\n    {rest}\n    return jnp.array(found)\n"
    later(lib, "print(len(f(jnp.full(20, -1.0 if LATER else 1.0))))", 41, functions=("f",))


@pytest.mark.parametrize("also", ["pass", "counts = counts.at[i].add(1)"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_list_that_a_skipped_loop_leaves_empty_can_go_on_growing(also, dtype):
    first = f"for i in range(1, len(a) - 1):\n        {also}\n        found.append(0.5 * a[i] + a[-1])"
    second = "for i in range(len(a)):\n        found.append(0.5 * a[i - 1])"
    start = "counts = jnp.zeros(len(a))\n    found = []"
    lib = f"def f(a):\n    {start}\n    {first}\n    {second}\n    return jnp.array(found), counts\n"
    main = f"x, _ = f(jnp.ones(2 if LATER else 20, '{dtype}'))\nprint(x.dtype, len(x))"
    assert later(lib, main, f"{dtype} 2", functions=("f",))


@pytest.mark.parametrize(
    ("body", "given"),
    [
        ("if b is not None:\n            total = total * (1 - b)", "None"),
        ("total = total * (1 - b) if b is not None else total", "None"),
        ("if b:\n            total = total + 7.5 % b", "0.0"),
        ("total = total + (7.5 // b if b else 0)", "0.0"),
    ],
)
def test_arithmetic_that_a_test_shields_is_not_left_to_the_caller(body, given):
    lib = loop("total = jnp.zeros(())", f"total = jnp.abs(total) + a[i]\n        {body}")
    main = f"for _ in range(9):\n    y = f(jnp.ones(10), {given} if LATER else float('0.5'))\nprint(float(y))"
    later(lib, main, 10.0, slow=True)


@pytest.mark.parametrize(
    ("step", "state"),
    [
        ("y = y * 0.5 + y[0] * x[i]", "jnp.ones(n)"),
        ("y = y.at[-1].set(y[-1] * 0.5 + x[i])", "jnp.ones(n)"),
        ("y = y.at[0].multiply(jnp.sum(y) * x[i])", "jnp.ones(n)"),
        ("y = jnp.tanh(y + y[:, 0].sum() * x[i])", "jnp.ones((2, n))"),
        ("z = jnp.tanh(y)\n        y = y + z[1] * x[i]", "jnp.ones(n)"),
        ("y = jnp.tanh(y + jnp.max(y) * x[i])", "jnp.ones(n)"),
        ("y = y + jnp.tanh(y)[0] * x[i]", "jnp.ones(n)"),
        ("y = y / y[jnp.argmax(y)] + x[i]", "jnp.ones(n)"),
        ("y = y * jnp.take(y, 0) + x[i]", "jnp.ones(n)"),
        ("y = jnp.roll(y, 1).at[0].set(x[i])", "jnp.ones(n)"),
    ],
)
def test_a_fixed_entry_of_an_empty_state_is_not_taken_when_there_are_no_steps(step, state):
    lib = f"def f(x, y):\n    for i in range(len(x)):\n        {step}\n    return jnp.sum(y)\n"
    assert later(lib, f"n = 0 if LATER else 20\nprint(float(f(jnp.ones(n), {state})))", 0.0, functions=("f",))


@pytest.mark.parametrize(
    "total",
    [
        "sum(row[0] * row[1] for row in m)",
        "jnp.sum(jnp.array([m[i][0] ** 2 for i in range(len(m))]))",
        "sum(jnp.max(row) for row in m)",
    ],
)
def test_a_fixed_entry_of_a_row_is_not_taken_when_there_are_no_rows(total):
    lib = f"def f(m):\n    return {total}\n"
    assert later(lib, "n = 0 if LATER else 20\nprint(float(f(jnp.ones((n, n)))))", 0.0, functions=("f",))


@pytest.mark.parametrize("step", ["y = jnp.tanh(y + a[i] * {})", "y = y + a[i] * {}"])
@pytest.mark.parametrize(
    "factor",
    [
        "np.argmin(c)",
        "sorted(c)[0]",
        "jnp.median(y)",
        "jnp.interp(0.5, xp=y, fp=y)",
        "jnp.pad(y, 1, mode='edge')[1:-1]",
        "np.fft.rfft(c).real.sum()",
        "(1 / len(a))",
        "len(c) ** -0.5",
        "math.log(c.size)",
    ],
)
def test_what_raises_on_nothing_is_not_computed_when_there_are_no_steps(step, factor):
    lib = "import math\nimport numpy as np\n" + loop("pass", step.format(factor), "a, y, c", "jnp.sum(y)")
    main = "n = 0 if LATER else 20\nprint(float(f(jnp.ones(n), jnp.ones(n), np.ones(n))))"
    assert later(lib, main, 0.0, functions=("f",))


@pytest.mark.parametrize("outer", ["for i in range(n)", "for v in a", "for i in range(n - 1, -1, -1)"])
@pytest.mark.parametrize(
    "inner",
    [
        "for j in range(n):\n            y = y.at[j].set(y[j - 1] * 0.5)",
        "for j in range(n):\n            y = y.at[j].set(y[j - 1] * 0.5 + a[j])\n        y = jnp.tanh(y)",
        "for j in range(n):\n            last = y[j] * 0.5\n        y = y + last",
        "y = y * 0.5 + max(y[j] for j in range(n))",
        "for j in range(n):\n            if y[j] > 0:\n                break\n        y = y * 0.5 + j",
        "top = -jnp.inf\n        for j in range(n):\n            top = jnp.maximum(top, y[j])\n        y = y / top",
    ],
)
def test_an_inner_loop_is_not_traced_on_nothing_because_the_outer_one_has_no_steps(outer, inner):
    lib = f"def f(a):\n    n = len(a)\n    y = jnp.ones(n)\n    {outer}:\n        {inner}\n    return jnp.sum(y)\n"
    assert later(lib, "print(float(f(jnp.ones(0 if LATER else 20))))", 0.0, functions=("f",))


HELPERS = """
def lead(y):
    return y[0] - y
def gap(y):
    return y - y.max()
def relayed(y):
    return lead(2 * y)
def energy(y):
    return y[-1] ** 2
class Spring:
    def pull(self, y):
        return y[1] - y
"""


@pytest.mark.parametrize(
    "rate", ["lead(y)", "gap(y)", "relayed(y)", "jax.grad(energy)(y)", "spring.pull(y)", "(lambda z: z[0])(y)"]
)
def test_nor_is_it_taken_by_a_function_that_the_step_uses(rate):
    lib = HELPERS + loop("spring = Spring()", f"y = y + a[i] * {rate}", "a, y", "jnp.sum(y)")
    assert later(lib, "n = 0 if LATER else 20\nprint(float(f(jnp.ones(n), jnp.ones(n))))", 0.0, functions=("f",))


@pytest.mark.parametrize("steps", ["20", "limit", "limit - 1", "1, 10 * limit, 2"])
@pytest.mark.parametrize(
    "body",
    [
        "if b[i] > 0:\n            total = 1.0\n            break",
        "if b[i] > 0:\n            return b[i]",
        "total = 0.5 * total + b[i]\n        if total > 0:\n            break",
    ],
)
def test_a_loop_that_stops_early_needs_no_entries_for_the_steps_that_it_leaves_out(body, steps):
    lib = f"def f(b, limit):\n    total = 0.0\n    for i in range({steps}):\n        {body}\n    return total\n"
    main = "print(float(f(jnp.ones(3 if LATER else 200), 20)))"
    assert later(lib, main, 1.0, functions=("f",))


@pytest.mark.parametrize(
    ("arm", "dtype"),
    [
        ("x[1] + jax.random.normal(jax.random.key(0)) * 0", "float16"),
        ("x[1] * w", "bfloat16"),
        ("x[1].astype(jnp.float32)", "float16"),
        ("x[1] + jnp.argmax(x)", "uint8"),
    ],
)
def test_arms_of_unlike_widths_are_not_given_to_select(arm, dtype):
    lib = f"def f(x, w):\n    if x[0] > 0:\n        y = {arm}\n    else:\n        y = x[1] * 2\n    return y\n"
    later(lib, f"print(float(f(jnp.ones(4, '{dtype}'), jnp.ones(()))))", 1.0, functions=("f",))


@pytest.mark.parametrize(
    "body",
    [
        "i = 0\n    while i < limit and b[i] <= 0:\n        i += 1\n    return i + 1",
        "return any(b[i] > 0 for i in range(limit))",
        "return 1 - all(b[i] < 0 for i in range(20))",
        "return next((b[i] for i in range(limit) if b[i] > 0), 0.0)",
    ],
)
def test_a_search_up_to_a_cap_takes_a_shorter_array(body):
    main = "print(float(f(jnp.ones(3 if LATER else 20), 20)))"
    assert later(f"def f(b, limit):\n    {body}\n", main, 1.0, functions=("f",))


@pytest.mark.parametrize("extreme", ["np.max(a)", "np.argmin(a)", "np.max(a * v)", "max(a)"])
def test_an_extreme_from_outside_jax_is_not_taken_when_there_are_no_steps(extreme):
    lib = f"def f(a):\n    t = 0.0\n    for v in a:\n        t = 0.5 * t + v * {extreme}\n    return t\n"
    assert later(lib, "print(float(f(jnp.ones(0 if LATER else 20))))", 0.0, functions=("f",))
