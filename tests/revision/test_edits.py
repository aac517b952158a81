"""What the texts of two versions show."""

import pytest

from jaxrewrite.model import SourceError
from jaxrewrite.revision.edits import Module

BODY = "    return jnp.tanh(x @ weights + bias).sum(axis=-1)\n"


def edits(tmp_path, old, new):
    (tmp_path / "m.py").write_bytes(new if isinstance(new, bytes) else new.encode())
    module = Module(str(tmp_path / "m.py"), old.encode(), "HEAD")
    return {edit.function.name: edit.old_name or edit.kind for edit in module.edits()}


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("x, y", "xs, ys", "changed"),
        ("x", "x, seed=7", "changed"),
        ("x, y=1", "x, z=1, *, fast=True", "changed"),
        ("x, eps=1e-5", "x, eps=1e-3", "new defaults"),
        ("x", "x, key", "new signature"),
        ("x, y", "y, x", "new signature"),
        ("x, y", "x", "new signature"),
        ("x, *, axis", "x, *, axes", "new signature"),
    ],
)
def test_whether_an_old_call_still_fits(tmp_path, old, new, kind):
    assert edits(tmp_path, f"def f({old}): pass\n", f"def f({new}): pass\n") == {"f": kind}


def test_helpers_come_go_and_are_renamed(tmp_path):
    old, new = f"def layer(x):\n{BODY}def gone():\n    return 1\n", f"def _layer(x):\n{BODY}def come(y):\n    del y\n"
    assert edits(tmp_path, old, new) == {"_layer": "layer", "gone": "removed", "come": "added"}


def test_a_function_changes_with_the_globals_that_it_reads(tmp_path):
    rest = "def f(x): return x * RATE\ndef g(x): return sin(x)\ndef h(k): return random.split(k)\n"
    old = "from jax import random\nfrom math import sin\nRATE = 1\n"
    new = "from jax import lax, random\nfrom jax.numpy import sin\nRATE = 2\n"
    assert edits(tmp_path, old + rest, new + rest) == {"f": "new globals", "g": "new globals", "<module>": "changed"}


def test_the_field_of_a_class_is_top_level_code(tmp_path):
    assert edits(tmp_path, "class C:\n    rate = 1\n", "class C:\n    rate = 2\n") == {"<module>": "changed"}


def test_prose_and_the_way_a_file_is_saved_are_no_change(tmp_path):
    new = b"\xef\xbb\xbf" + f'# why\ndef f(x):\n    """What."""\n{BODY}'.replace("\n", "\r\n").encode()
    assert edits(tmp_path, f"def f(x):\n{BODY}", new) == {}


def test_a_syntax_error_says_which_version_has_it(tmp_path):
    with pytest.raises(SourceError, match=r"^HEAD:.*m\.py:2: syntax error"):
        edits(tmp_path, "x = 1\ndef f(:\n", "x = 1\n")
