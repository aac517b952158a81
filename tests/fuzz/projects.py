"""Generates programs of several modules, in which a caller can see what one function alone does not show.

With an argument, each runs with other dtypes, shapes, sizes and state. They come from text, so no analysis sees them.
"""

import json
import textwrap

from hypothesis import strategies as st

PARTS = """
CALLS = []
GAIN = 1.5
TICKS = iter(range(10**6))
TABLE = np.array([0.5, 1.5, -2.0, 4.0])


def halve(v):
    return v * 0.5


def clip(v):
    if v > 1:
        return v * 0.25
    return v


def noted(v):
    CALLS.append(1)
    return v + len(CALLS)


def scaler(by):
    def scale(v):
        return v * by

    return scale


def ticker():
    ticks = 0

    def tick(v):
        nonlocal ticks
        ticks += 1
        return v + ticks

    return tick


class Ramp:
    def __init__(self):
        self.n = 0

    def __call__(self, v):
        self.n += 1
        return v * self.n


class Gauge:
    def __init__(self):
        self.reads, self.level, self.start = 0, 0.5, 0.25

    @property
    def gain(self):
        return self.level

    def bend(self, v):
        return v - self.level


class Steep(Gauge):
    def bend(self, v):
        return v * 3


class Wearing(Gauge):
    @property
    def gain(self):
        self.reads += 1
        return self.level / self.reads


class Logging(Gauge):
    def bend(self, v):
        self.reads += 1
        return v + self.reads
"""
FRONT = """
from core import work


def relay(xs, k, hook, gauge, keys):
    return work(xs, k, hook, gauge, keys)
"""
TERMS = (
    "{x}",
    "{x} * {x}",
    "jnp.sin({x}) * k",
    "hook({x})",
    "gauge.gain * {x}",
    "gauge.bend({x})",
    "parts.clip({x})",
    "{x} + i",
    "{x} * (i * k)",
    "{x} * i",
    "({x} + 20 * i)",
    "float({x}) * 0.1",
    "math.cos({x})",
    "np.tanh({x})",
    "({x} if {x} > 0 else -2 * {x})",
    "parts.TABLE[int(abs({x})) % 4]",
    "{x} + jax.random.normal(keys[i])",
    "{x} + xs[0]",
    "{x} * parts.GAIN",
    "{x} * jnp.sum({x})",
    "{x} * (1.0 / (i * 40 + 1) ** 4 * 1e9)",
    "{x} + sum(zip(range(1), parts.TICKS), ())[1] % 3",
)
HEADS = (
    ("for i in range(len(xs)):", "xs[i]"),
    ("for i, x in enumerate(xs):", "x"),
    ("for i in range(k):", "xs[i % len(xs)]"),
    ("for i in reversed(range(len(xs))):", "xs[i]"),
)
# Each body with the kind of its result.
BODIES = (
    ("out = []\n{head}\n    out.append({term})\nreturn jnp.array(out)", "array"),
    ("out = jnp.zeros(len(xs))\n{head}\n    out = out.at[i % len(xs)].add({term})\nreturn out", "array"),
    ("level = jnp.zeros(())\n{head}\n    level = jnp.tanh(level + {term})\nreturn level", "array"),
    ("total = 0.0\n{head}\n    total += {term}\nreturn total", "number"),
    ("total = 0.0\n{head}\n    total = total + {term} + xs[1]\nreturn total", "number"),
    ("i = 0\nreturn jnp.tanh(jnp.sin({at}) + jnp.cos(gauge.level - gauge.start))", "array"),
    ("i = 0\nreturn jnp.tanh(jnp.sin({at})) * jnp.cos(hook(gauge.level - gauge.start))", "array"),
    ("total = 0.0\n{head}\n    total += float({term})\nreturn total", "float"),
    ("count = 0\n{head}\n    if {term} > 0.3:\n        count += 1\nreturn count", "int"),
    ("{head}\n    if {term} > 0.3:\n        return i\nreturn -1", "int"),
    ("{head}\n    if {term} > 0.3:\n        return True\nreturn False", "bool"),
    ("seen = False\n{head}\n    if {term} < -0.3:\n        seen = True\n        break\nreturn seen", "bool"),
    ("{head}\n    gauge.level = gauge.level * 0.9 + {term}\nreturn gauge.level", "number"),
    ("i = 0\nwhile i < len(xs) and {at} < 1.3:\n    i += 1\nreturn i", "int"),
    ("i = 0\nif jnp.sum(jnp.asarray(xs)) > 0:\n    return 1\nreturn 2", "int"),
    ("i = 1\nif xs[0] > 0:\n    y = {at}\nelse:\n    y = xs[1] * 1.0\nreturn y", "number"),
    ("xs = jnp.asarray(xs)\nreturn xs[xs > 0].sum() / k", "array"),
    ("xs = jnp.asarray(xs)\nreturn len(xs[xs > 0])", "int"),
    ("return jnp.linspace(0, 1, k) * xs[0] + int(jnp.ceil(len(xs) / 2))", "array"),
    (
        "xs = jnp.asarray(xs)\nbins = (xs > 0).astype(int)\nout = []\n"
        "for b in range(k):\n    out.append(xs[bins == b].sum())\nreturn jnp.stack(out)",
        "array",
    ),
    (
        "u = jnp.asarray(xs)\nfor _ in range(k):\n    new = u\n    for i in range(1, len(u) - 1):\n"
        "        new = new.at[i].set(u[i - 1] - u[i + 1])\n    u = new\nreturn u",
        "array",
    ),
    (
        "out = jnp.zeros(4)\n" + "".join(f"out = out.at[{n}].set(xs[{n}] * k)\n" for n in range(4)) + "return out",
        "array",
    ),
)
DATA = ("jnp.array(RAW)",) * 4 + (
    "RAW",
    "np.array(RAW)",
    "np.array(RAW, dtype='float32')",
    "jnp.array(RAW, dtype='float16')",
    "jnp.array(RAW).astype('int8') * 40",
    "[jnp.float32(v) for v in RAW]",
)
OTHER_DATA = (
    "jnp.asarray(xs)",
    "(jnp.asarray(xs) * 4).astype(word)",
    "(jnp.abs(jnp.asarray(xs)) * 60 + 130).astype(word)",
    "jnp.asarray(xs).reshape(json.loads('[-1, 1]'))",
    "jnp.asarray(xs).reshape(json.loads('[-1, 1]')) * jnp.arange(1, 11)",
    "jnp.asarray(xs)[: json.loads('4')]",
)
OTHER_DTYPES = ("int32", "uint8", "uint8", "bool")
OTHER_STATES = (
    "pass",
    "setattr(gauge, 'lev' + 'el', 2.0)",
    "vars(gauge).update(level=1.7e9 + 2, start=1.7e9)",
    "gauge.level, gauge.start = json.loads('[1700000002.0, 1700000000.0]')",
    "setattr(parts, 'GAIN', -2.0)",
    "np.negative(parts.TABLE, parts.TABLE)",
)
# What a later command could change to upset code that has this text. Chance alone pairs them too seldom.
UPSETS = {
    "xs[1]\nreturn total": OTHER_DATA[2],
    **dict.fromkeys(("(i * k)", " * i"), OTHER_DATA[2]),
    "gauge.start": OTHER_STATES[3],
    "parts.GAIN": OTHER_STATES[4],
    "parts.TABLE": OTHER_STATES[5],
}
HOOKS = ("parts.halve", "parts.clip", "parts.noted", "parts.scaler(3)", "parts.ticker()", "parts.Ramp()", "jnp.abs")
GAUGES = ("Gauge", "Steep", "Wearing", "Logging")
CALLS = (
    "{work}(xs, 9, hook, gauge, keys)",
    "{work}(xs, 9, hook, gauge, keys)",
    "partial({work}, k=10)(xs, hook=hook, gauge=gauge, keys=keys)",
    "jax.jit({work}, static_argnums=(1, 2, 3))(xs, 9, hook, gauge, keys)",
    "jax.jit({work}, static_argnames=('hook', 'gauge'))(xs, 9, hook, gauge, keys)",
    "jax.jit(lambda v: {work}(v, 9, hook, gauge, keys))(xs)",
)
SHOWN = "print(np.asarray(result, dtype=float).tolist())"
USES = {
    "array": (SHOWN, "print(result.dtype, result.shape)", "print(result.at[...].add(1).sum())"),
    "number": (SHOWN, "print(float(result) * 2)"),
    "float": (SHOWN, "print(json.dumps(result))", "print(isinstance(result, float))", "print([result])"),
    "int": (SHOWN, "print({result: 1}.get(2))", "print(json.dumps([result]))", "print(result * 3_000_000_000)"),
    "bool": (SHOWN, "print(result is True)", "print(json.dumps({'any': result}))", "print([result])"),
}


@st.composite
def projects(draw):
    """The text of each module, as `programs.Program` takes it."""

    def one(choices):
        return draw(st.sampled_from(choices))

    (body, kind), (head, item), term = one(BODIES), one(HEADS), one(TERMS)
    body = body.format(head=head, term=term.format(x=item), at=term.format(x="xs[i]"))
    modules = {
        "parts": PARTS,
        "core": f"import parts\n\n\ndef work(xs, k, hook, gauge, keys):\n{textwrap.indent(body, '    ')}\n",
        "front": FRONT,
    }

    def upsetting(choices):
        aimed = [upset for text, upset in UPSETS.items() if text in body and upset in choices]
        return one([*aimed * len(choices), *choices])

    work = one(("core.work", "front.work", "front.relay"))
    lines = [
        "import core, front, parts",
        "LATER = len(sys.argv) > 1",
        "RAW = [0.25, -1.0, 1.5, 0.75, -0.5, 2.0, 1.0, -1.5, 0.5, 1.25]",
    ]
    lines.append(f"keys = jax.random.split(jax.random.key(0{one(('', '', ', impl=' + repr('rbg')))}), 10)")
    for number in range(draw(st.integers(1, 2))):
        call = one(CALLS).format(work=work)
        # Under jit the result is an array anyway, and the original's own state would hold tracers.
        is_jitted = call.startswith("jax.jit")
        if is_jitted and "gauge.level =" in body:
            call, is_jitted = CALLS[0].format(work=work), False
        steps = [
            f"xs, hook, gauge = {one(DATA)}, {one(HOOKS)}, parts.{one(GAUGES)}()",
            f"word = json.loads({json.dumps(one(OTHER_DTYPES))!r})",
            f"xs = json.loads('{{}}').get(LATER, {upsetting(OTHER_DATA)}) if LATER else xs",
            f"result = {call}",
            # What a jit of the program's own has frozen is none of our business.
            *([] if is_jitted else [f"if LATER: {upsetting(OTHER_STATES)}", f"result = {call}"]),
            SHOWN if is_jitted else one(USES[kind]),
            "print(len(parts.CALLS), gauge.reads)",
        ]
        lines += [f"def use_{number}():", *(f"    {step}" for step in steps), f"use_{number}()"]
    return modules | {"main": "\n".join(lines) + "\n"}
