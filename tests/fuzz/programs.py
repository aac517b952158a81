"""A Hypothesis generator of small programs over all that the rules accept.

Every program is `f(x, y, M, ids, mask, s)`: vectors `x` and `y`, a matrix `M`, integer positions `ids`, a boolean
vector and a scalar. Values are small dyadic numbers and the arithmetic is mostly exact, so that a comparison never
turns on a rounding error.
"""

from dataclasses import dataclass, field, replace

from hypothesis import strategies as st

HEAD = """\
import math

import jax
import jax.numpy as jnp
import numpy as np


def blend(p, q):
    return 0.5 * p - q


def shrink(p):
    if p > 0.5:
        return p - 0.5
    return -p


# untouched   bytes
def f(x, y, M, ids, mask, s):
    n = len(x)
"""


@dataclass(frozen=True)
class Context:
    draw: object
    indices: tuple = ()
    """The counters of the loops around."""
    scalars: tuple = ("s", "total")
    lines: list = field(default_factory=list)
    depth: int = 1
    numpy: bool = False

    def pick(self, *options):
        chosen = options[self.draw(st.integers(0, len(options) - 1))]
        return chosen() if callable(chosen) else chosen

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def deeper(self, **changes):
        return replace(self, depth=self.depth + 1, **changes)

    @property
    def xp(self):
        return "np" if self.numpy else "jnp"


def index(c):
    if not c.indices:
        return c.pick("0", "-1", "1")
    i = c.pick(*reversed(c.indices))
    if c.numpy:
        return c.pick(i, i, f"{i} - 1", f"({i} + 1) % n", f"n - 1 - {i}", f"ids[{i}] % n")
    return c.pick(
        i,
        i,
        i,
        f"{i} - 1",
        f"{i} + 1",
        f"({i} + 1) % n",
        f"n - 1 - {i}",
        f"ids[{i}]",
        f"2 * {i}",
        f"{i} - 2",
        "0",
        "-1",
    )


def read(c):
    return c.pick(
        lambda: f"x[{index(c)}]",
        lambda: c.pick(*c.scalars),
        lambda: f"y[{index(c)}]",
        lambda: f"out[{index(c)}]",
        lambda: f"M[{index(c)}, {index(c)}]",
        lambda: f"grid[{index(c)}, {index(c)}]",
        lambda: c.pick("0.5", "2.0", "-1.0", *c.indices),
    )


def selection(c):
    i = c.pick(*c.indices) if c.indices else "2"
    return c.pick(
        "x[mask].sum()",
        f"{c.xp}.sum(x[:{i}])",
        f"{c.xp}.sum(out[{i}:] * x[{i}:])",
        f"{c.xp}.sum(x[x > {c.pick(*c.scalars)}])",
        f"x[{i}:{i} + 2].sum()",
        f"{c.xp}.dot(M[{i}, :{i}], x[:{i}])",
    )


def value(c, size=2):
    if size == 0:
        return read(c)

    def smaller():
        return value(c, size - 1)

    return c.pick(
        lambda: read(c),
        lambda: f"({smaller()} + {smaller()})",
        lambda: f"({smaller()} - {smaller()})",
        lambda: f"({c.pick('x', 'y')}[{index(c)}] * {smaller()})",
        lambda: f"0.5 * {smaller()}",
        lambda: f"{c.xp}.abs({smaller()})",
        lambda: f"blend({smaller()}, {smaller()})",
        lambda: f"{c.pick('max', 'min')}(x[{index(c)}], y[{index(c)}])",
        lambda: f"(x[{index(c)}] if {test(c, 0)} else {smaller()} + y[0])",
        lambda: f"shrink(x[{index(c)}])",
        lambda: selection(c),
    )


def test(c, size=1):
    def compare():
        return f"{c.pick('x', 'y', 'out')}[{index(c)}] {c.pick('>', '<', '>=', '<=', '==', '!=')} {value(c, size)}"

    options = [compare, compare, lambda: f"mask[{index(c)}]", lambda: f"{c.pick(*c.scalars)} + x[0] > 0.5"]
    if c.indices:
        i = c.pick(*c.indices)
        options.append(lambda: c.pick(f"{i} > 0", f"{i} % 2 == 0", f"{i} * 0.1 <= 0.3", f"{i} != {c.indices[0]}"))
    if size:
        options += [
            lambda: f"{test(c, 0)} {c.pick('and', 'or')} {test(c, 0)}",
            lambda: f"not {test(c, 0)}",
            lambda: f"-1 < x[{index(c)}] <= {read(c)}",
        ]
    return c.pick(*options)


def store(c, array, place, new):
    method = c.pick("set", "set", "add")
    if c.numpy:
        return f"{array}[{place}] {'=' if method == 'set' else '+='} {new}"
    return f"{array} = {array}.at[{place}].{method}({new})"


def simple_statement(c):
    """Returns the context for the statements after it."""
    name = f"t{len(c.lines)}"
    line = c.pick(
        lambda: store(c, "out", index(c), value(c)),
        lambda: store(c, "out", index(c), value(c)),
        lambda: store(c, "out", c.indices[-1] if c.indices else "0", f"out[{index(c)}] + {read(c)}"),
        lambda: f"total {c.pick('+=', '-=')} {value(c)}",
        lambda: f"{name} = {value(c)}",
        lambda: store(c, "grid", f"{index(c)}, {index(c)}", value(c)),
        lambda: f"total = 0.5 * total + {value(c, 1)}",
        lambda: store(c, "grid", c.pick(index(c), f":, {index(c)}"), c.pick(value(c, 1), f"x * {read(c)}")),
        lambda: f"wide {c.pick('+= ', '= 0.5 * wide + ')}M[{index(c)}]",
        lambda: store(c, "counts", index(c), c.pick("1", f"ids[{index(c)}]", f"x[{index(c)}]")),
        "count += 1",
        lambda: f"count += small[{index(c)}]",
        lambda: store(c, "out", c.pick("mask", "x > 0"), read(c)),
    )
    c.emit(line + c.pick("", "", "", f"  # note {len(c.lines)}"))
    return replace(c, scalars=(*c.scalars, name)) if line.startswith(name) else c


def branch(c, budget):
    c.emit(f"if {test(c)}:")
    block(c.deeper(), budget - 1)
    leave = c.pick("", "", "", "continue", "break", "return") if c.indices else c.pick("", "", "return")
    if leave:
        c.deeper().emit("return total + x[0], out, grid, counts, count" if leave == "return" else leave)
    elif c.pick(False, True):
        c.emit(c.pick("else:", lambda: f"elif {test(c, 0)}:"))
        block(c.deeper(), budget - 1)


def guarded_singularity(c):
    """Its result is not exact, so it goes where no test reads it."""
    item = f"x[{index(c)}]"
    c.emit(f"if {item} > 0:")
    c.deeper().emit(f"rough += {c.pick(f'{c.xp}.sqrt({item})', f'{c.xp}.log({item})', f'y[0] / {item}')}")


def loop(c, budget):
    i = "ijk"[len(c.indices)]
    ranges = ["range(n)"] * 3 + [
        "range(1, n)",
        "range(1, n - 1)",
        "reversed(range(n))",
        "range(n - 2, -1, -1)",
        "range(0, n, 2)",
    ]
    ranges += [f"range({o})" for o in c.indices[-1:]] + [f"range({o} + 1, n)" for o in c.indices[-1:]]
    ranges += [f"range(max(0, {o} - 1), min(n, {o} + 2))" for o in c.indices[-1:]] + ["range(2)"] * bool(c.indices)
    inner = c.deeper(indices=(*c.indices, i))
    kind = c.pick("range", "range", "range", "enumerate", "zip", "while")
    if kind == "enumerate":
        c.emit(f"for {i}, {i}v in enumerate(x):")
        inner = replace(inner, scalars=(*c.scalars, f"{i}v"))
    elif kind == "zip":
        c.emit(f"for {i}, ({i}v, {i}w) in enumerate(zip(x, {c.pick('y', 'x[1:]')})):")
        inner = replace(inner, scalars=(*c.scalars, f"{i}v", f"{i}w"))
    elif kind == "while":
        c.emit(f"{i} = 0")
        c.emit(f"while {i} < n{c.pick('', ' and total + x[0] < 2')}:")
        simple_statement(inner)
        inner.emit(f"{i} += 1")
        return
    else:
        c.emit(f"for {i} in {c.pick(*ranges)}:")
    inner = block(inner, budget - 1)
    if not c.indices and c.pick(False, False, True):
        inner.emit(f"found.append({c.pick('x', 'y')}[{index(inner)}] + {value(inner, 1)})")


def comprehension(c):
    i = "ijk"[len(c.indices)]
    inner = replace(c, indices=(*c.indices, i))
    items = f"x[{index(inner)}] + {value(inner, 1)} for {i} in range(n)"
    c.emit(
        c.pick(
            f"total += sum({items})",
            lambda: f"total += sum({items} if {test(inner, 0)})",
            f"out = out + {c.xp}.array([{items}])",
            lambda: f"count += {c.pick('any', 'all')}(x[{i}] > {value(inner, 0)} for {i} in range(n))",
        )
    )


def block(c, budget):
    for _ in range(c.pick(1, 1, 2, 3) if budget else 1):
        options = ["simple"] * 4 + ["singular"]
        options += ["branch", "branch"] * bool(budget) + ["loop", "loop", "comprehension"] * (
            budget > 0 and len(c.indices) < 2
        )
        kind = c.pick(*options)
        if kind == "simple":
            c = simple_statement(c)
        elif kind == "singular":
            guarded_singularity(c)
        elif kind == "comprehension":
            comprehension(c)
        else:
            (branch if kind == "branch" else loop)(c, budget)
    return c


STARTS = {
    "total": ("0.0", "0", "s"),
    "rough": ("0.0",),
    "wide": ("0.0", "{xp}.zeros(n)"),
    "count": ("0",),
    "small": ("(ids * 60).astype({xp}.uint8)", "ids"),
    "out": ("{xp}.zeros(n)", "x.copy()", "{xp}.zeros_like(x)"),
    "grid": ("{xp}.zeros((n, n))", "M.copy()"),
    "counts": ("{xp}.zeros(n, dtype={xp}.int32)",),
    "found": ("[]", "[s]"),
}


@st.composite
def programs(draw, numpy=False):
    c = Context(draw, numpy=numpy)
    c.pick(
        lambda: loop(c, 3),
        lambda: loop(c, 2),
        lambda: loop(c, 1),
        lambda: loop(c, 2),
        lambda: (loop(c, 1), block(c, 1)),
    )
    body = "\n".join(c.lines)
    returned = ["total", "out", "grid", "counts", "count"]
    extras = [name for name in ("rough", "wide", "found") if name in body]
    # Every return has one structure.
    results = ", ".join(f"{c.xp}.array(found)" if name == "found" else name for name in extras)
    body = body.replace("counts, count", f"counts, count, {results}".rstrip(", "))
    starts = [
        f"    {name} = {c.pick(*options).format(xp=c.xp)}"
        for name, options in STARTS.items()
        if name in returned or name in body
    ]
    return HEAD + "\n".join([*starts, body, f"    return {', '.join([*returned, results]).rstrip(', ')}", ""])
