import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from lsp.samples import LOOP

HERE = Path(__file__).parent
PROGRAM = LOOP.replace("]):", "]):  # é 😀") + "\n\nprint(float(settle(jnp.linspace(0.0, 1.0, 20))))\n"


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.skipif(not shutil.which("nvim"), reason="needs Neovim")
def test_neovim_applies_a_fix_and_the_file_gives_the_same_result(tmp_path):
    if tuple(map(int, re.findall(r"\d+", output_of("nvim", "--version"))[:2])) < (0, 11):
        pytest.skip("needs Neovim 0.11 or later")
    manual = (HERE.parents[1] / "docs/editors.md").read_text("utf-8")
    setup, program = tmp_path / "setup.lua", tmp_path / "pulses.py"
    setup.write_text(re.search(r"```lua\n(.*?)```", manual, re.S)[1])
    program.write_text(PROGRAM, "utf-8")
    expected = float(output_of(sys.executable, program))

    env = {f"XDG_{name}_HOME": str(tmp_path / "home") for name in ("STATE", "CACHE", "DATA")}
    env["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    output_of("nvim", "--headless", "--clean", "-l", HERE / "apply_fix.lua", setup, program, env=os.environ | env)

    saved = program.read_text("utf-8")
    assert "lax.scan(" in saved and "for i" not in saved and "# é 😀" in saved
    assert float(output_of(sys.executable, program)) == pytest.approx(expected, rel=1e-6)
