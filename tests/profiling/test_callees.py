"""Looking up what a frame calls happens inside the user's process, and must never harm it."""

import subprocess
import sys


def test_a_method_of_a_compiled_pattern_is_looked_up_without_a_crash(tmp_path):
    script = tmp_path / "matching.py"
    script.write_text(
        "import re, sys\n"
        "from jaxrewrite.runner.callees import activity_of_call\n"
        "pattern = re.compile('a')\n"
        "def seen(_):\n    return activity_of_call(sys._getframe(1))\n"
        "print(pattern.sub(seen, 'a'))\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "other\n")
