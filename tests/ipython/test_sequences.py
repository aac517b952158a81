"""Whatever a kernel has been through, the offered cell leaves the variables that the user's cell leaves."""

import json
import random
import textwrap

import numpy as np
import pytest
from kernels import hidden_lines

START = """\
from functools import partial
n = 10
params = jnp.arange(n) + 1.0
w = 2.0
def scale(p, by=1.0):
    return p * by
def twice(p):
    return scale(scale(p))
class Layer:
    def apply(self, p):
        return p
fast, layer, table = scale, Layer(), {"f": scale}
step = carry = "the user's own"
"""
VARIABLES = """\
import json as _json, numpy as _np
print(_json.dumps({
    _name: _value if isinstance(_value, str) else [str(_np.asarray(_value).dtype), _np.asarray(_value).tolist()]
    for _name, _value in list(globals().items())
    if _name[0] != "_" and isinstance(_value, (str, int, float, jax.Array))
}))"""
LOOP = "out = jnp.zeros_like(p)\nfor i in range(p.shape[0]):\n    out = out.at[i].set({})\nreturn out"
TARGETS = [
    "pred = scale(params)",
    "params = twice(params)",
    "pred = fast(params) + scale(params)",
    "pred = layer.apply(params)\nw = w + 1",
    "%time pred = table['f'](params) - twice(params)",
    "pred = jax.jit(scale)(params)",
    "w = w + 1\npred = fast(params) + twice(params)",
    "pred = jnp.zeros(n)\nfor k in range(n):\n    gap = params[k] - w\n    pred = pred.at[k].set(gap * gap)",
    "level = 0.0\nfor x in params:\n    level = jnp.sin(level + x * w)\npred = scale(params) * level",
]


def statement(draw):
    number = draw.randint(2, 9)
    term = draw.choice([f"p[i] * {number}", f"p[i] * w + {number}", f"p[i] * by - {number}"])
    default = draw.choice([f"{number}.0", "w"])
    body = LOOP.format(term)
    scale = f"def scale(p, by={default}):\n{textwrap.indent(body, ' ' * 4)}"
    return draw.choice(
        [
            *[scale] * 4,
            f"@jax.jit\n{scale}",
            "scale = jax.jit(scale)",
            f"def twice(p):\n    return scale(p) + {number}",
            f"@jax.jit\ndef twice(p):\n    return scale(p) - {number}",
            f"class Layer:\n    def apply(self, p, by={default}):\n{textwrap.indent(body, ' ' * 8)}\nlayer = Layer()",
            f"class Layer:\n    def apply(self, p):\n        return scale(p) * {number}",
            "layer = Layer()",
            "fast = jax.jit(scale)",
            "fast = partial(scale, by=w)",
            f"fast = partial(scale, by={number})",
            f"fast = jax.jit(lambda p: scale(p) + {number})",
            "fast = scale",
            "table = {'f': scale}",
            f"w = {number}.0",
            f"n = {number}",
            "params = jnp.linspace(1, 2, n)\nparams = jnp.concatenate([params, params])",
            "n = 11\nparams = jnp.linspace(1, 2, n)",
            "params = scale(params) / 4",
            "params = jnp.sin(fast(params) + twice(params))",
        ]
    )


def session(seed):
    draw = random.Random(seed)
    cells = [START, f"def scale(p, by=1.0):\n{textwrap.indent(LOOP.format('p[i] * by + w'), ' ' * 4)}"]
    for _ in range(draw.randint(4, 10)):
        statements = [statement(draw) for _ in range(draw.randint(1, 3))]
        if draw.random() < 0.35:
            statements.insert(draw.randint(0, len(statements)), "1 / 0")
        cell = "\n".join(statements)
        cells.append(
            draw.choice([cell, cell, cell, f"%%time\n{cell}", textwrap.indent(cell, "  "), draw.choice(cells[1:])])
        )
    return cells, draw.choice(TARGETS)


def is_offered_and_alike(kernel, seed, skipping):
    cells, target = session(seed)
    story = "\n\n# ---\n".join([*cells, target])
    assert not kernel.afresh().run(*cells, target).error, story
    expected = json.loads(kernel.run(VARIABLES).printed)
    before = kernel.afresh(skipping).run(*cells, VARIABLES).printed
    assert not kernel.run(f"%%jaxrewrite\n{target}").error, kernel.printed
    offer, text = kernel.offer, kernel.text
    assert not (offer and hidden_lines(kernel, target)), text
    assert kernel.run(VARIABLES).printed == before
    if not offer:
        return False
    assert not kernel.run(offer).error, f"{story}\n\n{text}\n{kernel.printed}"
    actual = json.loads(kernel.run(VARIABLES).printed)
    dropped = next((row for row in text.splitlines() if row.startswith("Not kept")), "")
    for name, value in expected.items():
        if name in ("k", "x") and name not in actual:
            assert f" {name}" in dropped
        elif isinstance(value, str):
            assert actual[name] == value
        else:
            assert actual[name][0] == value[0], f"{name}\n{story}\n\n{text}"
            np.testing.assert_allclose(actual[name][1], value[1], 1e-4, 1e-5, err_msg=f"{name}\n{story}\n\n{text}")
    return True


@pytest.mark.parametrize(
    ("seeds", "skipping"),
    [
        (range(6), ("check", "measure", "trace", "record")),
        pytest.param(range(6, 200), ("check", "measure", "trace", "record"), marks=pytest.mark.slow),
        pytest.param(range(200, 212), ("measure",), marks=pytest.mark.slow),
    ],
    ids=["a few", "many", "with the check"],
)
@pytest.mark.timeout(3000)
def test_the_offered_cell_leaves_the_same_variables(shared_kernel, seeds, skipping):
    offered = [is_offered_and_alike(shared_kernel, seed, skipping) for seed in seeds]
    print(f"{sum(offered)} of {len(offered)} sessions ended in an offer")
    assert sum(offered) >= len(offered) / 2
