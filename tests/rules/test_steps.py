"""Hot code that becomes a compiled step. Each program is recorded as slow, rewritten with no numerical check, and run
again. It also gets a second command, in which `LATER` is true. Both have to print what they printed."""

import textwrap

import numpy as np
import pytest
from programs import Program, folder, is_same_output

__all__ = ["folder"]
pytestmark = pytest.mark.usefixtures("folder")

MODEL = """
class Model:
    def __init__(self):
        self.w, self.rate, self.t, self.chatty = jnp.arange(3.0), 0.1, 0, False
        self.ws, self.named = [jnp.ones(3), jnp.ones(3)], {"z": jnp.ones(3), "a": jnp.ones(3)}
        self.bound, self.buffer = self.predict, np.ones(3, "float32")
        self.closed = lambda x: jnp.sin(x * self.w)

    def predict(self, x):
        return jnp.tanh(x * self.w) * self.rate

    def loss(self, w, x):
        return jnp.sum((w * x - 1) ** 2) * self.rate

    def learn(self, x):
        self.error = self.bound(x) - x
        self.w = self.w - self.error

    def count(self, x):
        self.t += 1
        self.w = self.w + x / self.t

    def refill(self, x):
        self.ws[0] = self.ws[0] * 0.5 + x

    def rename(self, x):
        self.named = {name: value * 0.5 + x for name, value in self.named.items()}

    def talk(self, x):
        if self.chatty:
            print("talking")
        self.w = jnp.sin(self.w + x)


def cool(model):
    model.rate = model.rate * 0.5
"""
SHOWN = "print(np.asarray(m.w), repr(m.t), repr(m.rate), np.asarray(held[0]), list(m.named))"


def rewritten(lib, main, is_ragged=False):
    """The new text of the library and the main script."""
    program = Program(lib=lib, main=f"from lib import *\nLATER = len(sys.argv) > 1\n{textwrap.dedent(main)}\n")
    before = program.printed(), program.printed("later")
    program.record(is_slow=True, is_ragged=is_ragged).rewrite(quiet=True)
    text = "".join(program.texts.values())
    for old, new in zip(before, (program.printed(), program.printed("later")), strict=True):
        assert is_same_output(old, new), f"{old}\n{new}\n{text}"
    return text


def fitted(*lines):
    """The new text of a loop with this body."""
    body = textwrap.indent("\n".join(lines), " " * 8)
    lib = f"{MODEL}\n\ndef fit(m, xs, hook):\n    for i, x in enumerate(xs):\n{body}\n        print(i)\n"
    main = "m = Model()\nm.chatty, held = LATER, m.ws\n"
    text = rewritten(lib, f"{main}fit(m, jnp.linspace(0, 1, 12).reshape(4, 3), cool if LATER else id)\n{SHOWN}")
    return text.partition("def fit(")[2].partition("import json")[0]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["m.learn(x)"], "m.error, m.w = step(m.w, x)"),
        (["m.count(x)"], "m.t = int(m.t)"),
        (["m.refill(x)"], "m.ws[:] = step(m.ws, x)"),
        (["m.learn(x)", "m.rate *= 0.9"], "m.rate = untraced_rate"),
        (["m.learn(x)", "cool(m)"], "m.rate = untraced_rate"),
        (["m.w = m.w - jax.grad(m.loss)(m.w, x)"], "m.w = step(m.w, x)"),
    ],
)
def test_state_in_an_object_goes_through_a_step_that_is_made_for_the_loop(lines, expected):
    assert expected in fitted(*lines)


@pytest.mark.parametrize(
    "lines",
    [
        ["m.learn(x)", "hook(m)"],
        ["m.learn(x)", "setattr(m, 'ra' + 'te', 0.1 * i)"],
        ["m.talk(x)"],
        ["m.rename(x)"],
    ],
)
def test_no_step_closes_over_what_may_change_or_print_or_show_its_order(lines):
    assert "def step" not in fitted(*lines)


@pytest.mark.parametrize("value", ["m.closed(x)", "jax.vmap(m.closed)(x[None])[0]", "jax.jacfwd(m.closed)(x).sum(0)"])
def test_a_function_in_an_attribute_is_not_static_if_it_reads_what_changes(value):
    assert value in fitted(f"y = jnp.tanh({value} + 1)", "setattr(m, 'w', y)")


def test_a_numpy_array_that_the_loop_writes_to_is_copied_for_the_step():
    assert "m.buffer.copy()" in fitted("m.w = jnp.sin(m.w + m.buffer * x)", "m.buffer[0] += 1")


LAYERS = """
class Gain:
    def __init__(self):
        self.w = jnp.ones(3)

    def forward(self, x):
        {forward}
        return x * self.w

    def backward(self, g):
        self.w = self.w - 0.1 * g * self.x
        return g * self.w


def fit(layers, xs):
    for x in xs:
        for layer in layers:
            x = layer.forward(x)
        for layer in reversed(layers):
            x = layer.backward(x)
        print(float(x.sum()))
"""


@pytest.mark.parametrize(
    ("forward", "given"),
    [("self.x = x", 'get_layers_state("w")'), ("self.x = x + self.x if self.w.size > 5 else x", '("x", "w"), x)')],
)
def test_what_a_list_of_layers_leaves_for_the_way_back_is_passed_in_only_if_it_may_be_read(forward, given):
    main = "layers = [Gain(), Gain()]\nfit(layers, jnp.linspace(0, 1, 12).reshape(4, 3))\nprint(layers[0].x)"
    assert given in rewritten(LAYERS.format(forward=forward), main)


def test_a_method_that_is_called_often_is_given_all_that_its_other_methods_read():
    lib = f"{MODEL}\n\ndef score(m, x):\n    y = jnp.sum(m.predict(x) ** 2)\n    print('scored')\n    return y\n"
    main = """
        m = Model()
        for i in range(4):
            vars(m).update(rate=0.5 + i if LATER else 0.1, w=m.w + LATER)
            print(float(score(m, jnp.ones(3))))
        """
    assert "_score_compiled(type(m), m.w, m.rate, x)" in rewritten(lib, main)


def test_the_helper_of_an_override_does_not_replace_that_of_its_base():
    lib = """
        class Base:
            def __init__(self):
                self.w = jnp.ones(3)

            def step(self, x):
                self.w = jnp.sin(self.w + x)
                print("base")


        class Derived(Base):
            def step(self, x):
                self.w = jnp.cos(self.w * x) * 2
                super().step(x)
        """
    text = rewritten(lib, "m = Derived()\nfor i in range(3):\n    m.step(jnp.ones(3))\nprint(m.w)")
    assert "_base_step_compiled" in text
    assert "_derived_step_compiled" in text


def test_a_test_of_the_data_is_computed_in_the_step_and_still_raises():
    lib = """
        def solve(a, b):
            factor = jnp.linalg.cholesky(a)
            if jnp.isnan(factor).any():
                raise ArithmeticError("not positive")
            x = jnp.linalg.solve(factor, b) * 2
            print("solved")
            return x
        """
    main = "for i in range(3):\n    print(solve(jnp.eye(2) * (-1 if len(sys.argv) > 1 else 1), jnp.ones(2)))"
    program = Program(lib=lib, main=f"from lib import *\n{main}\n")
    program.record(is_slow=True).rewrite(quiet=True)
    assert program.texts["lib.py"].count("@jax.jit") == 1
    assert "if is_nan:" in program.texts["lib.py"]
    with pytest.raises(ArithmeticError, match="not positive"):
        program.printed("later")


@pytest.mark.parametrize(
    ("call", "is_jitted"),
    [
        ("minimize(misfit, np.ones(2), jac=jax.grad(misfit)).x", True),
        ("minimize(misfit, np.ones(2), jac=jax.grad(misfit), callback=harden).x", False),
    ],
)
def test_a_closure_for_scipy_is_jitted_unless_a_callback_changes_what_it_reads(call, is_jitted):
    lib = f"""
        from scipy.optimize import minimize


        def fit(ys):
            weight = 1.0

            def harden(p):
                nonlocal weight
                weight = 2.0

            def misfit(p):
                return jnp.sum((jnp.asarray(p) - ys) ** 2 + weight * jnp.asarray(p) ** 2)

            return {call}
        """
    assert ("jax.jit(jax.grad(misfit))" in rewritten(lib, "print(np.round(fit(jnp.arange(2.0)), 1) + 1)")) == is_jitted


@pytest.mark.parametrize(("factor", "is_lifted"), [("2", True), ("gain", False), ("GAIN[0]", False)])
def test_an_inner_jit_moves_out_if_it_reads_nothing_that_changes(factor, is_lifted):
    lib = f"""
        GAIN = [1.0]


        def run(x, gain):
            @jax.jit
            def inner(v):
                return jnp.sin(v) * {factor}

            return inner(x)
        """
    main = "for i in range(3):\n    GAIN[0] += 1\n    print(run(jnp.ones(2), i))"
    assert ("\n@jax.jit\ndef inner" in rewritten(lib, main)) == is_lifted


@pytest.mark.parametrize(
    ("result", "is_padded"),
    [
        ("jnp.sum((x - x.mean()) ** 2) / len(x)", True),
        ("jnp.log(x).max() + jnp.sum(x > 2)", True),
        ("jnp.cumsum(x) * 2", False),
    ],
)
def test_arrays_of_many_lengths_are_padded_where_that_is_exact(result, is_padded):
    main = "for n in range(1, 10):\n    print(np.asarray(spread(np.arange(1, n + 1 + 16 * LATER, dtype='float32'))))"
    assert ("_spread_padded" in rewritten(f"def spread(x):\n    return {result}\n", main, is_ragged=True)) == is_padded


@pytest.mark.parametrize(("kept", "is_donated"), [("film.shape", True), ("film", False), ("film[:]", False)])
def test_a_large_array_is_donated_only_if_nothing_else_holds_it(kept, is_donated):
    lib = f"""
        def record(frames):
            earlier = []
            film = jnp.zeros((4, 200, 200))
            for i, frame in enumerate(frames):
                film = film.at[i].set(jnp.sin(frame))
                earlier.append({kept})
                print(i)
            return film, [np.sum(one) for one in earlier]
        """
    text = rewritten(lib, "film, sums = record(jnp.arange(4.0))\nprint(float(film.mean()), np.round(np.log1p(sums)))")
    assert ("donate_argnames" in text) == is_donated


@pytest.mark.parametrize(
    ("line", "is_fetched"),
    [("table[row] = 0", True), ("table[int(row) - 1] += 1", True), ("table[row] = type(row) is int", False)],
)
def test_positions_that_only_python_uses_are_fetched_at_once(line, is_fetched):
    lib = f"def cross_out(table, rows):\n    for row in rows:\n        {line}\n    return jnp.asarray(table)\n"
    assert ("jax.device_get(rows)" in rewritten(lib, "print(cross_out(np.ones(5), jnp.array([1, 3])))")) == is_fetched


def test_a_long_list_is_stacked_on_the_host_and_can_still_be_differentiated():
    lib = """
        def follow(x, steps):
            path = []
            for i in range(steps):
                path.append(x)
                print(end="")
            return jnp.stack(path)
        """
    main = "print(jax.grad(lambda x: follow(x, 3).sum())(1.0) if LATER else follow(jnp.ones(2), 120).sum())"
    assert "jnp.array(jax.device_get(path))" in rewritten(lib, main)


@pytest.mark.parametrize(
    ("reading", "is_padded"),
    [
        ("past[-1] + 0.1 * past.sum()", True),
        ("past[-2] - jnp.sum(past)", True),
        ("past.mean()", False),
        ("past[0]", False),
    ],
)
def test_a_growing_array_starts_with_zeros_if_only_its_end_and_its_sum_are_read(reading, is_padded):
    lib = f"""
        def advance(past, push):
            return jnp.append(past, jnp.tanh({reading}) + push)


        @jax.jit
        def run(pushes):
            past = jnp.ones(2)
            for t in range(len(pushes)):
                past = advance(past, pushes[t])
            return past
        """
    assert ("jnp.pad(past" in rewritten(lib, "print(run(jnp.linspace(0, 1, 0 if LATER else 9)))")) == is_padded


@pytest.mark.parametrize(("error", "is_jitted"), [("KeyboardInterrupt", True), ("TypeError", False)])
def test_a_loop_that_can_be_interrupted_gets_its_step_with_its_comments(error, is_jitted):
    lib = f"""
        def settle(x):
            try:
                for i in range(20):
                    # Damp it.
                    x = jnp.sin(x) * 0.9 + 0.1
                    print(f"step {{i}}")
            except {error}:
                print("stopped")
            return x
        """
    assert ("def _settle_step(x):\n    # Damp it.\n" in rewritten(lib, "print(settle(jnp.ones(2)))")) == is_jitted


def test_a_function_that_only_runs_under_an_eager_gradient_is_jitted():
    lib = """
        def energy(x):
            return jnp.sum(jnp.sin(x) ** 2)


        def noisy(x):
            print("called")
            return energy(x) * 2
        """
    main = "for i in range(3):\n    print(jax.grad(noisy)(jnp.ones(2) * i))"
    assert "@jax.jit" in rewritten(lib, main)


def test_a_function_that_is_jitted_for_one_solve_is_traced_again_for_the_next():
    lib = """
        from scipy.integrate import solve_ivp


        def sweep(rates):
            def slope(t, y):
                return -jnp.asarray(y) * rate

            ends = []
            for rate in rates:
                ends.append(solve_ivp(slope, (0, 1), [1.0]).y[0, -1])
            return ends
        """
    assert "jax.jit(lambda *args: slope(*args))" in rewritten(lib, "print(np.round(sweep([0.5, 2.0]), 2))")


def test_a_step_that_only_calls_a_function_sees_what_has_changed_since_the_last_loop():
    lib = """
        GAIN = [1.0]


        def damp(x):
            return jnp.sin(x) * GAIN[0]


        def settle(x):
            for i in range(5):
                x = damp(x)
                print(i)
            return x
        """
    main = "print(settle(jnp.ones(2)))\nGAIN[0] = 0.5\nif LATER:\n    print(settle(jnp.ones(2)))"
    assert "def step(x):" in rewritten(lib, main)


def test_arithmetic_that_nothing_reads_does_not_end_the_function():
    assert "return" not in fitted("unused = jnp.sin(x) * 2 + 1")


NESTED = """
class Part:
    def __init__(self):
        self.w = jnp.ones(3)

    def forward(self, x):
        self.x = x * 2

    def backward(self):
        self.w = jnp.tanh(self.w + self.x)


class Whole:
    def __init__(self):
        self.part = self.same = Part()


def fit(m, xs):
    y = jnp.ones(3)
    for i, x in enumerate(xs):
        {body}
        if i == 1:
            m.part = Part()
    return y, m.same.w
"""


@pytest.mark.parametrize("body", ["m.part.forward(x)\n        m.same.backward()", "y = jnp.sin(y + x)"])
def test_an_object_that_the_loop_replaces_stays_out_of_the_step(body):
    text = rewritten(NESTED.format(body=body), "print(*fit(Whole(), jnp.linspace(0, 1, 12).reshape(4, 3)))")
    assert "        if i == 1:\n            m.part = Part()\n" in text


@pytest.mark.parametrize(
    "result",
    [
        "{name: np.array(part) for name, part in dict(a=y, b=y * 2).items()}",
        "[float(part) for part in (y.sum(), y.max())]",
        "(y, fetched(y) if len(x) else y)",
        "parts",
    ],
)
def test_what_was_a_numpy_array_or_a_python_number_inside_a_result_stays_one(result):
    lib = f"""
        def fetched(y):
            return [np.asarray(y)]

        def run(x):
            y = jnp.sin(x) * jnp.cos(x) + 1
            parts = [np.asarray(y * k) for k in (1, 2)]
            return {result}
        """
    main = "for i in range(3):\n    print([type(leaf) for leaf in jax.tree.leaves(run(jnp.ones(2) * i))])"
    assert "jax.jit" in rewritten(lib, main)


RAGGED = "rows = [np.arange(1, n + 1 + 16 * LATER, dtype='float32') for n in range(1, 10)]\n"


@pytest.mark.parametrize(
    ("lib", "main"),
    [
        (
            "class S:\n    def __init__(self):\n        self.w = jnp.ones(2)\n"
            "    def score(self, x):\n        h = jnp.tanh(x)\n        return h.mean() * self.w\n",
            "for row in rows:\n    print(np.asarray(S().score(row)))",
        ),
        (
            "def gap(a, b):\n    return jnp.sum(jnp.exp(-a)) - jnp.mean(b)\n",
            "for row in rows:\n    print(float(gap(row, np.tile(row, 2))))",
        ),
        (
            "def report(rows):\n    for row in rows:\n        x = jnp.asarray(row)\n        m = jnp.mean(x)\n"
            "        print(float(jnp.mean((x - m) ** 2)))\n",
            "report(rows)",
        ),
    ],
)
def test_a_method_two_lengths_and_the_body_of_a_loop_are_padded_too(lib, main):
    assert "_pad_to_power_of_two(" in rewritten(lib, RAGGED + main, is_ragged=True)


def test_a_slice_that_grows_becomes_a_mask_in_the_step():
    lib = """
        def report(xs):
            for t in range(1, len(xs)):
                past = xs[:t]
                print(float(xs[t] - past.mean()))
        """
    text = rewritten(lib, "report(jnp.arange(5.0 + 3 * LATER) ** 2)", is_ragged=True)
    assert "_report_step(xs, t)" in text


@pytest.mark.parametrize(("change", "is_closed_over"), [("pass", True), ("cool()", False)])
def test_a_loop_in_a_local_function_gets_a_step_that_sees_what_changes_around_it(change, is_closed_over):
    lib = f"""
        def experiment(x, rate):
            def cool():
                nonlocal rate
                rate = rate / 2

            def train(w):
                for i in range(4):
                    w = w - rate * jnp.sin(w * x)
                    print(i, np.asarray(w))
                    {change}
                return w

            w = train(x)
            rate = 0.5
            return train(w)
        """
    text = rewritten(lib, "experiment(jnp.ones(2), 0.1 + LATER)")
    assert ("def step(w):" in text) == is_closed_over
    assert "jax.jit" in text


def test_a_branch_that_counts_in_python_is_given_its_test_by_the_step():
    lib = """
        def walk(x, moves):
            taken = 0
            for move in moves:
                there = x + jnp.sin(move)
                if jnp.sum(there**2) < 3:
                    x = there
                    taken += 1
                print(repr(taken))
        """
    assert "jnp.sum(there**2) < 3\n" in rewritten(lib, "walk(jnp.zeros(2), jnp.arange(8.0).reshape(4, 2))")


def test_a_loop_that_can_have_no_jit_stays_in_python_and_gets_a_step():
    lib = """
        def settle(x, n):
            for _ in range(n):
                parts = {"z": jnp.sin(x), "a": jnp.cos(x)}
                x = parts["z"] * parts["a"] + x
                last = jnp.tanh(x)
            return x, last
        """
    text = rewritten(lib, "for n in (20, 20, 20):\n    print(np.asarray(settle(jnp.ones(2), n)))")
    assert "jax.jit" in text


def test_an_optimiser_that_updates_a_dict_in_place_and_returns_it_is_part_of_the_step():
    lib = """
        class Momentum:
            def __init__(self, params):
                self.v = {k: jnp.zeros_like(p) for k, p in params.items()}

            def step(self, params, grads):
                for k in params:
                    self.v[k] = 0.9 * self.v[k] + grads[k]
                    params[k] -= 0.1 * self.v[k]
                return params

        def fit(params):
            optimiser = Momentum(params)
            for i in range(3):
                grads = jax.grad(lambda p: jnp.sum(p["z"] * p["a"] ** 2))(params)
                params = optimiser.step(params, grads)
                print(i)
        """
    main = "held = {'z': jnp.ones(2), 'a': jnp.ones(2)}\nfit(held)\nprint([(k, v.tolist()) for k, v in held.items()])"
    assert "        optimiser.step(params, grads)\n        return" in rewritten(lib, main)


@pytest.mark.parametrize(
    ("entry", "is_fetched"),
    [
        ("int(counts[i, 0])", True),
        ("counts[i, 0].item()", True),
        ("float(counts[i][0])", False),
        ("counts[i, 0]", False),
    ],
)
def test_an_entry_that_python_converts_is_read_on_the_host(entry, is_fetched):
    lib = f"def seen(counts, i):\n    print({entry})\n"
    text = rewritten(lib, "for i in range(3):\n    seen(jnp.arange(6).reshape(3, 2), i)")
    assert ("jax.device_get(counts)[i, 0]" in text) == is_fetched


@pytest.mark.parametrize(("shown", "is_fetched"), [("i", True), ("x", False)])
def test_rows_that_only_a_step_takes_come_from_the_host(shown, is_fetched):
    text = fitted("m.w = jnp.sin(m.w * 2 + x)", f"print({shown})")
    assert ("enumerate(jax.device_get(xs))" in text) == is_fetched


def test_a_new_header_leaves_the_rest_of_a_loop_as_it_was_written():
    assert "        print( i,1+1 )\n" in fitted("m.w = jnp.sin(m.w * 2 + x)", "print( i,1+1 )")


def test_a_list_that_is_changed_in_place_does_not_pass_through_a_step():
    lib = """
        def kick(state, rate):
            scale = jax.tree.map(lambda leaf: jnp.cos(leaf) + 1, state)
            speeds = state["speeds"]
            speeds[:1] = [speeds[0] * rate + scale["speeds"][0]]
            print(end="")
        """
    rewritten(lib, "state = {'speeds': [jnp.ones(2)] * 2}\nfor _ in range(3):\n    kick(state, 0.5)\nprint(state)")


AGENT = """
class Agent:
    def __init__(self):
        self.draws = np.random.default_rng(0)
        self.reset()

    def reset(self):
        self.table = jnp.ones(3)

    @property
    def values(self):
        return self.table * 2

    def target(self):
        return self.table[self.draws.integers(3)]

    def shifted(self):
        self.table = self.table + self.draws.integers(3)
        return self.table[0]

    def best(self):
        return jnp.max(self.values[1:])

    def learn(self, i):
        self.table = self.table.at[i].add(0.5 * (jnp.tanh({goal}) - self.table[i]))
"""


@pytest.mark.parametrize(
    ("goal", "expected"), [("self.target()", ", self.target(), "), ("self.best()", "vars(self).update(table=table)")]
)
def test_a_call_inside_arithmetic_stays_in_python_only_if_it_has_to(goal, expected):
    main = "agent = Agent()\nfor i in range(3):\n    agent.learn(i)\nprint(agent.table)"
    assert expected in rewritten(AGENT.format(goal=goal), main)


def test_a_call_does_not_move_before_a_read_of_what_it_stores():
    main = "agent = Agent()\nfor i in range(3):\n    agent.learn(i)\nprint(agent.table)"
    assert "jnp.tanh(self.shifted())" in rewritten(AGENT.format(goal="self.shifted()"), main)


@pytest.mark.parametrize("cost", ["lambda w, y: misfit(w, y)", "misfit", "partial(misfit)"])
def test_an_imported_function_gets_its_numpy_data_as_it_was(cost):
    lib = """
        def misfit(w, y):
            if w[0] > 0:
                w = w * 2
            return jnp.sum(jnp.sin(w)[y.astype(int)] ** 2)

        def descend(cost, w, y):
            for i in range(3):
                w = w - 0.1 * jax.grad(cost)(w, y)
                print(i)
            return w
        """
    assert "w = step(w)" in rewritten(lib, f"print(descend({cost}, jnp.ones(3), np.array([0.999999999, 2.0])))")


@pytest.mark.parametrize("between", ["pass", "print(np.random.rand())", "shift = np.random.rand()"])
def test_draws_on_the_host_keep_their_order_around_a_step(between):
    lib = f"""
        def walk(x):
            for i in range(3):
                y = jnp.sin(x + np.sqrt(2) * np.random.normal(size=2))
                {between}
                size = np.dot(y, y)
                x = y * size
                x = x + np.log(np.random.uniform())
                print(i)
            return x
        """
    assert "jnp.dot(y, y)" in rewritten(lib, "np.random.seed(0)\nprint(walk(jnp.ones(2)))")


@pytest.mark.parametrize(
    ("use", "is_fetched"),
    [
        ("found.append(edges[e, 0] * 2 + e)", True),
        ("found.append(1 / lengths[edges[e, 1]])", True),
        ("found.append(e if lengths[e] > 1 else 0)", True),
        ("found.append(edges[e, 0] * 0.5)", False),
        ("found.append(edges[e].sum())", False),
        ("print(type(edges[e, 0]))", False),
    ],
)
def test_a_table_is_read_on_the_host_if_nothing_can_tell(use, is_fetched):
    lib = f"""
        def listed(edges, lengths):
            found = []
            for e in range(len(edges)):
                {use}
                print(e)
            return np.array(found)
        """
    text = rewritten(lib, "print(repr(listed(jnp.array([[0, 1], [1, 0]]), jnp.array([0.5, 2.0]))))")
    is_widened = np.__version__.startswith("1.") and ("* 2" in use or "1 /" in use)
    assert (" = jax.device_get(" in text) == is_fetched or is_widened


@pytest.mark.parametrize("term", ["1 - p + 1e-8", "EPS + (1.0 - p)", "1 - p + eps"])
def test_a_small_term_that_keeps_a_logarithm_finite_survives_the_step(term):
    lib = f"""
        EPS = 1e-9

        def surprise(p, eps=1e-10):
            return -jnp.log({term}).sum()

        def follow(w):
            for i in range(3):
                total = surprise(jax.nn.sigmoid(w * 50))
                w = w + 0.001 * total
                print(float(total))
        """
    text = rewritten(lib, "follow(jnp.ones(2))")
    assert "@jax.jit" in text
    assert "optimization_barrier" in text


def test_a_list_that_a_step_changes_is_not_passed_under_a_second_name():
    lib = (
        f"{MODEL}\ndef advance(m, x, held):\n    m.refill(x)\n    y = jnp.tanh(x + held[0])\n    print(np.asarray(y))\n"
    )
    rewritten(lib, "m = Model()\nfor i in range(3):\n    advance(m, jnp.ones(3), m.ws)")


def test_what_a_loop_appends_is_kept_if_that_loop_could_move():
    lib = """
        def tally(xs):
            total, seen = 0.0, []
            print("start")
            for x in xs:
                total += jnp.sum(jnp.sin(x))
                seen.append(x.sum())
            return total, seen
        """
    rewritten(lib, "for _ in range(2):\n    total, seen = tally(jnp.ones((10, 3)))\n    print(float(total), len(seen))")


@pytest.mark.parametrize(
    "lines",
    [
        ["y = jnp.tanh(x + m.predict(x))", "m.count(x)"],
        ["y = jnp.tanh(x + m.w)", "m.learn(x)"],
        ["y = jnp.tanh(x + m.ws[0])", "_ = m.refill(x)"],
        ["y = jnp.tanh(m.ws[i % 2] * jnp.sin(x + swap(m)))"],
        ["y = jnp.tanh(x + swap(m)) * jnp.sin(m.ws[i % 2]) + jnp.cos(m.ws[0] + swap(m))"],
        ["y = jnp.tanh(float(m.t) + x) * jnp.sin(x + swap(m))"],
    ],
)
def test_a_value_is_read_before_the_call_that_changes_it(lines):
    body = textwrap.indent("\n".join(lines), " " * 4)
    swap = "def swap(m):\n    print('swap')\n    m.ws.reverse()\n    m.t += 1\n    return 0.5\n"
    lib = f"{MODEL}\n{swap}\ndef advance(m, i, x):\n{body}\n    print(np.asarray(y))\n"
    rewritten(lib, "m = Model()\nm.ws[1] = jnp.zeros(3)\nfor i in range(4):\n    advance(m, i, jnp.ones(3))")


@pytest.mark.parametrize("extreme", ["max(xs) - min(xs)", "max(jnp.abs(xs))", "min(xs[1:]) + 1"])
def test_a_builtin_extreme_of_an_array_takes_no_item_on_its_own(extreme):
    lib = f"def report(xs):\n    print(float({extreme}))\n"
    main = "for k in (0, 2):\n    report(jnp.array([1.0, 3.0, -2.0, 3.0]).at[k].set(jnp.nan if LATER else 0.5))"
    assert "jnp.argm" in rewritten(lib, main)


def test_numbers_that_only_a_step_reads_move_with_it():
    lib = """
        def drag(v):
            rho = 1.2
            area = 3
            shown = 0.5
            force = rho * area * jnp.sin(v) * shown
            print(float(force.sum()), shown)
        """
    assert "(v, shown):" in rewritten(lib, "for _ in range(3):\n    drag(jnp.ones(3))")


@pytest.mark.parametrize(("size", "is_jitted"), [("len(table)", True), ("len(table) + LATER * k", False)])
def test_a_size_that_each_step_works_out_alike_can_be_static(size, is_jitted):
    lib = "def filled(n, x):\n    return jnp.sin(jnp.ones(n) * x).sum() + jnp.cos(x)\n"
    main = f"for k in range(3):\n    table = [1, 2]\n    n = {size}\n    print(float(filled(n, jnp.ones(()))), k)"
    assert ("static_argnames" in rewritten(lib, main)) == is_jitted
