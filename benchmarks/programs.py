"""Time whole programs before and after `migrate --write`, and compare what they print.

python benchmarks/programs.py [NAME ...]
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

from jaxrewrite.migrate.outputs import first_difference

PROGRAMS = Path(__file__).with_name("slow_programs")
ROUNDS = 3


def timed(folder, *command):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, done.stdout


def measure(source, scratch):
    before, after = Path(scratch, "before"), Path(scratch, "after")
    for folder in (before, after):
        (folder / ".git").mkdir(parents=True)
        shutil.copy(source, folder / "main.py")
    tool, _ = timed(after, "-m", "jaxrewrite", "migrate", "--write", "--run", "python main.py")
    rounds = [(timed(before, "main.py"), timed(after, "main.py")) for _ in range(ROUNDS)]
    old, new = (median(seconds for seconds, _ in runs) for runs in zip(*rounds, strict=True))
    return old, new, tool, first_difference(rounds[0][0][1], rounds[0][1][1])


def main():
    known = sorted(path.stem for path in PROGRAMS.glob("*.py"))
    parser = argparse.ArgumentParser(description=__doc__.strip().partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", default=known)
    names = parser.parse_args().names
    if unknown := set(names) - set(known):
        parser.error(f"no program is named {min(unknown)}")
    gains, wrong = [], 0
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            old, new, tool, difference = measure(PROGRAMS / f"{name}.py", scratch)
        gains.append(old / new)
        wrong += bool(difference)
        output = f"DIFFERENT OUTPUT {difference}" if difference else "same output"
        print(f"{name:16} {old:5.1f} s to {new:4.1f} s  {gains[-1]:4.1f}x  tool {tool:3.0f} s  {output}", flush=True)
    print(f"{geometric_mean(gains):.1f}x as fast (geometric mean), start-up included")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
