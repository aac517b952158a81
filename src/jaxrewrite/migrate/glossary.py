"""The terms of a report, each in a few words for someone who has never run jaxrewrite."""

from __future__ import annotations

from jaxrewrite.migrate.report import Status

SITE = "A site is one loop, branch or statement that is slow, or that `jax.jit` refuses."
LEFT_ALONE = "These sites have no rewrite that is sure to compute the same."
STATUSES: dict[Status, str] = {
    "written": "the new code is in your files",
    "proposed": "it passed the check, and `--write` applies it",
    "held": "correct, but not faster, so not applied",
    "undone": "tried, and taken back",
    "differed": "it gave another result, so it is not applied",
    "unchecked": "it could not be compared with the original, so it is not applied",
    "unsafe": "it gives something up, so it takes `--unsafe`",
}
CHECK = (
    "The check runs the old and the new code on the same inputs, and compares what they give. A recorded call is one "
    "that your command made, a variation has other values or sizes, and a generated input is made up from the code."
)
ASSUMPTIONS = "The new code relies on these."
KINDS = {
    "eager": "operations that run one at a time, outside `jax.jit`",
    "compile": "compiling a function for the first time",
    "recompile": "compiling it again, for new shapes or a new closure",
}
MEASURES = {
    "trace size": "operations that `jax.jit` has to compile",
    "compile": "paid once for each shape",
    "jitted call": "one call under `jax.jit`",
    "eager call": "one call as it is written",
}
