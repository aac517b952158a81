"""Loops in Flax, Equinox and NumPyro, run with the libraries themselves."""

from pathlib import Path

import equinox as eqx
import jax
import pytest
from flax import serialization
from running import assert_same, load, rewritten

from jaxrewrite import rewriting
from jaxrewrite.model import Options

pytestmark = pytest.mark.usefixtures("strict_engine")
SOURCE = (Path(__file__).parent / "fixtures" / "flax_modules.py").read_text()
NNX_SOURCE = (Path(__file__).parent / "fixtures" / "nnx_modules.py").read_text()
KEY = jax.random.key(0)
BEATS = jax.random.normal(jax.random.key(1), (4, 3))


def versions(name, form, source=SOURCE):
    text = rewritten(source, functions=(f"{name}.__call__",))
    assert form in text
    return (getattr(load(one, module), name) for one, module in ((source, "before"), (text, "after")))


@pytest.mark.parametrize(
    ("name", "form"),
    [("LocalLayers", "nn.scan"), ("FromSetup", "nn.scan"), ("FieldAndLocal", "nn.scan"), ("OverABatch", "nn.vmap")],
)
def test_a_linen_module_keeps_its_first_values_and_loads_an_old_checkpoint(name, form):
    old, new = (module() for module in versions(name, form))
    first = jax.jit(old.init)(KEY, BEATS)
    assert_same(first, jax.jit(new.init)(KEY, BEATS))
    trained = jax.tree.map(lambda leaf: leaf + 0.1, first)
    loaded = serialization.from_bytes(first, serialization.to_bytes(trained))

    def loss_and_gradient(module, variables):
        total = lambda v: sum((leaf**3).sum() for leaf in jax.tree.leaves(module.apply(v, BEATS)))  # noqa: E731
        return jax.jit(jax.value_and_grad(total))(variables)

    assert_same(loss_and_gradient(old, trained), loss_and_gradient(new, loaded), 2e-3)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Stack", "checkpoints"),
        ("StackInAHelper", "checkpoints"),
        ("Dropping", "split_rngs"),
        ("Noisy", "flax.linen.scan"),
        ("UnusedResult", "not used"),
        ("BehindAClosure", "flax.linen.scan"),
    ],
)
def test_what_cannot_be_kept_gets_advice_and_no_edit(name, words):
    proposal = rewriting.propose(SOURCE, Options(functions=(f"{name}.__call__",)))
    assert not proposal.changes
    assert words in " ".join(one.reason + one.advice for one in proposal.refusals)


@pytest.mark.parametrize(
    ("name", "form"), [("Stateless", "lax.scan"), ("Stateful", "nnx.scan"), ("DropsEachRow", "nnx.scan")]
)
def test_an_nnx_module_keeps_its_draws_and_statistics(name, form):
    nnx = pytest.importorskip("flax.nnx", reason="no Flax yet imports it under jax 0.12", exc_type=ImportError)

    def run(module):
        model, call = module(nnx.Rngs(0)), nnx.jit(lambda model: model(BEATS))
        return call(model), call(model), jax.tree.leaves(nnx.state(model))

    assert_same(*map(run, versions(name, form, NNX_SOURCE)), 2e-3)


def test_nnx_state_is_not_written_back_under_a_plain_jit():
    source = NNX_SOURCE + "\n\nMODEL = Stateful(nnx.Rngs(0))\nMODEL.eval()\npredict = jax.jit(lambda x: MODEL(x))\n"
    assert not rewriting.propose(source, Options(functions=("Stateful.__call__",))).changes


def test_an_equinox_module_takes_a_plain_scan():
    cell = eqx.nn.GRUCell(3, 4, key=KEY)
    assert_same(*(module(cell)(BEATS) for module in versions("Recurrent", "lax.scan")))


@pytest.mark.parametrize(
    ("step", "cure"),
    [
        ("level = numpyro.sample(f'x{t}', Normal(level, 1))", "control_flow.scan"),
        ("numpyro.sample(f'y{t}', Normal(ys[t - 1], 1), obs=ys[t])", "numpyro.plate"),
    ],
)
def test_a_loop_of_samples_gets_advice_and_no_edit(step, cure):
    source = (
        "import numpyro\nfrom numpyro.distributions import Normal\n\n\n"
        f"def model(ys):\n    level = 0.0\n    for t in range(1, len(ys)):\n        {step}\n"
    )
    proposal = rewriting.propose(source, Options(quiet=True))
    assert not proposal.changes
    assert [cure in finding.message for finding in proposal.findings] == [True]
