"""How much `jaxrewrite profile` slows the command that it watches: `profile_overhead.py [FOLDER...]`.

Each folder holds a `main.py`; by default the programs of `slow_programs/` are used. Plain and watched runs take turns,
and the quickest of each counts.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

# The shell times the program itself, by the processor and by the clock, so that our own analysis is left out.
TIMED = f"""bash -c 'TIMEFORMAT="timed %U %S %R"; time "$0" main.py' {sys.executable}"""
PROFILED = [sys.executable, "-m", "jaxrewrite", "profile", "--run", TIMED]


def timed(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    user, system, clock = map(float, done.stderr.rpartition("timed ")[2].split()[:3])
    return user + system, clock


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    given, ratios = parser.parse_args(), []
    print(f"{'program':<20}{'plain':>9}{'profiled':>10}{'processor':>11}{'clock':>7}")
    for program in given.folders or sorted(Path(__file__).with_name("slow_programs").glob("*.py")):
        with tempfile.TemporaryDirectory() as folder:
            if program.is_dir():
                shutil.copytree(program, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("by_hand"))
            else:
                shutil.copy(program, Path(folder, "main.py"))
            runs = [(*timed(["sh", "-c", TIMED], folder), *timed(PROFILED, folder)) for _ in range(given.rounds)]
        plain, plain_clock, watched, watched_clock = map(min, zip(*runs, strict=True))
        ratios.append(watched / plain - 1)
        more = f"{ratios[-1]:>+11.0%}{watched_clock / plain_clock - 1:>+7.0%}"
        print(f"{program.stem:<20}{plain:>7.1f} s{watched:>8.1f} s{more}", flush=True)
    print(f"processor time: median {statistics.median(ratios):+.0%}, most {max(ratios):+.0%}")


if __name__ == "__main__":
    main()
