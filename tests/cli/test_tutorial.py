"""The tutorial's commands do what it says."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_tutorial_from_profile_to_undo(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    script = Path(shutil.copy(ROOT / "examples/train.py", tmp_path))
    original = script.read_bytes()
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(block):
        command = ["sh", "-ec", block]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, stderr=subprocess.STDOUT, text=True)

    losses, profile, migration, change, _ = map(run, re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    shown = re.findall(r"^  (?:cause|fix): .*", page, re.MULTILINE)
    assert shown and all(line in profile for line in shown)
    assert migration.endswith("same output.\n")
    assert re.findall(r"```diff\n(.*?)```", page, re.DOTALL)[0] in change
    assert "jax.vmap" in change and losses.startswith("step 0") and change.endswith(losses)
    assert script.read_bytes() == original
