"""Generates loops whose state lives in objects, with code around the arithmetic that reads or changes that state.

They are for the rules that compile a step. A later run sets flags and attributes that the recorded one did not.
"""

import textwrap

from hypothesis import strategies as st

PARTS = """
SCALE = 0.5
TABLE = np.array([0.5, 1.5], dtype="float32")
OPTIONS = {"gain": 0.5}


def rescale():
    global SCALE
    SCALE = SCALE * 0.9


def scaled(v):
    return jnp.tanh(v * SCALE) + TABLE[0] * OPTIONS["gain"]


def keys(seed):
    key = jax.random.key(seed)
    while True:
        key, fresh = jax.random.split(key)
        yield fresh


def cooling(model, xs):
    for x in xs:
        model.rate *= 0.9
        yield x


def slow_down(model):
    model.rate = model.rate * 0.8


def ignore(model):
    return None


class Gain:
    def __init__(self):
        self.w = jnp.ones(3)

    def forward(self, x):
        self.x = x
        return x * self.w

    def backward(self, g):
        self.w = self.w - 0.1 * g * self.x
        return g * self.w


class Bend:
    def __init__(self):
        self.y, self.slope = None, 0.5

    def forward(self, x):
        self.y = jnp.tanh(x * self.slope)
        return self.y

    def backward(self, g):
        return g * (1 - self.y**2)


class Echo(Gain):
    def forward(self, x):
        before, self.x = self.x if hasattr(self, "x") else x, x
        return before * self.w


class Model:
    floor = 0.01

    def __init__(self, chatty=False):
        self.w, self.rate, self.t, self.clock, self.chatty = jnp.arange(3.0), 0.1, 0, 1e6, chatty
        self.key, self.inner, self.log = jax.random.key(1), Gain(), []
        self.layers, self.ws = [Gain(), Bend(), Gain()], [jnp.ones(3), jnp.zeros(3)]
        self.named, self.buffer = {"z": jnp.ones(3), "a": jnp.zeros(3)}, np.ones(3, "float32")
        self.same, self.bound, self.closed = self.inner, self.predict, lambda x: jnp.sin(x * self.w)

    @property
    def size(self):
        return jnp.tanh(jnp.sum(self.w**2))

    def predict(self, x):
        return jnp.tanh(x * self.w) + self.floor

    def loss(self, w, x):
        return jnp.sum((w * x - 1) ** 2) * self.rate

    def draw(self):
        self.key, fresh = jax.random.split(self.key)
        return jax.random.normal(fresh, (3,))

    def nudge(self, x):
        self.w = self.w - self.rate * jnp.tanh(x * self.w)

    def tick(self, x):
        self.t += 1
        self.w = self.w + x / (self.t + 1)

    def age(self, x):
        self.clock += 0.01
        self.w = self.w + x * (self.clock - 1e6)

    def sometimes(self, x):
        self.t += 1
        if self.t % 2 == 0:
            self.w = self.w * 0.9 + x

    def talk(self, x):
        if self.chatty:
            print("talking")
        self.w = jnp.sin(self.w + x)

    def remember(self, x):
        self.log.append(1)
        self.w = self.w * 0.5 + x / len(self.log)

    def mark(self, x):
        self.last = jnp.cos(x + self.w)

    def refill(self, x):
        for i in range(2):
            self.ws[i] = self.ws[i] * 0.5 + x
        self.named["z"] = self.named["z"] * 0.5 + self.ws[0]

    def rename(self, x):
        self.named = {name: value * 0.5 + x for name, value in self.named.items()}


class Eager(Model):
    def predict(self, x):
        self.t += 1
        return x * self.w * 0.1
"""
ARITHMETIC = (
    *(f"m.{method}(x)" for method in ("nudge", "tick", "age", "sometimes", "talk", "remember", "refill", "rename")),
    "m.mark(x)\ny = y * 0.5 + m.last",
    "y = jnp.tanh(y + m.predict(x))",
    "y = jnp.tanh(y + m.bound(x))",
    "y = jnp.tanh(y + m.closed(x))",
    "y = y * 0.5 + m.draw()",
    "y = y * 0.5 + jax.random.normal(next(stream), (3,))",
    "y = parts.scaled(y + x)",
    "y = nearby(x) * 0.5",
    "y = jnp.cos(y * m.size + x * m.rate)",
    "y = jnp.sin(y + m.buffer * x)",
    "y = jnp.sin(y + x * i)",
    "m.w = m.w - 0.1 * jax.grad(m.loss)(m.w, x)",
    "g = jax.grad(lambda w: m.loss(w, x + y))\nm.w = jnp.tanh(m.w - g(m.w))",
    "m.inner.forward(x)\ny = jnp.tanh(m.same.backward(y))",
    "y = jnp.tanh(m.inner.forward(x) + y)\nm.inner.backward(y)",
    "for layer in m.layers:\n    y = layer.forward(y + x)\nfor layer in reversed(m.layers):\n    y = layer.backward(y)",
    "y = jnp.tanh(y + held[0] + m.ws[1])",
    "total += jnp.sum(y * x)",
    "if jnp.isnan(y).any() or jnp.sum(y) > limit:\n    raise ValueError(i)",
    "if jnp.sum(y * x) > 1.5:\n    break",
)
AROUND = (
    "pass",
    "print(i, np.round(np.asarray(m.w), 3))",
    "print(float(y.sum()))",
    "seen.append(m.w)",
    "m.rate *= 0.9",
    "m.w = jnp.asarray(np.asarray(m.w) * 0.9)",
    "m.layers[1].slope = 0.1 * i",
    "m.floor = 0.01 * i",
    "m.buffer[0] += 1",
    "alias[1] += 1",
    "held[0] = held[0] + 1",
    "hook(m)",
    "parts.rescale()",
    "parts.TABLE[0] += 0.25",
    "parts.OPTIONS['gain'] = 0.1 * i",
    "setattr(m, 'ra' + 'te', 0.05 * i)",
    "if flag:\n    m.rate = 0.3",
    "if flag:\n    print('step', i)",
    "if i == 2:\n    m.inner = parts.Gain()",
)
HEADS = ("for i, x in enumerate(xs):",) * 3 + ("for i, x in enumerate(parts.cooling(m, xs)):",)
START = """\
y, total, seen, held, alias, stream = jnp.ones(3), 0.0, [], m.ws, m.buffer, parts.keys(2)

def nearby(v):
    return jnp.sin(v + y)
"""
IN_ONE_LOOP = "def work(m, xs, hook, flag, limit):\n{start}\n    {head}\n{body}\n    return y, total, seen\n"
IN_MANY_CALLS = """\
def advance(m, i, x, y, total, seen, held, alias, stream, hook, flag, limit):
    def nearby(v):
        return jnp.sin(v)

{step}
    return y, total


def work(m, xs, hook, flag, limit):
{start}
    {head}
        print(i)
        y, total = advance(m, i, x, y, total, seen, held, alias, stream, hook, flag, limit)
    return y, total, seen
"""
BETWEEN_CALLS = (
    "pass",
    "vars(m).update(rate=0.4, floor=0.5, chatty=True)",
    "m = json.loads('{}').get(0, parts.Eager(chatty=True))",
    "vars(m.inner).update(w=jnp.full(3, 0.25))",
    "vars(m)['layers'].append(parts.Echo())",
)
MAIN = """\
import core, parts
LATER = len(sys.argv) > 1
m = parts.{model}()
xs = {data}
for call in range({calls}):
    if LATER and call == {calls} - 1:
        {change}
    y, total, seen = core.work(m, xs, parts.{hook}, LATER, 1e9)
    print(np.asarray(y), float(total), np.sum(seen), repr(m.t), m.rate, m.clock, len(m.log), list(m.named))
    print([np.asarray(one) for one in (m.w, m.inner.w, m.layers[0].w, *m.ws, m.named["z"], m.draw())])
"""


@st.composite
def stateful_projects(draw):
    """The text of each module, as `programs.Program` takes it."""

    def one(choices):
        return draw(st.sampled_from(choices))

    lines = [one(ARITHMETIC) for _ in range(draw(st.integers(1, 3)))] + [one(AROUND), one(AROUND[:4])]
    body, layout = "\n".join(draw(st.permutations(lines))), one((IN_ONE_LOOP, IN_ONE_LOOP, IN_MANY_CALLS))
    core = layout.format(
        start=textwrap.indent(START, " " * 4),
        head=one(HEADS),
        body=textwrap.indent(body, " " * 8),
        step=textwrap.indent(body.replace("break", "return y, total"), " " * 4),
    )
    main = MAIN.format(
        model=one(("Model", "Model", "Model", "Eager")),
        data=f"{one(('jnp', 'np'))}.linspace(-1, 1, 30, dtype='float32').reshape(10, 3)",
        calls=one((1, 2)),
        change=one(BETWEEN_CALLS),
        hook=one(("ignore", "slow_down", "slow_down if LATER else parts.ignore")),
    )
    return {"parts": PARTS, "core": f"import parts\n\n\n{core}", "main": main}
