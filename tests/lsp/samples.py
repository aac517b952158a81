"""What users type, and a plugin whose one rule is wrong."""

LOOP = """\
import jax.numpy as jnp


def settle(pulses):
    level = jnp.zeros(())
    for i in range(pulses.shape[0]):
        level = jnp.sin(level + pulses[i])
    return level
"""
BRANCH = """\
import jax


@jax.jit
def leak(x):
    y = 2 * x
    if y < 0:
        y = y / 10
    return y
"""
SECOND = """

@jax.jit
def cap(x):
    if x > 1:
        x = x - 1
    return x
"""
REFUSED = """\
import jax
import jax.numpy as jnp


@jax.jit
def logged(xs, file):
    total = jnp.zeros(())
    for i in range(xs.shape[0]):
        total = total + xs[i]
        file.write(str(i))
    return total
"""
UNSAFE = """\
import jax.numpy as jnp


def shrink(x):
    while jnp.linalg.norm(x) > 1:
        x = x / 2
    return x
"""
HALVED = """\
import jax.numpy as jnp


def halved(xs):
    return jnp.abs(xs) / 2
"""
WRONG_PLUGIN = """\
import ast
import os

from jaxrewrite.api import Rewrite, Rule

print("a plugin that prints")


def drop_abs(site):
    os.write(1, b"and writes\\n")
    if ast.unparse(site.statement) != "return jnp.abs(xs) / 2":
        return None
    return Rewrite([*site.before, *site.code("return xs / 2"), *site.following], "abs is slow")


RULES = [
    Rule(
        name="eager-drop-abs",
        summary="",
        explanation="",
        example="",
        statements=(ast.Return,),
        apply=drop_abs,
        trigger=lambda node: isinstance(node, ast.Return),
    )
]
"""
